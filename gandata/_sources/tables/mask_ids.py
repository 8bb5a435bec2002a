"""The table of `--mask-ids`: a mask's colours or values, with their ids and names."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from gandata._base.console import some
from gandata._base.errors import DatasetError
from gandata._base.wording import flag
from gandata._images.masks import MAX_ID, MaskIds
from gandata._sources.tables.columns import plain
from gandata._sources.tables.grid import Row
from gandata._sources.tables.text import TableFile
from gandata._sources.values import parse_number
from gandata._storage.location import Location

_SPELLINGS = {
    "r": "r|red|(colou?r|rgb)0",
    "g": "g|green|(colou?r|rgb)1",
    "b": "b|blue|(colou?r|rgb)2",
    "color": "colou?r|rgb|hex|hex(colou?r|code)|colou?r(hex|code)",
    "value": "(pixel|gr[ae]y)?value",
    "id": "id",
    "other id": "(class|label|train|category|new)(id|index)",
    "name": "(class|label|category)?name",
    "": "|a|alpha|(colou?r|rgb)3|unnamed0",  # columns that are ignored
}
_Entry = tuple[str, bool, int, int, str]  # where it is, whether it is a colour, key, id and name


def read_mask_ids(given: str | Mapping[Any, Any], root: Location, encoding: str | None) -> MaskIds:
    if isinstance(given, str):
        entries = list(_of_table(TableFile.given("table of ids", given, root, encoding)))
    else:
        entries = [_of_pair(key, number) for key, number in given.items()]
    if len({is_color for _, is_color, *_ in entries}) != 1:
        raise DatasetError(
            f"{flag('mask_ids')} needs at least one row, and either colours or values."
        )
    ids, named = dict[int, int](), dict[int, str]()
    for where, _, key, number, name in entries:
        if not 0 <= number <= MAX_ID:
            raise DatasetError(f"{where}: an id must be from 0 to {MAX_ID:,}, not {number}.")
        if ids.setdefault(key, number) != number:
            raise DatasetError(f"{where}: an earlier row gives the same pixels the id {ids[key]}.")
        named[number] = named.get(number) or name
    names = tuple(named.get(n) or str(n) for n in range(max(named) + 1))
    return MaskIds(entries[0][1], ids, names if any(named.values()) else ())


def _of_pair(key: Any, number: Any) -> _Entry:
    where, is_color = f"mask_ids, at {key!r}", isinstance(key, (str, tuple))
    text = " ".join(map(str, key)) if isinstance(key, tuple) else str(key)
    return (
        where,
        is_color,
        (_color if is_color else _whole)(text, where),
        _whole(str(number), where),
        "",
    )


def _of_table(file: TableFile) -> Iterator[_Entry]:
    header, columns, rows = _find_header(file)
    has_channels = {"r", "g", "b"} <= columns.keys()
    is_color = has_channels or "color" in columns
    if is_color and "value" in columns:
        raise DatasetError(f"{file.shown} has both colours and values. Keep those of the masks.")
    for line, cells in rows:
        if len(cells) > len(header):
            raise DatasetError(f"{file.shown}, line {line}: it has more cells than the header.")
        cells += [""] * (len(header) - len(cells))
    id_column = columns.get("id", columns.get("other id"))
    for column, name in enumerate(header) if id_column is None else ():
        if _role(name) is None and all(_as_whole(cells[column]) is not None for _, cells in rows):
            raise DatasetError(
                f"{file.shown}: if {name} holds the ids, name it id. If not, remove it."
            )
    for number, (line, cells) in enumerate(rows):
        where, said = f"{file.shown}, line {line}", {role: cells[n] for role, n in columns.items()}
        color = " ".join(said[c] for c in "rgb") if has_channels else said.get("color", "")
        key = _color(color, where) if is_color else _whole(said["value"], where)
        given = number if id_column is None else _whole(cells[id_column], where)
        yield where, is_color, key, given, said.get("name", "")


def _role(heading: str) -> str | None:
    return next(
        (r for r, spelled in _SPELLINGS.items() if re.fullmatch(spelled, plain(heading))), None
    )


def _find_header(file: TableFile) -> tuple[list[str], dict[str, int], list[Row]]:
    """The header, the place of each column that it has, and the rows below it."""
    first: list[str] = []
    for grid in file.readings():
        rows = [(0, grid.header), *grid.rows] if grid.header else grid.rows
        for place, (_, header) in enumerate(rows[:20]):
            first = first or header
            roles = [_role(heading) for heading in header]
            if {"color", "value"} & {*roles} or {"r", "g", "b"} <= {*roles}:
                if twice := [
                    h for h, r in zip(header, roles, strict=True) if r and roles.count(r) > 1
                ]:
                    raise DatasetError(
                        f"{file.shown} has columns that mean the same: {some(twice)}."
                    )
                columns = {role: number for number, role in enumerate(roles) if role}
                return header, columns, [row for row in rows[place + 1 :] if row[1] != header]
    raise DatasetError(
        f"{file.shown} needs a header with the columns r, g and b, or color, or value. "
        f"Its first row is: {some(first)}"
    )


def _as_whole(cell: str) -> int | None:
    number = parse_number(cell, decimal_comma=True)
    return (
        int(number) if number is not None and number.is_integer() and not cell.isalpha() else None
    )


def _whole(cell: str, where: str) -> int:
    if (number := _as_whole(cell)) is None:
        raise DatasetError(f"{where}: {cell[:60]!r} is not a whole number.")
    return number


def _color(cell: str, where: str) -> int:
    if found := re.fullmatch(r"(?i)(?:#|0x)?([0-9a-f]{6})|#([0-9a-f]{6})[0-9a-f]{2}", cell):
        return int(found[1] or found[2], 16)
    parts = re.split(r"[,;\s]+", re.sub(r"(?i)^(rgb)?[(\[]\s*|\s*[)\]]$", "", cell))
    channels = [level for part in parts if (level := _as_whole(part)) is not None]
    if len(parts) != 3 or len(channels) != 3 or not all(0 <= level <= 255 for level in channels):
        raise DatasetError(f"{where}: {cell[:60]!r} is not a colour, such as #40FF00 or 64 255 0.")
    return int.from_bytes(channels)
