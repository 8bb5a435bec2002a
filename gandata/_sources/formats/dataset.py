"""A gandata dataset as a source, to resize or reshard it. Keys, splits and fields carry over."""

from collections.abc import Iterator
from typing import Any

from gandata._errors import DatasetError
from gandata._format import records
from gandata._format.kinds import Field, ImageField
from gandata._format.manifest import MANIFEST, read_manifest
from gandata._format.schema import Example, from_payload
from gandata._format.shards import check_size
from gandata._options import Options
from gandata._sources.files import names
from gandata._sources.files.tree import File, Tree
from gandata._sources.source import Source, as_source_schema, parsing
from gandata._sources.values import prepared
from gandata._storage.location import Location

_KIND = "a gandata dataset"


def claim(tree: Tree, file: File) -> str | None:
    return file.name if names.base_name(file.name) == MANIFEST else None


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

    def examples() -> Iterator[Example]:
        for split, shards in manifest.splits.items():
            for file in (by_name[shard.name] for shard in shards):
                with parsing(tree.where(file), "a shard"), tree.open(file) as stream:
                    for payload in records.payloads(stream, file.size):
                        stored = from_payload(payload, split, manifest.schema)
                        for name, field in manifest.schema.items():
                            stored.fields[name] = _unrendered(field, stored.fields[name])
                        yield stored

    return Source(_KIND, examples(), as_source_schema(manifest.schema))


def _unrendered(field: Field, stored: Any) -> Any:
    if isinstance(field, ImageField):
        return (field.shape, stored) if field.encoding == "raw" else stored
    return prepared(field, field.decode(stored)) if field.kind in ("array", "text") else stored
