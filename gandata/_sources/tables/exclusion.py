"""`--exclude`: the keys in a list, or the rows of a findings table that are marked to drop."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from gandata._base.console import counted, printable, some, warn
from gandata._base.errors import DatasetError
from gandata._base.wording import flag
from gandata._sources.files import names
from gandata._sources.options import Options
from gandata._sources.tables.grid import Row
from gandata._sources.tables.text import TableFile
from gandata._storage.location import Location

_YES, _NO = ("yes", "y", "true", "1", "x"), ("no", "n", "false", "0", "")


def spelled(key: str) -> str:
    """A key as a findings table holds it: without what a terminal or a table's reader would eat."""
    return key if key.isprintable() else printable(key).replace("\ufeff", "\\ufeff")


class Excluded(NamedTuple):
    splits: dict[str, set[str]]  # by `_listed` key; "" stands for any split

    def holds(self, key: str, *splits: str) -> bool:
        return bool(self.splits) and not self.splits.get(_listed(key), set()).isdisjoint(
            ["", *splits]
        )

    def mentions(self, key: str) -> bool:
        """Under any split, for what a source rejects before it has one."""
        return _listed(key) in self.splits

    def warn_about_unmatched(self, matched: Iterable[str]) -> None:
        known = set(map(_listed, matched))
        if rest := [key for key in self.splits if key not in known]:
            warn(
                f"{flag('exclude')} has {counted(len(rest), 'key')} that the source lacks: "
                f"{some(rest, 3)}"
            )


def _listed(key: str) -> str:
    """A table's cells lose the white space around them."""
    return spelled(key).strip()


def read_excluded(options: Options, storage: Location) -> Excluded:
    if not isinstance(path := options.exclude, str):
        return Excluded({_listed(names.clean(key)): {""} for key in path or ()})
    file = TableFile.given("list to exclude", path, storage, options.text_encoding)
    for grid in file.readings():
        for place, (_, cells) in enumerate(grid.rows[:20]):
            if {"key", "drop"} <= set(header := [cell.lower() for cell in cells]):
                return _from_findings(path, header, grid.rows[place + 1 :])
    lines = file.text.splitlines()
    # As `dir` and `find` print paths. A backslash before xNN is a key's spelling of a byte.
    paths = (re.sub(r"\\(?!x[89a-f][0-9a-f])", "/", line.strip()) for line in lines)
    return Excluded({_listed(names.clean(key).removeprefix("./")): {""} for key in paths if key})


def _from_findings(path: str, header: list[str], rows: list[Row]) -> Excluded:
    dropped, kept = dict[str, set[str]](), dict[str, set[str]]()
    for line, cells in rows:
        row = dict(zip(header, (cell.removeprefix("'").strip() for cell in cells), strict=False))
        if (mark := row.get("drop", "").lower()) not in (*_YES, *_NO, "drop"):
            raise DatasetError(f"{path}, line {line}: drop is {mark!r}. Write yes or no.")
        if row.get("key") and mark != "drop":
            marked = dropped if mark in _YES else kept
            marked.setdefault(_listed(row["key"]), set()).add(row.get("split", ""))
    if both := [key for key, splits in dropped.items() if splits & kept.get(key, set())]:
        images = counted(len(both), "image")
        warn(f"{path} has both yes and no for {images}, so they are dropped: {some(both, 3)}")
    return Excluded(dropped)
