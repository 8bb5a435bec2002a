"""Any Python iterable of examples, read once. Other libraries' datasets go by duck typing."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gandata._base.console import some
from gandata._base.errors import DatasetError, UsageError
from gandata._format.kinds import UNLABELLED, ClassField, Field, TagsField
from gandata._format.schema import Example, Schema, pictures_of
from gandata._images import sniff
from gandata._images.decode import upright_size
from gandata._images.errors import BadImage
from gandata._sources.files import names
from gandata._sources.files.array_files import as_numpy
from gandata._sources.files.tree import File
from gandata._sources.intake import default_kind, field_for
from gandata._sources.intake.base import Intake
from gandata._sources.options import Options, check_field_name, split_name
from gandata._sources.settings import Settings
from gandata._sources.source import Source
from gandata._sources.values import Missing, row_key
from gandata._storage.location import Location, normalize

LOOKAHEAD = 64  # examples that may be needed to see a value of every field


def is_iterable(source: Any) -> bool:
    """Whether it gives examples one by one. Arrays, and lists of alike ones, are read whole."""
    if isinstance(source, Mapping):
        names_arrays = {"x", "y", "images", "labels"} & source.keys()
        return not names_arrays and any(map(is_iterable, source.values()))
    if isinstance(source, tuple):
        return len(source) == 2 and not isinstance(source[0], tuple) and is_iterable(source[0])
    if isinstance(source, list):
        shapes = set(map(_shape, source))
        is_pair = len(source) == 2 and getattr(source[0], "ndim", 0) > 3  # [images, labels]
        return None in shapes or (len(shapes) > 1 and not is_pair)
    if hasattr(source, "itertuples"):  # a DataFrame of numbers holds flat rows of pixels
        return any(dtype.kind not in "buif" for dtype in source.dtypes)
    can_loop = hasattr(source, "__iter__") or hasattr(source, "__getitem__")
    return can_loop and not hasattr(source, "__array__")


def _shape(item: Any) -> Any:
    """None for what can't be a row of an array. A 16-bit image is judged like its file."""
    if isinstance(item, Image.Image):
        return None if item.mode.startswith("I") else (upright_size(item), item.mode)
    return np.shape(item) if isinstance(item, list) or hasattr(item, "shape") else None


def read(source: Any, declared: Schema, root: Location, options: Options) -> Source:
    options.refuse("an iterable", "labels")
    by_split = source if isinstance(source, Mapping) else {"train": source}
    known = dict(declared)
    for name, field in itertools.chain.from_iterable(map(_declared, by_split.values())):
        if known.setdefault(name, field) != field:
            raise DatasetError(f"The splits list different classes for {name}. Convert each alone.")
    rows = (
        (str(split), n, as_row(item))
        for split, part in by_split.items()
        for n, item in enumerate(_items(part))
    )
    first = list(itertools.islice(rows, LOOKAHEAD))
    if not first:
        raise DatasetError("The source is empty.")
    columns = [*first[0][2], *optional_columns(options)]
    seen = {c: [row[c] for *_, row in first if row.get(c) is not None] for c in columns}
    shaper = Shaper.of(seen, known, options, Settings.of(options, root), root)
    examples = (shaper.example(row, split, n) for split, n, row in itertools.chain(first, rows))
    kinds = frozenset(name for name, column in shaper.columns.items() if column in known)
    return Source("examples", examples, shaper.schema, root, declared=kinds)


def optional_columns(options: Options) -> list[str]:
    """The columns that an example may lack, since their fields have defaults."""
    renamed = options.columns | {"label": (*options.label_column, "label")[0]}
    return [renamed.get(name, name) for name in options.defaults if name not in options.halves]


def _declared(part: Any) -> Iterator[tuple[str, Field]]:
    """The class names in Hugging Face's features, or in those of a TFDS data source."""
    features: Any = getattr(getattr(part, "dataset_info", part), "features", None)
    for name, feature in features.items() if hasattr(features, "items") else ():
        inner = getattr(feature, "feature", feature)
        if listed := getattr(inner, "names", None):
            kind = ClassField if inner is feature else TagsField
            yield name, kind(tuple(map(names.clean, listed)))


def _items(part: Any) -> Any:
    if isinstance(part, tuple):
        images, labels = part[:2]
        if hasattr(images, "__len__") and hasattr(labels, "__len__") and len(images) != len(labels):
            raise DatasetError(f"The source has {len(images):,} images and {len(labels):,} labels.")
        return zip(*part, strict=True)
    if hasattr(part, "as_numpy_iterator"):
        return part.as_numpy_iterator()
    if hasattr(part, "itertuples"):
        plain = part.astype(object).where(part.notna(), None)
        return (dict(zip(part.columns, row, strict=True)) for row in plain.itertuples(index=False))
    return _undecoded(part) if hasattr(part, "cast_column") else part


def _undecoded(part: Any) -> Any:
    """A Hugging Face dataset that gives its images' files, unless a transform expects pixels."""
    if getattr(part, "format", {}).get("type") != "custom":
        for name, feature in (part.features or {}).items():
            if type(feature).__name__ == "Image":
                part = part.cast_column(name, type(feature)(decode=False))
    return part


def as_row(item: Any) -> dict[str, Any]:
    """An example as a flat dict."""
    if not isinstance(item, Mapping):
        is_pair = isinstance(item, (tuple, list)) and len(item) == 2
        return as_row({"image": item[0], "label": item[1]} if is_pair else {"image": item})
    row: dict[str, Any] = {}
    for name, value in item.items():
        if str(name).startswith("__"):  # WebDataset's key, and its own bookkeeping
            row |= {"key": value} if name == "__key__" and "key" not in item else {}
        elif isinstance(value, Mapping) and value.keys() == {
            "bytes",
            "path",
        }:  # Hugging Face's image
            row[str(name)] = value["bytes"] or (value["path"] and Path(value["path"]))
        elif isinstance(value, Mapping):
            row |= {f"{name}/{inner}": found for inner, found in as_row(value).items()}
        else:
            is_tensor = hasattr(value, "__array__") and not isinstance(value, np.generic)
            row[str(name)] = as_numpy(value) if is_tensor else value
    return row


@dataclass(frozen=True)
class Shaper:
    """Turns rows into examples of one schema."""

    intakes: dict[str, Intake]
    columns: dict[str, str]  # by field
    expected: set[str] | None  # all that a row may have, unless the fields were selected
    root: Location

    @classmethod
    def of(
        cls,
        seen: dict[str, list[Any]],
        known: Schema,
        options: Options,
        settings: Settings,
        root: Location,
    ) -> "Shaper":
        """The fields follow from each column's first values, those `known`, and the options."""
        row = {column: values[0] if values else None for column, values in seen.items()}
        rest = [column for column in row if column not in ("key", "split")]
        pictures = [c for c in rest if c not in options.columns.values() and _is_picture(row[c])]
        usual = "image" if "image" in row or len(pictures) != 1 else pictures[0]
        has_image = options.file_column or "image" in row or pictures
        columns = {"image": options.file_column or usual} if has_image else {}
        if options.label_column[1:]:
            raise UsageError("An iterable's label is one value. Make a vector a list or an array.")
        if options.label_column or "label" in row:
            columns["label"] = options.label_column[0] if options.label_column else "label"
        others = {re.sub(r"\W", "_", c): c for c in rest if c not in columns.values()}
        others = options.columns if options.selects_fields else others
        columns |= {name: column for name, column in others.items() if name not in columns}
        columns = {name: c for name, c in columns.items() if name not in options.unwanted}
        intakes = {}
        for name, column in columns.items():
            if column not in row:
                raise UsageError(
                    f"The examples have no {column!r}, only {some(list(row), 20)}. "
                    f"Say which to use with fields={{{name!r}: ...}}."
                )
            field, kind = known.get(column), options.kinds.get(name)
            if not field or kind not in (None, field.kind):
                default = [options.defaults[name]] if name in options.defaults else []
                field = field_for(name, seen[column] or default, kind)
            intakes[check_field_name(name)] = settings.intake(name, field)
        if "image" not in intakes and (
            not intakes or pictures_of({n: t.field for n, t in intakes.items()})
        ):
            raise UsageError(
                f"The examples have no 'image', only {some(list(row), 20)}. "
                "Say which to use with fields={'image': ...}."
            )
        return cls(
            intakes, columns, None if options.selects_fields else {*row, "key", "split"}, root
        )

    @property
    def schema(self) -> dict[str, Field]:
        return {name: taken.field for name, taken in self.intakes.items()}

    def example(self, row: dict[str, Any], split: str, position: int | None) -> Example:
        split = split_name(_text(row.get("split") or split))
        if (key := row.get("key")) is None:
            image: Any = row.get(self.columns.get("image", ""))
            is_path = isinstance(image, (str, os.PathLike))
            key = os.fspath(image) if is_path else row_key(split, position or 0)
        fields = {n: self._value(taken, row, self.columns[n]) for n, taken in self.intakes.items()}
        if self.expected and (extra := sorted(row.keys() - self.expected)):
            fields["image"] = Missing(f"it has {some(extra)}, which the first example lacks")
        for name, value in fields.items() if position is not None else ():
            if isinstance(value, Missing):
                fields[name] = value._replace(reason=value.reason + f" (example {position:,})")
        return Example(_text(key), split, fields)

    def _value(self, taken: Intake, row: dict[str, Any], column: str) -> Any:
        field = taken.field
        if column not in row:
            may_lack = column == "label" and isinstance(field, ClassField)
            return UNLABELLED if may_lack else Missing.absent("it is missing")
        value = row[column]
        if taken.names_files and _is_path_in_bytes(value):
            value = os.fsdecode(value)
        if isinstance(value, os.PathLike) or (
            taken.names_files and isinstance(value, str) and value
        ):
            file = (self.root + normalize(value)).absolute()
            if stamp := file.stamp():
                return taken.of_file(File.of(file.path, file.path, stamp), lambda _: file.read())
            return Missing.absent(f"there is no file {value}")
        if isinstance(field, ClassField) and field.names and isinstance(value, str) and value:
            try:
                return taken.stored(taken.prepared(value))
            except BadImage:
                return Missing(f"{value!r} is not one of the classes")
        return taken.prepared(value)


def _is_path_in_bytes(value: Any) -> bool:
    """tf.data gives a path as bytes."""
    is_named = isinstance(value, bytes) and names.is_image(value[-8:].decode("latin-1"))
    return is_named and not sniff.is_image(value)


def _text(value: Any) -> str:
    return names.clean(value if isinstance(value, bytes) else str(value))


def _is_picture(value: Any) -> bool:
    return names.is_image(value) if isinstance(value, str) else default_kind(value) == "image"
