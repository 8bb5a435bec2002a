"""The commit: derived files, then the manifest, then the clean-up. Rejects are judged here.

No manifest is in DEST while files that it names are being replaced. A commit that is cut short
is finished by the next run; one that runs twice, even at once, gives the same dataset.
"""

import itertools
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from gandata._base.console import Tally, columns, counted, decided, pass_on, some
from gandata._base.errors import DatasetError
from gandata._base.parallel import overlapped
from gandata._base.wording import advised, flag, flags
from gandata._format import tfds
from gandata._format.kinds import ImageField
from gandata._format.manifest import (
    MANIFEST,
    SKIPPED,
    WORK,
    Cause,
    Info,
    Manifest,
    Reject,
    find_manifest,
    rows_name,
    skipped_text,
    stored_forms,
)
from gandata._format.rows import has_unsound_rows
from gandata._storage.location import Location
from gandata._write import destination, growth, verdicts
from gandata._write.job import Job, Outline, read_outline, taken_over
from gandata._write.receipts import Receipt

_ATTEMPTS = 10
_MOST_LISTED = 50


def list_rejects(rejects: Sequence[Reject], dest: Location) -> str:
    """A long list goes to a file, and only its start to the terminal."""
    text = columns([(reject.key, str(reject.reason)) for reject in rejects[:_MOST_LISTED]])
    if len(rejects) <= _MOST_LISTED:
        return text
    (file := dest / WORK / "problems.jsonl").write(skipped_text(rejects), via=dest / WORK)
    return f"{text}\n  and {len(rejects) - _MOST_LISTED:,} more. All are listed in {file}"


def remedies(bad: Sequence[Reject], mend: str, would_leave_any: bool) -> str:
    advice = advised(sorted({reject.advice for reject in bad if reject.advice})[:4])
    skip = flags(on_error="skip") if would_leave_any else ""
    ways = [mend, *(f"add {options}" for options in (advice, skip) if options)]
    return f"{', or '.join(ways)}, and run again."


def _judge(
    dest: Location, outline: Outline, receipts: Sequence[Receipt]
) -> tuple[Manifest, list[Reject]]:
    """The manifest that these shards make and all that was left out, or why they make none."""
    by_name = {receipt.shard.name: receipt for receipt in receipts}
    ordered = [by_name[task.name] for task in outline.tasks]
    rejects = sorted((r for receipt in ordered for r in receipt.rejects), key=lambda r: r.row)
    total = sum(receipt.shard.count + receipt.shard.skipped for receipt in ordered)
    bad = [reject for reject in rejects if reject.cause is Cause.BAD]
    if bad and not outline.skip_errors:
        fields = sorted({reject.field for reject in bad})
        problem = f"{counted(total, 'image')} could not be read"
        if any(fields) or "image" not in outline.gate.schema:
            faulty = some([name or "image" for name in fields]) if any(fields) else "a field"
            problem = f"{counted(total, 'example')} had a missing or bad value for {faulty}"
        fix = remedies(bad, "Fix or remove them", would_leave_any=len(rejects) < total)
        listed = list_rejects(bad, dest)
        raise DatasetError(f"{len(bad):,} of {problem}:\n{listed}\n{fix} Finished shards are kept.")
    pictures = stored_forms([receipt.shard for receipt in ordered])
    if len(rejects) == total:
        listed = list_rejects(rejects[:5], dest)
        fix = f"\n{remedies(bad, 'Fix them', would_leave_any=False)}" if bad else ""
        raise DatasetError(f"No image is left to convert. For example:\n{listed}{fix}")
    if any(encoding == "raw" and None in shape for shape, encoding in pictures.values()):
        sizes = {size: f"{key} ({size})" for r in ordered for size, key in r.sizes.items()}
        raise DatasetError(
            f"{flags(encoding='raw')} needs images of one size, and these differ: "
            f"{', '.join(list(sizes.values())[:2])}. "
            f"Add {flag('size')} with a fit other than shrink, or choose another encoding."
        )
    by_split = itertools.groupby(outline.tasks, lambda task: task.split)
    splits = {name: tuple(by_name[task.name].shard for task in tasks) for name, tasks in by_split}
    rejects = sorted(rejects + outline.rejects, key=lambda reject: reject.row)
    planned = outline.gate.schema
    schema = {name: planned[name] for name in ("image", "label") if name in planned} | planned
    for name, (shape, encoding) in pictures.items():
        schema[name] = replace(cast(ImageField, schema[name]), shape=shape, encoding=encoding)
    made = outline.origin, outline.renderer
    return Manifest(schema, outline.options, splits, len(rejects), *made), rejects


def commit(job: Job, receipts: Sequence[Receipt]) -> Info:
    if (outline := read_outline(job)) is None:  # an earlier attempt got as far as the clean-up
        finished, written = find_manifest(job.dest), {r.shard.name: r.shard for r in receipts}
        if finished is None or not all(written.get(s.name) == s for s in finished.shards):
            raise DatasetError(f"Nothing was committed: another run has taken over {job.dest}.")
        return finished.info()
    manifest, rejects = _judge(job.dest, outline, receipts)
    notes, total = Tally(), sum(receipt.shard.count for receipt in receipts)
    for receipt in receipts:
        notes.merge(dict(receipt.notes))
    if not outline.origin:  # derive has none of the options that would settle a note
        verdicts.judge(notes, total, outline.gate.settings, verdicts.OF_A_DATASET)
    old = find_manifest(job.dest) if outline.refusal else None
    if old and old.info() != manifest.info():
        raise destination.taken(job.dest, outline.refusal)
    grown = growth.of_dataset(outline, manifest, notes)
    for remaining in reversed(range(_ATTEMPTS)):
        try:
            _publish(job, manifest, rejects)
            break
        except (FileNotFoundError, FileExistsError):  # a concurrent retry moved a file first
            _check_not_taken_over(job, manifest)
            if not remaining:
                raise
            time.sleep(0.1)
    job.work.delete_folder()
    pass_on(outline.said)  # last, so that a warning that is made an error costs no work
    verdicts.tell(notes, outline.gate.settings, outline.noun)
    if grown:
        decided(grown)
    return manifest.info()


def _check_not_taken_over(job: Job, manifest: Manifest) -> None:
    if not job.outline_file.stamp() and find_manifest(job.dest) != manifest:
        raise taken_over(job, "The commit")


def _publish(job: Job, manifest: Manifest, rejects: list[Reject]) -> None:
    dest, work = job.dest, job.work
    # A manifest that says the same stays, with any fields that a later release put in it.
    is_new = find_manifest(dest) != manifest
    derived = tfds.derived_files(manifest) | ({SKIPPED: skipped_text(rejects)} if rejects else {})
    destination.claim(dest, derived)
    # All that takes space is written first: a full disk must not cost the old dataset.
    moves = [
        (work.stage(data), dest / name)
        for name, data in derived.items()
        if (dest / name).read_if_there() != data
    ]
    staged_manifest = work.stage(manifest.to_bytes()) if is_new else None
    waiting = {work / name for name, _ in work.listing()}
    stale, outdated = destination.owned(dest) - destination.files_of(manifest), []
    for shard in manifest.shards:
        sources, targets = job.waiting_files(shard.inputs), job.final_files(shard.name)
        moves += [move for move in zip(sources, targets, strict=True) if move[0] in waiting]
        outdated += [shard] if sources.records in waiting and sources.rows not in waiting else []
    unsound = overlapped(partial(has_unsound_rows, dest), outdated)
    old_rows = [dest / rows_name(shard.name) for shard in itertools.compress(outdated, unsound)]

    if is_new and find_manifest(dest) != manifest:  # a concurrent retry may have finished by now
        _check_not_taken_over(job, manifest)
        (dest / MANIFEST).delete()
        dest.sync_folder()
    list(overlapped(Location.delete, old_rows))
    list(overlapped(lambda move: Location.move(*move), moves))
    list(overlapped(Location.delete, (dest / name for name in stale)))
    sizes = overlapped(Location.size, (dest / shard.name for shard in manifest.shards))
    for shard, size in zip(manifest.shards, sizes, strict=True):
        if size != shard.bytes:
            raise DatasetError(
                f"{dest / shard.name} changed before the commit. Run the same command again."
            )
    if staged_manifest:
        destination.narrow_kept_files(dest, destination.files_of(manifest))
        dest.sync_folder()
        staged_manifest.move(dest / MANIFEST)
