"""Which of a table's columns hold the file names, the labels and the splits."""

import itertools
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from gandata._base.console import some
from gandata._base.errors import DatasetError, UsageError
from gandata._base.wording import Message, field_flag, flag, flags
from gandata._format.schema import FIELD_NAME
from gandata._sources.files import names
from gandata._sources.options import RESERVED, Options
from gandata._sources.tables.finder import without_row_number
from gandata._sources.tables.grid import FAILED, UNCALCULATED, Grid, Row
from gandata._sources.tables.text import TableFile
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
    file: TableFile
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


def choose_columns(table: Table, matches: Counter[int], options: Options) -> Table:
    """Those that options name, the files' and the splits'. `matches` counts each one's images."""
    for name, column in options.columns.items():
        table.field_columns[name] = _column(table, column, field_flag(name))
        if options.kinds.get(name) in ("image", "mask") and len(matches) > 1:
            del matches[table.field_columns[name][0]]
    if options.file_column:
        table.file_column = _column(table, options.file_column, flag("file_column"))[0]
    elif not table.grid.is_coco:
        table.file_column = _file_column(table, matches)
    if options.label_column:
        if "label" in options.partners:
            raise UsageError(
                f"The labels come from files, so {flag('label_column')} does not apply."
            )
        asked = (_column(table, name, flag("label_column")) for name in options.label_column)
        table.label_columns = list(itertools.chain(*asked))
    table.split_column = _split_column(table)
    return table


def labels_are_settled(options: Options) -> bool:
    """Whether an option says where the labels come from, or that there are none."""
    is_for_labels = options.labels and not options.columns
    in_pattern = any("{label}" in pattern for pattern in options.images) and not is_for_labels
    return in_pattern or "label" in {*options.partners, *options.unwanted}


def choose_labels(table: Table, options: Options, has_class_folders: Callable[[], bool]) -> None:
    """A column that is not named like a label never replaces class folders, unless asked to."""
    if not options.label_column and not labels_are_settled(options):
        is_for_labels = table.file.asked_for and not options.columns
        may_guess = cache(lambda: is_for_labels or not has_class_folders())
        table.label_columns = _label_columns(table, "texts" in options.kinds.values(), may_guess)
    used = sorted({*range(len(table.header))} - {*table.unused})
    for line, cells in table.rows if table.grid.sheet else ():
        for column in (column for column in used if cells[column] in (UNCALCULATED, FAILED)):
            what = "has failed" if cells[column] == FAILED else "was never calculated"
            raise DatasetError(
                f"{table.file.shown}, line {line}: the formula in column {table.header[column]} "
                f"{what}. Mend and save the workbook in a spreadsheet program, or write values."
            )


def unused_fields(table: Table) -> str:
    """The options that would store the table's unused columns of captions and of pictures."""
    if table.grid.is_coco:
        has_captions = any(table.header[column] == "caption" for column in table.unused)
        fix = flags(fields={"caption": "caption"}, kinds={"caption": "texts"})
        return fix if has_captions else ""
    fields, kinds, images = {}, {}, table.cells_of(table.file_column)
    for column in table.unused:
        header, cells = table.header[column], table.cells_of(column)
        is_taken = header in ("image", "label", *RESERVED)
        name = header if FIELD_NAME.fullmatch(header) and not is_taken else f"field{column + 1}"
        if cells and all(map(names.is_image, cells)) and cells != images:
            fields[name], kinds[name] = header, "image"
        elif cells and (plain(header) in ("text", "caption", "prompt") or _is_caption(cells)):
            fields[name] = header
    return flags(fields=fields, kinds=kinds)


def _identifies_rows(table: Table, column: int) -> bool:
    """Whether it counts the rows or holds addresses, or unasked has another text in every row."""
    cells = table.cells_of(column)
    if len(cells) < 4 or len(set(cells)) < len(cells):
        return False
    if all(re.fullmatch("[0-9]{1,18}", cell) for cell in cells):
        return sorted(map(int, cells)) in ([*range(len(cells))], [*range(1, len(cells) + 1)])
    is_text = all(parse_number(cell, True) is None and cell[0] not in "[(" for cell in cells)
    return (is_text and not table.file.asked_for) or all("://" in cell for cell in cells)


def _is_caption(cells: list[str]) -> bool:
    return 2 * len({cell for cell in cells if cell.count(" ") > 3}) > len(cells)


def _split_column(table: Table) -> int | None:
    """One that is named like it, or else one that holds only the names of several splits."""
    free = [column for column in range(len(table.header)) if column not in table.label_columns]
    for column in free:
        if plain(name := table.header[column]) not in SPLIT_HEADERS:
            continue
        values = {cells[column] for _, cells in table.rows}
        odd = {value for value in values if not names.split_of_value(value)}
        if not odd:
            return column
        if odd != values:
            line, cells = next(row for row in table.rows if row[1][column] in odd)
            raise DatasetError(
                f"{table.file.shown}, line {line}: {cells[column]!r} in column {name} is not a "
                "split. Use train, validation or test, or rename the column."
            )
    for column in table.unused:
        if all(names.split_of_value(cells[column]) for _, cells in table.rows) and (
            len({cells[column] for _, cells in table.rows}) > 1
        ):
            return column
    return None


def _column(table: Table, name: str, option: Message) -> list[int]:
    """A column by its name or number; or all the parts of a JSON list."""
    header, shown = table.header, table.file.shown
    found = [i for i, cell in enumerate(header) if cell == name]
    found = found or [i for i, cell in enumerate(header) if cell.lower() == name.lower()]
    if (count := len(found)) > 1:
        raise DatasetError(f"{shown} has {count} columns named {name!r}. Give {option} a number.")
    if found := found or [i for i, cell in enumerate(header) if cell.startswith(name + "[")]:
        return found
    if name.isdecimal() and 1 <= int(name) <= len(header):
        return [int(name) - 1]
    if "," in name and option != flag("file_column"):
        return [i for part in name.split(",") for i in _column(table, part.strip(), option)]
    raise UsageError(f"{option}: {shown} has no column {name!r}. It has {some(header, 50)}.")


def likely_file_columns(matches: Counter[int]) -> list[int]:
    return [column for column, count in matches.items() if 2 * count >= max(matches.values())]


def _file_column(table: Table, matches: Counter[int]) -> int:
    rows, heads = table.rows, list(map(plain, table.header))
    tests: tuple[Callable[[int], object], ...] = (
        lambda column: any(names.is_image(cells[column]) for _, cells in rows),
        lambda column: heads[column] not in ("", "unnamed0", "index", "y", *LABEL_HEADERS),
        # A column named id may only number the rows, so it does not count here.
        lambda column: heads[column] != "id" and FILE_HEADER.fullmatch(heads[column]),
        lambda column: matches[column] == max(matches.values()),
    )
    likely = sorted(likely_file_columns(matches))
    for test in tests:
        likely = list(filter(test, likely)) or likely
    if any(cells[column] != cells[likely[0]] for column in likely[1:] for _, cells in rows):
        found = some([table.header[column] for column in likely])
        another = flags(fields={"NAME": "COLUMN"}, kinds={"NAME": "image"})
        raise DatasetError(
            f"{table.file.shown} names images in several columns ({found}). Choose one with "
            f"{flag('file_column')}. To store another, add {another}."
        )
    return likely[0]


def _is_the_images_own(table: Table, column: int) -> bool:
    """Whether all rows of one image have the same value here, as a label's would."""
    said = {
        (without_row_number(cells[table.file_column]), cells[column]) for _, cells in table.rows
    }
    return len(said) == len({name for name, _ in said})


def _label_columns(
    table: Table, has_several_rows: bool, may_guess: Callable[[], bool]
) -> list[int]:
    header, shown = table.header, table.file.shown
    if table.grid.is_coco:
        return [column for column in table.unused if header[column] == "category"]
    candidates, named = [], []
    for column in table.unused:
        name, cells = plain(header[column]), table.cells_of(column)
        if name == "label" and not cells:
            if table.file.asked_for and not table.field_columns:
                fix = f"Choose another with {flag('label_column')}."
                raise DatasetError(f"The column {header[column]} of {shown} is empty. {fix}")
            return []
        is_trailing = not header[column] and column > table.file_column
        is_remark = _NEVER_LABELS.fullmatch(name) and not is_trailing
        if cells and not is_remark and (name == "name" or not FILE_HEADER.fullmatch(name)):
            if name in LABEL_HEADERS:
                named.append(column)
            if column in named or not (_is_caption(cells) or all(map(names.is_image, cells))):
                candidates.append(column)
    if len(named) == 1:
        return named
    if not named and candidates and not may_guess():
        return []
    candidates = [c for c in candidates if not has_several_rows or _is_the_images_own(table, c)]

    def is_numeric(column: int) -> bool:
        values = [parse_number(cell, table.grid.decimal_comma) for cell in table.cells_of(column)]
        return 2 * values.count(None) < len(values)

    may_be_vector = not named and not table.has_legend
    # In a table of a few rows, one of a vector's values may count up by chance.
    is_chance = candidates[1:] and len(table.rows) < 10 and all(map(is_numeric, candidates))
    spared = {*named, *(c for c in candidates if is_chance and c > table.file_column)}
    candidates = [c for c in candidates if c in spared or not _identifies_rows(table, c)]
    if len(candidates) <= 1 or (may_be_vector and all(map(is_numeric, candidates))):
        return candidates
    raise DatasetError(
        f"{shown} has several columns that could be the label "
        f"({some([header[column] for column in candidates], 12)}). "
        f"Choose with {flag('label_column')}."
    )
