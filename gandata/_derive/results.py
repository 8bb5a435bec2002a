"""Each example's way from the function's values through the gate, and back from a record."""

import json
import struct
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gandata._base.console import some
from gandata._base.errors import UsageError
from gandata._base.wording import Advice
from gandata._derive import numbers
from gandata._derive.derivation import Derivation
from gandata._derive.fields import MULTI_HOT
from gandata._derive.inputs import Original
from gandata._derive.returned import Values
from gandata._format.kinds import ArrayField, Field, ImageField, TextField
from gandata._format.schema import Example, Schema
from gandata._images.errors import BadImage
from gandata._images.render import Rendered, Rendering
from gandata._sources.intake import intake
from gandata._sources.settings import Settings
from gandata._sources.source import NOWHERE
from gandata._sources.values import Missing
from gandata._write.chunks import Encoded
from gandata._write.gate import Gate

DIGEST = "inputs/function"  # in a file of rows


def checked(value: Any, field: Field) -> Any:
    """An array, if the field holds numbers, and else a prepared value. Raises `BadImage`."""
    is_text = isinstance(value, (str, bytes, Mapping)) or value is None
    if field.kind == "text" and not is_text:
        raise BadImage(f"{repr(value)[:60]} is not text, as the others are")
    if isinstance(field, ArrayField) or field.kind == "number":
        if is_text:
            raise BadImage(f"{repr(value)[:60]} does not fit the kind {field.kind}")
        if field.kind == "number":
            return numbers.as_number(value)
        if not (array := numbers.as_elements(value, field.dtype)).size and field.kind == "array":
            raise BadImage("it is empty, and the others are not", Advice("kinds", "sequence"))
        return array
    if field.has_classes:
        _check_classes(value)
        field = replace(field, names=())  # the gate gives the ids
    return _sound(intake(field).prepared(value))


def _check_classes(value: Any) -> None:
    items = value if isinstance(value, list) else np.ravel(value).tolist()
    ids = [item for item in items if not (item is None or isinstance(item, (str, bytes)))]
    array = numbers.as_array(ids)  # which refuses NaN
    is_binary = len(ids) > 1 and np.isin(array, (0, 1)).all()
    if is_binary and (array.dtype.kind not in "iu" or len(np.unique(array)) < len(ids)):
        raise BadImage(MULTI_HOT)


def _sound(prepared: Any) -> Any:
    if isinstance(prepared, Missing):
        raise BadImage(prepared.reason)
    return prepared


class Encoder:
    """From an example's new values to its record.

    Until all shards are done, the names of classes and tags are not known. So a field that has
    none yet is stored as JSON text, and its shard is written again at the end.
    """

    def __init__(self, derivation: Derivation, fields: Schema) -> None:
        for name in sorted(fields.keys() & derivation.kept.keys()):
            raise UsageError(f"The function returns {name}, which keep names too. Rename one.")
        self.fields = fields
        self.seen: dict[str, set[Any]] = {
            name: set() for name in fields if is_unnamed(fields[name])
        }
        self._kept = {name: intake(field) for name, field in derivation.kept.items()}
        schema = derivation.kept | as_stored(fields)
        channels = schema["image"].shape[2] if "image" in schema else 3
        named = frozenset(name for name, field in fields.items() if field.has_classes)
        self.gate = Gate(
            schema,
            Rendering(None, "crop", channels or 3, "auto"),
            {},
            Settings(asked_for=frozenset(schema)),
            named - self.seen.keys(),
        )

    def encoded(self, original: Original, values: Values) -> Encoded:
        """Raises `BadImage` if the values don't fit the fields."""
        if values.keys() != self.fields.keys():
            raise BadImage(
                f"it has the fields {some(sorted(values), 9)}, not {some(sorted(self.fields), 9)}"
            )
        fields = {name: self._prepared(name, value) for name, value in values.items()}
        fields |= {name: self._as_kept(name, stored) for name, stored in original.kept.items()}
        result = Encoded()
        record = self.gate.record(Example(original.key, "", fields), NOWHERE, result.notes)
        result.add(original.key, record, {DIGEST: struct.unpack("<4I", original.digest)})
        return result

    def _prepared(self, name: str, value: Any) -> Any:
        field = self.fields[name]
        try:
            prepared = checked(value, field)
            if isinstance(field, ArrayField):
                return numbers.as_file(prepared)
            if field.kind == "number":
                return _sound(intake(field).prepared(prepared))
        except BadImage as reason:
            raise reason.about(name) from None
        if name not in self.seen:
            return prepared
        self.seen[name].update(prepared if isinstance(prepared, tuple) else [prepared])
        return json.dumps(prepared)

    def _as_kept(self, name: str, stored: Any) -> Any:
        if not isinstance(field := self._kept[name].field, ImageField):
            return self._kept[name].of_stored(stored)
        return Rendered.of(bytes(stored), field)


def is_unnamed(field: Field) -> bool:
    return field.has_classes and not field.names


def as_stored(fields: Schema) -> dict[str, Field]:
    return {name: TextField() if is_unnamed(field) else field for name, field in fields.items()}


def as_returned(stored: Values, fields: Schema) -> Values:
    """An example's stored values, as the function could have returned them."""
    values = {}
    for name, field in fields.items():
        if is_unnamed(field):
            values[name] = json.loads(stored[name])
        elif field.has_classes:
            ids = np.flatnonzero(stored[name]).tolist() if field.kind == "tags" else [stored[name]]
            given = [n if n < 0 or field.names[n] == str(n) else field.names[n] for n in ids]
            values[name] = given if field.kind == "tags" else given[0]
        else:
            values[name] = field.decode(stored[name])
    return values
