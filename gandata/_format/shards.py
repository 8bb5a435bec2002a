"""Reading whole shards, and checking them against the manifest."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from gandata._base.errors import DatasetError
from gandata._format import records
from gandata._format.manifest import Manifest, Shard, labels_name
from gandata._format.schema import Mismatch, Schema, check_sides, from_payload
from gandata._storage.location import Location

REPAIR = "Run the original convert again: it rewrites only the damaged files."
FOREIGN = "it belongs to another dataset, which may be being copied over this one"
OVERWRITTEN = "was overwritten or removed while it was being read. Open it again."


class DamagedFile(DatasetError):
    """One of a dataset's files is not what the manifest says."""

    def __init__(self, path: Location, problem: str) -> None:
        super().__init__(path, problem)
        self.path, self.problem = path, problem

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}. {REPAIR}"


def damage(path: Location, error: FileNotFoundError | records.RecordError) -> DamagedFile:
    is_missing = isinstance(error, FileNotFoundError)
    return DamagedFile(path, "missing" if is_missing else f"a record is damaged: {error}")


def check_size(path: Location, shard: Shard, size: int | None) -> None:
    if size is None:
        raise DamagedFile(path, "missing")
    if size != shard.bytes:
        raise DamagedFile(path, f"it has {size:,} bytes, and should have {shard.bytes:,}")


def read_shard(path: Location, shard: Shard) -> Iterator[bytes]:
    """Each record's payload, with the shard's size, CRCs and count checked."""
    check_size(path, shard, path.size())
    count = 0
    with path.open() as file:
        try:
            for payload in records.payloads(file, shard.bytes):
                count += 1
                yield payload
        except records.RecordError as error:
            raise DamagedFile(path, str(error)) from None
    if count != shard.count:
        raise DamagedFile(path, f"it has {count:,} records, and should have {shard.count:,}")


def read_whole(path: Location, shard: Shard) -> Iterator[bytes]:
    """`read_shard`, which at the end also checks that this is the shard that the manifest names."""
    digest = hashlib.sha256()
    for payload in read_shard(path, shard):
        digest.update(records.frame(payload))
        yield payload
    if digest.hexdigest() != shard.sha256:
        raise DamagedFile(path, "its checksum differs from the manifest's")


def check_shard(path: Location, shard: Shard, schema: Schema) -> bytes:
    """Check a shard's bytes and its records' fields, and return what its index should hold."""
    lengths = list[int]()
    for payload in read_whole(path, shard):
        try:
            if schema:
                check_sides(from_payload(payload, "", schema).fields, schema)
        except Mismatch as mismatch:
            raise DamagedFile(path, f"record {len(lengths):,}: {mismatch.problem}") from None
        except ValueError as error:  # it is no Example, or a JPEG in it has no header
            raise DamagedFile(path, f"record {len(lengths):,}: {error}") from None
        lengths.append(records.HEADER + len(payload) + records.FOOTER)
    return records.index_text(lengths)


def label_file(shard: Shard, labels: Iterable[int]) -> bytes:
    """It names its shard's checksum, so that a file that has outlived its shard is never used."""
    return records.frame(shard.sha256.encode() + np.fromiter(labels, "<i4").tobytes())


def read_labels(folder: Location, shard: Shard) -> NDArray[np.int32] | None:
    """The class ids of a shard's records, unless their optional file is missing or unsound."""
    with suppress(records.RecordError):
        data = records.unframe((folder / labels_name(shard.name)).read_optional() or b"")
        if data.startswith(shard.sha256.encode()) and len(data) == 64 + 4 * shard.count:
            return np.frombuffer(data, "<i4", offset=64)
    return None


def has_unsound_labels(folder: Location, shard: Shard) -> bool:
    is_there = (folder / labels_name(shard.name)).read_optional() is not None
    return is_there and read_labels(folder, shard) is None


def scan_labels(path: Location, shard: Shard) -> NDArray[np.int32]:
    examples = map(records.decode_example, read_shard(path, shard))
    return np.array([example["label"][0] for example in examples], np.int32)


def check_first_shard(folder: Location, manifest: Manifest, split: str) -> None:
    """Raises `Mismatch` if one record, or one label file, shows that the manifest is wrong."""
    for shard in [shard for shard in manifest.split(split) if shard.count][:1]:
        with suppress(DamagedFile, records.RecordError):  # whoever reads that far reports it
            payload = next(read_shard(folder / shard.name, shard))
            check_sides(from_payload(payload, split, manifest.schema).fields, manifest.schema)
        if manifest.classes and (labels := read_labels(folder, shard)) is not None:
            check_labels(labels, manifest)


def check_labels(labels: NDArray[np.int32], manifest: Manifest) -> None:
    if labels.max(initial=0) >= len(manifest.classes):
        raise Mismatch("label")
