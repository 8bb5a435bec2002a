"""A split's records by position, through its indexes. Every read checks the record's CRCs."""

import bisect
import itertools

import numpy as np
from numpy.typing import NDArray

from gandata._format import records
from gandata._format.manifest import Manifest, index_name
from gandata._format.schema import Example, Schema, from_payload
from gandata._format.shards import DamagedFile, check_size
from gandata._storage.location import Location


class Records:
    def __init__(self, folder: Location, manifest: Manifest, split: str) -> None:
        self.folder, self.manifest, self.split = folder.absolute(), manifest, split
        self._shards = manifest.split(split)
        self._starts = [0, *itertools.accumulate(shard.count for shard in self._shards)]
        self._offsets: dict[int, NDArray[np.int64]] = {}

    def __len__(self) -> int:
        return self._starts[-1]

    def example(self, position: int, schema: Schema) -> Example:
        """With the stored values of the schema's fields."""
        number = bisect.bisect_right(self._starts, position) - 1
        row = position - self._starts[number]
        start, end = self._record_offsets(number)[row : row + 2].tolist()
        path = self.folder / self._shards[number].name
        try:
            return from_payload(
                records.unframe(path.read_range(start, end - start)), self.split, schema
            )
        except FileNotFoundError:
            raise DamagedFile(path, "missing") from None
        except records.RecordError as error:
            raise DamagedFile(path, f"record {row:,} is damaged: {error}") from None

    def _record_offsets(self, number: int) -> NDArray[np.int64]:
        """Where each of a shard's records starts, and where the last one ends."""
        if number not in self._offsets:
            shard = self._shards[number]
            path = self.folder / shard.name
            check_size(path, shard, path.size())
            path = self.folder / index_name(shard.name)
            text = path.read_if_there()
            if text is None:
                raise DamagedFile(path, "missing")
            try:
                starts, lengths = np.array(text.split(), np.int64).reshape(shard.count, 2).T
                offsets = np.append(starts, shard.bytes)
                sound = starts[0] == 0 and lengths.min() > 0 and (np.diff(offsets) == lengths).all()
            except (ValueError, OverflowError):
                sound = False
            if not sound:
                raise DamagedFile(path, "it does not match its shard")
            self._offsets[number] = offsets
        return self._offsets[number]
