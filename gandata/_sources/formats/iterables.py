"""Any Python iterable of examples, read once. Other libraries' datasets go by duck typing."""

import itertools
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from gandata._console import some
from gandata._errors import DatasetError, UsageError
from gandata._format.kinds import UNLABELLED, ClassField, Field, TagsField
from gandata._format.manifest import SPLIT_NAME
from gandata._format.schema import Example, Missing, Schema
from gandata._images import color, sniff
from gandata._options import Options, check_field_name
from gandata._sources.arrays.rows import row_key
from gandata._sources.files import names
from gandata._sources.files.tree import File
from gandata._sources.source import Source
from gandata._sources.values import (
    FILE_KINDS,
    ClassName,
    as_numpy,
    default_kind,
    new_field,
    prepared,
)
from gandata._storage.location import Location, normalize

_LOOKAHEAD = 64  # examples that may be needed to see a value of every field


def is_iterable(source: Any) -> bool:
    """Whether it gives examples one by one. Arrays, and lists of alike ones, are read whole."""
    if isinstance(source, Mapping):
        return (
            any(map(is_iterable, source.values()))
            and not {"x", "y", "images", "labels"} & source.keys()
        )
    if isinstance(source, tuple):
        return len(source) == 2 and not isinstance(source[0], tuple) and is_iterable(source[0])
    if isinstance(source, list):
        shapes = {
            np.shape(i) if isinstance(i, list) or hasattr(i, "shape") else getattr(i, "size", None)
            for i in source
        }
        is_pair = (
            len(source) == 2 and getattr(source[0], "ndim", 0) > 3
        )  # meant as (images, labels)
        return None in shapes or (len(shapes) > 1 and not is_pair)
    if hasattr(source, "itertuples"):  # a DataFrame of numbers holds flat rows of pixels
        return any(dtype.kind not in "buif" for dtype in source.dtypes)
    return not hasattr(source, "__array__") and (
        hasattr(source, "__iter__") or hasattr(source, "__getitem__")
    )


def read(source: Any, root: Location, options: Options) -> Source:
    options.refuse("an iterable", "labels")
    by_split = source if isinstance(source, Mapping) else {"train": source}
    known: dict[str, Field] = {}
    for part in by_split.values():
        for name, field in _declared(part).items():
            if known.setdefault(name, field) != field:
                raise DatasetError(
                    f"The splits list different classes for {name}. Convert them apart."
                )
    rows = (
        (split, n, as_row(item))
        for split, part in by_split.items()
        for n, item in enumerate(_items(part))
    )
    first = list(itertools.islice(rows, _LOOKAHEAD))
    if not first:
        raise DatasetError("The source is empty.")
    seen = {c: next((r[c] for *_, r in first if r.get(c) is not None), None) for c in first[0][2]}
    shaper = Shaper.of(seen, known, options, root)
    examples = (
        shaper.example(row, str(split), n) for split, n, row in itertools.chain(first, rows)
    )
    return Source("examples", examples, dict(shaper.schema), root)


def _declared(part: Any) -> dict[str, Field]:
    """The class names in Hugging Face's features, or in those of a TFDS data source."""
    features = getattr(getattr(part, "dataset_info", part), "features", None)
    found: dict[str, Field] = {}
    for name, feature in (
        features.items() if features is not None and hasattr(features, "items") else ()
    ):
        inner = getattr(feature, "feature", feature)
        if listed := getattr(inner, "names", None):
            found[name] = (ClassField if inner is feature else TagsField)(
                tuple(map(names.clean, listed))
            )
    return found


def _items(part: Any) -> Iterable[Any]:
    if isinstance(part, tuple):
        if all(hasattr(column, "__len__") for column in part) and len(part[0]) != len(part[1]):
            raise DatasetError(
                f"The source has {len(part[0]):,} images and {len(part[1]):,} labels."
            )
        return zip(*part, strict=True)
    if hasattr(part, "as_numpy_iterator"):
        return cast(Iterable[Any], part.as_numpy_iterator())
    if hasattr(part, "itertuples"):
        plain = part.astype(object).where(part.notna(), None)
        return (dict(zip(part.columns, row, strict=True)) for row in plain.itertuples(index=False))
    for name, feature in (part.features or {}).items() if hasattr(part, "cast_column") else ():
        if type(feature).__name__ == "Image":  # the files' own bytes are smaller than their pixels
            part = part.cast_column(name, type(feature)(decode=False))
    return cast(Iterable[Any], part)


def as_row(item: Any) -> dict[str, Any]:
    """An example as a flat dict."""
    if not isinstance(item, Mapping):
        is_pair = isinstance(item, (tuple, list)) and len(item) == 2
        return as_row({"image": item[0], "label": item[1]} if is_pair else {"image": item})
    row = {}
    for name, value in item.items():
        if isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:  # Hugging Face's image
            row[str(name)] = value["bytes"] or (value["path"] and Path(value["path"]))
        elif isinstance(value, Mapping):
            row |= {f"{name}/{inner}": found for inner, found in as_row(value).items()}
        else:
            row[str(name)] = as_numpy(value)
    return row


@dataclass(frozen=True)
class Shaper:
    """Turns rows into examples of one schema."""

    schema: dict[str, Field]
    columns: dict[str, str]  # by field
    keeps_all: bool
    root: Location
    pixel_range: tuple[float, float] | None

    @classmethod
    def of(cls, row: dict[str, Any], known: Schema, options: Options, root: Location) -> "Shaper":
        """The fields follow from one row, from those `known` by column, and from the options."""
        rest = [column for column in row if column not in ("key", "split")]
        pictures = [
            c
            for c in rest
            if c not in options.columns.values()
            and (
                default_kind(row[c]) == "image"
                or (isinstance(row[c], str) and names.extension(row[c]) in sniff.EXTENSIONS)
            )
        ]
        image = options.file_column or (
            "image" if "image" in row or len(pictures) != 1 else pictures[0]
        )
        label = options.label_column[0] if options.label_column else "label"
        if options.label_column[1:]:
            raise UsageError(
                "An iterable's label is one value. For a vector, make it a list or an array."
            )
        columns = {"image": image} | (
            {"label": label} if options.label_column or label in row else {}
        )
        keeps_all = not (options.columns or options.file_column or options.label_column)
        others = {re.sub(r"\W", "_", c): c for c in rest if c not in columns.values()}
        columns |= others if keeps_all else options.columns
        schema = {}
        for name, column in columns.items():
            if column not in row:
                raise UsageError(
                    f"The examples have no {column!r}, only {some(list(row), 20)}. "
                    f"Say which to use with fields={{{name!r}: ...}}."
                )
            schema[check_field_name(name)] = _field(
                name, row[column], known.get(column), options.kinds.get(name)
            )
        return cls(schema, columns, keeps_all, root, options.pixel_range)

    def example(self, row: dict[str, Any], split: str, position: int | None) -> Example:
        split, key, image = (
            _text(row.get("split") or split),
            row.get("key"),
            row.get(self.columns["image"]),
        )
        if not SPLIT_NAME.fullmatch(split):
            raise UsageError(f"{split!r} can't name a split: use letters, digits, _ and -.")
        if key is None:
            key = (
                os.fspath(image)
                if isinstance(image, (str, os.PathLike))
                else row_key(split, position or 0)
            )
        fields = {
            name: self._value(field, row, self.columns[name]) for name, field in self.schema.items()
        }
        if self.keeps_all and (
            extra := sorted(row.keys() - {"key", "split", *self.columns.values()})
        ):
            fields["image"] = Missing(f"it has {some(extra)}, which the first example lacks")
        for name, value in fields.items() if position is not None else ():
            if isinstance(value, Missing):
                fields[name] = Missing(f"{value.reason} (example {position:,})")
        return Example(_text(key), split, fields)

    def _value(self, field: Field, row: dict[str, Any], column: str) -> Any:
        if column not in row:
            return (
                UNLABELLED
                if column == "label" and field.kind == "class"
                else Missing("it is missing")
            )
        value = row[column]
        if (
            self.pixel_range
            and field.kind == "image"
            and isinstance(value, np.ndarray)
            and value.dtype != np.uint8
        ):
            value = color.scaled(value, *self.pixel_range)
        if (
            isinstance(value, bytes)
            and field.kind == "image"
            and names.extension(value[-8:].decode("latin-1")) in sniff.EXTENSIONS
            and not sniff.is_image(value)
        ):
            value = os.fsdecode(value)  # tf.data gives a path as bytes
        if isinstance(value, os.PathLike) or (
            isinstance(value, str) and value and field.kind in FILE_KINDS
        ):
            file = (self.root + normalize(value)).absolute()
            stamp = file.stamp()
            return (
                File(file.path, file.path, *stamp)
                if stamp
                else Missing(f"there is no file {value}")
            )
        if field.kind == "class" and field.names and isinstance(value, str):
            with suppress(KeyError):
                return field.encode(prepared(field, value))
            return Missing(f"{value!r} is not one of the classes")
        return prepared(field, value)


def _text(value: Any) -> str:
    return names.clean(os.fsdecode(value) if isinstance(value, bytes) else str(value))


def _field(name: str, value: Any, known: Field | None, kind: str | None) -> Field:
    if known and kind in (None, known.kind):
        return known
    usual = "text" if value is None else default_kind(value)
    if name == "label":
        is_class = usual == "text" or (
            usual == "number" and not np.issubdtype(np.asarray(value).dtype, np.floating)
        )
        kind = kind or ("class" if is_class else "tags" if usual == "tags" else "number")
        return new_field(name, kind, list(map(str, range(np.size(value)))))
    return new_field(
        name,
        "image"
        if name == "image"
        else kind or ("class" if isinstance(value, ClassName) else usual),
    )
