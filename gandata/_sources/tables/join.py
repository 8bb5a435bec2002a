"""Joining tables to images. Whatever does not join one to one is named, never guessed."""

import itertools
from functools import cached_property, partial
from typing import Any

from gandata._console import say, some
from gandata._errors import DatasetError, UsageError
from gandata._format.kinds import UNLABELLED, ClassField, ImageField
from gandata._format.manifest import SPLIT_NAME, Reject
from gandata._options import Options
from gandata._sources import list_cells
from gandata._sources.files import layout, names
from gandata._sources.files.draft import Draft, only_file
from gandata._sources.files.tree import File, Tree
from gandata._sources.intake import names_files, new_field, prepared
from gandata._sources.tables import labels, vectors
from gandata._sources.tables.columns import Table, unused_fields
from gandata._sources.tables.finder import Finder, example_finder
from gandata._sources.tables.grid import NotLabels
from gandata._sources.tables.header import find_table
from gandata._sources.tables.labels import Entry
from gandata._sources.tables.text import TableFile
from gandata._sources.values import Missing, parse_number
from gandata._storage.location import Location


def is_usual_table(file: File) -> bool:
    """Whether a file of the source is used as a table without being asked for."""
    return file.base_name.lower() in ("dataset.json", "metadata.csv", "metadata.jsonl")


def _table_files(tree: Tree, others: list[File], options: Options) -> list[TableFile]:
    if paths := options.labels:
        return [TableFile.given("label table", p, tree.root, tree.text_encoding) for p in paths]
    if found := [TableFile.within(tree, file) for file in others if is_usual_table(file)]:
        return found
    without = "images without a label table (give one with --labels)"
    options.refuse(without, "file_column", "label_column")
    for name, column in options.columns.items():
        raise UsageError(
            f"--field {name}={column} names a column, and there is no table. Give one with "
            "--labels, or name files by a pattern ('B/{id}') or an extension (.txt)."
        )
    return []


class Tables:
    """A source's tables. They are parsed first, since files that they name may be fields."""

    def __init__(
        self, tree: Tree, images: list[File], others: list[File], options: Options
    ) -> None:
        self._tree, self._images, self._options = tree, images, options
        self._files = _table_files(tree, others, options)
        self._tables: list[Table] = []
        self._hints: dict[str, Any] | None = None  # not None with StyleGAN's dataset.json
        self._finder = Finder([file.name for file in images] if self._files else [""])
        self._field_files: dict[tuple[str, str], File | Missing] = {}
        for file in self._files:
            self._parse(file)
        self.has_labels = self._hints is not None or any(t.label_columns for t in self._tables)
        shown = [file.shown for file in self._files] if self._tables or self.has_labels else []
        self._used_paths = {*shown, *(Location(path).absolute().path for path in shown)}
        self.named_files = {
            found
            for table in self._tables
            for name, columns in table.field_columns.items()
            if names_files(options.kinds.get(name)) and not table.is_list(name)
            for _, row in table.rows
            if isinstance(found := self._named(row[columns[0]], table), File)
        }

    def _parse(self, file: TableFile) -> None:
        options = self._options
        try:
            found = find_table(file, partial(self._find, file=file), options)
        except NotLabels as error:
            if file.asked_for or options.label_column or options.file_column or options.columns:
                raise
            say(f"Not using a table: {error}")
            return
        grid = found.grid if isinstance(found, Table) else found
        if grid.hints is not None:
            self._hints = grid.hints
        flags = unused_fields(found) if isinstance(found, Table) else ""
        offer = flags and f" To store its other columns, add: {flags}"
        if isinstance(found, Table) and (found.label_columns or found.field_columns):
            self._tables.append(found)
            if flags:
                say(f"{file.shown} is used only in part.{offer}")
        elif grid.hints is None and file.asked_for:
            if not grid.rows:
                raise DatasetError(f"{file.shown} has no rows.")
            fix = f"Name one with --label-column.{offer}"
            raise DatasetError(f"{file.shown} has no column of labels. {fix}")
        elif grid.hints is None:
            say(f"{file.shown} has no column of labels, so it is not used.{offer}")

    def _find(self, cell: str, file: TableFile) -> list[int]:
        """A table that was asked for speaks first of the images below its own folder."""
        found = self._finder.find(cell, file.base)
        return found or (self._finder.find(cell) if file.asked_for and file.base else [])

    def is_used(self, file: File) -> bool:
        path = (self._tree.root + file.path).path if file.offset < 0 else self._tree.where(file)
        return path in self._used_paths

    @cached_property
    def _any_file(self) -> Finder:
        return Finder([file.name for file in self._tree.files])

    def _named(self, cell: str, table: Table) -> File | Missing:
        """The file that a field's cell names."""
        if (cell, base := table.file.base) not in self._field_files:
            find = self._any_file.find
            numbers = (find(cell, base) or find(cell)) if cell else []
            found = [self._tree.files[number] for number in numbers]
            self._field_files[cell, base] = only_file(found, repr(cell))
        return self._field_files[cell, base]

    def add_to(self, draft: Draft) -> None:
        if self._hints:
            _apply_hints(self._hints, draft, self._files[0].base)
        if not self._tables:
            if self.has_labels:
                shown = self._files[0].shown
                say(f"{shown} says that there are no labels, so folders are not classes.")
            return
        entries = self._join(draft)
        if any(table.label_columns for table in self._tables):
            self._add_labels(draft, {n: e for n, e in entries.items() if e.table.label_columns})
        for name in self._options.columns:
            self._add_field(draft, name, entries)
        for n, entry in entries.items():
            draft.splits[n] = entry.split or draft.splits[n]

    def _join(self, draft: Draft) -> dict[int, Entry]:
        """Each example's row. A row for a file that is no example is passed over."""
        entries: dict[int, Entry] = {}
        for table in self._tables:
            example_of = example_finder(partial(self._find, file=table.file), self._images, draft)
            table_split = names.split_mentioned(names.base_name(table.file.shown))
            for line, row in table.rows:
                name, column = row[table.file_column], table.split_column
                split = None if column is None else names.split_of_value(row[column])
                entry = Entry(table, line, row, split)
                number, problem = example_of(name, split or table_split)
                if problem:
                    draft.stray_rows.append(
                        Reject(name or "(no name)", f"{entry.where}: {problem}")
                    )
                elif number is not None and _says(
                    first := entries.setdefault(number, entry)
                ) != _says(entry):
                    draft.left_out[number] = (
                        f"conflicting rows: {first.where} says {_shown(first)}, "
                        f"and {entry.where} says {_shown(entry)}"
                    )
        return {number: entry for number, entry in entries.items() if number not in draft.left_out}

    def _add_labels(self, draft: Draft, entries: dict[int, Entry]) -> None:
        tables = [table for table in self._tables if table.label_columns]
        shown = some([table.file.shown for table in tables], 3)
        say(f"Labels come from {shown}, column {some(tables[0].label_names)}.")
        kind = self._options.kinds.get("label")
        label, found = labels.labels_of(list(entries.values()), self._hints, kind)
        values = dict(zip(entries, found, strict=True))
        covered = {draft.splits[number] for number in (*entries, *draft.left_out)}
        # A split that no table covers keeps its class folders.
        kept = {n: c for n, c in enumerate(draft.classes) if c and draft.splits[n] not in covered}
        if kept and label.kind == "class":
            named = {n: label.names[value] for n, value in values.items() if value >= 0} | kept
            label = ClassField(names.class_order([*label.names, *kept.values()]))
            values = {n: label.ids[name] for n, name in named.items()}
        has_classes = label.kind == "class" and label.names
        for number, split in enumerate(draft.splits):
            # A whole split may lack labels, as on Kaggle.
            if number not in entries and (split in covered or not has_classes):
                draft.left_out.setdefault(number, "no row in the label table")
        if label.names or label.kind == "tags":
            draft.add("label", label, [values.get(n, UNLABELLED) for n in range(len(draft.keys))])

    def _add_field(self, draft: Draft, name: str, entries: dict[int, Entry]) -> None:
        rows = [[e.row[column] for column in e.table.field_columns[name]] for e in entries.values()]
        is_list = self._tables[0].is_list(name)
        joined = [vectors.as_cell(row) if is_list else row[0] for row in rows]
        cells = list(zip(entries.values(), joined, strict=True))
        texts = {cell for _, cell in cells} - {""}
        numbers = labels.numbers_of(texts)
        listed = "array" if is_list else list_cells.kind_of(texts)
        usual = listed or ("number" if numbers else "text")
        field = new_field(name, kind := self._options.kinds.get(name, usual))
        values: list[Any]
        if kind == "class":
            field, ids = labels.classes_of(texts, numbers, None)
            values = [ids.get(cell, UNLABELLED) for _, cell in cells]
        elif listed == "array" and kind not in ("tags", "text"):
            values = [prepared(field, array) for array in vectors.arrays(joined)]
        elif names_files(kind):
            values = [self._named(cell, entry.table) for entry, cell in cells]
        elif kind == "number":
            labels.check_thousands(cells)
            # Even where most cells are no numbers, those that are may have a decimal comma.
            numbers = {text: n for text in texts if (n := parse_number(text, True)) is not None}
            values = [prepared(field, numbers.get(cell, cell)) for _, cell in cells]
        else:
            values = [prepared(field, cell) for _, cell in cells]
            if name not in self._options.kinds and texts and all(map(names.is_image, texts)):
                fix = f"For the pictures, add: --kind {name}=image"
                say(f"{name} holds file names, and is stored as text. {fix}")
        given, no_row = dict(zip(entries, values, strict=True)), Missing("no row in the table")
        draft.add(name, field, [given.get(n, no_row) for n in range(len(draft.keys))])


def _says(entry: Entry) -> tuple[list[str], str | None]:
    columns = itertools.chain(entry.table.label_columns, *entry.table.field_columns.values())
    return [entry.row[column] for column in columns], entry.split


def _shown(entry: Entry) -> str:
    cells, split = _says(entry)
    return (some(cells) or "nothing") + (f" in {split}" if split else "")


def _apply_hints(hints: dict[str, Any], draft: Draft, base: str) -> None:
    """An export records what its folder names can't."""
    if hints.get("channels") in (1, 3, 4):
        draft.schema["image"] = ImageField(shape=(None, None, int(hints["channels"])))
    known = [name for name in labels.strings(hints.get("splits")) if SPLIT_NAME.fullmatch(name)]
    for number, file in enumerate(draft.files):
        if (folder := layout.top_folder(file.name.removeprefix(base + "/"))) in known:
            draft.splits[number] = folder
