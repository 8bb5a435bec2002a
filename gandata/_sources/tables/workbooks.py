"""The sheets of a spreadsheet file."""

import io
import re
import zipfile

from gandata._base.errors import DatasetError, parsing
from gandata._sources.files.tree import MAX_MEMBER, OVER_LIMIT
from gandata._sources.tables.grid import FAILED, UNCALCULATED, Grid, cell_text, tidy

_MOST_CELLS = 50_000_000
_FILLED_CELL = re.compile(rb"c r=[\"']([A-Z]{1,3})(\d+)[^>]*(?<!/)>")
_FORMULA_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^<]*<f[ >][^<]*</f>(?:<v ?/>|<v>0?<|</c>)')
# #N/A means that there is no value, as an empty cell does.
_ERROR_CELL = re.compile(
    rb'<c r="([A-Z]+)(\d+)"[^<>]* t="e"[^<>]*>(?:<f[^<]*(?:</f>)?)?<v>#(?!N/A)'
)
_SETTINGS = "xl/workbook.xml"


def sheets(data: bytes, shown: str) -> list[Grid]:
    import python_calamine

    with parsing(shown, "a workbook"):
        unknown = _cells_without_values(data, shown) if data.startswith(b"PK") else {}
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        grids = []
        for name in book.sheet_names:
            rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            texts = [list(map(cell_text, row)) for row in rows]
            for (line, column), mark in unknown.items():
                if row := texts[line - 1] if line <= len(texts) else None:
                    row += [""] * (column - len(row))
                    row[column - 1] = mark if row[column - 1] in ("", "0") else row[column - 1]
            grids.append(Grid(tidy(enumerate(texts, 1)), sheet=name, decimal_comma=True))
        return grids


def _cells_without_values(data: bytes, shown: str) -> dict[tuple[int, int], str]:
    """By row and column, those that would be read as empty or 0. Refuses what would crash."""
    found: dict[tuple[int, int], str] = {}
    with zipfile.ZipFile(io.BytesIO(data)) as book:
        if any(entry.file_size > MAX_MEMBER for entry in book.infolist()):
            raise DatasetError(f"{shown} has a part that is {OVER_LIMIT}. Save it as CSV.")
        parts = book.namelist()
        # Libraries calculate nothing, and ask the next spreadsheet program to do so.
        is_stale = _SETTINGS in parts and b'fullCalcOnLoad="1"' in book.read(_SETTINGS)
        for sheet in (book.read(part) for part in parts if part.startswith("xl/worksheets/")):
            _check_extent(sheet, shown)
            marked = {FAILED: _ERROR_CELL} | ({UNCALCULATED: _FORMULA_CELL} if is_stale else {})
            for mark, cell in marked.items():
                found |= {(int(line), _column(name)): mark for name, line in cell.findall(sheet)}
    return found


def _column(letters: bytes) -> int:
    return int(sum(26**n * (c - 64) for n, c in enumerate(letters[::-1])))


def _check_extent(sheet: bytes, shown: str) -> None:
    """The reader makes room for every cell up to the farthest one, and aborts if it can't."""
    rows = columns = 0
    for cell in _FILLED_CELL.finditer(sheet):
        rows, columns = max(rows, int(cell[2])), max(columns, _column(cell[1]))
    if rows * columns > _MOST_CELLS:
        raise DatasetError(
            f"{shown} has a sheet of {rows:,} rows by {columns:,} columns, over the "
            f"limit of {_MOST_CELLS:,} cells. Delete any stray cell, or save it as CSV."
        )
