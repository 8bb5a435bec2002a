"""An example, and the schema that says what its fields are."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from gandata._base.errors import DatasetError, UsageError
from gandata._base.wording import flag
from gandata._format import records
from gandata._format.kinds import Field, ImageField, TextField

Schema = Mapping[str, Field]
Columns = dict[str, list[Any]]  # each field's stored values

FIELD_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_KEY = TextField()
_LARGE = 16 << 10  # bytes, from which on copying an image takes longer than finding it


class Mismatch(DatasetError):
    """A record's field, whose name is the argument, is not what the manifest describes."""

    @property
    def problem(self) -> str:
        return f"its field {self.args[0]} is not what the manifest says"

    def __str__(self) -> str:
        return (
            f"A record does not match the dataset: {self.problem}. Restore gandata.json if it "
            f"was edited, or else convert again with {flag('overwrite', True)}."
        )


class Example(NamedTuple):
    """The same type from the source to the record, and back. Only its fields' values change.

    A source gives the values of `_sources/values.py`. The gate turns those into stored values,
    which the schema's fields can decode.
    """

    key: str
    split: str
    fields: dict[str, Any]


def pictures_of(schema: Schema) -> dict[str, ImageField]:
    return {name: field for name, field in schema.items() if isinstance(field, ImageField)}


def unlisted(schema: Schema) -> dict[str, Field]:
    """The schema without its lists of classes and tags, which can be long."""
    return {name: replace(f, names=()) if f.has_classes else f for name, f in schema.items()}


def cells(schema: Schema) -> dict[str, int]:
    """For each picture, how many of its pixels lie along one cell of the grid that all share.

    Crops and shifts that follow this grid keep pictures of different scales exactly aligned.
    """
    scales = {name: field.scale for name, field in pictures_of(schema).items()}
    finest = math.lcm(*(below for _, below in scales.values()))
    return {name: finest * above // below for name, (above, below) in scales.items()}


def in_cells(what: str, sides: Sequence[int], cell: int) -> tuple[int, ...]:
    """Lengths in pixels of `image`, as whole cells."""
    if any(side % cell for side in sides):
        raise UsageError(
            f"{what} must be a multiple of {cell}, since one of the pictures is "
            f"{cell} times smaller than the image, and must stay aligned with it."
        )
    return tuple(side // cell for side in sides)


def select(schema: Schema, names: Iterable[str] | None) -> dict[str, Field]:
    """The fields that a reader's `fields` argument asks for. It may name `key`."""
    if names is None:
        return dict(schema)
    known = {**schema, "key": _KEY}
    names = [names] if isinstance(names, str) else list(names)
    if not names or not all(isinstance(name, str) and name in known for name in names):
        raise UsageError(f"fields must name some of {', '.join(known)}, not {names!r}.")
    return {name: known[name] for name in names}


def in_record_order(names: Iterable[str]) -> tuple[str, ...]:
    """The order of a record's features, which is the same in every release."""
    return _in_record_order(tuple(names))


@lru_cache(maxsize=256)
def _in_record_order(names: tuple[str, ...]) -> tuple[str, ...]:
    first = {"image": 0, "key": 1, "label": 2}
    return tuple(sorted(names, key=lambda name: (first.get(name, 3), name)))


def to_payload(key: str, fields: Mapping[str, Any], schema: Schema) -> bytes:
    """The reverse of `from_payload`."""
    features: dict[str, Any] = {}
    for name in in_record_order([*schema, "key"]):
        features |= (
            {name: key.encode()} if name == "key" else schema[name].features(fields[name], name)
        )
    return records.encode_example(features)


def from_payload(payload: bytes, split: str, schema: Schema) -> Example:
    """The stored values of the schema's fields. Raises `Mismatch` unless they fit it."""
    features, fields = records.decode_example(payload), {}
    for name, field in (("key", _KEY), *schema.items()):
        try:
            fields[name] = field.stored(features, name)
        except (KeyError, ValueError, TypeError):
            raise Mismatch(name) from None
        if not field.fits(fields[name]):
            raise Mismatch(name)
    key = fields["key"] if "key" in schema else fields.pop("key")
    return Example(key.decode(), split, fields)


def columns_of(payloads: Sequence[bytes], schema: Schema, whole: Schema) -> Columns:
    """`from_payload` for many records, which have the `whole` schema.

    A large raw `image` stays a view of its record.
    """
    is_large = bool(payloads) and len(payloads[0]) >= _LARGE
    images: Sequence[Any] = ()
    columns = Columns()
    if is_large and isinstance(image := whole.get("image"), ImageField):
        images, payloads = zip(*map(records.split_image, payloads), strict=True)
        is_viewed = image.encoding == "raw" or "image" not in schema
        images = images if is_viewed else list(map(bytes, images))
    # Texts vary in number, and a list of many tags takes longer to divide than to parse.
    is_alike = all(field.kind not in ("texts", "tags") for field in whole.values())
    if is_alike and len(payloads) > 4 and len(payloads[0]) < _LARGE:
        examples = records.decode_alike(payloads)
    else:
        examples = list(map(records.decode_example, payloads))
    for example, stored in zip(examples, images, strict=False):
        example["image"] = (stored,)
    for name, field in schema.items():
        try:
            columns[name] = list(map(field.stored, examples, itertools.repeat(name)))
        except (KeyError, ValueError, TypeError):
            raise Mismatch(name) from None
        if not all(map(field.fits, columns[name])):
            raise Mismatch(name)
    return columns


def check_sides(fields: Mapping[str, Any], schema: Schema) -> None:
    """Raises `Mismatch` unless the stored pictures have the schema's sides and scales."""
    grid, in_grid = cells(schema), set()
    for name, field in pictures_of(schema).items():
        sides = field.sides_of(fields[name])
        in_grid.add(tuple(side / grid[name] for side in sides))
        if len(in_grid) > 1 or any(
            s not in (None, n) for s, n in zip(field.shape, sides, strict=False)
        ):
            raise Mismatch(name)
