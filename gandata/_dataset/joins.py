"""A dataset together with those derived from it. They have the same keys in the same places."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from gandata._base.errors import DatasetError, UsageError
from gandata._dataset.views import Views
from gandata._format.kinds import Field
from gandata._format.manifest import MANIFEST, Info, Manifest, Origin, View, read_manifest
from gandata._format.schema import Example, Schema, from_payload
from gandata._format.shards import read_shard
from gandata._storage.location import Location, PathLike


@dataclass(frozen=True)
class Join:
    paths: tuple[str, ...]

    def __repr__(self) -> str:
        return f"gandata.join({', '.join(map(repr, self.paths))})"


def join(dataset: PathLike | Join, *derived: PathLike | Join) -> Join:
    """A dataset with the fields that `derive` has added to it. It serves wherever a path is read.

    A later part's field replaces an earlier one's, and only the parts whose fields are wanted are
    read. Raises `DatasetError` if a part was derived from another state of the dataset.
    """
    paths = (path for part in (dataset, *derived) for path in _paths_of(part))
    Dataset.open(joined := Join(tuple(Location.of(path).absolute().path for path in paths)))
    return joined


def _paths_of(path: PathLike | Join) -> tuple[PathLike, ...]:
    return path.paths if isinstance(path, Join) else (path,)


class JoinPart(NamedTuple):
    folder: Location
    manifest: Manifest


class Dataset:
    """A dataset or a join, with its manifests read."""

    def __init__(self, parts: list[JoinPart]) -> None:
        self.parts = parts
        fields = {name: f for _, manifest in parts for name, f in manifest.schema.items()}
        self.schema: dict[str, Field] = {
            name: fields[name] for name in ("image", "label", *fields) if name in fields
        }

    @classmethod
    def open(cls, path: PathLike | Join) -> "Dataset":
        folders = map(Location.of, _paths_of(path))
        dataset = cls([JoinPart(folder, read_manifest(folder)) for folder in folders])
        for place, part in enumerate(dataset.parts):
            if dataset.parts[1:] and (place or part.manifest.origin):
                dataset._check(part)
        return dataset

    def __str__(self) -> str:
        return " joined with ".join(part.folder.path for part in self.parts)

    @property
    def address(self) -> str | Join:
        """Its one name, whatever the working directory and links."""
        paths = tuple(part.folder.absolute().path for part in self.parts)
        return Join(paths) if paths[1:] else paths[0]

    @property
    def files(self) -> list[Location]:
        """Each part's manifest and first shard, whose permissions stand for the dataset's."""
        return [f / name for f, found in self.parts for name in (MANIFEST, found.shards[0].name)]

    @property
    def first(self) -> Manifest:
        return self.parts[0].manifest

    @property
    def views(self) -> list[Views]:
        """As for a mix, which has an item for each dataset."""
        found: dict[str, View] = {}
        for _, manifest in self.parts:
            found = {name: view for name, view in found.items() if name not in manifest.schema}
            found |= _views(manifest)
        return [found]

    def info(self) -> Info:
        if len(self.parts) == 1:
            return self.first.info()
        each = " ".join(part.manifest.info().fingerprint for part in self.parts)
        whole = Manifest(self.schema, {}, self.first.splits).info()
        return replace(whole, fingerprint=hashlib.sha256(each.encode()).hexdigest())

    @property
    def root(self) -> str:
        """The fingerprint of the converted dataset whose examples these are."""
        return self.first.origin.root if self.first.origin else self.first.info().fingerprint

    def as_origin(self, views: Views) -> Origin:
        """What a dataset that is derived from this one records."""
        parts: dict[str, list[str]] = {}
        for _, manifest in self.parts:
            parts |= manifest.origin.parts if manifest.origin else {}
            parts[manifest.info().fingerprint] = sorted(manifest.schema)
        return Origin(self.info().fingerprint, self.root, parts, dict(views))

    def _check(self, part: JoinPart) -> None:
        folder, origin, base = part.folder, part.manifest.origin, self.parts[0].folder
        if origin is None:
            raise UsageError(
                f"{folder} was not made by gandata.derive, so it can't be joined to {base}. "
                "To read two datasets one after the other, pass them as a list."
            )
        stale = base if origin.root != self.root else None
        itself = part.manifest.info().fingerprint
        present = {manifest.info().fingerprint for _, manifest in self.parts}
        for source in origin.parts.keys() - present - {origin.root}:
            # Another part that has this absent source's fields is a later state of it, unless it
            # was itself derived from that source, or from this part.
            for other, manifest in self.parts:
                has_fields = manifest.origin and manifest.schema.keys() & origin.parts[source]
                related = {manifest.info().fingerprint, *(manifest.origin or origin).parts}
                is_source = manifest.info().fingerprint in origin.parts
                stale = (
                    other if has_fields and not (related & {source, itself} or is_source) else stale
                )
        if stale:
            raise DatasetError(
                f"{folder} was derived from another dataset, or from another state of {stale}. "
                "Run gandata.derive again: it computes only what has changed."
            )

    def holders(self, schema: Schema) -> dict[int, dict[str, Field]]:
        """The parts to read for these fields, by their places, each with the fields it gives."""
        owners = {name: n for n, part in enumerate(self.parts) for name in part.manifest.schema}
        found: dict[int, dict[str, Field]] = {}
        for name in (name for name in schema if name != "key"):
            found.setdefault(owners[name], {})[name] = self.schema[name]
        if not found:
            sizes = [sum(shard.bytes for shard in part.manifest.shards) for part in self.parts]
            found[sizes.index(min(sizes))] = {}
        if "key" in schema:
            found[min(found)]["key"] = schema["key"]
        return found

    def examples(self, split: str, schema: Schema) -> Iterator[Example]:
        """A split's stored values, read from start to end."""

        def stream(part: JoinPart, fields: Schema) -> Iterable[Example]:
            for shard in part.manifest.split(split):
                for payload in read_shard(part.folder / shard.name, shard):
                    yield from_payload(payload, split, fields)

        streams = (stream(self.parts[n], held) for n, held in self.holders(schema).items())
        for row in zip(*streams, strict=True):
            fields = {name: value for example in row for name, value in example.fields.items()}
            yield Example(row[0].key, split, fields)


def _views(manifest: Manifest) -> Views:
    if manifest.origin is None or manifest.version >= 4:
        return manifest.origin.views if manifest.origin else {}
    size, view = manifest.options.get("size"), View("unknown")
    if "image" in manifest.options.get("fields", ()) and size:
        view = View("buckets") if size == "aspect buckets" else View("crop", (tuple(size),))
    return dict.fromkeys(manifest.options["returned"], view)
