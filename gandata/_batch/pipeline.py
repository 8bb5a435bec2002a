"""Making batches ahead of their use, in order and in bounded memory."""

import os
import sys
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import suppress

from gandata._batch.cutting import Batch
from gandata._batch.maker import Maker
from gandata._batch.tensors import Tensors
from gandata._pool import usable_cores
from gandata._read.hosts import Hosts
from gandata._read.stream import Job
from gandata._threads import Crew, look_ahead

GRACE = 5.0  # seconds that a thread gets to end, since a user's step might never return
_BYTES_AHEAD = 64 * 10**6
_RECORDS_IN_FLIGHT, _BYTES_IN_FLIGHT = 512, 256 * 10**6
_LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


def batches(
    maker: Maker, jobs: Iterable[Job], share: int, threads: int, tensors: Tensors
) -> Generator[Batch, None, None]:
    """Closing it ends the threads. A user's steps all run in one of them, in the batches' order."""
    examples, tensors = maker.examples, tensors.here()
    batch_bytes = share * max(4 * maker.output.samples, examples.record_bytes)
    ahead = int(max(2, min(threads + 1, _BYTES_AHEAD / batch_bytes)))
    fetching = fetches_at_once(share, examples.record_bytes) if examples.remote else 0

    def fetch(job: Job) -> tuple[Job, Future[Batch] | None]:
        waits = examples.waits_for(job.indices)
        return job, fetchers.submit(examples.read, job.indices) if waits else None

    def start(job: Job, fetched: Future[Batch] | None) -> Future[Batch]:
        return finisher.submit(finish, maker.start(job, workers, threads, fetched))

    def finish(result: Callable[[], Batch]) -> Batch:
        return tensors.wrapped(result())

    with (
        Crew(1, GRACE) as finisher,
        Crew(threads, GRACE) as workers,
        Crew(fetching, GRACE) as fetchers,
    ):
        started = (start(*own) for own in look_ahead(map(fetch, jobs), fetching))
        for future in look_ahead(started, ahead):
            yield tensors.moved(future.result())


def fetches_at_once(share: int, record_bytes: float) -> int:
    """How many batches to have requested from an object store, so that its latency is hidden."""
    wanted = min(32, max(4, _RECORDS_IN_FLIGHT // share))
    return max(1, min(wanted, int(_BYTES_IN_FLIGHT / share / record_bytes)))


def usual_threads(hosts: Hosts | None = None) -> int:
    """This process's share of the machine's cores."""
    cores, ranks = usable_cores(), _ranks_on_this_machine(hosts)
    with suppress(AttributeError, OSError):  # macOS has no affinity
        if len(os.sched_getaffinity(0)) < len(own := os.sched_getaffinity(os.getppid())):
            return max(1, min(cores, len(own) // ranks))  # the launcher gave each rank its cores
    return max(1, cores // ranks)


def _ranks_on_this_machine(hosts: Hosts | None) -> int:
    for name in _LOCAL_RANKS:
        if os.environ.get(name, "").isdecimal():
            return max(1, int(os.environ[name]))
    torch = sys.modules.get("torch")
    is_launched = "LOCAL_RANK" in os.environ or (
        torch and torch.distributed.is_available() and torch.distributed.is_initialized()
    )
    if not (hosts and is_launched):
        return 1
    # Lightning's launcher doesn't say. There is one rank for each GPU, or else all are here.
    return min(hosts.hosts, (torch and torch.cuda.device_count()) or hosts.hosts)
