"""A split's records by position, through its indexes. Every read checks the records' CRCs."""

import bisect
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._base.console import counted, warn
from gandata._base.errors import DatasetError
from gandata._base.wording import flag
from gandata._dataset.cache import Cache
from gandata._dataset.fetch import Indexed, fetch
from gandata._format import placement, records, shards
from gandata._format.manifest import MANIFEST, Manifest, find_manifest, index_name, rows_name
from gandata._format.rows import checksums_of, is_another_shards, parse_rows
from gandata._format.schema import Columns, Schema, columns_of, from_payload
from gandata._format.shards import DamagedFile, check_size, damage
from gandata._order.global_order import Integers
from gandata._storage.hedging import Request
from gandata._storage.local import Stamp
from gandata._storage.location import Location
from gandata._storage.remote import note_answer, without_patience

_CHECK_SECONDS = 1.0  # how long cached records are served without a look at the manifest
_OUTAGE_SECONDS = 60.0


class Records:
    """It keeps no file open, so it can be pickled, forked and shared between threads."""

    def __init__(
        self, folder: Location, manifest: Manifest, split: str, cache: Cache | None = None
    ) -> None:
        self.folder, self.manifest, self.split = folder.absolute(), manifest, split
        self.shards = manifest.split(split, folder.path)
        self.is_remote, self._cache = folder.is_remote, cache
        self.starts = np.cumsum([0, *(shard.count for shard in self.shards)])
        self._manifest_file = self.folder / MANIFEST
        self._files: dict[int, Indexed] = {}
        self._remote_files: dict[int, Indexed] = {}  # with their records' checksums
        self._stamp: Stamp | None = None  # of the manifest, when it was last seen to be ours
        self._next_check = 0.0

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        note_answer(self.folder.scheme, self.folder.settings)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def check(self) -> None:
        """Before training starts: each shard has its size, and a record fits the manifest."""
        paths = [self.folder / shard.name for shard in self.shards]
        sizes = self.folder.all_at_once([Request(path.size, 0) for path in paths])
        for path, shard, size in zip(paths, self.shards, sizes, strict=True):
            check_size(path, shard, size)
        if not self.is_remote:
            shards.check_first_shard(self.folder, self.manifest, self.split)

    def columns(self, positions: Integers, schema: Schema) -> Columns:
        try:
            return columns_of(self.payloads(positions), schema, self.manifest.schema)
        except records.RecordError as error:
            raise DatasetError(f"A record of {self.folder} is damaged: {error}.") from None

    def payloads(self, positions: Integers) -> list[bytes]:
        numbers = (self.starts.searchsorted(positions, "right") - 1).tolist()
        rows = (positions - self.starts[numbers]).tolist()
        wanted: dict[int, list[int]] = {}
        for number, row in zip(numbers, rows, strict=True):
            wanted.setdefault(number, []).append(row)
        if not self.is_remote:
            with self.unchanged():
                read = {n: self._read(self.indexed(n), some) for n, some in wanted.items()}
                return [next(read[number]) for number in numbers]
        try:
            self._read_indexes(list(wanted.keys() - self._remote_files.keys()))
            by_file = [(self._remote_files[number], some) for number, some in wanted.items()]
            found = fetch(self.folder, by_file, self._cache, self._check_manifest)
        except DamagedFile:
            self._check_manifest()
            raise
        self.check_now_and_then()
        return [found[self.shards[n].name, row] for n, row in zip(numbers, rows, strict=True)]

    def _read_indexes(self, numbers: list[int]) -> None:
        reads = [partial(read, n) for n in numbers for read in (self.indexed, self._checksums)]
        found = self.folder.all_at_once([Request(read, 0) for read in reads])
        for number, file, checksums in zip(numbers, found[::2], found[1::2], strict=True):
            self._remote_files[number] = file._replace(checksums=checksums)

    def _checksums(self, number: int) -> bytes | None:
        if self.manifest.version < 4:
            return None
        shard = self.shards[number]
        data = (path := self.folder / rows_name(shard.name)).read_optional()
        if is_another_shards(data, shard):
            raise DamagedFile(path, shards.FOREIGN)
        return checksums_of(parse_rows(data, shard) or {})

    def _read(self, file: Indexed, rows: list[int]) -> Iterator[bytes]:
        try:
            framed = file.path.read_spans(file.spans(rows))
            return iter([records.sound_payload(one) or records.unframe(one) for one in framed])
        except (FileNotFoundError, records.RecordError) as error:
            raise damage(file.path, error) from None

    def indexed(self, number: int) -> Indexed:
        if number in self._files:
            return self._files[number]
        shard = self.shards[number]
        path, index = self.folder / shard.name, self.folder / index_name(shard.name)
        if not self.is_remote:  # there it would cost a request, and the CRCs tell anyway
            check_size(path, shard, path.size())
        if (text := index.read_if_there()) is None:
            raise DamagedFile(index, "missing")
        try:
            starts, lengths = np.array(text.split(), np.int64).reshape(shard.count, 2).T
            offsets = np.append(starts, shard.bytes)
            sound = starts[0] == 0 and lengths.min() > 0 and (np.diff(offsets) == lengths).all()
        except (ValueError, OverflowError):
            sound = False
        if not sound:
            raise DamagedFile(index, "it does not match its shard")
        self._files[number] = Indexed(path, shard, offsets.astype(np.min_scalar_type(shard.bytes)))
        return self._files[number]

    def position_of(self, key: str) -> int | None:
        """Records lie in the order of their keys' hashes, so a binary search reads only a few."""

        def key_at(position: int) -> str:
            return from_payload(self.payloads(np.array([position]))[0], self.split, {}).key

        wanted = placement.place_hash(key)
        number = wanted * len(self.shards) >> 64
        in_shard = range(*self.starts[number : number + 2])
        first = bisect.bisect_left(in_shard, wanted, key=lambda n: placement.place_hash(key_at(n)))
        return next(
            (position for position in in_shard[first:][:2] if key_at(position) == key), None
        )

    def labels(self) -> NDArray[np.int32]:
        """Every example's class id, from the label files, or failing those from the records."""
        with self.unchanged():
            read = partial(shards.read_labels, self.folder)
            found: list[Any] = list(self.folder.each(read, self.shards))
            if unlisted := [
                n for n, ids in enumerate(found) if ids is None and self.shards[n].count
            ]:
                warn(
                    f"{self.folder} has no label file for {counted(len(unlisted), 'shard')}, so "
                    f"their records are scanned once. To write the files, convert with "
                    f"{flag('overwrite', True)}."
                )
            for n in unlisted:
                found[n] = shards.scan_labels(self.folder / self.shards[n].name, self.shards[n])
        labels = np.concatenate([np.zeros(0, np.int32), *(ids for ids in found if ids is not None)])
        shards.check_labels(labels, self.manifest)
        return labels

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """A commit removes the manifest before it touches a shard, so one check after will do."""
        try:
            yield
        except DatasetError:
            self._check_manifest()
            raise
        self._check_manifest()

    def check_now_and_then(self) -> None:
        """For records that came from a cache, which goes on serving through an outage."""
        if time.time() >= self._next_check:
            self._next_check = time.time() + _OUTAGE_SECONDS
            with suppress(OSError), without_patience():
                self._check_manifest()

    def _check_manifest(self) -> None:
        ask = self._manifest_file.stamp
        stamp = self.folder.all_at_once([Request(ask, 0)])[0] if self.is_remote else ask()
        if stamp is None or stamp != self._stamp:
            now = find_manifest(self.folder)
            if now is None or now.info() != self.manifest.info():
                self._next_check = 0
                raise DatasetError(f"{self.folder} {shards.OVERWRITTEN}")
            self._stamp = stamp
        self._next_check = time.time() + _CHECK_SECONDS
