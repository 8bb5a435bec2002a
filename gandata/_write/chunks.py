"""From a run of examples to framed records: the unit of work of the local process pool."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gandata._base.console import Tally
from gandata._base.errors import DatasetError
from gandata._base.parallel import batched
from gandata._base.wording import flag
from gandata._format.manifest import Reject
from gandata._format.pixels import Dimensions
from gandata._images.decode import strict_pillow
from gandata._images.errors import BadImage
from gandata._images.render import Rendering
from gandata._sources.values import byte_count
from gandata._write.gate import Record
from gandata._write.job import Job, outline_of
from gandata._write.reuse.pictures import Planned, facts_of

Form = tuple[str, Dimensions, str]  # a picture's name, and its stored shape and encoding

# Large enough to hide the cost of a hand-over, small enough to keep every core busy to the end.
_CHUNK_BYTES = 4 << 20
_LEAST_WEIGHT = 16 << 10  # what even a tiny image costs, in bytes of a large one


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
        self.defaults.update(record.defaulted)
        if isinstance(record.label, int):
            self.labels.append(record.label)
        for name, picture in record.pictures.items():
            self.forms.setdefault((name, picture.shape, picture.encoding), key)
        self.facts.append(facts | {f"shape/{name}": shape for name, shape in record.shapes.items()})


def chunked(examples: Iterable[Planned], rendering: Rendering) -> Iterator[list[Planned]]:
    overhead = max(_LEAST_WEIGHT, math.prod(rendering.size or ()))
    return batched(examples, lambda one: overhead + byte_count(one.example), _CHUNK_BYTES)


def encode_chunk(job: Job, planned: list[Planned]) -> Encoded:
    gate, result, chunk = outline_of(job).gate, Encoded(), [example for example, _ in planned]
    if block := gate.block(chunk):
        labels = [e.fields["label"] for e in chunk] if "label" in gate.schema else []
        forms = {("image", chunk[0].fields["image"].shape, "raw"): chunk[0].key}
        return Encoded(b"".join(block), list(map(len, block)), labels, forms=forms)
    with strict_pillow():
        for example, digests in planned:
            try:
                record = gate.record(example, job.root, result.notes)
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
