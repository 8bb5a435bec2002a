"""Examples in one local file, in the order they came. Only a few numbers each stay in memory."""

import os
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from gandata._base.console import progress
from gandata._base.parallel import appending, overlapped
from gandata._convert.conversion import Conversion
from gandata._convert.plan import digest
from gandata._convert.plan.census import Census
from gandata._convert.plan.checksums import with_checksums
from gandata._convert.plan.holdout import with_splits
from gandata._format import placement
from gandata._format.manifest import in_usual_order
from gandata._format.schema import Example
from gandata._sources.source import Source, one_by_one
from gandata._sources.values import Block, byte_count
from gandata._storage.location import Location
from gandata._write import entries
from gandata._write.entries import ROW, Rows, check_keys, decode_entry, entries_at
from gandata._write.job import Job, Task


class Spool:
    def __init__(self, file: Location, source: Source, conversion: Conversion) -> None:
        self._file, self._limit, self.census = (
            file,
            conversion.options.limit,
            Census.of(source.schema),
        )
        self._rows: dict[str, array[int]] = defaultdict(lambda: array("Q"))
        is_plain = source.schema.keys() <= {"image", "label"} and not self.census.classes
        is_as_given = not (conversion.options.holdout or conversion.excluded.splits)
        with (
            progress("Reading", None) as advance,
            file.create(sync=False) as stream,
            appending(stream) as self._append,
        ):
            items: Iterable[Any] = (
                source.items if is_plain and is_as_given else one_by_one(source.items)
            )
            if not is_as_given:
                items = (
                    self.census.placed(item, split, conversion.excluded) if split else item
                    for item, split in with_splits(items, source.root, conversion.options.holdout)
                )
            for item in with_checksums(items, source.root, self._limit):
                if isinstance(item, Example):
                    self._add_example(item)
                    advance(1)
                elif isinstance(item, Block):
                    self._add_block(item)
                    advance(len(item.pixels))
                else:
                    self.census.add_other(item, conversion.excluded)

    def _add_example(self, example: Example) -> None:
        size, checksum = digest.measures(digest.described(example))
        entry, key = entries.encode_entry(example), example.key
        hashes = placement.place_hash(key), placement.limit_hash(key) if self._limit else 0
        span = self._append(entry), len(entry)
        self._rows[example.split].extend((*hashes, *span, size, checksum, byte_count(example)))
        self.census.add(example, size)

    def _add_block(self, block: Block) -> None:
        keys, described = digest.described_rows(block)
        rows = np.zeros(len(keys), ROW)
        rows["place"] = list(map(placement.place_hash, keys))
        rows["limit"] = list(map(placement.limit_hash, keys)) if self._limit else 0
        rows["length"] = rows["bytes"] = list(map(len, described))
        rows["offset"] = (
            self._append(b"".join(described)) + rows["length"].cumsum() - rows["length"]
        )
        rows[["size", "checksum"]] = list(map(digest.measures, described))
        self._rows[block.split].frombytes(rows.tobytes())
        self.census.add_block(block, int(rows["size"].sum()))

    def deal(self, split: str, shards: int) -> Iterator[Rows]:
        """The index rows of each shard's examples, in their stored order."""
        rows = np.frombuffer(self._rows[split], ROW)
        if self._limit:
            rows = rows[np.argsort(rows["limit"], kind="stable")[: self._limit]]
        for dealt in map(rows.take, placement.deal(rows["place"], shards)):
            check_keys(self._file, split, dealt)
            yield dealt

    def first(self, count: int) -> Iterator[Example]:
        """The first examples of the first split, in their stored order."""
        split = in_usual_order(self._rows)[0]
        rows = next(self.deal(split, 1))[:count]
        yield from (decode_entry(entry, split) for entry in entries_at(self._file, rows))

    def write_plans(self, job: Job, dealt: Mapping[Task, Rows]) -> None:
        """On a disk the indexes share this spool. In an object store each shard has its own."""

        def write(task: Task) -> None:
            if job.dest.is_remote:
                entries.write_own_spool(job, task.indexes[0], self._file, dealt[task])
            else:
                entries.write_index(job, task.indexes[0], "spool", dealt[task])

        list(overlapped(write, dealt))
        if not job.dest.is_remote:
            os.replace(self._file.path, job.plan_file("spool").path)
