"""Reading a plain tar's headers. Each says where the next one is.

On a disk, the contents between them are passed over. In an object store that would take a request
for each member, so the tar is read through in long ranges, except where a member is large.
"""

import math
import os
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from typing import IO

from gandata._base.threads import Crew
from gandata._sources.files.mirrors import RANGE_BYTES
from gandata._storage.location import Location
from gandata._storage.ranges import ReadRange, open_ranges

_HEADERS = 2048  # bytes: a member's own, and any extended one before it
_AHEAD = 3  # ranges


@contextmanager
def header_stream(holder: Location, start: int, size: int, hops: bool) -> Iterator[IO[bytes]]:
    """The tar at `start` in a file. With `hops`, only its headers are read, also from a store."""
    if not holder.is_remote:
        with open(holder.path, "rb", buffering=0) as file:
            yield open_ranges(lambda at, n: os.pread(file.fileno(), n, start + at), size, _HEADERS)
        return

    def fetch(offset: int, length: int) -> bytes:
        return holder.read_range(start + offset, max(0, min(length, size - offset)))

    with Crew(_AHEAD) as threads:
        yield open_ranges(fetch if hops else _ReadAhead(fetch, threads).read, size, _HEADERS)


class _ReadAhead:
    def __init__(self, fetch: ReadRange, threads: Executor) -> None:
        self._fetch, self._threads, self._last = fetch, threads, -math.inf
        self._started: dict[int, Future[bytes]] = {}

    def read(self, offset: int, length: int) -> bytes:
        number, within = divmod(offset, RANGE_BYTES)
        is_near, self._last = 0 <= offset - self._last < RANGE_BYTES, offset
        if not (is_near or number in self._started):
            return self._fetch(offset, length)
        if min(self._started, default=None) != number:
            self._started = {
                n: self._started.get(n)
                or self._threads.submit(self._fetch, n * RANGE_BYTES, RANGE_BYTES)
                for n in range(number, number + _AHEAD)
            }
        return self._started[number].result()[within : within + length]
