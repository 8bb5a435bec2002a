"""One call of `derive`, as every host or worker gets it, and its source's examples."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gandata._base.errors import UsageError
from gandata._dataset.arguments import checked_normalize, checked_range
from gandata._dataset.joins import Dataset
from gandata._dataset.mixture import Mixture
from gandata._dataset.views import Views, is_spatial, view_of
from gandata._format import placement
from gandata._format.kinds import Field
from gandata._format.manifest import View
from gandata._format.schema import pictures_of
from gandata._loader.output import Normalize, Output, Size
from gandata._loader.shapes import shape_numbers
from gandata._loader.tensors import Tensors
from gandata._order.buckets import AspectBuckets, Sides
from gandata._order.global_order import Integers
from gandata._write.job import Job, Task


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
    fields: dict[str, str] | tuple[str, ...] | None
    keep: tuple[str, ...]
    kinds: dict[str, str]
    size: Size
    value_range: tuple[float, float] | None
    normalize: Normalize
    channels_first: bool
    tensors: Tensors
    version: str | None
    overwrite: bool

    @cached_property
    def output(self) -> Output:
        chosen = self.source.schema.keys() if self.fields is None else self.fields
        return Output(
            self.source,
            fields=chosen | {"key": "key"} if isinstance(chosen, dict) else [*chosen, "key"],
            unmoved=self.source.schema,
            size=self.size,
            value_range=self.value_range,
            normalize=self.normalize,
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
    def options(self) -> dict[str, Any]:
        """What, besides the function, decides the values. It is as JSON gives it back."""
        output = self.output
        size = "aspect buckets" if output.buckets else self.size and output.cut_sides
        given = {
            "fields": sorted(output.schema),
            "kinds": dict(sorted(self.kinds.items())),
            "size": size,
            "buckets": output.buckets and _described(output.buckets),
            "fraction": crop.fraction if (crop := output.centered) and crop.fraction < 1 else None,
            "renames": output.naming.renames or None,
            "value_range": self.value_range and checked_range(self.value_range),
            "normalize": None if self.normalize is None else checked_normalize(self.normalize),
            "channels_first": self.channels_first,
            "version": self.version,
        }
        return dict(json.loads(json.dumps(given)))

    def views(self, returned: Iterable[str]) -> Views:
        """How each field of the new dataset saw the pictures."""
        [known], output = self.source.views, self.output
        spatial = (name for name, f in output.schema.items() if is_spatial(name, f, [known]))
        seen = {known.get(name, View("unknown")) for name in spatial}
        if output.pictures.fields:
            seen = {view_of(output.buckets or output.centered)}
        view = seen.pop() if len(seen) == 1 else View("unknown" if seen else "nothing")
        return {name: known[name] for name in self.kept if name in known} | dict.fromkeys(
            returned, view
        )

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
        kept = {name: [field.kind, field.names] for name, field in self.kept.items()}
        for split, shards in self.source.first.splits.items():
            data, start = self.data(split), 0
            all_numbers, buckets = shape_numbers(data, self.output)
            for place, shard in enumerate(shards):
                numbers = all_numbers[start : start + shard.count]
                sides = {number: buckets[number] for number in np.unique(numbers).tolist()}
                checksums = [records.shards[place].sha256 for records in data.records(schema)]
                shapes = [sides[n] for n in numbers.tolist()] if self.output.buckets else []
                inputs = hashlib.sha256(json.dumps([shard.name, kept, checksums, shapes]).encode())
                hashes = placement.hashes_of(place, len(shards))
                task = Task(shard.name, split, (), inputs.hexdigest(), shard.count, hashes)
                found.append(Span(task, start, numbers.tobytes(), sides))
                start += shard.count
        return found


def _described(buckets: AspectBuckets) -> dict[str, Any]:
    return {
        "sizes": sorted(set(buckets.sizes), key=repr),
        "step": buckets.step,
        "max_ratio": buckets.max_ratio,
        "min_count": buckets.min_count or 1,
    }
