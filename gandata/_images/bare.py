"""Files that hold nothing but their pixels, and that a record stores as they are.

Rendering one would give the same result. This way needs no Pillow, which takes far longer to open
a small file than its pixels take to check.
"""

import re
import struct
from contextlib import suppress

import simplejpeg
from isal import isal_zlib

from gandata._format.pixels import JPEG, PNG
from gandata._images.render import Rendered, Rendering

_LONGEST_SIDE = 8192  # so it is within every limit on a picture's size
_JFIF = re.compile(rb"\xff\xd8\xff\xe0\0\x10JFIF\0.{7}\0\0", re.DOTALL)
_TABLES, _BASELINE, _SCAN = (0xFFDB, 0xFFC4, 0xFFDD), 0xFFC0, 0xFFDA
_MARKER = re.compile(rb"\xff[^\0\xd0-\xd7]")
_SEGMENT, _FRAME = struct.Struct(">HH").unpack_from, struct.Struct(">BHHB").unpack_from
_PNG_START = struct.Struct(">8x8sII5s4xI4s").unpack_from
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_PNG_CHANNELS = {b"\x08\0\0\0\0": 1, b"\x08\x02\0\0\0": 3}  # 8 bits, and not interlaced

Shape = tuple[int, int, int]


def as_it_is(file: bytes, rendering: Rendering) -> Rendered | None:
    """None if it has to be rendered, which also says what is wrong with a bad file."""
    if rendering.encoding != "auto" or rendering.size or rendering.cell != 1:
        return None
    is_jpeg = file.startswith(JPEG)
    with suppress(struct.error, ValueError, isal_zlib.error):  # type: ignore[arg-type]
        height, width, channels = _jpeg_shape(file) if is_jpeg else _png_shape(file)
        fits = (
            (rendering.min_size or 1) <= min(height, width) <= max(height, width) <= _LONGEST_SIDE
        )
        if fits and (channels, rendering.channels) in ((1, 1), (1, 3), (3, 3)):
            if is_jpeg:  # an eighth of the size, in grey, still takes every bit of the file
                simplejpeg.decode_jpeg(file, "GRAY", min_height=1, min_width=1)
            else:
                _check_png(file, height, 1 + width * channels)
            shape = height, width, rendering.channels
            return Rendered(file, shape, "jpeg" if is_jpeg else "png", (width, height))
    return None


def _jpeg_shape(file: bytes) -> Shape:
    """Zeros, unless it is a baseline JPEG of one scan, with no metadata and no trailer."""
    position, frames, marker = 20 if _JFIF.match(file) else 2, [], 0
    while marker != _SCAN:
        marker, length = _SEGMENT(file, position)
        if marker == _BASELINE:
            frames.append(_FRAME(file, position + 4))
        elif marker not in _TABLES and marker != _SCAN:
            return 0, 0, 0
        position += 2 + length
    [(bits, height, width, channels)], end = frames, _MARKER.search(file, position)
    is_whole = end and file[end.start() : end.start() + 3] == b"\xff\xd9"
    return (height, width, channels) if is_whole and bits == 8 else (0, 0, 0)


def _png_shape(file: bytes) -> Shape:
    """Zeros, unless it is grey or RGB, with just one chunk between its header and its end."""
    header, width, height, kind, length, tag = _PNG_START(file)
    is_bare = header == b"\0\0\0\rIHDR" and tag == b"IDAT" and len(file) == 57 + length
    is_bare = is_bare and file.startswith(PNG + b"\r\n\x1a\n") and file.endswith(_PNG_END)
    return (height, width, _PNG_CHANNELS.get(kind, 0)) if is_bare else (0, 0, 0)


def _check_png(file: bytes, height: int, row: int) -> None:
    """Any rows can be decoded, if each begins with one of the five filters."""
    has_checksums = all(
        isal_zlib.crc32(chunk[:-4]) == int.from_bytes(chunk[-4:])
        for chunk in (file[12:33], file[37:-12])
    )
    stream = isal_zlib.decompressobj()
    rows = stream.decompress(file[41:-16], height * row + 1)
    is_whole = stream.eof and not stream.unused_data and len(rows) == height * row
    if not (has_checksums and is_whole and max(rows[::row]) <= 4):
        raise ValueError("it is damaged")
