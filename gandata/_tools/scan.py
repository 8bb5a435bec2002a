"""A pass over a dataset in small chunks, so that it uses all cores, whatever the shard count."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TypeVar

from gandata._base.console import progress
from gandata._base.parallel import batched, ordered_map
from gandata._base.pool import process_pool, usable_cores
from gandata._format import shards
from gandata._format.manifest import Manifest
from gandata._format.schema import Example, Schema, from_payload
from gandata._storage.location import Location

R = TypeVar("R")

_CHUNK_BYTES = 1 << 20
_WORTH_A_POOL = 4 << 20


def stored_payloads(folder: Location, manifest: Manifest, split: str) -> Iterator[bytes]:
    for shard in manifest.split(split):
        yield from shards.read_shard(folder / shard.name, shard)


def map_examples(
    function: Callable[[Schema, Example], R],
    folder: Location,
    manifest: Manifest,
    splits: Sequence[str],
    limit: int | None,
    verb: str,
) -> Iterator[tuple[str, R]]:
    """(split, result) for each example, in stored order. `function` must be picklable."""
    counts = manifest.info().splits
    total = sum(min(counts[split], limit or counts[split]) for split in splits)

    def chunks() -> Iterator[tuple[str, list[bytes]]]:
        for split in splits:
            payloads = itertools.islice(stored_payloads(folder, manifest, split), limit)
            # What is made of a tiny image may be larger than the image.
            yield from (
                (split, c) for c in batched(payloads, lambda p: len(p) + 1024, _CHUNK_BYTES)
            )

    share = total / max(1, sum(counts.values()))
    workers = usable_cores() if share * sum(s.bytes for s in manifest.shards) > _WORTH_A_POOL else 1
    run = partial(_run, function, manifest.schema)
    with (
        progress(verb, total) as advance,
        process_pool(workers) if workers > 1 else nullcontext() as pool,
    ):
        for results in ordered_map(pool, run, chunks(), 2 * workers + 2):
            advance(len(results))
            yield from results


def _run(
    function: Callable[[Schema, Example], R], schema: Schema, chunk: tuple[str, list[bytes]]
) -> list[tuple[str, R]]:
    split, payloads = chunk
    return [(split, function(schema, from_payload(data, split, schema))) for data in payloads]
