"""Decoding, cropping and resizing an example's pictures, all alike."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gandata._dataset.pictures import SPARE_DETAIL, CenterCrop, Pictures
from gandata._format import pixels
from gandata._format.kinds import ImageField, MaskField
from gandata._images.resample import nearest, resampled
from gandata._order.buckets import Sides

# A batch's values of one picture: an NHWC array, or a list of stored values or of HWC arrays.
Images = Any
Batch = dict[str, Any]

_LANCZOS_REACH = 3


class Cut(NamedTuple):
    """A box for each example, and the size that it is brought to. All of it is counted in cells."""

    corners: NDArray[Any]
    sides: NDArray[Any]
    size: Sides
    filter: str = "lanczos"
    resizes_first: bool = False  # so the pixels around a box count towards its edges


def whole_sides(batch: Batch, pictures: Pictures) -> Any:
    """Each example's height and width, in cells."""
    name, field = next(iter(pictures.fields.items()))
    sides = [v.shape[:2] if isinstance(v, np.ndarray) else field.sides_of(v) for v in batch[name]]
    return np.array(sides) // pictures.cells[name]


def resized(batch: Batch, crop: CenterCrop, pictures: Pictures) -> Batch:
    """The pictures as `size=` gives them. A plain size crops as `convert --fit crop` does."""
    whole, size = whole_sides(batch, pictures), pictures.in_cells("size", crop.size)
    largest = np.minimum(whole[:, ::-1] * size / size[::-1], whole)
    sides = np.maximum(np.rint(largest * crop.fraction).astype(np.int64), 1)
    return apply_cut(batch, Cut((whole - sides) // 2, sides, size), pictures)


def apply_cut(batch: Batch, cut: Cut, pictures: Pictures) -> Batch:
    """The batch with its pictures as lists of arrays."""
    boxes, result = np.hstack([cut.corners, cut.sides]), dict(batch)
    for name, field in pictures.fields.items():
        cell = pictures.cells[name]
        size = cut.size[0] * cell, cut.size[1] * cell
        pairs = zip(batch[name], (boxes * cell).tolist(), strict=True)
        result[name] = [_cut_one(value, field, box, size, cut) for value, box in pairs]
    return result


def _cut_one(value: Any, field: ImageField, box: Sequence[float], size: Sides, cut: Cut) -> Any:
    top, left, height, width = box
    is_resized = (height, width) != size or top % 1 or left % 1
    reach = math.ceil(_LANCZOS_REACH * max(1, height / size[0])) if cut.resizes_first else 0
    ratio = 1
    if isinstance(value, bytes) and field.encoding != "raw" and value.startswith(pixels.JPEG):
        spare = min(height // size[0], width // size[1]) // SPARE_DETAIL
        ratio = next(r for r in (8, 4, 2, 1) if r <= max(1, spare))
        value = pixels.decode_jpeg(value, field.shape[2], ratio, math.ceil(top + height) + reach)
    else:
        value = decoded(value, field)
    if not is_resized:
        return value[int(top) : int(top + height), int(left) : int(left + width)]
    edges = left / ratio, top / ratio, (left + width) / ratio, (top + height) / ratio
    if isinstance(field, MaskField):
        return nearest(value, edges, size[::-1])
    return resampled(value, edges, size[::-1], cut.filter, -(-reach // ratio))


def decoded(value: Any, field: ImageField) -> Any:
    """One picture as an array, which may be a read-only view."""
    if isinstance(value, np.ndarray):
        return value
    if field.encoding == "raw":
        shape: Any = field.shape
        return np.frombuffer(value, np.uint8).reshape(shape)
    if isinstance(field, MaskField) or value.startswith(pixels.JPEG):
        return field.decode(value)
    return pixels.decode_png(value, field.shape[2])


def stacked(values: Images, field: ImageField) -> NDArray[Any]:
    """Pictures of one size as one NHWC array."""
    if isinstance(values, np.ndarray):
        return values
    if field.encoding == "raw" and not isinstance(values[0], np.ndarray):
        return field.stacked(values)
    return np.array([decoded(value, field) for value in values])


def writable(picture: NDArray[Any]) -> NDArray[Any]:
    """The picture in memory of its own, in C order."""
    return np.require(pixels.contiguous(picture), requirements=["W", "O"])
