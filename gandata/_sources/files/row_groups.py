"""Reading a Parquet file by stretches of row groups. From a store, each is one request."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from gandata._base.errors import parsing
from gandata._sources.files.mirrors import RANGE_BYTES, is_far
from gandata._sources.files.tree import File, Tree
from gandata._storage.ranges import open_ranges

_STRETCH_BYTES = RANGE_BYTES
_FEW_ROWS = 32  # in a group. With more, a request for one column of each group costs little.


class Stretch(NamedTuple):
    """Consecutive row groups, which are one worker's task."""

    first: int
    rows: int
    groups: list[int]


class ParquetFile:
    def __init__(self, stream: IO[bytes], file: File, is_remote: bool) -> None:
        import pyarrow.parquet

        self._file, self._is_remote = file, is_remote
        self._start, self._held = 0, b""
        if is_remote:  # the stream's own buffer would fetch much that another column's reader drops
            self._raw, stream = (
                getattr(stream, "raw", stream),
                open_ranges(self._read, file.size, 1),
            )
        buffer = (8 if is_remote else 1) << 20
        self.table = pyarrow.parquet.ParquetFile(stream, pre_buffer=False, buffer_size=buffer)

    def _read(self, offset: int, length: int) -> bytes:
        if 0 <= offset - self._start <= len(self._held) - length:
            return self._held[offset - self._start : offset - self._start + length]
        self._raw.seek(offset)
        return bytes(self._raw.read(length))

    def stretches(self) -> list[Stretch]:
        """A zip's member is copied to be opened, so it is read in one go."""
        most_bytes = _STRETCH_BYTES if self._file.method < 0 else math.inf
        found, size, metadata = [Stretch(0, 0, [])], 0, self.table.metadata
        for number in range(metadata.num_row_groups):
            if size >= most_bytes:
                found.append(Stretch(found[-1].first + found[-1].rows, 0, []))
                size = 0
            group, (first, rows, groups) = metadata.row_group(number), found[-1]
            found[-1] = Stretch(first, rows + group.num_rows, [*groups, number])
            size += group.total_byte_size
        return found

    def fetch(self, groups: list[int], is_one_column: bool = False) -> None:
        """Get ready to read these groups. One that is very large is left to be streamed."""
        if not self._is_remote:
            return
        described = list(map(self.table.metadata.row_group, groups))
        if is_one_column and sum(group.num_rows for group in described) >= _FEW_ROWS * len(groups):
            return
        spans = [_span(group.column(n)) for group in described for n in range(group.num_columns)]
        start, end = min(spans, default=(0, 0))[0], max(spans, default=(0, 0))[1]
        if 0 < end - start <= 4 * RANGE_BYTES:
            self._start, self._held = start, self._read(start, end - start)


def _span(column: Any) -> tuple[int, int]:
    start = min(filter(None, (column.dictionary_page_offset, column.data_page_offset)), default=0)
    return start, start + column.total_compressed_size


@contextmanager
def opened(tree: Tree, file: File) -> Iterator[ParquetFile]:
    with parsing(tree.where(file), "Parquet"), tree.open_seekable(file) as stream:
        yield ParquetFile(stream, file, file.method < 0 and is_far(tree.root, file))
