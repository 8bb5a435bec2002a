"""Hugging Face Parquet files: an image column, and class names in the schema's metadata."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gandata._console import say, some
from gandata._errors import DatasetError, UsageError
from gandata._format.kinds import UNLABELLED, ClassField, Field, NumberField
from gandata._format.manifest import Reject
from gandata._format.schema import Example
from gandata._options import Options
from gandata._sources.arrays import meaning
from gandata._sources.arrays.rows import row_key
from gandata._sources.files import names
from gandata._sources.files.tree import File, Tree
from gandata._sources.source import (
    Source,
    check_class_ids,
    check_complete,
    example,
    labelled_by,
    parsing,
)

_KIND = "Parquet"
_SHARD = re.compile(r"([A-Za-z][A-Za-z0-9_]{0,63})-\d{5}-of-\d{5}(-\w+)?\.parquet")


def claim(tree: Tree, file: File) -> str | None:
    by_name = names.extension(file.name) == "parquet"
    if by_name or (tree.single and tree.head(file, 4) == b"PAR1"):
        return _config_and_split(file.name)[0]
    return None


def _config_and_split(path: str) -> tuple[str, str]:
    folder, _, name = path.rpartition("/")
    if match := _SHARD.fullmatch(name):
        return folder, names.split_of_folder(match[1]) or match[1]
    config, _, parent = folder.rpartition("/")
    if split := names.split_of_value(parent.removeprefix("partial-")):
        return config, split
    return folder, names.split_mentioned(name) or "train"


def read(tree: Tree, files: list[File], options: Options) -> Source:
    import pyarrow.parquet

    options.refuse(_KIND, "labels")
    check_complete(tree, files)

    @contextmanager
    def opened(file: File) -> Iterator[Any]:
        with (
            parsing(tree.where(file), "Parquet"),
            tree.open_seekable(file) as stream,
        ):
            yield pyarrow.parquet.ParquetFile(stream, pre_buffer=False)

    with opened(files[0]) as table:
        schema, classes = table.schema_arrow, _class_names(table)
    where = tree.where(files[0])
    image_column = _image_column(schema, options, where)
    columns = _label_columns(schema, classes, options, where)
    if unused := [name for name in schema.names if name not in (image_column, *columns)]:
        say(f"Not using the columns {some(unused)}. --label-column picks labels.")
    cells: list[Any] = []
    for file in files if columns else ():
        with opened(file) as table:
            if _class_names(table).get(columns[0]) != classes.get(columns[0]):
                raise DatasetError(
                    f"{tree.where(file)} and {where} list different classes. Convert them apart."
                )
            found = table.read(columns, use_threads=False)
            values = [found[name].to_pylist() for name in columns]
            cells += values[0] if len(columns) == 1 else zip(*values, strict=True)
    label, labels = _labels(cells, columns, classes, tree.shown)

    def examples() -> Iterator[Example]:
        rows: Counter[str] = Counter()
        for file in files:
            split = _config_and_split(file.name)[1]
            with opened(file) as table:
                for image in _images(table, image_column):
                    key = row_key(split, rows[split])
                    if image:
                        yield example(
                            key, split, image, labels[rows.total()] if label.names else None
                        )
                    else:
                        reason = f"{file.name} has no image bytes in this row"
                        source.rejects.append(Reject(key, reason))
                    rows[split] += 1

    source = Source(_KIND, examples(), labelled_by(label))
    return source


def _images(table: Any, column: str) -> Iterator[bytes | None]:
    for batch in table.iter_batches(64, columns=[column], use_threads=False):
        for cell in batch.column(0).to_pylist():
            yield cell["bytes"] if isinstance(cell, dict) else cell


def _class_names(table: Any) -> dict[str, list[str]]:
    """By column."""
    described = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {}).items()
    return {
        name: kind["names"]
        for name, kind in features
        if isinstance(kind, dict) and kind.get("names")
    }


def _image_column(schema: Any, options: Options, where: str) -> str:
    found = [f.name for f in schema if re.match(r"(large_)?binary|struct<.*\bbytes: ", str(f.type))]
    if options.file_column and options.file_column not in found:
        raise UsageError(f"--file-column: {where} has images in: {some(found) or 'no column'}.")
    if not found:
        raise DatasetError(f"{where} has no column of images ({some(schema.names)}).")
    wanted = [options.file_column] if options.file_column else ["image", "img"]
    chosen = [name for name in found if name in wanted] or found
    if len(chosen) > 1:
        raise DatasetError(
            f"{where} has several columns of images ({some(found)}). Choose with --file-column."
        )
    return str(chosen[0])


def _label_columns(
    schema: Any, classes: dict[str, list[str]], options: Options, where: str
) -> list[str]:
    asked: list[str] = []
    for name in options.label_column:
        asked += [name] if name in schema.names else name.split(",")
    if asked:
        if unknown := [name for name in asked if name not in schema.names]:
            raise UsageError(
                f"--label-column: {where} has no column {some(unknown)}. "
                f"It has {some(schema.names, 50)}."
            )
        return asked
    for name in ("label", "labels", "fine_label", "class", "category", "target"):
        if name in schema.names:
            return [name]
    if len(classes) > 1:
        raise DatasetError(
            f"{where} has several columns of classes ({some(list(classes))}). "
            "Choose with --label-column."
        )
    return list(classes)


def _labels(
    cells: list[Any], columns: list[str], classes: dict[str, list[str]], where: str
) -> tuple[Field, list[Any]]:
    if not cells:
        return ClassField(), []
    with parsing(where, f"Parquet with labels in {some(columns)}"):
        if len(columns) > 1:
            return NumberField(tuple(columns)), [tuple(map(float, row)) for row in cells]
        if any(isinstance(cell, int) for cell in cells):
            cells = [UNLABELLED if cell is None else cell for cell in cells]
        if not (known := classes.get(columns[0])):
            return meaning.label_values(np.array(cells), where)
        ids = [UNLABELLED if cell is None else int(cell) for cell in cells]
        check_class_ids([i for i in ids if i != UNLABELLED], len(known), where)
        return ClassField(tuple(names.clean(name) for name in known)), ids
