"""How many bytes a conversion will write, from the real records of a random sample."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from gandata._base.console import Tally
from gandata._base.errors import DatasetError
from gandata._convert.plan.sampling import MOST_BYTES
from gandata._format.schema import Example
from gandata._images.decode import strict_pillow
from gandata._images.errors import BadImage
from gandata._sources.options import DEFAULT_QUALITY
from gandata._sources.values import byte_count
from gandata._storage.location import Location
from gandata._write.gate import Gate

# A kind of example that a sample of n lacks is rarer than this over n, 999 times in 1,000.
_UNSEEN = 7
_STANDARD_ERRORS = 4


class Estimate:
    """Of `count` examples. `examples` must give them in an order that is random to their sizes."""

    def __init__(
        self,
        gate: Gate,
        root: Location,
        examples: Iterable[Example],
        count: int,
        weigh: Callable[[bytes], int] = len,
    ) -> None:
        self._gate, self._root, self._examples, self._weigh = gate, root, iter(examples), weigh
        self.count, self.sizes, self.source_bytes, self.notes = count, list[int](), 0, Tally()

    def extend(self, more: int) -> None:
        with strict_pillow():
            for example in itertools.islice(self._examples, more):
                size, source = 0, byte_count(example)
                # What fails here counts as nothing, and the shard's writer reports it.
                with suppress(BadImage, DatasetError, MemoryError, OSError):
                    if source <= MOST_BYTES:
                        copy = example._replace(fields=dict(example.fields))
                        size = self._weigh(self._gate.record(copy, self._root, self.notes).framed)
                        self.source_bytes += source
                self.sizes.append(size)

    @property
    def work(self) -> int:
        """The bytes that were read and made so far."""
        return self.source_bytes + sum(self.sizes)

    @property
    def likely(self) -> float:
        return self._total(0)

    @property
    def least(self) -> float:
        return self._total(-1)

    @property
    def most(self) -> float:
        return self._total(2)  # a few large examples can outweigh many small ones

    def _total(self, margins: int) -> float:
        if not (seen := len(self.sizes)):
            return 0
        mean = statistics.fmean(self.sizes)
        error = statistics.pstdev(self.sizes) / math.sqrt(seen)
        margin = mean * _UNSEEN / seen + _STANDARD_ERRORS * error
        return sum(self.sizes) + max(0, self.count - seen) * max(0, mean + margins * margin)


def as_jpeg(gate: Gate) -> Gate:
    return replace(
        gate, rendering=replace(gate.rendering, encoding="jpeg", quality=DEFAULT_QUALITY)
    )
