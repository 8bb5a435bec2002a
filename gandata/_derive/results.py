"""What the function returns: its fields' kinds, and each example's way through the gate."""

import json
import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from gandata._base.console import some, warn
from gandata._base.errors import DatasetError, UsageError
from gandata._base.wording import flags
from gandata._derive.derivation import Derivation
from gandata._derive.inputs import Original
from gandata._format.kinds import (
    KINDS,
    ArrayField,
    Field,
    ImageField,
    NumberField,
    TextField,
    dtype_of,
)
from gandata._format.schema import FIELD_NAME, Example, Schema
from gandata._images.errors import BadImage
from gandata._images.render import Rendered, Rendering
from gandata._sources.files.array_files import as_numpy
from gandata._sources.intake import default_kind, intake, new_field
from gandata._sources.intake.texts import is_sentence
from gandata._sources.settings import Settings
from gandata._sources.source import NOWHERE
from gandata._sources.values import Missing
from gandata._write.chunks import Encoded
from gandata._write.gate import Gate

DIGEST = "inputs/function"  # in a file of rows
Values = dict[str, Any]  # one example's, by field

_RESERVED = ("key", "split", "mask", "z", "image")
# How far apart, relative to their size, the same values may be after arithmetic in this type.
_ROUNDING = {"bfloat16": 3e-2, "float16": 5e-3, "float32": 1e-3}


def rows_of(result: Any, keys: Sequence[str]) -> list[Values]:
    """Each example's values, copied, since the function may use its memory again."""
    if not isinstance(result, Mapping) or not result:
        found = "an empty dict" if isinstance(result, Mapping) else f"a {type(result).__name__}"
        raise failure(f"must return a dict with the new fields, and returned {found}", keys)
    columns = {}
    for name, values in result.items():
        if not isinstance(name, str) or not FIELD_NAME.fullmatch(name) or name in _RESERVED:
            rule = f"letters, digits and _, and not {', '.join(_RESERVED)}"
            raise failure(f"returned a field named {name!r}. A name is {rule}", keys)
        values = _plain(values)
        is_column = isinstance(values, (list, tuple)) or np.ndim(values)
        if not is_column or len(values) != len(keys):
            found = f"{len(values):,} values" if is_column else "a single value"
            raise failure(
                f"returned {found} for {name}, and the batch has {len(keys)} examples", keys
            )
        columns[name] = values if isinstance(values, np.ndarray) else list(map(_plain, values))
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, (Image.Image, np.generic)) or not hasattr(value, "__array__"):
        return value
    array = np.array(as_numpy(value) if hasattr(value, "detach") else value)
    return array.tolist() if array.dtype.kind in "OSU" else array


def failure(problem: str, keys: Sequence[str]) -> DatasetError:
    return DatasetError(
        f"The function {problem}. The keys were: {some(list(keys), 8)}\nFinished shards are kept."
    )


def fields_of(
    derivation: Derivation, rows: Sequence[Values], keys: Sequence[str]
) -> dict[str, Field]:
    """The new fields that the first results show. Classes and tags have no names yet."""
    if unknown := sorted(derivation.kinds.keys() - rows[0].keys()):
        raise UsageError(f"kinds names {unknown[0]}, and the function returned {some([*rows[0]])}.")
    fields = {}
    for name in rows[0]:
        values = [row[name] for row in rows]
        shown = next(
            (v for v in values if v is not None and not (isinstance(v, list) and not v)), values[0]
        )
        kind = derivation.kinds.get(name) or _usual_kind(
            name, shown, bool(derivation.output.buckets)
        )
        if issubclass(KINDS[kind], ImageField):
            raise failure(f"returned pictures for {name}, and derive stores none", keys)
        columns = (
            list(map(str, range(np.size(shown)))) if kind == "number" and np.ndim(shown) else ()
        )
        field = NumberField(tuple(columns)) if columns else new_field(name, kind)
        if (taken := intake(field)).is_measured:
            try:
                field = taken.measured(_sound(taken.prepared(shown))) or field
            except BadImage as reason:
                raise failure(f"returned a bad value for {name}: {reason}", keys) from None
        fields[name] = field
    return fields


def _usual_kind(name: str, value: Any, in_buckets: bool) -> str:
    is_array = isinstance(value, np.ndarray) and value.ndim
    kind = "array" if is_array else default_kind(value)
    if name == "label":
        is_class = kind == "text" or isinstance(value, (int, np.integer))
        return "class" if is_class else kind if kind == "tags" else "number"
    if kind == "tags" and any(is_sentence(str(tag)) for tag in value):
        fix = flags(kinds={name: "texts"})
        warn(f"{name} holds sentences, and becomes tags. For captions, add {fix}.")
    return "ragged" if kind == "array" and in_buckets and np.ndim(value) > 1 else kind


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
        self._intakes = {name: intake(field) for name, field in fields.items()}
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
            holds_numbers = isinstance(field, ArrayField) or field.kind == "number"
            is_text = isinstance(value, (str, bytes, Mapping)) or value is None
            if field.kind == "text" and not is_text:
                raise BadImage(f"{repr(value)[:60]} is not text, as the others are")
            if holds_numbers and is_text:
                raise BadImage(f"{repr(value)[:60]} does not fit the kind {field.kind}")
            if holds_numbers and not _is_finite(value):
                raise BadImage("it holds NaN or infinity, as a model in half precision may give")
            if field.has_classes and field.names:  # the gate gives the ids
                return intake(replace(field, names=())).prepared(value)
            prepared = _sound(self._intakes[name].prepared(value))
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


def _is_finite(value: Any) -> bool:
    try:
        return bool(np.isfinite(value).all())
    except (TypeError, ValueError):
        return True  # it is no array of numbers, which the gate reports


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


def are_same(old: Sequence[Any], new: Sequence[Any], field: Field) -> bool:
    """Whether some examples' values of a field are no further apart than rounding puts them."""
    taken = intake(replace(field, names=()) if field.has_classes else field)
    try:
        before, now = ([taken.public(_sound(taken.prepared(v))) for v in run] for run in (old, new))
    except BadImage:
        return False
    if field.kind == "tags":
        return [set(map(str, tags)) for tags in before] == [set(map(str, tags)) for tags in now]
    if field.dtype == "str" or field.has_classes:
        return before == now
    pairs = zip(before, now, strict=True)
    if any(a.shape != b.shape or (a.size and a.dtype != b.dtype) for a, b in pairs):
        return False
    exact, other = (np.concatenate([v.astype(float).ravel() for v in run]) for run in (before, now))
    allowed = _rounding(np.append(exact, other), field.dtype) * np.linalg.norm(exact)
    return bool(np.linalg.norm(other - exact) <= allowed)


def _rounding(values: Any, dtype: str) -> float:
    if dtype in ("bfloat16", "float16"):
        return _ROUNDING[dtype]
    if np.dtype(dtype).kind != "f":
        return 0
    # A model in half precision may give float32 values, which its own type then holds exactly.
    with np.errstate(over="ignore"):
        fits = [kind for kind in _ROUNDING if (values.astype(dtype_of(kind)) == values).all()]
    return _ROUNDING[fits[0] if fits and (values * 4 % 1).any() else "float32"]
