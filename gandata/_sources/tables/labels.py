"""What the cells of a table's label columns mean: classes, a vector or tags."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gandata._base.console import some, warn
from gandata._base.errors import DatasetError, UsageError
from gandata._base.wording import flag, flags
from gandata._format.kinds import UNLABELLED, ClassField, Field, NumberField, TagsField
from gandata._sources import list_cells
from gandata._sources.files import names
from gandata._sources.intake import prepared
from gandata._sources.source import named_classes, numbered_classes
from gandata._sources.tables.columns import LABEL_HEADERS, Table, plain
from gandata._sources.tables.vectors import arrays
from gandata._sources.values import Numbers, parse_number

_AS_TAGS = flag("kinds", {"label": "tags"})
_MISSING = re.compile(r"(?i)#?n/?a|nan|null|none")  # no value, in a column of numbers only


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
            _warn_about_commas(texts)
        vector = TagsField if kind == "tags" else NumberField
        values = [_vector(entry, columns) for entry in entries]
        if kind == "tags" and not {value for row in values for value in row} <= {0, 1}:
            raise DatasetError(f"As tags, the columns {some(columns)} may hold only 0 and 1.")
        return vector(given if len(given) == len(columns) else columns), values
    if not kind:
        _warn_about_lists(texts)
    label, ids = classes_of(texts, numbers, hints)
    return label, [ids.get(entry.cells[0], UNLABELLED) for entry in entries]


def _warn_about_lists(texts: set[str]) -> None:
    def is_list(text: str) -> bool:
        parts = list_cells.SEPARATORS.split(text)
        return bool("|" in text or (parts[1:] and texts & {*parts}) or list_cells.kind_of({text}))

    if first := min(filter(is_list, texts), default=None):
        warn(
            f"The label {first[:60]!r} looks like a list, but is taken for one class. "
            f"For several tags per image, add: {_AS_TAGS}"
        )


def _warn_about_spellings(texts: set[str]) -> None:
    """Single letters are left alone, because their case is what handwriting sets tell apart."""
    spellings: dict[str, list[str]] = {}
    for text in sorted(text for text in texts if len(text) > 1):
        words = unicodedata.normalize("NFKC", text).casefold().rstrip(".").split()
        spellings.setdefault(" ".join(words), []).append(repr(text[:60]))
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        warn(f"These labels look alike, but are taken for different classes: {some(alike)}.")


def _warn_about_commas(texts: set[str]) -> None:
    if first := min((text for text in texts if "," in text), default=None):
        warn(
            f"The label {first[:60]!r} is taken for one number with a decimal comma. "
            f"For several ids per image, add: {_AS_TAGS}"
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
        count, given = max(ids.values(), default=-1) + 1, strings(hints.get("classes"))
        if given and len(given) >= count:
            return ClassField(given), ids
        return numbered_classes(count, "dataset.json", ids), ids
    # pandas writes 1 as 1.0 in a column that has a gap.
    spelled = [re.sub(r"^(-?[0-9]+)[.,]0+$", r"\1", text) if numbers else text for text in texts]
    if not numbers:
        _warn_about_spellings(texts)
    label, found = named_classes(spelled)
    return label, dict(zip(texts, found, strict=True))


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
