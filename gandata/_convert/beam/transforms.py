"""The one Beam graph that every runner runs. It holds shard names, never pixels or file lists."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, as_completed
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from gandata._convert.commit import commit
from gandata._convert.job import Job, Receipt, Task
from gandata._convert.local import Local, writers
from gandata._convert.write import write_shard
from gandata._format.manifest import Info
from gandata._storage.beam_systems import import_beam

if TYPE_CHECKING:
    import apache_beam as beam
else:
    beam = import_beam()


def write_and_commit(root: Any, job: Job, tasks: list[Task], local: Local | None = None) -> Any:
    """A single chain: the Dask runner computes only a graph's last leaf."""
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
            yield write_shard(self._job, Task(*task)).to_text()

    def finish_bundle(self) -> Iterator[Any]:
        started, self._started = self._started, []
        for future in as_completed(started):
            yield beam.window.GlobalWindows.windowed_value(future.result().to_text())

    def teardown(self) -> None:
        self._resources.close()


def _commit(_: None, job: Job, receipts: Iterable[str]) -> Info:
    return commit(job, [Receipt.from_text(text) for text in receipts])
