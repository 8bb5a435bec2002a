"""Writing one shard. It may run any number of times, even at once, with the same result."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, cast

import numpy as np

from gandata._base.console import Tally
from gandata._base.parallel import overlapped
from gandata._convert.job import (
    Job,
    Receipt,
    Task,
    issue_receipt,
    noticing_takeover,
    outline_of,
    read_receipt,
    taken_over,
)
from gandata._convert.plan.entries import planned_examples
from gandata._convert.render.chunks import Encoded, Form, chunked, encode_chunk
from gandata._convert.render.gate import with_contents
from gandata._format import records, shards
from gandata._format.manifest import Reject, Shard, find_manifest, read_skipped
from gandata._format.pixels import common_forms
from gandata._format.rows import parse_rows, rows_file
from gandata._format.schema import Example

Encoder = Callable[[list[Example]], Encoded]
Mapper = Callable[[Encoder, Iterable[list[Example]]], Iterator[Encoded]]


def write_shard(
    job: Job, task: Task, mapper: Mapper = map, advance: Callable[[int], None] = lambda _: None
) -> Receipt:
    """Write a shard, unless a whole one from the same inputs is there already."""
    with noticing_takeover(job, task.name):
        if not job.rewrites and (receipt := _reuse(job, task, mapper)):
            advance(task.count)
            return receipt
        chunks = _encode(job, planned_examples(job, task), mapper)
        return issue_receipt(job, store_shard(job, task, chunks, advance))


def store_shard(
    job: Job, task: Task, chunks: Iterable[Encoded], advance: Callable[[int], None] = lambda _: None
) -> Receipt:
    """Write the records and the files beside them. The receipt is still to be issued."""
    digest, lengths, labels, rejects = hashlib.sha256(), [], [], []
    forms: dict[Form, str] = {}
    notes, defaults, facts = Tally(), Counter[str](), []
    attempt = job.work.temporary()
    with attempt.create() as file:
        for encoded in chunks:
            file.write(encoded.data)
            digest.update(encoded.data)
            lengths += encoded.lengths
            notes.merge(encoded.notes)
            defaults += encoded.defaults
            labels += encoded.labels
            facts += encoded.facts
            rejects += encoded.rejects
            forms = encoded.forms | forms
            advance(len(encoded.lengths) + len(encoded.rejects))
        if len(lengths) + len(rejects) != task.count or not job.outline_file.stamp():
            raise taken_over(job, task.name)
    pictures = common_forms(forms)
    shape, encoding = pictures.pop("image", (None, None))
    measures = len(lengths), sum(lengths), digest.hexdigest()
    counts = dict(sorted(defaults.items()))
    shard = Shard(
        task.name, *measures, task.inputs, shape, encoding, len(rejects), pictures, counts
    )
    seen = {f"{s[1]}x{s[0]}": key for (name, s, _), key in forms.items() if name == "image"}
    sizes = dict(itertools.islice(seen.items(), 2))
    final = job.final_files(task.name)
    path, index, label_file, rows = job.waiting_files(task.inputs) if job.replaces else final
    columns = _columns(facts, shard)
    if columns and (described := rows_file(shard, columns)) != final[3].read_optional():
        rows.write(described, via=job.work)
    elif job.replaces or not columns:
        rows.delete()
    attempt.move(path)
    if (text := records.index_text(lengths)) != final[1].read_if_there():
        index.write(text, via=job.work)
    if labels and not np.array_equal(cast(Any, shards.read_labels(job.dest, shard)), labels):
        label_file.write(shards.label_file(shard, labels), via=job.work)
    return Receipt(shard, rejects, sizes, notes)


def _columns(facts: list[dict[str, tuple[int, ...]]], shard: Shard) -> dict[str, Any]:
    """A row gets zeros for what it lacks. Sides that the manifest gives are left out."""
    blanks = {name: (0,) * len(value) for row in facts for name, value in row.items()}
    if shard.shape and None not in shard.shape:
        blanks.pop("shape/image", None)
    is_whole = len(facts) == shard.count
    return {n: [row.get(n, blank) for row in facts] for n, blank in blanks.items() if is_whole}


def _encode(job: Job, examples: Iterable[Example], mapper: Mapper) -> Iterator[Encoded]:
    if job.root.is_remote:
        examples = overlapped(partial(with_contents, job.root), examples)
    return mapper(partial(encode_chunk, job), chunked(examples, outline_of(job).gate.rendering))


def _mend_labels(job: Job, shard: Shard) -> None:
    (path, _, label_file, _), labels = job.final_files(shard.name), []
    with suppress(KeyError, TypeError):  # the file is left from a dataset that had classes
        labels = shards.scan_labels(path, shard).tolist()
    label_file.write(shards.label_file(shard, labels), via=job.work)


def _reuse(job: Job, task: Task, mapper: Mapper) -> Receipt | None:
    """Reuse the shard only if its checksum matches the receipt."""
    if issued := read_receipt(job, task):
        shard, left_out = issued.shard, {reject.key for reject in issued.rejects}
    elif job.replaces and task.inputs in (finished := _finished(job)):
        shard, left_out = finished[task.inputs]
    else:
        return None
    rejects: list[Reject] = []
    if shard.skipped:  # a file can be mended without a change to its size, time or CRC
        again = (e for e in planned_examples(job, task) if e.key in left_out)
        rejects = [r for encoded in _encode(job, again, mapper) for r in encoded.rejects]
    waiting, final = job.waiting_files(task.inputs), job.final_files(task.name)
    for (path, index, *_), is_waiting in ((waiting, True), (final, False)):
        with suppress(shards.DamagedFile):
            expected = shards.check_shard(path, shard, {})
            described = waiting[3].read_optional() or (
                None if is_waiting else final[3].read_optional()
            )
            if len(rejects) == shard.skipped and (
                described is None or parse_rows(described, shard)
            ):
                if index.read_if_there() != expected:
                    index.write(expected, via=job.work)
                if not is_waiting and shards.has_unsound_labels(job.dest, shard):
                    _mend_labels(job, shard)
                return issued or issue_receipt(job, Receipt(shard, rejects, {}))
        if is_waiting:
            path.delete()
    return None


@lru_cache(maxsize=1)
def _finished(job: Job) -> dict[str, tuple[Shard, set[str]]]:
    """The finished dataset's shards by their inputs, each with the keys that it left out."""
    manifest = find_manifest(job.dest)
    left_out = {reject.key for reject in read_skipped(job.dest)}
    return {shard.inputs: (shard, left_out) for shard in manifest.shards} if manifest else {}
