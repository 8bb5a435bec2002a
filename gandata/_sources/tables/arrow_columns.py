"""What the columns of a Parquet file hold, by their types and by Hugging Face's metadata."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gandata._base.console import decided, some
from gandata._base.errors import DatasetError, UsageError
from gandata._base.wording import Message, field_flag, flag, flags
from gandata._format.kinds import KINDS, Field
from gandata._format.schema import FIELD_NAME
from gandata._sources.files import names
from gandata._sources.intake.texts import are_sentences
from gandata._sources.options import RESERVED, Options
from gandata._sources.tables.columns import SPLIT_HEADERS, plain

_LABELS = ("label", "labels", "fine_label", "class", "category", "target")
_FIRST_ROWS = 64
_BOOKKEEPING = re.compile(r"(id|index|key|url|path|filename|width|height)$|^(split|indexlevel)")


def rows_of(
    table: Any, columns: list[str], groups: list[int] | None = None
) -> Iterator[dict[str, Any]]:
    """A list of numbers becomes an array of its own type, unless it is ragged or has a null."""
    for batch in table.iter_batches(64, groups, list(dict.fromkeys(columns)), use_threads=False):
        dtypes = {f.name: dtype for f in batch.schema if (dtype := _list_dtype(f.type))}
        for row in batch.to_pylist():
            yield row | {name: _as_array(row[name], dtype) for name, dtype in dtypes.items()}


def _as_array(cell: list[Any] | None, dtype: Any) -> Any:
    try:
        return np.array(cell, dtype) if cell and np.array(cell).dtype != object else cell
    except ValueError:
        return cell


def _is(arrow_type: Any, *tests: str) -> bool:
    from pyarrow import types

    return any(getattr(types, f"is_{test}")(arrow_type) for test in tests)


def _plain(arrow_type: Any) -> Any:
    arrow_type = getattr(arrow_type, "storage_type", arrow_type)  # Array2D is an extension type
    return arrow_type.value_type if _is(arrow_type, "dictionary") else arrow_type


def _item_type(arrow_type: Any) -> Any:
    """The type of a list's innermost items. Any other type is returned as it is."""
    arrow_type = _plain(arrow_type)
    return _item_type(arrow_type.value_type) if hasattr(arrow_type, "value_type") else arrow_type


def _list_dtype(arrow_type: Any) -> Any:
    item = _item_type(arrow_type)
    holds_numbers = item != _plain(arrow_type) and _is(item, "integer", "floating", "boolean")
    return item.to_pandas_dtype() if holds_numbers else None


def _is_text(arrow_type: Any) -> bool:
    return _is(arrow_type, "string", "large_string", "string_view")


def _is_picture(arrow_type: Any) -> bool:
    has_bytes = _is(arrow_type, "struct") and arrow_type.get_field_index("bytes") >= 0
    return has_bytes or _is(arrow_type, "binary", "large_binary", "binary_view")


def class_names(table: Any) -> dict[str, tuple[str, ...]]:
    """The class names that Hugging Face's metadata gives, by column."""
    described = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    found = {}
    for column, feature in described.get("info", {}).get("features", {}).items():
        # A list of classes is described by its items, in one of two spellings.
        item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(item, dict) and isinstance(item.get("names"), list):
            found[column] = tuple(map(names.clean, item["names"]))
    return found


class Columns:
    """Which of one file's columns are the image, the label and the other fields."""

    def __init__(self, table: Any, where: str, options: Options) -> None:
        self.types = {str(column.name): _plain(column.type) for column in table.schema_arrow}
        self.classes, self._where, self._options = class_names(table), where, options
        texts = [name for name, held in self.types.items() if _is_text(_item_type(held))]
        self._first = list(itertools.islice(rows_of(table, texts), _FIRST_ROWS)) if texts else []

    def _check(self, option: Message, wanted: list[str]) -> None:
        if unknown := some([repr(column) for column in wanted if column not in self.types]):
            known = some(list(self.types), 50)
            raise UsageError(f"{option}: {self._where} has no column {unknown}. It has {known}.")

    def _free(self, columns: Iterable[str]) -> list[str]:
        return [column for column in columns if column not in self._options.columns.values()]

    def is_text(self, column: str) -> bool:
        return _is_text(self.types[column])

    def usual_kind(self, column: str) -> str:
        held, item = self.types[column], _item_type(self.types[column])
        if _is_picture(held):
            return "image"
        if _is(item, "nested"):
            return "text"
        if item != held and _is_text(item):
            texts = [str(text) for row in self._first for text in row[column] or ()]
            return "texts" if are_sentences(texts) else "tags"
        if item != held:
            return "tags" if column in self.classes else "array"
        return "class" if column in self.classes else "text" if _is_text(held) else "number"

    def field(self, name: str) -> Field:
        self._check(field_flag(name), [column := self._options.columns[name]])
        kind = self._options.kinds.get(name) or self.usual_kind(column)
        return KINDS[kind](self.classes.get(column, ()) if kind in ("class", "tags") else ())

    def image(self) -> str:
        found = [column for column, held in self.types.items() if _is_picture(held)]
        where, asked = self._where, self._options.file_column
        if asked and asked not in found:
            raise UsageError(
                f"{flag('file_column')}: {where} has images in: {some(found) or 'no column'}."
            )
        if not found:
            raise DatasetError(f"{where} has no column of images ({some(list(self.types))}).")
        wanted = [asked] if asked else ["image", "img"]
        chosen = [column for column in found if column in wanted] or self._free(found) or found
        if len(chosen) > 1:
            raise DatasetError(
                f"{where} has several columns of images ({some(found)}). Choose with "
                f"{flag('file_column')}, or store the others with "
                f"{flags(fields={'NAME': 'COLUMN'})}."
            )
        return chosen[0]

    def labels(self) -> list[str]:
        if "label" in self._options.unwanted:
            return []
        asked: list[str] = []
        for name in self._options.label_column:
            asked += [name] if name in self.types else name.split(",")
        self._check(flag("label_column"), asked)
        usual = self._free(name for name in _LABELS if name in self.types)
        found = asked or usual[:1] or self._free(self.classes)
        if len(found) > 1 and not asked:
            where, fix = self._where, f"Choose with {flag('label_column')}."
            raise DatasetError(f"{where} has several columns of classes ({some(found)}). {fix}")
        return found

    def split(self, labels: list[str]) -> str | None:
        """The column that gives each row's split, if its first cells name splits."""
        for column in self._free(c for c in self.types if self.is_text(c) and c not in labels):
            cells = {row[column] or "" for row in self._first}
            is_named = plain(column) in SPLIT_HEADERS or len(cells) > 1
            if is_named and cells and all(map(names.split_of_value, cells)):
                decided(f"The column {column} gives the splits. To undo, store it as a field.")
                return column
        return None

    def offer_unused(self, used: set[str]) -> None:
        """Ids, paths and the like are not worth a word."""
        unused = [c for c in self.types if c not in used and not _BOOKKEEPING.search(plain(c))]
        if fields := {_field_name(column): column for column in unused[:3]}:
            decided(
                f"Left out the columns {some(unused)}. {flag('label_column')} picks labels. "
                f"To store the others, add {flags(fields=fields)}"
            )


def _field_name(column: str) -> str:
    name = RESERVED.get(column, "_".join(names.words(column)))
    return name if FIELD_NAME.fullmatch(name) and name not in ("image", "label") else "other"
