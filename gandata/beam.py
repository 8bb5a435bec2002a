"""gandata as a step of your own Beam pipeline."""

import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gandata._convert import destination
from gandata._convert.beam import runners, staging, transforms
from gandata._convert.plan import plan
from gandata._options import DEFAULT_QUALITY, Options
from gandata._storage.location import PathLike

if TYPE_CHECKING:
    from apache_beam import PTransform
else:
    PTransform = transforms.beam.PTransform

__all__ = ["Convert"]


class Convert(PTransform):  # type: ignore[misc]
    """A root transform that converts `source` into `dest`, and emits one `Info` after the commit.

    The arguments are those of `gandata.convert`. The source is listed, and the plan written under
    `dest`, when the transform is applied. On Dataflow, gandata stages itself for the workers.
    """

    def __init__(
        self,
        source: Any,
        dest: PathLike,
        *,
        size: int | Sequence[int] | None = None,
        fit: str = "crop",
        channels: int | None = None,
        encoding: str = "auto",
        quality: int = DEFAULT_QUALITY,
        labels: PathLike | None = None,
        file_column: str | None = None,
        label_column: str | Sequence[str] | None = None,
        images: str | Sequence[str] | None = None,
        fields: Mapping[str, str] | None = None,
        kinds: Mapping[str, str] | None = None,
        holdout: float | None = None,
        limit: int | None = None,
        min_size: int | None = None,
        on_error: str = "stop",
        shards: int | None = None,
        overwrite: bool = False,
    ) -> None:
        super().__init__()
        self._source, self._dest = source, destination.resolve(source, dest)
        self._options = Options(
            size=size,
            fit=fit,
            channels=channels,
            encoding=encoding,
            quality=quality,
            labels=labels,
            file_column=file_column,
            label_column=label_column,
            images=images,
            fields=fields,
            kinds=kinds,
            holdout=holdout,
            limit=limit,
            min_size=min_size,
            on_error=on_error,
            shards=shards,
            overwrite=overwrite,
        )

    def __getstate__(self) -> dict[str, Any]:
        # Beam may pickle a transform into the job graph, where arrays must never go.
        return vars(self) | {"_source": None}

    def expand(self, root: Any) -> Any:
        options = root.pipeline.options
        cloud = "dataflow" in type(root.pipeline.runner).__name__.lower()
        if cloud:
            runners.check_dataflow(options, self._dest)
            folder = tempfile.mkdtemp(prefix="gandata-")
            weakref.finalize(root.pipeline, shutil.rmtree, folder, ignore_errors=True)
            staging.stage_gandata(options, folder)
        dest = replace(self._dest, settings=runners.storage_settings(options))
        with destination.reserved(dest):
            planned = plan(self._source, dest, self._options, cloud)
        return transforms.write_and_commit(root, planned.job, planned.outline.tasks)
