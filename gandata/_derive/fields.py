"""The new fields, as the function's first values show them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gandata._base.console import some
from gandata._base.errors import UsageError
from gandata._derive import numbers
from gandata._derive.derivation import Derivation
from gandata._derive.returned import Values, failure
from gandata._format.kinds import KINDS, ArrayField, Field, ImageField, NumberField
from gandata._images.errors import BadImage
from gandata._sources.intake import default_kind, new_field
from gandata._sources.intake.texts import are_sentences

MULTI_HOT = (
    "its rows look one-hot or multi-hot, and tags are names or ids. "
    "Return those, or keep the rows with the kind array"
)
_MOST_HELD = 2048  # examples


class FirstValues:
    """An empty value, as for a photo with no boxes, doesn't show its type. So it waits for more."""

    def __init__(self, derivation: Derivation) -> None:
        self._derivation, self._names, self._keys = derivation, list[str](), list[str]()
        self._columns: dict[str, list[Any]] = {}
        self._empty: dict[str, Any] = {}  # the first value of each field that has had no other

    def add(self, rows: Sequence[Values], keys: Sequence[str]) -> None:
        if not self._keys:
            self._names, self._empty = list(rows[0]), dict(rows[0])
        self._keys += keys
        for name in list(self._empty):
            if shown := [row[name] for row in rows if not _is_empty(row.get(name))]:
                self._columns[name] = shown
                del self._empty[name]

    @property
    def are_enough(self) -> bool:
        return bool(self._keys) and (not self._empty or len(self._keys) >= _MOST_HELD)

    def fields(self) -> dict[str, Field]:
        """Classes and tags have no names yet."""
        if unknown := sorted(self._derivation.kinds.keys() - self._names):
            returned = some(self._names)
            raise UsageError(f"kinds names {unknown[0]}, and the function returned {returned}.")
        fields = {}
        for name in self._names:
            try:
                fields[name] = self._field(name, self._columns.get(name) or [self._empty[name]])
            except BadImage as reason:
                raise failure(f"returned a bad value for {name}: {reason}", self._keys) from None
        return fields

    def _field(self, name: str, values: list[Any]) -> Field:
        in_buckets = bool(self._derivation.output.buckets)
        kind = self._derivation.kinds.get(name) or _usual_kind(name, values, in_buckets)
        if issubclass(KINDS[kind], ImageField):
            raise failure(f"returned pictures for {name}, and derive stores none", self._keys)
        if kind == "tags" and _are_hot(values):
            raise BadImage(MULTI_HOT)
        if issubclass(KINDS[kind], ArrayField):
            return _array_field(kind, values)
        if kind == "number" and isinstance(values[0], (list, np.ndarray)) and np.ndim(values[0]):
            return NumberField(tuple(map(str, range(numbers.as_array(values[0]).size))))
        return new_field(name, kind)


def _is_empty(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not value.size
    return value is None or (isinstance(value, list) and all(map(_is_empty, value)))


def _usual_kind(name: str, values: list[Any], in_buckets: bool) -> str:
    first = values[0]
    is_numpys = isinstance(first, (np.ndarray, np.generic)) and not isinstance(first, (str, bytes))
    kind = ("array" if first.ndim else "number") if is_numpys else default_kind(first)
    if name == "label":
        is_class = kind == "text" or isinstance(first, (int, np.integer))
        return "class" if is_class else kind if kind == "tags" else "number"
    if kind == "number" and first is not None:
        # A number is float32. Any other type is kept by an array without an axis.
        if is_numpys:
            return kind if first.dtype == np.float32 else "array"
        plain = [value for value in values if isinstance(value, (int, float))]
        return kind if numbers.fits(numbers.as_array(plain), "float32") else "array"
    if kind == "tags":
        lists = (value for value in values if isinstance(value, (list, tuple)))
        return "texts" if are_sentences([str(tag) for tags in lists for tag in tags]) else kind
    return "ragged" if kind == "array" and in_buckets and numbers.as_array(first).ndim > 1 else kind


def _are_hot(rows: list[Any]) -> bool:
    """Rows of two zeros and ones could be ids, but then each example would have both tags."""
    are_pairs = (isinstance(row, (list, np.ndarray)) and np.shape(row) == (2,) for row in rows)
    is_table = len(rows) > 1 or isinstance(rows[0], np.ndarray)
    return is_table and all(are_pairs) and all({*row} == {0, 1} for row in rows)


def _array_field(kind: str, values: list[Any]) -> Field:
    shape, dtype = numbers.as_array(values[0]).shape, numbers.usual_dtype(values)
    if kind == "ragged":
        return KINDS[kind]((), (None,) * len(shape), dtype)
    if kind == "sequence" and not shape:
        raise BadImage("it is one number, and a sequence has at least one axis")
    if 0 in shape[kind == "sequence" :]:
        raise BadImage("it is empty, which only the kinds sequence and ragged allow")
    if not shape and dtype == "float32" and numbers.is_pythons(values[0]):
        dtype = "float64"  # whoever asks for an array in place of a number wants no rounding
    return KINDS[kind]((), (None, *shape[1:]) if kind == "sequence" else shape, dtype)
