"""Joining tables to images. Whatever does not join one to one is named, never guessed."""

import itertools
from functools import cached_property, partial
from typing import Any, NamedTuple

from gandata._console import say, some
from gandata._errors import DatasetError
from gandata._format.kinds import UNLABELLED, ClassField, ImageField
from gandata._format.manifest import SPLIT_NAME, Reject
from gandata._format.schema import Missing
from gandata._options import Options
from gandata._sources.files import layout, names
from gandata._sources.files.draft import Draft
from gandata._sources.files.tree import File, Tree
from gandata._sources.tables.columns import Table, is_file_name, unused_fields
from gandata._sources.tables.finder import Finder
from gandata._sources.tables.header import find_table
from gandata._sources.tables.labels import Entry, check_thousands, classes_of, labels_of, strings
from gandata._sources.tables.text import NotLabels, readings
from gandata._sources.values import FILE_KINDS, new_field, parse_number, prepared
from gandata._storage.location import Location


class TableFile(NamedTuple):
    shown: str
    data: bytes
    base: str  # its folder within the source
    asked_for: bool


class Tables:
    """A source's tables. They are parsed first, since files that they name may be fields."""

    def __init__(
        self, files: list[TableFile], tree: Tree, images: list[File], options: Options
    ) -> None:
        self._files, self._tree, self._images, self._options = files, tree, images, options
        self._tables: list[tuple[Table, TableFile]] = []
        self._hints: dict[str, Any] | None = None  # not None with StyleGAN's dataset.json
        self._finder = Finder([file.name for file in images]) if files else Finder([""])
        for file in files:
            self._parse(file)
        self.has_labels = self._hints is not None or any(t.label_columns for t, _ in self._tables)
        self.named_files = {
            found
            for table, file in self._tables
            for name in table.field_columns
            if options.kinds.get(name) in FILE_KINDS and not table.is_list(name)
            for _, row in table.rows
            if isinstance(found := self._named(row[table.field_columns[name][0]], file.base), File)
        }

    def _parse(self, file: TableFile) -> None:
        options, find = self._options, partial(self._find, file=file)
        try:
            found = find_table(
                readings(file.data, file.shown, options.text_encoding), file.shown, find, options
            )
        except NotLabels as error:
            if file.asked_for or options.label_column or options.file_column or options.columns:
                raise
            say(f"Not using a table: {error}")
            return
        grid = found.grid if isinstance(found, Table) else found
        if grid.is_stylegan:
            self._hints = grid.hints
        flags = unused_fields(found) if isinstance(found, Table) else ""
        offer = flags and f" To store its other columns, add: {flags}"
        if isinstance(found, Table) and (found.label_columns or found.field_columns):
            self._tables.append((found, file))
            if flags:
                say(f"{file.shown} is used only in part.{offer}")
        elif file.asked_for and not grid.is_stylegan:
            raise DatasetError(
                f"{file.shown} has no column of labels. Name one with --label-column.{offer}"
                if grid.rows
                else f"{file.shown} has no rows."
            )
        elif not grid.is_stylegan:
            say(f"{file.shown} has no column of labels, so it is not used.{offer}")

    def _find(self, cell: str, file: TableFile) -> list[int]:
        """A table that was asked for speaks first of the images below its own folder."""
        found = self._finder.find(cell, file.base)
        return found or (self._finder.find(cell) if file.asked_for and file.base else [])

    def is_used(self, file: File) -> bool:
        path = (self._tree.root + file.path).path if file.offset < 0 else self._tree.where(file)
        return path in self._used_paths

    @cached_property
    def _used_paths(self) -> set[str]:
        shown = [file.shown for file in self._files] if self._tables or self.has_labels else []
        return {*shown, *(Location(path).absolute().path for path in shown)}

    @cached_property
    def _any_file(self) -> Finder:
        return Finder([file.name for file in self._tree.files])

    def _named(self, cell: str, base: str) -> File | Missing:
        """The file that a field's cell names."""
        found = (
            [
                self._tree.files[n]
                for n in self._any_file.find(cell, base) or self._any_file.find(cell)
            ]
            if cell
            else []
        )
        if len(found) == 1:
            return found[0]
        fits = some([file.name for file in found], 3)
        return Missing(f"it could be any of {fits}" if found else f"there is no file {cell!r}")

    def add_to(self, draft: Draft) -> None:
        if self._hints:
            _apply_hints(self._hints, draft, self._files[0].base)
        if not self._tables:
            if self.has_labels:
                say(
                    f"{self._files[0].shown} says that there are no labels, "
                    "so folders are not classes."
                )
            return
        entries = self._join(draft)
        if any(table.label_columns for table, _ in self._tables):
            self._add_labels(draft, {n: e for n, e in entries.items() if e.table.label_columns})
        for name in self._options.columns:
            self._add_field(draft, name, entries)
        for n, entry in entries.items():
            draft.splits[n] = entry.split or draft.splits[n]

    def _join(self, draft: Draft) -> dict[int, Entry]:
        """Each example's row. A row for a file that is no example is passed over."""
        numbers = {file.name: number for number, file in enumerate(draft.files)}
        entries: dict[int, Entry] = {}
        for table, file in self._tables:
            table_split = names.split_mentioned(names.base_name(table.shown))
            for line, row in table.rows:
                name, column = row[table.file_column], table.split_column
                split = None if column is None else names.split_of_value(row[column])
                entry = Entry(table, line, row, split)
                found = self._find(name, file) if name else []
                fits = [numbers[n] for i in found if (n := self._images[i].name) in numbers]
                if len(fits) > 1:  # train.csv speaks of train/7.jpg, not of test/7.jpg
                    fits = [n for n in fits if draft.splits[n] == (split or table_split)] or fits
                if len(fits) > 1 or not found:
                    keys = some([draft.keys[n] for n in fits], 3)
                    why = f"could be any of {keys}: add the folder" if fits else "no such image"
                    draft.stray_rows.append(Reject(name or "(no name)", f"{entry.where}: {why}"))
                elif fits and _says(first := entries.setdefault(fits[0], entry)) != _says(entry):
                    draft.left_out[fits[0]] = (
                        f"conflicting rows: {first.where} says {_shown(first)}, "
                        f"and {entry.where} says {_shown(entry)}"
                    )
        return {number: entry for number, entry in entries.items() if number not in draft.left_out}

    def _add_labels(self, draft: Draft, entries: dict[int, Entry]) -> None:
        tables = [table for table, _ in self._tables if table.label_columns]
        say(
            f"Labels come from {some([t.shown for t in tables], 3)}, "
            f"column {some(tables[0].label_names)}."
        )
        label, found = labels_of(
            list(entries.values()), self._hints, self._options.kinds.get("label")
        )
        values = dict(zip(entries, found, strict=True))
        covered = {draft.splits[number] for number in (*entries, *draft.left_out)}
        if label.kind == "class":  # a split that no table covers keeps its class folders
            kept = {
                n: name
                for n, name in enumerate(draft.classes)
                if name and draft.splits[n] not in covered
            }
            if kept:
                named = {n: label.names[value] for n, value in values.items() if value >= 0} | kept
                label = ClassField(names.class_order([*label.names, *kept.values()]))
                values = {n: label.encode(name) for n, name in named.items()}
        has_classes = label.kind == "class" and label.names
        for number, split in enumerate(draft.splits):
            # A whole split may lack labels, as on Kaggle.
            if number not in entries and (split in covered or not has_classes):
                draft.left_out.setdefault(number, "no row in the label table")
        if label.names or label.kind == "tags":
            draft.add("label", label, [values.get(n, UNLABELLED) for n in range(len(draft.keys))])

    def _add_field(self, draft: Draft, name: str, entries: dict[int, Entry]) -> None:
        cells = {n: [e.row[c] for c in e.table.field_columns[name]] for n, e in entries.items()}
        bases = {id(table): file.base for table, file in self._tables}
        texts = {row[0] for row in cells.values()} - {""}
        numbers = {t: n for t in texts if (n := parse_number(t, decimal_comma=True)) is not None}
        is_list, is_numeric = self._tables[0][0].is_list(name), 2 * len(numbers) > len(texts)
        usual = "array" if is_list else "number" if is_numeric else "text"
        if texts and all(text.startswith('["') for text in texts):
            usual = "tags"
        field = new_field(name, kind := self._options.kinds.get(name, usual))
        values: dict[int, Any]
        if kind == "class":
            field, ids = classes_of(texts, numbers if is_numeric else {}, None)
            values = {n: ids.get(row[0], UNLABELLED) for n, row in cells.items()}
        elif is_list:
            values = {
                n: prepared(field, [parse_number(c, True) for c in row if c])
                for n, row in cells.items()
            }
        elif kind in FILE_KINDS:
            values = {
                n: self._named(row[0], bases[id(entries[n].table)]) for n, row in cells.items()
            }
        elif kind == "number":
            check_thousands((entries[n], row[0]) for n, row in cells.items())
            values = {n: prepared(field, numbers.get(row[0], row[0])) for n, row in cells.items()}
        else:
            values = {n: prepared(field, row[0]) for n, row in cells.items()}
            if name not in self._options.kinds and texts and all(map(is_file_name, texts)):
                say(
                    f"{name} holds file names, and is stored as text. "
                    f"For the pictures, add: --kind {name}=image"
                )
        no_row = Missing("no row in the table")
        draft.add(name, field, [values.get(n, no_row) for n in range(len(draft.keys))])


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
    known = [name for name in strings(hints.get("splits")) if SPLIT_NAME.fullmatch(name)]
    for number, file in enumerate(draft.files):
        if (folder := layout.top_folder(file.name.removeprefix(base + "/"))) in known:
            draft.splits[number] = folder
