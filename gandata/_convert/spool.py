"""Examples in one local file, in the order they came. Only a few numbers each stay in memory."""

import hashlib
import json
import os
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gandata._console import progress
from gandata._convert import placement
from gandata._convert.census import Census
from gandata._convert.entries import decode_entry, encode_entry, split_entries
from gandata._convert.job import Job, Task
from gandata._errors import DatasetError
from gandata._format.manifest import in_usual_order
from gandata._format.schema import Example
from gandata._options import Options
from gandata._parallel import appending, overlapped
from gandata._sources.source import Source
from gandata._sources.tables.exclusion import Excluded
from gandata._sources.values import open_fields
from gandata._storage.location import Location


class Row(NamedTuple):
    """What the index holds of each example."""

    place_hash: int
    limit_hash: int
    offset: int
    length: int
    checksum: int


class Spool:
    def __init__(
        self, file: Location, source: Source, options: Options, excluded: Excluded
    ) -> None:
        self._file, self._limit, self.census = file, options.limit, Census()
        self._rows: dict[str, array[int]] = defaultdict(lambda: array("Q"))
        holdout = options.holdout
        with (
            progress("Reading", None) as advance,
            file.create(sync=False) as stream,
            appending(stream) as append,
        ):
            for count, example in enumerate(source.examples, 1):
                if count == 1:  # some sources learn their fields from their first example
                    self.census.classes = {name: set() for name in open_fields(source.schema)}
                key, split = example.key, placement.split_of(example, holdout)
                example = excluded.apply(example, split, self.census.excluded)
                entry, checksum = encode_entry(example)
                hashes = placement.place_hash(key), placement.limit_hash(key) if self._limit else 0
                self._rows[split].extend((*hashes, append(entry), len(entry), checksum))
                self.census.add(example, split, len(entry))
                if not count % 1000:
                    advance(1000)

    def deal(self, split: str, shards: int) -> Iterator[NDArray[np.uint64]]:
        """The index rows of each shard's examples, in their stored order."""
        rows = np.frombuffer(self._rows[split], np.uint64).reshape(-1, len(Row._fields))
        if self._limit:
            rows = rows[np.argsort(Row(*rows.T).limit_hash, kind="stable")[: self._limit]]
        for places in placement.deal(rows[:, 0], shards):
            check_keys(self._file, split, rows[places])
            yield rows[places]

    def holds(self, key: str) -> bool:
        hashes = (
            np.frombuffer(rows, np.uint64)[:: len(Row._fields)] for rows in self._rows.values()
        )
        return any(placement.place_hash(key) in own for own in hashes)

    def first(self, count: int) -> Iterator[Example]:
        """The first examples of the first split, in their stored order."""
        split = in_usual_order(self._rows)[0]
        spans = next(self.deal(split, 1))[:count, 2:4]
        yield from (decode_entry(entry, split) for entry in entries_at(self._file, spans))

    def write_plans(self, job: Job, dealt: Mapping[Task, NDArray[np.uint64]]) -> None:
        """On a disk, a plan points into the spool. In a bucket it holds a copy of its entries."""

        def write(task: Task) -> None:
            spans = dealt[task][:, 2:4]
            with job.plan_file(task.inputs).create(sync=False) as file:
                copy = job.dest.is_remote
                file.writelines(entries_at(self._file, spans) if copy else [spans.tobytes()])

        list(overlapped(write, dealt))
        if not job.dest.is_remote:
            os.replace(self._file.path, job.spool_file.path)


def check_keys(spool: Location, split: str, rows: NDArray[np.uint64]) -> None:
    """Rows are in the order of their keys' hashes, so the copies of a key are neighbours."""
    for place in np.flatnonzero(rows[1:, 0] == rows[:-1, 0]):
        first, second = (
            decode_entry(e, split).key for e in entries_at(spool, rows[place : place + 2, 2:4])
        )
        if first == second:
            raise DatasetError(
                f"The key {first!r} occurs twice in {split}. Give each example its own."
            )


def entries_at(spool: Location, spans: NDArray[np.uint64]) -> Iterator[bytes]:
    with spool.open() as file:
        yield from (os.pread(file.fileno(), length, offset) for offset, length in spans.tolist())


def read_plan(job: Job, task: Task) -> Iterator[Example]:
    with job.plan_file(task.inputs).open() as plan:
        if job.dest.is_remote:
            entries = split_entries(plan)
        else:
            entries = entries_at(
                job.spool_file, np.frombuffer(plan.read(), np.uint64).reshape(-1, 2)
            )
        yield from (decode_entry(entry, task.split) for entry in entries)


def digest_inputs(name: str, recipe: dict[str, Any], rows: NDArray[np.uint64]) -> str:
    """What a shard is made of. Changing this would make every existing dataset stale."""
    digest, row = hashlib.sha256(json.dumps([name, recipe], sort_keys=True).encode()), Row(*rows.T)
    digest.update(np.array([row.length, row.place_hash, row.checksum], "<u8").tobytes())
    return digest.hexdigest()
