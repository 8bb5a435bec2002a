"""The Beam graphs. They hold the names of shards or of parts, and never pixels or examples.

Each is a single chain, since the Dask runner computes only a graph's last leaf. Only the commit has
a side input, since that runner computes one again for each element that needs it.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, as_completed
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING, Any, cast

from gandata._base.console import collecting
from gandata._base.pool import undo_eager_trimming
from gandata._convert.beam.lanes import dealt, keyed, lane_count
from gandata._convert.cluster import dicts, parts, regroup
from gandata._convert.cluster.dicts import Origin
from gandata._convert.cluster.parts import Reading
from gandata._convert.cluster.regroup import Regrouping
from gandata._convert.commit import commit
from gandata._convert.job import Job, Receipt, Stages, Task
from gandata._convert.plan.planner import Plan
from gandata._convert.prepare import Remote
from gandata._convert.render.pool import Local, writers
from gandata._convert.render.write import write_shard
from gandata._convert.request import Request
from gandata._format.manifest import Info
from gandata._storage.beam_systems import import_beam

if TYPE_CHECKING:
    import apache_beam as beam
else:
    beam = import_beam()


def convert(root: Any, work: Plan | Remote | Stages, local: Local | None = None) -> Any:
    if isinstance(work, Stages):
        return _run_stages(root, work)
    if isinstance(work, Remote):
        lanes = _lanes_for(root, work.reading)
        found = _read_source(root, work.reading, work.job, lanes)
        return _regroup_and_commit(found, work.job, lanes)
    return write_and_commit(root, work.job, work.outline.tasks, local)


def read_dicts(root: Any, reading: Reading, request: Request) -> Any:
    emit = beam.FlatMap(_emit, reading.root, request)
    return _read_source(root, reading, None, _lanes_for(root, reading)) | "Examples" >> emit


def write_dicts(examples: Any, origin: Origin, job: Regrouping) -> Any:
    return _regroup_and_commit(examples | "Examples" >> beam.ParDo(_Bundle(origin, job)), job, 0)


def _lanes_for(root: Any, reading: Reading) -> int:
    parts = len(reading.parts.tree.files) if reading.parts else 1
    return lane_count(getattr(root, "pipeline", root), parts, reading.size)


def write_and_commit(root: Any, job: Job, tasks: list[Task], local: Local | None = None) -> Any:
    """The tasks are pickled, since Beam's coder for whole numbers stops at 63 bits."""
    shards = root | "Shards" >> beam.Create([pickle.dumps(tuple(task)) for task in tasks])
    return _commit(shards | "Write" >> beam.ParDo(_WriteShards(job, local)), commit, job)


def _start(root: Any, label: str, values: list[Any], lanes: int) -> Any:
    created = root | label >> beam.Create(dealt(values, lanes)).with_output_types(Any)
    return created | f"Each of {label.lower()}" >> _step(None, iter)


def _spreading(found: Any, label: str, lanes: int, job: Any, *step: Any) -> Any:
    """A step that runs once, with its many results spread over the workers."""
    return (
        found
        | label >> _step(job, _keying, lanes, *step)
        | f"Spread after {label.lower()}" >> beam.GroupByKey()
        | f"Unpack after {label.lower()}" >> _step(None, _unpacked)
    )


def _keying(
    element: Any, lanes: int, function: Any, *arguments: Any
) -> Iterator[tuple[int, bytes]]:
    return keyed(map(pickle.dumps, function(element, *arguments)), lanes)


def _unpacked(grouped: tuple[int, Iterable[bytes]]) -> list[Any]:
    return [pickle.loads(next(iter(grouped[1])))]


def _read_source(root: Any, reading: Reading, job: Regrouping | None, lanes: int) -> Any:
    """Bundles of examples, with the work spread by part, or else after one worker has listed it."""
    if reading.parts is None:
        once = _start(root, "Source", [None], lanes)
        return _spreading(once, "List", lanes, job, parts.read_whole, reading)
    reader = reading.parts.reader
    surveys = (
        _start(root, "Parts", list(enumerate(reading.parts.each())), lanes)
        | "Survey" >> _step(job, parts.survey, reader)
        | "Gather surveys" >> beam.GroupByKey()
    )
    settled = _spreading(surveys, "Settle", lanes, job, parts.settle, reader, reading.schema)
    return settled | "Read" >> _step(job, parts.read_part, reader, reading.options)


def _regroup_and_commit(found: Any, job: Regrouping, lanes: int) -> Any:
    censuses = (
        found
        | "Render" >> _step(job, regroup.render, job)
        | "Regroup" >> beam.GroupByKey()
        | "Spool" >> _step(job, regroup.write_spool, job)
        | "Gather censuses" >> beam.GroupByKey()
    )
    shards = _spreading(censuses, "Plan", lanes, job, regroup.plan_shards, job)
    return _commit(shards | "Write" >> _step(job, _write_regrouped), regroup.commit_regrouped, job)


def _run_stages(root: Any, stages: Stages) -> Any:
    once = _start(root, "Start", [None], lanes := lane_count(root))
    shards = _spreading(once, "Plan", lanes, stages.job, _plan_stage, stages)
    return _commit(
        shards | "Write" >> _step(stages.job, _write_stage, stages), _commit_stage, stages
    )


def _plan_stage(_: None, stages: Stages) -> list[Any]:
    return stages.plan(*stages.arguments)


def _write_stage(work: Any, stages: Stages) -> list[bytes]:
    return [pickle.dumps(stages.write(work, *stages.arguments))]


def _commit_stage(stages: Stages, written: list[bytes]) -> Info:
    with stages.job.reporting(), collecting() as said:
        info = stages.commit(list(map(pickle.loads, written)), *stages.arguments)
    stages.job.report(notes=list(said))
    return info


def _commit(written: Any, function: Callable[..., Info], job: Job | Regrouping | Stages) -> Any:
    """What was written is a side input, since on Dask a GroupByKey is ten times slower."""
    once = written.pipeline | "Once" >> beam.Create([None])
    return once | "Commit" >> beam.Map(_call_commit, function, job, beam.pvalue.AsList(written))


def _call_commit(_: None, function: Any, job: Any, written: Iterable[Any]) -> Info:
    return cast(Info, function(job, list(written)))


def _step(
    job: Job | Regrouping | None, function: Callable[..., Iterable[Any]], *arguments: Any
) -> Any:
    """Types are left open, so that Beam pickles the elements and doesn't infer a coder for them."""
    return beam.FlatMap(_reporting, job, function, arguments)


def _reporting(element, job, function, arguments):  # type: ignore[no-untyped-def]
    undo_eager_trimming()
    with job.reporting() if job else nullcontext():
        yield from function(element, *arguments)


class _WriteShards(beam.DoFn):  # type: ignore[misc]
    """From tasks to receipts. On one machine it owns a process pool; on a cluster it has none."""

    def __init__(self, job: Job, local: Local | None) -> None:
        self._job, self._local = job, local

    def setup(self) -> None:
        undo_eager_trimming()
        self._resources, self._started = ExitStack(), list[Future[Receipt]]()
        if self._local:
            self._start = self._resources.enter_context(writers(self._job, self._local))

    def process(self, pickled: bytes) -> Iterator[Any]:
        task = Task(*pickle.loads(pickled))
        if self._local:  # shards overlap, so that no core waits while one is synced to disk
            self._started.append(self._start(task))
        else:
            yield _counted(write_shard(self._job, task))

    def finish_bundle(self) -> Iterator[Any]:
        started, self._started = self._started, []
        for future in as_completed(started):
            yield beam.window.GlobalWindows.windowed_value(_counted(future.result()))

    def teardown(self) -> None:
        self._resources.close()


class _Bundle(beam.DoFn):  # type: ignore[misc]
    """From a user's dicts to bundles of examples that have one schema."""

    def __init__(self, origin: Origin, job: Regrouping) -> None:
        self._origin, self._job = origin, job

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
        return dicts.from_dicts(items, self._origin, self._job.request, self._job.root)


def _emit(found: Any, *arguments: Any) -> Iterator[Any]:
    for example in dicts.as_dicts(found, *arguments):
        _count("examples_read" if example else "examples_skipped")
        if example:
            yield example


def _write_regrouped(planned: Any) -> list[Any]:
    job, task = planned
    return [(job, _counted(regroup.write_regrouped(job, task)))]


def _count(name: str, amount: int = 1) -> None:
    beam.metrics.Metrics.counter("gandata", name).inc(amount)


def _counted(receipt: Receipt) -> Receipt:
    shard = receipt.shard
    for name, amount in (("shards", 1), ("examples", shard.count), ("bytes", shard.bytes)):
        _count(f"{name}_written", amount)
    _count("examples_skipped", shard.skipped)
    return receipt
