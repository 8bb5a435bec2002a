"""Taking in classes, numbers and tags."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gandata._base.console import some
from gandata._base.errors import DatasetError
from gandata._base.wording import Advice
from gandata._format.kinds import UNLABELLED
from gandata._images.errors import BadImage
from gandata._sources import list_cells
from gandata._sources.files import names
from gandata._sources.files.tree import File
from gandata._sources.intake.base import Intake
from gandata._sources.intake.texts import MAX_TEXT, TOO_LONG, text_of_file
from gandata._sources.values import (
    FLOAT32_MAX,
    ClassName,
    Missing,
    NamedId,
    Numbers,
    Tags,
    is_rounded,
    parse_number,
)


class _ReadEarly(Intake):
    """Its files are read while planning, since the classes must be known before any record."""

    def of_file(self, file: File, read: Any) -> Any:
        if file.size > MAX_TEXT:
            return Missing(f"it is {TOO_LONG}")
        try:
            return self._of_text(text_of_file(read(file), self.text_encoding))
        except BadImage as reason:
            return Missing(reason.reason)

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

    def stored(self, value: Numbers) -> Numbers:
        if rounded := next(filter(is_rounded, value), None):
            reason = f"float32 would round {rounded:.0f}"
            if self.field.names:  # a vector, or the label, which can't be a text
                raise BadImage(f"{reason}: store it as a text field of its own")
            raise BadImage(reason, Advice("kinds", "text"))
        return value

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


def multi_hot(tags: Sequence[Any]) -> DatasetError:
    return DatasetError(
        f"The tags {some(list(map(str, tags)))} look multi-hot. Give the tags' names or ids, or "
        "keep the rows as they are with the kind array, or number for the label."
    )
