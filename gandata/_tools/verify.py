"""Checking every file of a dataset against its manifest, without TensorFlow."""

from typing import Any

from gandata._base.console import byte_size, columns, counted, printable, progress
from gandata._base.parallel import overlapped
from gandata._format import shards, tfds
from gandata._format.manifest import (
    SKIPPED,
    Shard,
    index_name,
    labels_name,
    read_manifest,
    read_skipped,
    rows_name,
)
from gandata._format.rows import has_unsound_rows
from gandata._storage.location import Location


def verify(path: str) -> dict[str, Any]:
    """The fields of `verify --json`."""
    folder = Location.of(path)
    manifest = read_manifest(folder)
    total = sum(shard.count for shard in manifest.shards)

    def compare(name: str, expected: bytes | None) -> dict[str, str]:
        found = (folder / name).read_if_there()
        if found is None:
            return {name: "missing"}
        return {} if expected in (found, None) else {name: "its content is wrong"}

    def check(shard: Shard) -> dict[str, str]:
        try:
            index = shards.check_shard(folder / shard.name, shard, manifest.schema)
            optional = {labels_name: shards.has_unsound_labels, rows_name: has_unsound_rows}
            wrong = [name(shard.name) for name, test in optional.items() if test(folder, shard)]
            return compare(index_name(shard.name), index) | dict.fromkeys(
                wrong, "its content is wrong"
            )
        except shards.DamagedFile as damage:
            return {shard.name: damage.problem} | compare(index_name(shard.name), None)
        finally:
            advance(shard.count)

    problems: dict[str, str] = {}
    with progress("Verifying", total) as advance:
        for found in overlapped(check, manifest.shards):
            problems |= found
    for name, expected in tfds.derived_files(manifest).items():
        problems |= compare(name, expected)
    if manifest.skipped and len(read_skipped(folder)) != manifest.skipped:
        short = {SKIPPED: f"it should list {manifest.skipped:,} files"}
        problems |= compare(SKIPPED, None) or short
    return {
        "ok": not problems,
        "shards": len(manifest.shards),
        "examples": total,
        "bytes": sum(shard.bytes for shard in manifest.shards),
        "problems": [{"file": name, "problem": problem} for name, problem in problems.items()],
    }


def text(path: str, facts: dict[str, Any]) -> str:
    if facts["ok"]:
        return (
            f"{printable(path)} is intact: {counted(facts['examples'], 'example')} in "
            f"{counted(facts['shards'], 'shard')}, {byte_size(facts['bytes'])}."
        )
    rows = [(problem["file"], problem["problem"]) for problem in facts["problems"]]
    damaged = counted(len(rows), "damaged file")
    return f"{printable(path)} has {damaged}:\n{columns(rows)}\n{shards.REPAIR}"
