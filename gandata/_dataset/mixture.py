"""One or several datasets as one, with their class lists united by name."""

import hashlib
import math
import numbers
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from gandata._base.errors import UsageError
from gandata._base.wording import flag
from gandata._dataset.cache import Cache
from gandata._dataset.cutting import decoded
from gandata._dataset.joins import Dataset, Join
from gandata._dataset.records import Records
from gandata._format.kinds import UNLABELLED, ClassField, Field, ImageField
from gandata._format.manifest import Info, Manifest
from gandata._format.pixels import common_forms
from gandata._format.schema import Columns, Schema, pictures_of
from gandata._order.global_order import Integers
from gandata._storage.location import PathLike

Paths = PathLike | Join | Sequence[PathLike | Join] | Mapping[Any, float]

_SCAN_BYTES = 16 << 20


def is_several(paths: Paths) -> bool:
    return isinstance(paths, (list, tuple, Mapping))


def weights_of(given: Mapping[Any, Any]) -> list[float]:
    for name, weight in given.items():
        is_number = isinstance(weight, numbers.Real) and not isinstance(weight, bool)
        if not (is_number and 0 < weight < math.inf):
            raise UsageError(f"The weight of {name} must be a number above 0, not {weight!r}.")
    return list(map(float, given.values()))


def _open(paths: Paths | Dataset) -> list[Dataset]:
    if isinstance(paths, Dataset):
        return [paths]
    datasets = list(map(Dataset.open, cast(Any, paths if is_several(paths) else [paths])))
    if not datasets or len({dataset.address for dataset in datasets}) < len(datasets):
        raise UsageError(
            "path must name each dataset once. To draw one more often, use {path: weight}."
        )
    return datasets


def _schema_of(datasets: Sequence[Dataset]) -> dict[str, Field]:
    return unite([(dataset, dataset.schema) for dataset in datasets])


def unite(datasets: Sequence[tuple[Dataset, Schema]]) -> dict[str, Field]:
    """The first dataset's class ids stay, and the others' new classes follow them."""
    (first, schema), *others = ((folder, dict(fields)) for folder, fields in datasets)
    for folder, other in others:
        for name in schema | other:
            a, b = schema.get(name), other.get(name)
            if isinstance(a, ClassField) and isinstance(b, ClassField):
                known = set(a.names)
                new = [n for n in dict.fromkeys(b.names) if n not in known]
                schema[name] = ClassField((*a.names, *new))
            elif (
                isinstance(a, ImageField)
                and isinstance(b, ImageField)
                and (a.kind, a.scale, a.shape[2]) == (b.kind, b.scale, b.shape[2])
            ):
                shape, encoding = common_forms((name, f.shape, f.encoding) for f in (a, b))[name]
                encoding = "mixed" if encoding == "raw" and None in shape else encoding
                names = _mask_names(name, (first, a.names), (folder, b.names))
                schema[name] = replace(a, shape=shape, encoding=encoding, names=names)
            elif a != b:
                was, now = (f"{f.kind}, {f.describe()}" if f else "missing" for f in (a, b))
                raise UsageError(
                    f"{first} and {folder} can't be mixed: "
                    f"{name} is ({was}) in one and ({now}) in the other."
                )
    return schema


def _mask_names(field: str, *masks: tuple[Dataset, tuple[str, ...]]) -> tuple[str, ...]:
    """A mask's ids stay as they are stored, so they must mean the same in every dataset."""
    (first, ours), (second, theirs) = masks
    for number, (name, other) in enumerate(zip(ours, theirs, strict=False)):
        if name != other:
            raise UsageError(
                f"{first} and {second} can't be mixed: the id {number} of the mask {field} is "
                f"{name!r} in one and {other!r} in the other. Convert both with one table as "
                f"{flag('mask_ids')}"
            )
    return max(ours, theirs, key=len)


def class_changes(schema: Schema, united: Schema) -> dict[str, Callable[[Any], Any]]:
    """For each field whose classes have other ids in `united`, the new id of each old one."""
    return {
        name: [*map(united[name].ids.__getitem__, field.names), UNLABELLED].__getitem__
        for name, field in schema.items()
        if isinstance(field, ClassField) and field.names != united[name].names[: len(field.names)]
    }


def info(path: Paths) -> Info:
    """Describe the dataset at `path`, or several as one. Reads the manifests and nothing else."""
    return _info_of(_open(path))


def _info_of(datasets: Sequence[Dataset]) -> Info:
    parts = [dataset.info() for dataset in datasets]
    if len(parts) == 1:
        return parts[0]
    splits: Counter[str] = Counter()
    for part in parts:
        splits.update(part.splits)
    fingerprint = hashlib.sha256("".join(part.fingerprint for part in parts).encode()).hexdigest()
    united = Manifest(_schema_of(datasets), {}, {}).info()
    return replace(united, splits=dict(splits), fingerprint=fingerprint)


class Mixture:
    """One split of each dataset, one after the other."""

    def __init__(self, paths: Paths | Dataset, split: str, cache: Cache | None = None) -> None:
        self.weights = weights_of(paths) if isinstance(paths, Mapping) else None
        self.datasets, self.cache = _open(paths), cache
        self.schema, self.split = _schema_of(self.datasets), split
        self.views = [views for dataset in self.datasets for views in dataset.views]
        self._records = [[Records(*part, split, cache) for part in d.parts] for d in self.datasets]
        self.starts = np.cumsum([0, *(len(parts[0]) for parts in self._records)])
        self._changes = [self._changes_of(dataset.schema) for dataset in self.datasets]
        self._holders: dict[tuple[Any, ...], list[tuple[Records, Schema]]] = {}

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __str__(self) -> str:
        if len(self.datasets) == 1:
            return str(self.datasets[0])
        images = ((dataset, pictures_of(dataset.schema).get("image")) for dataset in self.datasets)
        return " and ".join(f"{path} ({one.sides})" if one else str(path) for path, one in images)

    def info(self) -> Info:
        return _info_of(self.datasets)

    def _changes_of(self, schema: Schema) -> dict[str, Callable[[Any], Any]]:
        """What brings a dataset's stored values into the united schema."""
        changes = class_changes(schema, self.schema)
        for name, field in pictures_of(schema).items():
            if field.encoding == "raw" and field != self.schema[name]:
                changes[name] = partial(decoded, field=field)
        return changes

    def _holders_in(self, number: int, schema: Schema) -> list[tuple[Records, Schema]]:
        if (key := (number, *schema)) not in self._holders:
            holders = self.datasets[number].holders(schema).items()
            self._holders[key] = [(self._records[number][n], fields) for n, fields in holders]
        return self._holders[key]

    def records(self, schema: Schema) -> list[Records]:
        """Those that hold these fields. For one field, that is one for each dataset."""
        numbers = range(len(self.datasets))
        return [records for n in numbers for records, _ in self._holders_in(n, schema)]

    def check(self, schema: Schema) -> None:
        """Before training starts: the shards that hold these fields are all there."""
        for records in self.records(schema):
            records.check()

    def record_bytes(self, schema: Schema) -> float:
        """How much is read for one example, on average."""
        shards = (shard for records in self.records(schema) for shard in records.shards)
        return max(1, sum(shard.bytes for shard in shards) / max(1, len(self)))

    def columns(self, indices: Integers, schema: Schema) -> Columns:
        """These examples' stored values of some of the fields, which may include `key`.

        Where a mix has raw pictures beside others, those come as arrays, since bytes have no shape.
        """
        if len(self.datasets) == 1:
            return self._columns(0, indices, schema)
        found: Columns = {name: [None] * len(indices) for name in schema}
        owners = np.searchsorted(self.starts, indices, "right") - 1
        for number in np.unique(owners).tolist():
            places = np.flatnonzero(owners == number)
            columns = self._columns(number, indices[places] - self.starts[number], schema)
            for name, values in columns.items():
                for place, value in zip(places.tolist(), values, strict=True):
                    found[name][place] = value
        return found

    def _columns(self, number: int, positions: Integers, schema: Schema) -> Columns:
        found, changes = Columns(), self._changes[number]
        for records, fields in self._holders_in(number, schema):
            found |= records.columns(positions, fields)
        return {n: list(map(changes[n], found[n])) if n in changes else found[n] for n in schema}

    def scan(self, name: str, field: Field) -> Iterator[list[Any]]:
        """Every example's stored value of one field, some megabytes at a time."""
        at_once = max(1, int(_SCAN_BYTES / self.record_bytes({name: field})))
        for start in range(0, len(self), at_once):
            indices = np.arange(start, min(start + at_once, len(self)))
            yield self.columns(indices, {name: field})[name]

    def labels(self) -> Integers:
        found = [part.labels() for part in self.records({"label": self.schema["label"]})]
        for number, changes in enumerate(self._changes):
            if "label" in changes:
                ids = [*range(len(self.datasets[number].schema["label"].names)), UNLABELLED]
                found[number] = np.array(list(map(changes["label"], ids)), np.int32)[found[number]]
        return np.concatenate(found)
