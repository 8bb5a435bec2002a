"""Calling the function on examples whose values are known, to tell whether it is the same one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gandata._derive.comparison import are_close, without_padding
from gandata._derive.derivation import Span
from gandata._derive.results import checked
from gandata._derive.returned import Values
from gandata._format.kinds import ArrayField, Field
from gandata._format.schema import Schema
from gandata._images.errors import BadImage
from gandata._sources.intake import intake

Recompute = Callable[[Span, list[int]], dict[int, Values]]

_REPEATS = 4  # calls that give the same values, before a function is taken not to sample


class Known(NamedTuple):
    """Some of a shard's examples, with the values that another run or host got for them."""

    span: Span
    rows: list[int]
    keys: list[str]
    values: list[Values]


def difference(
    known: Sequence[Known], fields: Schema, recompute: Recompute, may_sample: bool = False
) -> str | None:
    """What the function now gives otherwise, in words.

    With `may_sample`, a field is passed over if the function's own calls disagree about it.
    """

    def again() -> list[Values]:
        found = ((recompute(part.span, part.rows), part.rows) for part in known)
        return [values[row] for values, rows in found for row in rows]

    old, new = [values for part in known for values in part.values], again()
    places = [(part.span, row) for part in known for row in part.rows]
    keys = [key for part in known for key in part.keys]
    if names := sorted(fields.keys() ^ new[0].keys()) if new else []:
        return f"the field {names[0]}"
    alone: dict[int, Values] = {}

    def by_itself(n: int) -> Values:
        if n not in alone:
            [alone[n]] = recompute(places[n][0], [places[n][1]]).values()
        return alone[n]

    changed = {
        name: place
        for name, field in sorted(fields.items())
        if (place := _first_change(name, field, old, new, by_itself)) is not None
    }
    for _ in range(_REPEATS * may_sample):
        if changed:
            repeat = again()
            changed = {
                name: place
                for name, place in changed.items()
                if _first_change(name, fields[name], new, repeat, new.__getitem__) is None
            }
    return next((f"{name} of {keys[place]}" for name, place in changed.items()), None)


def _first_change(
    name: str,
    field: Field,
    old: list[Values],
    new: list[Values],
    by_itself: Callable[[int], Values],
) -> int | None:
    """The place of an example that differs, if the field does."""

    def comparable(values: Values) -> Any:
        try:
            value = checked(values.get(name), field)
        except BadImage as reason:
            return str(reason)
        if field.has_classes:
            return set(map(str, value)) if field.kind == "tags" else str(value)
        if field.dtype == "str":
            return intake(field).public(value)
        return np.ravel(value) if field.kind == "number" else value

    before, now = list(map(comparable, old)), list(map(comparable, new))
    pairs = enumerate(zip(before, now, strict=True))
    first = next((n for n, (a, b) in pairs if not _is_identical(a, b)), None)
    if first is None or not all(isinstance(value, np.ndarray) for value in (*before, *now)):
        return first
    resized = [n for n, value in enumerate(now) if value.shape != before[n].shape and value.size]
    if resized and isinstance(field, ArrayField):
        # A function that pads to its batch's longest example gives another shape for one alone.
        if all(np.shape(comparable(by_itself(n))) == now[n].shape for n in range(len(now))):
            return resized[0]
        for n in resized:
            now[n] = np.asarray(comparable(by_itself(n)))
            if (part := without_padding(before[n], now[n])) is None:
                return n
            before[n] = part
    return None if are_close(before, now) else first


def _is_identical(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a.dtype == b.dtype and np.array_equal(a, b)
    return type(a) is type(b) and bool(a == b)
