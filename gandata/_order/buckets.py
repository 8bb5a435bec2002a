"""Aspect buckets: which shapes there are, which one an image takes, and how it is scaled to it.

All of it is part of the frozen order, so it uses no arithmetic that could differ between machines.
"""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._base.errors import UsageError, height_and_width, whole_number

Sides = tuple[int, int]  # height, width

_MOST_SHAPES = 10_000
_AT_ONCE = 1 << 18


@dataclass(frozen=True, init=False)
class AspectBuckets:
    """A value for `size=` that gives each batch one shape, near that of its images.

    Args:
        sizes: Numbers N, for shapes of about N² pixels, or the shapes themselves as
            (height, width). Of several numbers, an image takes the largest that it covers.
        step: The sides that a number stands for are multiples of this.
        max_ratio: Their long side is at most this many times the short one.
        min_count: Shapes with fewer images are given up. The default is the global batch size in
            training, and 1 elsewhere.
        crop: `center`, or `random` for a random place in training.
    """

    sizes: tuple[int | Sides, ...]
    step: int
    max_ratio: float
    min_count: int | None
    crop: str

    def __init__(
        self,
        *sizes: int | Sequence[int],
        step: int = 64,
        max_ratio: float = 4,
        min_count: int | None = None,
        crop: str = "center",
    ) -> None:
        if crop not in ("center", "random"):
            raise UsageError(f"crop must be 'center' or 'random', not {crop!r}.")
        if not (isinstance(max_ratio, numbers.Real) and max_ratio >= 1):
            raise UsageError(f"max_ratio must be a number of at least 1, not {max_ratio!r}.")
        if not sizes:
            raise UsageError("AspectBuckets needs a size, such as 1024, or pairs (height, width).")
        if len(sizes) == 1 and isinstance(sizes[0], list):
            raise UsageError(
                f"{sizes[0]} could be several sizes or one shape. Write AspectBuckets(*sizes), or "
                "give the shape as a tuple (height, width)."
            )
        checked = (
            height_and_width(s) if isinstance(s, (tuple, list)) else whole_number("size", s)
            for s in sizes
        )
        vars(self).update(
            sizes=tuple(checked),
            step=whole_number("step", step),
            max_ratio=max_ratio,
            min_count=None if min_count is None else whole_number("min_count", min_count),
            crop=crop,
        )
        _ = self._levels

    @cached_property
    def _levels(self) -> list[list[Sides]]:
        """The shapes of each number, and the pairs as one more list, from small to large."""
        levels = [self._around(size) for size in self.sizes if isinstance(size, int)]
        levels.append(sorted({size for size in self.sizes if isinstance(size, tuple)}))
        return sorted(filter(None, levels), key=lambda level: max(h * w for h, w in level))

    def _around(self, size: int) -> list[Sides]:
        step, tallest = self.step, int(min(size * (self.max_ratio + 1), size * size))
        if size // step > _MOST_SHAPES / 10:
            raise UsageError(f"A step of {step} gives too many shapes for the size {size}.")
        shapes = {(h, size * size // h // step * step) for h in range(step, tallest + 1, step)}
        shapes = {s for s in shapes if min(s) and max(s) <= self.max_ratio * min(s)}
        if not shapes:
            raise UsageError(
                f"No shape of about {size}x{size} has sides that are multiples of {step}, within "
                "max_ratio. Pass a smaller step."
            )
        return sorted(shapes | {shape[::-1] for shape in shapes})


def all_shapes(buckets: AspectBuckets) -> list[Sides]:
    """By height, and then by width."""
    return sorted({shape for level in buckets._levels for shape in level})


def assign(buckets: AspectBuckets, sizes: NDArray[Any], min_count: int) -> NDArray[np.int32]:
    """For each (height, width), its shape's place in `all_shapes`."""
    shapes = all_shapes(buckets)
    levels = [list(map(shapes.index, level)) for level in buckets._levels]
    sides, chosen = np.array(shapes), np.empty(len(sizes), np.int32)
    for start in range(0, len(sizes), _AT_ONCE):
        chosen[start : start + _AT_ONCE] = _choose(sizes[start : start + _AT_ONCE], sides, levels)
    counts = np.bincount(chosen, minlength=len(shapes))
    left = np.flatnonzero(counts).tolist()
    while len(left) > 1 and counts[emptiest := min(left, key=counts.__getitem__)] < min_count:
        left.remove(emptiest)
        levels = [kept for level in levels if (kept := [n for n in level if n in left])]
        moved = np.flatnonzero(chosen == emptiest)
        chosen[moved] = _choose(sizes[moved], sides, levels)
        counts += np.bincount(chosen[moved], minlength=len(shapes))
    return chosen


def _choose(sizes: NDArray[Any], sides: NDArray[Any], levels: list[list[int]]) -> NDArray[Any]:
    """The nearest shape of the largest level that is covered, or else of the smallest."""
    heights, widths = sizes[:, 0], sizes[:, 1]
    squares, chosen = np.square(widths / heights), None
    for level in levels:
        by_ratio: dict[float, list[int]] = {}
        for number in level:
            by_ratio.setdefault(sides[number, 1] / sides[number, 0], []).append(number)
        ratios = np.array(sorted(by_ratio))
        # Two ratios are equally near, in logarithms, at their geometric mean.
        nearest = np.searchsorted(ratios[:-1] * ratios[1:], squares)
        for rank in range(max(map(len, by_ratio.values()))):  # shapes may share a ratio
            kept = np.array([by_ratio[ratio][: rank + 1][-1] for ratio in ratios])[nearest]
            covers = (heights >= sides[kept, 0]) & (widths >= sides[kept, 1])
            chosen = kept if chosen is None else np.where(covers, kept, chosen)
    return np.asarray(chosen)


def scaled_sizes(sizes: NDArray[Any], shapes: Any) -> NDArray[np.int64]:
    """Each (height, width), scaled until it just covers its shape."""
    factors = np.max(np.divide(shapes, sizes), axis=1, keepdims=True)
    scaled: NDArray[np.int64] = np.maximum(np.rint(sizes * factors).astype(np.int64), shapes)
    return scaled
