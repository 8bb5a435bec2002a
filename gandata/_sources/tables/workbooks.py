"""The sheets of a spreadsheet file."""

import io
import re
import zipfile

from gandata._base.console import some, warn
from gandata._base.errors import DatasetError, parsing
from gandata._sources.files.tree import MAX_MEMBER, OVER_LIMIT
from gandata._sources.tables.grid import Grid, cell_text, tidy

_MOST_CELLS = 50_000_000
_FILLED_CELL = re.compile(rb"c r=[\"']([A-Z]{1,3})(\d+)[^>]*(?<!/)>")
_FORMULA_CELL = re.compile(rb'<c r="([A-Z]+\d+)"[^<]*<f>[^<]*</f><v(?: ?/>|>0?<)')
_ERROR_CELL = re.compile(rb'<c r="([A-Z]+\d+)"[^<>]* t="e"')
_SETTINGS = "xl/workbook.xml"


def sheets(data: bytes, shown: str) -> list[Grid]:
    import python_calamine

    with parsing(shown, "a workbook"):
        if data.startswith(b"PK"):
            _check(data, shown)
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        grids = []
        for name in book.sheet_names:
            rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            cells = tidy(enumerate((map(cell_text, row) for row in rows), 1))
            grids.append(Grid(cells, sheet=name, decimal_comma=True))
        return grids


def _check(data: bytes, shown: str) -> None:
    """Find what would crash the spreadsheet library, or be read silently as an empty cell."""
    with zipfile.ZipFile(io.BytesIO(data)) as book:
        if any(entry.file_size > MAX_MEMBER for entry in book.infolist()):
            raise DatasetError(f"{shown} has a part that is {OVER_LIMIT}. Save it as CSV.")
        parts = book.namelist()
        # Libraries calculate nothing, and ask the next spreadsheet program to do so.
        is_stale = _SETTINGS in parts and b'fullCalcOnLoad="1"' in book.read(_SETTINGS)
        for sheet in (book.read(part) for part in parts if part.startswith("xl/worksheets/")):
            _check_extent(sheet, shown)
            if is_stale and (cells := _FORMULA_CELL.findall(sheet)):
                warn(
                    f"{shown} has formulas that were never calculated, in {_listed(cells)}. They "
                    "are read as empty or 0. Save it from a spreadsheet program, or write CSV."
                )
            if cells := _ERROR_CELL.findall(sheet):
                warn(
                    f"{shown} has errors such as #N/A in {_listed(cells)}. They are read as empty."
                )


def _listed(cells: list[bytes]) -> str:
    return some([cell.decode() for cell in cells])


def _check_extent(sheet: bytes, shown: str) -> None:
    """The reader makes room for every cell up to the farthest one, and aborts if it can't."""
    rows = columns = 0
    for cell in _FILLED_CELL.finditer(sheet):
        letters = sum(26**n * (c - 64) for n, c in enumerate(cell[1][::-1]))
        rows, columns = max(rows, int(cell[2])), max(columns, letters)
    if rows * columns > _MOST_CELLS:
        raise DatasetError(
            f"{shown} has a sheet of {rows:,} rows by {columns:,} columns, over the "
            f"limit of {_MOST_CELLS:,} cells. Delete any stray cell, or save it as CSV."
        )
