"""Giving each of the examples' files its MD5, which is what tells whether it has changed.

A name, a size and a time don't: files from one archive share a time, and raw pictures a size.
Both object stores list an MD5, so a copy of a source is the same source wherever it is.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from gandata._base.parallel import batched, overlapped
from gandata._format import placement
from gandata._format.schema import Example
from gandata._sources.files.tree import MAX_MEMBER, File, md5_of
from gandata._sources.values import Missing, Undecided, byte_count
from gandata._storage.location import Location

_TRIED = 4  # examples whose files are read to see whether their store lists true checksums
_BATCH_BYTES, _LEAST_WEIGHT = 2 << 20, 16 << 10

Files = dict[str, File]


def with_checksums(items: Iterable[Any], root: Location, limit: int | None) -> Iterator[Any]:
    """A source's items, in order. An example that `limit` is sure to leave out is not read."""
    may_be_kept = _limiter(limit)
    paired = ((item, _files_of(item) if may_be_kept(item) else {}) for item in items)
    for item, files in paired:
        if files:  # arrays, which have no files, are never read ahead
            yield from _read(itertools.chain([(item, files)], paired), root)
        else:
            yield item


def _limiter(limit: int | None) -> Callable[[Any], bool]:
    lowest = defaultdict[str, list[int]](list)  # a heap for each split

    def may_be_kept(item: Any) -> bool:
        if not (limit and isinstance(item, Example)):
            return True
        heap, rank = lowest[item.split], -placement.limit_hash(item.key)
        (heapq.heappush if len(heap) < limit else heapq.heappushpop)(heap, rank)
        return rank >= heap[0]

    return may_be_kept


def _files_of(item: Any) -> Files:
    """Those that need an MD5."""
    if not isinstance(item, Example) or isinstance(item.fields.get("image"), Missing):
        return {}
    values = ((n, v.value if isinstance(v, Undecided) else v) for n, v in item.fields.items())
    return {name: file for name, file in values if isinstance(file, File) and _needs_md5(file)}


def _needs_md5(file: File) -> bool:
    """A zip has its members' CRCs. A store's checksum of a tar spares downloading that twice."""
    return file.offset < 0 or (file.method < 0 and not file.listed and file.size <= MAX_MEMBER)


def _lists_md5(file: File) -> bool:
    return len(file.listed) == 16


def _read(paired: Iterator[tuple[Any, Files]], root: Location) -> Iterator[Any]:
    def weigh(pair: tuple[Any, Files]) -> int:
        if root.is_remote and not (trusts and all(map(_lists_md5, pair[1].values()))):
            return _BATCH_BYTES  # so that the requests overlap
        return max(_LEAST_WEIGHT, byte_count(pair[0]) if isinstance(pair[0], Example) else 0)

    first = list(itertools.islice(paired, _TRIED))
    listed = [file for _, files in first for file in files.values() if _lists_md5(file)]
    found = list(overlapped(partial(md5_of, root), listed))
    trusts = bool(listed) and found == [file.listed for file in listed]
    batches = batched(itertools.chain(first, paired), weigh, _BATCH_BYTES)
    for batch in overlapped(lambda batch: [_filled(root, trusts, *p) for p in batch], batches):
        yield from batch


def _filled(root: Location, trusts: bool, item: Any, files: Files) -> Any:
    new: dict[str, Any] = {}
    for name, file in files.items():
        md5 = file.listed if trusts and _lists_md5(file) else md5_of(root, file)
        new[name] = file._replace(md5=md5)
        if isinstance(value := item.fields[name], Undecided):
            new[name] = value._replace(value=new[name])
    return item._replace(fields=item.fields | new) if new else item
