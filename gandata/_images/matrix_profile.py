"""Converting to sRGB from a profile of three curves and a matrix, as cameras and screens have.

LittleCMS goes pixel by pixel. These tables do the same arithmetic in under half of its time.
"""

import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ImageCms

from gandata._format.pixels import Pixels

# Linear light takes 16 bits, which run from -1 to 3, since a colour may lie outside sRGB.
_WHITE = 1 << 14
_BLOCK = 1 << 16  # pixels, few enough to stay in the cache
_PARAMETER_COUNTS = 1, 3, 4, 5, 7  # of each type of ICC's parametric curves


class Tables(NamedTuple):
    """An entry packs what its levels add to the linear red, green and blue, so one sum does all."""

    by_green_and_red: NDArray[np.int64]
    by_blue: NDArray[np.int64]
    levels: NDArray[np.uint8]  # sRGB's, by linear light

    def applied(self, pixels: Pixels) -> Pixels:
        colors = np.ascontiguousarray(pixels).reshape(-1, 3)
        result = np.empty_like(colors)
        for start in range(0, len(colors), _BLOCK):
            block = colors[start : start + _BLOCK]
            sums = self.by_green_and_red.take(block[:, :2].view("<u2")[:, 0])
            sums += self.by_blue.take(block[:, 2])
            light = sums.astype("<i8", copy=False).view("<u2").reshape(-1, 4)
            for channel in range(3):
                result[start : start + _BLOCK, channel] = self.levels.take(light[:, channel])
        return result.reshape(pixels.shape)


def tables_of(data: bytes, profile: Any) -> Tables | None:
    """`profile` is what LittleCMS has read from `data`. None for any other kind of profile."""
    if not profile.is_matrix_shaper or profile.clut[ImageCms.Intent.PERCEPTUAL][0]:
        return None
    try:
        with np.errstate(all="raise", under="ignore"):
            matrix = np.linalg.solve(
                _primaries(ImageCms.createProfile("sRGB")), _primaries(profile)
            )
            curves = np.array([_curve(_tag(data, name)) for name in (b"rTRC", b"gTRC", b"bTRC")])
            shares = np.rint(_WHITE * curves[:, :, None] * matrix.T[:, None]).astype(np.int64)
    except (ArithmeticError, LookupError, TypeError, ValueError, struct.error):
        return None
    shares[2] += _WHITE
    if shares.min(1).sum(0).min() < 0 or shares.max(1).sum(0).max() >= 4 * _WHITE:
        return None
    red, green, blue = shares @ (1 << np.array([0, 16, 32]))
    light = np.arange(_WHITE + 1) / _WHITE
    levels = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    clipped = np.pad(np.rint(255 * levels).astype(np.uint8), (_WHITE, 2 * _WHITE - 1), "edge")
    return Tables((green[:, None] + red).ravel(), blue, clipped)


def _primaries(profile: Any) -> NDArray[np.float64]:
    colorants = profile.red_colorant, profile.green_colorant, profile.blue_colorant
    return np.array([xyz for xyz, _ in colorants]).T


def _tag(data: bytes, name: bytes) -> bytes:
    entries = struct.iter_unpack(">4sII", data[132 : 132 + 12 * int.from_bytes(data[128:132])])
    start, length = {found: place for found, *place in entries}[name]
    return data[start : start + length]


def _curve(tag: bytes) -> Any:
    """The linear light of each of the 256 levels."""
    x = np.arange(256) / 255
    if tag.startswith(b"curv"):
        points = np.frombuffer(tag, ">u2", int.from_bytes(tag[8:12]), 12)
        if len(points) < 2:
            return x ** (points[0] / 256 if len(points) else 1)
        return np.interp(x, np.linspace(0, 1, len(points)), points / 65535)
    count = _PARAMETER_COUNTS[int.from_bytes(tag[8:10])]
    gamma, *rest = np.frombuffer(tag, ">i4", count, 12) / 65536
    a, b, c, d, e, f = (*(rest or [1]), 0, 0, 0, 0, 0)[:6]
    power = np.maximum(a * x + b, 0) ** gamma
    return power + c if count < 5 else np.where(x >= d, power + e, c * x + f)
