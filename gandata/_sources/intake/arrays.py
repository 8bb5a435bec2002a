"""Taking in arrays, of one shape or of many."""

import io
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._base.wording import Advice
from gandata._format.kinds import Field, RaggedValue, dtype_of
from gandata._images.errors import BadImage
from gandata._sources.files.array_files import load_array
from gandata._sources.intake.base import Intake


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
            kind = "sequence" if array.shape[1:] == self.field.shape[1:] else "ragged"
            advice = Advice("kinds", kind) if is_alike else None
            raise BadImage(reason + self.field.describe(), advice)
        return array.astype(dtype_of(self.field.dtype)).tobytes()

    def public(self, value: bytes) -> NDArray[Any]:
        return load_array(value, self.member, may_be_empty=self.field.kind != "array")


class Ragged(Array):
    """An empty list has no type and no rank of its own, and takes the field's."""

    def measured(self, value: bytes) -> Field | None:
        array = self.public(value)
        described = replace(self.field, shape=(None,) * array.ndim, dtype=array.dtype.name)
        return described if array.size else None

    def stored(self, value: bytes) -> RaggedValue:
        array, rank = self.public(value), len(self.field.shape)
        if not array.size and rank:
            return RaggedValue(array.shape if array.ndim == rank else (0,) * rank, b"")
        return RaggedValue(array.shape, self._bytes(array, has_shape=True))


class Sequence(Array):
    def measured(self, value: bytes) -> Field | None:
        array = self.public(value)
        if not array.ndim:
            raise BadImage("it is one number, and a sequence has at least one axis")
        described = replace(self.field, shape=(None, *array.shape[1:]), dtype=array.dtype.name)
        return described if array.size else None

    def stored(self, value: bytes) -> bytes:
        array = self.public(value)
        if not array.size and self.field.shape:
            return b""
        return self._bytes(array, array.shape[1:] == self.field.shape[1:])
