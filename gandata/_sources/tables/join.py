"""Joining label tables to images. Whatever does not join one to one is named, never guessed."""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from gandata._console import say, some
from gandata._errors import DatasetError
from gandata._format.kinds import UNLABELLED, ClassField, Field, NumberField
from gandata._format.manifest import SPLIT_NAME, Reject
from gandata._options import Options
from gandata._sources.files import layout, names
from gandata._sources.source import numbered_classes
from gandata._sources.tables.columns import LABEL_HEADERS, Table, number, plain
from gandata._sources.tables.finder import Finder
from gandata._sources.tables.header import find_table
from gandata._sources.tables.text import NotLabels, readings

_FLOAT32_MAX = 3.4028234e38
_MISSING = re.compile(r"(?i)#?n/?a|nan|null|none")  # among numbers; among names they are names


class TableFile(NamedTuple):
    shown: str
    data: bytes
    base: str  # its folder within the source
    asked_for: bool


@dataclass
class Labels:
    """A label for each image, by its number."""

    label: Field
    values: list[Any]
    left_out: dict[int, str] = field(default_factory=dict)
    stray_rows: list[Reject] = field(default_factory=list)
    channels: int | None = None


class _Entry(NamedTuple):
    table: Table
    line: int
    cells: tuple[str, ...]
    split: str | None

    @property
    def where(self) -> str:
        return f"{names.base_name(self.table.shown)}, line {self.line}"

    @property
    def says(self) -> str:
        return (some(self.cells) or "nothing") + (f" in {self.split}" if self.split else "")


def from_tables(
    files: list[TableFile], paths: list[str], keys: list[str], splits: list[str], options: Options
) -> Labels | None:
    """The labels, or None if tables that nobody asked for hold none. Updates `splits`."""
    finder = Finder(paths, keys)
    tables: list[tuple[Table, TableFile]] = []
    hints: dict[str, Any] | None = None
    for file in files:
        find = partial(finder.find, base=file.base)
        try:
            grids = readings(file.data, file.shown)
            found = find_table(grids, file.shown, find, options)
        except NotLabels as error:
            if file.asked_for or options.label_column or options.file_column:
                raise
            say(f"Not using a table: {error}")
            continue
        grid = found.grid if isinstance(found, Table) else found
        if grid.is_stylegan:
            hints = grid.hints
        if isinstance(found, Table) and found.label_columns:
            tables.append((found, file))
        elif file.asked_for and not grid.is_stylegan:
            raise DatasetError(
                f"{file.shown} has no column of labels. Name one with --label-column."
                if grid.rows
                else f"{file.shown} has no rows."
            )
        elif not grid.is_stylegan:
            say(f"{file.shown} has no column of labels, so it is not used.")
    if not tables and hints is None:
        return None
    result = Labels(ClassField(), [None] * len(keys))
    if hints:
        _apply_hints(hints, result, paths, files[0].base, splits)
    if not tables:
        say(f"{files[0].shown} says that there are no labels, so folders are not classes.")
        return result
    first = tables[0][0]
    say(
        f"Labels come from {some([t.shown for t, _ in tables], 3)}, "
        f"column {some(first.label_names)}."
    )

    entries: dict[int, _Entry] = {}
    for table, file in tables:
        _join(table, file, finder, keys, splits, entries, result)
    _label_values(entries, hints, result)
    has_classes = isinstance(result.label, ClassField) and result.label.names
    labelled_splits = {splits[image] for image in (*entries, *result.left_out)}
    for image in range(len(keys)):
        if image in entries:
            splits[image] = entries[image].split or splits[image]
        elif has_classes and splits[image] not in labelled_splits:
            result.values[image] = UNLABELLED  # a whole split without labels, as on Kaggle
        else:
            result.left_out.setdefault(image, "no row in the label table")
    return result


def _apply_hints(
    hints: dict[str, Any], result: Labels, paths: list[str], base: str, splits: list[str]
) -> None:
    """An export records what its folder names can't."""
    if hints.get("channels") in (1, 3, 4):
        result.channels = int(hints["channels"])
    known = [name for name in _strings(hints.get("splits")) if SPLIT_NAME.fullmatch(name)]
    for image, path in enumerate(paths):
        if (folder := layout.top_folder(path.removeprefix(base + "/"))) in known:
            splits[image] = folder


def _strings(value: Any) -> tuple[str, ...]:
    return tuple(names.clean(str(name)) for name in value) if isinstance(value, list) else ()


def _join(
    table: Table,
    file: TableFile,
    finder: Finder,
    keys: list[str],
    splits: list[str],
    entries: dict[int, _Entry],
    result: Labels,
) -> None:
    table_split = names.split_mentioned(names.base_name(table.shown))
    for line, cells in table.rows:
        name, column = cells[table.file_column], table.split_column
        split = None if column is None else names.split_of_value(cells[column])
        entry = _Entry(table, line, tuple(cells[c] for c in table.label_columns), split)
        images = finder.find(name, file.base) if name else []
        if len(images) > 1:  # train.csv speaks of train/7.jpg, not of test/7.jpg
            images = [i for i in images if splits[i] == (split or table_split)] or images
        if len(images) != 1:
            fits = some([keys[image] for image in images], 3)
            why = f"could be any of {fits}: add the folder" if images else "no such image"
            result.stray_rows.append(Reject(name or "(no name)", f"{entry.where}: {why}"))
            continue
        first = entries.setdefault(images[0], entry)
        if (first.cells, first.split) != (entry.cells, split):
            result.left_out[images[0]] = (
                f"conflicting rows: {first.where} says {first.says}, "
                f"and {entry.where} says {entry.says}"
            )
    for image in result.left_out:
        entries.pop(image, None)


def _label_values(entries: dict[int, _Entry], hints: dict[str, Any] | None, result: Labels) -> None:
    tables = {id(entry.table): entry.table for entry in entries.values()}.values()
    headers = {table.label_names for table in tables}
    if len(headers) > 1 and not all(len(h) == 1 and plain(h[0]) in LABEL_HEADERS for h in headers):
        found = some([f"{some(table.label_names)} in {table.shown}" for table in tables])
        raise DatasetError(f"The label tables have different columns: {found}. Rename them alike.")
    columns = min(headers, default=("",))
    texts = {entry.cells[0] for entry in entries.values()} - {""}
    numbers = {text: n for text in texts if (n := number(text, decimal_comma=True)) is not None}
    is_numeric = 2 * len(numbers) > len(texts)
    measures = is_numeric and not all(n.is_integer() for n in numbers.values())
    if len(columns) > 1 or columns[0].endswith("[0]") or measures:
        given = _strings((hints or {}).get("columns"))
        result.label = NumberField(given if len(given) == len(columns) else columns)
        _check_thousands(entries)
        for image, entry in entries.items():
            result.values[image] = _vector(entry, columns)
    else:
        result.label, ids = _classes(texts, numbers if is_numeric else {}, hints)
        for image, entry in entries.items() if result.label.names else ():
            result.values[image] = ids.get(entry.cells[0], UNLABELLED)


def _classes(
    texts: set[str], numbers: dict[str, float], hints: dict[str, Any] | None
) -> tuple[Field, dict[str, int]]:
    """The classes, and the id of each text. `numbers` has the texts' values, if most have one."""
    if numbers:
        texts = {text for text in texts if not _MISSING.fullmatch(text)}
        # Beside 0, -1 means no class; but 1 and -1 are two classes.
        if 0 in numbers.values() and min(numbers.values()) == -1:
            texts = {text for text in texts if numbers.get(text) != -1}
    if hints is not None and all(re.fullmatch("[0-9]{1,18}|-1", text) for text in texts):
        ids = {text: int(text) for text in texts}  # StyleGAN's labels are ids already
        count, given = max(ids.values(), default=-1) + 1, _strings(hints.get("classes"))
        if given and len(given) >= count:
            return ClassField(given), ids
        return numbered_classes(count, "dataset.json"), ids
    # pandas writes 1 as 1.0 in a column that has a gap.
    spelled = {t: re.sub(r"^(-?[0-9]+)[.,]0+$", r"\1", t) if numbers else t for t in texts}
    order = names.class_order(spelled.values())
    by_name = {name: position for position, name in enumerate(order)}
    ids = {text: by_name[name] for text, name in spelled.items()}
    return ClassField(order), ids


def _vector(entry: _Entry, columns: tuple[str, ...]) -> tuple[float, ...]:
    values = []
    for name, cell in zip(columns, entry.cells, strict=True):
        value = number(cell, entry.table.grid.decimal_comma)
        if value is None or abs(value) > _FLOAT32_MAX:
            raise DatasetError(
                f"{entry.table.shown}, line {entry.line}: column {name} has "
                f"{repr(cell) if cell else 'no value'}, and a vector label takes only numbers. "
                "Correct it, or choose other columns with --label-column."
            )
        values.append(value)
    return tuple(values)


def _check_thousands(entries: dict[int, _Entry]) -> None:
    """1,234 is a thousand or a fraction; only another number with a comma can tell which."""
    doubtful = None
    for entry in entries.values():
        for cell in entry.cells:
            if re.fullmatch(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}", cell):
                doubtful = doubtful or (entry, cell)
            elif "," in cell:
                return
    if doubtful:
        entry, cell = doubtful
        raise DatasetError(
            f"{entry.table.shown}, line {entry.line}: the comma in {cell} could mark thousands "
            "or decimals. Write the numbers with a decimal point and no grouping."
        )
