"""Writing shards on all the cores of one machine."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from gandata._base.parallel import ordered_map
from gandata._base.pool import process_pool
from gandata._write.chunks import Chunk, Encoded
from gandata._write.job import Job, Task
from gandata._write.receipts import Receipt
from gandata._write.shards import Encoder, write_shard


class Local(NamedTuple):
    workers: int
    copies_only: bool  # no example needs decoding or resizing
    tally: str  # a file that the writers count their examples in, for the launcher to follow


@contextmanager
def writers(job: Job, local: Local) -> Iterator[Callable[[Task], Future[Receipt]]]:
    """Yield a function that starts a shard. Leaving the block stops those that are unfinished."""
    workers, stop = local.workers, threading.Event()
    # Pixels that are only copied would take longer to hand back than to write.
    whole_shards = local.copies_only and not job.dest.is_remote
    count = partial(_count, local.tally)
    with process_pool(workers) if workers > 1 else nullcontext() as pool:

        def mapper(encode: Encoder, chunks: Iterable[Chunk]) -> Iterator[Encoded]:
            for encoded in ordered_map(pool, encode, chunks, ahead=2 * workers + 4):
                if stop.is_set():
                    raise CancelledError
                yield encoded

        if pool and whole_shards:
            yield lambda task: pool.submit(write_shard, job, task, map, count)
            return
        threads = ThreadPoolExecutor(min(workers, max(2, workers // 8), 8))
        try:
            yield lambda task: threads.submit(write_shard, job, task, mapper, count)
        finally:
            stop.set()
            threads.shutdown(cancel_futures=True)


def _count(tally: str, examples: int) -> None:
    with open(tally, "a") as file:
        file.write(f"{examples}\n")
