"""From a run of examples to framed records: the unit of work of the local process pool."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from gandata._base.console import Tally
from gandata._base.errors import DatasetError
from gandata._base.parallel import batched, overlapped
from gandata._base.wording import flag
from gandata._format.manifest import Reject
from gandata._format.pixels import Dimensions
from gandata._images.decode import strict_pillow
from gandata._images.errors import BadImage
from gandata._sources.files.mirrors import is_far
from gandata._sources.files.tree import File
from gandata._sources.values import byte_count
from gandata._write.entries import LEAST_WEIGHT, STRETCH_BYTES, Stretch, stretches
from gandata._write.gate import Record, with_contents
from gandata._write.job import Job, Task, outline_of
from gandata._write.reuse.pictures import Planned, facts_of, with_digests

Form = tuple[str, Dimensions, str]  # a picture's name, and its stored shape and encoding
Chunk = Stretch | list[Planned]  # still to be read from the plan, or already read


@dataclass
class Encoded:
    data: bytes | bytearray = field(default_factory=bytearray)
    lengths: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)  # if they are classes
    rejects: list[Reject] = field(default_factory=list)
    notes: Tally = field(default_factory=Tally)
    defaults: Counter[str] = field(default_factory=Counter)
    forms: dict[Form, str] = field(default_factory=dict)  # the first key of each
    facts: list[dict[str, tuple[int, ...]]] = field(default_factory=list)  # for the file of rows

    def add(self, key: str, record: Record, facts: dict[str, tuple[int, ...]]) -> None:
        self.data += record.framed
        self.lengths.append(len(record.framed))
        if record.defaulted:
            self.defaults.update(record.defaulted)
        if isinstance(record.label, int):
            self.labels.append(record.label)
        for name, picture in record.pictures.items():
            self.forms.setdefault((name, picture.shape, picture.encoding), key)
        self.facts.append(facts | {f"shape/{name}": shape for name, shape in record.shapes.items()})


def chunks_of(job: Job, task: Task) -> Iterator[Stretch]:
    return stretches(job, task, _overhead(job))


def _overhead(job: Job) -> int:
    return max(LEAST_WEIGHT, math.prod(outline_of(job).gate.rendering.size or ()))


def examples_of(job: Job, chunk: Chunk) -> list[Planned]:
    return chunk if isinstance(chunk, list) else with_digests(job, chunk)


def with_far_files(job: Job, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """If their files take requests, the chunks with those read, many at a time and well ahead."""
    if not job.root.is_remote:
        return chunks
    first = [examples_of(job, chunk) for chunk in itertools.islice(chunks, 1)]
    values = (value for chunk in first for one in chunk for value in one.example.fields.values())
    if not any(isinstance(value, File) and is_far(job.root, value) for value in values):
        return itertools.chain(first, chunks)
    planned = itertools.chain(*first, (one for chunk in chunks for one in examples_of(job, chunk)))
    read = overlapped(lambda one: one._replace(example=with_contents(job.root, one[0])), planned)
    overhead = _overhead(job)
    return batched(read, lambda one: overhead + byte_count(one.example), STRETCH_BYTES)


def encode_chunk(job: Job, given: Chunk) -> Encoded:
    planned, root = examples_of(job, given), job.root
    gate, result, chunk = outline_of(job).gate, Encoded(), [example for example, _ in planned]
    if block := gate.block(chunk):
        labels = [e.fields["label"] for e in chunk] if "label" in gate.schema else []
        forms = {("image", chunk[0].fields["image"].shape, "raw"): chunk[0].key}
        return Encoded(b"".join(block), list(map(len, block)), labels, forms=forms)
    with strict_pillow():
        for example, digests in planned:
            try:
                record = gate.record(example, root, result.notes)
            except BadImage as reason:
                why = reason.reason, example.split, reason.cause, reason.field, reason.advice
                result.rejects.append(Reject(example.key, *why))
                continue
            except DatasetError as error:
                raise DatasetError(f"{example.key}: {error}") from None
            except MemoryError:
                problem = f"there is not enough memory for it. Lower {flag('workers')}."
                raise DatasetError(f"{example.key}: {problem}") from None
            result.add(example.key, record, facts_of(digests, record.pictures))
    return result
