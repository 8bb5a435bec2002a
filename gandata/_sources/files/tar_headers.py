"""Reading a plain tar's headers without its members' contents.

Each header says where the next is, so from an object store they would come one request at a time.
Threads therefore walk spans of the tar at once, each from the first block that looks like a
header. What they find is only a cache: `tarfile` still follows the true chain.
"""

import os
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO

from gandata._base.parallel import overlapped
from gandata._storage.location import Location
from gandata._storage.ranges import open_ranges

_BLOCK = tarfile.BLOCKSIZE
_HEADERS = 4 * _BLOCK  # a member's own, and any extended one before it
_SPAN_BYTES, _MOST_SPANS = 16 << 20, 4096
_STRIDE = 128 << 10  # read at once while looking for a header, or among small members
_SMALL, _MOST_SOUGHT = 8 << 10, 1 << 20

Fetch = Callable[[int, int], bytes]  # offset, length


@contextmanager
def header_stream(holder: Location, start: int, size: int) -> Iterator[IO[bytes]]:
    """The tar at `start` in a file, as a stream that reads little more than it is asked for."""
    if not holder.is_remote:
        with open(holder.path, "rb", buffering=0) as file:
            yield open_ranges(lambda at, n: os.pread(file.fileno(), n, start + at), size, _HEADERS)
        return

    def fetch(offset: int, length: int) -> bytes:
        return holder.read_range(start + offset, max(0, min(length, size - offset)))

    def read(offset: int, length: int) -> bytes:
        if (packed := known.get(offset - offset % _BLOCK)) is None:
            return fetch(offset, length)
        return zlib.decompress(packed)[offset % _BLOCK :][:length]

    step = max(_SPAN_BYTES, size // _MOST_SPANS // _BLOCK * _BLOCK)
    spans = (range(at, min(at + step, size)) for at in range(0, size, step))
    known: dict[int, bytes] = {}
    for found in overlapped(partial(_walk, fetch), spans):
        known |= found
    yield open_ranges(read, size, _BLOCK)


def _walk(fetch: Fetch, span: range) -> dict[int, bytes]:
    """The blocks that describe a span's members, compressed, by their offsets."""
    found, typical = dict[int, bytes](), float(_STRIDE)  # the size of the recent members
    offset, base, data = span.start, 0, b""
    while offset < span.stop:
        if not base <= offset <= base + len(data) - _BLOCK:
            is_seeking = offset > 0 and not found
            base, data = (
                offset,
                fetch(offset, _STRIDE if is_seeking or typical < _SMALL else _HEADERS),
            )
        block = data[offset - base : offset - base + _BLOCK]
        if (member := _header(block)) is None:
            if found or len(block) < _BLOCK or offset - span.start > _MOST_SOUGHT:
                break
            offset += _BLOCK
            continue
        end = offset + _BLOCK + -(-member.size // _BLOCK) * _BLOCK
        kept = offset + _BLOCK if member.isreg() else min(end, base + len(data))
        for at in range(offset, kept, _BLOCK):
            found[at] = zlib.compress(data[at - base : at - base + _BLOCK], 1)
        offset, typical = end, (3 * typical + member.size) / 4 if member.isreg() else typical
    return found


def _header(block: bytes) -> tarfile.TarInfo | None:
    with suppress(tarfile.HeaderError, ValueError):
        if block[257:262] == b"ustar":
            member = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
            return member if member.size >= 0 else None
    return None
