"""Giving each of the examples' files its MD5, which is what tells whether it has changed.

A name, a size and a time don't: files from one archive share a time, and raw pictures a size.
Both object stores list an MD5, so a copy of a source is the same source wherever it is.
"""

import heapq
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from gandata._base.parallel import batched, overlapped
from gandata._format import placement
from gandata._format.schema import Example
from gandata._sources.files.tree import MAX_MEMBER, File, with_md5
from gandata._sources.values import Missing, Undecided, byte_count
from gandata._storage.location import Location

_TRIED = 4  # examples whose files are read to see whether their store lists true checksums
_BATCH_BYTES, _LEAST_WEIGHT = 2 << 20, 8 << 10
_QUICK = 60e-6  # seconds for an example, below which threads would only get in each other's way

Files = list[tuple[str, File]]


def with_checksums(items: Iterable[Any], root: Location, limit: int | None) -> Iterator[Any]:
    """A source's items, in order. An example that `limit` is sure to leave out is not read."""
    may_be_kept = _limiter(limit or 0)
    paired = ((item, _files_of(item) if not limit or may_be_kept(item) else []) for item in items)
    for item, files in paired:
        if files:  # arrays, which have no files, are never read ahead
            batches = _read(itertools.chain([(item, files)], paired), root)
            yield from itertools.chain.from_iterable(batches)
        else:
            yield item


def _limiter(limit: int) -> Callable[[Any], bool]:
    lowest = defaultdict[str, list[int]](list)  # a heap for each split

    def may_be_kept(item: Any) -> bool:
        if not isinstance(item, Example):
            return True
        heap, rank = lowest[item.split], -placement.limit_hash(item.key)
        (heapq.heappush if len(heap) < limit else heapq.heappushpop)(heap, rank)
        return rank >= heap[0]

    return may_be_kept


def _files_of(item: Any) -> Files:
    """Those that need an MD5. A zip has CRCs, and a tar in a store goes by its own checksum."""
    files: Files = []
    if type(item) is Example and type(item.fields.get("image")) is not Missing:
        for name, value in item.fields.items():
            if type(file := value.value if type(value) is Undecided else value) is not File:
                continue
            if file.offset < 0 or (file.method < 0 and not file.listed and file.size <= MAX_MEMBER):
                files.append((name, file))
    return files


def _lists_md5(file: File) -> bool:
    return len(file.listed) == 16


def _read(paired: Iterator[tuple[Any, Files]], root: Location) -> Iterator[list[Any]]:
    def weigh(pair: tuple[Any, Files]) -> int:
        if is_remote and not all(
            file.mirror or (trusts and _lists_md5(file)) for _, file in pair[1]
        ):
            return _BATCH_BYTES  # so that the requests overlap
        return max(_LEAST_WEIGHT, byte_count(pair[0]) if type(pair[0]) is Example else 0)

    def fill(batch: list[tuple[Any, Files]]) -> list[Any]:
        for item, files in batch:
            for name, file in files:
                is_listed = trusts and _lists_md5(file)
                new = file._replace(md5=file.listed) if is_listed else with_md5(root, file)
                value = item.fields[name]
                item.fields[name] = value._replace(value=new) if type(value) is Undecided else new
        return [item for item, _ in batch]

    first, is_remote = list(itertools.islice(paired, _TRIED)), root.is_remote
    listed = [file for _, files in first for _, file in files if _lists_md5(file)]
    found = [file.md5 for file in overlapped(partial(with_md5, root), listed)]
    trusts = bool(listed) and found == [file.listed for file in listed]
    batches = batched(itertools.chain(first, paired), weigh, _BATCH_BYTES)
    spare = 0.0
    for batch in batches:
        started = time.perf_counter()
        filled = fill(batch)
        spare += _QUICK * len(batch) - (time.perf_counter() - started)
        yield filled
        if spare < -0.02:
            break
    yield from overlapped(fill, batches)
