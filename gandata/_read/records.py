"""A split's records by position, through its indexes. Every read checks the records' CRCs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._console import counted, say
from gandata._errors import DatasetError
from gandata._format import records, shards
from gandata._format.manifest import MANIFEST, Manifest, find_manifest, index_name
from gandata._format.shards import DamagedFile, check_size
from gandata._read.order import Integers
from gandata._storage.local import Stamp
from gandata._storage.location import Location

Read = tuple[Integers, list[bytes]]  # places among the wanted records, and those records' payloads


class Records:
    """It keeps no file open, so it can be pickled, forked and shared between threads."""

    def __init__(self, folder: Location, manifest: Manifest, split: str) -> None:
        self.folder, self.manifest, self.split = folder.absolute(), manifest, split
        self.shards = manifest.split(split, folder.path)
        self._starts = np.cumsum([0, *(shard.count for shard in self.shards)])
        self._offsets: dict[int, NDArray[Any]] = {}
        self._stamp: Stamp | None = None  # of the manifest, when it was last seen to be ours

    def __len__(self) -> int:
        return int(self._starts[-1])

    def check(self) -> None:
        """Before training starts: each shard has its size, and a record fits the manifest."""
        sizes = self.folder.each(Location.size, (self.folder / shard.name for shard in self.shards))
        for shard, size in zip(self.shards, sizes, strict=True):
            check_size(self.folder / shard.name, shard, size)
        if not self.folder.is_remote:
            shards.check_first_shard(self.folder, self.manifest, self.split)

    def reads(self, positions: Integers) -> Iterator[Read]:
        """Exhaust this iterator: the check for an overwritten dataset runs at its end."""
        with self._unchanged():
            numbers = np.searchsorted(self._starts, positions, "right") - 1
            touched = np.unique(numbers).tolist()
            list(self.folder.each(self._read_index, [n for n in touched if n not in self._offsets]))
            reads = []
            for number in touched:
                places = np.flatnonzero(numbers == number)
                # A store's requests overlap, while a disk's reads share one open file.
                parts = places[:, None] if self.folder.is_remote else [places]
                reads += [(number, part, positions[part] - self._starts[number]) for part in parts]
            yield from self.folder.each(lambda read: (read[1], self._read(read[0], read[2])), reads)

    def _read(self, number: int, rows: Integers) -> list[bytes]:
        path, offsets = self.folder / self.shards[number].name, self._offsets[number]
        starts, ends = offsets[rows], offsets[rows + 1]
        try:
            framed = path.read_ranges(starts.tolist(), (ends - starts).tolist())
            return list(map(records.unframe, framed))
        except FileNotFoundError:
            raise DamagedFile(path, "missing") from None
        except records.RecordError as error:
            raise DamagedFile(path, f"a record is damaged: {error}") from None

    def _read_index(self, number: int) -> None:
        """Keep where each of a shard's records starts, and where the last one ends."""
        shard = self.shards[number]
        check_size(self.folder / shard.name, shard, (self.folder / shard.name).size())
        path = self.folder / index_name(shard.name)
        if (text := path.read_if_there()) is None:
            raise DamagedFile(path, "missing")
        try:
            starts, lengths = np.array(text.split(), np.int64).reshape(shard.count, 2).T
            offsets = np.append(starts, shard.bytes)
            sound = starts[0] == 0 and lengths.min() > 0 and (np.diff(offsets) == lengths).all()
        except (ValueError, OverflowError):
            sound = False
        if not sound:
            raise DamagedFile(path, "it does not match its shard")
        self._offsets[number] = offsets.astype(np.min_scalar_type(shard.bytes))

    def labels(self) -> NDArray[np.int32]:
        """Every example's class id, from the label files, or failing those from the records."""
        with self._unchanged():
            read = partial(shards.read_labels, self.folder)
            found: list[Any] = list(self.folder.each(read, self.shards))
            if unlisted := [n for n, labels in enumerate(found) if labels is None]:
                say(
                    f"{self.folder} has no label file for {counted(len(unlisted), 'shard')}, so "
                    "their records are scanned once. Converting with --overwrite writes the files."
                )
            for n in unlisted:
                found[n] = shards.scan_labels(self.folder / self.shards[n].name, self.shards[n])
        shards.check_labels(labels := np.concatenate(found), self.manifest)
        return labels

    @contextmanager
    def _unchanged(self) -> Iterator[None]:
        """A commit removes the manifest before it touches a shard, so one check after will do."""
        try:
            yield
        finally:
            stamp = (self.folder / MANIFEST).stamp()
            if stamp is None or stamp != self._stamp:
                now = find_manifest(self.folder)
                if now is None or now.info() != self.manifest.info():
                    raise DatasetError(f"{self.folder} {shards.OVERWRITTEN}")
                self._stamp = stamp
