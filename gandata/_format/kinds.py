"""The kinds of field. Each knows how its values are stored, decoded and described.

A value is *stored* as a record holds it: bytes, an int or a tuple of floats. It is *decoded* into
what `Reader` gives. A new kind is one class here, and one case in `_load/parse.py`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np

from gandata._console import counted, some
from gandata._format import pixels
from gandata._format.pixels import Shape

UNLABELLED = -1

_ENCODINGS = {"raw": "raw pixels", "png": "PNG", "jpeg": "JPEG", "mixed": "PNG and JPEG"}


def tfds_feature(python_class: str, **body: Any) -> dict[str, Any]:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{python_class}", **body}


@dataclass(frozen=True)
class Field:
    """One field of a dataset's examples.

    Attributes:
        kind: What its values are.
        shape: Of one example's value, with None where it varies.
        dtype: Of its values in a batch, by NumPy's name.
        names: The classes by id, or a vector's columns.
    """

    kind: ClassVar[str]
    names: tuple[str, ...] = ()
    shape: tuple[int | None, ...] = ()
    dtype: str = ""

    def stored(self, feature: Sequence[Any]) -> Any:
        """The stored value, from the list that a record's feature holds."""
        return feature[0]

    def decode(self, stored: Any) -> Any:
        return stored

    def caption(self, stored: Any) -> str:
        """A stored value in words."""
        return ""

    def describe(self) -> str:
        raise NotImplementedError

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

    def decode(self, stored: bytes) -> pixels.Pixels:
        return pixels.decode(stored, self.encoding, self.shape)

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
class ClassField(Field):
    kind = "class"
    dtype: str = "int64"

    def caption(self, stored: int) -> str:
        return "(unlabelled)" if stored == UNLABELLED else self.names[stored]

    def describe(self) -> str:
        return f"{len(self.names):,}: {some(self.names, 10)}"

    def tfds(self) -> dict[str, Any]:
        body = {"numClasses": len(self.names)}
        return tfds_feature("class_label_feature.ClassLabel", classLabel=body)


@dataclass(frozen=True)
class NumberField(Field):
    """A vector with a name for each of its columns."""

    kind = "number"
    dtype: str = "float32"

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", (len(self.names),))

    def stored(self, feature: Sequence[float]) -> tuple[float, ...]:
        return tuple(feature)

    def decode(self, stored: tuple[float, ...]) -> Any:
        return np.array(stored, np.float32)

    def caption(self, stored: tuple[float, ...]) -> str:
        return " ".join(f"{value:.3g}" for value in stored[:8])

    def describe(self) -> str:
        return f"a vector of {len(self.names):,}: {some(self.names, 10)}"

    def tfds(self) -> dict[str, Any]:
        return tfds_feature("tensor_feature.Tensor", tensor=self._tensor(encoding="none"))


KINDS: dict[str, Any] = {kind.kind: kind for kind in (ImageField, ClassField, NumberField)}


def field_to_json(field: Field) -> dict[str, Any]:
    return {"kind": field.kind} | vars(field)


def field_from_json(described: Mapping[str, Any]) -> Field:
    kind = KINDS[described["kind"]]
    known = {name: described[name] for name in kind.__dataclass_fields__.keys() - {"kind"}}
    return cast(
        Field, kind(**{k: tuple(v) if isinstance(v, list) else v for k, v in known.items()})
    )
