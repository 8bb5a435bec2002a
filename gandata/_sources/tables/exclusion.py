"""`--exclude`: the keys or paths in a list, or the rows that a findings table marks to drop."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from gandata._base.console import counted, printable, some, warn
from gandata._base.errors import DatasetError
from gandata._base.wording import flag
from gandata._format.schema import Example
from gandata._sources.files import names
from gandata._sources.files.tree import File
from gandata._sources.options import Options
from gandata._sources.tables.grid import Row
from gandata._sources.tables.text import TableFile
from gandata._storage.location import Location

REASON = "excluded by " + flag("exclude")
EARLIER = "excluded"  # in a findings table, the problem of what its dataset was converted without

_YES, _NO = ("yes", "y", "true", "1", "x"), ("no", "n", "false", "0", "")


def spelled(key: str) -> str:
    """A key as a findings table holds it: without what a terminal or a table's reader would eat."""
    return key if key.isprintable() else printable(key).replace("\ufeff", "\\ufeff")


@dataclass(frozen=True)
class Excluded:
    splits: dict[str, set[str]]  # by `_listed` line; "" stands for any split
    roots: tuple[str, ...] = ()  # the source's names, with which `find` starts each path
    earlier: frozenset[str] = frozenset()  # lines that need no match: the source may be the dataset

    @cached_property
    def _lines(self) -> dict[str, list[str]]:
        """By each key or path within the source that they may mean."""
        found = defaultdict(list)
        for line in self.splits:
            parts = line.split("/")
            for start in [0, *(n + 1 for n, part in enumerate(parts) if part in self.roots)]:
                found["/".join(parts[start:])].append(line)
        return found

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for line in self.splits:
            found[names.base_name(_loose(line))].append(line)
        return found

    def naming(self, example: Example, *splits: str) -> list[str]:
        """The lines that exclude it. A key lacks any folder that wraps the source's files."""
        if not self.splits:
            return []
        image, wanted = example.fields.get("image"), {"", example.split, *splits}
        known_as = {example.key, image.name if isinstance(image, File) else example.key}
        lines = (line for name in known_as for line in self.mentioning(name))
        return [line for line in lines if self.splits[line] & wanted]

    def mentioning(self, key: str) -> list[str]:
        """The lines that name it under any split, for what a source rejects before it has one."""
        return self._lines.get(_listed(key), [])

    def resembling(self, key: str) -> str | None:
        """A line that differs only in its first folders, its case, its extension or more cells."""
        loose = _loose(key)
        lines = self._by_stem.get(names.base_name(loose), ())
        pairs = ((line, _loose(line)) for line in lines if line not in self.mentioning(key))
        return next((line for line, a in pairs if a.endswith(loose) or loose.endswith(a)), None)

    def check(self, matched: set[str], near_miss: tuple[str, str] | None) -> None:
        """`matched` has the lines that named something, and `near_miss` a line and a key."""
        if near_miss and not matched and near_miss[0] not in self.earlier:
            raise DatasetError(
                f"{flag('exclude')} matches nothing, though its line {near_miss[0]} looks like the "
                f"source's {near_miss[1]}. List each image by that key, or by its path as find "
                "prints it from the source's folder."
            )
        if rest := [
            line for line in self.splits if line not in matched and line not in self.earlier
        ]:
            warn(
                f"{flag('exclude')} has {counted(len(rest), 'key')} that the source lacks: "
                f"{some(rest, 3)}"
            )


def _listed(key: str) -> str:
    """A table's cells lose the white space around them."""
    return spelled(key).strip()


def _loose(line: str) -> str:
    path = re.split(r"[,;\t]|\\t", line.lower())[0].strip("\"' ")
    return "/" + (names.stem(path) if names.is_image(path) else path).lstrip("/")


def read_excluded(options: Options, storage: Location, source: str | None) -> Excluded:
    given = [source, storage.elsewhere(source).absolute().path] if source else []
    roots = tuple(names.clean(names.base_name(path)) for path in given)
    if not isinstance(path := options.exclude, str):
        return Excluded({_listed(names.clean(key)): {""} for key in path or ()}, roots)
    file = TableFile.given("list to exclude", path, storage, options.text_encoding)
    for grid in file.readings():
        for place, (_, cells) in enumerate(grid.rows[:20]):
            if {"key", "drop"} <= set(header := [cell.lower() for cell in cells]):
                return _from_findings(path, header, grid.rows[place + 1 :])
    lines = file.text.replace("\0", "\n").splitlines()
    # As `dir` and `find` print paths. A backslash before xNN is a key's spelling of a byte.
    paths = (re.sub(r"\\(?!x[89a-f][0-9a-f])", "/", line.strip()) for line in lines)
    keys = (re.sub("(?<!:)//+", "/", names.clean(key)).removeprefix("./") for key in paths if key)
    return Excluded({_listed(key): {""} for key in keys}, roots)


def _from_findings(path: str, header: list[str], rows: list[Row]) -> Excluded:
    dropped, kept, earlier = dict[str, set[str]](), dict[str, set[str]](), set[str]()
    for line, cells in rows:
        row = dict(zip(header, (cell.removeprefix("'").strip() for cell in cells), strict=False))
        if (mark := row.get("drop", "").lower()) not in (*_YES, *_NO, "drop"):
            raise DatasetError(f"{path}, line {line}: drop is {mark!r}. Write yes or no.")
        if row.get("key") and mark != "drop":
            marked, split = dropped if mark in _YES else kept, row.get("split", "")
            marked.setdefault(_listed(row["key"]), set()).update(
                {split, names.split_of_value(split) or split}
            )
            if row.get("problem") == EARLIER:
                earlier.add(_listed(row["key"]))
    if both := [key for key, splits in dropped.items() if splits & kept.get(key, set())]:
        images = counted(len(both), "image")
        warn(f"{path} has both yes and no for {images}, so they are dropped: {some(both, 3)}")
    return Excluded(dropped, earlier=frozenset(earlier))
