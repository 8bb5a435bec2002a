"""Pixel arrays, and decoding the images that records store."""

import io
import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

Pixels = NDArray[np.uint8]
Shape = tuple[int | None, int | None, int]  # height, width and channels; None where a side varies
Dimensions = tuple[int, int, int]  # the same, of one picture

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
JPEG, PNG = b"\xff\xd8", b"\x89PNG"  # what such a file starts with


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
        decoded: Pixels = simplejpeg.decode_jpeg(image, "GRAY" if channels == 1 else "RGB")
        return decoded
    # Not Image.open, which refuses sizes that convert accepts.
    with PngImagePlugin.PngImageFile(io.BytesIO(image)) as png:
        mode = MODES[channels]
        return to_array(png if png.mode == mode else png.convert(mode)).copy()


def sides_of(image: bytes) -> tuple[int, int]:
    """The height and the width of a stored PNG or JPEG, from its header."""
    if image.startswith(JPEG):
        height, width, *_ = simplejpeg.decode_jpeg_header(image, strict=False)
    else:
        width, height = struct.unpack(">II", image[16:24].ljust(8, b"\0"))
    return height, width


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
