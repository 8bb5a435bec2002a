"""Which examples a host gets at each step of training or evaluation, with one shape to a batch."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gandata._base.console import counted, say, some
from gandata._base.errors import UsageError, whole_number
from gandata._dataset.mixture import Mixture
from gandata._dataset.sizes import sizes_of
from gandata._format.schema import Schema
from gandata._loader.selection import Classes, Select, fair_sample, select_groups
from gandata._order.buckets import AspectBuckets, Sides, all_shapes, assign
from gandata._order.global_order import GlobalOrder, Groups, Integers, Keys, fold, root_key
from gandata._order.hosts import Hosts


class Job(NamedTuple):
    """One host's batch, before any of it is read."""

    indices: Integers
    bucket: Sides | None = None
    keys: Keys | None = None  # for the random draws: a row for each use, and a column per example
    mask: NDArray[np.bool_] | None = None  # false where an example only stands in for padding

    @classmethod
    def joined(cls, jobs: Sequence["Job"]) -> "Job":
        """Jobs of one shape, as one."""
        indices, _, keys, masks = zip(*jobs, strict=True)
        arrays = (None if own[0] is None else np.hstack(own) for own in (keys, masks))
        return cls(np.hstack(indices), jobs[0].bucket, *arrays)

    def part(self, rows: slice) -> "Job":
        keys = None if self.keys is None else self.keys[:, rows]
        mask = None if self.mask is None else self.mask[rows]
        return Job(self.indices[rows], self.bucket, keys, mask)


class Shaped(NamedTuple):
    """The examples that can share a batch."""

    groups: Groups  # whose weights add up to this shape's share of the stream
    bucket: Sides | None
    name: str


def by_shape(
    data: Mixture, schema: Schema, groups: Groups, buckets: AspectBuckets | None, min_count: int
) -> list[Shaped] | None:
    """In the order of the buckets, and then of the ragged shapes. None if nothing has a shape."""
    ragged = sorted(name for name, field in schema.items() if field.kind == "ragged")
    if not (buckets or ragged):
        return None
    members: Any = slice(None) if groups.members is None else groups.members
    shapes = all_shapes(buckets) if buckets else []
    numbers = chosen = np.zeros(len(groups), np.int32)
    if buckets:
        least = buckets.min_count or min_count
        numbers = chosen = assign(buckets, sizes_of(data, "image")[members], least)
    arrays = {name: sizes_of(data, name)[members] for name in ragged}
    for sides in (column for sizes in arrays.values() for column in sizes.T if np.ptp(column)):
        combined = numbers.astype(np.int64) * (int(sides.max()) + 1) + sides
        numbers = np.unique(combined).searchsorted(combined).astype(np.int32)
    counts, edges = np.bincount(numbers), np.append(0, groups.sizes.cumsum())
    ranks = np.argsort(numbers.astype(np.min_scalar_type(len(counts))), kind="stable")
    found = []
    for own in np.split(ranks, counts[counts > 0].cumsum()[:-1]):
        sizes = np.diff(own.searchsorted(edges))
        weights = groups.weights * sizes / groups.sizes
        bucket = shapes[chosen[own[0]]] if buckets else None
        names = ["{1}x{0}".format(*bucket)] if bucket else []
        names += (f"{name} {tuple(sizes[own[0]].tolist())}" for name, sizes in arrays.items())
        inner = Groups(sizes[sizes > 0], weights[sizes > 0], groups.indices(own))
        found.append(Shaped(inner, bucket, " with ".join(names)))
    return found


class Training:
    """The global order. It is a function of the step, and the same for any number of hosts."""

    def __init__(
        self,
        data: Mixture,
        schema: Schema,
        groups: Groups,
        buckets: AspectBuckets | None,
        batch_size: int,
        seed: int,
    ) -> None:
        self.groups, self._split, self._seed = groups, data.split, seed
        self.name, self._shapes = str(data), by_shape(data, schema, groups, buckets, batch_size)
        self._block: tuple[Any, list[Job]] = None, []
        few = [shape for shape in self._shapes or () if len(shape.groups) < batch_size]
        if few and len(self._shapes or ()) > 1:
            listed = some([f"{shape.name} has {len(shape.groups):,}" for shape in few])
            say(
                f"{counted(len(few), 'shape')} of {data} cannot fill a batch of {batch_size} "
                f"without repeating examples: {listed}. To merge rare shapes, load or derive with "
                f"size=gandata.AspectBuckets(..., min_count={batch_size}), or lower batch_size."
            )

    def job(self, step: int, hosts: Hosts, uses: tuple[int | str, ...] = ()) -> Job:
        """`uses` names the purposes that each example needs a random key for."""
        number, place = divmod(step, hosts.steps_at_once)
        known, jobs = self._block
        if known != (number, hosts, uses):
            steps = np.arange(hosts.steps_at_once) + (step - place)
            roots = np.array([root_key(self._seed, self._split, "draws", u) for u in uses], "u8")
            keys = fold(roots[:, None], hosts.positions(steps)[:, None])
            jobs = [Job(*own, k) for own, k in zip(self._examples(steps, hosts), keys, strict=True)]
            self._block = (number, hosts, uses), jobs
        return jobs[place]

    @cached_property
    def digest(self) -> str:
        """Of the selection, the weights and the shapes."""
        digest = hashlib.sha256()
        for groups, bucket, _ in self._shapes or [Shaped(self.groups, None, "")]:
            digest.update(repr([bucket, groups.sizes.tolist(), groups.weights.tolist()]).encode())
            digest.update(b"" if groups.members is None else groups.members.tobytes())
        return digest.hexdigest()

    @cached_property
    def _order_of_shapes(self) -> GlobalOrder:
        weights = np.array([math.fsum(shape.groups.weights) for shape in self._shapes or ()])
        groups = Groups(np.ones(len(weights), np.int64), weights)
        return GlobalOrder(groups, self._split, self._seed, ("shapes",))

    def _examples(self, steps: Integers, hosts: Hosts) -> Iterator[tuple[Integers, Sides | None]]:
        if self._shapes is None:
            order = GlobalOrder(self.groups, self._split, self._seed)
            return ((indices, None) for indices in order.indices(hosts.positions(steps)))
        numbers, turns = self._order_of_shapes.turns(steps)
        found, shapes = np.empty((len(steps), hosts.share), np.int64), self._shapes
        for number in np.unique(numbers).tolist():
            order = GlobalOrder(shapes[number].groups, self._split, self._seed, (number,))
            found[numbers == number] = order.indices(hosts.positions(turns[numbers == number]))
        return zip(found, (shapes[number].bucket for number in numbers), strict=True)


class Evaluation:
    """One pass in the stored order, through each shape in turn."""

    def __init__(
        self,
        data: Mixture,
        schema: Schema,
        buckets: AspectBuckets | None,
        batch_size: int,
        *,
        classes: Classes,
        select: Select,
        limit: int | None,
        pad: bool,
    ) -> None:
        if data.weights or isinstance(classes, Mapping):
            raise UsageError(
                "Evaluation gives each example once, so it takes lists, and no weights."
            )
        groups, self._pad = select_groups(data, classes, False, select), pad
        if limit is not None:
            groups = fair_sample(data, groups, whole_number("limit", limit))
        self.shapes = by_shape(data, schema, groups, buckets, 1) or [Shaped(groups, None, "")]
        self._firsts = np.cumsum(
            [0, *(-(-len(shape.groups) // batch_size) for shape in self.shapes)]
        )

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def check(self, hosts: Hosts) -> None:
        for shape in self.shapes:
            check_even(len(shape.groups), hosts, self._pad, shape.name and f" of {shape.name}")

    def is_full(self, hosts: Hosts) -> bool:
        size = hosts.share * hosts.hosts
        return self._pad or all(len(shape.groups) % size == 0 for shape in self.shapes)

    def job(self, step: int, hosts: Hosts) -> Job:
        number = int(self._firsts.searchsorted(step, "right")) - 1
        groups, bucket, _ = self.shapes[number]
        start, end = hosts.range_of(len(groups))
        ranks = start + (step - self._firsts[number]) * hosts.share + np.arange(hosts.share)
        if self._pad:
            return Job(groups.indices(np.where(ranks < end, ranks, 0)), bucket, mask=ranks < end)
        return Job(groups.indices(ranks[ranks < end]), bucket)


def check_even(total: int, hosts: Hosts, pad: bool, of: str = "") -> None:
    if total % hosts.hosts and not pad:
        raise UsageError(
            f"{total:,} examples{of} do not divide among {hosts.hosts} hosts, so one could wait "
            "for another for ever. Pass pad=True, and weigh the results by the batch's mask."
        )


def shape_numbers(data: Mixture, output: Any) -> tuple[NDArray[np.int32], list[Sides | None]]:
    """The number of each example's shape, and the aspect bucket of each number."""
    numbers, everything = np.zeros(len(data), np.int32), Groups(np.array([len(data)]), np.ones(1))
    shapes = by_shape(data, output.schema, everything, output.buckets, 1) if len(data) else None
    for number, shape in enumerate(shapes or ()):
        numbers[shape.groups.members] = number
    return numbers, [shape.bucket for shape in shapes] if shapes else [None]
