"""Joining tables to images. Whatever does not join one to one is named, never guessed."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

from gandata._base.console import decided, some
from gandata._base.errors import DatasetError, UsageError
from gandata._base.wording import Advice, flag, flags
from gandata._format.kinds import UNLABELLED, Field, ImageField
from gandata._format.manifest import SPLIT_NAME, Reject
from gandata._sources import list_cells
from gandata._sources.files import layout, names
from gandata._sources.files.draft import SourceDraft, only_file
from gandata._sources.files.tree import File, Tree
from gandata._sources.intake import intake, names_files, new_field, prepared
from gandata._sources.intake.texts import are_sentences, is_sentence
from gandata._sources.options import Options
from gandata._sources.tables import labels, vectors
from gandata._sources.tables.columns import Table, choose_labels, labels_are_settled, unused_fields
from gandata._sources.tables.finder import Finder, example_finder
from gandata._sources.tables.grid import NotLabels, Unmatched
from gandata._sources.tables.header import find_table
from gandata._sources.tables.labels import Entry
from gandata._sources.tables.text import TableFile
from gandata._sources.values import Missing, is_rounded, parse_number
from gandata._storage.location import Location


def is_usual_table(file: File) -> bool:
    """Whether a file of the source is used as a table without being asked for."""
    return file.base_name.lower() in ("dataset.json", "metadata.csv", "metadata.jsonl")


def _table_files(tree: Tree, others: list[File], options: Options) -> list[TableFile]:
    if paths := options.labels:
        return [TableFile.given("label table", p, tree.root, tree.text_encoding) for p in paths]
    if found := [TableFile.within(tree, file) for file in others if is_usual_table(file)]:
        return found
    without = f"images without a label table (give one with {flag('labels')})"
    options.refuse(without, "file_column", "label_column")
    for name, column in options.columns.items():
        raise UsageError(
            f"{flags(fields={name: column})} names a column, and there is no table. Give one with "
            f"{flag('labels')}, or name files by a pattern ('B/{{id}}') or an extension (.txt)."
        )
    return []


class Tables:
    """A source's tables. They are parsed first, since files that they name may be fields."""

    def __init__(
        self,
        tree: Tree,
        images: list[File],
        others: list[File],
        options: Options,
        has_class_folders: Callable[[list[str]], bool],
    ) -> None:
        self._tree, self._images, self._options = tree, images, options
        self._files = _table_files(tree, others, options)
        self._hints: dict[str, Any] | None = None  # not None with StyleGAN's dataset.json
        self._finder = Finder([file.name for file in images] if self._files else [""])
        self._more_rows: dict[int, list[Entry]] = defaultdict(list)  # after each example's first
        self._field_files: dict[tuple[str, str], File | Missing] = {}
        tables = list(filter(None, map(self._parse, self._files)))
        self.named_files = {
            found
            for table in tables
            for name, columns in table.field_columns.items()
            if names_files(options.kinds.get(name)) and not table.is_list(name)
            for _, row in table.rows
            if isinstance(found := self._named(row[columns[0]], table), File)
        }
        paths = (file.name for file in images if file not in self.named_files)
        in_folders = cache(lambda: not options.images and has_class_folders(list(paths)))
        for table in tables:
            choose_labels(table, options, in_folders)
        self._tables = list(filter(_is_of_use, tables))
        self._named_splits = {} if options.splits else _splits_by_name(self._tables)
        self.has_labels = self._hints is not None or any(t.label_columns for t in self._tables)
        self.has_splits = bool(self._named_splits or self._hints) or any(
            table.split_column is not None for table in self._tables
        )
        shown = [file.shown for file in self._files] if self._tables or self.has_labels else []
        self._used_paths = {*shown, *(Location(path).absolute().path for path in shown)}

    def _parse(self, file: TableFile) -> Table | None:
        options = self._options
        is_needed = file.asked_for or options.label_column or options.file_column or options.columns
        try:
            found = find_table(file, partial(self._find, file=file), options)
        except NotLabels as error:
            if is_needed:
                raise
            if isinstance(error, Unmatched) and not labels_are_settled(options):
                raise DatasetError(
                    f"{error}\nCorrect its names, or say how to do without it.\n"
                    f"  No labels: {flags(fields={'label': ''})}"
                ) from None
            decided(f"Left out a table: {error}")
            return None
        file.data, file.text = b"", ""  # each may take a hundred megabytes
        grid = found.grid if isinstance(found, Table) else found
        if grid.hints is not None:
            self._hints = grid.hints
        elif is_needed and not grid.rows:
            raise DatasetError(f"{file.shown} has no rows.")
        return found if isinstance(found, Table) else None

    def _find(self, cell: str, file: TableFile) -> list[int]:
        """In a table that the user named, a cell first means an image below the table's folder."""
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

    def add_to(self, draft: SourceDraft) -> None:
        if self._hints:
            _apply_hints(self._hints, draft, self._files[0].base)
        if not self._tables:
            if self.has_labels and any(draft.classes):
                shown = self._files[0].shown
                decided(f"{shown} says that there are no labels, so folders are not classes.")
            return
        entries = self._join(draft)
        if any(table.label_columns for table in self._tables):
            self._add_labels(draft, {n: e for n, e in entries.items() if e.table.label_columns})
        for name in self._options.columns:
            self._add_field(draft, name, entries)
        for n, entry in entries.items():
            draft.splits[n] = entry.split or draft.splits[n]
        # Where the tables list train, an image that they lack may be one of another split.
        if (
            not self.has_labels
            and not self._options.columns
            and any(e.split == "train" for e in entries.values())
        ):
            for n in (n for n, split in enumerate(draft.splits) if split == "train"):
                if n not in entries:
                    draft.left_out.setdefault(n, "no row in the table of splits")

    def _join(self, draft: SourceDraft) -> dict[int, Entry]:
        """Each example's row. A row for a file that is no example is passed over."""
        entries: dict[int, Entry] = {}
        for table in self._tables:
            example_of = example_finder(partial(self._find, file=table.file), self._images, draft)
            # An example's rows must agree, except on the fields that gather them.
            columns = _columns(table)
            agreed = [c for n in columns if not self._gathers(n, table) for c in columns[n]]
            if len(agreed) < sum(map(len, columns.values())):  # several rows name each image
                example_of = cache(example_of)
            table_split = names.split_mentioned(names.base_name(table.file.shown))
            for line, row in table.rows:
                name, column = row[table.file_column], table.split_column
                split = None if column is None else names.split_of_value(row[column])
                number, problem = example_of(name, split or table_split)
                if not split and number is not None and draft.splits[number] == "train":
                    split = self._named_splits.get(table.file.shown)
                entry = Entry(table, line, row, split)
                if problem:
                    draft.stray_rows.append(
                        Reject(name or "(no name)", f"{entry.where}: {problem}")
                    )
                elif number is None or (first := entries.setdefault(number, entry)) is entry:
                    continue
                elif first.table is table and _agree(first, entry, agreed):
                    self._more_rows[number].append(entry)
                else:
                    self._add_row(draft, number, first, entry)
        return {number: entry for number, entry in entries.items() if number not in draft.left_out}

    def _add_row(self, draft: SourceDraft, number: int, first: Entry, entry: Entry) -> None:
        """A further row that conflicts with the first, or that comes from another table."""
        before, now = _says(first), _says(entry)
        differing = [n for n in before | now if before.get(n) != now.get(n)]
        differing = [name for name in differing if not self._gathers(name, entry.table)]
        if not differing and first.split == entry.split:
            self._more_rows[number].append(entry)
        elif number not in draft.left_out or not entry.table.grid.is_coco:
            draft.left_out[number] = (
                f"conflicting rows: {first.where} says {_shown(first)}, "
                f"and {entry.where} says {_shown(entry)}"
            )
            for name in differing[:1]:
                has_words = name != "label" and any(map(is_sentence, now.get(name, ())))
                draft.advice[number] = Advice("kinds", "texts" if has_words else "tags", name)

    def _gathers(self, name: str, table: Table) -> bool:
        columns = table.label_columns if name == "label" else table.field_columns[name]
        return self._options.kinds.get(name) in ("texts", "tags") and len(columns) == 1

    def _gathered(self, name: str, field: Field, entries: dict[int, Entry]) -> dict[int, Any]:
        """Each example's texts or tags, from all of its rows in their order."""
        taken, found = intake(field), {}
        for number, first in entries.items():
            rows = [first, *self._more_rows.get(number, ())]
            cells = (e.row[column] for e in rows for column in _columns(e.table).get(name, ()))
            values = list(map(taken.prepared, cells))
            given = [value for value in values if not taken.is_absent(value)] or values[:1]
            if bad := [value for value in given if isinstance(value, Missing)]:
                found[number] = bad[0]
            else:
                found[number] = type(given[0])(itertools.chain(*given))
        return found

    def _add_labels(self, draft: SourceDraft, entries: dict[int, Entry]) -> None:
        tables = [table for table in self._tables if table.label_columns]
        shown = some([table.file.shown for table in tables], 3)
        said = f"Labels come from {shown}, column {some(tables[0].label_names)}."
        if not self._options.label_column:
            other, none = flag("label_column"), flags(fields={"label": ""})
            decided(f"{said} {other} picks another, and {none} none.")
        kind, has_default = self._options.kinds.get("label"), "label" in self._options.defaults
        covered = {draft.splits[number] for number in (*entries, *draft.left_out)}
        entries = {n: entry for n, entry in entries.items() if any(entry.cells) or not has_default}
        label, found = labels.labels_of(list(entries.values()), self._hints, kind)
        values = dict(zip(entries, found, strict=True))
        if self._more_rows and not label.names and self._gathers("label", tables[0]):
            values = self._gathered("label", label, entries)
        # A split that no table covers keeps its class folders.
        kept = {n: c for n, c in enumerate(draft.classes) if c and draft.splits[n] not in covered}
        if kept and label.kind == "class":
            named = {n: label.names[value] for n, value in values.items() if value >= 0} | kept
            texts = {*label.names, *kept.values()}
            label, ids = labels.classes_of(texts, {}, None, None if kind else "label")
            values = {n: ids[name] for n, name in named.items()}
        has_classes = label.kind == "class" and label.names
        for number, split in enumerate(draft.splits):
            # A whole split may lack labels, as on Kaggle.
            if number not in entries and (split in covered or not has_classes):
                values[number] = Missing.absent("no row in the label table")
                if not has_default and number not in draft.left_out:
                    draft.left_out[number] = values[number].reason
                    draft.advice[number] = Advice(
                        "defaults", intake(label).default_hint or "", "label"
                    )
        if label.names or label.kind == "tags":
            draft.add("label", label, [values.get(n, UNLABELLED) for n in range(len(draft.keys))])

    def _add_field(self, draft: SourceDraft, name: str, entries: dict[int, Entry]) -> None:
        rows = [[e.row[column] for column in e.table.field_columns[name]] for e in entries.values()]
        is_list = self._tables[0].is_list(name)
        joined = [vectors.as_cell(row) if is_list else row[0] for row in rows]
        cells = list(zip(entries.values(), joined, strict=True))
        texts = {cell for _, cell in cells} - {""}
        numbers = labels.numbers_of(texts)
        listed = "array" if is_list else list_cells.kind_of(texts)
        is_whole = all(re.fullmatch("-?[0-9]{1,18}", cell) for _, cell in cells)
        is_long = is_whole and not is_list and any(is_rounded(int(text)) for text in texts)
        if listed == "tags" and are_sentences(
            [str(t) for c in texts for t in list_cells.items(c) or ()]
        ):
            listed = "texts"
        usual = listed or ("array" if is_long else "number" if numbers else "text")
        field = new_field(name, kind := self._options.kinds.get(name, usual))
        values: list[Any]
        if self._gathers(name, self._tables[0]) and self._more_rows:
            values = list(self._gathered(name, field, entries).values())
        elif kind == "class":
            field, ids = labels.classes_of(texts, numbers, None, None)
            values = [ids.get(cell, UNLABELLED) for _, cell in cells]
        elif is_long and name not in self._options.kinds:  # int64, which float32 would round
            values = [prepared(field, int(cell)) for _, cell in cells]
        elif listed == "array" and kind not in ("tags", "text", "texts"):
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
                fix = f"For the pictures, add {flags(kinds={name: 'image'})}"
                decided(f"{name} holds file names, and is stored as text. {fix}")
        given, no_row = (
            dict(zip(entries, values, strict=True)),
            Missing.absent("no row in the table"),
        )
        draft.add(name, field, [given.get(n, no_row) for n in range(len(draft.keys))])


def _is_of_use(table: Table) -> bool:
    """Says what is left out of it. A table that was asked for must be of some use."""
    file, others = table.file, unused_fields(table)
    offer = others and f" To store its other columns, add {others}"
    if table.label_columns or table.field_columns or table.split_column is not None:
        if others:
            decided(f"{file.shown} is used only in part.{offer}")
        return True
    fix = f"Name one with {flag('label_column')}.{offer}"
    if file.asked_for and table.grid.hints is None:
        raise DatasetError(f"{file.shown} has no column of labels. {fix}")
    if table.grid.hints is None:
        decided(f"{file.shown} is left out, since no column is clearly the label. {fix}")
    return False


def _splits_by_name(tables: list[Table]) -> dict[str, str]:
    """The split that each table is named for, if they are not all named alike."""
    found = {}
    for path in (table.file.shown for table in tables if table.file.asked_for):
        folder = names.base_name(names.folder_of(path))
        found[path] = names.split_mentioned(names.base_name(path)) or names.split_of_folder(folder)
    if len({split or "train" for split in found.values()}) < 2:
        return {}
    splits = {path: split or "train" for path, split in found.items()}
    said = some([f"{names.base_name(path)} is {split}" for path, split in splits.items()])
    decided(f"The tables give the splits: {said}. {flag('splits')} gives others.")
    return splits


def _columns(table: Table) -> dict[str, Sequence[int]]:
    return {"label": table.label_columns, **table.field_columns}


def _agree(first: Entry, entry: Entry, columns: list[int]) -> bool:
    return first.split == entry.split and all(first.row[c] == entry.row[c] for c in columns)


def _says(entry: Entry) -> dict[str, list[str]]:
    """Each field's cells."""
    fields = _columns(entry.table)
    return {name: [entry.row[c] for c in columns] for name, columns in fields.items() if columns}


def _shown(entry: Entry) -> str:
    cells, split = list(itertools.chain(*_says(entry).values())), entry.split
    return (some(cells) or "nothing") + (f" in {split}" if split else "")


def _apply_hints(hints: dict[str, Any], draft: SourceDraft, base: str) -> None:
    """An export records what its folder names can't."""
    if hints.get("channels") in (1, 3, 4):
        draft.schema["image"] = ImageField(shape=(None, None, int(hints["channels"])))
    known = [name for name in labels.strings(hints.get("splits")) if SPLIT_NAME.fullmatch(name)]
    for number, file in enumerate(draft.files):
        if (folder := layout.top_folder(file.name.removeprefix(base + "/"))) in known:
            draft.splits[number] = folder
