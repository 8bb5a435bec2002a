"""Running a conversion from start to end. Success is the manifest, whatever the runner says."""

import itertools
import json
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import IO, Any, NamedTuple

from gandata._base.console import byte_size, counted, progress, say
from gandata._base.errors import DatasetError, UsageError, whole_number
from gandata._base.parallel import overlapped
from gandata._base.pool import usable_cores
from gandata._convert import destination
from gandata._convert.beam import runners
from gandata._convert.commit import judge
from gandata._convert.job import Job, read_receipt, with_receipts
from gandata._convert.plan import choices
from gandata._convert.plan.planner import Plan
from gandata._convert.prepare import Remote, prepare
from gandata._convert.render.pool import Local
from gandata._format.manifest import WORK, Manifest, find_manifest
from gandata._sources.options import Options
from gandata._storage.local import Stamp
from gandata._storage.location import Location, PathLike

Run = Callable[[Local | None], None]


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
        runner = in_beam(runners.choose, runners.plain_options(beam_options), folder)
        folder = replace(folder, settings=runner.settings)
    with destination.reserved(folder):
        work = prepare(source, folder, options, runner.name, True)
        run = partial(in_beam, runners.run, runner, work)
        _announce(work)
        may_repeat = not options.overwrite if isinstance(work, Remote) else work.repeats
        old = find_manifest(folder) if may_repeat else None
        if runner.only_builds:
            run(None)
            return Outcome(work, None)
        before = _files(folder) if old else set()
        try:
            if isinstance(work, Remote):
                manifest = _finish_remote(work.job.job, run)
            else:
                manifest = _finish(work, run, workers if runner.name == "local" else None)
        except KeyboardInterrupt:
            say("Interrupted." if runner.name == "dataflow" else f"Interrupted. {runners.RESUME}")
            raise
        if manifest != old:
            return Outcome(work, manifest)
        return Outcome(work, manifest, sorted(name for name, _ in _files(folder) - before))


def _announce(work: Plan | Remote) -> None:
    if isinstance(work, Remote):
        size = f": {byte_size(work.reading.size)}" if work.reading.parts else ","
        say(f"Found {work.kind}{size} for the workers to read")
        return
    say(f"Found {work.kind}: {counted(work.outline.total, work.outline.noun)}")
    if done := len(with_receipts(work.job, work.outline.tasks)):
        shards = counted(len(work.outline.tasks), "shard")
        say(f"Resuming: an earlier run wrote {done:,} of {shards}.")


def _finish_remote(job: Job, run: Run) -> Manifest:
    def spools() -> int:
        return sum(name.endswith(".index") for name, _ in (job.work / "plan").listing())

    return run_to_outcome(job, run, "Regrouping", None, spools, "files")


def run_to_outcome(
    job: Job, run: Run, verb: str, total: int | None, count: Callable[[], int], unit: str
) -> Manifest:
    """Only the workers know the shards, so their outcome file says how the job has ended."""
    with _following(verb, total, count, seconds=2, unit=unit):
        failure = _attempt(run, None)
    outcome = json.loads(job.outcome_file.read_if_there() or b"{}")
    if "notes" in outcome and (manifest := find_manifest(job.dest)):
        for note in outcome["notes"]:
            say(note)
        job.work.delete_folder()
        return manifest
    job.outcome_file.delete()
    if "error" in outcome:
        raise (UsageError if outcome["is_usage"] else DatasetError)(outcome["error"])
    raise failure


def _finish(planned: Plan, run: Run, workers: int | None) -> Manifest:
    """The job has failed if there is no manifest after it, and only then."""
    job, outline = planned.job, planned.outline
    verb = "Checking" if planned.repeats else "Writing"
    following = partial(_following, verb, outline.total, unit=f"{outline.noun}s")
    if workers:
        copies_only = choices.copies_only(outline.gate, planned.census)
        with tempfile.NamedTemporaryFile("r") as tally, following(_sum_of(tally), seconds=0.1):
            failure = _attempt(run, Local(workers, copies_only, tally.name))
    else:  # a cluster is followed by its receipts, since not every runner has metrics
        with following(lambda: sum(t.count for t in with_receipts(job, outline.tasks)), seconds=2):
            failure = _attempt(run, None)
    manifest = find_manifest(job.dest)
    # A manifest may be from before this run; then only the clean-up shows that it committed.
    is_old = job.replaces and job.outline_file.stamp()
    if manifest and outline.has_inputs_of(manifest) and not is_old:
        job.work.delete_folder()  # in case the commit's worker died first
        return manifest
    if workers:  # the next run plans again, and these can be as large as the source
        job.drop_plan()
    receipts = list(overlapped(partial(read_receipt, job), outline.tasks))
    if all(receipts):  # judging them again gives the commit's error, without the runner's wrapping
        judge(job.dest, outline, [receipt for receipt in receipts if receipt])
    raise failure


def _attempt(run: Run, local: Local | None) -> Exception:
    """Run the job, and return the error to raise if it turns out to have left no dataset."""
    try:
        run(local)
    except OSError as error:
        error.add_note(runners.RESUME)
        return error
    except (DatasetError, UsageError) as error:
        return error
    return runners.job_failed("the runner gave no reason")


def _sum_of(tally: IO[str]) -> Callable[[], int]:
    sums = itertools.accumulate(sum(map(int, tally.read().split())) for _ in itertools.count())
    return partial(next, sums)


@contextmanager
def _following(
    verb: str, total: int | None, count: Callable[[], int], seconds: float, unit: str = "images"
) -> Iterator[None]:
    """Show the progress that `count` reports, from a thread."""
    done = threading.Event()

    def follow() -> None:
        shown, is_last = 0, False
        while not is_last:
            is_last = done.wait(seconds)
            with suppress(OSError):
                advance(max(0, (now := count()) - shown))
                shown = max(shown, now)

    with progress(verb, total, unit) as advance:
        (thread := threading.Thread(target=follow, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join(1)


def _files(dest: Location) -> set[tuple[str, Stamp]]:
    return {(name, stamp) for name, stamp in dest.listing() if not name.startswith(WORK)}
