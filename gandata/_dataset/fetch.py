"""Records from an object store: from the cache if it has them, and else in runs."""

import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gandata._base.threads import pause
from gandata._dataset.cache import Cache
from gandata._format import records
from gandata._format.manifest import Shard
from gandata._format.shards import FOREIGN, DamagedFile, damage, read_whole
from gandata._storage.hedging import Request
from gandata._storage.location import Location

_CACHED_RUN = 96 << 10  # the records that start within such a stretch are cached together
_LONGEST_RUN = 2 << 20
_WHOLE_AT_ONCE = 128 << 20  # bytes of whole shards, after which one call copies no further one

Found = dict[tuple[str, int], bytes]  # payloads, by their shard's name and their row


class Indexed(NamedTuple):
    path: Location
    shard: Shard
    offsets: NDArray[Any]  # where each record starts, and where the last one ends
    checksums: bytes | None = None  # the records' last bytes, where the dataset lists them

    def spans(self, rows: list[int]) -> list[tuple[int, int]]:
        at = self.offsets.item
        return [(at(row), at(row + 1)) for row in rows]


class Run(NamedTuple):
    """Consecutive records, which one request fetches."""

    file: Indexed
    rows: range
    wanted: list[int]

    @property
    def request(self) -> Request:
        edges = self.file.offsets[self.rows.start : self.rows.stop + 1].tolist()
        start, size = edges[0], edges[-1] - edges[0]

        def once() -> list[bytes]:
            data, (path, _, _, checksums) = self.file.path.read_range(start, size), self.file
            framed = [data[low - start : high - start] for low, high in itertools.pairwise(edges)]
            payloads = list(map(records.unframe, framed))
            found = b"".join(record[-records.FOOTER :] for record in framed)
            if checksums and not checksums.startswith(found, records.FOOTER * self.rows.start):
                raise DamagedFile(path, FOREIGN)
            return payloads

        def read() -> list[bytes]:
            try:
                with suppress(records.RecordError):  # the download may be at fault
                    return once()
                return once()
            except (FileNotFoundError, records.RecordError) as error:
                raise damage(self.file.path, error) from None

        return Request(read, size)


def fetch(
    folder: Location,
    wanted: Iterable[tuple[Indexed, list[int]]],
    cache: Cache | None,
    check: Callable[[], None],
) -> Found:
    """`check` raises if the dataset's manifest was replaced."""
    found, runs, copied = Found(), list[Run](), 0
    for file, rows in wanted:
        missing = sorted(set(_not_cached(cache, file, rows, found)))
        if cache and cache.is_filling and file.checksums:
            runs += _stretches(file, missing)
            continue
        # Without its records' checksums, only a whole shard can be told from another dataset's.
        if cache and cache.is_filling and missing and copied < _WHOLE_AT_ONCE:
            cache.write_whole(file.shard, read_whole(file.path, file.shard))
            copied, missing = copied + file.shard.bytes, _not_cached(cache, file, missing, found)
        runs += _neighbours(file, missing)
    while runs:
        with _claimed(runs if cache else []) as elsewhere:
            ours = [run for n, run in enumerate(runs) if n not in elsewhere]
            ours = [run for run in ours if _not_cached(cache, run.file, run.wanted, found)]
            answers = folder.all_at_once([run.request for run in ours])
            if ours:
                check()
            for (file, span, rows), payloads in zip(ours, answers, strict=True):
                found |= {(file.shard.name, row): payloads[row - span.start] for row in rows}
                if cache and file.checksums:
                    cache.write(file.shard, span.start, int(file.offsets[span.start]), payloads)
        for done in elsewhere.values():
            while not done.wait(0.05):
                pause(0)
        runs = [runs[n] for n in elsewhere]
    return found


def _not_cached(cache: Cache | None, file: Indexed, rows: list[int], found: Found) -> list[int]:
    """The rows that the cache lacks. The others are put in `found`."""
    if cache is None:
        return rows
    pairs = list(zip(rows, cache.read(file.shard, rows, file.spans(rows)), strict=True))
    found.update(((file.shard.name, row), data) for row, data in pairs if data is not None)
    return [row for row, data in pairs if data is None]


def _stretches(file: Indexed, rows: list[int]) -> list[Run]:
    """The same runs whichever rows are wanted, so that no byte is fetched twice."""
    runs: list[Run] = []
    for row in rows:
        if not runs or row not in runs[-1].rows:
            low = int(file.offsets[row]) // _CACHED_RUN * _CACHED_RUN
            edges = np.array([low, min(low + _CACHED_RUN, file.shard.bytes)], file.offsets.dtype)
            runs.append(Run(file, range(*file.offsets.searchsorted(edges)), []))
        runs[-1].wanted.append(row)
    return runs


def _neighbours(file: Indexed, rows: list[int]) -> list[Run]:
    runs: list[list[int]] = []
    for row in rows:
        follows = runs and runs[-1][-1] == row - 1
        if follows and file.offsets[row + 1] - file.offsets[runs[-1][0]] <= _LONGEST_RUN:
            runs[-1].append(row)
        else:
            runs.append([row])
    return [Run(file, range(run[0], run[-1] + 1), run) for run in runs]


_in_flight: dict[tuple[int, str, range], threading.Event] = {}


@contextmanager
def _claimed(runs: list[Run]) -> Iterator[Mapping[int, threading.Event]]:
    """Yield the places of the runs that another thread is fetching, with the events of its end."""
    done = threading.Event()
    keys = [(os.getpid(), run.file.path.path, run.rows) for run in runs]
    try:
        owners = [_in_flight.setdefault(key, done) for key in keys]
        yield {place: owner for place, owner in enumerate(owners) if owner is not done}
    finally:
        for key in keys:
            if _in_flight.get(key) is done:
                del _in_flight[key]
        done.set()
