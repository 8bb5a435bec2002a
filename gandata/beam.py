"""gandata as steps of your own Beam pipeline."""

import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gandata._base.console import some
from gandata._base.errors import UsageError
from gandata._convert import destination
from gandata._convert.beam import dataflow, runners, staging, transforms
from gandata._convert.cluster.dicts import Origin
from gandata._convert.cluster.parts import Reading
from gandata._convert.cluster.regroup import Regrouping
from gandata._convert.prepare import prepare
from gandata._convert.request import Request
from gandata._format.kinds import MaskField
from gandata._format.schema import Example
from gandata._sources import detect
from gandata._sources.files.tree import File
from gandata._sources.options import DEFAULT_QUALITY, Options
from gandata._sources.source import NOWHERE, one_by_one
from gandata._storage.beam_systems import import_beam
from gandata._storage.location import Location, PathLike, normalize

if TYPE_CHECKING:
    from apache_beam import PTransform
else:
    PTransform = import_beam().PTransform

__all__ = ["Convert", "Read", "Write"]

_OF_READ = {"labels", "file_column", "label_column", "images", "splits", "text_encoding"}
_OF_BOTH = {"fields", "kinds", "defaults", "mask_ids", "exclude", "on_error"}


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
        labels: PathLike | Sequence[PathLike] | None = None,
        file_column: str | None = None,
        label_column: str | Sequence[str] | None = None,
        images: str | Sequence[str] | None = None,
        fields: Mapping[str, str] | None = None,
        kinds: Mapping[str, str] | None = None,
        defaults: Mapping[str, Any] | None = None,
        mask_ids: Mapping[str, PathLike | Mapping[Any, int]] | None = None,
        splits: PathLike | Mapping[str, PathLike] | None = None,
        text_encoding: str | None = None,
        pixel_range: tuple[float, float] | None = None,
        holdout: float | None = None,
        limit: int | None = None,
        min_size: int | None = None,
        exclude: PathLike | Iterable[str] | None = None,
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
            defaults=defaults,
            mask_ids=mask_ids,
            splits=splits,
            text_encoding=text_encoding,
            pixel_range=pixel_range,
            holdout=holdout,
            limit=limit,
            min_size=min_size,
            exclude=exclude,
            on_error=on_error,
            shards=shards,
            overwrite=overwrite,
        )

    def __getstate__(self) -> dict[str, Any]:
        # Beam may pickle a transform into the job graph, where arrays must never go.
        return vars(self) | {"_source": None}

    def expand(self, root: Any) -> Any:
        if not isinstance(root, import_beam().pvalue.PBegin):
            raise UsageError(
                "Convert reads its own source, so apply it to the pipeline. "
                "To write a PCollection, use gandata.beam.Write."
            )
        dest, runner = _prepare_pipeline(root.pipeline, self._dest)
        with destination.reserved(dest):
            work = prepare(self._source, dest, self._options, runner, has_launcher=False)
        return transforms.convert(root, runners.for_workers(work, runner))


class Read(PTransform):  # type: ignore[misc]
    """A root transform that emits each of a source's examples as a dict.

    A dict has `key`, `split` and the example's fields. Classes are given by name, or as None, and
    pictures as encoded bytes or as arrays. The source is listed when the transform is applied, and
    the workers read it.

    The options are those of `gandata.convert` that are about reading a source: `labels`,
    `file_column`, `label_column`, `images`, `splits` and `text_encoding`; and `fields`, `kinds`,
    `defaults`, `mask_ids`, `exclude` and `on_error`, which `Write` takes too.
    """

    def __init__(self, source: PathLike, **options: Any) -> None:
        super().__init__()
        if others := sorted(options.keys() - _OF_READ - _OF_BOTH):
            raise TypeError(f"Read does not take {some(others)}. It takes only reading options.")
        self._source, self._options = normalize(source), Options(**options)
        if self._options.halves:
            raise UsageError("Read emits whole images. Give the halves to Write, as its fields=.")

    def expand(self, root: Any) -> Any:
        path, options = self._source, self._options
        nowhere, runner = _prepare_pipeline(root.pipeline, None)
        if runner == "dataflow" and not path.startswith("gs://"):
            raise UsageError(f"Dataflow's workers can't reach {path}. Copy it to gs:// first.")
        with destination.temporary_folder() as scratch:
            source = detect.open_source(path, nowhere, options, scratch, for_workers=True)
            examples = (item for item in one_by_one(source.items) if isinstance(item, Example))
            first = None if source.parts else next(examples, None)
        reading = Reading.of(path, nowhere, options, source, is_cloud=runner == "dataflow")
        is_files = isinstance(first.fields.get("image"), File) if first else source.is_bulky
        request = Request.of(nowhere, options, path)
        named = {n: MaskField(table.names) for n, table in request.settings.mask_ids.items()}
        self._origin = Origin({**source.schema, **named}, reading.size, is_files, request.excluded)
        return transforms.read_dicts(root, *runners.for_workers((reading, request), runner))


class Write(PTransform):  # type: ignore[misc]
    """Writes a PCollection of dicts to `dest`, and emits one `Info` after the commit.

    Each dict needs a `key` that is unique in its `split`. The options are those of
    `Convert`, but for the ones that only `Read` takes. After a `Read`, the source's class ids and
    kinds of field carry over.
    """

    def __init__(self, dest: PathLike, **options: Any) -> None:
        super().__init__()
        if others := sorted(options.keys() & _OF_READ):
            raise TypeError(f"Write does not take {some(others)}. Give reading options to Read.")
        self._dest, self._options = Location.of(dest).absolute(), Options(**options)
        if self._options.partners:
            raise UsageError(
                "Write's fields pick from the dicts. Give patterns and extensions to Read."
            )

    def expand(self, examples: Any) -> Any:
        dest, runner = _prepare_pipeline(examples.pipeline, self._dest)
        origin, request = _origin_of(examples), Request.of(dest, self._options, "The PCollection")
        job = Regrouping(
            request, dest.elsewhere(""), origin.size, is_by_name=True, counts_files=origin.is_files
        )
        return transforms.write_dicts(examples, origin, runners.for_workers(job, runner))


def _origin_of(collection: Any) -> Origin:
    """That of the one `Read` upstream, if there is just one."""
    origins, seen, pending = {}, set(), [collection.producer]
    while pending:
        if (step := pending.pop()) is not None and id(step) not in seen:
            seen.add(id(step))
            if step.parent and isinstance(step.parent.transform, Read):
                origins[id(step.parent)] = step.parent.transform._origin
            else:
                pending += [value.producer for value in step.inputs]
    return origins.popitem()[1] if len(origins) == 1 else Origin()


def _prepare_pipeline(pipeline: Any, dest: Location | None) -> tuple[Location, str]:
    """DEST with the pipeline's storage options, and the runner's name."""
    options = pipeline.options
    if (name := runners.classify(type(pipeline.runner).__name__, options)) == "dataflow":
        dataflow.check(options, dest or Location("gs://"))
        folder = tempfile.mkdtemp(prefix="gandata-")
        weakref.finalize(pipeline, shutil.rmtree, folder, ignore_errors=True)
        staging.stage_gandata(options, folder)
    return replace(dest or NOWHERE, settings=runners.storage_settings(options)), name
