"""Hugging Face Parquet files: an image column, and class names in the schema's metadata."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from gandata._console import say, some
from gandata._errors import DatasetError, UsageError
from gandata._format.kinds import (
    KINDS,
    UNLABELLED,
    ClassField,
    Field,
    ImageField,
    NumberField,
    TagsField,
)
from gandata._format.manifest import Reject
from gandata._format.schema import Example, Missing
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
    parsing,
)
from gandata._sources.values import FILE_KINDS, prepared

_KIND = "Parquet"
_PICTURES = re.compile(r"(large_)?binary|struct<.*\bbytes: ")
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
    fields = {name: _field(schema, classes, name, options, where) for name in options.columns}
    _warn_about_unused(schema, {image_column, *columns, *options.columns.values()})
    by_name = {file.name: file for file in tree.files}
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
    label, labels = _labels(cells, columns, classes, tree.shown, options.kinds.get("label"))

    has_label = bool(label.names) or label.kind == "tags"

    def examples() -> Iterator[Example]:
        rows: Counter[str] = Counter()
        for file in files:
            split = _config_and_split(file.name)[1]
            with opened(file) as table:
                for row in _rows(table, [image_column, *options.columns.values()]):
                    image = prepared(ImageField(), row[image_column])
                    key = row_key(split, rows[split])
                    if isinstance(image, bytes) and image:
                        found = example(
                            key, split, image, labels[rows.total()] if has_label else None
                        )
                        for name, column in options.columns.items():
                            value = row[column]
                            if isinstance(value, str) and fields[name].kind in FILE_KINDS:
                                value = by_name.get(value, Missing(f"there is no file {value!r}"))
                            found.fields[name] = prepared(fields[name], tree.content(value))
                        yield found
                    else:
                        reason = f"{file.name} has no image bytes in this row"
                        source.rejects.append(Reject(key, reason))
                    rows[split] += 1

    source = Source(_KIND, examples(), ({"label": label} if has_label else {}) | fields, tree.root)
    return source


def _rows(table: Any, columns: list[str]) -> Iterator[dict[str, Any]]:
    """Lists of numbers keep their type."""
    for batch in table.iter_batches(64, columns=list(dict.fromkeys(columns)), use_threads=False):
        dtypes = {f.name: dtype for f in batch.schema if (dtype := _list_dtype(f.type))}
        for row in batch.to_pylist():
            for name, dtype in dtypes.items():
                with suppress(ValueError, TypeError):  # ragged, or with gaps: its example is named
                    row[name] = row[name] and np.array(row[name], dtype)
            yield row


def _type_text(arrow_type: Any) -> str:
    return str(getattr(arrow_type, "storage_type", arrow_type))  # Array2D is an extension type


def _list_dtype(arrow_type: Any) -> Any:
    is_numbers = re.match(
        r"\w*list<.*: (u?int\d+|float|double|halffloat|bool)\b", _type_text(arrow_type)
    )
    named = {"float": "float32", "halffloat": "float16"}
    return is_numbers and np.dtype(named.get(is_numbers[1], is_numbers[1]))


def _field(
    schema: Any, classes: dict[str, list[str]], name: str, options: Options, where: str
) -> Field:
    column = options.columns[name]
    if column not in schema.names:
        raise UsageError(
            f"--field {name}: {where} has no column {column!r}. It has {some(schema.names, 50)}."
        )
    text, listed = (
        _type_text(schema.field(column).type),
        tuple(map(names.clean, classes.get(column, ()))),
    )
    if _PICTURES.match(text):
        usual = "image"
    elif "list<" in text:
        usual = "tags" if listed or "string" in text else "array"
    else:
        usual = "class" if listed else "text" if "string" in text else "number"
    kind = options.kinds.get(name, usual)
    return KINDS[kind](listed if kind in ("class", "tags") else ())


def _warn_about_unused(schema: Any, used: set[str]) -> None:
    if unused := [name for name in schema.names if name not in used]:
        named = {
            "mask": "segmentation",
            "key": "source_key",
            "split": "source_split",
            "z": "latent",
        }
        flags = " ".join(
            f"--field {named.get(c, '_'.join(names.words(c)))}={shlex.quote(c)}" for c in unused[:3]
        )
        say(
            f"Not using the columns {some(unused)}. --label-column picks labels, "
            f"and others are stored with: {flags}"
        )


def _class_names(table: Any) -> dict[str, list[str]]:
    """By column."""
    described = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {}).items()
    # A list of classes is described by its items, in one of two spellings.
    items = {n: k[0] if isinstance(k, list) else k.get("feature", k) for n, k in features}
    return {
        n: k["names"]
        for n, k in items.items()
        if isinstance(k, dict) and isinstance(k.get("names"), list)
    }


def _image_column(schema: Any, options: Options, where: str) -> str:
    found = [f.name for f in schema if _PICTURES.match(str(f.type))]
    if options.file_column and options.file_column not in found:
        raise UsageError(f"--file-column: {where} has images in: {some(found) or 'no column'}.")
    if not found:
        raise DatasetError(f"{where} has no column of images ({some(schema.names)}).")
    wanted = [options.file_column] if options.file_column else ["image", "img"]
    chosen = (
        [name for name in found if name in wanted]
        or [n for n in found if n not in options.columns.values()]
        or found
    )
    if len(chosen) > 1:
        raise DatasetError(
            f"{where} has several columns of images ({some(found)}). Choose with --file-column, "
            "or store the others with --field NAME=COLUMN."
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
        if name in schema.names and name not in options.columns.values():
            return [name]
    classes = {n: listed for n, listed in classes.items() if n not in options.columns.values()}
    if len(classes) > 1:
        raise DatasetError(
            f"{where} has several columns of classes ({some(list(classes))}). "
            "Choose with --label-column."
        )
    return list(classes)


def _labels(
    cells: list[Any],
    columns: list[str],
    classes: dict[str, list[str]],
    where: str,
    kind: str | None,
) -> tuple[Field, list[Any]]:
    if not cells:
        return ClassField(), []
    with parsing(where, f"Parquet with labels in {some(columns)}"):
        if len(columns) > 1:
            return NumberField(tuple(columns)), [tuple(map(float, row)) for row in cells]
        if kind == "tags":
            tags = TagsField(tuple(classes.get(columns[0], ())))
            return tags, [prepared(tags, cell) for cell in cells]
        if kind == "number":
            label, values = meaning.label_values(np.array(cells, float), where, kind)
            return NumberField(tuple(columns)) if len(label.names) == 1 else label, values
        if any(isinstance(cell, int) for cell in cells):
            cells = [UNLABELLED if cell is None else cell for cell in cells]
        if not (known := classes.get(columns[0])):
            return meaning.label_values(np.array(cells), where)
        ids = [UNLABELLED if cell is None else int(cell) for cell in cells]
        check_class_ids([i for i in ids if i != UNLABELLED], len(known), where)
        return ClassField(tuple(names.clean(name) for name in known)), ids
