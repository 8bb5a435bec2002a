"""Converting examples that can't be addressed one by one, as plain functions:

1. Workers key each example by a *range* of key hashes. They render its pictures, unless the
   shard's writer can read those cheaply: loose files, and members of an archive on a disk.
2. Beam brings each range together, and a worker writes it in order as a spool.
3. One worker merges the censuses, which settles the schema and the shards.
4. Each shard is written from the spools that its own hashes touch, and committed as usual.
"""

import pickle
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gandata._base.console import collecting, counted, say
from gandata._base.errors import DatasetError
from gandata._base.parallel import batched
from gandata._beam.graph import Chain, PlannedByWorkers, Step
from gandata._convert.cluster.parts import Found, with_files_read
from gandata._convert.conversion import Conversion
from gandata._convert.plan import choices, digest, planner, room
from gandata._convert.plan.census import Census, Whole
from gandata._convert.plan.checksums import with_checksums
from gandata._convert.plan.holdout import with_splits
from gandata._format import placement
from gandata._format.kinds import ImageField
from gandata._format.manifest import Info, find_manifest, in_usual_order, shard_name
from gandata._format.schema import Example
from gandata._images.decode import strict_pillow
from gandata._images.errors import BadImage
from gandata._sources.files.tree import File
from gandata._sources.values import byte_count
from gandata._storage.location import Location
from gandata._write import destination, entries
from gandata._write.commit import commit
from gandata._write.entries import ROW
from gandata._write.gate import Gate, with_contents
from gandata._write.job import LAST_HASH, Job, Task, outline_of, write_outline
from gandata._write.receipts import Receipt
from gandata._write.renderer import Renderer
from gandata._write.reuse import policy
from gandata._write.shards import write_shard

_BYTES_SENT_AT_ONCE = 16 << 20


@dataclass(frozen=True)
class Regrouping:
    conversion: Conversion
    root: Location  # what the examples' files are relative to
    source_bytes: int  # 0 if it is unknown
    is_by_name: bool = False  # classes come by name, even where the schema lists them
    counts_files: bool = False  # the examples were files, whose sizes set the shard count

    @cached_property
    def _ranges(self) -> int:
        """About 128 MB of the source for each."""
        size = self.source_bytes
        return max(16, placement.shard_count(2**20, size)) if size else 256

    def knowing(self, whole: Whole) -> "Regrouping":
        settings = self.conversion.settings
        settings = replace(settings, asked_for=settings.asked_for | whole.declared)
        conversion = self.conversion._replace(settings=settings)
        return replace(self, conversion=conversion, source_bytes=whole.size or self.source_bytes)

    def range_of(self, place_hash: int) -> int:
        return place_hash * self._ranges >> 64

    @property
    def job(self) -> Job:
        return Job(self.conversion.id, self.conversion.dest, self.root)

    def graph(self, reading: Chain) -> PlannedByWorkers:
        steps = [
            Step("Render", partial(render, job=self), "group"),
            Step("Spool", partial(write_spool, job=self), "group"),
            Step("Plan", partial(plan_shards, regrouping=self), "spread"),
        ]
        planning = reading._replace(steps=reading.steps + steps)
        return PlannedByWorkers(self.job, planning, write_regrouped, self.commit)

    def commit(self, written: Sequence[tuple[Job, Receipt]]) -> Info:
        if not written:
            raise DatasetError(f"{self.conversion.shown} has no images to convert.")
        return commit(written[0][0], [receipt for _, receipt in written])


def _index_name(split: str, number: int) -> str:
    return f"{split}.{number}.index"


def render(found: Found, job: Regrouping) -> Iterator[tuple[str, bytes]]:
    """Step 1."""
    job = job.knowing(found.whole)
    conversion, examples, measures = job.conversion, [], []
    count = sum(isinstance(item, Example) for item in found.items)
    census = Census.of(found.schema, count, job.is_by_name, found.blank)
    census.said.merge(found.said)
    census.whole = found.whole
    placed = (
        census.placed(item, split, conversion.excluded) if split else item
        for item, split in with_splits(found.items, job.root, conversion.options.holdout)
    )
    for item in with_checksums(placed, job.root, conversion.options.limit):
        if isinstance(item, Example):
            measures.append(digest.measures(digest.described(item)))
            examples.append(item)
            census.add(item, _local_size(item, census, job) or measures[-1][0])
        else:
            census.add_other(item, conversion.excluded)
    shapes = {None} if "image" in found.schema else set()
    gate = choices.gate_for(conversion, found.schema, shapes)
    # A user's paths, unlike the source's, need not lead anywhere on another worker.
    read = map(partial(_with_mirrored, job.root), examples)
    travelling = read if job.root.path else with_files_read(job.root, examples)
    rendered = (
        travelling if _may_get_masks(gate) else (_rendered(e, gate.renderer) for e in travelling)
    )
    planned = (
        (example, entries.encode_entry(example), measured)
        for example, measured in zip(rendered, measures, strict=True)
    )
    group = ""
    for batch in batched(planned, lambda one: len(one[1]), _BYTES_SENT_AT_ONCE):
        groups = defaultdict(list)
        for example, entry, measured in batch:
            hashes = placement.place_hash(example.key), placement.limit_hash(example.key)
            group = _index_name(example.split, job.range_of(hashes[0]))
            groups[group].append((hashes, entry, (*measured, byte_count(example))))
        yield from ((name, pickle.dumps(held)) for name, held in groups.items())
    # Any group will do, and taking the last example's spreads the censuses over the workers.
    yield group, pickle.dumps(census)


def _with_mirrored(root: Location, example: Example) -> Example:
    """A mirror is gone by the time that the shard is written."""
    is_mirrored = any(isinstance(file, File) and file.mirror for file in example.fields.values())
    return with_contents(root, example) if is_mirrored else example


def _may_get_masks(gate: Gate) -> bool:
    """Whether a sample may yet show that a field of pictures holds masks, which are exact."""
    pictures = {name for name, field in gate.others.items() if type(field) is ImageField}
    return bool(pictures - {*gate.settings.asked_for, *gate.halves})


def _local_size(example: Example, census: Census, job: Regrouping) -> int | None:
    """The size that `convert` would see before a `Write`, so that both choose as many shards."""
    if job.counts_files:
        return byte_count(example)
    if not job.is_by_name:
        return None
    with_ids = example._replace(fields=example.fields | {name: 0 for name, _ in census.classes})
    return digest.measures(digest.described(with_ids))[0]


def _rendered(example: Example, renderer: Renderer) -> Example:
    """Arrays of pixels stay as they are, since their encoding depends on all the others."""
    fields = example.fields
    if all(isinstance(fields.get(name, b""), bytes) for name in renderer.fields):
        with strict_pillow(), suppress(BadImage):  # the gate tries again, and reports it
            fields |= renderer.render_at_own_scales(fields) if "image" in fields else {}
    return example


def write_spool(grouped: tuple[str, Iterable[bytes]], job: Regrouping) -> list[tuple[int, Any]]:
    """Step 2. The examples pass through a local file, so that a range need not fit in memory."""
    name, census, index = grouped[0], Census(), array("Q")
    with tempfile.NamedTemporaryFile(prefix="gandata-") as file:
        for element in map(pickle.loads, grouped[1]):
            if isinstance(element, Census):
                census.merge(element)
                continue
            for hashes, entry, measured in element:
                index.extend((*hashes, file.tell(), len(entry), *measured))
                file.write(entry)
        file.flush()
        if index:
            rows, spool = np.frombuffer(index, ROW), Location(file.name)
            rows = rows[np.argsort(rows["place"], kind="stable")]
            entries.check_keys(spool, name.partition(".")[0], rows)
            entries.write_own_spool(job.job, name, spool, rows)
    return [(0, (name, census))]


def plan_shards(gathered: tuple[int, Iterable[Any]], regrouping: Regrouping) -> list[Any]:
    """Step 3. It gives the job and a task for each shard."""
    census, written = Census(), set()
    for name, partial_census in gathered[1]:
        census.merge(partial_census)
        written.add(name)
    regrouping = regrouping.knowing(census.whole)
    conversion = regrouping.conversion
    census.rejects.sort(key=lambda reject: reject.row)
    options, dest, job = conversion.options, conversion.dest, regrouping.job

    def task(split: str, number: int = 0, total: int = 1) -> Task:
        low, high = placement.hashes_of(number, total)
        ranges = range(regrouping.range_of(low), regrouping.range_of(high) + 1)
        indexes = tuple(name for n in ranges if (name := _index_name(split, n)) in written)
        return Task(shard_name(split, number, total), split, indexes, hashes=(low, high))

    splits, tasks = in_usual_order(census.counts), []
    first = (
        e for s in splits[:1] for run in entries.stretches(job, task(s)) for e in run.examples()
    )
    with collecting() as said:
        outline = planner.choose(conversion, job.root, census, first)
        if census.unlabelled and "label" in outline.gate.schema.keys() - options.defaults.keys():
            say(f"{counted(census.unlabelled, 'image')} had no class, and got the label -1.")
        if census.unused:
            say(f"Passed over {census.other_files}.")
    census.said.merge(said)
    for split in splits:
        total = choices.shard_count(split, outline.gate, census, options)
        limit = _highest_kept(job, task(split), options.limit) if options.limit else LAST_HASH
        tasks += [task(split, number, total)._replace(limit=limit) for number in range(total)]
    outline = replace(outline, tasks=tasks, said=census.said)
    job, outline, _ = policy.for_conversion(job, outline, find_manifest(dest), options.overwrite)
    names = [task.name for task in tasks]
    destination.claim_shards(dest, names)
    destination.remove_abandoned(dest, names)
    for name, _ in list((job.work / "plan").listing()):
        if not name.startswith(job.id):  # which tells any writer of an earlier job to stop
            (job.work / "plan" / name).delete()
    room.check(job, outline, census, options.limit)
    write_outline(job, outline)
    return [(job, task) for task in tasks]


def _highest_kept(job: Job, whole_split: Task, limit: int) -> int:
    lowest = np.zeros(0, np.uint64)
    for _, rows in entries.planned_rows(job, whole_split):
        lowest = np.sort(np.concatenate([lowest, rows["limit"]]))[:limit]
    return int(lowest[-1])


def write_regrouped(planned: tuple[Job, Task]) -> tuple[Job, Receipt]:
    """Step 4."""
    job, task = planned
    rows = np.concatenate([np.zeros(0, ROW), *(r for _, r in entries.planned_rows(job, task))])
    inputs = digest.shard_inputs(task.name, digest.of_schema(outline_of(job).gate), rows)
    return job, write_shard(job, task._replace(inputs=inputs, count=len(rows)))
