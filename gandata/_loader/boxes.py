"""The box that a crop or an aspect bucket takes of each example, from its sides and its draws."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._base.errors import UsageError
from gandata._dataset.cutting import Cut
from gandata._dataset.pictures import Pictures
from gandata._loader.steps import Crop, Cropping, RandomCrop
from gandata._order.buckets import Sides, scaled_sizes


def step_cut(step: Cropping, whole: NDArray[Any], drawn: NDArray[Any], pictures: Pictures) -> Cut:
    size = pictures.in_cells("A crop's size", step.size)
    sides = _random_sides(step, whole, drawn) if isinstance(step, RandomCrop) else np.array([size])
    if isinstance(step, Crop) and (whole < size).any():
        raise UsageError(step.too_small)
    corners = _random_corners(whole - sides, drawn[:, 2:])
    return Cut(corners, np.broadcast_to(sides, whole.shape), size, step.filter)


def _random_sides(step: RandomCrop, whole: NDArray[Any], drawn: NDArray[Any]) -> NDArray[Any]:
    height, width = whole.T.astype(np.float32)
    low, high = map(math.log, step.aspect)
    aspect = np.exp(low + (high - low) * drawn[:, 0])
    # No retries: the area is drawn from the part of its range that fits at this aspect.
    most = np.minimum(step.area[1], np.minimum(width / aspect / height, height * aspect / width))
    least = np.minimum(step.area[0], most)
    area = (least + (most - least) * drawn[:, 1]) * height * width
    sides = np.rint(np.sqrt([area / aspect, area * aspect])).T.astype(np.int64)
    return np.asarray(np.minimum(np.maximum(sides, 1), whole))


def _random_corners(spare: NDArray[Any], drawn: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.minimum((drawn * (spare + 1).astype(np.float32)).astype(np.int64), spare))


def bucket_cut(
    sizes: NDArray[Any], bucket: Sides, drawn: NDArray[Any] | None, cell: int
) -> tuple[Cut, NDArray[np.int64]]:
    """The cut, and its corners in the scaled images. `sizes` are those of `image`."""
    scaled = scaled_sizes(sizes, bucket)
    spare = (scaled - bucket) // cell
    corners = cell * (spare // 2 if drawn is None else _random_corners(spare, drawn))
    factors, size = sizes / scaled / cell, (bucket[0] // cell, bucket[1] // cell)
    return Cut(corners * factors, bucket * factors, size, resizes_first=True), corners
