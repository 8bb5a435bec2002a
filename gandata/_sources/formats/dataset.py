"""A gandata dataset as a source, to resize or reshard it. Keys, splits and fields carry over."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from gandata._base.errors import DatasetError, parsing
from gandata._format import records
from gandata._format.manifest import MANIFEST, read_manifest
from gandata._format.schema import Example, Schema, from_payload
from gandata._format.shards import check_size
from gandata._sources.files.tree import File, Tree
from gandata._sources.intake import intake
from gandata._sources.options import Options
from gandata._sources.source import Source, as_source_schema, from_parts
from gandata._storage.location import Location

_KIND = "a gandata dataset"


def claim(tree: Tree, file: File) -> str | None:
    return file.name if file.base_name == MANIFEST else None


def read(tree: Tree, files: list[File], options: Options) -> Source:
    options.refuse(_KIND)
    if tree.single:
        raise DatasetError(f"{tree.shown} is a manifest. Give the folder that holds it.")
    prefix = files[0].name.removesuffix(MANIFEST)
    folder = Location(f"{tree.shown}/{prefix}".rstrip("/"))
    manifest = read_manifest(folder, lambda _: tree.read(files[0]))
    by_name = {file.name.removeprefix(prefix): file for file in tree.files}
    for shard in manifest.shards:
        file = by_name.get(shard.name)
        check_size(folder / shard.name, shard, file.size if file else None)
    shards = replace(tree, files=[by_name[shard.name] for shard in manifest.shards])
    source = from_parts(_KIND, _Shards(manifest.schema), shards, as_source_schema(manifest.schema))
    return replace(source, declared=frozenset(manifest.schema))


@dataclass(frozen=True)
class _Shards:
    schema: Schema

    def survey(self, tree: Tree) -> None:
        return None

    def settle(self, files: list[File], surveys: list[None]) -> tuple[Schema, list[str]]:
        return {}, [file.base_name.partition(".")[0] for file in files]

    def read(self, tree: Tree, split: str) -> Iterator[Example]:
        [file] = tree.files
        with parsing(tree.where(file), "a shard"), tree.open(file) as stream:
            for payload in records.payloads(stream, file.size):
                key, _, stored = from_payload(payload, split, self.schema)
                yield Example(key, split, as_source_values(stored, self.schema))


def as_source_values(stored: dict[str, Any], schema: Schema) -> dict[str, Any]:
    return {name: intake(field).of_stored(stored[name]) for name, field in schema.items()}
