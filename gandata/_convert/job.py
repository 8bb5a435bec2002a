"""What the steps tell each other, and the work folder where they leave it.

DEST/.gandata-work/
  owned.json          every file in DEST that gandata made, and so may replace or remove
  rendering           the size and encoding that the last run asked for
  problems.jsonl      every bad example, where there were too many to print
  scratch/            the launcher's temporary files, while it plans
  plan/<id>.outline   the job's outline; gone once the job is committed or superseded
  plan/<id>.*spool    examples that wait to be written
  plan/<id>.*.index   where in a spool the examples of a shard, or of a range of hashes, are
  <id>.outcome        what a job that its workers plan has to tell its launcher
  <inputs>.json       a shard's receipt
  <inputs>.tfrecord   a shard, with its .idx, .labels and .rows, that waits to replace an old one
"""

import json
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from gandata._base.console import Tally
from gandata._base.errors import DatasetError, UsageError
from gandata._base.parallel import overlapped
from gandata._convert.render.gate import Gate
from gandata._format.manifest import WORK, Cause, Info, Manifest, Origin, Reject, Shard, shard_files
from gandata._storage.location import Location

LAST_HASH = 2**64 - 1


class Task(NamedTuple):
    """One shard to write: all that Beam's job graph holds about it."""

    name: str
    split: str
    indexes: tuple[str, ...]  # the plan files that list its examples
    inputs: str = ""
    count: int = 0  # type: ignore[assignment]
    hashes: tuple[int, int] = (0, LAST_HASH)  # the first and last place hash that it takes
    limit: int = LAST_HASH  # the highest limit hash that it takes


@dataclass(frozen=True)
class Job:
    """What every step needs. It is pickled into the job graph, so it holds no long list."""

    id: str
    dest: Location
    root: Location  # what the examples' files are relative to
    replaces: bool = False  # a finished dataset is in DEST, and stays whole until the commit
    rewrites: bool = False  # no shard is kept, since the source may differ in unseen ways

    @property
    def work(self) -> Location:
        return self.dest / WORK

    @property
    def outline_file(self) -> Location:
        return self.plan_file("outline")

    @property
    def outcome_file(self) -> Location:
        return self.work / f"{self.id}.outcome"

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Runners wrap an error beyond use, so the launcher gets it through a file."""
        try:
            yield
        except (DatasetError, UsageError) as error:
            self.report(error=Exception.__str__(error), is_usage=isinstance(error, UsageError))
            raise

    def report(self, **outcome: Any) -> None:
        self.outcome_file.write(json.dumps(outcome).encode(), via=self.work)

    def plan_file(self, name: str) -> Location:
        return self.work / f"plan/{self.id}.{name}"

    def drop_plan(self) -> None:
        """Only this job's, since a later run may have put its own in the same folder."""
        own = [name for name, _ in (self.work / "plan").listing() if name.startswith(self.id)]
        list(overlapped(Location.delete, (self.work / "plan" / name for name in own)))
        with suppress(OSError):
            os.rmdir((self.work / "plan").path)

    def receipt_file(self, inputs: str) -> Location:
        return self.work / f"{inputs}.json"

    def final_files(self, name: str) -> list[Location]:
        """A shard, its index, its labels and its rows."""
        return [self.dest / file for file in shard_files(name)]

    def waiting_files(self, inputs: str) -> list[Location]:
        """The same four, while they wait for the commit."""
        return [
            self.work / f"{inputs}.tfrecord{ending}" for ending in ("", ".idx", ".labels", ".rows")
        ]


class Stages(NamedTuple):
    """A job that its workers plan, as plain functions. Each also gets the `arguments`."""

    job: Job
    arguments: tuple[Any, ...]
    plan: Callable[..., list[Any]]  # gives each shard's work
    write: Callable[..., Any]  # takes that work
    commit: Callable[..., Info]  # takes the list of what `write` gave


def _rejects(rows: list[Any]) -> list[Reject]:
    return [Reject(key, why, split, Cause(cause), *more) for key, why, split, cause, *more in rows]


@dataclass(frozen=True)
class Outline:
    """The dataset to be, as far as it is known before any shard is written."""

    tasks: list[Task]
    gate: Gate  # in whose schema the pictures' shapes and encodings are still to be found
    recipe: dict[str, Any]
    made_of: dict[str, Any]  # what a shard's `inputs` digests, besides its examples
    rejects: list[Reject]
    skip_errors: bool
    may_differ: bool = True  # from a finished dataset in DEST
    said: Tally = field(default_factory=Tally)  # the workers' warnings, for the commit to repeat
    origin: Origin | None = None

    @property
    def total(self) -> int:
        return sum(task.count for task in self.tasks)

    @property
    def noun(self) -> str:
        return "image" if "image" in self.gate.schema else "example"

    def has_inputs_of(self, manifest: Manifest) -> bool:
        return [task.inputs for task in self.tasks] == [shard.inputs for shard in manifest.shards]


def write_outline(job: Job, outline: Outline) -> None:
    job.outline_file.write(pickle.dumps(outline), via=job.work)


def read_outline(job: Job) -> Outline | None:
    data = job.outline_file.read_if_there()
    return None if data is None else pickle.loads(data)


@lru_cache(maxsize=1)
def outline_of(job: Job) -> Outline:
    """Each worker reads it once, since its lists of classes can be long."""
    if (outline := read_outline(job)) is None:
        raise taken_over(job, "The job")
    return outline


def taken_over(job: Job, what: str) -> DatasetError:
    return DatasetError(f"{what} was dropped: another run has taken over {job.dest}.")


@contextmanager
def noticing_takeover(job: Job, what: str) -> Iterator[None]:
    """An object store has no lock. A later run removes this one's files from the work folder."""
    try:
        yield
    except FileNotFoundError as error:
        if str(error.filename).startswith(job.work.path) and not job.outline_file.stamp():
            raise taken_over(job, what) from None
        raise


@dataclass(frozen=True)
class Receipt:
    """A whole shard, and what was left out of it."""

    shard: Shard
    rejects: list[Reject]
    sizes: dict[str, str]  # a key for each of up to two image sizes, to name in an error
    notes: dict[str, Any] = field(default_factory=dict)  # a `Tally` of keys, by warning
    derived: dict[str, Any] = field(default_factory=dict)  # how `derive` made it, and its fields


def issue_receipt(job: Job, receipt: Receipt) -> Receipt:
    shard = receipt.shard
    more = receipt.sizes, receipt.notes, receipt.derived
    text = json.dumps([shard.name, shard.to_json(), receipt.rejects, *more])
    job.receipt_file(shard.inputs).write(text.encode(), via=job.work)
    return receipt


def read_receipt(job: Job, task: Task) -> Receipt | None:
    text = job.receipt_file(task.inputs).read_if_there() or b""
    with suppress(ValueError, KeyError, TypeError):
        name, shard, rejects, *more = json.loads(text)
        return Receipt(Shard.from_json(name, shard), _rejects(rejects), *map(dict, more))
    return None


def with_receipts(job: Job, tasks: list[Task]) -> list[Task]:
    found = {job.work / name for name, _ in job.work.listing()}
    return [task for task in tasks if job.receipt_file(task.inputs) in found]
