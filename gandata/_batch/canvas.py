"""A batch that threads fill part by part. Its memory is new, so no batch is ever overwritten."""

import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gandata._batch.cutting import Batch, Images

_ALIGNMENT = 64  # TensorFlow and JAX copy an array that does not start at a multiple of this


class Form(NamedTuple):
    """How a picture is written into its batch."""

    dtype: Any = None  # None keeps it
    channels_first: bool = False
    value_range: tuple[float, float] | None = None
    clips: bool = True  # false after a user's step, which may leave 0..255 on purpose


class Canvas:
    def __init__(self, count: int, forms: dict[str, Form]) -> None:
        self.batch: Batch = {}
        self._count, self._forms, self._lock = count, forms, threading.Lock()

    def put(self, rows: slice, part: Batch) -> None:
        for name, values in part.items():
            if (form := self._forms.get(name)) is None:
                self._array(name, values.shape[1:], values.dtype)[rows] = values
                continue
            height, width, channels = shape = values[0].shape
            shape = (channels, height, width) if form.channels_first else shape
            target = self._array(name, shape, form.dtype or values[0].dtype)[rows]
            _write(values, target, form)

    def _array(self, name: str, shape: Sequence[int], dtype: Any) -> NDArray[Any]:
        with self._lock:
            if name not in self.batch:
                self.batch[name] = _empty((self._count, *shape), np.dtype(dtype))
            array: NDArray[Any] = self.batch[name]
            return array


def _empty(shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.hasobject or not (size := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    block = np.empty(size + _ALIGNMENT, np.uint8)
    start = -block.__array_interface__["data"][0] % _ALIGNMENT
    return np.reshape(block[start : start + size].view(dtype), shape)


def _write(images: Images, target: NDArray[Any], form: Form) -> None:
    # One large image at a time stays in the processor's cache between the passes.
    pairs = zip(images, target, strict=True) if isinstance(images, list) else [(images, target)]
    for source, own in pairs:
        if source.dtype.kind == "f" and own.dtype == np.uint8:
            source = np.rint(source).clip(0, 255)
        if form.channels_first:
            np.copyto(own, source.swapaxes(-1, -3).swapaxes(-1, -2), "unsafe")
        elif source.strides[-2] == source.itemsize * source.shape[-1]:
            np.copyto(own, source, "unsafe")
        else:  # NumPy copies a mirrored or turned view several times faster a channel at a time
            for channel in range(source.shape[-1]):
                np.copyto(own[..., channel], source[..., channel], "unsafe")
        if form.value_range:
            _scale(own, *form.value_range, form.clips)


def _scale(values: NDArray[np.float32], low: float, high: float, clips: bool) -> None:
    factor = np.float32((high - low) / 255)
    # Rounding may miss `high` by a last digit. Then aim just past it, and clip.
    misses = clips and np.float32(255) * factor + np.float32(low) != np.float32(high)
    values *= factor * (1 + 2e-7) if misses else factor
    if low:
        values += low
    if misses:
        values.clip(min(low, high), max(low, high), out=values)
