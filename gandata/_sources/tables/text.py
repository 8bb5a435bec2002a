"""From a table file's bytes to rows of text cells. No cell is taken for a number or for NaN."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from gandata._base.errors import DatasetError
from gandata._base.text import decoded, undecodable
from gandata._base.wording import flag
from gandata._sources.files import names
from gandata._sources.files.tree import File, Tree
from gandata._sources.intake.texts import MAX_TEXT, TOO_LONG
from gandata._sources.tables import json_rows, workbooks
from gandata._sources.tables.grid import Grid, NotLabels, tidy
from gandata._storage.location import Location

_SPREADSHEETS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_LONGEST_LINE = 4 * MAX_TEXT  # so a row has room for several texts
_MOST_WORDS = 1 << 16  # a line with more holds a long text, and spaces are not its separator
_LINE_END = re.compile(r"\r*\n|\r")
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\["])')
# JSON that follows only comment lines, or that follows a Markdown fence.
_WRAPPED_JSON = re.compile(r'(?m)(\A(\s*+(#|//).*+)++|^```.*+)\s*+(\{\s*+"|\[\s*+[{\[])')


@dataclass
class TableFile:
    """A table or a list. Its text is decoded at most once."""

    shown: str
    data: bytes
    encoding: str | None
    base: str = ""  # its folder within the source
    asked_for: bool = True

    @classmethod
    def within(cls, tree: Tree, file: File) -> "TableFile":
        return cls(tree.where(file), tree.read(file), tree.text_encoding, file.folder, False)

    @classmethod
    def given(cls, what: str, path: str, root: Location, encoding: str | None) -> "TableFile":
        """A file that an option names. It may lie within the source at `root`."""
        if (data := (location := root.elsewhere(path)).read_if_there()) is None:
            raise DatasetError(f"The {what} {path} does not exist.")
        before, _, inside = location.absolute().path.partition(f"{root}/")
        return cls(path, data, encoding, "" if before else names.folder_of(inside))

    @cached_property
    def text(self) -> str:
        try:
            return decoded(self.data, self.encoding).replace("\ufeff", "").rstrip("\x1a\0")
        except UnicodeDecodeError as error:
            raise DatasetError(
                f"{self.shown}: {undecodable(error)}. Save it as UTF-8 text, or name its encoding "
                f"with {flag('text_encoding')}, as in cp1252, cp1251, cp932 or gbk."
            ) from None

    def readings(self) -> Iterable[Grid]:
        """Each sheet of a workbook, or a text split by each separator that it has."""
        if self.data.startswith(_SPREADSHEETS):
            return workbooks.sheets(self.data, self.shown)
        if _JSON.match(self.text):
            return json_rows.grids_of(self.text, self.shown)
        if _WRAPPED_JSON.search(self.text, 0, 1 << 16):
            raise NotLabels(
                f"{self.shown} has JSON under a comment or a Markdown fence, which JSON does not "
                "allow. Remove every line that is not JSON."
            )
        return _divided(self.text, self.shown)


def _divided(text: str, shown: str) -> Iterator[Grid]:
    lines = _LINE_END.split(text)
    for number, line in enumerate(lines, 1):
        if len(line) > _LONGEST_LINE:
            raise DatasetError(f"{shown}, line {number}: it is {TOO_LONG}. Shorten or remove it.")
    separators = [separator for separator in ",;\t|" if separator in text]
    for separator in separators:
        try:
            yield _separated(text, separator, shown)
        except DatasetError:
            if len(separators) == 1:
                raise
    if not separators or all(line.count(" ") < _MOST_WORDS for line in lines):
        words = (re.findall(r'"[^"]*"|\S+', line) for line in lines)
        yield Grid(tidy(enumerate(([c.strip('"') for c in line] for line in words), 1)))
    # In a list of `path label`, a path may have spaces.
    yield Grid(tidy(enumerate((line.rsplit(None, 1) for line in lines), 1)))


def _separated(text: str, separator: str, shown: str) -> Grid:
    lines = io.StringIO(_with_quotations_kept(_LINE_END.sub("\n", text), separator))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    limit = csv.field_size_limit(max(len(text), csv.field_size_limit()))
    try:
        rows = tidy((reader.line_num, map(_unwrapped, row)) for row in reader)
    except csv.Error as error:
        raise DatasetError(f"{shown}, line {reader.line_num}: {error}. Check its quotes.") from None
    finally:
        csv.field_size_limit(limit)
    return Grid(rows, separator=separator, decimal_comma=True)


def _with_quotations_kept(text: str, separator: str) -> str:
    """An unquoted cell may begin with a quotation, whose marks the CSV reader would drop."""
    ends = rf"\n{re.escape(separator)}"
    cell = rf'"(?<![^{ends}]")[^"{ends}]++" *+[^\s"{ends}][^{ends}]*+'
    return re.sub(cell, lambda found: '"{}"'.format(found[0].replace('"', '""')), text)


def _unwrapped(cell: str) -> str:
    """Spreadsheet users write ="007" to keep the zeros."""
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell
