"""What the columns of a Parquet file hold, by their types and by Hugging Face's metadata."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from gandata._console import say, some
from gandata._errors import DatasetError, UsageError
from gandata._format.kinds import KINDS, Field
from gandata._options import Options
from gandata._sources.files import names

_PICTURES = re.compile(r"(large_)?binary|struct<.*\bbytes: ")


def rows_of(table: Any, columns: list[str]) -> Iterator[dict[str, Any]]:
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


def field_of(
    schema: Any, classes: dict[str, list[str]], name: str, options: Options, where: str
) -> Field:
    column = options.columns[name]
    if column not in schema.names:
        raise UsageError(
            f"--field {name}: {where} has no column {column!r}. It has {some(schema.names, 50)}."
        )
    kind = options.kinds.get(name) or usual_kind(schema, classes, column)
    listed = classes.get(column, ()) if kind in ("class", "tags") else ()
    return KINDS[kind](tuple(map(names.clean, listed)))


def usual_kind(schema: Any, classes: dict[str, list[str]], column: str) -> str:
    text = _type_text(schema.field(column).type)
    if _PICTURES.match(text):
        return "image"
    if "list<" in text:
        return "tags" if column in classes or "string" in text else "array"
    return "class" if column in classes else "text" if "string" in text else "number"


def warn_about_unused(schema: Any, used: set[str]) -> None:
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


def class_names(table: Any) -> dict[str, list[str]]:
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


def image_column(schema: Any, options: Options, where: str) -> str:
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


def label_columns(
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
