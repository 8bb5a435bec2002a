"""A field of numbers that lie in several columns of a table, or as a list in one."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._sources import list_cells
from gandata._sources.values import Missing, is_rounded, parse_number


def as_cell(row: Sequence[str]) -> str:
    """Several columns as one list. The shorter lists of a JSON table end in empty cells."""
    filled = max((place + 1 for place, cell in enumerate(row) if cell), default=0)
    numbers = (_with_point(cell) or "?" for cell in row[:filled])
    return f"[{', '.join(numbers)}]" if filled else ""


def _with_point(cell: str) -> str:
    is_number = parse_number(cell, decimal_comma=True) is not None
    return cell.lower().replace(",", ".").replace("\u2212", "-") if is_number else cell


def arrays(cells: Sequence[str]) -> list[NDArray[Any] | Missing]:
    """int64 if every number is written as a whole one, or else float32 unless that rounds one."""
    found = list(map(_array, cells))
    are_whole = all(isinstance(row, Missing) or row.dtype.kind != "f" for row in found)
    large = (n for row in found if not isinstance(row, Missing) for n in row[abs(row) > 2**24])
    dtype = (
        np.int64
        if are_whole
        else np.float64
        if any(map(is_rounded, map(float, large)))
        else np.float32
    )
    return [row if isinstance(row, Missing) else row.astype(dtype) for row in found]


def _array(cell: str) -> NDArray[Any] | Missing:
    if "..." in cell:
        return Missing("NumPy left out its middle as ... when it was saved: use Parquet or JSON")
    if (row := list_cells.items(cell)) == [] or not cell:
        return Missing("it has no value")
    with suppress(ValueError, FloatingPointError), np.errstate(over="raise"):
        if (array := np.array(row)).dtype.kind in "bif":
            array.astype(np.float32)  # which raises if a number is too large for it
            return array
    return Missing(f"{cell[:60]!r} is not an array of numbers")
