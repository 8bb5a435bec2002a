"""A seekable stream over anything that can be read by ranges."""

import io
from collections.abc import Callable
from typing import Any, BinaryIO

ReadRange = Callable[[int, int], bytes]  # offset, length


class _Ranges(io.RawIOBase):
    def __init__(self, read_range: ReadRange, size: int) -> None:
        self._read_range, self._size, self._position = read_range, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def _take(self, most: int) -> bytes:
        length = min(most, self._size - self._position)
        data = self._read_range(self._position, length) if length > 0 else b""
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._take(self._size)


def open_ranges(read_range: ReadRange, size: int, block: int = 1 << 16) -> BinaryIO:
    return io.BufferedReader(_Ranges(read_range, size), block)
