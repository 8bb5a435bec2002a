"""Turning a JPEG upright on its own grid of blocks, so that compressing it again loses little.

A turned block has the same coefficients in other places, and the file's own quantization steps
find nearly all of them again. Clipping and rounding change a few, so this is not lossless.
"""

import io
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image, JpegImagePlugin

from gandata._format.pixels import JPEG, contiguous, to_array
from gandata._images.decode import MIRRORED_X, MIRRORED_Y, SWAPPED, Decoded, oriented

# Luma samples along a chroma sample's side. Pillow can't write what a turn makes of the others.
_STEPS = {("Gray", "Gray"): 1, ("YCbCr", "444"): 1, ("YCbCr", "420"): 2}


def turned_jpeg(file: bytes, orientation: int, size: tuple[int, int]) -> bytes | None:
    """`size` is the upright width and height. None if the turn would move the grid."""
    if not file.startswith(JPEG) or min(size) < 16:
        return None
    try:
        step = _STEPS.get(simplejpeg.decode_jpeg_header(file)[2:])
    except ValueError:  # a kind of JPEG that only Pillow decodes
        return None
    mirrored = orientation in MIRRORED_X, orientation in MIRRORED_Y
    if not step or any(side % (8 * step) for side, m in zip(size, mirrored, strict=True) if m):
        return None
    image = _samples(file, 1)
    has_tables = all(layer[3] in image.quantization for layer in image.layer)  # some come later
    if not has_tables or size != (image.size[::-1] if orientation in SWAPPED else image.size):
        return None
    samples = to_array(image)
    if step > 1:  # at half the size, the decoder leaves the chroma samples as they are stored
        samples, chroma = samples.copy(), to_array(_samples(file, step))
        for row, column, channel in np.ndindex(step, step, 2):
            spread = samples[row::step, column::step, 1 + channel]
            spread[:] = chroma[: spread.shape[0], : spread.shape[1], 1 + channel]
    steps = [np.reshape(image.quantization[layer[3]], (8, 8)) for layer in image.layer]
    tables = [(t.T if orientation in SWAPPED else t).ravel().tolist() for t in steps]
    samples = contiguous(oriented(Decoded.of(samples), orientation).pixels)
    upright = Image.frombytes(image.mode, size, samples)
    upright.save(result := io.BytesIO(), "JPEG", qtables=tables, subsampling=2 if step > 1 else 0)
    return result.getvalue()


def _samples(file: bytes, scale: int) -> Any:
    """As grey or YCbCr, since the way through RGB would round and clip."""
    image = JpegImagePlugin.JpegImageFile(io.BytesIO(file))
    image.draft("YCbCr", (image.width // scale, image.height // scale))
    return image
