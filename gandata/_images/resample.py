"""Antialiased Lanczos resampling with SIMD, within half a level of Pillow's on average.

cykooz.resizer is the faster library, and has no build for Linux on Arm; pic-scale serves there.
"""

import importlib.util
import math
from functools import cache, lru_cache
from typing import Any

import numpy as np
from PIL import Image

from gandata._format.pixels import Pixels, contiguous, to_array, to_image

LIBRARY = "cykooz.resizer" if importlib.util.find_spec("cykooz_resizer") else "pic-scale"

Size = tuple[int, int]  # width, height
Box = tuple[float, float, float, float]  # left, top, right, bottom


def lanczos(pixels: Pixels, box: Box, size: Size) -> Pixels:
    """A turned or mirrored view is resized as it lies in memory, and gives such a view."""
    (left, top, right, bottom), (height, width, _) = box, pixels.shape
    if abs(pixels.strides[0]) < abs(pixels.strides[1]):
        return lanczos(pixels.swapaxes(0, 1), (top, left, bottom, right), size[::-1]).swapaxes(0, 1)
    if pixels.strides[0] < 0:
        mirrored = left, max(0, height - bottom), right, height - top
        return lanczos(pixels[::-1], mirrored, size)[::-1]
    if pixels.strides[1] < 0:
        mirrored = max(0, width - right), top, width - left, bottom
        return lanczos(pixels[:, ::-1], mirrored, size)[:, ::-1]
    return resampled(pixels, box, size, "lanczos")


def resampled(pixels: Pixels, box: Box, size: Size, filter: str, margin: int = 0) -> Pixels:
    """Crop to a box, whose edges may fall between pixels, and resize.

    `filter` is `lanczos`, or `area` for an antialiased triangle. It also reads `margin` pixels
    around the box.
    """
    left, top = (max(0, math.floor(edge) - margin) for edge in box[:2])
    pixels = pixels[top : math.ceil(box[3]) + margin, left : math.ceil(box[2]) + margin]
    height, width, channels = pixels.shape
    box = box[0] - left, box[1] - top, min(width, box[2] - left), min(height, box[3] - top)
    is_whole = box == (0, 0, width, height)
    if is_whole and size == (width, height):
        return pixels
    kind = Image.Resampling.LANCZOS if filter == "lanczos" else Image.Resampling.BILINEAR
    if pixels.dtype != np.uint8:
        planes = (Image.fromarray(pixels[..., n]).resize(size, kind, box) for n in range(channels))
        return np.dstack(list(map(np.asarray, planes))).clip(0, 255)
    if channels in (1, 3):
        if LIBRARY == "cykooz.resizer":
            return _cykooz(pixels, None if is_whole else box, size, filter)
        if is_whole and filter == "lanczos":
            import pic_scale

            return to_array(pic_scale.resize(to_image(pixels), size, pic_scale.Resampling.LANCZOS))
    return to_array(to_image(pixels).resize(size, kind, box))


def nearest(pixels: Pixels, box: Box, size: Size) -> Pixels:
    columns, rows = (
        (box[axis] + (np.arange(side) + 0.5) * (box[axis + 2] - box[axis]) / side).astype(int)
        for axis, side in enumerate(size)
    )
    return pixels.take(rows, 0).take(columns, 1)


@cache
def _fast() -> Any:
    return importlib.import_module("cykooz_resizer")


@lru_cache(maxsize=1024)
def _options(box: Box | None, filter: str) -> Any:
    fast = _fast()
    kind = fast.FilterType["lanczos3" if filter == "lanczos" else "bilinear"]
    crop = box and fast.CropBox(box[0], box[1], box[2] - box[0], box[3] - box[1])
    return fast.ResizeOptions(fast.ResizeAlg.convolution(kind), crop_box=crop)


def _cykooz(pixels: Pixels, box: Box | None, size: Size, filter: str) -> Pixels:
    fast, (height, width, channels) = _fast(), pixels.shape
    kind = fast.PixelType.U8 if channels == 1 else fast.PixelType.U8x3
    lines = pixels if pixels.strides[1:] == (channels, 1) else contiguous(pixels)
    # NumPy 2.1's own `tobytes` copies a crop byte by byte, which takes as long as decoding it.
    data = lines.reshape(height, -1).data.tobytes()
    source, result = fast.ImageData(width, height, kind, data), fast.ImageData(*size, kind)
    fast.Resizer().resize(source, result, _options(box, filter))
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(size[1], size[0], channels)
