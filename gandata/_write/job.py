"""What the steps tell each other, and the work folder where they leave it.

DEST/.gandata-work/
  owned.json          every file in DEST that gandata made, and so may replace or remove
  rendering           the size and encoding that the last run asked for
  problems.jsonl      every bad example, where there were too many to print
  scratch/            the launcher's temporary files, while it plans
  plan/<id>.outline   the job's outline; gone once the job is committed or superseded
  plan/<id>.*spool    examples that wait to be written
  plan/<id>.*.index   where in a spool the examples of a shard, or of a range of hashes, are
  <id>.outcome        what the job has to tell its launcher: its warnings, or its error
  <stem>.json         a shard's receipt
  <stem>.tfrecord     a shard, with its .idx, .labels and .rows, that waits to replace an old one
"""

import hashlib
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from gandata._base.console import Tally
from gandata._base.errors import DatasetError
from gandata._base.parallel import overlapped
from gandata._format.manifest import WORK, Manifest, Origin, Reject, RendererVersion, shard_files
from gandata._storage.location import Location
from gandata._write.gate import Gate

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


class ShardFiles(NamedTuple):
    records: Location
    offsets: Location
    labels: Location
    rows: Location


@dataclass(frozen=True)
class Job:
    """What every step needs. It is pickled into the job graph, so it holds no long list."""

    id: str
    dest: Location
    root: Location  # what the examples' files are relative to
    replaces: bool = False  # a finished dataset is in DEST, and stays whole until the commit
    rewrites: bool = False  # no shard is kept: only that can be meant by overwriting the same
    recipe: str = ""  # a digest of its options and renderer, which keeps other runs' files apart

    @property
    def work(self) -> Location:
        return self.dest / WORK

    @property
    def outline_file(self) -> Location:
        return self.plan_file("outline")

    @property
    def outcome_file(self) -> Location:
        return self.work / f"{self.id}.outcome"

    def plan_file(self, name: str) -> Location:
        return self.work / f"plan/{self.id}.{name}"

    def drop_plan(self) -> None:
        """Remove this job's plan, and not that of a later run in the same folder."""
        names = [name for name, _ in (self.work / "plan").listing() if name.startswith(self.id)]
        list(overlapped(Location.delete, (self.work / "plan" / name for name in names)))
        with suppress(OSError):
            os.rmdir((self.work / "plan").path)

    def stem(self, inputs: str) -> str:
        """What a shard's files in the work folder are named by."""
        return hashlib.sha256(f"{self.recipe}{inputs}".encode()).hexdigest()

    def receipt_file(self, inputs: str) -> Location:
        return self.work / f"{self.stem(inputs)}.json"

    def final_files(self, name: str) -> ShardFiles:
        return ShardFiles(*(self.dest / file for file in shard_files(name)))

    def waiting_files(self, inputs: str) -> ShardFiles:
        """Where they wait for the commit, while an older dataset is in their place."""
        stem, endings = self.stem(inputs), ("", ".idx", ".labels", ".rows")
        return ShardFiles(*(self.work / f"{stem}.tfrecord{ending}" for ending in endings))


@dataclass(frozen=True)
class Outline:
    """The dataset to be, as far as it is known before any shard is written."""

    tasks: list[Task]
    gate: Gate  # in whose schema the pictures' shapes and encodings are still to be found
    options: dict[str, Any]  # as the manifest records them
    renderer: RendererVersion | None = None
    rejects: list[Reject] = field(default_factory=list)
    skip_errors: bool = False
    refusal: str = ""  # if set, the commit says this rather than change the finished dataset
    said: Tally = field(default_factory=Tally)  # the workers' warnings, for the commit to repeat
    mean_source_bytes: dict[str, float] = field(default_factory=dict)  # of each split's examples
    origin: Origin | None = None
    is_rendered_otherwise: bool = False  # another renderer made the dataset that is being checked

    @property
    def total(self) -> int:
        return sum(task.count for task in self.tasks)

    @property
    def noun(self) -> str:
        return "image" if "image" in self.gate.schema else "example"

    def describes(self, manifest: Manifest) -> bool:
        inputs = [task.inputs for task in self.tasks]
        is_alike = (self.options, self.renderer) == (manifest.options, manifest.renderer)
        return is_alike and inputs == [shard.inputs for shard in manifest.shards]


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
