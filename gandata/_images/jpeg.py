"""The segments of a JPEG file."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_START_OF_SCAN, _END = 0xDA, 0xD9
_JFIF, _ADOBE = 0xE0, 0xEE  # they say which colour space the samples are in
_FIRST_OPTIONAL = 0xE0  # the markers from here on are applications' data and comments
_WITHOUT_LENGTH = frozenset({0x00, 0x01, 0xFF, *range(0xD0, 0xD9)})
_FRAMES = 0xC0, 0xC1, 0xC2  # those with Huffman codes
_TABLES = 0xC4, 0xDB, 0xDD  # Huffman codes, quantization steps, and the restart interval
_EXIF, _PROFILE = 0xE1, 0xE2  # the first also holds XMP, and the second a list of further images
_WHOLE_PROFILE = b"ICC_PROFILE\0\1\1"  # part 1 of 1


class Header(NamedTuple):
    size: tuple[int, int]  # width, height
    mode: str  # as Pillow names it
    profile: bytes | None


def plain_header(data: bytes) -> Header | None:
    """That of a usual grey or colour JPEG that has no orientation; or None for any other file."""
    at, frame, profile = 2, None, None
    while data.startswith(b"\xff", at) and at + 10 <= len(data):
        marker, length = struct.unpack_from(">xBH", data, at)
        if marker == _START_OF_SCAN:
            bits, height, width, bands = frame or (0, 0, 0, 0)
            mode = {1: "L", 3: "RGB"}.get(bands)
            return Header((width, height), mode, profile) if mode and bits == 8 else None
        if marker in _FRAMES and not frame:
            frame = struct.unpack_from(">BHHB", data, at + 4)
        elif marker == _PROFILE and not profile and data.startswith(_WHOLE_PROFILE, at + 4):
            profile = data[at + 4 + len(_WHOLE_PROFILE) : at + 2 + length]
        elif marker in (_EXIF, _PROFILE) or not (marker in _TABLES or _JFIF <= marker < 0xFF):
            return None
        at += 2 + length
    return None


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Each segment's marker, start and end. A scan includes its compressed pixels."""
    start = 2
    while 0 <= (start := data.find(b"\xff", start)) < len(data) - 1:
        if (marker := data[start + 1]) == _END:
            return
        if marker in _WITHOUT_LENGTH:
            start += 1
            continue
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        end = _end_of_scan(data, end) if marker == _START_OF_SCAN else end
        yield marker, start, end
        start = end


def _end_of_scan(data: bytes, start: int) -> int:
    """Within a scan, 0xFF is followed only by 0, by a restart marker or by more padding."""
    while start < len(data) - 1:
        block = np.frombuffer(data, np.uint8)[start : start + (1 << 18) + 1]
        is_marker = block[:-1] == 0xFF
        is_marker &= block[1:] != 0
        for place in is_marker.nonzero()[0].tolist():
            if data[start + place + 1] not in _WITHOUT_LENGTH:
                return start + int(place)
        start += len(block) - 1
    return len(data)


def is_huffman_coded(data: bytes) -> bool:
    """Whether it is baseline or progressive; decoders differ on the rarer kinds."""
    frames = (m for m, _, _ in _segments(data) if 0xC0 <= m <= 0xCF and m != 0xC4)
    return next(frames, 0xCF) <= 0xC2


def without_metadata(data: bytes) -> bytes:
    """The same pixels, without EXIF, XMP, profiles, comments, thumbnails or a trailer."""
    view, parts = memoryview(data), list[bytes | memoryview]()
    for marker, start, end in _segments(data):
        body = data[start + 4 : min(end, start + 16)]
        if marker < _FIRST_OPTIONAL:
            parts.append(view[start:end])
        elif marker == _JFIF and body.startswith(b"JFIF\0") and end - start >= 18:
            parts.append(b"\xff\xe0\x00\x10" + body + b"\0\0")  # a thumbnail of no pixels
        elif marker == _ADOBE and body.startswith(b"Adobe") and len(body) == 12:
            parts.append(b"\xff\xee\x00\x0e" + body)
    return b"".join((b"\xff\xd8", *parts, b"\xff\xd9"))
