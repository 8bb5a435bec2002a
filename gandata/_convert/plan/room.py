"""Stopping a conversion that can't fit on its disk, before any shard is written.

It is refused only if even a low estimate is too large. In doubt it starts, and can be resumed.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial

from gandata._base.console import byte_size
from gandata._base.errors import DatasetError
from gandata._base.parallel import overlapped
from gandata._base.wording import flag, flags
from gandata._convert.plan import disk
from gandata._convert.plan.census import Census
from gandata._convert.plan.estimate import Estimate, as_jpeg
from gandata._format.manifest import find_manifest
from gandata._format.schema import Example
from gandata._write import entries, growth
from gandata._write.gate import Gate
from gandata._write.job import Job, Outline, Task
from gandata._write.receipts import read_receipt, receipt_files

_MOST_GROWTH = 100  # with room for this many times the source, nothing is tried
_FIRST, _MOST_TRIED = 8, 2048  # examples of each split
# A sample may grow while it is under this many examples or bytes, or this share of the work.
_FEW, _CHEAP_BYTES, _CHEAP_SHARE = 32, 32 << 20, 0.01


def check(job: Job, outline: Outline, census: Census, limit: int | None) -> None:
    """Call it once the plan's files are written, and abandoned ones are removed."""
    counts = {split: min(count, limit or count) for split, count in census.counts.items()}
    source = sum(census.source_bytes[s] * counts[s] / census.counts[s] for s in counts)
    pictures = outline.gate.renderer.renderings.values()
    resized = sum(math.prod(one.size) * one.channels for one in pictures if one.size)
    most = _MOST_GROWTH * source + resized * sum(counts.values())
    if (free := disk.free_bytes(job.dest)) is None or most < free:
        return
    staying = _staying(job, outline)
    pending = [task for task in outline.tasks if task.name not in staying]
    free += _freed_meanwhile(job, pending)
    estimated = partial(_estimated, job, outline, counts, free)
    needed = estimated(outline.gate, pending)
    mirrors = job.work / "mirrors"
    mirrored = sum(stamp.size for _, stamp in mirrors.listing())
    if mirrored and sum(one.most for one in needed) > free:  # they only save requests
        mirrors.delete_folder()
        free += mirrored
    if sum(one.least for one in needed) <= free:
        return
    size = byte_size(sum(one.likely for one in needed))
    what = "The rest of the dataset" if len(pending) < len(outline.tasks) else "The dataset"
    stays = " The dataset that is there stays until the new one is whole." * job.replaces
    way = f"store less with {flag('size')} or {flag('limit')}." if pictures else "convert less."
    if pictures and growth.can_be_jpeg(outline.gate.rendering):
        smaller = sum(one.likely for one in estimated(as_jpeg(outline.gate), outline.tasks))
        if smaller < free:
            way = (
                f"store about {byte_size(smaller)}, at a slight loss, with {flags(encoding='jpeg')}"
            )
    raise DatasetError(
        f"{what} needs about {size}, and the disk of {job.dest} has {byte_size(free)} free.{stays} "
        f"Make room, choose another DEST, or {way}"
    )


def _staying(job: Job, outline: Outline) -> set[str]:
    """The shards that may be on the disk already. A cluster's tasks don't know their inputs yet."""
    names = {r.shard.name for r in overlapped(read_receipt, receipt_files(job)) if r}
    old = find_manifest(job.dest) if job.replaces and not job.rewrites else None
    if old and all((old.options.get(n) or None) == (v or None) for n, v in outline.options.items()):
        inputs = {shard.name: shard.inputs for shard in old.shards}
        names |= {task.name for task in outline.tasks if task.inputs in ("", inputs.get(task.name))}
    return names


def _freed_meanwhile(job: Job, pending: list[Task]) -> int:
    """The launcher's temporary files, and those that new shards are written over."""
    stamps = [stamp for _, stamp in (job.work / "scratch").listing()]
    if not job.replaces:
        stamps += filter(None, ((job.dest / task.name).stamp() for task in pending))
    return sum(stamp.size for stamp in stamps)


def _estimated(
    job: Job, outline: Outline, counts: Mapping[str, int], free: int, gate: Gate, tasks: list[Task]
) -> list[Estimate]:
    """One for each split. The samples double until they tell, or until that would take long."""
    by_split, estimates = defaultdict[str, list[Task]](list), []
    for task in tasks:
        by_split[task.split].append(task)
    weigh = disk.compressed_size if disk.compresses(job.dest) else len
    for split, some in by_split.items():
        share = len(some) / sum(task.split == split for task in outline.tasks)
        count = sum(t.count for t in some) if outline.total else int(counts[split] * share)
        estimates.append(Estimate(gate, job.root, _examples(job, some), count, weigh))
    tried, cheap = 0, max(_FEW, _CHEAP_SHARE * sum(one.count for one in estimates))
    while tried < _MOST_TRIED and (tried < cheap or sum(e.work for e in estimates) < _CHEAP_BYTES):
        for estimate in estimates:
            estimate.extend(tried or _FIRST)
        tried = 2 * tried or _FIRST
        if not sum(one.least for one in estimates) <= free < sum(one.most for one in estimates):
            break
    return estimates


def _examples(job: Job, tasks: list[Task]) -> Iterator[Example]:
    """In the order of their keys' hashes, which makes the first ones a random sample."""
    stretches = (stretch for task in tasks for stretch in entries.stretches(job, task))
    return (example for stretch in stretches for example in stretch.examples())
