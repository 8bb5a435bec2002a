"""Writing one shard. It may run any number of times, even at once, with the same result."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, cast

import numpy as np

from gandata._base.console import Tally
from gandata._format import records, shards
from gandata._format.manifest import Reject, Shard
from gandata._format.pixels import common_forms
from gandata._format.rows import CHECKSUMS, rows_file
from gandata._write.chunks import (
    Chunk,
    Encoded,
    Form,
    chunks_of,
    encode_chunk,
    examples_of,
    with_far_files,
)
from gandata._write.job import Job, Task, noticing_takeover, taken_over
from gandata._write.receipts import Receipt, issue_receipt
from gandata._write.reuse import policy
from gandata._write.reuse.earlier import Earlier, keep_shard
from gandata._write.reuse.pictures import with_copies

Encoder = Callable[[Chunk], Encoded]
Mapper = Callable[[Encoder, Iterable[Chunk]], Iterator[Encoded]]


def write_shard(
    job: Job, task: Task, mapper: Mapper = map, advance: Callable[[int], None] = lambda _: None
) -> Receipt:
    """Write a shard, unless a whole one from the same inputs is there already."""
    with noticing_takeover(job, task.name):
        earlier = policy.converted_shard(job, task)
        if earlier and (kept := keep_shard(job, earlier, _still_bad(job, task, earlier, mapper))):
            advance(task.count)
            return kept
        chunks: Iterator[Chunk] = chunks_of(job, task)
        if shards_before := policy.converted_rows(job):
            chunks = with_copies(job, map(partial(examples_of, job), chunks), shards_before)
        encoded = mapper(partial(encode_chunk, job), with_far_files(job, chunks))
        return issue_receipt(job, store_shard(job, task, encoded, advance))


def _still_bad(job: Job, task: Task, earlier: Earlier, mapper: Mapper) -> list[Reject]:
    """A shard's skipped examples are tried again, since a dataset does not record their causes."""
    if not earlier.shard.skipped:
        return []
    before = {r.key: r for r in earlier.receipt.rejects if r.split == task.split}
    planned = map(partial(examples_of, job), chunks_of(job, task))
    again = list(filter(None, ([p for p in chunk if p.example.key in before] for chunk in planned)))
    encoded = mapper(partial(encode_chunk, job), with_far_files(job, iter(again)))
    found = {r.key: r for chunk in encoded for r in chunk.rejects}
    if policy.keeps_skipped(job, earlier):
        return [found.get(key) or before[key] for chunk in again for (key, _, _), _ in chunk]
    return list(found.values())


def store_shard(
    job: Job, task: Task, chunks: Iterable[Encoded], advance: Callable[[int], None] = lambda _: None
) -> Receipt:
    """Write the records and the files beside them. The receipt is still to be issued."""
    digest, lengths, labels, rejects = hashlib.sha256(), [], [], []
    forms: dict[Form, str] = {}
    notes, defaults, facts = Tally(), Counter[str](), []
    checksums, attempt = bytearray(), job.work.temporary()
    with attempt.create() as file:
        for encoded in chunks:
            file.write(encoded.data)
            digest.update(encoded.data)
            lengths += encoded.lengths
            for end in itertools.accumulate(encoded.lengths):
                checksums += encoded.data[end - records.FOOTER : end]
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
    columns |= {CHECKSUMS: np.frombuffer(checksums, "<u4")} if checksums else {}
    if columns and (described := rows_file(shard, columns)) != final.rows.read_optional():
        rows.write(described, via=job.work)
    elif job.replaces or not columns:
        rows.delete()
    attempt.move(path)
    if (text := records.index_text(lengths)) != final.offsets.read_if_there():
        index.write(text, via=job.work)
    if labels and not np.array_equal(cast(Any, shards.read_labels(job.dest, shard)), labels):
        label_file.write(shards.label_file(shard, labels), via=job.work)
    return Receipt(shard, rejects, sizes, list(notes.items()))


def _columns(facts: list[dict[str, tuple[int, ...]]], shard: Shard) -> dict[str, Any]:
    """A row gets zeros for what it lacks. Sides that the manifest gives are left out."""
    blanks = {name: (0,) * len(value) for row in facts for name, value in row.items()}
    if shard.shape and None not in shard.shape:
        blanks.pop("shape/image", None)
    is_whole = len(facts) == shard.count
    return {n: [row.get(n, blank) for row in facts] for n, blank in blanks.items() if is_whole}
