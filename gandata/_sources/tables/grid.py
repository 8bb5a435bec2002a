"""Rows of text cells, which every format of table is read into."""

import json
from dataclasses import dataclass
from typing import Any

from gandata._base.errors import DatasetError
from gandata._sources.files import names

Row = tuple[int, list[str]]  # line number, cells
# What stands in a workbook's cell that has no value to read, so that using it can be refused.
UNCALCULATED, FAILED = "=UNCALCULATED_FORMULA", "=FAILED_FORMULA"


class NotLabels(DatasetError):
    """The file can be read, and is about something else than these images."""


class Unmatched(NotLabels):
    """The file names images, and none of them is in the source."""


@dataclass
class Grid:
    """One way to read a file."""

    rows: list[Row]
    header: list[str] | None = None  # where the format itself names the columns
    sheet: str = ""
    separator: str = ""
    decimal_comma: bool = False
    is_coco: bool = False  # so its columns need no guessing
    hints: dict[str, Any] | None = None  # what an export adds; None unless it is StyleGAN's table


def tidy(rows: Any) -> list[Row]:
    """Cells without their padding; no empty rows, and no empty cells at a row's end."""
    kept = []
    for line, row in rows:
        cells = [names.clean(cell.strip().rstrip("\0")) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            kept.append((line, cells))
    return kept


def cell_text(value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return json.dumps(value, ensure_ascii=False) if isinstance(value, (list, dict)) else str(value)
