"""`--splits`: a table of files and their splits, or a bare list of one split's files."""

import re
from collections.abc import Iterator

from gandata._base.errors import DatasetError
from gandata._base.wording import flag, flags
from gandata._format.manifest import Reject
from gandata._sources.files import names
from gandata._sources.files.draft import SourceDraft
from gandata._sources.files.tree import File, Tree
from gandata._sources.options import Options
from gandata._sources.tables.columns import FILE_HEADER, SPLIT_HEADERS, Table, plain
from gandata._sources.tables.finder import Finder, example_finder
from gandata._sources.tables.header import find_table
from gandata._sources.tables.text import TableFile

_NUMBERED = {"0": "train", "1": "validation", "2": "test"}


def apply_splits(tree: Tree, images: list[File], draft: SourceDraft, options: Options) -> None:
    finder = Finder([file.name for file in images])
    example_of = example_finder(finder.find, images, draft)
    given: dict[int, str] = {}
    for split, path in options.splits:
        file = TableFile.given("list of splits", path, tree.root, options.text_encoding)
        rows = _listed(file, split, finder) if split else _tabled(file, finder)
        if not (listed_rows := list(rows)):
            raise DatasetError(f"{path} lists no images, so those of {split} would stay in train.")
        for line, name, named in listed_rows:
            number, problem = example_of(name, None)
            if problem:
                where = f"{names.base_name(path)}, line {line}"
                draft.stray_rows.append(Reject(name, f"{where}: {problem}"))
            elif number is not None and given.setdefault(number, named) != named:
                draft.left_out[number] = f"it is listed for both {given[number]} and {named}"
    # With only a list for test, the rest stay where they are.
    listed = set(given.values())
    for number, split in enumerate(draft.splits):
        if number not in given and split in listed:
            draft.left_out.setdefault(
                number, flag("splits") + f" lists {split}, but not this image"
            )
        draft.splits[number] = given.get(number, split)


def _listed(file: TableFile, split: str, finder: Finder) -> Iterator[tuple[int, str, str]]:
    split = names.split_of_value(split) or split
    for line, text in enumerate(file.text.splitlines(), 1):
        name = names.clean(text.strip(' \t,;"'))
        is_header = FILE_HEADER.fullmatch(plain(re.split(r"[\t,;]", name)[0]))
        if name and finder.find(name):
            yield line, name, split
        elif name and name[0] != "#" and not is_header:
            first = re.split(r"[\s,;]", name)[0]  # a label may follow the name
            yield line, first if finder.find(first) else name, split


def _tabled(file: TableFile, finder: Finder) -> Iterator[tuple[int, str, str]]:
    def split_of(cell: str) -> str | None:
        return _NUMBERED.get(cell.removesuffix(".0")) or names.split_of_value(cell)

    table = find_table(file, finder.find, Options())
    columns: list[int] = []
    if isinstance(table, Table):
        columns = [c for c in table.unused if all(split_of(row[c]) for _, row in table.rows)]
        columns = [c for c in columns if plain(table.header[c]) in SPLIT_HEADERS] or columns
        columns = columns if table.split_column is None else [table.split_column]
    if not isinstance(table, Table) or len(columns) != 1:
        raise DatasetError(
            f"{file.shown} needs just one column of splits: their names, or 0, 1 and 2. "
            f"If it lists one split's files, give it as {flags(splits={'train': file.shown})}"
        )
    for line, row in table.rows:
        yield line, row[table.file_column], split_of(row[columns[0]]) or ""
