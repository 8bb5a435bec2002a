"""Receipts. One is issued after its shard is whole, and is never trusted without that shard."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from gandata._format.manifest import Reject, Shard
from gandata._images.notes import Note
from gandata._storage.location import Location
from gandata._write.job import Job, Task


@dataclass(frozen=True)
class Derived:
    """How `derive` made a shard."""

    options: dict[str, Any]
    fields: dict[str, dict[str, Any]]  # the function's, as `field_to_json` describes them
    seen: dict[str, list[Any]] = field(default_factory=dict)  # classes and tags that have no ids
    overwrites: bool = False


@dataclass(frozen=True)
class Receipt:
    """A whole shard, and what was left out of it."""

    shard: Shard
    rejects: list[Reject] = field(default_factory=list)
    sizes: dict[str, str] = field(default_factory=dict)  # a key for each of up to two image sizes
    # The items of a `Tally` of keys, by note and field.
    notes: list[tuple[tuple[Note, str], tuple[int, list[str]]]] = field(default_factory=list)
    derived: Derived | None = None


def issue_receipt(job: Job, receipt: Receipt) -> Receipt:
    text = json.dumps(msgspec.to_builtins(receipt))  # msgspec's own JSON refuses lone surrogates
    job.receipt_file(receipt.shard.inputs).write(text.encode(), via=job.work)
    return receipt


def read_receipt(file: Location) -> Receipt | None:
    with suppress(ValueError):
        return msgspec.convert(json.loads(file.read_if_there() or b""), Receipt)
    return None


def receipt_files(job: Job) -> list[Location]:
    """Those of all unfinished runs."""
    return [
        job.work / name for name, _ in job.work.listing() if re.fullmatch(r"\w{64}\.json", name)
    ]


def with_receipts(job: Job, tasks: list[Task]) -> list[Task]:
    found = set(receipt_files(job))
    return [task for task in tasks if job.receipt_file(task.inputs) in found]
