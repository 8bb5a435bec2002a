"""The one format of a plan: examples as the entries of a *spool* file, and indexes into those."""

import marshal
import os
import pickle
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gandata._base.errors import DatasetError
from gandata._base.parallel import overlapped
from gandata._format.pixels import Raw
from gandata._format.schema import Example
from gandata._sources.values import Numbers
from gandata._storage.location import Location
from gandata._write.job import Job, Task

# An example's row: two hashes of its key, its entry's span, and its `digest.measures`.
ROW = np.dtype(
    [(name, "u8") for name in ("place", "limit", "offset", "length", "size", "checksum")]
)
Rows = NDArray[np.void]


def encode_entry(example: Example) -> bytes:
    return pickle.dumps((example.key, example.fields))


def decode_entry(entry: bytes, split: str) -> Example:
    """A block's row is spooled as `digest.described_rows` gives it, so that it is encoded once."""
    if entry.startswith(pickle.PROTO):
        key, fields = pickle.loads(entry)
        return Example(key, split, fields)
    key, label, image = marshal.loads(entry)
    fields = {"image": Raw(*image)}
    if label is not None:
        fields["label"] = label if isinstance(label, int) else Numbers(label)
    return Example(key, split, fields)


def entries_at(spool: Location, rows: Rows) -> Iterator[bytes]:
    with spool.open() as file:
        for offset, length in rows[["offset", "length"]].tolist():
            if spool.is_remote:
                file.seek(offset)
                yield file.read(length)
            else:  # a buffered read would fetch more than the entry
                yield os.pread(file.fileno(), length, offset)


def check_keys(spool: Location, split: str, rows: Rows) -> None:
    """Rows are in the order of their keys' hashes, so the copies of a key are neighbours."""
    for n in np.flatnonzero(rows["place"][1:] == rows["place"][:-1]):
        key, other = (decode_entry(e, split).key for e in entries_at(spool, rows[n : n + 2]))
        if key == other:
            raise DatasetError(
                f"The key {key!r} occurs twice in {split}. Give each example its own."
            )


def write_index(job: Job, name: str, spool_name: str, rows: Rows) -> None:
    job.plan_file(name).write(spool_name.encode() + b"\n" + rows.tobytes(), via=job.work)


def write_own_spool(job: Job, name: str, spool: Location, rows: Rows) -> None:
    """Write an index, with a copy of its entries that can be read from start to end."""
    with (attempt := job.work.temporary()).create(sync=False) as target:
        target.writelines(entries_at(spool, rows))
    attempt.move(job.plan_file(spool_name := f"{name}.spool"))
    moved = rows.copy()
    moved["offset"] = rows["length"].cumsum() - rows["length"]
    write_index(job, name, spool_name, moved)


def planned_rows(job: Job, task: Task) -> Iterator[tuple[Location, Rows]]:
    """Each spool that has examples of the task's shard, with their rows."""
    for index in overlapped(Location.read, map(job.plan_file, task.indexes)):
        spool_name, _, data = index.partition(b"\n")
        rows, (low, high) = np.frombuffer(data, ROW), task.hashes
        is_taken = (rows["place"] >= low) & (rows["place"] <= high) & (rows["limit"] <= task.limit)
        yield job.plan_file(spool_name.decode()), rows[is_taken]


def planned_examples(job: Job, task: Task) -> Iterator[tuple[Example, tuple[int, int]]]:
    """Each with its `digest.measures`."""
    for spool, rows in planned_rows(job, task):
        examples = (decode_entry(entry, task.split) for entry in entries_at(spool, rows))
        yield from zip(examples, rows[["size", "checksum"]].tolist(), strict=True)
