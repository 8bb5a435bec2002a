"""How a planned dataset differs from the finished one in DEST, in words."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from gandata._base.console import counted
from gandata._base.errors import DatasetError
from gandata._convert.job import Outline, Task
from gandata._convert.plan.entries import ROW, Rows
from gandata._convert.render.previous import SOURCE
from gandata._format.manifest import Manifest, Shard, read_skipped
from gandata._format.placement import place_hash
from gandata._format.rows import read_rows
from gandata._format.schema import from_payload
from gandata._format.shards import read_shard
from gandata._storage.location import Location

OTHER_INPUTS = "the source's files or labels have changed"
OTHER_SHARDS = "it has other splits or shard counts"

_MOST_SCANNED = 10**9  # bytes, of a dataset that has no files of rows


def _shown(setting: Any) -> str:
    is_size = isinstance(setting, list)
    return "x".join(map(str, setting[::-1])) if is_size else json.dumps(setting)


def recipe_change(old: Manifest, new: Outline) -> str | None:
    """What in its options makes the planned dataset differ from the finished one."""
    if old.origin:
        return "it was made by gandata.derive"
    for name in new.recipe | old.recipe:
        if (before := old.recipe.get(name)) != (value := new.recipe.get(name)):
            if name in ("fields", "halves"):
                return "it was made with another choice of --field or --kind"
            return f"it was made with {name} {_shown(before)}, not {_shown(value)}"
    is_same = [shard.name for shard in old.shards] == [task.name for task in new.tasks]
    return None if is_same else OTHER_SHARDS


def input_change(old: Manifest, new: Outline) -> str | None:
    schemas = old.schema, new.gate.schema
    before, now = ({name: (f.kind, f.names) for name, f in s.items()} for s in schemas)
    return OTHER_INPUTS if before != now or not new.has_inputs_of(old) else None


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
