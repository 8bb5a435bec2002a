"""The one format of a plan: examples as the entries of a *spool* file, and indexes into those."""

import marshal
import os
import pickle
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gandata._base.errors import DatasetError
from gandata._base.parallel import overlapped
from gandata._format.pixels import Raw
from gandata._format.schema import Example
from gandata._sources.files.tree import File
from gandata._sources.values import Numbers
from gandata._storage.location import Location
from gandata._write.job import Job, Task

# An example's row: two hashes of its key, its entry's span, its `digest.measures` and its bytes.
ROW = np.dtype(
    [(name, "u8") for name in ("place", "limit", "offset", "length", "size", "checksum", "bytes")]
)
Rows = NDArray[np.void]

# Large enough to hide the cost of a hand-over, small enough to keep every core busy to the end.
STRETCH_BYTES = 4 << 20
LEAST_WEIGHT = 4 << 10  # what even a tiny image costs, in bytes of a large one


def encode_entry(example: Example) -> bytes:
    """Files go as plain tuples, which take a quarter of the time."""
    fields = example.fields
    files = [name for name, value in fields.items() if type(value) is File]
    return pickle.dumps((example.key, fields | {name: fields[name][:] for name in files}, files))


def decode_entry(entry: bytes, split: str) -> Example:
    """A block's row is spooled as `digest.described_rows` gives it, so that it is encoded once."""
    if entry.startswith(pickle.PROTO):
        key, fields, files = pickle.loads(entry)
        for name in files:
            fields[name] = File._make(fields[name])
        return Example(key, split, fields)
    key, label, image = marshal.loads(entry)
    fields = {"image": Raw(*image)}
    if label is not None:
        fields["label"] = label if isinstance(label, int) else Numbers(label)
    return Example(key, split, fields)


def entries_at(spool: Location, rows: Rows) -> Iterator[bytes]:
    """In a store, a spool has its entries in the order of its rows."""
    starts, ends = rows["offset"].tolist(), (rows["offset"] + rows["length"]).tolist()
    if spool.is_remote and starts:
        first, data = starts[0], spool.read_range(starts[0], ends[-1] - starts[0])
        yield from (data[a - first : b - first] for a, b in zip(starts, ends, strict=True))
    elif starts:
        with open(spool.path, "rb", buffering=0) as file:
            descriptor = file.fileno()
            yield from (os.pread(descriptor, b - a, a) for a, b in zip(starts, ends, strict=True))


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
    own = job.plan_file(spool_name := f"{name}.spool")
    attempt = own if own.store.creates_atomically else job.work.temporary()
    with attempt.create(sync=False) as target:
        target.writelines(entries_at(spool, rows))
    if attempt != own:
        attempt.move(own)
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


class Stretch(NamedTuple):
    """Some of a shard's examples, unread. It is small, so any process can be sent for them."""

    spool: Location
    rows: Rows
    split: str

    def examples(self) -> list[Example]:
        return [decode_entry(entry, self.split) for entry in entries_at(self.spool, self.rows)]


def stretches(job: Job, task: Task, overhead: int = LEAST_WEIGHT) -> Iterator[Stretch]:
    """A shard's examples in order. Each weighs `overhead` besides its own bytes."""
    for spool, rows in planned_rows(job, task):
        weights = rows["bytes"] + overhead
        numbers = (weights.cumsum() - weights) // STRETCH_BYTES
        for held in np.split(rows, np.flatnonzero(np.diff(numbers)) + 1) if len(rows) else ():
            yield Stretch(spool, held, task.split)
