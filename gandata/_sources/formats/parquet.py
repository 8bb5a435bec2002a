"""Hugging Face Parquet files: an image column, and class names in the schema's metadata."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gandata._base.console import decided, some
from gandata._base.errors import DatasetError, parsing
from gandata._format.kinds import KINDS, UNLABELLED, ClassField, Field, NumberField, TagsField
from gandata._format.manifest import Reject
from gandata._format.schema import Example, Schema
from gandata._sources import source
from gandata._sources.arrays import meaning
from gandata._sources.files import names, row_groups
from gandata._sources.files.tree import File, Tree
from gandata._sources.intake import names_files, prepared
from gandata._sources.options import Options
from gandata._sources.source import Several, Source, check_class_ids
from gandata._sources.tables.arrow_columns import Columns, class_names, rows_of
from gandata._sources.values import Missing, row_key

_KIND = "Parquet"
_SHARD = re.compile(r"(\w[\w.]{0,63})-\d{5}-of-\d{5}(-\w+)?\.parquet", re.ASCII)
_SERIAL = re.compile(r"[0-9a-f]{8}[0-9a-f-]*|(?<!\d)(?!(19|20)\d\d(?!\d))\d+")  # but no year


def claim(tree: Tree, file: File) -> str | None:
    by_name = file.extension == "parquet"
    if by_name or (tree.single and tree.head(file, 4) == b"PAR1"):
        return _config_and_split(file.name)[0]
    return None


def _config_and_split(path: str) -> tuple[str, str]:
    folder, _, name = path.rpartition("/")
    if match := _SHARD.fullmatch(name):
        return folder, names.split_of_folder(match[1]) or match[1].replace(".", "_")
    config, _, parent = folder.rpartition("/")
    if split := names.split_of_value(parent.removeprefix("partial-")):
        return config, split
    return folder, names.split_mentioned(name) or "train"


def read(tree: Tree, files: list[File], options: Options) -> Source:
    options.refuse(_KIND, "labels")
    source.check_complete(tree, files)
    _check_merged(files, tree.shown)
    with row_groups.opened(tree, files[0]) as first:
        columns = Columns(first.table, tree.where(files[0]), options)
    image, labels = columns.image(), columns.labels()
    fields = {name: columns.field(name) for name in options.columns}
    columns.offer_unused({image, *labels, *options.columns.values()})
    of_files = [options.columns[name] for name, f in fields.items() if names_files(f.kind)]
    named = {file.name: file for file in tree.files} if any(map(columns.is_text, of_files)) else {}
    listed = columns.classes.get(labels[0], ()) if len(labels) == 1 else ()
    is_tags = len(labels) == 1 and columns.usual_kind(labels[0]) in ("tags", "texts")
    kind = options.kinds.get("label", "tags" if is_tags else None)
    split = columns.split(labels)
    reader = _Files(tree.shown, image, split, labels, kind, listed, options.columns, fields, named)
    label = {"label": KINDS[kind or "class"](listed if kind != "number" else ())} if labels else {}
    return source.from_parts(
        _KIND, reader, replace(tree, files=files), source.with_image(label | fields)
    )


def _check_merged(files: list[File], shown: str) -> None:
    """Files of one split differ only in their numbers. An odd one beside train may be a test."""
    stems: dict[str, dict[str, str]] = defaultdict(dict)
    for file in files:
        if not _SHARD.fullmatch(file.base_name):
            split = _config_and_split(file.name)[1]
            stems[split].setdefault(_SERIAL.sub("", file.base_name), file.name)
    for split, kinds in stems.items():
        if len(kinds) < 2:
            continue
        merged = f"{some(list(kinds.values()), 3)} all go to the split {split}"
        fix = "To separate them, name each like SPLIT-00000-of-00001.parquet."
        if len({names.split_mentioned(name) for name in kinds.values()}) > 1:
            raise DatasetError(f"In {shown}, {merged}. {fix} To join them, put train in each name.")
        decided(f"{merged}. {fix}")


def _could_be_a_class(label: Any) -> bool:
    if not isinstance(label, tuple):
        return not isinstance(label, float) or label.is_integer()
    if len(label) > 1:  # only as a one-hot row
        return sorted(label)[-2:] == [0, 1] and min(label) == 0
    return all(map(_could_be_a_class, label))


def _rows(
    file: row_groups.ParquetFile, columns: list[str], groups: list[int], is_one_column: bool = False
) -> Iterator[dict[str, Any]]:
    file.fetch(groups, is_one_column)
    return rows_of(file.table, columns, groups)


@dataclass(frozen=True)
class _Files:
    shown: str
    image_column: str
    split_column: str | None
    label_columns: list[str]
    label_kind: str | None  # None for classes that were not asked for as such
    classes: tuple[str, ...]  # from the metadata
    columns: dict[str, str]
    fields: dict[str, Field]
    named: dict[str, File]  # the files that a column may name

    def _label(self, row: dict[str, Any]) -> Any:
        cells = [row[column] for column in self.label_columns]
        cell = cells if cells[1:] else cells[0]
        return tuple(np.ravel(cell).tolist()) if isinstance(cell, (list, np.ndarray)) else cell

    def survey(self, tree: Tree) -> tuple[list[row_groups.Stretch], set[Any]]:
        """The stretches, and the distinct labels up to the first that can't be a class."""
        columns, seen = self.label_columns, set[Any]()
        with row_groups.opened(tree, file := tree.files[0]) as opened:
            table, stretches = opened.table, opened.stretches()
            if len(columns) == 1 and class_names(table).get(columns[0], ()) != self.classes:
                raise DatasetError(
                    f"{tree.where(file)} and the files beside it list different classes. "
                    "Convert each alone."
                )
            is_vector = self.label_kind not in (None, "class") or len(columns) > 1
            rows = (
                _rows(opened, columns, s.groups, is_one_column=True) for s in stretches if columns
            )
            for label in map(self._label, itertools.chain.from_iterable(rows)):
                if isinstance(label, tuple) and None in label and not columns[1:]:
                    continue  # a bad example, which says nothing of the others
                seen.add(label)
                if is_vector or not _could_be_a_class(label):
                    break
            return stretches, seen

    def settle(self, files: list[File], surveys: list[Any]) -> tuple[Schema, list[Any]]:
        splits = [_config_and_split(file.name)[1] for file in files]
        firsts = source.first_rows(splits, [sum(s.rows for s in groups) for groups, _ in surveys])
        cells = list(set().union(*(seen for _, seen in surveys)))
        label, values = self._meaning(cells) if cells else (Field(), [])
        ids = dict(zip(cells, values, strict=True)) if isinstance(label, ClassField) else {}
        contexts = []
        for split, first, (stretches, seen) in zip(splits, firsts, surveys, strict=True):
            cell_ids = {cell: ids[cell] for cell in seen} if ids else {}
            contexts.append(
                Several((split, first + s.first, s.groups, label, cell_ids) for s in stretches)
            )
        return {"label": label} if cells else {}, contexts

    def _meaning(self, cells: list[Any]) -> tuple[Field, list[Any]]:
        """The label's field and, if that is a class, each cell's id."""
        columns = tuple(self.label_columns)
        if columns[1:] or (self.label_kind == "number" and not isinstance(cells[0], tuple)):
            return (TagsField if self.label_kind == "tags" else NumberField)(columns), []
        if self.label_kind == "tags":
            return TagsField(self.classes), []
        with parsing(self.shown, f"Parquet with labels in {some(columns)}"):
            if set(cells) - {None} == {-1, 1} and not self.classes:  # beside 0, -1 means no class
                return ClassField(("-1", "1")), [{-1: 0, 1: 1, None: UNLABELLED}[c] for c in cells]
            if self.classes or any(isinstance(cell, (int, float)) for cell in cells):
                cells = [UNLABELLED if cell is None else cell for cell in cells]
            if not self.classes:
                return meaning.label_values(np.array(cells), self.shown, self.label_kind)
            check_class_ids([i for i in cells if i != UNLABELLED], len(self.classes), self.shown)
            return ClassField(self.classes), list(map(int, cells))

    def read(
        self, tree: Tree, context: tuple[str, int, list[int], Field, dict[Any, int]]
    ) -> Iterator[Example | Reject]:
        (split, first, groups, label, ids), [file] = context, tree.files
        # Several columns are the tags' own 0s and 1s, and not their names.
        label = NumberField(label.names) if self.label_columns[1:] else label
        wanted = [self.image_column, *self.label_columns, *self.columns.values()]
        wanted += [self.split_column] if self.split_column else []
        with row_groups.opened(tree, file) as opened:
            for number, row in enumerate(_rows(opened, wanted, groups), first):
                key, image = row_key(split, number), row[self.image_column]
                image = image.get("bytes") if isinstance(image, dict) else image
                if not (isinstance(image, bytes) and image):
                    yield Reject(key, f"{file.name} has no image bytes in this row")
                    continue
                fields: dict[str, Any] = {"image": image}
                if self.label_columns:
                    cell = self._label(row)
                    fields["label"] = ids[cell] if cell in ids else prepared(label, cell)
                for name, column in self.columns.items():
                    value, field = row[column], self.fields[name]
                    if isinstance(value, str) and names_files(field.kind):
                        value = self.named.get(value, Missing.absent(f"there is no file {value!r}"))
                    fields[name] = prepared(field, tree.content(value))
                said = row[self.split_column] if self.split_column and split == "train" else split
                if not (final := names.split_of_value(said or "") or (said == split and split)):
                    yield Reject(key, f"{said!r} in column {self.split_column} is not a split")
                    continue
                yield Example(key, final, fields)
