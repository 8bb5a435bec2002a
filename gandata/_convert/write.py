"""Writing one shard. It may run any number of times, even at once, with the same result."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, cast

import numpy as np

from gandata._convert import chunks
from gandata._convert.chunks import Encoded
from gandata._convert.job import Job, Outline, Receipt, Task, read_receipt
from gandata._convert.renderer import Form, Notes
from gandata._convert.spool import read_plan
from gandata._errors import DatasetError
from gandata._format import records, shards
from gandata._format.kinds import Field
from gandata._format.manifest import (
    Reject,
    Shard,
    find_manifest,
    index_name,
    labels_name,
    read_skipped,
)
from gandata._format.pixels import common_forms
from gandata._format.schema import Example, Missing
from gandata._parallel import overlapped
from gandata._storage.location import Location

Encoder = Callable[[list[Example]], Encoded]
Mapper = Callable[[Encoder, Iterable[list[Example]]], Iterator[Encoded]]
Planned = Callable[[Job, Task], Iterator[Example]]


def write_shard(
    job: Job,
    task: Task,
    mapper: Mapper = map,
    advance: Callable[[int], None] = lambda _: None,
    read: Planned = read_plan,
) -> Receipt:
    """Write a shard, unless a whole one from the same inputs is there already."""
    if not job.rewrites and (receipt := _reuse(job, task, mapper, read)):
        advance(task.count)
        return receipt
    digest, lengths, labels, rejects = hashlib.sha256(), [], [], []
    forms: dict[Form, str] = {}
    notes = Notes()
    attempt = job.work.temporary()
    with attempt.create() as file:
        for encoded in _encode(job, read(job, task), mapper):
            file.write(encoded.data)
            digest.update(encoded.data)
            lengths += encoded.lengths
            notes.merge(encoded.notes)
            labels += encoded.labels
            rejects += encoded.rejects
            forms = encoded.forms | forms
            advance(len(encoded.lengths) + len(encoded.rejects))
        if len(lengths) + len(rejects) != task.count or not job.outline_file.stamp():
            raise DatasetError(f"{task.name} was dropped: another run has taken over {job.dest}.")
    pictures = common_forms(forms)
    shape, encoding = pictures.pop("image", (None, None))
    shard = Shard(
        task.name,
        len(lengths),
        sum(lengths),
        digest.hexdigest(),
        task.inputs,
        shape,
        encoding,
        len(rejects),
        pictures,
    )
    seen = {f"{s[1]}x{s[0]}": key for (name, s, _), key in forms.items() if name == "image"}
    sizes = dict(itertools.islice(seen.items(), 2))
    final, waiting = _places(job, task)
    path, index = waiting if job.replaces else final
    attempt.move(path)
    if (text := records.index_text(lengths)) != final[1].read_if_there():
        index.write(text, via=job.work)
    if labels and not np.array_equal(cast(Any, shards.read_labels(job.dest, shard)), labels):
        name = path + ".labels" if job.replaces else job.dest / labels_name(task.name)
        name.write(shards.label_file(shard, labels), via=job.work)
    return _issue(job, Receipt(shard, rejects, sizes, notes))


def _encode(job: Job, examples: Iterable[Example], mapper: Mapper) -> Iterator[Encoded]:
    if job.named:
        fields = {name: outline_of(job).schema.get(name) for name in job.named}
        examples = map(partial(_numbered, fields), examples)
    if job.root.is_remote:
        examples = overlapped(partial(chunks.fetched, job.root), examples)
    encode = partial(chunks.encode_chunk, job.root, job.renderer)
    return mapper(encode, chunks.chunked(examples, job.renderer.image))


@lru_cache(maxsize=1)
def outline_of(job: Job) -> Outline:
    return Outline.from_bytes(job.outline_file.read())


def _numbered(fields: Mapping[str, Field | None], example: Example) -> Example:
    for name, field in fields.items():
        if type(value := example.fields.pop(name)) is Missing:
            example.fields[name] = value
        elif field:  # a label without any class is not stored
            example.fields[name] = field.encode(value)
    return example


def _places(job: Job, task: Task) -> list[tuple[Location, Location]]:
    """A shard and its index: under their final names, and waiting for the commit."""
    waiting = job.waiting_file(task.inputs)
    return [(job.dest / task.name, job.dest / index_name(task.name)), (waiting, waiting + ".idx")]


def _mend_labels(job: Job, shard: Shard) -> None:
    labels = []
    with suppress(KeyError, TypeError):  # the file is left from a dataset that had classes
        labels = shards.scan_labels(job.dest / shard.name, shard).tolist()
    (job.dest / labels_name(shard.name)).write(shards.label_file(shard, labels), via=job.work)


def _issue(job: Job, receipt: Receipt) -> Receipt:
    job.receipt_file(receipt.shard.inputs).write(receipt.to_text().encode(), via=job.work)
    return receipt


def _reuse(job: Job, task: Task, mapper: Mapper, read: Planned) -> Receipt | None:
    """A receipt is trusted only as far as the bytes on disk bear it out."""
    if issued := read_receipt(job, task):
        shard, left_out = issued.shard, {reject.key for reject in issued.rejects}
    elif job.replaces and task.inputs in (finished := _finished(job)):
        shard, left_out = finished[task.inputs]
    else:
        return None
    rejects: list[Reject] = []
    if shard.skipped:  # a file can be mended without a change to its size, time or CRC
        again = (e for e in read(job, task) if e.key in left_out)
        rejects = [r for encoded in _encode(job, again, mapper) for r in encoded.rejects]
    for path, index in reversed(_places(job, task)):
        with suppress(shards.DamagedFile):
            expected = shards.check_shard(path, shard)
            if len(rejects) == shard.skipped:
                if index.read_if_there() != expected:
                    index.write(expected, via=job.work)
                if path != job.waiting_file(task.inputs) and shards.has_unsound_labels(
                    job.dest, shard
                ):
                    _mend_labels(job, shard)
                return issued or _issue(job, Receipt(shard, rejects, {}))
        if path == job.waiting_file(task.inputs):
            path.delete()
    return None


@lru_cache(maxsize=1)
def _finished(job: Job) -> dict[str, tuple[Shard, set[str]]]:
    """The finished dataset's shards by their inputs, each with the keys that it left out."""
    manifest = find_manifest(job.dest)
    left_out = {reject.key for reject in read_skipped(job.dest)}
    return {shard.inputs: (shard, left_out) for shard in manifest.shards} if manifest else {}
