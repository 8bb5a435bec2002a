"""How a plan's examples differ from those of the finished dataset in DEST, in words."""

from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np

from gandata._base.console import counted
from gandata._base.errors import DatasetError
from gandata._format.manifest import Manifest, Shard, read_skipped
from gandata._format.placement import place_hash
from gandata._format.rows import read_rows
from gandata._format.schema import from_payload
from gandata._format.shards import read_shard
from gandata._storage.location import Location
from gandata._write.entries import ROW, Rows
from gandata._write.job import Task
from gandata._write.reuse.pictures import SOURCE
from gandata._write.reuse.policy import OTHER_INPUTS

_MOST_SCANNED = 10**9  # bytes, of a dataset that has no files of rows


def example_change(
    dest: Location, old: Manifest, dealt: Mapping[Task, Rows], excluded: Collection[str]
) -> str | None:
    """How many examples were added, removed and altered. One that moves split counts twice."""
    dropped = np.array(list(map(place_hash, excluded)), np.uint64)
    skipped = np.array([place_hash(reject.key) for reject in read_skipped(dest)], np.uint64)
    may_scan = sum(shard.bytes for shard in old.shards) <= _MOST_SCANNED
    added = removed = altered = 0
    is_known = True
    with suppress(DatasetError):
        for split in {*old.splits, *(task.split for task in dealt)}:
            before = _joined([_old_rows(dest, s, may_scan) for s in old.splits.get(split, ())])
            now = _joined([rows for task, rows in dealt.items() if task.split == split])
            now = now[~np.isin(now["place"], dropped)]
            _, was, stays = np.intersect1d(before["place"], now["place"], True, True)
            added += int(np.sum(~np.isin(np.delete(now["place"], stays), skipped)))
            removed += len(before) - len(was)
            differs = before[was][["size", "checksum"]] != now[stays][["size", "checksum"]]
            altered += int(np.sum(differs & (before[was]["size"] > 0)))
            is_known &= bool(before["size"].all())
        if added or removed or altered:
            start = f"{OTHER_INPUTS}: {counted(added, 'example')} added, {removed:,} removed"
            return (
                f"{start} and {altered:,} altered"
                if is_known
                else f"{start}, and maybe some altered"
            )
    return None


def _joined(parts: list[Rows]) -> Rows:
    return np.concatenate([np.zeros(0, ROW), *parts])


def _old_rows(dest: Location, shard: Shard, may_scan: bool) -> Rows:
    """A row's size is 0 if only its key is known."""
    rows, known = np.zeros(shard.count, ROW), read_rows(dest, shard).get(SOURCE)
    if known is not None and known[:, 2].all():
        high, low, rows["size"], rows["checksum"] = known.T.astype(np.uint64)
        rows["place"] = high << 32 | low
    elif may_scan or not shard.count:
        payloads = read_shard(dest / shard.name, shard)
        rows["place"] = [place_hash(from_payload(payload, "", {}).key) for payload in payloads]
    else:
        raise DatasetError(f"{shard.name} has no file of rows.")
    return rows
