"""Examples in one local file, in the order they came. Only a few numbers each stay in memory."""

import hashlib
import json
import os
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gandata._console import progress
from gandata._convert import placement
from gandata._convert.census import Census
from gandata._convert.entries import encode_entry
from gandata._format.schema import Example
from gandata._options import Options
from gandata._parallel import appending
from gandata._storage.location import Location


class _Row(NamedTuple):
    """What the index holds of each example."""

    place_hash: int
    limit_hash: int
    offset: int
    length: int
    checksum: int


class Spool:
    def __init__(self, file: Location, examples: Iterable[Example], options: Options) -> None:
        self._file, self._limit, self.census = file, options.limit, Census()
        self._rows: dict[str, array[int]] = defaultdict(lambda: array("Q"))
        holdout = options.holdout
        with (
            progress("Reading", None) as advance,
            file.create(sync=False) as stream,
            appending(stream) as append,
        ):
            for count, example in enumerate(examples, 1):
                key, split, _ = example
                if holdout and split == "train" and placement.is_held_out(key, holdout):
                    split = "validation"
                entry, checksum = encode_entry(example)
                hashes = placement.place_hash(key), placement.limit_hash(key) if self._limit else 0
                self._rows[split].extend((*hashes, append(entry), len(entry), checksum))
                self.census.add(example, split, len(entry))
                if not count % 1000:
                    advance(1000)

    def deal(self, split: str, shards: int) -> Iterator[NDArray[np.uint64]]:
        """The index rows of each shard's examples, in their stored order."""
        rows = np.frombuffer(self._rows[split], np.uint64).reshape(-1, len(_Row._fields))
        if self._limit:
            rows = rows[np.argsort(_Row(*rows.T).limit_hash, kind="stable")[: self._limit]]
        return (rows[places] for places in placement.deal(rows[:, 0], shards))

    def copy(self, rows: NDArray[np.uint64], target: Location) -> None:
        """Write these examples' entries as a plan file."""
        with self._file.open() as spool, target.create(sync=False) as file:
            for offset, length in rows[:, 2:4].tolist():
                file.write(os.pread(spool.fileno(), length, offset))


def digest_inputs(name: str, recipe: dict[str, Any], rows: NDArray[np.uint64]) -> str:
    """What a shard is made of. Changing this would make every existing dataset stale."""
    digest, row = hashlib.sha256(json.dumps([name, recipe], sort_keys=True).encode()), _Row(*rows.T)
    digest.update(np.array([row.length, row.place_hash, row.checksum], "<u8").tobytes())
    return digest.hexdigest()
