"""One epoch's batches, and how ranks take them in turn so that each has as many."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gandata._base.errors import UsageError
from gandata._order.global_order import GlobalOrder, Integers
from gandata._order.hosts import Hosts
from gandata._order.streams import ShapeGroup, Slots, Training

_AT_ONCE = 16384  # positions, to spread NumPy's cost per call


@dataclass(frozen=True)
class Epochs:
    """A place in an epoch is a number of examples, so it means the same on any number of ranks."""

    shapes: list[ShapeGroup]
    batch_size: int
    stream: Training | None  # None for the stored order

    @cached_property
    def examples(self) -> int:
        return sum(len(shape.groups) for shape in self.shapes)

    @cached_property
    def is_weighted(self) -> bool:
        """Whether weights or shapes decide the order, so that its batches can't be cut anew."""
        return bool(self.stream and (self.shapes[0].name or len(self.stream.groups.sizes) > 1))

    @property
    def length(self) -> int:
        """The number of places."""
        whole_batches = math.ceil(self.examples / self.batch_size) * self.batch_size
        return whole_batches if self.is_weighted else self.examples

    @cached_property
    def _edges(self) -> list[int]:
        """No batch spans one of these places. In the stored order, they are between the shapes."""
        sizes = [self.length] if self.stream else [len(shape.groups) for shape in self.shapes]
        return list(itertools.accumulate(sizes, initial=0))

    def steps(self, ranks: int, drop_last: bool) -> int:
        """How many batches each rank has in a whole epoch."""
        whole = math.floor if drop_last else math.ceil
        pairs = itertools.pairwise(self._edges)
        return int(
            whole(sum(whole((end - first) / self.batch_size) for first, end in pairs) / ranks)
        )

    def spans(self, start: int, ranks: int, drop_last: bool) -> Integers:
        """From `start` on, each batch's first place and its end: by step, and then by rank."""
        pairs, size = itertools.pairwise(self._edges), self.batch_size
        lows = np.concatenate([np.arange(max(first, start), end, size) for first, end in pairs])
        spans = np.stack([lows, np.append(lows, self.length)[1:]], 1)
        if drop_last:
            spans = spans[spans[:, 1] - spans[:, 0] == size]
            spans = spans[: len(spans) // ranks * ranks]
        elif missing := -len(spans) % ranks:
            can_cut = not self.is_weighted and self.length - start >= len(spans) + missing
            spans = self._cut(spans, missing) if can_cut else self._repeated(spans, missing, ranks)
        return spans.reshape(-1, ranks, 2)

    def _cut(self, spans: Integers, missing: int) -> Integers:
        """Spread the examples of as few of the last batches as will do over `missing` more."""
        parts, rest = [], spans
        for first in reversed(self._edges[:-1]):
            rest, rows = np.split(rest, [rest[:, 0].searchsorted(first)])
            spare = (rows[:, 1] - rows[:, 0] - 1)[::-1].cumsum()
            if added := min(missing, int(spare.max(initial=0))):
                # Where it can be helped no batch has a single example, which BatchNorm refuses.
                taken = min(
                    len(rows), int(np.sum(spare - np.arange(1, len(rows) + 1) < 2 * added)) + 1
                )
                low, high, count = rows[-taken, 0], rows[-1, 1], taken + added
                edges = low + (np.arange(count + 1) * (high - low) + count - 1) // count
                rows = np.concatenate([rows[:-taken], np.stack([edges[:-1], edges[1:]], 1)])
                missing -= added
            parts.append(rows)
        return np.concatenate(parts[::-1])

    def _repeated(self, spans: Integers, missing: int, ranks: int) -> Integers:
        if not self.stream:
            raise UsageError(
                f"{self.examples:,} examples can't give each of {ranks} ranks as many batches of "
                f"at most {self.batch_size} without a repeat, which would spoil an evaluation. "
                "Raise batch_size, or pass host_count=1 to have all of them on one rank."
            )
        return np.concatenate([spans, np.resize(spans, (missing, 2))])

    def batches(self, epoch: int, spans: Integers) -> Iterator[Slots]:
        """The examples at these spans of places."""
        offset, at_once = epoch * self.length, max(1, _AT_ONCE // self.batch_size)
        for block in np.split(spans, range(at_once, len(spans), at_once)) if len(spans) else ():
            places = [np.arange(*span) for span in block.tolist()]
            if not self.stream:
                yield from (self._stored(some, offset) for some in places)
            elif self.is_weighted:
                steps, whole = (
                    (offset + block[:, 0]) // self.batch_size,
                    Hosts(0, 1, self.batch_size),
                )
                yield from (self.stream.slots(step, whole) for step in steps.tolist())
            else:
                order = GlobalOrder(self.stream.groups, self.stream.split, self.stream.seed)
                indices = order.indices(offset + np.concatenate(places))
                divided = np.split(indices, np.cumsum(list(map(len, places[:-1]))).astype(int))
                yield from (
                    Slots(a, None, offset + b) for a, b in zip(divided, places, strict=True)
                )

    def _stored(self, places: Integers, offset: int) -> Slots:
        ranks = places
        for groups, bucket, _ in self.shapes:
            if ranks[0] < len(groups):
                return Slots(groups.indices(ranks), bucket, offset + places)
            ranks = ranks - len(groups)
        raise IndexError(places[0])
