"""Matching the source's examples with the values that earlier runs have stored for them."""

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gandata._base.errors import DatasetError
from gandata._dataset.joins import Dataset, JoinPart
from gandata._derive import results
from gandata._derive.derivation import Derivation, Span
from gandata._derive.inputs import Original, Originals
from gandata._derive.results import DIGEST, Values
from gandata._format.manifest import Manifest
from gandata._format.schema import Schema
from gandata._write.reuse.earlier import ByHash, Earlier, RowFinder

CHECKED = 4  # examples that are computed again, to notice a changed function

Work = list[tuple[Span, list[Earlier]]]  # each shard to write, with those that could have its keys


class Match(NamedTuple):
    """A source's example that has not changed, with its stored values."""

    row: int
    original: Original
    values: Values
    fields: Schema


def paired(spans: Sequence[Span], earlier: Sequence[Earlier]) -> Work:
    shards = ByHash(earlier)
    return [(span, shards.between(*span.task.hashes, span.task.split)) for span in spans]


def matches(derivation: Derivation, span: Span, earlier: Sequence[Earlier]) -> Iterator[Match]:
    finder = RowFinder(derivation.job, ByHash(earlier), DIGEST, results.as_stored)
    originals = Originals(derivation, span.task.split).scan(span) if earlier else ()
    for row, original in enumerate(originals):
        digest = struct.unpack("<4I", original.digest)
        if found := finder.find(original.key, digest, (span.task.inputs, row)):
            fields = found.earlier.fields
            yield Match(row, original, results.as_returned(found.values, fields), fields)


@dataclass(frozen=True)
class Samples:
    """The `Evidence` that the policy of reuse asks for."""

    derivation: Derivation
    spans: Sequence[Span]
    recompute: Callable[[Span, list[int]], dict[int, Values]]

    def other_source(self, old: Manifest) -> str | None:
        """Stored keys are in a random order, so the first of each split are a fair sample."""
        source, derived = self.derivation.source, Dataset([JoinPart(self.derivation.job.dest, old)])
        if old.origin and old.origin.root == source.root:
            return None
        for split in old.splits.keys() & source.first.splits.keys():
            [records] = self.derivation.data(split).records({})
            try:
                keys = [e.key for e in itertools.islice(derived.examples(split, {}), 200)]
            except DatasetError:
                return None  # it is damaged, and is best written again
            if any(records.position_of(key) is not None for key in keys):
                return None
        return str(source)

    def compare(self, earlier: list[Earlier]) -> bool | str:
        for span, shards in paired(self.spans, earlier):
            if sample := list(itertools.islice(matches(self.derivation, span, shards), CHECKED)):
                computed = self.recompute(span, [match.row for match in sample])
                new, fields = [computed[match.row] for match in sample], sample[0].fields
                for name in sorted({*fields, *new[0]}):
                    before = [match.values.get(name) for match in sample]
                    now, is_in_both = [v.get(name) for v in new], name in fields and name in new[0]
                    if not (is_in_both and results.are_same(before, now, fields[name])):
                        return f"{name} of {sample[0].original.key} and others"
                return True
        return False
