"""What the cells of a table's label columns mean: classes, a vector or tags."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gandata._base.console import decided, some
from gandata._base.errors import DatasetError, UsageError
from gandata._base.wording import flag, flags
from gandata._format.kinds import UNLABELLED, ClassField, Field, NumberField, TagsField
from gandata._sources import list_cells
from gandata._sources.files import names
from gandata._sources.intake import prepared
from gandata._sources.source import are_too_sparse, check_spellings, named_classes, numbered_classes
from gandata._sources.tables.columns import LABEL_HEADERS, Table, plain
from gandata._sources.tables.vectors import arrays, as_cell
from gandata._sources.values import Numbers, parse_number

_AS_TAGS = flag("kinds", {"label": "tags"})
_MISSING = re.compile(r"(?i)#?n/?a|nan|null|none")  # no value, in a column of numbers only

_NO_CLASS = re.compile(r"(?i)#\S+[!?]|-?inf|\?+|.* [0-9]+|[0-9]+ .*")  # there, a mistake


class Entry(NamedTuple):
    """The row that an image has."""

    table: Table
    line: int
    row: list[str]
    split: str | None

    @property
    def cells(self) -> tuple[str, ...]:
        return tuple(self.row[column] for column in self.table.label_columns)

    @property
    def where(self) -> str:
        unit = "annotation" if self.table.grid.is_coco else "line"
        return f"{names.base_name(self.table.file.shown)}, {unit} {self.line}"


def strings(value: Any) -> tuple[str, ...]:
    return tuple(names.clean(str(name)) for name in value) if isinstance(value, list) else ()


def labels_of(
    entries: Sequence[Entry], hints: dict[str, Any] | None, kind: str | None
) -> tuple[Field, list[Any]]:
    """The label's field, and each entry's value. `hints` are those of a `dataset.json`."""
    tables = {id(entry.table): entry.table for entry in entries}.values()
    headers = {table.label_names for table in tables}
    if len(headers) > 1 and not all(len(h) == 1 and plain(h[0]) in LABEL_HEADERS for h in headers):
        found = some([f"{some(table.label_names)} in {table.file.shown}" for table in tables])
        raise DatasetError(f"The label tables have different columns: {found}. Rename them alike.")
    columns = min(headers, default=("",))
    is_list = len(columns) > 1 or columns[0].endswith("[0]")
    kind = kind or ("tags" if hints and hints.get("tags") else None)
    if kind in (None, "tags") and (lists := _lists_of_tags(entries, columns, kind)):
        if not kind:
            _say_tags(max(lists, key=len), is_list)
        return TagsField(), [prepared(TagsField(), cell) for cell in lists]
    if kind == "tags" and not is_list:
        return TagsField(), [prepared(TagsField(), entry.cells[0]) for entry in entries]
    if kind == "class" and is_list:
        raise UsageError(
            f"A class is one column, not {some(columns)}. Choose with {flag('label_column')}."
        )
    texts = {entry.cells[0] for entry in entries} - {""}
    if kind in (None, "number") and not is_list and list_cells.kind_of(texts) == "array":
        return _listed_vectors(entries, columns[0])
    numbers = numbers_of(texts)
    measures = not all(number.is_integer() for number in numbers.values())
    if is_list or kind == "number" or (measures and kind != "class"):
        given = strings((hints or {}).get("columns"))
        check_thousands((entry, cell) for entry in entries for cell in entry.cells)
        if not (kind or is_list) and any(table.grid.separator == "," for table in tables):
            _check_commas(texts)
        vector = TagsField if kind == "tags" else NumberField
        values = [_vector(entry, columns) for entry in entries]
        if kind == "tags" and not {value for row in values for value in row} <= {0, 1}:
            raise DatasetError(f"As tags, the columns {some(columns)} may hold only 0 and 1.")
        return vector(given if len(given) == len(columns) else columns), values
    label, ids = classes_of(texts, numbers, hints, None if kind else "label")
    return label, [ids.get(entry.cells[0], UNLABELLED) for entry in entries]


def _lists_of_tags(
    entries: Sequence[Entry], columns: tuple[str, ...], kind: str | None
) -> list[str]:
    """The cells, if they are lists of tags. Numbers are, if they are whole and vary in count."""
    is_spread = columns[0].endswith("[0]") and all(name.endswith("]") for name in columns)
    if len(columns) > 1 and not is_spread:
        return []
    cells = [as_cell(entry.cells) if is_spread else entry.cells[0] for entry in entries]
    texts = set(cells) - {""}
    if is_spread or list_cells.kind_of(texts) == "array":
        lists = [list_cells.items(text) or [] for text in texts]
        are_ids = all(type(item) is int and item >= 0 for found in lists for item in found)
        return cells if are_ids and len({len(found) for found in lists if found}) > 1 else []
    return cells if not kind and not numbers_of(texts) and list_cells.are_lists(texts) else []


def _say_tags(longest: str, has_columns: bool) -> None:
    undo = "" if has_columns else f" For one class each, add {flag('kinds', {'label': 'class'})}"
    decided(f"The labels are lists, such as {longest[:60]!r}, so they are tags.{undo}")


def _check_commas(texts: set[str]) -> None:
    if first := min((text for text in texts if "," in text), default=None):
        raise DatasetError(
            f"The label {first[:60]!r} could be a list of ids or a number with a decimal comma. "
            f"Say which.\n  Ids: {_AS_TAGS}\n  Numbers: {flag('kinds', {'label': 'number'})}"
        )


def _listed_vectors(entries: Sequence[Entry], column: str) -> tuple[Field, list[Any]]:
    rows = arrays([entry.cells[0] for entry in entries])
    sizes = sorted({np.size(row) for row in rows if isinstance(row, np.ndarray)})
    if len(sizes) > 1:
        raise DatasetError(
            f"The lists in column {column} hold {sizes[0]} to {sizes[-1]} numbers, and a vector "
            f"label has one length. If they are the ids of tags, add: {_AS_TAGS}"
        )
    label = NumberField(tuple(f"{column}[{n}]" for n in range(max(sizes, default=1))))
    return label, [prepared(label, row) for row in rows]


def numbers_of(texts: set[str]) -> dict[str, float]:
    """The values of the texts that are numbers, if most are."""
    numbers = {t: n for t in texts if (n := parse_number(t, decimal_comma=True)) is not None}
    return numbers if 2 * len(numbers) > len(texts) else {}


def classes_of(
    texts: set[str], numbers: dict[str, float], hints: dict[str, Any] | None, unasked: str | None
) -> tuple[Field, dict[str, int]]:
    """The classes, and the id of each text. Whole numbers are their own ids, as in an array.

    `numbers` has the texts' values, if most have one. `unasked` is the field's name, unless an
    option gave its kind.
    """
    if numbers:
        texts = {text for text in texts if not _MISSING.fullmatch(text)}
        if unasked and (odd := min(filter(_NO_CLASS.fullmatch, texts), default=None)):
            raise DatasetError(
                f"The labels are numbers, except for {odd[:60]!r}. Correct it, or number them all "
                f"as names with {flags(kinds={unasked: 'class'})}"
            )
    # pandas writes 1 as 1.0 in a column that has a gap, and NumPy as 1e+00.
    whole = {
        t: n for t, n in numbers.items() if n.is_integer() and re.search("[.,]|[0-9][eE]|[^ -~]", t)
    }
    spelled = {text: str(int(whole[text])) if text in whole else text for text in texts}
    is_sign = hints is None and set(spelled.values()) == {"-1", "1"}  # two classes, as in CelebA
    if not is_sign and all(re.fullmatch("[0-9]{1,18}|-1", text) for text in spelled.values()):
        ids = {text: int(number) for text, number in spelled.items()}
        count, given = max(ids.values(), default=-1) + 1, strings((hints or {}).get("classes"))
        if given and len(given) >= count:
            return ClassField(given), ids
        if hints is not None or not are_too_sparse(count, ids):
            if unasked and 2 * len(ids) < count:
                other = flags(kinds={unasked: "number"})
                decided(f"Numbers up to {count - 1:,} are class ids. For measures, add {other}")
            return numbered_classes(count, "dataset.json", ids), ids
        decided("The labels are too large for class ids, so they are names, numbered in order.")
    if unasked and not numbers:
        check_spellings(texts, unasked)
    label, found = named_classes(list(spelled.values()))
    return label, dict(zip(spelled, found, strict=True))


def _vector(entry: Entry, columns: tuple[str, ...]) -> Numbers:
    values = []
    for name, cell in zip(columns, entry.cells, strict=True):
        value = parse_number(cell, entry.table.grid.decimal_comma)
        if value is None:
            keep = flags(defaults={"label": "NUMBER"})
            offer = "" if any(entry.cells) else f" To keep it, add: {keep}"
            raise DatasetError(
                f"{entry.table.file.shown}, line {entry.line}: column {name} has "
                f"{repr(cell) if cell else 'no value'}, and a vector label takes only numbers. "
                f"Correct it, or choose other columns with {flag('label_column')}.{offer}"
            )
        values.append(value)
    return Numbers(values)


def check_thousands(cells: Iterable[tuple[Entry, str]]) -> None:
    """1,234 is a thousand or a fraction; only another number with a comma can tell which."""
    doubtful = None
    for entry, cell in cells:
        if re.fullmatch(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}", cell):
            doubtful = doubtful or (entry, cell)
        elif "," in cell:
            return
    if doubtful:
        entry, cell = doubtful
        raise DatasetError(
            f"{entry.table.file.shown}, line {entry.line}: the comma in {cell} could mark "
            "thousands or decimals. Write the numbers with a decimal point and no grouping."
        )
