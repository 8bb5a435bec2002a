"""Running a conversion from start to end. Success is the manifest, whatever the runner says."""

import itertools
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import IO, Any, NamedTuple

from gandata._base.console import byte_size, counted, following, say
from gandata._base.errors import DatasetError, UsageError, whole_number
from gandata._base.pool import usable_cores
from gandata._beam import runners
from gandata._beam.outcome import RESUME, attempt, committed
from gandata._convert.plan import choices
from gandata._convert.plan.planner import Plan
from gandata._convert.prepare import Remote, prepare
from gandata._format.manifest import WORK, Manifest, find_manifest
from gandata._sources.options import Options
from gandata._storage.local import Stamp
from gandata._storage.location import Location, PathLike
from gandata._write import destination
from gandata._write.job import Job
from gandata._write.pool import Local
from gandata._write.receipts import with_receipts

Run = Callable[..., None]


class Outcome(NamedTuple):
    work: Plan | Remote
    manifest: Manifest | None  # None if the job was only checked or saved
    mended: list[str] | None = None  # if DEST held this very dataset: the files written again


def launch(
    source: Any,
    dest: PathLike,
    options: Options,
    workers: int | None,
    beam_options: Any,
    in_beam: Callable[..., Any],
) -> Outcome:
    """`in_beam` calls a function in the process that has Beam."""
    folder, runner = destination.resolve(source, dest), runners.Runner()
    workers = usable_cores() if workers is None else whole_number("workers", workers)
    if beam_options:
        runner = runners.chosen(beam_options, folder, in_beam)
        folder = replace(folder, settings=runner.settings)
    with destination.reserved(folder), destination.scratch_folder(folder, "mirrors") as mirrors:
        work = prepare(source, folder, options, runner.name, mirrors)
        run = partial(in_beam, runners.run, runner, work.graph)
        _announce(work)
        may_repeat = not options.overwrite if isinstance(work, Remote) else work.repeats
        old = find_manifest(folder) if may_repeat else None
        if runner.only_builds:
            run()
            return Outcome(work, None)
        before = _files(folder) if old else set()
        try:
            if isinstance(work, Remote):
                manifest = _finish_remote(work.graph.job, run)
            else:
                manifest = _finish(work, run, workers if runner.name == "local" else None)
        except KeyboardInterrupt:
            say("Interrupted." if runner.name == "dataflow" else f"Interrupted. {RESUME}")
            raise
        if manifest != old:
            return Outcome(work, manifest)
        return Outcome(work, manifest, sorted(name for name, _ in _files(folder) - before))


def _announce(work: Plan | Remote) -> None:
    if isinstance(work, Remote):
        size = f": {byte_size(work.reading.size)}" if work.reading.size else ","
        say(f"Found {work.kind}{size} for the workers to read")
        return
    say(f"Found {work.kind}: {counted(work.outline.total, work.outline.noun)}")
    if done := len(with_receipts(work.job, work.outline.tasks)):
        shards = counted(len(work.outline.tasks), "shard")
        say(f"Resuming: an earlier run wrote {done:,} of {shards}.")


def _finish_remote(job: Job, run: Run) -> Manifest:
    def files() -> int:
        """The regrouped ranges, and then the shards' receipts."""
        return sum(name.endswith((".index", ".json")) for name, _ in job.work.listing())

    with following("Writing", None, files, seconds=2, unit="files"):
        failure = attempt(run)
    return committed(job, failure)


def _finish(planned: Plan, run: Run, workers: int | None) -> Manifest:
    job, outline = planned.job, planned.outline
    verb = "Checking" if planned.repeats else "Writing"
    showing = partial(following, verb, outline.total, unit=f"{outline.noun}s")
    if workers:
        copies_only = choices.copies_only(outline.gate, planned.census)
        with tempfile.NamedTemporaryFile("r") as tally, showing(_sum_of(tally), seconds=0.1):
            failure = attempt(partial(run, Local(workers, copies_only, tally.name)))
    else:  # a cluster is followed by its receipts, since not every runner has metrics
        with showing(lambda: sum(t.count for t in with_receipts(job, outline.tasks)), seconds=2):
            failure = attempt(run)
    # A manifest may be from before this run; then only the clean-up shows that it committed.
    is_old = job.replaces and job.outline_file.stamp()
    try:
        return committed(job, failure, lambda found: not is_old and outline.describes(found))
    except (DatasetError, UsageError, OSError):
        if workers:  # the next run plans again, and these can be as large as the source
            job.drop_plan()
        raise


def _sum_of(tally: IO[str]) -> Callable[[], int]:
    sums = itertools.accumulate(sum(map(int, tally.read().split())) for _ in itertools.count())
    return partial(next, sums)


def _files(dest: Location) -> set[tuple[str, Stamp]]:
    return {(name, stamp) for name, stamp in dest.listing() if not name.startswith(WORK)}
