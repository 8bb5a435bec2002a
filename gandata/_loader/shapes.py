"""Grouping examples by their aspect buckets and ragged arrays, so that a batch has one shape."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._base.console import counted, some
from gandata._base.errors import UsageError
from gandata._dataset.mixture import Mixture
from gandata._dataset.sizes import sizes_of
from gandata._loader.output import Output
from gandata._order.buckets import AspectBuckets, Sides, all_shapes, assign
from gandata._order.global_order import Groups
from gandata._order.streams import ShapeGroup, Training

_MOST_REPEATED = 0.1  # of the examples


def by_shape(data: Mixture, output: Output, groups: Groups, min_count: int = 1) -> list[ShapeGroup]:
    """In the order of the buckets, and then of the ragged shapes."""
    ragged = sorted(name for name, field in output.schema.items() if field.kind == "ragged")
    buckets = output.buckets
    if not (buckets or ragged):
        return [ShapeGroup(groups)]
    members: Any = slice(None) if groups.members is None else groups.members
    shapes = all_shapes(buckets) if buckets else []
    numbers = chosen = np.zeros(len(groups), np.int32)
    if buckets:
        numbers = chosen = _assigned(data, output, buckets, members, min_count)
    arrays = {name: sizes_of(data, name)[members] for name in ragged}
    for sides in (column for sizes in arrays.values() for column in sizes.T if np.ptp(column)):
        combined = numbers.astype(np.int64) * (int(sides.max()) + 1) + sides
        numbers = np.unique(combined).searchsorted(combined).astype(np.int32)
    counts, edges = np.bincount(numbers), np.append(0, groups.sizes.cumsum())
    by_number = np.argsort(numbers.astype(np.min_scalar_type(len(counts))), kind="stable")
    found = []
    for ranks in np.split(by_number, counts[counts > 0].cumsum()[:-1]):
        sizes = np.diff(ranks.searchsorted(edges))
        weights = groups.weights * sizes / groups.sizes
        bucket = shapes[chosen[ranks[0]]] if buckets else None
        names = ["{1}x{0}".format(*bucket)] if bucket else []
        names += (f"{name} {tuple(sizes[ranks[0]].tolist())}" for name, sizes in arrays.items())
        inner = Groups(sizes[sizes > 0], weights[sizes > 0], groups.indices(ranks))
        found.append(ShapeGroup(inner, bucket, " with ".join(names)))
    return found


def _assigned(
    data: Mixture, output: Output, buckets: AspectBuckets, members: Any, min_count: int
) -> NDArray[np.int32]:
    """Where a field was derived in these buckets, each example stays in the one that it had."""
    sizes, parts = sizes_of(data, "image"), []
    for views, rows in zip(data.views, np.split(sizes, data.starts[1:-1]), strict=True):
        seen = (views[name] for name in output.pictures.spatial if name in views)
        if view := next((view for view in seen if view.of == "buckets"), None):
            parts.append(assign(buckets, rows, view.min_count or buckets.min_count or 1))
    if len(parts) == len(data.views):
        return np.concatenate(parts)[members]  # type: ignore[no-any-return]
    return assign(buckets, sizes[members], buckets.min_count or min_count)


def training(data: Mixture, output: Output, groups: Groups, batch_size: int, seed: int) -> Training:
    shapes = by_shape(data, output, groups, batch_size)
    few = [shape for shape in shapes if len(shape.groups) < batch_size]
    # A rare shape is ordinary. Its examples are shown no more often than others, only together.
    if len(shapes) > 1 and sum(len(shape.groups) for shape in few) > _MOST_REPEATED * len(groups):
        listed = some([f"{shape.name} has {len(shape.groups):,}" for shape in few])
        raise UsageError(
            f"{counted(len(few), 'shape')} of {data} would fill batches of {batch_size} with "
            f"repeats: {listed}. Store arrays that differ only in length as the kind 'sequence', "
            "which is padded. To merge rare aspect buckets, load or derive with "
            f"size=gandata.AspectBuckets(..., min_count={batch_size}). Or lower batch_size."
        )
    return Training(groups, shapes, data.split, seed)


def shape_numbers(data: Mixture, output: Output) -> tuple[NDArray[np.int32], list[Sides | None]]:
    """The number of each example's shape, and the aspect bucket of each number."""
    numbers, everything = np.zeros(len(data), np.int32), Groups(np.array([len(data)]), np.ones(1))
    if not len(data):
        return numbers, [None]
    shapes = by_shape(data, output, everything)
    for number, shape in enumerate(shapes[1:], 1):
        numbers[shape.groups.members] = number
    return numbers, [shape.bucket for shape in shapes]
