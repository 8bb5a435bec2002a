"""Converting examples that can't be addressed one by one, as plain functions:

1. Workers render each example, and key it by a bucket of key hashes.
2. Beam brings each bucket together, and a worker writes it in order as a *piece*.
3. One worker merges the censuses, which settles the classes and the shards.
4. Each shard is written from the pieces that its range of hashes touches, and committed as usual.
"""

import bisect
import itertools
import json
import pickle
import tempfile
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gandata._console import collecting, say, some
from gandata._convert import destination, placement, plan
from gandata._convert.census import Census
from gandata._convert.chunks import byte_count, with_contents
from gandata._convert.commit import commit
from gandata._convert.entries import decode_entry, encode_entry
from gandata._convert.job import Job, Outline, Receipt, Task
from gandata._convert.parts import Found, Note, with_files_read
from gandata._convert.renderer import Renderer
from gandata._convert.spool import check_keys, digest_inputs, entries_at
from gandata._convert.write import outline_of, write_shard
from gandata._errors import DatasetError, UsageError
from gandata._format.kinds import UNLABELLED, ClassField, Field
from gandata._format.manifest import (
    WORK,
    Cause,
    Info,
    Reject,
    find_manifest,
    in_usual_order,
    shard_name,
)
from gandata._format.schema import Example, Missing, Schema
from gandata._images.decode import strict_pillow
from gandata._images.errors import BadImage
from gandata._options import Options
from gandata._parallel import overlapped
from gandata._sources.source import NOWHERE, Source
from gandata._sources.tables.exclusion import Excluded
from gandata._sources.values import open_fields
from gandata._storage.location import Location

Signature = tuple[tuple[str, Field], ...]  # a schema, without long lists of classes
_PIECE_COLUMNS = 6  # a spool's row for the rendered entry, and the unrendered entry's length


@dataclass(frozen=True)
class Regrouping:
    id: str
    dest: Location
    options: Options
    shown: str
    buckets: int
    excluded: Excluded
    has_launcher: bool = False  # which reads the outcome
    counts_files: bool = False  # the examples were files, whose sizes set the shard count

    def piece(self, split: str, bucket: int) -> Location:
        return self.dest / WORK / f"plan/{self.id}.{split}.{bucket}"

    @property
    def outcome_file(self) -> Location:
        return self.dest / WORK / f"{self.id}.outcome"

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Runners wrap an error beyond use, so the launcher gets it through a file."""
        try:
            yield
        except (DatasetError, UsageError) as error:
            self.report(error=str(error), is_usage=isinstance(error, UsageError))
            raise

    def report(self, **outcome: Any) -> None:
        if self.has_launcher:
            self.outcome_file.write(json.dumps(outcome).encode(), via=self.dest / WORK)


def bucket_count(source_bytes: int) -> int:
    """About 128 MB of the source for each; a size of 0 is an unknown one."""
    return max(16, placement.shard_count(2**20, source_bytes)) if source_bytes else 256


@dataclass
class Tally:
    """What is known of some of the examples."""

    census: Census = field(default_factory=Census)
    schemas: Counter[Signature] = field(default_factory=Counter)
    pieces: set[tuple[str, int]] = field(default_factory=set)
    listed: dict[str, tuple[str, ...]] = field(default_factory=dict)  # class lists from the source
    rejects: list[Reject] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def merge(self, other: "Tally") -> None:
        self.census.merge(other.census)
        self.schemas += other.schemas
        self.pieces |= other.pieces
        self.listed |= other.listed
        self.rejects += other.rejects
        self.notes += other.notes


def render(
    found: Found, root: Location, job: Regrouping, is_by_name: bool = False
) -> Iterator[tuple[str, bytes]]:
    """Step 1. `is_by_name` says that classes come by name, even where the schema lists them."""
    options, schema = job.options, found.schema
    signature = tuple(
        (n, replace(f, names=()) if f.kind in ("class", "tags") else f) for n, f in schema.items()
    )
    named = [
        n for n, f in (signature if is_by_name else schema.items()) if n in open_fields({n: f})
    ]
    renderer = Census(shapes={None}).renderer(options, schema, job.shown)
    extras = Tally(listed={name: field.names for name, field in schema.items() if field.names})
    rows = []
    for item in found.items:
        if isinstance(item, Note):
            extras.notes.append(item.text)
        elif isinstance(item, Reject):
            extras.rejects.append(item)
        else:
            split = placement.split_of(item, options.holdout)
            item = job.excluded.apply(item, split, extras.census.excluded)
            entry, checksum = encode_entry(item)
            # The size that `convert` would see, so that both choose the same number of shards.
            size = (
                len(encode_entry(item._replace(fields=item.fields | dict.fromkeys(named, 0)))[0])
                if is_by_name
                else len(entry)
            )
            own = Tally(Census(classes={name: set() for name in named}), Counter([signature]))
            own.census.add(
                item,
                split,
                sum(map(byte_count, item.fields.values())) if job.counts_files else size,
            )
            rows.append((item, split, own, len(entry), checksum))
    read = with_files_read(root, [item for item, *_ in rows])
    for example, (_, split, own, length, checksum) in zip(read, rows, strict=True):
        hashes = placement.place_hash(example.key), placement.limit_hash(example.key)
        entry, _ = encode_entry(_rendered(example, root, renderer))
        yield (
            f"{split}/{hashes[0] * job.buckets >> 64}",
            pickle.dumps((own, hashes, entry, checksum, length)),
        )
    yield "/0", pickle.dumps((extras,))


def _rendered(example: Example, root: Location, renderer: Renderer) -> Example:
    """Arrays of pixels stay as they are, since their encoding depends on all the others."""
    try:
        with strict_pillow():
            fields = with_contents(root, example).fields
            if all(type(fields.get(name, b"")) is bytes for name in renderer.renderings):
                fields |= renderer.render_pictures(example)
    except BadImage as reason:
        bad = Missing(str(reason), reason.cause is Cause.UNWANTED)
        return example._replace(fields={"image": bad} | dict.fromkeys(example.fields, bad))
    return example


def write_piece(grouped: tuple[str, Iterable[bytes]], job: Regrouping) -> tuple[int, Tally]:
    """Step 2. The examples pass through a local file, so that a bucket need not fit in memory."""
    (split, _, bucket), tally, index = grouped[0].partition("/"), Tally(), array("Q")
    with tempfile.NamedTemporaryFile(prefix="gandata-") as file:
        for own, *row in map(pickle.loads, grouped[1]):
            tally.merge(own)
            if row:
                hashes, entry, checksum, length = row
                index.extend((*hashes, file.tell(), len(entry), checksum, length))
                file.write(entry)
        file.flush()
        if not index:
            return 0, tally
        rows, spool = (
            np.frombuffer(index, np.uint64).reshape(-1, _PIECE_COLUMNS),
            Location(file.name),
        )
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
        check_keys(spool, split, rows)
        piece = job.piece(split, int(bucket))
        with (attempt := (job.dest / WORK).temporary()).create(sync=False) as target:
            target.writelines(entries_at(spool, rows[:, 2:4]))
        attempt.move(piece)
    rows[:, 2] = rows[:, 3].cumsum() - rows[:, 3]
    (piece + ".rows").write(rows.tobytes(), via=job.dest / WORK)
    tally.pieces.add((split, int(bucket)))
    return 0, tally


class Span(NamedTuple):
    """Where one shard's examples are."""

    job: Job
    task: Task
    made_of: dict[str, Any]
    pieces: list[Location]
    hashes: tuple[int, int]  # its first place hash, and its last
    limit: int  # the highest limit hash that is kept
    notes: list[str]

    def rows(self, piece: Location) -> NDArray[np.uint64]:
        rows = np.frombuffer((piece + ".rows").read(), np.uint64).reshape(-1, _PIECE_COLUMNS)
        return rows[
            (rows[:, 0] >= self.hashes[0])
            & (rows[:, 0] <= self.hashes[1])
            & (rows[:, 1] <= self.limit)
        ]


def _examples(pieces: Iterable[tuple[Location, Any]], split: str) -> Iterator[Example]:
    for piece, spans in pieces:
        with piece.open() as file:
            for offset, length in spans.tolist():
                file.seek(offset)
                yield decode_entry(file.read(length), split)


def plan_shards(gathered: tuple[int, Iterable[Tally]], job: Regrouping) -> list[tuple[str, Span]]:
    """Step 3."""
    tally, options, dest = Tally(), job.options, job.dest
    for own in gathered[1]:
        tally.merge(own)
    census, old = tally.census, find_manifest(dest)
    usual = dict(min(tally.schemas, key=lambda s: (-tally.schemas[s], repr(s)), default=()))
    schema = {name: replace(f, names=tally.listed.get(name, f.names)) for name, f in usual.items()}
    pieces = {
        s: sorted(b for own_split, b in tally.pieces if own_split == s)
        for s in in_usual_order(census.counts)
    }

    def rows_of(split: str) -> Iterator[tuple[Location, NDArray[np.uint64]]]:
        for piece in (job.piece(split, bucket) for bucket in pieces[split]):
            yield (
                piece,
                np.frombuffer((piece + ".rows").read(), np.uint64).reshape(-1, _PIECE_COLUMNS),
            )

    def first(count: int) -> Iterator[Example]:
        for split in list(pieces)[:1]:
            found = _examples(((piece, rows[:, 2:4]) for piece, rows in rows_of(split)), split)
            yield from (_fitted(e, schema, options) for e in itertools.islice(found, count))

    with collecting() as notes:
        source = Source("", [], schema, rejects=sorted(tally.rejects))
        schema, renderer, recipe, made_of = plan.choose(
            source, census, first, options, job.shown, dest, job.excluded
        )
        shared = Job(
            job.id,
            dest,
            NOWHERE,
            renderer,
            old is not None,
            tuple(n for n in census.classes if n in usual),
            options.overwrite and old is not None,
        )
        spans = []
        for split, buckets in pieces.items():
            total, limit = census.shard_count(split, renderer, options), 2**64 - 1
            if options.limit:
                lowest = np.zeros(0, np.uint64)
                for _, rows in rows_of(split):
                    lowest = np.sort(np.concatenate([lowest, rows[:, 1]]))[: options.limit]
                limit = int(lowest[-1])
            for number in range(total):
                low, high = (-(-(n << 64) // total) for n in (number, number + 1))
                touched = buckets[
                    bisect.bisect_left(buckets, low * job.buckets >> 64) : bisect.bisect_right(
                        buckets, (high - 1) * job.buckets >> 64
                    )
                ]
                task = Task(shard_name(split, number, total), split, "", 0)
                spans.append(
                    Span(
                        shared,
                        task,
                        made_of,
                        [job.piece(split, b) for b in touched],
                        (low, high - 1),
                        limit,
                        [],
                    )
                )
        outline = Outline(
            [s.task for s in spans],
            schema,
            recipe,
            source.rejects,
            options.on_error == "skip",
            options.overwrite,
        )
        if old and not options.overwrite and (change := plan.recipe_change(old, outline)):
            raise destination.taken(dest, change)
        destination.check_free(dest)
        plan.claim_shards(dest, outline)
        destination.remove_abandoned(dest, [task.name for task in outline.tasks])
    for name, _ in list((shared.work / "plan").listing()):
        if not name.startswith(job.id):  # which tells any writer of an earlier job to stop
            (shared.work / "plan" / name).delete()
    shared.outline_file.write(outline.to_bytes(), via=shared.work)
    spans[0].notes.extend(dict.fromkeys([*tally.notes, *notes]))
    return [(span.task.name, span) for span in spans]


def _fitted(example: Example, schema: Schema, options: Options) -> Example:
    """An example with other fields than most have is a bad one."""
    names = schema.keys() - options.halves.keys() | {"image"}
    if "label" in names and schema["label"].kind == "class":
        example.fields.setdefault("label", UNLABELLED)
    if names - example.fields.keys() or example.fields.keys() - schema.keys():
        bad = Missing(
            f"it has the fields {some(sorted(example.fields), 9)}, "
            f"and most have {some(sorted(names), 9)}"
        )
        return example._replace(fields=dict.fromkeys(["image", *names], bad))
    return example


def write_span(grouped: tuple[str, Iterable[Span]], job: Regrouping) -> tuple[Job, str, list[str]]:
    """Step 4."""
    span = next(iter(grouped[1]))
    rows = list(overlapped(span.rows, span.pieces))
    joined = np.concatenate([np.zeros((0, _PIECE_COLUMNS), np.uint64), *rows])
    inputs = digest_inputs(span.task.name, span.made_of, joined[:, [0, 1, 2, 5, 4]])
    schema = dict.fromkeys(span.job.named, ClassField()) | outline_of(span.job).schema

    def read(_: Job, task: Task) -> Iterator[Example]:
        found = _examples(zip(span.pieces, (own[:, 2:4] for own in rows), strict=True), task.split)
        return (_fitted(example, schema, job.options) for example in found)

    receipt = write_shard(span.job, span.task._replace(inputs=inputs, count=len(joined)), read=read)
    return span.job, receipt.to_text(), span.notes


def commit_spans(written: Sequence[tuple[Job, str, list[str]]], job: Regrouping) -> Info:
    notes = [note for *_, own in written for note in own]
    with job.reporting(), collecting() as said:
        if not written:
            raise DatasetError(f"{job.shown} has no images to convert.")
        info = commit(written[0][0], [Receipt.from_text(text) for _, text, _ in written])
    for note in () if job.has_launcher else (*notes, *said):
        say(note)
    job.report(notes=[*notes, *said])
    return info
