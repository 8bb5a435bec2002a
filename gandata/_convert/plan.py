"""Planning, on the launcher: examples are spooled, counted, and dealt into one plan file per shard.

Nothing outside the work folder is touched.
"""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from gandata._console import counted, say
from gandata._convert import destination, sampling
from gandata._convert.census import Census
from gandata._convert.commit import list_rejects
from gandata._convert.job import Job, Outline, Task
from gandata._convert.spool import Spool, digest_inputs
from gandata._errors import DatasetError, UsageError
from gandata._format.kinds import Field
from gandata._format.manifest import (
    Manifest,
    find_manifest,
    in_usual_order,
    index_name,
    labels_name,
    shard_name,
)
from gandata._format.schema import Example
from gandata._options import Options
from gandata._sources import detect
from gandata._sources.files.tree import File
from gandata._sources.source import NOWHERE, Source
from gandata._storage.location import Location, normalize


@dataclass(frozen=True)
class Plan:
    job: Job
    outline: Outline
    kind: str
    passed_over: list[str]
    census: Census
    repeats: bool  # DEST holds this very dataset already


def plan(source: Any, dest: Location, options: Options, cloud: bool = False) -> Plan:
    """`cloud` says that the workers can reach only `gs://`."""
    shown = normalize(source) if isinstance(source, (str, os.PathLike)) else "The source"
    old = find_manifest(dest)
    with destination.scratch_folder(dest) as scratch:
        opened = detect.open_source(source, dest, options, scratch)
        if cloud and opened.root.scheme != "gs":
            opened.examples = (_reachable(example, shown) for example in opened.examples)
        spool = Spool(scratch / "spool", opened, options)
        census = spool.census
        _check(opened, census, options, shown)
        schema = census.closed(opened.schema, shown)
        renderer = census.renderer(options, schema, shown)
        renderer = sampling.measure(
            renderer, opened.root, spool.first(sampling.MOST_TRIED), options
        )
        for name, measured in renderer.others:
            schema[name] = replace(measured, names=schema[name].names)
        recipe = census.recipe(renderer, options)
        # A value that names its class gets its id from the whole list, so that list is an input.
        classes = json.dumps([schema.get(name, Field()).names for name in census.classes])
        made_of = recipe | (
            {"classes": hashlib.sha256(classes.encode()).hexdigest()} if census.classes else {}
        )
        root = opened.root if census.has_files or renderer.others else NOWHERE
        job = Job(uuid.uuid4().hex, dest, root, renderer, old is not None, tuple(census.classes))
        dealt = {}
        for split in in_usual_order(census.counts):
            total = census.shard_count(split, renderer, options)
            for number, rows in enumerate(spool.deal(split, total)):
                name = shard_name(split, number, total)
                dealt[Task(name, split, digest_inputs(name, made_of, rows), len(rows))] = rows
        outline = Outline(list(dealt), schema, recipe, opened.rejects, options.on_error == "skip")
        change = _change(old, outline) if old else None
        if change and not options.overwrite:
            raise DatasetError(
                f"{dest} holds a finished dataset, and {change}. "
                "Add --overwrite to replace it, or choose another DEST."
            )
        if not destination.check_free(dest):
            destination.warn_about_foreign_files(dest)
        with _replacing_plans(job):
            destination.claim(
                dest, [n for t in dealt for n in (t.name, index_name(t.name), labels_name(t.name))]
            )
            spool.write_plans(job, dealt)
            job.outline_file.write(outline.to_bytes(), via=job.work)
    return Plan(job, outline, opened.kind, opened.passed_over, census, bool(old) and not change)


def _check(source: Source, census: Census, options: Options, shown: str) -> None:
    if source.rejects and options.on_error != "skip":
        raise DatasetError(
            f"{shown} has {counted(len(source.rejects), 'problem')} with labels or layout:\n"
            f"{list_rejects(source.rejects)}\n"
            "Fix them, or add --on-error skip to leave these out, and run again."
        )
    if not census.counts:
        raise DatasetError(f"{shown} has no images to convert.")
    if options.holdout and "train" not in census.counts:
        splits = ", ".join(census.counts)
        raise UsageError(f"--holdout needs a train split to take from. {shown} gives {splits}.")
    if options.holdout and "validation" not in census.counts:
        say(f"With so few images, --holdout {options.holdout} moves none to validation.")


def _reachable(example: Example, shown: str) -> Example:
    if File in map(type, example.fields.values()):
        raise UsageError(f"Dataflow's workers can't reach {shown}. Copy it to gs:// first.")
    return example


@contextmanager
def _replacing_plans(job: Job) -> Iterator[None]:
    """Removing the earlier plans also tells any writer of an earlier job to stop."""
    (job.work / "plan").delete_folder()
    try:
        yield
    except BaseException:
        with suppress(OSError):
            (job.work / "plan").delete_folder()
        raise


def _shown(setting: Any) -> str:
    is_size = isinstance(setting, list)
    return "x".join(map(str, setting[::-1])) if is_size else json.dumps(setting)


def _change(old: Manifest, new: Outline) -> str | None:
    """What makes the planned dataset differ from the finished one."""
    for name in new.recipe | old.recipe:
        if (before := old.recipe.get(name)) != (value := new.recipe.get(name)):
            if name in ("fields", "halves"):
                return "it has other fields"
            return f"it was made with {name} {_shown(before)}, not {_shown(value)}"
    if [shard.name for shard in old.shards] != [task.name for task in new.tasks]:
        return "it has other splits or shard counts"
    before, now = ({n: (f.kind, f.names) for n, f in s.items()} for s in (old.schema, new.schema))
    if before != now or not new.has_inputs_of(old):
        return "the source's files or labels have changed"
    return None
