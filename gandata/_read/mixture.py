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

from gandata._errors import UsageError
from gandata._format.kinds import UNLABELLED, ClassField, Field, ImageField
from gandata._format.manifest import Info, Manifest, read_manifest
from gandata._format.pixels import common_forms
from gandata._format.schema import Schema, from_payload, pictures_of, to_payload
from gandata._images import encode
from gandata._read.order import Integers
from gandata._read.records import Read, Records
from gandata._storage.location import Location, PathLike

Paths = PathLike | Sequence[PathLike] | Mapping[Any, float]


def is_several(paths: Paths) -> bool:
    return isinstance(paths, (list, tuple, Mapping))


def weights_of(given: Mapping[Any, Any]) -> list[float]:
    for name, weight in given.items():
        is_number = isinstance(weight, numbers.Real) and not isinstance(weight, bool)
        if not (is_number and 0 < weight < math.inf):
            raise UsageError(f"The weight of {name} must be a number above 0, not {weight!r}.")
    return list(map(float, given.values()))


def _open(paths: Paths) -> list[tuple[Location, Manifest]]:
    folders = [Location.of(path) for path in cast(Any, paths if is_several(paths) else [paths])]
    if not folders or len({folder.absolute() for folder in folders}) < len(folders):
        raise UsageError(
            "path must name each dataset once. To draw one more often, use {path: weight}."
        )
    return [(folder, read_manifest(folder)) for folder in folders]


def _schema_of(datasets: Sequence[tuple[Location, Manifest]]) -> dict[str, Field]:
    return unite([(folder, manifest.schema) for folder, manifest in datasets])


def unite(datasets: Sequence[tuple[Location, Schema]]) -> dict[str, Field]:
    """The first dataset's class ids stay, and the others' new classes follow them."""
    (first, schema), *others = ((folder, dict(own)) for folder, own in datasets)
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
                schema[name] = replace(a, shape=shape, encoding=encoding)
            elif a != b:
                was, now = (f"{f.kind}, {f.describe()}" if f else "missing" for f in (a, b))
                raise UsageError(
                    f"{first} and {folder} can't be mixed: "
                    f"{name} is ({was}) in one and ({now}) in the other."
                )
    return schema


def class_changes(schema: Schema, united: Schema) -> dict[str, Callable[[Any], Any]]:
    """For each field whose classes have other ids in `united`, the new id of each old one."""
    return {
        name: [*map(united[name].ids.__getitem__, field.names), UNLABELLED].__getitem__
        for name, field in schema.items()
        if isinstance(field, ClassField) and field.names != united[name].names[: len(field.names)]
    }


def info(path: Paths) -> Info:
    """Describe the dataset at `path`, or several as one. Reads the manifests and nothing else."""
    datasets = _open(path)
    parts = [manifest.info() for _, manifest in datasets]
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

    def __init__(self, paths: Paths, split: str) -> None:
        self.weights = weights_of(paths) if isinstance(paths, Mapping) else None
        datasets = _open(paths)
        self.schema, self.split = _schema_of(datasets), split
        self.parts = [Records(folder, manifest, split) for folder, manifest in datasets]
        self.starts = np.cumsum([0, *map(len, self.parts)])
        self.shards = [shard for part in self.parts for shard in part.shards]
        self.is_remote = any(part.folder.is_remote for part in self.parts)
        self._changes = [self._changes_of(part.manifest.schema) for part in self.parts]

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __str__(self) -> str:
        if len(self.parts) == 1:
            return str(self.parts[0].folder)
        images = ((part.folder, part.manifest.image) for part in self.parts)
        return " and ".join(f"{path} ({own.sides})" if own else str(path) for path, own in images)

    def _changes_of(self, schema: Schema) -> dict[str, Callable[[Any], Any]]:
        """What brings a dataset's stored values into the united schema."""
        changes = class_changes(schema, self.schema)
        for name, field in pictures_of(schema).items():
            if field.encoding == "raw" and field != self.schema[name]:
                changes[name] = partial(_as_png, field)
        return changes

    def payloads(self, indices: Integers) -> list[bytes]:
        found = np.empty(len(indices), object)
        for places, payloads in self.reads(indices):
            found[places] = payloads
        return list(found)

    def reads(self, indices: Integers) -> Iterator[Read]:
        """The payloads in the order that they are read in, a few at a time."""
        if len(self.parts) == 1:
            yield from self.parts[0].reads(indices)
            return
        owners = np.searchsorted(self.starts, indices, "right") - 1
        for number in np.unique(owners):
            own, changes = np.flatnonzero(owners == number), self._changes[number]
            for places, found in self.parts[number].reads(indices[own] - self.starts[number]):
                yield own[places], [self._changed(p, number) for p in found] if changes else found

    def _changed(self, payload: bytes, part: int) -> bytes:
        schema, changes = self.parts[part].manifest.schema, self._changes[part]
        key, _, fields = from_payload(payload, self.split, schema)
        fields |= {name: change(fields[name]) for name, change in changes.items()}
        return to_payload(key, fields, schema)

    def labels(self) -> Integers:
        found = [part.labels() for part in self.parts]
        for number, changes in enumerate(self._changes):
            if "label" in changes:
                ids = [*range(len(self.parts[number].manifest.classes)), UNLABELLED]
                found[number] = np.array(list(map(changes["label"], ids)), np.int32)[found[number]]
        return np.concatenate(found)


def _as_png(field: ImageField, stored: bytes) -> bytes:
    return encode.png(field.decode(stored))
