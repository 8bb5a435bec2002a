"""Matching the source's examples with the values that earlier runs have stored for them."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gandata._derive import results
from gandata._derive.derivation import Derivation, Span
from gandata._derive.inputs import Original, Originals
from gandata._derive.results import DIGEST
from gandata._derive.returned import Values
from gandata._format.schema import Schema, unlisted
from gandata._write.reuse.earlier import ByHash, Earlier, RowFinder

Work = list[tuple[Span, list[Earlier]]]  # each shard to write, with those that could have its keys


class Match(NamedTuple):
    """A source's example that has not changed, with its stored values."""

    row: int
    original: Original
    values: Values


def paired(spans: Sequence[Span], earlier: Sequence[Earlier]) -> Work:
    shards = ByHash(earlier)
    return [(span, shards.between(*span.task.hashes, span.task.split)) for span in spans]


def is_new(pair: tuple[Span, list[Earlier]]) -> bool:
    """Whether no earlier shard was made from the very same examples."""
    return all(one.shard.inputs != pair[0].task.inputs for one in pair[1])


def stored_fields(work: Work) -> Schema | None:
    """The fields that new values must fit, if there are earlier ones."""
    return next((unlisted(one.fields) for _, earlier in work for one in earlier), None)


def matches(derivation: Derivation, span: Span, earlier: Sequence[Earlier]) -> Iterator[Match]:
    finder = RowFinder(derivation.job, ByHash(earlier), DIGEST, results.as_stored)
    originals = Originals(derivation, span.task.split).scan(span) if earlier else ()
    for row, original in enumerate(originals):
        digest = struct.unpack("<4I", original.digest)
        if found := finder.find(original.key, digest, span.task.inputs):
            fields = found.earlier.fields
            yield Match(row, original, results.as_returned(found.values, fields))
