"""The shapes in which JSON holds a table."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from gandata._base.errors import parsing
from gandata._sources.files import names
from gandata._sources.tables import coco
from gandata._sources.tables.grid import Grid, NotLabels, cell_text, tidy

_SHORT_LIST = 64
_MOST_COLUMNS = 256  # beyond which the keys are surely the rows


def grids_of(text: str, shown: str) -> list[Grid]:
    """JSON Lines, records, columns, a map from file to label or row, COCO's or StyleGAN's form."""
    decoder, values = json.JSONDecoder(), []
    position, line, space = 0, 1, re.compile(r"\s*")
    with parsing(shown, "JSON"):
        while (start := space.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            line += text.count("\n", position, start)
            value, position = decoder.raw_decode(text, start)
            values.append((line, value))
            line += text.count("\n", start, position)
    first = values[0][1]
    if len(values) == 1 and isinstance(first, dict):
        if coco.is_coco(first):
            with parsing(shown, "COCO's JSON"):
                return [coco.grid_of(first)]
        if "labels" in first and not any(isinstance(value, str) for value in first.values()):
            pairs = first["labels"] or []
            if not isinstance(pairs, list):
                pairs = list(pairs.items()) if isinstance(pairs, dict) else [pairs]
            grid = _records(list(enumerate(pairs, 1)), shown)
            hints = first.get("gandata")
            grid.hints = hints if isinstance(hints, dict) else {}
            return [grid]
        if first and all(isinstance(inner, dict) for inner in first.values()):
            return [_records(list(enumerate(rows, 1)), shown) for rows in _orientations(first)]
        if all("." in key for key in first):
            values = list(enumerate(first.items(), 1))
    elif len(values) == 1 and all(isinstance(value, (dict, list)) for value in first):
        values = list(enumerate(first, 1))
    return [_records(values, shown)]


def _orientations(table: dict[str, dict[str, Any]]) -> Iterator[Iterable[dict[str, Any]]]:
    """An object of objects has a row under each key, or a column, as pandas writes by default."""
    inner = dict.fromkeys(itertools.chain(*table.values()))
    has_paths = all(map(names.is_image, table))
    if has_paths or len(inner) <= _MOST_COLUMNS:
        yield (
            {"file": key} | {n: v for n, v in row.items() if n != "file"}
            for key, row in table.items()
        )
    if not has_paths and (len(table) <= _MOST_COLUMNS or len(inner) > _MOST_COLUMNS):
        yield (
            {"": key} | {name: column.get(key) for name, column in table.items()} for key in inner
        )


def _records(values: list[tuple[int, Any]], shown: str) -> Grid:
    """A column that holds only lists of numbers becomes a column for each place in them.

    Lists stay in one cell where a few long ones would leave the other rows full of empty cells.
    """
    records = [(line, _record(value, f"{shown}, row {line}")) for line, value in values]
    given = [(n, cell) for _, record in records for n, cell in record.items() if cell is not None]
    spread = {n for n, cell in given if cell} - {n for n, cell in given if not _is_vector(cell)}
    for name in list(spread):
        lengths = [len(record.get(name) or ()) for _, record in records]
        if max(lengths) > max(_SHORT_LIST, 4 * sum(lengths) / len(lengths)):
            spread.remove(name)
    header: dict[str, None] = {}
    flat = []
    for line, record in records:
        cells: dict[str, str] = {}
        for name, cell in record.items():
            if name in spread:
                numbers = ("nan" if number is None else str(number) for number in cell or ())
                cells |= {f"{name}[{place}]": number for place, number in enumerate(numbers)}
            else:
                cells[name] = cell_text(cell)
        header |= dict.fromkeys(cells)
        flat.append((line, cells))
    rows = tidy((line, [cells.get(name, "") for name in header]) for line, cells in flat)
    return Grid(rows, [names.clean(name.strip()) for name in header])


def _record(value: Any, where: str) -> dict[str, Any]:
    if isinstance(value, (list, tuple)) and len(value) == 2:
        return {"file": value[0], "label": value[1]}
    if not isinstance(value, dict):
        raise NotLabels(f"{where}: expected an object or a [file, label] pair.")
    return value


def _is_vector(cell: Any) -> bool:
    return isinstance(cell, list) and all(isinstance(item, int | float | None) for item in cell)
