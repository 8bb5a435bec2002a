"""Taking over what an earlier run wrote, by shard and by row. Nothing unchecked is taken."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gandata._base.errors import DatasetError
from gandata._format import placement, records, shards
from gandata._format.manifest import Reject, Shard
from gandata._format.rows import Facts, checksums_of, parse_rows
from gandata._format.schema import Example, Schema, from_payload
from gandata._storage.location import Location
from gandata._write.job import Job, ShardFiles
from gandata._write.receipts import Receipt, issue_receipt


@dataclass(frozen=True, eq=False)
class Earlier:
    """A shard of the finished dataset, or of a run that is unfinished."""

    receipt: Receipt
    fields: Schema  # those whose values may be copied
    is_committed: bool = False  # so a waiting file of the same stem is another run's

    @property
    def shard(self) -> Shard:
        return self.receipt.shard

    def file(self, job: Job, which: Callable[[ShardFiles], Location]) -> Location:
        waiting = which(job.waiting_files(self.shard.inputs))
        is_waiting = not self.is_committed and waiting.stamp()
        return waiting if is_waiting else which(job.final_files(self.shard.name))


def keep_shard(job: Job, earlier: Earlier, rejects: Sequence[Reject] = ()) -> Receipt | None:
    """The shard's receipt, if it is whole. Its index and its label file are mended.

    `rejects` are those of its skipped examples that are still bad.
    """
    shard, receipt = earlier.shard, replace(earlier.receipt, rejects=list(rejects))
    waiting, final = job.waiting_files(shard.inputs), job.final_files(shard.name)
    for files in [final] if earlier.is_committed else [waiting, final]:
        with suppress(shards.DamagedFile):
            index = shards.check_shard(files.records, shard, {})
            if len(rejects) == shard.skipped and _has_sound_rows(job, earlier, files is waiting):
                if files.offsets.read_if_there() != index:
                    files.offsets.write(index, via=job.work)
                if files is final and shards.has_unsound_labels(job.dest, shard):
                    _mend_labels(job, shard)
                for file in waiting if earlier.is_committed else ():
                    file.delete()
                return issue_receipt(job, receipt) if earlier.is_committed else receipt
        if files is waiting:
            waiting.records.delete()
    return None


def _has_sound_rows(job: Job, earlier: Earlier, is_waiting: bool) -> bool:
    """Only a converted shard may lack the file. The one in DEST may be an older shard's."""
    file = earlier.file(job, lambda files: files.rows)
    data, is_in_dest = file.read_optional(), file == job.final_files(earlier.shard.name).rows
    if parse_rows(data, earlier.shard) is not None:
        return True
    return not earlier.receipt.derived and (data is None or (is_waiting and is_in_dest))


def _mend_labels(job: Job, shard: Shard) -> None:
    files, labels = job.final_files(shard.name), []
    with suppress(KeyError, TypeError):  # the file is left from a dataset that had classes
        labels = shards.scan_labels(files.records, shard).tolist()
    files.labels.write(shards.label_file(shard, labels), via=job.work)


class ByHash:
    """Earlier shards, by the hashes of the keys that they could have."""

    def __init__(self, earlier: Iterable[Earlier]) -> None:
        self._layouts: dict[tuple[str, int], dict[int, list[Earlier]]] = {}
        for one in earlier:
            split, _, place = one.shard.name.partition(".tfrecord-")
            number, total = map(int, place.split("-of-"))
            self._layouts.setdefault((split, total), {}).setdefault(number, []).append(one)

    def between(self, low: int, high: int, split: str | None = None) -> list[Earlier]:
        return [
            one
            for (name, total), by_number in self._layouts.items()
            if split in (None, name)
            for number in range(low * total >> 64, (high * total >> 64) + 1)
            for one in by_number.get(number, ())
        ]


class Row(NamedTuple):
    earlier: Earlier
    values: dict[str, Any]  # as they are stored
    facts: dict[str, list[int]]  # what the file of rows says of it


class RowFinder:
    """Finds examples in earlier shards, by the start of one `column` of their files of rows.

    Keys must be asked for in their stored order, so that each shard is read at most once.
    `as_stored` gives the schema that a shard's `fields` have in its records.
    """

    def __init__(
        self, job: Job, shards: ByHash, column: str, as_stored: Callable[[Schema], Schema] = dict
    ) -> None:
        self._job, self._shards, self._column, self._as_stored = job, shards, column, as_stored
        self._open: dict[Earlier, _OpenShard] = {}

    def find(self, key: str, start: tuple[int, ...], twin: str = "") -> Row | None:
        """A shard whose inputs are `twin` has the same examples, and needs no file of rows."""
        place = placement.place_hash(key)
        self._open = {
            one: self._open.get(one)
            or _OpenShard(self._job, one, self._column, len(start), self._as_stored(one.fields))
            for one in self._shards.between(place, place)
        }
        for earlier, shard in self._open.items():
            is_twin = earlier.shard.inputs == twin
            if (is_twin or start in shard.known) and (found := shard.seek(place)):
                row, stored = found
                if stored.key == key and (is_twin or shard.starts[row] == start):
                    facts = {name: rows[row].tolist() for name, rows in shard.facts.items()}
                    return Row(earlier, stored.fields, facts)
        return None


def keys_and_facts(job: Job, earlier: Earlier, column: str) -> Iterator[tuple[str, Any]]:
    """Each sound example's key, with one column of the file of rows, or None without that."""
    shard = _OpenShard(job, earlier, column, None, {})
    for row, stored in shard.examples:
        yield stored.key, shard.starts[row] if shard.starts else None


class _OpenShard:
    def __init__(
        self, job: Job, earlier: Earlier, column: str, width: int | None, schema: Schema
    ) -> None:
        described = earlier.file(job, lambda files: files.rows).read_optional()
        self.facts = parse_rows(described, earlier.shard) or {}
        starts = self.facts[column][:, :width].tolist() if column in self.facts else []
        self.starts: list[tuple[int, ...]] = list(map(tuple, starts))
        self.known, self.examples = set(self.starts), _examples(job, earlier, schema, self.facts)
        self._place = -1
        self._current: tuple[int, Example] | None = None

    def seek(self, place: int) -> tuple[int, Example] | None:
        """The first sound example whose key has at least this hash, with its row."""
        while self._place < place:
            self._current = next(self.examples, None)
            self._place = placement.place_hash(self._current[1].key) if self._current else 2**64
        return self._current


def _examples(
    job: Job, earlier: Earlier, schema: Schema, facts: Facts
) -> Iterator[tuple[int, Example]]:
    """Where an unfinished shard's own file is gone, an older shard's has its name."""
    if (checksums := checksums_of(facts)) is None and not earlier.is_committed:
        return
    with suppress(FileNotFoundError), earlier.file(job, lambda files: files.records).open() as file:
        for row, payload in zip(range(earlier.shard.count), records.salvaged(file), strict=False):
            if payload and (checksums is None or records.has_checksum(payload, checksums, row)):
                with suppress(DatasetError, ValueError):
                    yield row, from_payload(payload, "", schema)
