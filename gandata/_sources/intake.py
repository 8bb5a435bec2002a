"""How a source's value becomes a field's stored value, with one class for each kind.

A value is first *prepared*: a cell or a Python object becomes one of the forms in `values.py`.
Classes and tags keep their names until all of them are known. Then it is *stored*.
"""

import io
import itertools
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gandata._console import some
from gandata._errors import DatasetError
from gandata._format.kinds import (
    KINDS,
    UNLABELLED,
    Field,
    ImageField,
    NumberField,
    Shaped,
    dtype_of,
)
from gandata._format.pixels import Raw, to_array
from gandata._images import color, encode, sniff
from gandata._images.decode import Decoded, Note, pixels_of, upright
from gandata._images.errors import BadImage
from gandata._images.masks import MAX_ID, MaskIds, as_ids, decode_mask
from gandata._images.render import Rendered
from gandata._sources import list_cells
from gandata._sources.files import array_files, names
from gandata._sources.files.array_files import load_array
from gandata._sources.files.tree import File
from gandata._sources.values import (
    FLOAT32_MAX,
    ClassName,
    Fill,
    Missing,
    NamedId,
    Numbers,
    Tags,
    Texts,
    parse_number,
)

MAX_TEXT = 4 << 20
TOO_LONG = "over the limit of 4 MiB for a text"

_BY_EXTENSION = {"txt": "text", "caption": "text", "json": "text", "cls": "class"}
_BY_EXTENSION |= dict.fromkeys(array_files.EXTENSIONS, "array")


@dataclass(frozen=True)
class Intake:
    field: Field
    text_encoding: str | None = None
    pixel_range: tuple[float, float] | None = None
    by_name: bool = False  # its classes were not listed when its values were prepared
    is_asked_for: bool = False  # --kind named its kind
    member: str | None = None  # which of a file's arrays it is
    default: Any = None  # as the user gave it
    mask_ids: MaskIds | None = None

    forms: ClassVar[tuple[type, ...]]  # of a prepared value, once its file is read
    names_files: ClassVar[bool] = False  # a text that is given for it is a file's name
    holds_text: ClassVar[bool] = False  # so `text_encoding` decides its stored bytes
    is_measured: ClassVar[bool] = False  # a few examples must be read to describe the field
    default_hint: ClassVar[str | None] = None  # what an error offers, if it can have a default
    blank: ClassVar[Any] = Missing.absent("it has no value")

    def prepared(self, value: Any) -> Any:
        """The value in one of its kind's forms, or `Missing` with the reason why it has none."""
        if isinstance(value, Mapping) and "bytes" in value:  # Hugging Face's image
            value = value["bytes"]
        if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
            value = value.item()
        if isinstance(value, (File, Missing, Fill)):
            return value
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return self.blank
        try:
            return self._prepared(value)
        except BadImage as reason:
            return Missing(str(reason), advice=reason.advice)
        except (ValueError, TypeError, OverflowError, OSError):
            shape, kind = getattr(value, "shape", None), type(value).__name__
            shown = repr(value)[:60] if shape is None else f"a {kind} of shape {shape}"
            is_blank = isinstance(value, str) and not value.strip()
            return Missing(f"{shown} does not fit the kind {self.field.kind}", is_absent=is_blank)

    def is_absent(self, value: Any) -> bool:
        """Whether a prepared value is missing or empty, so that a default stands in for it."""
        return value.is_absent if isinstance(value, Missing) else bool(value == self.blank)

    @cached_property
    def stand_in(self) -> Any:
        """The default as a prepared value."""
        return self.prepared(self.default)

    def _prepared(self, value: Any) -> Any:
        raise NotImplementedError

    def of_file(self, file: File, read: Any) -> Any:
        """The value that a file holds. Most kinds leave the reading to the shard's writer."""
        return file

    def of_stored(self, stored: Any) -> Any:
        """The prepared value, where a dataset is the source."""
        return stored

    def measured(self, value: Any) -> Field | None:
        """The field, as this one prepared value would describe it, if it says anything."""
        return self.field

    def stored(self, value: Any) -> Any:
        """Raises `BadImage`. The gate refuses a result that does not fit the field."""
        return value

    def note(self, stored: Any) -> Note | None:
        return None

    def public(self, value: Any) -> Any:
        """A prepared value, as `gandata.beam.Read` emits it."""
        return value

    def exported(self, stored: Any) -> Any:
        """A file's bytes, or a value for JSON, from which `prepared` gives the same again."""
        return self.of_stored(stored)


class Picture(Intake):
    """The renderer makes its stored value, together with the example's other pictures."""

    field: ImageField
    forms: ClassVar[tuple[type, ...]] = bytes, Raw, Rendered
    names_files = is_measured = True

    def _prepared(self, value: Any) -> bytes | Raw:
        if isinstance(value, bytes):
            return value
        if isinstance(value, Image.Image):
            value = pixels_of(value, self.pixel_range)
        is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "buif"
        if self.pixel_range and is_numbers and value.dtype != np.uint8:
            value = color.scaled(value, *self.pixel_range)
        pixels = np.atleast_3d(value)
        if not _is_pixels(pixels) or not pixels.size:
            raise BadImage(
                f"an image must be uint8 and HWC, or have --pixel-range, "
                f"and this is {pixels.dtype} {np.shape(value)}"
            )
        return Raw(pixels.shape, pixels.tobytes())

    def of_stored(self, stored: bytes) -> bytes | Raw:
        shape: Any = self.field.shape
        return Raw(shape, stored) if self.field.encoding == "raw" else stored

    def public(self, value: bytes | Raw) -> Any:
        return value.pixels.copy() if isinstance(value, Raw) else value

    def exported(self, stored: bytes) -> bytes:
        return encode.png(self.field.decode(stored)) if self.field.encoding == "raw" else stored


class Mask(Picture):
    forms, default_hint = (bytes, Rendered, Fill), "ID"

    def _prepared(self, value: Any) -> bytes:
        by_color = self.mask_ids and self.mask_ids.by_color
        if isinstance(value, Image.Image):
            value = upright(to_array(value.convert("RGB") if by_color else value), value)
        if self.mask_ids or isinstance(value, bytes):
            return Array(self.field)._prepared(value)
        return encode.png(as_ids(np.asarray(value)))

    def is_absent(self, value: Any) -> bool:
        return value == b"" or super().is_absent(value)

    @cached_property
    def stand_in(self) -> Fill | Missing:
        is_id = str(self.default).isdecimal() and int(self.default) <= MAX_ID
        return Fill(int(self.default)) if is_id else Missing(f"an id is from 0 to {MAX_ID:,}")

    def decoded(self, data: bytes) -> Decoded:
        if data.startswith((np.lib.format.MAGIC_PREFIX, b"PK")) or data[8:9] == b"{":
            return self.with_ids(Decoded.of(np.atleast_3d(load_array(data, self.member))))
        return self.with_ids(decode_mask(data, bool(self.mask_ids and self.mask_ids.by_color)))

    def with_ids(self, decoded: Decoded) -> Decoded:
        if self.mask_ids:
            return self.mask_ids.applied(
                decoded, None if self.default is None else int(self.default)
            )
        return decoded._replace(pixels=as_ids(decoded.pixels))

    def public(self, value: Any) -> Any:
        is_mapped = (self.mask_ids or self.member) and isinstance(value, bytes)
        return encode.png(self.decoded(value).pixels) if is_mapped else value


class Text(Intake):
    forms: ClassVar[tuple[type, ...]] = (str, bytes)
    holds_text, default_hint, blank = True, "", cast(Any, "")

    def _prepared(self, value: Any) -> str | bytes:
        if not isinstance(value, (str, bytes, int, float)):
            value = json.dumps(value, ensure_ascii=False, default=np.ndarray.tolist)
        if isinstance(value, (str, bytes)) and len(value) > MAX_TEXT:
            raise BadImage(f"it is {TOO_LONG}")
        if isinstance(value, bytes):
            return value
        return str(value).encode(errors="backslashreplace").decode()

    def of_file(self, file: File, read: Any) -> Any:
        return Missing(f"it is {TOO_LONG}") if file.size > MAX_TEXT else file

    def is_absent(self, value: Any) -> bool:
        if isinstance(value, Missing):
            return value.is_absent
        return isinstance(value, self.forms) and not "".join(self.public(value)).strip()

    def of_stored(self, stored: Any) -> Any:
        return self.prepared(self.field.decode(stored))

    def exported(self, stored: Any) -> Any:
        return self.field.decode(stored)

    def stored(self, value: Any) -> Any:
        return str.encode(self.public(value))

    def note(self, stored: Any) -> Note | None:
        if self.is_asked_for or b"\n" not in stored or stored.startswith((b"{", b"[")):
            return None
        return Note.LINES if all(map(is_sentence, stored.decode().split("\n"))) else None

    def public(self, value: Any) -> Any:
        return text_of_file(value, self.text_encoding) if isinstance(value, bytes) else value


class SeveralTexts(Text):
    forms, blank = (Texts, bytes), Intake.blank

    def _prepared(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return value
        if isinstance(value, str):
            is_list = list_cells.kind_of({value}) == "tags" or value == "[]"
            value = list_cells.tags(value) if is_list else [value] if value.strip() else []
        items = value if isinstance(value, (list, tuple, np.ndarray)) else [value]
        one = Text(self.field, self.text_encoding)
        given = [
            one.public(one._prepared(item)) for item in items if item is not None and item == item
        ]
        return Texts([text for text in given if text.strip()] or given[:1]) or self.blank

    @cached_property
    def stand_in(self) -> Any:
        return self.prepared(self.default or [""])

    def stored(self, value: Any) -> list[bytes]:
        if not (texts := self.public(value)):
            raise BadImage("it has no text", "--default {name}=")
        return list(map(str.encode, texts))

    def note(self, stored: Any) -> None:
        return None

    def public(self, value: Any) -> list[str]:
        if isinstance(value, Texts):
            return list(value)
        lines = re.split(r"[\r\n]", text_of_file(value, self.text_encoding))
        return list(filter(None, map(str.strip, lines)))


class Array(Intake):
    forms = (bytes,)
    names_files = is_measured = True

    def _prepared(self, value: Any) -> bytes:
        if isinstance(value, bytes):
            return value
        array = np.asarray(value)
        if array.dtype == np.float64 and not hasattr(value, "dtype"):  # plain Python floats
            array = array.astype(np.float32)
        np.save(buffer := io.BytesIO(), array, allow_pickle=False)
        return buffer.getvalue()

    def of_stored(self, stored: Any) -> Any:
        return self._prepared(self.field.decode(stored))

    def measured(self, value: bytes) -> Field | None:
        array = self.public(value)
        return replace(self.field, shape=array.shape, dtype=array.dtype.name)

    def stored(self, value: bytes) -> Any:
        array = self.public(value)
        return self._bytes(array, array.shape == self.field.shape)

    def _bytes(self, array: NDArray[Any], has_shape: bool) -> bytes:
        is_alike = (array.dtype.name, array.ndim) == (self.field.dtype, len(self.field.shape))
        if not (is_alike and has_shape):
            reason = f"it is {array.dtype.name} {array.shape}, and the others are "
            advice = "--kind {name}=ragged" if is_alike else ""
            raise BadImage(reason + self.field.describe(), advice)
        return array.astype(dtype_of(self.field.dtype)).tobytes()

    def public(self, value: bytes) -> NDArray[Any]:
        return load_array(value, self.member, may_be_empty=self.field.kind == "ragged")


class Ragged(Array):
    """An empty list has no type and no rank of its own, and takes the field's."""

    def measured(self, value: bytes) -> Field | None:
        array = self.public(value)
        described = replace(self.field, shape=(None,) * array.ndim, dtype=array.dtype.name)
        return described if array.size else None

    def stored(self, value: bytes) -> Shaped:
        array, rank = self.public(value), len(self.field.shape)
        if not array.size and rank:
            return Shaped(array.shape if array.ndim == rank else (0,) * rank, b"")
        return Shaped(array.shape, self._bytes(array, has_shape=True))


class _ReadEarly(Intake):
    """Its files are read while planning, since the classes must be known before any record."""

    def of_file(self, file: File, read: Any) -> Any:
        if file.size > MAX_TEXT:
            return Missing(f"it is {TOO_LONG}")
        try:
            return self._of_text(text_of_file(read(file), self.text_encoding))
        except BadImage as reason:
            return Missing(str(reason))

    def _of_text(self, text: str) -> Any:
        return self.prepared(text)


class Class(_ReadEarly):
    forms, default_hint, blank = (int, str, NamedId), "CLASS", UNLABELLED

    @cached_property
    def stand_in(self) -> Any:
        """A class's name. In Python, a whole number that is no name is an id."""
        name, known = names.clean(str(self.default)), self.field.names
        if name in ("", "-1") or not known:
            return self._of_text(name)
        is_id = type(self.default) is int and name not in known and 0 <= self.default < len(known)
        return known[self.default] if is_id else name

    def _prepared(self, value: Any) -> int | str | NamedId:
        if isinstance(value, ClassName):
            return NamedId(str(value), value.id)
        if isinstance(value, (str, bytes)):
            return names.clean(value) or UNLABELLED
        if value != int(value) or not UNLABELLED <= value < (len(self.field.names) or math.inf):
            raise ValueError
        return int(value)

    def _of_text(self, text: str) -> Any:
        return self.prepared(int(text) if re.fullmatch("-1|0|[1-9][0-9]{0,17}", text) else text)

    def stored(self, value: int | str | NamedId) -> int:
        match value:
            case int() if value == UNLABELLED or not self.by_name:
                return value
            case NamedId(name, number) if self.field.names[number : number + 1] == (name,):
                return number
        name = value.name if isinstance(value, NamedId) else str(value)
        if name not in self.field.ids:
            raise BadImage(f"{name!r} is not one of the classes")
        return self.field.ids[name]

    def public(self, value: int | str) -> str | None:
        if isinstance(value, str):
            return ClassName.of(value, self.field.ids[value]) if value in self.field.ids else value
        name = self.field.names[value] if self.field.names else str(value)
        return None if value == UNLABELLED else ClassName.of(name, value)


class Number(_ReadEarly):
    forms, default_hint = (Numbers,), "NUMBER"

    def _prepared(self, value: Any) -> Numbers:
        cells = [value] if isinstance(value, str) else np.ravel(value).tolist()
        found = [parse_number(cell) if isinstance(cell, str) else float(cell) for cell in cells]
        values = Numbers(n for n in found if n is not None and abs(n) <= FLOAT32_MAX)
        if not len(values) == len(cells) == (len(self.field.names) or 1):
            raise ValueError
        return values

    def of_stored(self, stored: tuple[float, ...]) -> Numbers:
        return Numbers(stored)

    def note(self, stored: tuple[float, ...]) -> Note | None:
        """float32 holds every whole number up to 2**24, so most numbers need no conversion."""
        large = (number for number in stored if abs(number) > 2**24 and number % 1 == 0)
        return Note.ROUNDED if any(float(np.float32(n)) != n for n in large) else None

    def public(self, value: Numbers) -> Any:
        return self.field.decode(value)


class Tagged(_ReadEarly):
    forms, default_hint, blank = (Tags, Numbers), "", Tags()

    def is_absent(self, value: Any) -> bool:
        return not any(value) if isinstance(value, Numbers) else super().is_absent(value)

    def _prepared(self, value: Any) -> Tags | Numbers:
        if isinstance(value, str):
            value = list_cells.tags(value.strip())
        elif isinstance(value, Mapping):
            raise TypeError
        one = Class(self.field)
        tags = Tags(tag for item in value if (tag := one._prepared(item)) != UNLABELLED)
        if len(set(tags)) < len(tags) and set(map(str, tags)) <= {"0", "1"}:
            raise multi_hot(tags)  # the other rows would be misread too, so skipping won't do
        return self.stored(tags) if self.field.names else tags

    def of_stored(self, stored: tuple[float, ...]) -> Numbers:
        return Numbers(stored)

    def stored(self, value: Any) -> Any:
        if not isinstance(value, Tags):
            return value
        hot, one = [0.0] * len(self.field.names), Class(self.field, by_name=self.by_name)
        for tag in value:
            hot[one.stored(tag)] = 1.0
        return Numbers(hot)

    def public(self, value: Tags | Numbers) -> list[Any]:
        is_hot = isinstance(value, Numbers)
        return list(itertools.compress(self.field.names, value) if is_hot else value)

    def exported(self, stored: tuple[float, ...]) -> list[Any]:
        return self.public(Numbers(stored))


INTAKES: dict[str, type[Intake]] = {
    "image": Picture,
    "mask": Mask,
    "text": Text,
    "texts": SeveralTexts,
    "array": Array,
    "ragged": Ragged,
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
    if isinstance(value, (bytes, Mapping, Image.Image)) or _is_pixels(value):
        return "image"
    if not isinstance(value, (list, tuple)) and not np.ndim(value):
        return "number"
    is_list = isinstance(value, (list, tuple, np.ndarray))
    return "tags" if is_list and all(isinstance(tag, (str, bytes)) for tag in value) else "array"


def _is_pixels(value: Any) -> bool:
    is_bytes = isinstance(value, np.ndarray) and value.dtype == np.uint8
    return is_bytes and value.shape[2:] in ((1,), (3,), (4,))


def is_sentence(text: str) -> bool:
    return len(text.split(maxsplit=3)) > 3


def text_of_file(data: bytes, encoding: str | None) -> str:
    """A caption, or a class's name."""
    try:
        return data.decode(encoding or "utf-8").removeprefix("\ufeff").replace("\r\n", "\n").strip()
    except UnicodeDecodeError:
        raise BadImage(f"it is not {encoding or 'UTF-8'} text: give --text-encoding") from None


def multi_hot(tags: Sequence[Any]) -> DatasetError:
    return DatasetError(
        f"The tags {some(list(map(str, tags)))} look multi-hot. Give the tags' names or ids, or "
        "keep the rows as they are with the kind array, or number for the label."
    )
