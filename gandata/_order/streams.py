"""Which examples a host gets at each step of training or evaluation, with one shape to a batch."""

import hashlib
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gandata._base.errors import UsageError
from gandata._order.buckets import Sides
from gandata._order.global_order import GlobalOrder, Groups, Integers
from gandata._order.hosts import Hosts


class Slots(NamedTuple):
    """The examples of one host's batch."""

    indices: Integers
    bucket: Sides | None = None
    positions: Integers | None = None  # in the stream, which decide the draws; None in evaluation
    is_real: NDArray[np.bool_] | None = None  # false where an example only stands in for padding

    @classmethod
    def joined(cls, batches: Sequence["Slots"]) -> "Slots":
        """Batches of one shape, as one."""
        indices, buckets, *others = zip(*batches, strict=True)
        arrays = (None if parts[0] is None else np.concatenate(parts) for parts in others)
        return cls(np.concatenate(indices), buckets[0], *arrays)


class ShapeGroup(NamedTuple):
    """The examples that can share a batch."""

    groups: Groups  # whose weights add up to this shape's share of the stream
    bucket: Sides | None = None
    name: str = ""  # empty if nothing has a shape, so that all examples are in this one group


class Training:
    """The global order. It is a function of the step, and the same for any number of hosts."""

    def __init__(self, groups: Groups, shapes: list[ShapeGroup], split: str, seed: int) -> None:
        self.groups, self.shapes, self.split, self.seed = groups, shapes, split, seed
        self._block: tuple[Any, list[Slots]] = None, []

    def slots(self, step: int, hosts: Hosts) -> Slots:
        number, place = divmod(step, hosts.steps_at_once)
        known, batches = self._block
        if known != (number, hosts):
            steps = np.arange(hosts.steps_at_once) + (step - place)
            batches = list(map(Slots, *self._examples(steps, hosts), hosts.positions(steps)))
            self._block = (number, hosts), batches
        return batches[place]

    @cached_property
    def digest(self) -> str:
        """Of the selection, the weights and the shapes."""
        digest = hashlib.sha256()
        for groups, bucket, _ in self.shapes:
            digest.update(repr([bucket, groups.sizes.tolist(), groups.weights.tolist()]).encode())
            digest.update(b"" if groups.members is None else groups.members.tobytes())
        return digest.hexdigest()

    @cached_property
    def _order_of_shapes(self) -> GlobalOrder:
        weights = np.array([math.fsum(shape.groups.weights) for shape in self.shapes])
        groups = Groups(np.ones(len(weights), np.int64), weights)
        return GlobalOrder(groups, self.split, self.seed, ("shapes",))

    def _examples(self, steps: Integers, hosts: Hosts) -> tuple[Integers, list[Sides | None]]:
        if not self.shapes[0].name:
            order = GlobalOrder(self.groups, self.split, self.seed)
            return order.indices(hosts.positions(steps)), [None] * len(steps)
        numbers, turns = self._order_of_shapes.turns(steps)
        found = np.empty((len(steps), hosts.share), np.int64)
        for number in np.unique(numbers).tolist():
            order = GlobalOrder(self.shapes[number].groups, self.split, self.seed, (number,))
            found[numbers == number] = order.indices(hosts.positions(turns[numbers == number]))
        return found, [self.shapes[number].bucket for number in numbers]


class Evaluation:
    """One pass in the stored order, through each shape in turn."""

    def __init__(self, shapes: list[ShapeGroup], batch_size: int, pad: bool) -> None:
        self.shapes, self.pad = shapes, pad
        self._firsts = np.cumsum([0, *(-(-len(shape.groups) // batch_size) for shape in shapes)])

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def check(self, hosts: Hosts) -> None:
        for shape in self.shapes:
            check_even(len(shape.groups), hosts, self.pad, shape.name and f" of {shape.name}")

    def is_full(self, hosts: Hosts) -> bool:
        size = hosts.share * hosts.hosts
        return self.pad or all(len(shape.groups) % size == 0 for shape in self.shapes)

    def slots(self, step: int, hosts: Hosts) -> Slots:
        number = int(self._firsts.searchsorted(step, "right")) - 1
        groups, bucket, _ = self.shapes[number]
        start, end = hosts.range_of(len(groups))
        ranks = start + (step - self._firsts[number]) * hosts.share + np.arange(hosts.share)
        if self.pad:
            return Slots(
                groups.indices(np.where(ranks < end, ranks, 0)), bucket, is_real=ranks < end
            )
        return Slots(groups.indices(ranks[ranks < end]), bucket)


def check_even(total: int, hosts: Hosts, pad: bool, of: str = "") -> None:
    if total % hosts.hosts and not pad:
        raise UsageError(
            f"{total:,} examples{of} do not divide among {hosts.hosts} hosts, so one could wait "
            "for another for ever. Pass pad=True, and weigh the results by the batch's mask."
        )
