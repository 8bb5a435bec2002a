"""Finding a table in a grid: its separator, its header and its rows.

The images settle most of it: the right reading is the one whose cells name the most of them.
"""

import operator
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from gandata._base.console import some
from gandata._base.errors import DatasetError
from gandata._sources.files import names
from gandata._sources.options import Options
from gandata._sources.tables import columns
from gandata._sources.tables.columns import FILE_HEADER, Table, plain
from gandata._sources.tables.grid import UNCALCULATED, Grid, NotLabels, Row, Unmatched
from gandata._sources.tables.text import TableFile

_SAMPLE = 2000

Find = Callable[[str], list[int]]


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _sample(rows: list[Row]) -> list[Row]:
    return rows[:: len(rows) // _SAMPLE + 1]


def _matches(grid: Grid, find: Find) -> Counter[int]:
    """For each column, how many different images its cells name."""
    found = {
        (column, images[0])
        for _, cells in _sample(grid.rows)
        for column, cell in enumerate(cells)
        if cell and (images := find(cell))
    }
    return Counter(column for column, _ in found)


def _without_count(grid: Grid) -> Grid:
    """CelebA's tables begin with their number of rows, which is also the last image's name."""
    cells = [row for _, row in grid.rows[:2]]
    is_count = len(cells) == 2 and len(cells[0]) == 1 < len(cells[1]) and cells[0][0].isdecimal()
    if is_count and grid.header is None and 0 < len(grid.rows) - int(cells[0][0][:18]) <= 2:
        return replace(grid, rows=grid.rows[1:])
    return grid


def find_table(file: TableFile, find: Find, options: Options) -> Table | Grid:
    """The table; or the bare grid if there are no rows in it."""
    scored = [(grid, _matches(grid, find)) for grid in map(_without_count, file.readings())]
    if not any(grid.rows for grid, _ in scored):
        return scored[0][0] if scored else Grid([])

    def merit(reading: tuple[Grid, Counter[int]]) -> tuple[int, bool, int]:
        divided = sum(len(cells) > 1 for _, cells in _sample(reading[0].rows))
        separated = divided if reading[0].separator else 0  # spaces divide any title
        return max(reading[1].values(), default=0), divided > 0, separated

    shown, (grid, matches) = file.shown, max(scored, key=merit)
    if not matches:
        last = next(grid for grid, _ in scored if grid.rows).rows[-1][1]
        cells = (cell for grid, _ in scored for _, row in grid.rows[-2:] for cell in row)
        error = (
            Unmatched if any(names.is_image(c) or c == UNCALCULATED for c in cells) else NotLabels
        )
        raise error(f"{shown} names none of the source's images. Its last row is: {some(last)}")
    most = max(matches.values())
    sheets = [g.sheet for g, m in scored if g.sheet and 2 * max(m.values(), default=0) > most]
    if len(sheets) > 1:
        raise DatasetError(f"{shown} lists images on several sheets ({some(sheets)}). Keep one.")
    header, rows = _header_and_rows(grid, columns.likely_file_columns(matches), find, shown)
    has_legend = header[0] == "1" and grid.rows[0][1][0].startswith("#")
    table = Table(file, grid, header, rows, has_legend)
    return columns.choose_columns(table, matches, options)


def _header_and_rows(
    grid: Grid, likely: list[int], find: Find, shown: str
) -> tuple[list[str], list[Row]]:
    header, rows = grid.header, grid.rows
    if header is None:
        naming = (any(find(_cell(cells, column)) for column in likely) for _, cells in rows)
        start = operator.indexOf(naming, True)
        # pandas heads unnamed columns 0, 1, 2: the first may be an image's name too.
        is_numbered = rows[0][1] in (["0", "1"], ["", "0", "1"]) and len(rows) > 1
        if is_numbered and names.is_image(_cell(rows[1][1], likely[0])):
            start = max(start, 1)
        header, first = _header(rows, start, likely)
        rows = [
            (line, cells)
            for line, cells in rows[first:]
            if cells != header and not (cells[0].startswith("#") and not any(map(find, cells)))
        ]
    widths = {len(cells) for _, cells in rows}
    if header is None:
        header = [str(column + 1) for column in range(max(widths))]
    elif widths == {len(header) + 1} and not FILE_HEADER.fullmatch(plain(header[0])):
        header = ["", *header]  # CelebA and R leave the first column unnamed
    for line, cells in rows:
        if len(cells) > len(header):
            found = f"line {line}: {len(cells)} cells under a header of {len(header)}"
            raise DatasetError(f"{shown}, {found}. Quote any cell that holds the separator.")
        if "\n" in "".join(cells) and any("\n" in cell and _names_a_file(cell) for cell in cells):
            raise DatasetError(
                f"{shown}, line {line}: a cell swallows other rows. Check its quotes."
            )
    if widths != {len(header)}:
        rows = [(line, cells + [""] * (len(header) - len(cells))) for line, cells in rows]
    return header, rows


def _names_a_file(text: str) -> bool:
    return any(map(names.is_image, re.split(r'[\n,;\t|"]', text)))


def _header(rows: list[Row], start: int, likely: list[int]) -> tuple[list[str] | None, int]:
    """The header among the rows before `start`, and where the data begins.

    Above the first image that is found may lie titles, a header, and rows for missing images.
    """
    data = [cells for _, cells in rows[start : start + _SAMPLE]]
    seen = {(column, cell) for cells in data for column, cell in enumerate(cells) if cell}
    forms = {re.sub(r"[0-9]+", "0", _cell(cells, likely[0])) for cells in data}

    def is_data(cells: list[str]) -> bool:
        name = _cell(cells, likely[0])
        if len(cells) < 2 or cells[0].startswith("#") or FILE_HEADER.fullmatch(plain(name)):
            return False
        repeats = any((column, cell) in seen for column, cell in enumerate(cells))
        return names.is_image(name) or re.sub(r"[0-9]+", "0", name) in forms or repeats

    def may_head(place: int, cells: list[str]) -> bool:
        # A comment heads the table only if it lies right above it, with a word for each column.
        is_aligned = len(cells) - (cells[0] == "#") <= len(data[0]) <= len(cells)
        if cells[0].startswith("#") and not (place == first - 1 and is_aligned):
            return False
        return sum(map(bool, cells)) > 1 or len(data[0]) <= 2

    first = start
    while first and is_data(rows[first - 1][1]):
        first -= 1
    above = [place for place in range(first) if may_head(place, rows[place][1])]
    named = [i for i in above if any(FILE_HEADER.fullmatch(plain(c)) for c in rows[i][1])]
    full = [i for i in above if len(rows[i][1]) >= max(2, len(data[0]) - 1)]
    if not named and not full:
        return None, first
    place = (named or full)[-1]
    header = rows[place][1]
    # Below the header, only a row that names nothing, such as one of units, is not data.
    naming = (i for i in range(place + 1, first) if plain(_cell(rows[i][1], likely[0])))
    return [header[0].lstrip("# "), *header[1:]], next(naming, first)
