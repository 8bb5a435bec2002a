"""What every kind does with a source's value, unless its own class says otherwise."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from gandata._format.kinds import Field
from gandata._images.errors import BadImage
from gandata._images.masks import MaskIds
from gandata._images.notes import Note
from gandata._sources.files.tree import File
from gandata._sources.values import Fill, Missing


@dataclass(frozen=True)
class Intake:
    field: Field
    text_encoding: str | None = None
    pixel_range: tuple[float, float] | None = None
    by_name: bool = False  # its classes were not listed when its values were prepared
    is_asked_for: bool = False  # --kind or the source itself named its kind
    member: str | None = None  # which of a file's arrays or keys it is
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
            return Missing(reason.reason, advice=reason.advice)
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
