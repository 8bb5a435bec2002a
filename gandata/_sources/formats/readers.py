"""A `Reader`, a join or a list of datasets, as rows that keep classes, splits and stored bytes."""

import itertools
import os
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gandata._base.console import counted, decided
from gandata._base.errors import UsageError
from gandata._dataset.cutting import decoded
from gandata._dataset.joins import Dataset, Join
from gandata._dataset.mixture import class_changes, unite
from gandata._dataset.reader import Reader
from gandata._format.manifest import MANIFEST
from gandata._format.schema import Schema, pictures_of
from gandata._sources.files import names
from gandata._sources.formats.iterables import LOOKAHEAD, as_row
from gandata._sources.intake import intake
from gandata._sources.options import Options
from gandata._sources.source import as_source_schema
from gandata._storage.location import Location

Row = dict[str, Any]


class _Part(NamedTuple):
    """Some splits of one dataset."""

    dataset: Dataset
    splits: Sequence[str]
    schema: Schema  # the fields that are wanted
    reader: Reader | None = None

    def rows(self, united: Schema) -> Iterator[Row]:
        changes = class_changes(self.schema, united)
        intakes = {name: intake(field) for name, field in self.schema.items()}
        examples = (e for split in self.splits for e in self.dataset.examples(split, self.schema))
        for key, split, stored in examples:
            row = {n: taken.public(taken.of_stored(stored[n])) for n, taken in intakes.items()}
            for name in (n for n, field in self.schema.items() if field.kind == "class"):
                row[name] = changes.get(name, int)(stored[name])
            if self.reader is not None and self.reader._size:
                pictures = {n: [decoded(stored[n], f)] for n, f in pictures_of(self.schema).items()}
                row |= {n: picture for n, [picture] in self.reader._decoded(pictures).items()}
            yield row | {"key": key, "split": split}


def with_rows(source: Any, options: Options) -> tuple[Any, Schema, list[Location]]:
    """The source with rows in place of its readers and datasets, their fields, and their files."""
    if isinstance(source, Reader) and not _is_plain(source):
        source = {source._data.split: source}
    by_split = source if isinstance(source, Mapping) else {None: source}
    found = {split: parts for split, given in by_split.items() if (parts := _parts(given))}
    every = list(itertools.chain.from_iterable(found.values()))
    datasets = [part.dataset for part in every]
    known = unite([(p.dataset, _converted(p.schema, options)) for p in every]) if every else {}
    rows = {split: _rows(parts, known, split) for split, parts in found.items()}
    for split, given in by_split.items():
        if isinstance(given, Reader) and split not in found:
            rows[split], kept = _changed_rows(given)
            known, datasets = {**kept, **known}, [*datasets, *given._data.datasets]
    files = [file for dataset in datasets for file in dataset.files]
    return (rows.get(None) or {**by_split, **rows}) if rows else source, known, files


def _changed_rows(reader: Reader) -> tuple[Iterator[Row], Schema]:
    """What a reader with a transform gives, and the fields that it leaves as they were."""
    rows = (as_row(reader[n]) for n in range(len(reader)))
    first, data = list(itertools.islice(rows, LOOKAHEAD)), reader._data
    fields = reader._naming.applied(reader._schema)
    kept = {name: field for name, field in fields.items() if field.kind in ("mask", "texts")}
    stored_as = reader._naming.applied({name: name for name in reader._schema})
    for name, field in fields.items():
        if field.kind == "class" and first and name in first[0]:
            indices = np.arange(min(len(first), len(data)), dtype=np.int64)
            ids = data.columns(indices, {stored_as[name]: field})[stored_as[name]]
            given = [np.ravel(row.get(name, ())).tolist() for row in first]
            if given in ([[n] for n in ids], [[field.names[n]] for n in ids]):
                kept[name] = field
            elif not isinstance(first[0][name], str):
                decided(
                    f"The Reader changes {name}, so its classes are known by number only. To name "
                    "them, have it give names in place of the ids."
                )
    return itertools.chain(first, rows), kept


def _is_plain(reader: Reader) -> bool:
    is_changed = reader._transform or reader._naming.renames
    return not is_changed and type(reader).__getitem__ is Reader.__getitem__


def _parts(given: Any) -> list[_Part]:
    """None, unless it is a reader that gives what is stored, or a list of those and of datasets."""
    if isinstance(given, Reader):
        if not _is_plain(given):
            return []
        wanted = [name for name in given._schema if name != "key"]
        return [
            _Part(dataset, [given._data.split], {n: dataset.schema[n] for n in wanted}, given)
            for dataset in given._data.datasets
        ]
    if isinstance(given, Join):
        return [_whole(given)]
    if not isinstance(given, (list, tuple)) or not any(map(_is_dataset, given[:8])):
        return []
    if not all(isinstance(item, (str, os.PathLike, Reader, Join)) for item in given):
        return []
    each = [_parts(item) if isinstance(item, Reader) else [_whole(item)] for item in given]
    if not all(each):
        raise UsageError("A list takes no Reader with a transform. Use itertools.chain(*readers).")
    return list(itertools.chain.from_iterable(each))


def _is_dataset(item: Any) -> bool:
    if not isinstance(item, (str, os.PathLike)) or names.is_image(os.fspath(item)):
        return isinstance(item, (Reader, Join))
    return os.path.isdir(item) or bool((Location.of(item) / MANIFEST).stamp())


def _whole(path: Any) -> _Part:
    dataset = Dataset.open(path)
    return _Part(dataset, list(dataset.first.splits), dataset.schema)


def _converted(schema: Schema, options: Options) -> Schema:
    """`--channels` lets a grey dataset join a coloured one."""
    converted = as_source_schema(schema)
    if options.channels and "image" in converted:
        converted["image"] = replace(converted["image"], shape=(None, None, options.channels))
    return converted


def _rows(parts: list[_Part], united: Schema, split: Any) -> Iterator[Row]:
    """A key that an earlier dataset has in the same split gets a prefix: its folder's name."""
    prefixes = [names.base_name(part.dataset.parts[0].folder.absolute().path) for part in parts]
    if len(set(prefixes)) < len(prefixes):
        prefixes = list(map(str, range(len(parts))))
    seen = array("q")
    for part, prefix in zip(parts, prefixes, strict=True):
        earlier, renamed = np.sort(seen), 0
        for row in part.rows(united):
            row["split"] = split or row["split"]
            seen.append(hashed := hash((row["split"], row["key"])))
            if earlier.searchsorted(hashed) < earlier.searchsorted(hashed, "right"):
                row["key"], renamed = f"{prefix}/{row['key']}", renamed + 1
            yield row
        if renamed:
            decided(
                f"An earlier dataset has {counted(renamed, 'key')} of {part.dataset}. "
                f"They now start with {prefix}/."
            )
