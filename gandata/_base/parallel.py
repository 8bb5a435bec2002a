"""Overlapping work on threads or a pool. All of it keeps order, and bounds what is in flight."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO, TypeVar

from gandata._base.threads import Crew, result_of

T = TypeVar("T")
R = TypeVar("R")

IO_THREADS = 16
_BLOCK_BYTES = 4 << 20


def look_ahead(values: Iterable[T], most: int) -> Iterator[T]:
    """The values, with up to `most` more already taken from the iterable."""
    taken = deque[T]()
    for value in values:
        taken.append(value)
        if len(taken) > most:
            yield taken.popleft()
    while taken:
        yield taken.popleft()


def batched(values: Iterable[T], weigh: Callable[[T], int], full: int) -> Iterator[list[T]]:
    """Runs of values. Each but the last weighs at least `full`."""
    batch, weight = [], 0
    for value in values:
        batch.append(value)
        if (weight := weight + weigh(value)) >= full:
            yield batch
            batch, weight = [], 0
    if batch:
        yield batch


def ordered_map(
    executor: Executor | None, function: Callable[[T], R], inputs: Iterable[T], ahead: int
) -> Iterator[R]:
    """`map`, with at most `ahead` inputs in flight. Without an executor, plain `map`."""
    if executor is None:
        return map(function, inputs)
    started = (executor.submit(function, value) for value in inputs)
    return map(result_of, look_ahead(started, ahead - 1))


def overlapped(function: Callable[[T], R], inputs: Iterable[T]) -> Iterator[R]:
    """`map` on threads, for calls that mostly wait on a disk or a network."""
    with Crew(IO_THREADS) as threads:
        yield from ordered_map(threads, function, inputs, 2 * IO_THREADS)


@contextmanager
def appending(file: IO[bytes]) -> Iterator[Callable[[bytes], int]]:
    """Yield `append(data)`, which gives the data's offset. A thread writes it, block by block."""
    block, start = bytearray(), file.tell()
    writing: Future[int] | None = None

    def append(data: bytes) -> int:
        nonlocal block, start, writing
        if len(block) >= _BLOCK_BYTES:
            if writing:
                writing.result()
            writing = thread.submit(file.write, block)
            block, start = bytearray(), start + len(block)
        block += data
        return start + len(block) - len(data)

    with ThreadPoolExecutor(1) as thread:
        yield append
    if writing:
        writing.result()
    file.write(block)
    file.flush()
