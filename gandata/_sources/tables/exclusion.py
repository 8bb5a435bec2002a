"""`--exclude`: the keys in a list, or the rows of a findings table that are marked to drop."""

import re
from typing import NamedTuple

from gandata._console import collecting, counted, say, some
from gandata._errors import DatasetError
from gandata._format.schema import Example, Missing
from gandata._options import Options
from gandata._sources.files import names
from gandata._sources.tables.text import readings, text_of
from gandata._storage.location import Location

_MARKS = dict.fromkeys(("yes", "y", "true", "1", "x"), True) | dict.fromkeys(
    ("no", "n", "false", "0", ""), False
)
_EXCLUDED = Missing("excluded by --exclude", is_unwanted=True)


class Excluded(NamedTuple):
    splits: dict[str, set[str]]  # by key; "" stands for any split

    def holds(self, key: str, *splits: str) -> bool:
        return not self.splits.get(key.strip(), set()).isdisjoint(["", *splits])

    def apply(self, example: Example, split: str, matched: set[str]) -> Example:
        """`split` is where --holdout puts it. The writer then lists it like any other reject."""
        if not self.splits or not self.holds(example.key, example.split, split):
            return example
        matched.add(example.key.strip())
        return example._replace(fields=example.fields | {"image": _EXCLUDED})

    def warn_about_unmatched(self, matched: set[str]) -> None:
        if rest := [key for key in self.splits if key not in matched]:
            say(f"--exclude has {counted(len(rest), 'key')} that the source lacks: {some(rest, 3)}")


def read_excluded(options: Options, storage: Location) -> Excluded:
    if not isinstance(path := options.exclude, str):
        return Excluded({names.clean(key).strip(): {""} for key in path or ()})
    if (data := storage.elsewhere(path).read_if_there()) is None:
        raise DatasetError(f"The list to exclude, {path}, does not exist.")
    for grid in readings(data, path, options.text_encoding):
        for place, (_, cells) in enumerate(grid.rows[:20]):
            if {"key", "drop"} <= set(header := [cell.lower() for cell in cells]):
                return _from_findings(path, header, grid.rows[place + 1 :])
    with collecting():  # its encoding has been announced
        lines = text_of(data, path, options.text_encoding).splitlines() if data else []
    # As `dir` and `find` print paths. A backslash before xNN is a key's spelling of a byte.
    paths = (re.sub(r"\\(?!x[89a-f][0-9a-f])", "/", line.strip()) for line in lines)
    return Excluded({names.clean(key).removeprefix("./"): {""} for key in paths if key})


def _from_findings(path: str, header: list[str], rows: list[tuple[int, list[str]]]) -> Excluded:
    marked: dict[bool, dict[str, set[str]]] = {True: {}, False: {}}
    for line, cells in rows:
        row = {
            name: cell.removeprefix("'").strip() for name, cell in zip(header, cells, strict=False)
        }
        if (mark := row.get("drop", "").lower()) not in _MARKS and mark != "drop":
            raise DatasetError(f"{path}, line {line}: drop is {mark!r}. Write yes or no.")
        if row.get("key") and mark != "drop":
            marked[_MARKS[mark]].setdefault(row["key"], set()).add(row.get("split", ""))
    if both := [
        key for key, splits in marked[True].items() if splits & marked[False].get(key, set())
    ]:
        say(
            f"{path} has both yes and no for {counted(len(both), 'image')}, so they "
            f"are dropped: {some(both, 3)}"
        )
    return Excluded(marked[True])
