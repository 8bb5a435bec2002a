"""Examples as the plain dicts that `gandata.beam.Read` emits and `gandata.beam.Write` takes."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gandata._base.console import pass_on
from gandata._base.errors import DatasetError, UsageError
from gandata._base.wording import advised, flags
from gandata._convert.cluster.parts import Found, with_files_read
from gandata._convert.cluster.regroup import Regrouping
from gandata._convert.conversion import Conversion
from gandata._convert.plan.holdout import split_of
from gandata._format.kinds import ClassField
from gandata._format.manifest import Reject
from gandata._format.schema import Example, Schema, unlisted
from gandata._images.decode import strict_pillow
from gandata._images.errors import BadImage
from gandata._sources.formats.iterables import Shaper, as_row, optional_columns
from gandata._sources.intake import new_field
from gandata._sources.intake.base import Intake
from gandata._sources.source import Unused
from gandata._sources.tables.exclusion import Excluded
from gandata._sources.values import Undecided
from gandata._storage.audience import Audience
from gandata._storage.location import Location
from gandata._write.gate import fill_in

_PLAIN = (type(None), str, int, float, np.number, np.bool_)


@dataclass(frozen=True)
class Upstream:
    """What a `Read` knows of its source, and plain dicts can't carry."""

    schema: Schema = field(default_factory=dict)
    size: int = 0
    is_files: bool = False
    excluded: Excluded = field(default_factory=lambda: Excluded({}))
    declared: frozenset[str] = frozenset()
    originals: tuple[Location, ...] = ()  # what the dataset may not be more readable than
    audience: Audience = field(default_factory=Audience)


def as_dicts(
    found: Found, root: Location, conversion: Conversion
) -> Iterator[dict[str, Any] | None]:
    """It gives None for each example that is skipped."""
    pass_on(found.said)
    conversion.settings.check(found.schema)
    intakes = {name: conversion.settings.intake(name, f) for name, f in found.schema.items()}
    for item in with_files_read(root, (i for i in found.items if not isinstance(i, Unused))):
        values = None
        try:
            if isinstance(item, Reject):
                if not conversion.excluded.mentioning(item.key):
                    raise BadImage(item.reason, item.advice)
            elif not conversion.excluded.naming(item):
                values = _as_dict(item, intakes)
        except BadImage as reason:
            if conversion.options.on_error != "skip":
                other = f" or add {advised([reason.advice])}," if reason.advice else ""
                advice = f"Fix it,{other} or add {flags(on_error='skip')}."
                raise DatasetError(f"{item.key}: {reason}. {advice}") from None
        yield values


def _as_dict(example: Example, intakes: dict[str, Intake]) -> dict[str, Any]:
    values = {"key": example.key, "split": example.split}
    fill_in(example.fields, intakes)
    for name, value in example.fields.items():
        try:
            with strict_pillow():
                values[name] = intakes[name].public(value) if name in intakes else value
        except BadImage as reason:
            raise reason.about(name) from None
    return values


def from_dicts(upstream: Upstream, job: Regrouping, items: Iterable[Any]) -> Iterator[Found]:
    """Classes stay names, since a user's step may have added some."""
    options = job.conversion.options
    shaped = (_shaped(item, upstream.schema, job.conversion, job.root) for item in items)
    # A findings table may name the split that `holdout` gives, which `Read` could not know.
    kept = (
        (described, example)
        for described, example in shaped
        if not (options.holdout and upstream.excluded.mentioning(example.key))
        or not upstream.excluded.naming(example, split_of(example, job.root, options.holdout))
    )
    for (schema, blank), group in itertools.groupby(kept, lambda pair: pair[0]):
        yield Found(schema, [example for _, example in group], blank=blank)


def _shaped(
    item: Any, known: Schema, conversion: Conversion, root: Location
) -> tuple[tuple[Schema, frozenset[str]], Example]:
    """The schema that one dict suggests, the fields for which it has None, and its example."""
    if not isinstance(item, Mapping) or (row := as_row(item)).get("key") is None:
        raise UsageError(f"Write takes dicts that have a key, and got {str(item)[:80]}.")
    options, hints = conversion.options, unlisted(known)
    if known.get("label") == ClassField():
        del hints["label"]
    named = dict.fromkeys([*options.named_columns, *optional_columns(options)])
    seen = {column: [] if value is None else [value] for column, value in (named | row).items()}
    shaper = Shaper.of(seen, hints, options, conversion.settings, root)
    example, blank = shaper.example(row, "train", None), set()
    schema = {name: known[name] if f == hints.get(name) else f for name, f in shaper.schema.items()}
    for name, column in shaper.columns.items():
        is_guessed = name != "image" and name not in options.kinds and column not in hints
        if is_guessed and row.get(column) is None:
            blank.add(name)
        if (
            is_guessed
            and (column in row or name in options.defaults)
            and isinstance(row.get(column), _PLAIN)
        ):
            example.fields[name] = Undecided(
                row.get(column), schema[name].kind, example.fields[name]
            )
    halves = {name: new_field(name, options.kinds.get(name, "image")) for name in options.halves}
    return ({**schema, **halves, **schema}, frozenset(blank)), example
