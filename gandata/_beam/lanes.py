"""Spreading work over a Dask cluster. Other runners need no help.

There, a GroupByKey has as many partitions as the Create that the graph starts with, and a key's
hash picks its partition. So the graph starts with one element for each *lane*, and keys are chosen
to take the lanes in turn.
"""

import itertools
import math
import os
import zlib
from collections.abc import Iterator
from typing import Any

_LANES_PER_THREAD, _UNKNOWN_THREADS = 4, 16
_ONE_STAGE = 32  # partitions. Dask shuffles more in stages, and rounds their number up for that.
_LANE_BYTES = 256 * 10**6  # a lane's examples are in memory together


def lane_count(pipeline: Any, parts: int = 1, size: int = 0) -> int:
    """0 unless the runner is Dask. The source has this many parts, and this many bytes."""
    if type(pipeline.runner).__name__ != "DaskRunner":
        return 0
    import distributed

    threads = os.cpu_count() or 1
    if address := pipeline.options.get_all_options().get("address"):
        with distributed.Client(address, set_as_default=False) as client:
            threads = sum(client.nthreads().values()) or _UNKNOWN_THREADS
    wanted = max(_LANES_PER_THREAD * threads, min(size // _LANE_BYTES, max(parts, 1024)))
    stages = math.ceil(math.log(wanted) / math.log(_ONE_STAGE))
    return int(math.ceil(wanted ** (1 / stages)) ** stages)


def dealt(values: list[Any], lanes: int) -> list[list[Any]]:
    """The elements to start with. Some may be empty."""
    count = lanes or len(values)
    return [values[lane::count] for lane in range(count)]


def keyed(values: Iterator[bytes], lanes: int) -> Iterator[tuple[int, bytes]]:
    """Each value under a key of its own. Other calls start at other keys."""
    if (first := next(values, None)) is not None:
        start = zlib.crc32(first)
        keys = (
            itertools.islice(_even_keys(lanes), start % lanes, None)
            if lanes
            else itertools.count(start)
        )
        yield from zip(keys, itertools.chain([first], values), strict=False)


def _even_keys(lanes: int) -> Iterator[int]:
    from dask.tokenize import tokenize

    spare, candidates = [list[int]() for _ in range(lanes)], itertools.count()
    for keys in itertools.cycle(spare):
        while not keys:
            spare[int(tokenize(key := next(candidates)), 16) % lanes].append(key)
        yield keys.pop()
