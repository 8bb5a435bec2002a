"""Which of a table's columns hold the file names, the labels and the splits."""

import re
import shlex
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from gandata._console import say, some
from gandata._errors import DatasetError, UsageError
from gandata._format.schema import FIELD_NAME
from gandata._images import sniff
from gandata._options import Options
from gandata._sources.files import names
from gandata._sources.tables.text import Grid, Row
from gandata._sources.values import parse_number

FILE_HEADER = re.compile(
    r"(?:image|img|file|photo|picture)s?(?:name|path|file|id)*|(?:f?name|path|id)"
)
LABEL_HEADERS = ("label", "class", "category", "target", "classname", "labelname", "labels")
SPLIT_HEADERS = ("split", "set", "subset", "partition", "dataset")
_NEVER_LABELS = re.compile(
    r"|unnamed\d+|index|id|text|caption|prompt|description|url|remarks?|notes?|comments?"
)


@dataclass
class Table:
    shown: str
    grid: Grid
    header: list[str]  # numbers from "1" where the table has none
    rows: list[Row]  # each as wide as the header
    has_legend: bool = False  # it has no header, and comments that may say what the columns are
    file_column: int = 0
    label_columns: list[int] = field(default_factory=list)
    split_column: int | None = None
    field_columns: dict[str, list[int]] = field(default_factory=dict)

    def is_list(self, name: str) -> bool:
        columns = self.field_columns[name]
        return len(columns) > 1 or self.header[columns[0]].endswith("[0]")

    def cells_of(self, column: int) -> list[str]:
        return [cells[column] for _, cells in self.rows if cells[column]]

    @property
    def unused(self) -> list[int]:
        used = {self.file_column, self.split_column, *self.label_columns}
        used.update(*self.field_columns.values())
        return [column for column in range(len(self.header)) if column not in used]

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(self.header[column] for column in self.label_columns)


def plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def is_file_name(cell: str) -> bool:
    return names.extension(cell) in sniff.EXTENSIONS


def choose_columns(table: Table, matches: Counter[int], options: Options) -> Table:
    """`matches` counts, for each column, the images that its cells name."""
    for name, column in options.columns.items():
        table.field_columns[name] = _column(table.header, column, f"--field {name}", table.shown)
        if options.kinds.get(name) in ("image", "mask") and len(matches) > 1:
            del matches[table.field_columns[name][0]]
    table.file_column = _file_column(table.header, table.rows, matches, table.shown, options)
    table.split_column = _split_column(table)
    in_pattern = any("{label}" in p for p in options.images) and not (
        options.labels and not options.columns
    )
    if "label" not in options.partners and (options.label_column or not in_pattern):
        table.label_columns = _label_columns(table, options)
    elif options.label_column:
        raise UsageError("The labels come from files, so --label-column does not apply.")
    return table


def unused_fields(table: Table) -> str:
    """The flags that would store the table's unused columns of captions and of pictures."""
    flags = []
    for column in table.unused:
        header, cells = table.header[column], table.cells_of(column)
        name = (
            header
            if FIELD_NAME.fullmatch(header) and header not in ("image", "label", "key", "mask", "z")
            else f"field{column + 1}"
        )
        own = table.cells_of(table.file_column)
        if cells and all(map(is_file_name, cells)) and cells != own:
            flags.append(f"--field {name}={shlex.quote(header)} --kind {name}=image")
        elif cells and (plain(header) in ("text", "caption", "prompt") or _is_caption(cells)):
            flags.append(f"--field {name}={shlex.quote(header)}")
    return " ".join(flags)


def _counts_rows(cells: list[str]) -> bool:
    is_numbers = len(cells) > 3 and all(re.fullmatch("[0-9]{1,18}", cell) for cell in cells)
    return is_numbers and sorted(map(int, cells)) in (
        [*range(len(cells))],
        [*range(1, len(cells) + 1)],
    )


def _is_caption(cells: list[str]) -> bool:
    return 2 * len({cell for cell in cells if cell.count(" ") > 3}) > len(cells)


def _split_column(table: Table) -> int | None:
    for column, name in enumerate(table.header):
        if plain(name) not in SPLIT_HEADERS:
            continue
        values = {cells[column] for _, cells in table.rows}
        odd = {value for value in values if not names.split_of_value(value)}
        if not odd:
            return column
        if odd != values:
            line, cells = next(row for row in table.rows if row[1][column] in odd)
            raise DatasetError(
                f"{table.shown}, line {line}: {cells[column]!r} in column {name} is not a split. "
                "Use train, validation or test, or rename the column."
            )
    return None


def _column(header: list[str], name: str, option: str, shown: str) -> list[int]:
    """A column by its name or number; or all the parts of a JSON list."""
    for found in (
        [i for i, cell in enumerate(header) if cell == name],
        [i for i, cell in enumerate(header) if cell.lower() == name.lower()],
    ):
        if len(found) > 1:
            raise DatasetError(
                f"{shown} has {len(found)} columns named {name!r}. Give {option} a number."
            )
        if found:
            return found
    if parts := [i for i, cell in enumerate(header) if cell.startswith(name + "[")]:
        return parts
    if name.isdecimal() and 1 <= int(name) <= len(header):
        return [int(name) - 1]
    if "," in name and option != "--file-column":
        return [i for part in name.split(",") for i in _column(header, part.strip(), option, shown)]
    raise UsageError(f"{option}: {shown} has no column {name!r}. It has {some(header, 50)}.")


def _file_column(
    header: list[str], rows: list[Row], matches: Counter[int], shown: str, options: Options
) -> int:
    if options.file_column:
        return _column(header, options.file_column, "--file-column", shown)[0]
    likely = sorted(
        column for column, count in matches.items() if 2 * count >= max(matches.values())
    )
    tests: tuple[Callable[[int], object], ...] = (
        lambda column: any(is_file_name(cells[column]) for _, cells in rows),
        lambda column: plain(header[column]) not in ("", "unnamed0", "index", "y", *LABEL_HEADERS),
        # An id may only count the rows.
        lambda column: (
            plain(header[column]) != "id" and FILE_HEADER.fullmatch(plain(header[column]))
        ),
        lambda column: matches[column] == max(matches.values()),
    )
    for test in tests:
        likely = list(filter(test, likely)) or likely
    first = [cells[likely[0]] for _, cells in rows]
    if any([cells[column] for _, cells in rows] != first for column in likely[1:]):
        raise DatasetError(
            f"{shown} names images in several columns ({some([header[c] for c in likely])}). "
            "Choose one with --file-column. "
            "To store another, add --field NAME=COLUMN --kind NAME=image."
        )
    return likely[0]


def _label_columns(table: Table, options: Options) -> list[int]:
    header, shown = table.header, table.shown
    if options.label_column:
        return [
            i
            for name in options.label_column
            for i in _column(header, name, "--label-column", shown)
        ]

    unused = table.unused
    for column in unused:
        if plain(header[column]) == "label" and not table.cells_of(column):
            say(
                f"The column {header[column]} of {shown} is empty. "
                "Choose another with --label-column."
            )
            return []
    candidates = [
        column
        for column, name in enumerate(header)
        if column in unused
        and (not _NEVER_LABELS.fullmatch(plain(name)) or (not name and column > table.file_column))
        and (plain(name) == "name" or not FILE_HEADER.fullmatch(plain(name)))
        and table.cells_of(column)
    ]
    named = [column for column in candidates if plain(header[column]) in LABEL_HEADERS]
    if len(named) == 1:
        return named

    candidates = [
        column
        for column in candidates
        if column in named or not _is_caption(table.cells_of(column))
    ]

    candidates = [
        c for c in candidates if c in named or not all(map(is_file_name, table.cells_of(c)))
    ]

    for column in [c for c in candidates if c not in named and _counts_rows(table.cells_of(c))]:
        if column < table.file_column and len(candidates) > 1:
            candidates.remove(column)
        elif len(candidates) == 1:
            say(
                f"The column {header[column]} of {shown} only counts the rows, "
                "so each image gets a class of its own. Choose another with --label-column."
            )

    def is_numeric(column: int) -> bool:
        values = [parse_number(cell, table.grid.decimal_comma) for cell in table.cells_of(column)]
        return 2 * values.count(None) < len(values)

    if len(candidates) <= 1 or (
        not named and not table.has_legend and all(map(is_numeric, candidates))
    ):
        return candidates
    raise DatasetError(
        f"{shown} has several columns that could be the label "
        f"({some([header[column] for column in candidates], 12)}). Choose with --label-column."
    )
