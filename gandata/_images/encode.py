"""Pixels to PNG or JPEG."""

import struct

import numpy as np
import simplejpeg
from isal import isal_zlib

from gandata._format.pixels import UP_FILTER, Pixels

_COLOR_TYPES = {1: 0, 3: 2, 4: 6}
_ONE_STORED_BYTE = b"\x78\x01\x00\x01\x00\xfe\xff"  # zlib's header, and that block's


def png(pixels: Pixels) -> bytes:
    """One vectorised filter and ISA-L's deflate: about the size of Pillow's level 1, far sooner.

    The Average filter would save 4% on photos, but only Up can be undone in NumPy.
    """
    height, width, channels = pixels.shape
    header = struct.pack(
        ">IIBBBBB", width, height, 8 * pixels.itemsize, _COLOR_TYPES[channels], 0, 0, 0
    )
    if pixels.itemsize == 2:  # the filter works on bytes
        pixels, channels = pixels.astype(">u2", order="C").view(np.uint8), 2 * channels
    rows = pixels.reshape(height, width * channels)
    filtered = np.empty((height, 1 + width * channels), np.uint8)
    filtered[:, 0], filtered[0, 1:] = UP_FILTER, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    parts = [b"\x89PNG\r\n\x1a\n"]
    for tag, body in (
        (b"IHDR", header),
        (b"IDAT", _deflated(filtered.ravel().data)),
        (b"IEND", b""),
    ):
        crc = isal_zlib.crc32(body, isal_zlib.crc32(tag))
        parts += [struct.pack(">I", len(body)), tag, body, struct.pack(">I", crc)]
    return b"".join(parts)


def _deflated(data: memoryview) -> bytes:
    """A zlib stream that is the same in every thread and process.

    As ISA-L's level 1 starts, it puts a hash of its own memory address in its table of matches,
    which can change the result. Given a dictionary, ISA-L skips that start. So the first byte
    becomes a stored block, and the dictionary for the rest.
    """
    stream = isal_zlib.compressobj(1, wbits=-isal_zlib.MAX_WBITS, zdict=bytes(data[:1]))
    rest = stream.compress(data[1:]) + stream.flush()
    return b"".join((_ONE_STORED_BYTE, data[:1], rest, struct.pack(">I", isal_zlib.adler32(data))))


def jpeg(pixels: Pixels, quality: int) -> bytes:
    space, sampling = ("GRAY", "Gray") if pixels.shape[2] == 1 else ("RGB", "444")
    encoded: bytes = simplejpeg.encode_jpeg(
        np.ascontiguousarray(pixels), quality, space, sampling, fastdct=False
    )
    return encoded
