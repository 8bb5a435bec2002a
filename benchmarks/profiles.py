"""ICC profiles of the usual wide colour spaces, made from their published primaries."""

import io
import struct

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

_D50, _D65 = (0.3457, 0.3585), (0.3127, 0.329)
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
# Each has red, green, blue and white, and the terms of ICC's parametric curve of type 3.
SPACES = {
    "Adobe RGB": ([(0.64, 0.33), (0.21, 0.71), (0.15, 0.06), _D65], (563 / 256, 1, 0, 0, 0)),
    "Display P3": (
        [(0.68, 0.32), (0.265, 0.69), (0.15, 0.06), _D65],
        (2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045),
    ),
    "ProPhoto RGB": (
        [(0.7347, 0.2653), (0.1596, 0.8404), (0.0366, 0.0001), _D50],
        (1.8, 1, 0, 1 / 16, 1 / 32),
    ),
    "eciRGB v2": (
        [(0.67, 0.33), (0.21, 0.71), (0.14, 0.08), _D50],
        (3, 1 / 1.16, 0.16 / 1.16, 1 / 9.033, 0.08),
    ),
    "Generic RGB": ([(0.63, 0.34), (0.295, 0.605), (0.155, 0.077), _D65], (1.8, 1, 0, 0, 0)),
}


def profile(space: str) -> bytes:
    corners, curve = SPACES[space]
    *primaries, white, d50 = (np.array([x, y, 1 - x - y]) / y for x, y in (*corners, _D50))
    columns = np.transpose(primaries)
    scales = np.diag((_BRADFORD @ d50) / (_BRADFORD @ white))
    to_d50 = np.linalg.inv(_BRADFORD) @ scales @ _BRADFORD
    colorants = to_d50 @ (columns * np.linalg.solve(columns, white))
    tags = {"wtpt": b"XYZ " + bytes(4) + _fixed(d50)}
    for channel, colorant in zip("rgb", colorants.T, strict=True):
        tags[f"{channel}XYZ"] = b"XYZ " + bytes(4) + _fixed(colorant)
        tags[f"{channel}TRC"] = b"para" + struct.pack(">4xH2x", 3) + _fixed(np.array(curve))
    start, table, body = 132 + 12 * len(tags), b"", b""
    for tag, data in tags.items():
        table += struct.pack(">4sII", tag.encode(), start + len(body), len(data))
        body += data
    header = struct.pack(">I4xI12s12x4s", start + len(body), 4 << 24, b"mntrRGB XYZ ", b"acsp")
    header += bytes(28) + _fixed(d50)
    return header.ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + body


def in_space(image: Image.Image, space: str) -> Image.Image:
    """The same colours as an sRGB image's, in that space's numbers and with its profile."""
    wide = ImageCms.ImageCmsProfile(io.BytesIO(profile(space)))
    return ImageCms.buildTransform(ImageCms.createProfile("sRGB"), wide, "RGB", "RGB").apply(image)


def _fixed(values: NDArray[np.float64]) -> bytes:
    return np.rint(values * 65536).astype(">i4").tobytes()
