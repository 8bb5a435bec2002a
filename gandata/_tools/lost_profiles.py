"""What a photo's pixels would have become in sRGB, had the file kept its colour profile.

Web tools drop the profile and leave the numbers. `convert` turns the original into sRGB, and can
only take the copy as it is, so the two are stored with other colours.
"""

import numpy as np
from numpy.typing import NDArray


def _srgb_curve(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def _lightness_curve(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(values <= 0.08, values / 9.033, ((values + 0.16) / 1.16) ** 3)


_LEVELS = np.linspace(0, 1, 256)
# Each has the light that each level stands for, and the matrix from its primaries to sRGB's.
_SPACES = {
    "Adobe RGB": (_LEVELS**2.2, [[1.398, -0.398, 0], [0, 1, 0], [0, -0.043, 1.043]]),
    "Display P3": (
        _srgb_curve(_LEVELS),
        [[1.225, -0.225, 0], [-0.042, 1.042, 0], [-0.02, -0.079, 1.099]],
    ),
    "ProPhoto RGB": (
        _LEVELS**1.8,
        [[2.034, -0.727, -0.307], [-0.229, 1.232, -0.003], [-0.009, -0.153, 1.162]],
    ),
    "eciRGB v2": (
        _lightness_curve(_LEVELS),
        [[1.52, -0.449, -0.071], [-0.023, 0.982, 0.041], [-0.027, -0.03, 1.057]],
    ),
    "Apple's Generic RGB": (
        _LEVELS**1.8,
        [[1.025, -0.027, 0.002], [0.019, 0.948, 0.033], [-0.002, -0.001, 1.003]],
    ),
}
_LIGHT = np.array([curve for curve, _ in _SPACES.values()], np.float32)
_MATRICES = np.array([matrix for _, matrix in _SPACES.values()], np.float32)
# Dark levels lie close together in light, so this table goes by the light's square root.
_ROOTS = np.linspace(0, 1, 1024)
_SRGB_LEVELS = np.interp(_ROOTS**2, _srgb_curve(_LEVELS), range(256)).astype(np.float32)


def restored(pictures: NDArray[np.float32]) -> NDArray[np.float32]:
    """RGB pictures with their channels first, in sRGB. A new first axis runs over the profiles."""
    levels = np.rint(pictures).clip(0, 255).astype(np.intp).reshape(len(pictures), 3, -1)
    light = (_MATRICES[:, None] @ _LIGHT.take(levels, axis=1)).clip(0, 1)
    steps = (np.sqrt(light) * (len(_ROOTS) - 1) + 0.5).astype(np.intp)
    srgb: NDArray[np.float32] = _SRGB_LEVELS.take(steps)
    return srgb.reshape(-1, *pictures.shape)
