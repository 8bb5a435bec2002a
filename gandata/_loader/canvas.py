"""A batch that threads fill part by part. No batch that is still in use is overwritten."""

import ctypes
import math
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gandata._dataset.cutting import Batch, Images, writable
from gandata._loader.output import Scale

_ALIGNMENT = 64  # TensorFlow and JAX copy an array that does not start at a multiple of this
_CACHE_BYTES = 800 << 10
_LARGE, _MOST_FREE = 128 << 10, 4


class Form(NamedTuple):
    """How a picture is written into its batch."""

    dtype: Any = None  # None keeps it
    channels_first: bool = False
    scale: Scale | None = None
    clips: bool = True  # false after a user's step, which may leave 0..255 on purpose


@cache
def _keep_freed_memory() -> None:
    """Once glibc has freed a large block, it stops handing each image's buffers back at once."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    libc.free(ctypes.c_void_p(libc.malloc(31 << 20)))


class Memory:
    """Large blocks are used again once nothing refers to them.

    The system clears each new page, which takes a tenth of the time of loading a photo.
    """

    def __init__(self) -> None:
        _keep_freed_memory()
        self._free: deque[NDArray[np.uint8]] = deque(maxlen=_MOST_FREE)

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
        size = math.prod(shape) * dtype.itemsize
        if dtype.hasobject or size < _LARGE:
            return np.empty(shape, dtype)
        block = self._block(size + _ALIGNMENT)
        # Every view or tensor of the batch keeps this array alive, and not only the block.
        lent = np.frombuffer(block.data, np.uint8, size, -block.ctypes.data % _ALIGNMENT)
        weakref.finalize(lent, self._free.append, block)
        return np.reshape(lent.view(dtype), shape)

    def _block(self, size: int) -> NDArray[np.uint8]:
        with suppress(IndexError):
            for _ in range(len(self._free)):
                if size <= len(block := self._free.popleft()) <= 1.25 * size:
                    return block
                self._free.append(block)
        return np.empty(size, np.uint8)


class Canvas:
    def __init__(self, count: int, forms: dict[str, Form], memory: Memory) -> None:
        self.batch: Batch = {}
        self._memory = memory
        self._count, self._forms, self._lock = count, forms, threading.Lock()

    def put(self, rows: slice, part: Batch) -> None:
        for name, values in part.items():
            if (form := self._forms.get(name)) is None:
                self._array(name, values.shape[1:], values.dtype)[rows] = values
                continue
            if self._count == 1 and form[:3] == (values[0].dtype, False, None):
                self.batch[name] = writable(values[0])[None]  # a decoded photo needs no copy
                continue
            height, width, channels = shape = values[0].shape
            shape = (channels, height, width) if form.channels_first else shape
            target = self._array(name, shape, form.dtype or values[0].dtype)[rows]
            _write(values, target, form)

    def _array(self, name: str, shape: Sequence[int], dtype: Any) -> NDArray[Any]:
        with self._lock:
            if name not in self.batch:
                self.batch[name] = self._memory.empty((self._count, *shape), np.dtype(dtype))
            array: NDArray[Any] = self.batch[name]
            return array


def _write(images: Images, target: NDArray[Any], form: Form) -> None:
    # One large image, or a few small ones, at a time stay in the processor's cache between passes.
    pairs: Iterable[tuple[Any, Any]] = zip(images, target, strict=True)
    if not isinstance(images, list):
        size = max(1, _CACHE_BYTES * len(target) // max(1, target.nbytes))
        pairs = ((images[n : n + size], target[n : n + size]) for n in range(0, len(target), size))
    for source, written in pairs:
        if source.dtype.kind == "f" and written.dtype == np.uint8:
            source = np.rint(source).clip(0, 255)
        if form.channels_first:
            planes = source.swapaxes(-1, -3).swapaxes(-1, -2)
            # Gathering and converting are faster one after the other than together.
            np.copyto(written, planes if planes.dtype == written.dtype else planes.copy(), "unsafe")
        elif source.strides[-2] == source.itemsize * source.shape[-1]:
            np.copyto(written, source, "unsafe")
        else:  # NumPy copies a mirrored or turned view several times faster a channel at a time
            lines = (
                written if written.dtype == source.dtype else np.empty(written.shape, source.dtype)
            )
            for channel in range(source.shape[-1]):
                lines[..., channel] = source[..., channel]
            np.copyto(written, lines, "unsafe")
        if form.scale:
            _scale(written, form.scale, form.channels_first, form.clips)


def _scale(values: NDArray[np.float32], scale: Scale, channels_first: bool, clips: bool) -> None:
    """In place. NumPy is fast only along long lines, so each plane or row is taken as one."""
    channels, width = (values.shape[-3], 0) if channels_first else values.shape[:-3:-1]
    if len(scale.low) > 1:
        shape = (
            (-1, channels, math.prod(values.shape[-2:]))
            if channels_first
            else (-1, width * channels)
        )
        values = values.reshape(shape)
    factor, low, bounds = _terms(scale, width, clips)
    values *= factor
    if low is not None:
        values += low
    if bounds:
        values.clip(*bounds, out=values)


@lru_cache(maxsize=64)
def _terms(scale: Scale, width: int, clips: bool) -> tuple[Any, Any, Any]:
    """The factor, the offset and any bounds: for planes, or else for rows of this width."""
    low, high = np.array(scale, np.float32)
    factor = (np.subtract(scale.high, scale.low) / 255).astype(np.float32)
    if len(low) > 1:
        return *(np.tile(x, width) if width else x[:, None] for x in (factor, low)), None  # type: ignore[return-value]
    # Rounding may miss `high` by a last digit. Then aim just past it, and clip.
    misses = clips and 255 * factor[0] + low[0] != high[0]
    bounds = sorted([low[0], high[0]]) if misses else None
    return factor[0] * (1 + 2e-7) if misses else factor[0], low[0] or None, bounds
