"""The source's examples, as batches for the function and as what tells whether they changed."""

import hashlib
import marshal
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gandata._derive.derivation import Derivation, Span
from gandata._format.rows import DIGEST_BYTES
from gandata._format.schema import Columns
from gandata._loader import pipeline
from gandata._loader.examples import Examples, as_batch
from gandata._loader.maker import Maker
from gandata._loader.plan import BatchPlan
from gandata._order.buckets import Sides
from gandata._order.global_order import Integers
from gandata._order.streams import Slots

Tag = TypeVar("Tag")

_SCAN_BYTES = 8 << 20


class Original(NamedTuple):
    """What derive needs of a source's example, besides what it gives the function."""

    key: str
    digest: bytes  # of the fields that the function gets, and of the aspect bucket
    kept: dict[str, Any]  # stored values


def batches(
    derivation: Derivation, split: str, wanted: Iterable[tuple[Tag, Span, Integers]], threads: int
) -> Generator[tuple[Tag, list[int], list[Original], dict[str, Any]], None, None]:
    """For each (tag, span, rows of one shape): the tag, the rows, their originals and the batch."""
    examples, waiting = Originals(derivation, split), deque[tuple[Tag, Integers, BatchPlan]]()

    def plans() -> Iterator[BatchPlan]:
        for tag, span, rows in wanted:
            plan = BatchPlan.of(
                derivation.output, Slots(span.start + rows, span.buckets[span.numbers[rows[0]]])
            )
            waiting.append((tag, rows, plan))
            yield plan

    maker = Maker(examples, derivation.output)
    made = pipeline.batches(maker, plans(), derivation.batch_size, threads, derivation.tensors)
    with closing(made):
        for batch in made:
            tag, rows, plan = waiting.popleft()
            yield tag, rows.tolist(), examples.take(plan.indices, plan.pictures.bucket), batch


class Originals(Examples):
    """It keeps the `Original` of each example that it reads, so that a record is read only once."""

    def __init__(self, derivation: Derivation, split: str) -> None:
        self._given, self._kept = derivation.output.schema, derivation.kept
        super().__init__(derivation.data(split), self._given | self._kept)
        self._originals: dict[int, Original] = {}

    def read(self, indices: Integers) -> dict[str, Any]:
        columns = self.data.columns(indices, self._schema)
        self._originals.update(list(zip(indices.tolist(), self._of(columns), strict=True)))
        return as_batch(columns, self._given)

    def take(self, indices: Integers, bucket: Sides | None) -> list[Original]:
        """The originals of examples that have been read. Each can be taken once."""
        return [_in_bucket(self._originals.pop(index), bucket) for index in indices.tolist()]

    def one(self, span: Span, row: int) -> Original:
        [original] = self._of(self.data.columns(np.array([span.start + row]), self._schema))
        return _in_bucket(original, span.buckets[span.numbers[row]])

    def scan(self, span: Span) -> Iterator[Original]:
        """The originals of a shard, in order."""
        indices, at_once = np.arange(span.task.count), max(1, int(_SCAN_BYTES / self.record_bytes))
        numbers = span.numbers
        for rows in (indices[low : low + at_once] for low in range(0, len(indices), at_once)):
            found = self._of(self.data.columns(span.start + rows, self._schema))
            for original, number in zip(found, numbers[rows].tolist(), strict=True):
                yield _in_bucket(original, span.buckets[number])

    def _of(self, columns: Columns) -> Iterator[Original]:
        for row, key in enumerate(columns["key"]):
            digest = hashlib.sha256()
            for name in sorted(self._given):
                value = _as_bytes(columns[name][row])
                digest.update(b"%d " % len(value))
                digest.update(value)
            kept = {name: columns[name][row] for name in self._kept}
            yield Original(key.decode(), digest.digest(), kept)


def _as_bytes(stored: Any) -> bytes | memoryview:
    if isinstance(stored, (bytes, memoryview)):
        return stored
    return marshal.dumps(tuple(stored) if isinstance(stored, tuple) else stored, 2)


def _in_bucket(original: Original, bucket: Sides | None) -> Original:
    digest = hashlib.sha256(original.digest + repr(bucket).encode()).digest()
    return original._replace(digest=digest[:DIGEST_BYTES])
