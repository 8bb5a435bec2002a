"""Whether two runs' values of one field are no further apart than rounding puts them.

Whole numbers must be equal. Each column of floats is measured against its own size, so that a
small column can't hide beside a large one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._format.kinds import dtype_of

Array = NDArray[Any]

# How far apart, relative to their size, the same values may be after arithmetic in this type.
_ROUNDING = {"bfloat16": 3e-2, "float16": 5e-3, "float32": 1e-3}
_NOISE = 1e-6  # what is left of a zero, in a field whose values are of the size 1 or more
_MOST_COLUMNS = 4096  # a larger array has a column for each index of each axis
_WIDE, _FEW = 64, 32  # columns, and values other than zero in one of them


def are_close(old: Sequence[Array], new: Sequence[Array]) -> bool:
    pairs = [(a, b) for a, b in zip(old, new, strict=True) if a.size or b.size]
    if any((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in pairs):
        return False
    if all(np.array_equal(a, b) for a, b in pairs):
        return True
    if (dtype := pairs[0][0].dtype).kind in "biu":
        return False
    precision = _precision([values for pair in pairs for values in pair], dtype)
    if len({a.shape for a, _ in pairs}) == 1 and pairs[0][0].size <= _MOST_COLUMNS:
        pairs = [(a.ravel(), b.ravel()) for a, b in pairs]
    return all(_is_within(sums, precision) for sums in _sums_by_column(pairs))


def _precision(values: list[Array], dtype: np.dtype[Any]) -> str:
    """A model in half precision may give float32 values, which its own type then holds exactly."""
    if dtype.itemsize == 2:
        return dtype.name
    if any((array * 4 % 1).any() for array in values):
        for name in ("bfloat16", "float16"):
            with np.errstate(over="ignore"):
                if all((a.astype(dtype_of(name)).astype(dtype) == a).all() for a in values):
                    return name
    return "float32"


def _sums_by_column(pairs: list[tuple[Array, Array]]) -> list[Array]:
    """For each axis, the terms of `_is_within`, summed over the examples and the other axes."""
    sides = np.max([a.shape for a, _ in pairs], axis=0)
    totals = [np.zeros((5, side)) for side in sides]
    for old, new in pairs:
        a, b = old.astype(float), new.astype(float)
        # A type's largest numbers are all whole, without being counts.
        exact = 2.0 ** (7 if old.itemsize == 2 else np.finfo(old.dtype).nmant)
        is_fraction = (a != a.round()) | (b != b.round()) | (abs(a) >= exact)
        terms = (a - b) ** 2, a**2, a != 0, is_fraction, np.ones(a.shape, bool)
        for axis, total in enumerate(totals):
            others = tuple(n for n in range(a.ndim) if n != axis)
            total[:, : a.shape[axis]] += [term.sum(others) for term in terms]
    return totals


def _is_within(sums: Array, precision: str) -> bool:
    squared_errors, squares, not_zero, fractions, counts = sums
    errors, sizes = np.sqrt(squared_errors / counts), np.sqrt(squares / counts)
    if len(sizes) > _WIDE and sizes.any():
        # A few values, as in the sparse features of a network, don't show their column's size.
        least = 3 * np.median(sizes[sizes > 0])
        sizes = np.where(not_zero < _FEW, np.maximum(sizes, least), sizes)
    allowed = _ROUNDING[precision] * sizes + _NOISE * min(1, sizes.max())
    return bool((errors <= np.where(fractions > 0, allowed, 0)).all())


def without_padding(padded: Array, alone: Array) -> Array | None:
    """The part of `padded` that stands for `alone`, if the rest can be padding at either end."""
    if padded.ndim != alone.ndim or np.less(padded.shape, alone.shape).any():
        return None
    start = tuple(slice(side) for side in alone.shape)
    end = tuple(slice(a - b, None) for a, b in zip(padded.shape, alone.shape, strict=True))
    place = min(start, end, key=lambda p: np.abs(padded[p].astype(float) - alone).sum())
    is_padding = np.ones(padded.shape, bool)
    is_padding[place] = False
    # A model gives values for padding too, but ids are padded with a single one.
    if padded.dtype.kind in "biu" and len(np.unique(padded[is_padding])) > 1:
        return None
    return padded[place]
