"""Finding a table in a grid: its separator, its header and its rows.

The images settle most of it: the right reading is the one whose cells name the most of them.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

from gandata._console import some
from gandata._errors import DatasetError
from gandata._options import Options
from gandata._sources.tables.columns import FILE_HEADER, Table, choose_columns, is_file_name, plain
from gandata._sources.tables.text import Grid, NotLabels, Row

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


def find_table(grids: Iterable[Grid], shown: str, find: Find, options: Options) -> Table | Grid:
    """The table; or the bare grid if there are no rows in it."""
    scored = [(grid, _matches(grid, find)) for grid in map(_without_count, grids)]
    if not scored or not any(grid.rows for grid, _ in scored):
        return scored[0][0] if scored else Grid([])

    def merit(reading: tuple[Grid, Counter[int]]) -> tuple[int, int]:
        widths = Counter(len(cells) for _, cells in _sample(reading[0].rows) if len(cells) > 1)
        return max(reading[1].values(), default=0), min(1, widths.total())

    grid, matches = max(scored, key=merit)
    if not matches:
        first = next(grid for grid, _ in scored if grid.rows).rows[-1][1]
        raise NotLabels(
            f"{shown} names none of the source's images. Its last row is: {some(first)}"
        )
    rivals = [
        g.sheet
        for g, m in scored
        if g.sheet and 2 * max(m.values(), default=0) > merit((grid, matches))[0]
    ]
    if len(rivals) > 1:
        raise DatasetError(
            f"{shown} lists the images on several sheets ({some(rivals)}). Keep one."
        )

    header, rows = _header_and_rows(grid, matches, find, shown)
    has_legend = header[0] == "1" and grid.rows[0][1][0].startswith("#")
    return choose_columns(Table(shown, grid, header, rows, has_legend), matches, options)


def _header_and_rows(
    grid: Grid, matches: Counter[int], find: Find, shown: str
) -> tuple[list[str], list[Row]]:
    header, rows = grid.header, grid.rows
    if header is None:
        likely = [column for column, count in matches.items() if 2 * count >= max(matches.values())]
        start = next(
            i for i, (_, cells) in enumerate(rows) if any(find(_cell(cells, c)) for c in likely)
        )
        # pandas heads unnamed columns 0, 1, 2: the first may be an image's name too.
        if (
            rows[0][1] in (["0", "1"], ["", "0", "1"])
            and len(rows) > 1
            and is_file_name(_cell(rows[1][1], likely[0]))
        ):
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
            raise DatasetError(
                f"{shown}, line {line}: {len(cells)} cells under a header of {len(header)}. "
                "Quote any cell that holds the separator."
            )
        if any("\n" in cell and _names_a_file(cell) for cell in cells):
            raise DatasetError(
                f"{shown}, line {line}: a cell swallows other rows. Check its quotes."
            )
    return header, [(line, cells + [""] * (len(header) - len(cells))) for line, cells in rows]


def _names_a_file(text: str) -> bool:
    return any(map(is_file_name, re.split(r'[\n,;\t|"]', text)))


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
        return is_file_name(name) or re.sub(r"[0-9]+", "0", name) in forms or repeats

    first = start
    while first and is_data(rows[first - 1][1]):
        first -= 1
    above = [
        place
        for place, (_, cells) in enumerate(rows[:first])
        if (sum(map(bool, cells)) > 1 or len(data[0]) <= 2)
        # A comment heads the table only if it lies right above it, with a word for each column.
        and (
            not cells[0].startswith("#")
            or (place == first - 1 and len(cells) - (cells[0] == "#") <= len(data[0]) <= len(cells))
        )
    ]
    named = [i for i in above if any(FILE_HEADER.fullmatch(plain(c)) for c in rows[i][1])]
    full = [i for i in above if len(rows[i][1]) >= max(2, len(data[0]) - 1)]
    if not named and not full:
        return None, first
    place = (named or full)[-1]
    header = rows[place][1]
    # Below the header, only a row that names nothing, such as one of units, is not data.
    naming = (i for i in range(place + 1, first) if plain(_cell(rows[i][1], likely[0])))
    return [header[0].lstrip("# "), *header[1:]], next(naming, first)
