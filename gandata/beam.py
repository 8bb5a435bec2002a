"""gandata as steps of your own Beam pipeline."""

import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from gandata._base.console import some
from gandata._base.errors import UsageError
from gandata._beam import dataflow, runners, staging, transforms
from gandata._beam.graph import Chain, Step
from gandata._beam.outcome import Caller
from gandata._convert.cluster.dicts import Upstream, as_dicts, from_dicts
from gandata._convert.cluster.parts import Reading
from gandata._convert.cluster.regroup import Regrouping
from gandata._convert.conversion import Conversion
from gandata._convert.prepare import prepare
from gandata._format.kinds import MaskField
from gandata._format.schema import Example
from gandata._sources import detect
from gandata._sources.files.tree import File
from gandata._sources.options import DEFAULT_QUALITY, Options
from gandata._sources.source import NOWHERE, one_by_one
from gandata._storage.audience import Audience
from gandata._storage.beam_systems import import_beam
from gandata._storage.location import Location, PathLike, normalize
from gandata._write import destination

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
        fields: Mapping[str, str | None] | None = None,
        kinds: Mapping[str, str] | None = None,
        defaults: Mapping[str, Any] | None = None,
        mask_ids: Mapping[str, PathLike | Mapping[Any, int] | Sequence[int]] | None = None,
        mask_orientation: str | None = None,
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
        self._options = Options.among(locals())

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
            work = prepare(self._source, dest, self._options, runner, _folder_of(root.pipeline))
        return transforms.write_and_commit(root, runners.for_workers(work.graph, runner), Caller())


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
        conversion = Conversion.of(nowhere, options, path)
        named = {n: MaskField(table.names) for n, table in conversion.settings.mask_ids.items()}
        self._upstream = Upstream(
            {**source.schema, **named},
            reading.size,
            is_files,
            conversion.excluded,
            source.declared | options.kinds.keys(),
            (nowhere.elsewhere(path),),
            source.audience,
        )
        emit = partial(
            transforms.emitted, partial(as_dicts, root=reading.root, conversion=conversion)
        )
        (chain := reading.chain()).steps.append(Step("Examples", emit))
        return transforms.chained(root, runners.for_workers(chain, runner), Caller())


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
        upstream = _upstream_of(examples)
        conversion = Conversion.of(dest, self._options, None, upstream.declared)
        conversion = conversion._replace(shown="The PCollection")
        destination.keep_private(dest, Audience.of(upstream.originals, dest) & upstream.audience)
        job = Regrouping(
            conversion,
            dest.elsewhere(""),
            upstream.size,
            is_by_name=True,
            counts_files=upstream.is_files,
        )
        job = runners.for_workers(job, runner)
        found = transforms.in_batches(examples, partial(from_dicts, upstream, job), Caller())
        return transforms.write_and_commit(found, job.graph(Chain([])), Caller())


def _upstream_of(collection: Any) -> Upstream:
    """That of the one `Read` upstream, if there is just one."""
    upstreams, seen, pending = {}, set(), [collection.producer]
    while pending:
        if (step := pending.pop()) is not None and id(step) not in seen:
            seen.add(id(step))
            if step.parent and isinstance(step.parent.transform, Read):
                upstreams[id(step.parent)] = step.parent.transform._upstream
            else:
                pending += [value.producer for value in step.inputs]
    return upstreams.popitem()[1] if len(upstreams) == 1 else Upstream()


def _prepare_pipeline(pipeline: Any, dest: Location | None) -> tuple[Location, str]:
    """DEST with the pipeline's storage options, and the runner's name."""
    options = pipeline.options
    if (name := runners.classify(type(pipeline.runner).__name__, options)) == "dataflow":
        dataflow.check(options, dest or Location("gs://"))
        staging.stage_gandata(options, _folder_of(pipeline).path)
    return replace(dest or NOWHERE, settings=runners.storage_settings(options)), name


def _folder_of(pipeline: Any) -> Location:
    """A new local folder that lasts as long as the pipeline."""
    folder = tempfile.mkdtemp(prefix="gandata-")
    weakref.finalize(pipeline, shutil.rmtree, folder, ignore_errors=True)
    return Location(folder)
