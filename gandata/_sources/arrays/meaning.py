"""What arrays of pixels and labels mean. An ambiguous form is refused, with the fix."""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from gandata._base.console import decided
from gandata._base.errors import DatasetError, UsageError
from gandata._base.wording import flag
from gandata._format.kinds import UNLABELLED, ClassField, Field, NumberField, TagsField
from gandata._images import color
from gandata._images.decode import from_pillow
from gandata._images.errors import BadImage
from gandata._sources.arrays.rows import Array, from_splits
from gandata._sources.files import names
from gandata._sources.options import Options, split_name
from gandata._sources.source import (
    Source,
    check_spellings,
    labelled_by,
    named_classes,
    numbered_classes,
)
from gandata._sources.values import Numbers, is_rounded

_CHANNELS = (1, 3, 4)
_SLACK = 1e-3  # what float arithmetic may add to a range's ends


def from_python(source: Any, options: Options) -> Source:
    """`images`, `(images, labels)`, or a dict of either by split."""
    options.refuse("arrays")
    images, labels = {}, {}
    for split, value in source.items() if isinstance(source, Mapping) else [("train", source)]:
        if split_name(split) in ("x", "y", "images", "labels"):
            raise UsageError(f"A dict's keys name splits, not {split!r}. Pass (images, labels).")
        pair = value if isinstance(value, tuple) else (value, None)
        if len(pair) != 2 or isinstance(pair[0], tuple):
            raise UsageError(
                "source must be a path, images, (images, labels), or a dict such as "
                '{"train": (x_train, y_train), "test": (x_test, y_test)}.'
            )
        images[split] = _as_array(_with_pixels(pair[0], options), f"The {split} images")
        if pair[1] is not None:
            labels[split] = _as_array(pair[1], f"The {split} labels")
    return from_arrays(images, labels, "The source", options)


def _with_pixels(images: Any, options: Options) -> Any:
    if not isinstance(images, list):
        return images
    try:
        return [
            from_pillow(i, options.pixel_range).pixels if isinstance(i, Image.Image) else i
            for i in images
        ]
    except BadImage as reason:
        raise DatasetError(f"One of the images can't be used: {reason}.") from None


def _as_array(value: Any, what: str) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:
        raise DatasetError(
            f"{what} differ in shape. Resize them, or save them as files. With labels, "
            "pass a tuple: (images, labels)."
        ) from None
    if array.ndim == 0:
        raise UsageError(f"{what} must be an array, not {type(value).__name__}.")
    return array


def from_arrays(
    images: dict[str, Array], labels: dict[str, Array], where: str, options: Options
) -> Source:
    images = {split: _nhwc(array, f"{where} ({split})") for split, array in images.items()}
    for split, array in labels.items():
        if array.shape[:1] != images[split].shape[:1]:
            found = f"{len(images[split]):,} images, and labels of shape {array.shape}"
            raise DatasetError(f"{where} ({split}) has {found}.")
    if not images:
        raise DatasetError(f"{where} is empty.")
    to_bytes = _scaling(list(images.values()), where, options.pixel_range)
    label, values = _labels(labels, where, options.kinds.get("label"))
    for split in images.keys() - values.keys() if isinstance(label, NumberField) else ():
        raise DatasetError(f"{where} has vector labels, but none for {split}. Convert it alone.")
    return Source("arrays", from_splits(images, label, values, to_bytes), labelled_by(label))


def _nhwc(array: Array, where: str) -> Array:
    shape = array.shape
    if array.dtype.kind not in "buif":
        raise DatasetError(f"{where} has images of type {array.dtype}. Give an array of numbers.")
    if not array.size:
        raise DatasetError(f"{where} is empty: its shape is {shape}.")
    fix = "Reshape it to (N, H, W) or (N, H, W, C), with 1, 3 or 4 channels."
    if array.ndim == 2:
        side, rgb_side = math.isqrt(shape[1]), math.isqrt(shape[1] // 3)
        if side * side == shape[1]:
            return array.reshape(-1, side, side, 1)
        if 3 * rgb_side * rgb_side == shape[1]:
            sides = f"{rgb_side}, {rgb_side}"
            fix = (
                f"Its rows could hold planes, as CIFAR's do: x.reshape(-1, 3, {sides}); "
                f"or whole pixels: x.reshape(-1, {sides}, 3). Pass the right one."
            )
    elif array.ndim == 3:
        if shape[2] not in _CHANNELS or shape[1] < 8:
            return array[..., None]
        fix = "For one image pass x[None]; for narrow grey ones, x[..., None]."
    elif array.ndim == 4:
        if shape[3] in _CHANNELS:
            return array
        if shape[1] in _CHANNELS:
            return array.transpose(0, 2, 3, 1)
    raise DatasetError(f"{where} has images of shape {shape}. {fix}")


def _scaling(
    arrays: list[Array], where: str, given: tuple[float, float] | None
) -> Callable[[Array], Array] | None:
    """One mapping to bytes for all the splits."""
    if all(array.dtype == np.uint8 for array in arrays):
        return None
    if given:
        return partial(color.scaled, low=given[0], high=given[1])
    ranges = {_range(array, where) for array in arrays}
    if len(ranges) > 1:
        found = " and ".join(f"{black}..{white}" for black, white in sorted(ranges))
        raise DatasetError(f"{where} has splits on different scales: {found}. Give each as uint8.")
    [(black, white)] = ranges
    if any(array.dtype.kind == "f" for array in arrays):
        other = f"{flag('pixel_range')} chooses another range."
        decided(f"Reading floats as {black}..{white}, and rounding them to 8 bits. {other}")
    factor = 255 / (white - black)
    return lambda block: np.rint((block.astype(np.float32) - black) * factor).astype(np.uint8)


def _range(array: Array, where: str) -> tuple[int, int]:
    """The values of black and of white."""
    low, high, is_whole = float(array.min()), float(array.max()), array.dtype.kind in "ui"
    if not is_whole and low >= -_SLACK and high <= 1 + _SLACK:
        return 0, 1
    if not is_whole and -1 - _SLACK <= low <= -0.9 and high <= 1 + _SLACK:
        return -1, 1
    if low >= 0 and high <= 255 and (is_whole or high > 64 or not (array % 1).any()):
        return 0, 255
    raise DatasetError(
        f"{where} has pixels from {low:g} to {high:g}, so its scale is not clearly 0..255, 0..1 "
        "or -1..1. Undo any normalisation, and pass uint8: np.rint(255 * x).astype(np.uint8) "
        f"for x in 0..1. Or give {flag('pixel_range')}."
    )


def _labels(
    labels: dict[str, Array], where: str, kind: str | None
) -> tuple[Field, dict[str, list[Any]]]:
    if not labels:
        return ClassField(), {}
    columns = [a[:, 0] if a.shape[1:] == (1,) else a for a in labels.values()]
    if len({(a.shape[1:], a.dtype.kind in "buif") for a in columns}) > 1 or columns[0].ndim > 2:
        shapes = ", ".join(f"{a.dtype} {a.shape}" for a in columns)
        raise DatasetError(
            f"{where} has labels of {shapes}. Give (N,) or (N, K), alike in each split."
        )
    label, values = label_values(np.concatenate(columns), where, kind)
    rest = iter(values)
    return label, {split: list(itertools.islice(rest, len(a))) for split, a in labels.items()}


def label_values(array: Array, where: str, kind: str | None = None) -> tuple[Field, list[Any]]:
    """Names, ids or one-hot rows give classes; other numbers give vectors."""
    if array.dtype.kind == "O" and all(isinstance(value, (int, float)) for value in array.flat):
        array = np.array(array.tolist())
    if array.dtype.kind not in "buif":
        texts = array.tolist()
        if not all(isinstance(text, str | bytes | None) for text in texts):
            raise DatasetError(f"{where} has labels that are neither all numbers nor all names.")
        texts = [names.clean(text or "") for text in texts]
        check_spellings(() if kind else texts)
        return named_classes(texts)
    with np.errstate(over="ignore"):
        floats = array.astype(np.float32)
    if not np.isfinite(floats).all() or not array.size:
        raise DatasetError(f"{where} has NaN, infinite or empty labels. Use -1 for no class.")
    is_class, is_binary = kind not in ("number", "tags"), np.isin(array, (0, 1)).all()
    if is_class and array.ndim == 2 and is_binary and (array.sum(axis=1) == 1).all():
        return numbered_classes(array.shape[1], where), array.argmax(axis=1).tolist()
    if is_class and array.ndim == 1 and not (array.dtype.kind == "f" and (array % 1).any()):
        if (least := array.min()) < UNLABELLED:
            raise DatasetError(f"{where} has the label {least}. Classes count from 0; -1 is none.")
        label = numbered_classes(int(array.max()) + 1, where, array.flat)
        return label, array.astype(np.int64).tolist()
    if rounded := next(filter(is_rounded, array[floats != array].tolist()), None):
        raise DatasetError(
            f"{where} has the label {rounded:.0f}, which float32 would round. Subtract an offset, "
            "or store it as a field of an iterable."
        )
    vectors = floats.reshape(len(array), -1)
    columns = tuple(map(str, range(vectors.shape[1])))
    vector = TagsField if kind == "tags" and is_binary else NumberField
    return vector(columns), list(map(Numbers, vectors.tolist()))
