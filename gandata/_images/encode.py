"""Pixels to PNG or JPEG."""

import struct

import numpy as np
import simplejpeg
from isal import isal_zlib

from gandata._format.pixels import Pixels

_COLOR_TYPES = {1: 0, 3: 2, 4: 6}
_AVERAGE_FILTER = 3


def png(pixels: Pixels) -> bytes:
    """One vectorised filter and ISA-L's deflate: the size of Pillow's level 1, far sooner."""
    height, width, channels = pixels.shape
    header = struct.pack(
        ">IIBBBBB", width, height, 8 * pixels.itemsize, _COLOR_TYPES[channels], 0, 0, 0
    )
    if pixels.itemsize == 2:  # the filter works on bytes
        pixels, channels = pixels.astype(">u2", order="C").view(np.uint8), 2 * channels
    rows = pixels.reshape(height, width * channels)
    bordered = np.zeros((height + 1, (width + 1) * channels), np.uint8)
    bordered[1:, channels:] = rows
    left, above = bordered[1:, :-channels], bordered[:-1, channels:]
    filtered = np.empty((height, 1 + width * channels), np.uint8)
    filtered[:, 0] = _AVERAGE_FILTER
    # The mean of two bytes, rounded down, without overflow.
    np.subtract(rows, (left & above) + ((left ^ above) >> 1), out=filtered[:, 1:])
    parts = [b"\x89PNG\r\n\x1a\n"]
    deflated = isal_zlib.compress(filtered.data, 1)
    for tag, body in ((b"IHDR", header), (b"IDAT", deflated), (b"IEND", b"")):
        crc = isal_zlib.crc32(body, isal_zlib.crc32(tag))
        parts += [struct.pack(">I", len(body)), tag, body, struct.pack(">I", crc)]
    return b"".join(parts)


def jpeg(pixels: Pixels, quality: int) -> bytes:
    space, sampling = ("GRAY", "Gray") if pixels.shape[2] == 1 else ("RGB", "444")
    encoded: bytes = simplejpeg.encode_jpeg(
        np.ascontiguousarray(pixels), quality, space, sampling, fastdct=False
    )
    return encoded
