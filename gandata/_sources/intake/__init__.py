"""How a source's value becomes a field's stored value, with one class for each kind.

A value is first *prepared*: a cell or a Python object becomes one of the forms in `values.py`.
Classes and tags keep their names until all of them are known. Then it is *stored*.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from gandata._base.errors import UsageError
from gandata._format.kinds import KINDS, Field, NumberField
from gandata._images import sniff
from gandata._sources.files import array_files, names
from gandata._sources.intake import arrays
from gandata._sources.intake.base import Intake
from gandata._sources.intake.labels import Class, Number, Tagged
from gandata._sources.intake.pictures import Mask, Picture, is_pixels
from gandata._sources.intake.texts import SeveralTexts, Text, are_sentences
from gandata._sources.values import ClassName, Fill, is_rounded

_BY_EXTENSION = {"txt": "text", "caption": "text", "json": "text", "cls": "class"}
_BY_EXTENSION |= dict.fromkeys(array_files.EXTENSIONS, "array")


INTAKES: dict[str, type[Intake]] = {
    "image": Picture,
    "mask": Mask,
    "text": Text,
    "texts": SeveralTexts,
    "array": arrays.Array,
    "ragged": arrays.Ragged,
    "sequence": arrays.Sequence,
    "class": Class,
    "number": Number,
    "tags": Tagged,
}


def intake(field: Field, **settings: Any) -> Intake:
    return INTAKES[field.kind](field, **settings)


def prepared(field: Field, value: Any) -> Any:
    return intake(field).prepared(value)


def names_files(kind: str | None) -> bool:
    return kind is not None and INTAKES[kind].names_files


def new_field(name: str, kind: str, columns: Sequence[str] = ()) -> Field:
    """A label that is a number is a vector, as in the first version of the format."""
    is_vector = (name, kind) == ("label", "number")
    return NumberField(tuple(columns) or (name,)) if is_vector else KINDS[kind]()


def kind_of_file(name: str, field_name: str) -> str:
    return "class" if field_name == "label" else _BY_EXTENSION.get(names.extension(name), "image")


def default_kind(value: Any) -> str:
    if isinstance(value, os.PathLike):
        return kind_of_file(os.fspath(value), "")
    if isinstance(value, str) or (isinstance(value, bytes) and not sniff.is_image(value)):
        return "text"
    if isinstance(value, Fill):
        return "mask"
    if isinstance(value, (bytes, Mapping, Image.Image)) or is_pixels(value):
        return "image"
    if not isinstance(value, (list, tuple)) and not np.ndim(value):
        return "number"
    is_list = isinstance(value, (list, tuple, np.ndarray))
    return "tags" if is_list and all(isinstance(tag, (str, bytes)) for tag in value) else "array"


def field_for(name: str, values: Sequence[Any], kind: str | None) -> Field:
    """The field that a few Python values suggest, unless its `kind` is given. None is no value."""
    first = values[0] if values else ""
    usual = default_kind(first)
    if name == "label":
        if isinstance(first, Image.Image):
            raise UsageError("A label can't be a picture. Give it another name in the examples.")
        is_whole = usual == "number" and not np.issubdtype(np.asarray(first).dtype, np.floating)
        is_class = is_whole or usual == "text"
        kind = kind or ("class" if is_class else "tags" if usual == "tags" else "number")
        return new_field(name, kind, list(map(str, range(np.size(first)))))
    if usual == "tags":
        lists = (value for value in values if isinstance(value, (list, tuple, np.ndarray)))
        usual = "texts" if are_sentences([str(t) for value in lists for t in value]) else usual
    elif all(isinstance(v, (int, np.integer)) for v in values) and any(map(is_rounded, values)):
        usual = "array"  # of int64, with no axis
    kind = kind or ("class" if isinstance(first, ClassName) else usual)
    return new_field(name, "image" if name == "image" else kind)
