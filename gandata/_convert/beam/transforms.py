"""The Beam graphs. They hold the names of shards or of parts, and never pixels or examples.

Each is a single chain, since the Dask runner computes only a graph's last leaf. Only the commit has
a side input, since that runner computes one again for each element that needs it.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, as_completed
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING, Any

from gandata._convert import parts, regroup
from gandata._convert.commit import commit
from gandata._convert.job import Job, Receipt, Task
from gandata._convert.local import Local, writers
from gandata._convert.parts import Reading
from gandata._convert.plan import Plan
from gandata._convert.prepare import Remote
from gandata._convert.regroup import Regrouping
from gandata._convert.write import write_shard
from gandata._format.manifest import Info
from gandata._format.schema import Schema
from gandata._storage.beam_systems import import_beam
from gandata._storage.location import Location

if TYPE_CHECKING:
    import apache_beam as beam
else:
    beam = import_beam()


def write_and_commit(root: Any, job: Job, tasks: list[Task], local: Local | None = None) -> Any:
    receipts = (
        root
        | "Shards" >> beam.Create([tuple(task) for task in tasks])
        | "Write" >> beam.ParDo(_WriteShards(job, local))
    )
    # The receipts are a side input, since on Dask a GroupByKey is ten times slower.
    return (
        root
        | "Once" >> beam.Create([None])
        | "Commit" >> beam.Map(_commit, job, beam.pvalue.AsList(receipts))
    )


class _WriteShards(beam.DoFn):  # type: ignore[misc]
    """From tasks to receipts. On one machine it owns a process pool; on a cluster it has none."""

    def __init__(self, job: Job, local: Local | None) -> None:
        self._job, self._local = job, local

    def setup(self) -> None:
        self._resources, self._started = ExitStack(), list[Future[Receipt]]()
        if self._local:
            self._start = self._resources.enter_context(writers(self._job, self._local))

    def process(self, task: tuple[str, str, str, int]) -> Iterator[str]:
        if self._local:  # shards overlap, so that no core waits while one is synced to disk
            self._started.append(self._start(Task(*task)))
        else:
            yield _counted(write_shard(self._job, Task(*task)).to_text())

    def finish_bundle(self) -> Iterator[Any]:
        started, self._started = self._started, []
        for future in as_completed(started):
            yield beam.window.GlobalWindows.windowed_value(_counted(future.result().to_text()))

    def teardown(self) -> None:
        self._resources.close()


def _commit(_: None, job: Job, receipts: Iterable[str]) -> Info:
    return commit(job, [Receipt.from_text(text) for text in receipts])


def count(name: str, amount: int = 1) -> None:
    beam.metrics.Metrics.counter("gandata", name).inc(amount)


def _counted(receipt: str) -> str:
    shard = Receipt.from_text(receipt).shard
    for name, amount in (("shards", 1), ("examples", shard.count), ("bytes", shard.bytes)):
        count(f"{name}_written", amount)
    count("examples_skipped", shard.skipped)
    return receipt


def _step(function: Callable[..., Iterable[Any]], job: Regrouping | None, *arguments: Any) -> Any:
    """Types are left open, so that Beam pickles the elements and doesn't infer a coder for them."""
    return beam.FlatMap(_reporting, function, job, arguments)


def _reporting(element, function, job, arguments):  # type: ignore[no-untyped-def]
    with job.reporting() if job else nullcontext():
        yield from function(element, *arguments)


def _one(element: Any, function: Callable[..., Any], *arguments: Any) -> list[Any]:
    return [function(element, *arguments)]


def _values(grouped: tuple[Any, Iterable[Any]]) -> Iterable[Any]:
    return grouped[1]


def read_source(root: Any, reading: Reading, job: Regrouping | None = None) -> Any:
    """Bundles of examples, with the work spread by part, or else after one worker has listed it."""
    if reading.parts is None:
        return (
            root
            | "Source" >> beam.Create([None])
            | "List" >> _step(parts.read_whole, job, reading.path, reading.dest, reading.options)
            | "Spread" >> beam.GroupByKey()
            | "Bundles" >> _step(_values, None)
        )
    reader = reading.parts.reader
    return (
        root
        | "Parts" >> beam.Create(list(enumerate(reading.parts.each()))).with_output_types(Any)
        | "Survey" >> _step(_one, job, parts.survey, reader)
        | "Gather surveys" >> beam.GroupByKey()
        | "Settle" >> _step(parts.settle, job, reader, reading.schema)
        | "Spread" >> beam.GroupByKey()
        | "Read" >> _step(parts.read_part, job, reader)
    )


def regroup_and_commit(
    found: Any, job: Regrouping, root: Location, is_by_name: bool = False
) -> Any:
    written = (
        found
        | "Render" >> _step(regroup.render, job, root, job, is_by_name)
        | "Regroup" >> beam.GroupByKey()
        | "Pieces" >> _step(_one, job, regroup.write_piece, job)
        | "Gather pieces" >> beam.GroupByKey()
        | "Plan" >> _step(regroup.plan_shards, job, job)
        | "Spread shards" >> beam.GroupByKey()
        | "Write" >> _step(_write_span, job, job)
    )
    return (
        found.pipeline
        | "Once" >> beam.Create([None])
        | "Commit" >> beam.Map(_commit_spans, job, beam.pvalue.AsList(written))
    )


class Bundle(beam.DoFn):  # type: ignore[misc]
    """From a user's dicts to bundles of examples that have one schema."""

    def __init__(self, known: Schema, job: Regrouping) -> None:
        self._known, self._job = known, job

    def start_bundle(self) -> None:
        self._pending: list[Any] = []

    def process(self, item: Any) -> Iterator[Any]:
        self._pending.append(item)
        if len(self._pending) >= 32:
            yield from self._flush()

    def finish_bundle(self) -> Iterator[Any]:
        yield from map(beam.window.GlobalWindows.windowed_value, self._flush())

    def _flush(self) -> Iterator[Any]:
        items, self._pending = self._pending, []
        return parts.from_dicts(items, self._known, self._job.options, self._job.dest.elsewhere(""))


def _write_span(grouped: Any, job: Regrouping) -> list[Any]:
    shared, receipt, notes = regroup.write_span(grouped, job)
    return [(shared, _counted(receipt), notes)]


def _commit_spans(_: None, job: Regrouping, written: Any) -> Info:
    return regroup.commit_spans(list(written), job)


def convert(root: Any, work: Plan | Remote, local: Local | None = None) -> Any:
    if isinstance(work, Remote):
        return regroup_and_commit(
            read_source(root, work.reading, work.job), work.job, work.reading.root
        )
    return write_and_commit(root, work.job, work.outline.tasks, local)
