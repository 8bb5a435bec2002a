"""Local copies of archives that lie in an object store, fetched in long ranges.

A store charges for each request, so members are read from such a copy wherever there is room for
one. A `File` stays the same file, and only gains the place of its copy.
"""

import errno
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from gandata._base.parallel import overlapped
from gandata._format.schema import Example
from gandata._sources.files.tree import USUAL_ZIP_HEADER, File, Mirror, check_unchanged, locate
from gandata._storage.location import Location

RANGE_BYTES = 32 << 20

_SHARE_OF_DISK = 1 / 3  # of its free space, since the dataset may need the rest
# Images come in their archive's order, so no other reader needs what lies between them.
_BETWEEN_IMAGES, _BETWEEN_OTHERS = 4 << 20, 4 << 10
_in_flight = threading.Semaphore(4)  # ranges, each of which is in memory


class _Span(NamedTuple):
    path: str
    start: int
    end: int
    files: list[File]


class Mirrors:
    """The copies in one local folder. If only a sample is read, a zip's directory is enough."""

    def __init__(self, folder: Location, is_for_a_sample: bool = False) -> None:
        self._folder, self._is_for_a_sample = folder, is_for_a_sample
        self._lock, self._taken = threading.Lock(), 0  # bytes

    def of_archive(
        self, root: Location, archive: File, kind: str, advance: Callable[[int], None]
    ) -> File:
        """The archive with its copy, if it needs one and there is room. `advance` counts MB."""
        is_wanted = kind == "tar" or (kind == "zip" and not self._is_for_a_sample)
        if not (is_wanted and is_far(root, archive)):
            return archive
        start = max(archive.offset, 0)
        span = _Span(archive.path, start, start + archive.size, [archive])
        if mirror := self._fetch(root, span, advance):
            check_unchanged(root + archive.path, archive)
        return archive._replace(mirror=mirror)

    def of_examples(self, root: Location, items: Sequence[Any]) -> list[Any]:
        """A source's items, with copies of the stretches of archives that hold their files."""
        images, others = list[_Span](), list[_Span]()
        for fields in (item.fields for item in items if isinstance(item, Example)):
            for name, file in fields.items():
                if isinstance(file, File) and file.offset >= 0 and is_far(root, file):
                    (images if name == "image" else others).append(_span_of(file))
        spans = _joined([*_joined(images, _BETWEEN_IMAGES), *others], _BETWEEN_OTHERS)
        fetched = zip(spans, overlapped(lambda span: self._fetch(root, span), spans), strict=True)
        found = {file: mirror for span, mirror in fetched for file in span.files}
        for path, file in {file.path: file for file in found}.items():
            check_unchanged(root + path, file)
        return [_with_mirrors(item, lambda file: found.get(file, file.mirror)) for item in items]

    def _fetch(
        self, root: Location, span: _Span, advance: Callable[[int], None] = lambda _: None
    ) -> Mirror | None:
        if not self._take_room(span.end - span.start):
            return None
        holder, copy = root + span.path, self._folder.temporary()

        def fetch(offset: int) -> None:
            with _in_flight:
                data = holder.read_range(offset, min(RANGE_BYTES, span.end - offset))
                with open(copy.path, "r+b") as file:
                    file.seek(offset - span.start)
                    file.write(data)
            advance(len(data) // 10**6)

        try:
            with copy.create(sync=False):
                list(overlapped(fetch, range(span.start, span.end, RANGE_BYTES)))
        except OSError as error:  # other workers may have filled the same disk
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            return None
        return Mirror(copy.path, span.start)

    @cached_property
    def _room(self) -> float:
        os.makedirs(self._folder.path, exist_ok=True)
        return _SHARE_OF_DISK * shutil.disk_usage(self._folder.path).free

    def _take_room(self, size: int) -> bool:
        with self._lock:
            has_room = self._taken + size <= self._room
            self._taken += size * has_room
        return has_room


def is_far(root: Location, file: File) -> bool:
    """Whether reading it takes a request."""
    return root.is_remote and locate(root, file.nearest).is_remote


def without_mirrors(item: Any) -> Any:
    """For an item that goes to another machine."""
    return _with_mirrors(item, lambda _: None)


def _with_mirrors(item: Any, mirror_of: Callable[[File], Mirror | None]) -> Any:
    for name, file in item.fields.items() if isinstance(item, Example) else ():
        if isinstance(file, File) and (mirror := mirror_of(file)) != file.mirror:
            item.fields[name] = file._replace(mirror=mirror)
    return item


def _span_of(member: File) -> _Span:
    length = member.size if member.method < 0 else member.packed + USUAL_ZIP_HEADER
    return _Span(member.path, member.offset, member.offset + length, [member])


def _joined(spans: Iterable[_Span], most_between: int) -> list[_Span]:
    joined: list[_Span] = []
    for span in sorted(spans, key=lambda span: span[:2]):
        if joined and joined[-1].path == span.path and span.start - joined[-1].end <= most_between:
            joined[-1].files.extend(span.files)
            joined[-1] = joined[-1]._replace(end=max(joined[-1].end, span.end))
        else:
            joined.append(span)
    return joined
