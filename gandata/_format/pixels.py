"""Pixel arrays, and decoding the images that records store."""

import io
import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import simplejpeg
from isal import igzip_lib, isal_zlib
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

Pixels = NDArray[np.uint8]
Shape = tuple[int | None, int | None, int]  # height, width and channels; None where a side varies
Dimensions = tuple[int, int, int]  # the same, of one picture

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
JPEG, PNG = b"\xff\xd8", b"\x89PNG"  # what such a file starts with
UP_FILTER = 2  # a PNG's row that starts with this holds its differences from the row above

_JPEG_BLOCK = 16  # rows
_STRIP_BYTES = 256 << 10  # three such blocks fit in a core's cache
_PNG_START = struct.Struct(">16xIIBB2xB4xI4s")  # the header, and the start of the next chunk


class Raw(NamedTuple):
    """A picture's uint8 pixels, in HWC order."""

    shape: Dimensions
    data: bytes

    @property
    def pixels(self) -> Pixels:
        return np.frombuffer(self.data, np.uint8).reshape(self.shape)


def to_image(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def to_array(image: Image.Image) -> Pixels:
    return np.atleast_3d(np.asarray(image))


def contiguous(pixels: Pixels) -> Pixels:
    """NumPy copies a planar or turned view several times faster a channel at a time."""
    if pixels.flags.c_contiguous:
        return pixels
    result = np.empty(pixels.shape, pixels.dtype)
    for channel in range(pixels.shape[-1]):
        result[..., channel] = pixels[..., channel]
    return result


def decode(image: bytes, encoding: str, shape: Shape) -> Pixels:
    """A stored image as a writable HWC array: the same pixels that the loaders give."""
    height, width, channels = shape
    if encoding == "raw":
        return np.frombuffer(bytearray(image), np.uint8).reshape(height or 0, width or 0, channels)
    if image.startswith(JPEG):
        return decode_jpeg(image, channels)
    return np.require(contiguous(decode_png(image, channels)), requirements="W")


def decode_jpeg(image: bytes, channels: int, ratio: int = 1, rows: int | None = None) -> Pixels:
    """At 1 / `ratio` of the size. With `rows`, what lies below that many may be left out."""
    height, width = struct.unpack_from(">HH", image, at := _jpeg_sides_at(image))
    is_shortened = rows is not None and rows + 2 * _JPEG_BLOCK * ratio < height
    if rows is not None and is_shortened:
        # The decoder stops at the height that the header gives. Colours spread a little upwards.
        height, view = (rows // _JPEG_BLOCK + 2) * _JPEG_BLOCK, memoryview(image)
        image = b"".join((view[:at], height.to_bytes(2), view[at + 2 :]))
    least = {"min_height": -(-height // ratio), "min_width": -(-width // ratio)}
    decoded: Pixels = simplejpeg.decode_jpeg(
        image,
        "GRAY" if channels == 1 else "RGB",
        strict=not is_shortened,  # or it would object to the bytes that are left over
        **(least if ratio > 1 else {}),
    )
    return decoded


def decode_png(image: bytes, channels: int) -> Pixels:
    """The result may be a read-only view."""
    if (found := _inflated(image, channels)) is not None:
        return found
    # Not Image.open, which refuses sizes that convert accepts.
    with PngImagePlugin.PngImageFile(io.BytesIO(image)) as png:
        return to_array(png if png.mode == MODES[channels] else png.convert(MODES[channels]))


def _inflated(image: bytes, channels: int) -> Pixels | None:
    """A PNG as gandata writes it, with 8 bits and one chunk of pixels; or None for any other.

    ISA-L inflates several times as fast as zlib. Damage gives None too, so that Pillow names it.
    """
    if len(image) < _PNG_START.size:
        return None
    width, height, depth, colors, interlaced, length, tag = _PNG_START.unpack_from(image)
    has_channels = {0: 1, 2: 3, 6: 4}.get(colors) == channels
    is_one_chunk = tag == b"IDAT" and len(image) == _PNG_START.size + length + 16
    if not (is_one_chunk and has_channels and depth == 8 and not interlaced):
        return None
    size = height * (1 + width * channels)
    try:
        stream = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
        # With room to spare, it goes on to the stream's checksum.
        inflated = stream.decompress(memoryview(image)[_PNG_START.size : -16], size + 1)
    except isal_zlib.error:  # type: ignore[misc]  # its stub has the wrong type
        return None
    if len(inflated) != size:
        return None
    if inflated[:: size // height].count(UP_FILTER) != height:
        return _unfiltered_by_pillow(memoryview(inflated), (height, width, channels))
    rows = _running_sums(np.frombuffer(inflated, np.uint8).reshape(height, -1))
    return rows[:, 1:].reshape(height, width, channels)


def _running_sums(rows: Pixels) -> Pixels:
    """Each row plus all those above it, several times as fast as `cumsum`.

    Each pass doubles the number of rows that every sum covers, so there are few calls, and each
    adds two contiguous blocks. Strips keep those blocks in the cache.
    """
    line, samples = rows.shape[1], rows.ravel()
    strip = max(1, _STRIP_BYTES // line) * line
    result, spare = np.empty_like(samples), np.empty_like(samples[:strip])
    for start in range(0, len(samples), strip):
        sums, final = samples[start : start + strip], result[start : start + strip]
        passes = max(1, (len(sums) // line - 1).bit_length())
        for number in range(passes):
            target, reach = final if (passes - number) % 2 else spare[: len(sums)], line << number
            # NumPy would give up the interpreter's lock for this short copy, and wait to regain it.
            target.data[:reach] = sums.data[:reach]
            np.add(sums[reach:], sums[:-reach], out=target[reach:])
            sums = target
        if start:
            final.reshape(-1, line)[:] += result[start - line : start]
    return result.reshape(rows.shape)


def _unfiltered_by_pillow(rows: memoryview, shape: Dimensions) -> Pixels:
    """Pillow gets the rows as stored blocks, and so only has to undo their filters."""
    height, width, channels = shape
    parts: list[bytes | memoryview] = [b"\x78\x01"]
    for block in (rows[start : start + 0xFFFF] for start in range(0, len(rows), 0xFFFF)):
        parts += struct.pack("<BHH", 0, len(block), len(block) ^ 0xFFFF), block
    # Pillow writes straight into the array, where it gives a colour pixel four bytes.
    mode = "RGBX" if channels == 3 else MODES[channels]
    result = np.empty((height, width, len(mode)), np.uint8)
    shared = Image.frombuffer(mode, (width, height), result, "raw", mode, 0, 1)
    shared.frombytes(b"".join(parts), "zip", MODES[channels])
    return (result if shared.readonly else to_array(shared))[..., :channels]


def encoding_of(image: bytes) -> str:
    return "jpeg" if image.startswith(JPEG) else "png"


def sides_of(image: bytes) -> tuple[int, int]:
    """The height and the width of a stored PNG or JPEG. Raises ValueError if they are cut off."""
    if image.startswith(JPEG):
        height, width = struct.unpack_from(">HH", image, _jpeg_sides_at(image))
    elif len(image) >= 24:
        width, height = struct.unpack_from(">II", image, 16)
    else:
        raise ValueError("a PNG has no header")
    return height, width


def _jpeg_sides_at(image: bytes) -> int:
    at = 2
    while 0 <= (at := image.find(b"\xff", at)) <= len(image) - 9:
        marker = image[at + 1]
        if 0xC0 <= marker <= 0xCF and marker not in (0xC4, 0xC8, 0xCC):  # the start of a frame
            return at + 5
        has_length = 1 < marker < 0xFF and not 0xD0 <= marker <= 0xD9
        at += 2 + int.from_bytes(image[at + 2 : at + 4]) if has_length else 1
    raise ValueError("a JPEG has no header")


def decode_ids(mask: bytes) -> NDArray[np.uint16]:
    with PngImagePlugin.PngImageFile(io.BytesIO(mask)) as png:
        return np.asarray(png)[..., None]


def common_forms(forms: Iterable[tuple[str, Shape, str]]) -> dict[str, tuple[Shape, str]]:
    """Each picture's shape, with None on an axis where they differ, and its encoding."""
    common: dict[str, tuple[Shape, str]] = {}
    for name, shape, encoding in sorted(forms, key=lambda form: form[0]):
        (height, width, channels), before = common.get(name, (shape, encoding))
        sides = height if height == shape[0] else None, width if width == shape[1] else None
        common[name] = (*sides, channels), encoding if encoding == before else "mixed"
    return common
