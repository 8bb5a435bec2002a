"""A `Graph` as Beam's transforms. It holds the names of shards or of parts, and never examples.

Each graph is a single chain, since the Dask runner computes only a graph's last leaf. Only the
commit has a side input, since that runner computes one again for each element that needs it.
"""

import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, as_completed
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from gandata._base.console import Tally, collecting, pass_on
from gandata._base.pool import undo_eager_trimming
from gandata._beam.graph import Chain, Graph, PlannedByWorkers, Step
from gandata._beam.lanes import dealt, keyed, lane_count
from gandata._beam.outcome import Caller
from gandata._format.manifest import Info
from gandata._storage.beam_systems import import_beam
from gandata._write.commit import commit
from gandata._write.job import Job, Task
from gandata._write.pool import Local, writers
from gandata._write.receipts import Receipt
from gandata._write.shards import write_shard

if TYPE_CHECKING:
    import apache_beam as beam
else:
    beam = import_beam()

_BATCH = 32  # of a user's elements


def write_and_commit(root: Any, graph: Graph, caller: Caller, local: Local | None = None) -> Any:
    """The graph's transforms, which end with one `Info`."""
    if isinstance(graph, PlannedByWorkers):
        planned = chained(root, graph.planning, caller)
        written = planned | "Write" >> _step(partial(_write, graph.write), caller)
        finish = partial(_commit_written, graph.commit)
    else:  # the tasks are pickled, since Beam's coder for whole numbers stops at 63 bits
        tasks = root | "Shards" >> beam.Create([pickle.dumps(tuple(t)) for t in graph.tasks])
        written = tasks | "Write" >> beam.ParDo(_WriteShards(graph.job, local, caller))
        finish = partial(commit, graph.job)
    # What was written is a side input, since on Dask a GroupByKey is ten times slower.
    once = written.pipeline | "Once" >> beam.Create([None])
    return once | "Commit" >> beam.Map(_commit, finish, caller, beam.pvalue.AsList(written))


def chained(found: Any, chain: Chain, caller: Caller) -> Any:
    """The chain's steps, applied to a PCollection, or else to the chain's own first elements."""
    lanes, steps = 0, chain.steps
    if not isinstance(found, beam.PCollection):
        lanes = lane_count(getattr(found, "pipeline", found), len(chain.start), chain.source_bytes)
        found |= "Start" >> beam.Create(dealt(list(chain.start), lanes)).with_output_types(Any)
        steps = [Step("Each", iter), *steps]
    for label, function, then in _fused(steps):
        is_spread = then == "spread"
        found |= label >> _step(partial(_keyed, function, lanes) if is_spread else function, caller)
        if then:
            found |= f"Shuffle after {label.lower()}" >> beam.GroupByKey()
        if is_spread:
            found |= f"Unpack after {label.lower()}" >> _step(_unpacked, caller)
    return found


def _fused(steps: list[Step]) -> Iterator[Step]:
    """One step up to each shuffle. Dask would otherwise finish each before it starts the next,
    with all its elements in memory and its local files gone.
    """
    run: list[Step] = []
    for number, step in enumerate(steps, 1):
        run.append(step)
        if step.then or number == len(steps):
            functions = [one.function for one in run]
            yield Step(", ".join(one.label for one in run), partial(_in_turn, functions), step.then)
            run = []


def _in_turn(functions: list[Callable[[Any], Iterable[Any]]], element: Any) -> Iterable[Any]:
    elements: Iterable[Any] = [element]
    for function in functions:
        elements = itertools.chain.from_iterable(map(function, elements))
    return elements


def _keyed(function: Callable[[Any], Any], lanes: int, element: Any) -> Iterator[Any]:
    return keyed(map(pickle.dumps, function(element)), lanes)


def _unpacked(grouped: tuple[int, Iterable[bytes]]) -> Iterator[Any]:
    return map(pickle.loads, grouped[1])


def _step(function: Callable[[Any], Iterable[Any]], caller: Caller) -> Any:
    """Types are left open, so that Beam pickles the elements and doesn't infer a coder for them."""
    return beam.FlatMap(_serving, function, caller)


def _serving(element, function, caller):  # type: ignore[no-untyped-def]
    undo_eager_trimming()
    with caller.served():
        yield from function(element)


def _write(write: Callable[[Any], tuple[Any, Receipt]], element: Any) -> list[bytes]:
    with collecting() as said:
        context, receipt = write(element)
    return [pickle.dumps(((context, _counted(receipt)), said))]


def _commit_written(finish: Callable[[list[Any]], Info], pickled: list[bytes]) -> Info:
    written, said = list(map(pickle.loads, pickled)), Tally()
    info = finish([result for result, _ in written])
    for _, remarks in written:
        said.merge(remarks)
    pass_on(said)
    return info


def _commit(_: None, finish: Callable[[list[Any]], Info], caller: Caller, written: Any) -> Info:
    with caller.served(), collecting() as said:
        info = finish(list(written))
    caller.tell(said)
    return info


class _WriteShards(beam.DoFn):  # type: ignore[misc]
    """From tasks to receipts. On one machine it owns a process pool; on a cluster it has none."""

    def __init__(self, job: Job, local: Local | None, caller: Caller) -> None:
        self._job, self._local, self._caller = job, local, caller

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
            with self._caller.served():
                yield _counted(write_shard(self._job, task))

    def finish_bundle(self) -> Iterator[Any]:
        started, self._started = self._started, []
        for future in as_completed(started):
            yield beam.window.GlobalWindows.windowed_value(_counted(future.result()))

    def teardown(self) -> None:
        self._resources.close()


def in_batches(elements: Any, function: Callable[[list[Any]], Any], caller: Caller) -> Any:
    """What a function gives for each few of a user's elements."""
    batches = elements | "Batch" >> beam.BatchElements(_BATCH, _BATCH)
    return batches | "Examples" >> _step(function, caller)


def emitted(function: Callable[[Any], Iterable[Any]], element: Any) -> Iterator[Any]:
    """The examples that a function gives, counted. It gives None for one that it skips."""
    for example in function(element):
        _count("examples_read" if example else "examples_skipped")
        if example:
            yield example


def _count(name: str, amount: int = 1) -> None:
    beam.metrics.Metrics.counter("gandata", name).inc(amount)


def _counted(receipt: Receipt) -> Receipt:
    shard = receipt.shard
    for name, amount in (("shards", 1), ("examples", shard.count), ("bytes", shard.bytes)):
        _count(f"{name}_written", amount)
    _count("examples_skipped", shard.skipped)
    return receipt
