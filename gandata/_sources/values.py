"""The forms that a field's value has between its source and its record.

Besides those defined here, a value is a `File` that is yet to be read, `bytes` that are a file's
content, a picture's `Raw` pixels, a `str` of text, or a class as its `int` id or its `str` name.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gandata._base.wording import Advice, Message
from gandata._format.pixels import Pixels, Raw
from gandata._format.schema import Example
from gandata._images.render import Rendered
from gandata._sources.files.tree import File

FLOAT32_MAX = 3.4028234e38
_AS_ASCII = {0x2212: "-"} | {0xFF10 + digit: str(digit) for digit in range(10)}  # full width
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


class Missing(NamedTuple):
    """Stands for a value that the source could not give, and makes its example a bad one."""

    reason: str | Message
    is_unwanted: bool = False  # left out on request, and so never a reason to stop
    is_absent: bool = False  # there is no file, row or cell, so a default may stand in
    advice: Advice | None = None

    @classmethod
    def absent(cls, reason: str) -> "Missing":
        return cls(reason, is_absent=True)


class Texts(tuple[str, ...]):
    """One or more texts."""


class Fill(NamedTuple):
    """A mask that has one id everywhere, at whatever size its image asks for."""

    id: int


class NamedId(NamedTuple):
    """A class's name with the id that it had in the source, which tells namesakes apart."""

    name: str
    id: int


class Numbers(tuple[float, ...]):
    """One number, a vector, or a 0 or 1 for each tag of a known list."""


class Tags(tuple[int | str | NamedId, ...]):
    """The tags of one example, while the list of all tags is not known yet."""


class Undecided(NamedTuple):
    """A plain Python value that `Write` was given, whose kind the other examples will decide."""

    given: Any
    kind: str  # the one that it suggests
    value: Any  # prepared as that kind


class ClassName(str):
    """A class's name as `gandata.beam.Read` emits it. It remembers its id, for `Write`."""

    id: int

    @classmethod
    def of(cls, name: str, number: int) -> "ClassName":
        (made := cls(name)).id = number
        return made


def row_key(split: str, row: int) -> str:
    return f"{split}/{row}"


class Block(NamedTuple):
    """Consecutive rows of an array, which are faster to plan together than one by one."""

    split: str
    first_row: int
    pixels: Pixels  # NHWC, and contiguous
    columns: Mapping[str, Sequence[Any]]

    def examples(self) -> Iterator[Example]:
        _, height, width, channels = self.pixels.shape
        for row, pixels in enumerate(self.pixels):
            fields = {"image": Raw((height, width, channels), pixels.tobytes())}
            fields |= {name: values[row] for name, values in self.columns.items()}
            yield Example(row_key(self.split, self.first_row + row), self.split, fields)


def byte_count(example: Example) -> int:
    """The size of its files, pictures and arrays."""
    total = 0
    for value in example.fields.values():
        if type(value) is File:
            total += value.size
        elif isinstance(value, bytes):
            total += len(value)
        elif isinstance(value, (Raw, Rendered)):
            total += len(value.data)
    return total


def parse_number(cell: str, decimal_comma: bool = False) -> float | None:
    if cell.lower() in ("true", "false"):
        return float(cell.lower() == "true")
    cell = cell if cell.isascii() else cell.translate(_AS_ASCII)
    if decimal_comma and "." not in cell:
        cell = cell.replace(",", ".")
    return float(cell) if _NUMBER.fullmatch(cell) and abs(float(cell)) <= FLOAT32_MAX else None


def is_rounded(number: float) -> bool:
    """Whether it is a whole number, such as a date or an id, that float32 would change."""
    return 2**24 < abs(number) < 2**64 and number % 1 == 0 and float(np.float32(number)) != number
