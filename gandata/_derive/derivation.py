"""One call of `derive`, as every host or worker gets it, and its source's examples."""

import hashlib
import json
import marshal
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gandata._batch.cutting import Batch
from gandata._batch.examples import Examples
from gandata._batch.tensors import Tensors
from gandata._convert.job import Job, Task
from gandata._errors import UsageError
from gandata._format.kinds import Field, ImageField, Shaped
from gandata._format.rows import DIGEST_BYTES
from gandata._format.schema import Columns, pictures_of
from gandata._read.buckets import Sides
from gandata._read.joins import Dataset
from gandata._read.mixture import Mixture
from gandata._read.order import Groups, Integers
from gandata._read.stream import by_shape
from gandata._steps.output import Output, Size

# In a batch, until the function is called. No field's name has a space.
ORIGINALS = "original examples"

_SCAN_BYTES = 8 << 20


class Original(NamedTuple):
    """What derive needs of a source's example, besides what it gives the function."""

    key: str
    digest: bytes  # of the fields that the function gets, and of the aspect bucket
    kept: dict[str, Any]  # stored values


class Span(NamedTuple):
    """One shard to derive. It has the same keys as the source's shard of that name."""

    task: Task
    start: int  # in its split
    shapes: bytes  # for each row, the int32 number of its shape
    buckets: dict[int, Sides | None]  # by that number

    @property
    def numbers(self) -> Integers:
        return np.frombuffer(self.shapes, np.int32).astype(np.int64)


@dataclass(frozen=True)
class Derivation:
    job: Job
    source: Dataset
    batch_size: int
    fields: tuple[str, ...] | None
    keep: tuple[str, ...]
    kinds: dict[str, str]
    size: Size
    value_range: tuple[float, float] | None
    channels_first: bool
    tensors: Tensors
    version: str | None
    overwrite: bool

    @cached_property
    def output(self) -> Output:
        return Output(
            self.source,
            fields=[*(self.source.schema if self.fields is None else self.fields), "key"],
            size=self.size,
            value_range=self.value_range,
            one_hot=False,
            channels_first=self.channels_first,
        )

    @cached_property
    def kept(self) -> dict[str, Field]:
        known = self.source.schema
        if unknown := [name for name in self.keep if name not in (*known, "key")]:
            raise UsageError(f"keep must name some of {', '.join(known)}, not {unknown[0]!r}.")
        kept = {name: field for name, field in known.items() if name in self.keep}
        if pictures_of(kept) and "image" not in kept:
            raise UsageError(
                "A picture is kept only beside image. Keep that too, or use gandata.join."
            )
        return kept

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """What, besides the function, decides the values. It is as JSON gives it back."""
        output = self.output
        # Other buckets only move some examples, whose digests then differ.
        size = "aspect buckets" if output.buckets else self.size and output.cut_sides
        given = {
            "fields": sorted(output.schema),
            "kinds": dict(sorted(self.kinds.items())),
            "size": size,
            "value_range": output.value_range,
            "channels_first": self.channels_first,
            "version": self.version,
        }
        return dict(json.loads(json.dumps(given)))

    def data(self, split: str) -> Mixture:
        splits: dict[str, Mixture] = vars(self).setdefault("_splits", {})
        if split not in splits:
            splits[split] = Mixture(self.source, split)
        return splits[split]

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def spans(self) -> list[Span]:
        """One for each of the source's shards."""
        found, schema = [], self.output.schema | self.kept
        made_of = [self.recipe, {n: [f.kind, f.names] for n, f in self.kept.items()}]
        for split, shards in self.source.first.splits.items():
            data, start = self.data(split), 0
            numbers, buckets = self._shapes(data)
            for place, shard in enumerate(shards):
                own = numbers[start : start + shard.count]
                sides = {number: buckets[number] for number in np.unique(own).tolist()}
                checksums = [records.shards[place].sha256 for records in data.records(schema)]
                shapes = [sides[number] for number in own.tolist()] if self.output.buckets else []
                inputs = hashlib.sha256(
                    json.dumps([shard.name, made_of, checksums, shapes]).encode()
                )
                task = Task(shard.name, split, (), inputs.hexdigest(), shard.count)
                found.append(Span(task, start, own.tobytes(), sides))
                start += shard.count
        return found

    def _shapes(self, data: Mixture) -> tuple[Any, list[Sides | None]]:
        numbers, everything = (
            np.zeros(len(data), np.int32),
            Groups(np.array([len(data)]), np.ones(1)),
        )
        shaped = len(data) and by_shape(
            data, self.output.schema, everything, self.output.buckets, 1
        )
        for number, shape in enumerate(shaped or ()):
            numbers[shape.groups.members] = number
        return numbers, [shape.bucket for shape in shaped] if shaped else [None]


class Originals(Examples):
    """Examples for the function, each with its `Original`, so that a record is read only once."""

    def __init__(self, derivation: Derivation, split: str) -> None:
        self._given, self._kept = derivation.output.schema, derivation.kept
        super().__init__(derivation.data(split), self._given | self._kept)

    def read(self, indices: Integers) -> Batch:
        columns = self._data.columns(indices, self._schema)
        batch = {
            name: columns[name] if isinstance(field, ImageField) else field.stacked(columns[name])
            for name, field in self._given.items()
        }
        return batch | {ORIGINALS: np.fromiter(self._of(columns), object, len(indices))}

    def scan(self, span: Span) -> Iterator[Original]:
        """Those of a shard, in order, with their buckets."""
        indices, at_once = np.arange(span.task.count), max(1, int(_SCAN_BYTES / self.record_bytes))
        numbers = span.numbers
        for rows in (indices[low : low + at_once] for low in range(0, len(indices), at_once)):
            found = self._of(self._data.columns(span.start + rows, self._schema))
            for original, number in zip(found, numbers[rows].tolist(), strict=True):
                yield in_bucket(original, span.buckets[number])

    def _of(self, columns: Columns) -> Iterator[Original]:
        for row, key in enumerate(columns["key"]):
            digest = hashlib.sha256()
            for name in sorted(self._given):
                value = columns[name][row]
                is_bytes = isinstance(value, (bytes, memoryview))
                value = (
                    value
                    if is_bytes
                    else marshal.dumps(tuple(value) if isinstance(value, Shaped) else value, 2)
                )
                digest.update(b"%d " % len(value))
                digest.update(value)
            kept = {name: columns[name][row] for name in self._kept}
            yield Original(key.decode(), digest.digest(), kept)


def in_bucket(original: Original, bucket: Sides | None) -> Original:
    digest = hashlib.sha256(original.digest + repr(bucket).encode()).digest()
    return original._replace(digest=digest[:DIGEST_BYTES])
