"""The kinds of field. Each knows how its values are stored, decoded and described.

A value is *stored* as a record holds it: bytes, an int or a tuple of floats. It is *decoded* into
what `Reader` gives. A new kind is a class here, one in `_sources/intake`, and a case in
`_tf/windows/parse.py`.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from gandata._base.console import counted, some
from gandata._format import pixels
from gandata._format.pixels import Shape

UNLABELLED = -1
Features = Mapping[str, Sequence[Any]]

_ENCODINGS = {"raw": "raw pixels", "png": "PNG", "jpeg": "JPEG", "mixed": "PNG and JPEG"}
_NUMBER_TYPES = {"bool", "bfloat16", "float16", "float32", "float64"}
_NUMBER_TYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_MOST_SHOWN = 2000  # bytes of a text, in a caption


def dtype_of(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401  it teaches NumPy the name
    return np.dtype(name)


class RaggedValue(NamedTuple):
    """An array's bytes, with the shape that its field doesn't give."""

    shape: tuple[int, ...]
    data: bytes


def tfds_feature(python_class: str, **body: Any) -> dict[str, Any]:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{python_class}", **body}


@dataclass(frozen=True)
class Field:
    """One field of a dataset's examples.

    Attributes:
        kind: What its values are.
        shape: Of one example's value, with None where it varies.
        dtype: Of its values in a batch, by NumPy's name.
        names: The classes by id, the tags, or a vector's columns.
    """

    kind: ClassVar[str]
    has_classes: ClassVar[bool] = False  # `names` lists what its values choose from
    names: tuple[str, ...] = ()
    shape: tuple[int | None, ...] = ()
    dtype: str = ""

    def stored(self, features: Features, name: str) -> Any:
        """The stored value, from the lists that a record's features hold."""
        [value] = features[name]
        return value

    def features(self, stored: Any, name: str) -> dict[str, Any]:
        """The reverse of `stored`."""
        return {name: stored}

    def fits(self, stored: Any) -> bool:
        """Whether a stored value is one of this field's. No picture is decoded to tell."""
        raise NotImplementedError

    @property
    def is_sound(self) -> bool:
        """Whether a conversion could have written this description."""
        usual = type(self)()
        return (self.shape, self.dtype) == (usual.shape, usual.dtype)

    @property
    def nbytes(self) -> int:
        """About how much one value adds to a record, where that is more than a few bytes."""
        return 0

    def decode(self, stored: Any) -> Any:
        return stored

    def stacked(self, stored: Sequence[Any]) -> NDArray[Any]:
        """Several stored values of one shape, decoded, with a row for each."""
        return np.array(list(map(self.decode, stored)), dtype_of(self.dtype))

    def caption(self, stored: Any) -> str:
        """A stored value in words."""
        return ""

    @cached_property
    def ids(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    def describe(self) -> str:
        return f"{len(self.names):,}: {some(self.names, 10)}"

    def tfds(self) -> dict[str, Any]:
        """Its entry in TFDS's `features.json`."""
        raise NotImplementedError

    def _tensor(self, **more: str) -> dict[str, Any]:
        sides = [-1 if side is None else side for side in self.shape]
        return {"shape": {"dimensions": sides}, "dtype": self.dtype, **more}


@dataclass(frozen=True)
class ImageField(Field):
    kind = "image"
    shape: Shape = (None, None, 3)
    dtype: str = "uint8"
    encoding: str = "mixed"
    scale: tuple[int, int] = (1, 1)  # its sides to those of `image`, as a fraction

    def fits(self, stored: Any) -> bool:
        if self.encoding == "raw":
            return isinstance(stored, (bytes, memoryview)) and len(stored) == self.samples
        return isinstance(stored, bytes) and stored.startswith((pixels.JPEG, pixels.PNG))

    @cached_property
    def samples(self) -> int:
        """How many one picture has, or 0 if that varies."""
        return math.prod(side or 0 for side in self.shape)

    @property
    def is_sound(self) -> bool:
        return (
            self.dtype == type(self).dtype
            and self.shape[2:] in ((1,), (3,), (4,))
            and self.encoding in _ENCODINGS
            and not (self.encoding == "raw" and None in self.shape)
            and min(self.scale) == 1
        )

    def decode(self, stored: bytes) -> pixels.Pixels:
        return pixels.decode(stored, self.encoding, self.shape)

    def stacked(self, stored: Sequence[Any]) -> NDArray[Any]:
        if self.encoding != "raw":
            return super().stacked(stored)
        shape: Any = (len(stored), *self.shape)
        return np.reshape(np.frombuffer(bytearray().join(stored), np.uint8), shape)

    def sides_of(self, stored: bytes) -> tuple[int, int]:
        """One picture's height and width, without decoding it."""
        if self.encoding == "raw":
            return self.shape[0] or 0, self.shape[1] or 0
        return pixels.sides_of(stored)

    @property
    def sides(self) -> str:
        return "{1}x{0}".format(*self.shape) if None not in self.shape else "mixed sizes"

    @property
    def stored_as(self) -> str:
        return _ENCODINGS[self.encoding]

    def describe(self) -> str:
        return f"{self.sides}, {counted(self.shape[2], 'channel')}"

    def tfds(self) -> dict[str, Any]:
        if self.encoding == "raw":
            return tfds_feature("tensor_feature.Tensor", tensor=self._tensor(encoding="bytes"))
        return tfds_feature("image_feature.Image", image=self._tensor())


@dataclass(frozen=True)
class MaskField(ImageField):
    """Stored as 16-bit PNG even if the ids are small, since readers scale a mix of depths."""

    kind = "mask"
    shape: Shape = (None, None, 1)
    dtype: str = "int32"
    encoding: str = "png"

    def fits(self, stored: Any) -> bool:
        is_png = isinstance(stored, bytes) and stored.startswith(pixels.PNG)
        return is_png and stored[24:26] == b"\x10\0"  # 16 bits of grey

    def decode(self, stored: bytes) -> Any:
        return pixels.decode_ids(stored).astype(np.int32)

    def describe(self) -> str:
        return self.sides + (f", {Field.describe(self)}" if self.names else "")

    def tfds(self) -> dict[str, Any]:
        return tfds_feature("image_feature.Image", image=self._tensor(dtype="uint16"))


@dataclass(frozen=True)
class TextField(Field):
    kind = "text"
    dtype: str = "str"

    def fits(self, stored: Any) -> bool:
        return isinstance(stored, bytes) and stored == stored.decode(errors="ignore").encode()

    def decode(self, stored: bytes) -> str:
        return stored.decode()

    def stacked(self, stored: Sequence[Any]) -> NDArray[Any]:
        return np.fromiter(map(self.decode, stored), object, len(stored))

    def caption(self, stored: bytes) -> str:
        return stored[:_MOST_SHOWN].decode(errors="ignore")

    def describe(self) -> str:
        return "UTF-8"

    def tfds(self) -> dict[str, Any]:
        return tfds_feature("text_feature.Text", text={})


@dataclass(frozen=True)
class TextsField(TextField):
    kind = "texts"
    shape: tuple[int | None, ...] = (None,)

    def stored(self, features: Features, name: str) -> list[bytes]:
        return list(features[name])

    def fits(self, stored: Any) -> bool:
        return isinstance(stored, list) and bool(stored) and all(map(super().fits, stored))

    def decode(self, stored: Any) -> Any:
        return list(map(super().decode, stored))

    def caption(self, stored: Any) -> str:
        return super().caption(stored[0]) + (f" (1 of {len(stored)})" if stored[1:] else "")

    def tfds(self) -> dict[str, Any]:
        body = {"feature": super().tfds(), "length": -1}
        return tfds_feature("sequence_feature.Sequence", sequence=body)


@dataclass(frozen=True)
class ArrayField(Field):
    """Stored as its bytes, little-endian and in C order."""

    kind = "array"
    dtype: str = "float32"

    def fits(self, stored: Any) -> bool:
        size = dtype_of(self.dtype).itemsize * math.prod(side or 0 for side in self.shape)
        return isinstance(stored, bytes) and len(stored) == size

    @property
    def is_sound(self) -> bool:
        return self.dtype in _NUMBER_TYPES and None not in self.shape

    @property
    def nbytes(self) -> int:
        return 4 * math.prod(side or 0 for side in self.shape)

    def decode(self, stored: bytes) -> Any:
        values = np.frombuffer(bytearray(stored), dtype_of(self.dtype))
        return values.reshape([side or 0 for side in self.shape])

    def describe(self) -> str:
        return f"{self.dtype} {self.shape}"

    def tfds(self) -> dict[str, Any]:
        return tfds_feature("tensor_feature.Tensor", tensor=self._tensor(encoding="bytes"))


@dataclass(frozen=True)
class RaggedField(ArrayField):
    """With two or more axes it takes two features, as TFDS expects of such an array."""

    kind = "ragged"

    def stored(self, features: Features, name: str) -> RaggedValue:
        if len(self.shape) > 1:
            [data] = features[f"{name}/value"]
            return RaggedValue(tuple(features[f"{name}/shape"]), data)
        [data] = features[name]
        return RaggedValue((len(data) // dtype_of(self.dtype).itemsize,) * len(self.shape), data)

    def features(self, stored: RaggedValue, name: str) -> dict[str, Any]:
        if len(self.shape) > 1:
            return {f"{name}/shape": list(stored.shape), f"{name}/value": stored.data}
        return {name: stored.data}

    def fits(self, stored: Any) -> bool:
        has_rank = isinstance(stored, RaggedValue) and len(stored.shape) == len(self.shape)
        return has_rank and ArrayField((), stored.shape, self.dtype).fits(stored.data)

    @property
    def is_sound(self) -> bool:
        return self.dtype in _NUMBER_TYPES and not any(self.shape)

    def decode(self, stored: Any) -> Any:
        return np.frombuffer(bytearray(stored.data), dtype_of(self.dtype)).reshape(stored.shape)

    def caption(self, stored: RaggedValue) -> str:
        return str(stored.shape)

    def describe(self) -> str:
        return f"{self.dtype} with {counted(len(self.shape), 'axis', 'axes')}"


@dataclass(frozen=True)
class SequenceField(ArrayField):
    """Arrays that differ only in their first axis, which follows from the number of bytes."""

    kind = "sequence"

    @cached_property
    def _row(self) -> tuple[int, ...]:
        return tuple(side or 0 for side in self.shape[1:])

    @cached_property
    def _row_bytes(self) -> int:
        return dtype_of(self.dtype).itemsize * math.prod(self._row)

    def fits(self, stored: Any) -> bool:
        return isinstance(stored, bytes) and not len(stored) % self._row_bytes

    @property
    def is_sound(self) -> bool:
        return self.dtype in _NUMBER_TYPES and self.shape[:1] == (None,) and all(self._row)

    def decode(self, stored: bytes) -> Any:
        return np.frombuffer(bytearray(stored), dtype_of(self.dtype)).reshape(-1, *self._row)

    def stacked(self, stored: Sequence[Any]) -> NDArray[Any]:
        """An array of arrays, which a loader pads once it has the whole batch."""
        return np.fromiter(map(self.decode, stored), object, len(stored))

    def caption(self, stored: bytes) -> str:
        return str((len(stored) // self._row_bytes, *self._row))


@dataclass(frozen=True)
class ClassField(Field):
    kind = "class"
    has_classes = True
    dtype: str = "int64"

    def fits(self, stored: Any) -> bool:
        return isinstance(stored, int) and UNLABELLED <= stored < len(self.names)

    def caption(self, stored: int) -> str:
        return "(unlabelled)" if stored == UNLABELLED else self.names[stored]

    def tfds(self) -> dict[str, Any]:
        body = {"numClasses": len(self.names)}
        return tfds_feature("class_label_feature.ClassLabel", classLabel=body)


@dataclass(frozen=True)
class NumberField(Field):
    """One number; or, as a label, a vector with a name for each of its columns."""

    kind = "number"
    dtype: str = "float32"

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", (len(self.names),) if self.names else ())

    def stored(self, features: Features, name: str) -> tuple[float, ...]:
        return tuple(features[name])

    def fits(self, stored: Any) -> bool:
        is_whole = isinstance(stored, tuple) and len(stored) == (len(self.names) or 1)
        return is_whole and isinstance(stored[0], float)

    @property
    def is_sound(self) -> bool:
        return self.dtype == type(self).dtype

    def decode(self, stored: tuple[float, ...]) -> Any:
        return np.array(stored, np.float32) if self.names else np.float32(stored[0])

    def caption(self, stored: tuple[float, ...]) -> str:
        return " ".join(f"{value:.3g}" for value in stored[:8])

    def describe(self) -> str:
        return f"a vector of {super().describe()}" if self.names else self.dtype

    def tfds(self) -> dict[str, Any]:
        return tfds_feature("tensor_feature.Tensor", tensor=self._tensor(encoding="none"))


@dataclass(frozen=True)
class TagsField(NumberField):
    kind = "tags"
    has_classes = True

    def caption(self, stored: tuple[float, ...]) -> str:
        return ", ".join(itertools.compress(self.names, stored))

    describe = Field.describe


KINDS: dict[str, type[Field]] = {
    kind.kind: kind
    for kind in (
        *(ImageField, MaskField, TextField, TextsField, ClassField),
        *(NumberField, ArrayField, RaggedField, SequenceField, TagsField),
    )
}


def field_to_json(field: Field) -> dict[str, Any]:
    return {"kind": field.kind} | asdict(field)


def fields_to_json(fields: Mapping[str, Field]) -> dict[str, dict[str, Any]]:
    return {name: field_to_json(field) for name, field in fields.items()}


def field_from_json(described: Mapping[str, Any]) -> Field:
    """Raises KeyError, TypeError or ValueError if the description is unsound."""
    kind = KINDS[described["kind"]]
    field = msgspec.convert({name: described[name] for name in asdict(kind())}, kind)
    has_sides = all(side is None or side > 0 for side in field.shape)
    if not (has_sides and field.shape == tuple(described["shape"]) and field.is_sound):
        raise ValueError(f"a field of kind {kind.kind} has an impossible description")
    return field
