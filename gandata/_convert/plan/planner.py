"""Planning, on the launcher: examples are spooled, counted, and dealt into one index per shard.

Nothing outside the work folder is touched.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from gandata._base.console import counted, some, warn
from gandata._base.errors import DatasetError, UsageError
from gandata._base.wording import flag, flags
from gandata._beam.graph import PlannedHere
from gandata._convert.conversion import Conversion
from gandata._convert.plan import changes, choices, digest, room, sampling
from gandata._convert.plan.census import Census
from gandata._convert.plan.spool import Spool
from gandata._format.manifest import Cause, find_manifest, in_usual_order, shard_name
from gandata._format.schema import Example
from gandata._sources.files.tree import File
from gandata._sources.source import NOWHERE, Item, Source
from gandata._storage.audience import Audience
from gandata._storage.location import Location
from gandata._write import destination
from gandata._write.commit import list_rejects, remedies
from gandata._write.gate import with_contents
from gandata._write.job import Job, Outline, Task, write_outline
from gandata._write.receipts import with_receipts
from gandata._write.reuse import policy


@dataclass(frozen=True)
class Plan:
    job: Job
    outline: Outline
    kind: str
    census: Census
    repeats: bool  # DEST holds this very dataset already

    @property
    def graph(self) -> PlannedHere:
        return PlannedHere(self.job, self.outline.tasks)


def plan(source: Source, conversion: Conversion, scratch: Location, cloud: bool) -> Plan:
    """`cloud` says that the workers can reach only `gs://`."""
    dest, options, root = conversion.dest, conversion.options, source.root
    old = find_manifest(dest)
    if cloud and root.scheme != "gs":
        source = replace(
            source, items=(_reachable(root, i, conversion.shown) for i in source.items)
        )
    spool = Spool(scratch / "spool", source, conversion)
    census, dealt = spool.census, {}
    if not root.path and census.has_files:  # a few of an iterable's files stand for them all
        values = (v for e in spool.first(sampling.SAMPLES) for v in e.fields.values())
        files = [root + value.path for value in values if isinstance(value, File)]
        destination.keep_private(dest, Audience.of(files, dest))
    outline = choose(conversion, root, census, spool.first(sampling.MOST_TRIED))
    schema_digest = digest.of_schema(outline.gate)
    for split in in_usual_order(census.counts):
        total = choices.shard_count(split, outline.gate, census, options)
        for number, rows in enumerate(spool.deal(split, total)):
            name = shard_name(split, number, total)
            inputs = digest.shard_inputs(name, schema_digest, rows)
            dealt[Task(name, split, (f"{split}.{number}.index",), inputs, len(rows))] = rows
    job = Job(conversion.id, dest, root if census.has_files or outline.gate.others else NOWHERE)
    count = partial(changes.example_change, dest, dealt=dealt, excluded=census.excluded)
    outline = replace(outline, tasks=list(dealt))
    job, outline, is_same = policy.for_conversion(job, outline, old, options.overwrite, count)
    destination.check_new(dest)
    with _replacing_plans(job):
        kept = with_receipts(job, outline.tasks)
        destination.remove_abandoned(
            dest, [t.name for t in kept], [job.stem(t.inputs) for t in kept]
        )
        spool.write_plans(job, dealt)
        room.check(job, outline, census, options.limit)
        destination.claim_shards(dest, [task.name for task in dealt])
        write_outline(job, outline)
    return Plan(job, outline, source.kind, census, repeats=is_same and not options.overwrite)


def choose(
    conversion: Conversion, root: Location, census: Census, first: Iterable[Example]
) -> Outline:
    """All that follows from the census and the first examples, except the tasks."""
    options = conversion.options
    conversion.excluded.check(census.matched, census.near_miss)
    _check(conversion, census)
    gate = choices.gate_for(conversion, census.schema(conversion), census.shapes)
    if options.size and "image" not in gate.schema:
        raise UsageError(
            f"{flag('size')} needs pictures, and the examples have only {some([*gate.schema])}."
        )
    choices.check_tags(gate, census)
    gate = replace(gate, by_name=census.by_name)
    gate = sampling.settled(gate, root, first, conversion, census.counts.total())
    made = choices.recorded_options(gate, options), choices.renderer_version(gate, census)
    means = {split: census.source_bytes[split] / count for split, count in census.counts.items()}
    skips = options.on_error == "skip"
    return Outline([], gate, *made, census.rejects, skips, mean_source_bytes=means)


def _check(conversion: Conversion, census: Census) -> None:
    options, shown = conversion.options, conversion.shown
    bad = [reject for reject in census.rejects if reject.cause is Cause.BAD]
    if bad and options.on_error != "skip":
        raise DatasetError(
            f"{shown} has {counted(len(bad), 'problem')} with labels or layout:\n"
            f"{list_rejects(bad, conversion.dest)}\n"
            + remedies(bad, "Fix them", would_leave_any=bool(census.counts))
        )
    if not census.counts:
        why = f" For example:\n{list_rejects(bad[:5], conversion.dest)}\n" if bad else ""
        fix = remedies(bad, "Fix them", would_leave_any=False) if bad else ""
        raise DatasetError(f"{shown} has no images to convert.{why}{fix}")
    if options.holdout and "train" not in census.counts:
        splits = ", ".join(census.counts)
        raise UsageError(
            f"{flag('holdout')} needs a train split to take from. {shown} gives {splits}."
        )
    if options.holdout and "validation" not in census.counts:
        warn(f"With so few images, {flags(holdout=options.holdout)} moves none to validation.")


def _reachable(root: Location, item: Item, shown: str) -> Item:
    if isinstance(item, Example):
        if not root.path:  # an iterable's files travel in the plan
            return with_contents(root, item)
        if any(isinstance(value, File) for value in item.fields.values()):
            raise UsageError(f"Dataflow's workers can't reach {shown}. Copy it to gs:// first.")
    return item


@contextmanager
def _replacing_plans(job: Job) -> Iterator[None]:
    """Removing the earlier plans also tells any writer of an earlier job to stop."""
    (job.work / "plan").delete_folder()
    try:
        yield
    except BaseException:
        with suppress(OSError):
            job.drop_plan()
        raise
