"""Making batches ahead of their use, in order and in bounded memory."""

import itertools
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future

from gandata._base.parallel import look_ahead, ordered_map
from gandata._base.threads import Crew
from gandata._dataset.cutting import Batch
from gandata._loader.maker import Maker
from gandata._loader.plan import BatchPlan
from gandata._loader.tensors import Tensors

GRACE = 5.0  # seconds that a thread gets to end, since a user's step might never return
_BYTES_AHEAD = 64 * 10**6
_RECORDS_IN_FLIGHT, _BYTES_IN_FLIGHT = 512, 256 * 10**6


def batches(
    maker: Maker, plans: Iterable[BatchPlan], share: int, threads: int, tensors: Tensors
) -> Generator[Batch, None, None]:
    """Closing it ends the threads.

    A user's steps run in the caller's thread, in the batches' order. On another, they would share
    the global generators with the trainer, and neither's draws would repeat.
    """
    examples, tensors = maker.examples, tensors.here()
    batch_bytes = share * max(4 * maker.output.samples, examples.record_bytes)
    ahead = int(max(2, min(threads + 1, _BYTES_AHEAD / batch_bytes)))
    fetching = fetches_at_once(share, examples.record_bytes) if examples.remote else 0

    def fetch(plan: BatchPlan) -> tuple[BatchPlan, Future[Batch] | None]:
        waits = examples.waits_for(plan.indices)
        return plan, fetchers.submit(examples.read, plan.indices) if waits else None

    def start(plan: BatchPlan, fetched: Future[Batch] | None) -> Callable[[], Batch]:
        made = maker.start(plan, workers, threads, fetched)
        return lambda: maker.stepped(made(), plan)

    def finish(stepped: Callable[[], Batch]) -> Batch:
        return tensors.wrapped(maker.finished(stepped()))

    with (
        Crew(1, GRACE) as finisher,
        Crew(threads, GRACE) as workers,
        Crew(fetching, GRACE) as fetchers,
    ):
        started: Iterable[Callable[[], Batch]]
        started = itertools.starmap(start, look_ahead(map(fetch, plans), fetching))
        if maker.output.has_users_steps:
            started, ahead = (made().copy for made in look_ahead(started, ahead - 1)), 1
        for batch in ordered_map(finisher, finish, started, ahead + 1):
            yield tensors.moved(batch)


def fetches_at_once(share: int, record_bytes: float) -> int:
    """How many batches to have requested from an object store, so that its latency is hidden."""
    wanted = min(32, max(4, _RECORDS_IN_FLIGHT // share))
    return max(1, min(wanted, int(_BYTES_IN_FLIGHT / share / record_bytes)))
