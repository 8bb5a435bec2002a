"""Shards that earlier runs have derived, and whether this run may use their values."""

import heapq
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from gandata._base.errors import DatasetError
from gandata._base.parallel import overlapped
from gandata._convert import destination
from gandata._convert.job import Job, Task, read_receipt
from gandata._dataset.joins import Dataset, Part
from gandata._derive import results
from gandata._derive.derivation import Derivation, Span
from gandata._derive.inputs import Original, Originals
from gandata._derive.results import DIGEST, Values
from gandata._format import placement
from gandata._format.kinds import Field, field_from_json
from gandata._format.manifest import Manifest, Shard, find_manifest
from gandata._format.rows import parse_rows
from gandata._format.schema import from_payload
from gandata._format.shards import read_shard
from gandata._storage.location import Location

CHECKED = 4  # examples that are computed again, to notice a changed function


class Stored(NamedTuple):
    """A derived shard, in DEST or waiting for the commit."""

    shard: Shard
    fields: dict[str, Field]  # the function's
    recipe: dict[str, Any]
    is_committed: bool = False  # so a waiting file of the same inputs is another run's

    def file(self, job: Job, which: int) -> Location:
        """`which` is a place in `Job.final_files`."""
        waiting = job.waiting_files(self.shard.inputs)[which]
        return (
            waiting
            if not self.is_committed and waiting.stamp()
            else job.final_files(self.shard.name)[which]
        )


class Match(NamedTuple):
    """A source's example that has not changed, with its stored values."""

    row: int
    original: Original
    values: Values
    fields: dict[str, Field]


def overlapping(stored: Sequence[Stored], spans: Sequence[Span]) -> list[list[Stored]]:
    """For each span, the shards that could have some of its keys."""
    layouts: dict[tuple[str, int], dict[int, list[Stored]]] = {}
    for one in stored:
        split, number, total = _place(one.shard.name)
        layouts.setdefault((split, total), {}).setdefault(number, []).append(one)
    found = []
    for split, number, total in (_place(span.task.name) for span in spans):
        low, high = placement.first_hash(number, total), placement.first_hash(number + 1, total) - 1
        found.append(
            [
                one
                for (own, count), shards in layouts.items()
                for n in range(low * count >> 64, (high * count >> 64) + 1)
                for one in shards.get(n, ())
                if own == split
            ]
        )
    return found


def _place(name: str) -> tuple[str, int, int]:
    split, _, place = name.partition(".tfrecord-")
    number, total = map(int, place.split("-of-"))
    return split, number, total


def matches(derivation: Derivation, span: Span, stored: Sequence[Stored]) -> Iterator[Match]:
    """Both sides are in the order of their keys' hashes, so one pass over each will do."""
    streams = (_examples(derivation.job, one, span.task) for one in stored)
    merged = heapq.merge(*streams, key=operator.itemgetter(0))
    candidate = next(merged, None)
    for row, original in enumerate(
        Originals(derivation, span.task.split).scan(span) if candidate else ()
    ):
        wanted, found = placement.place_hash(original.key), None
        while candidate and candidate[0] <= wanted:
            _, key, digest, values, fields = candidate
            if key == original.key and digest in (None, original.digest):
                found = Match(row, original, results.as_returned(values, fields), fields)
            candidate = next(merged, None)
        if found:
            yield found


def _examples(job: Job, stored: Stored, task: Task) -> Iterator[tuple[Any, ...]]:
    """As far as the shard is sound. The digest is None where the whole source is the same."""
    shard, schema = stored.shard, results.as_stored(stored.fields)
    with suppress(DatasetError, ValueError):
        digests = (parse_rows(stored.file(job, 3).read_optional(), shard) or {}).get(DIGEST)
        is_same = shard.inputs == task.inputs
        payloads = read_shard(stored.file(job, 0), shard) if is_same or digests is not None else ()
        for row, payload in enumerate(payloads):
            key, _, values = from_payload(payload, "", schema)
            digest = None if is_same or digests is None else digests[row].tobytes()
            yield placement.place_hash(key), key, digest, values, stored.fields


Recompute = Callable[[Span, list[int]], dict[int, Values]]


def usable(derivation: Derivation, spans: Sequence[Span], recompute: Recompute) -> list[Stored]:
    """Raises `DatasetError` if stored values would be mixed with different ones."""
    job, found = derivation.job, list[Stored]()
    receipts, unfinished = _unfinished(derivation)
    for stored in (_finished(derivation), unfinished):
        try:
            is_usable = bool(stored) and _agrees(derivation, spans, stored, recompute)
        except _Changed as change:
            if not derivation.overwrite:
                raise DatasetError(f"{job.dest} was derived {change}") from None
            is_usable = False
        found = [*stored, *found] if is_usable else found
    if not (unfinished and unfinished[0] in found):
        list(overlapped(Location.delete, receipts))
        destination.remove_abandoned(job.dest, inputs=())
    return found


def _finished(derivation: Derivation) -> list[Stored]:
    dest = derivation.job.dest
    if (manifest := find_manifest(dest)) is None or derivation.overwrite:
        return []
    if not manifest.origin:
        raise destination.taken(dest, "it was not made by gandata.derive")
    recipe = dict(manifest.recipe["derive"])
    fields = {name: manifest.schema[name] for name in recipe.pop("returned")}
    if not _shares_keys(derivation, manifest):
        raise destination.taken(
            dest, f"it was derived from other examples than {derivation.source} has"
        )
    return [Stored(shard, fields, recipe, True) for shard in manifest.shards if shard.count]


def _shares_keys(derivation: Derivation, manifest: Manifest) -> bool:
    """Stored keys are in a random order, so the first of each split are a fair sample."""
    if manifest.origin and manifest.origin.root == derivation.source.as_origin().root:
        return True
    for split in manifest.splits.keys() & derivation.source.first.splits.keys():
        [source], own = (
            derivation.data(split).records({}),
            Dataset([Part(derivation.job.dest, manifest)]),
        )
        try:
            keys = [example.key for example in itertools.islice(own.examples(split, {}), 200)]
        except DatasetError:
            return True  # it is damaged, and is best written again
        if any(source.position_of(key) is not None for key in keys):
            return True
    return False


def receipt_names(job: Job) -> list[str]:
    return [name for name, _ in job.work.listing() if re.fullmatch(r"\w{64}\.json", name)]


def _unfinished(derivation: Derivation) -> tuple[list[Location], list[Stored]]:
    """A run that overwrites may only continue another such run."""
    names = receipt_names(job := derivation.job)
    receipts = overlapped(lambda name: read_receipt(job, Task("", "", (), name[:64])), names)
    stored = [
        Stored(
            r.shard,
            {n: field_from_json(f) for n, f in r.derived["fields"].items()},
            r.derived["recipe"],
        )
        for r in receipts
        if r and r.derived.get("fields") and r.derived["overwrites"] >= derivation.overwrite
    ]
    return [job.work / name for name in names], stored


class _Changed(Exception):
    """The end of a sentence that starts with "DEST was derived"."""


def _agrees(
    derivation: Derivation, spans: Sequence[Span], stored: list[Stored], recompute: Recompute
) -> bool:
    """False if there is no example to tell by, and so none to use."""
    again = "Pass overwrite=True to compute everything again, or choose another dest."
    for name, value in derivation.recipe.items():
        before = stored[0].recipe.get(name)
        if before != value and not (name == "version" and None in (before, value)):
            raise _Changed(f"with {name}={before!r}, not {value!r}. {again}")
    if derivation.version is not None and all(one.recipe.get("version") for one in stored):
        return True
    for span, own in zip(spans, overlapping(stored, spans), strict=True):
        if sample := list(itertools.islice(matches(derivation, span, own), CHECKED)):
            computed = recompute(span, [match.row for match in sample])
            new, fields = [computed[match.row] for match in sample], sample[0].fields
            for name in sorted({*fields, *new[0]}):
                before, now = (
                    [match.values.get(name) for match in sample],
                    [v.get(name) for v in new],
                )
                if name not in fields.keys() & new[0].keys() or not results.are_same(
                    before, now, fields[name]
                ):
                    raise _Changed(
                        f"by another function: {name} of {sample[0].original.key} and others is "
                        f"not what it gives now. {again} If the function samples at random, also "
                        "name it with version='1', which is then compared instead of its values."
                    )
            return True
    return False
