"""From a run of examples to framed records: the unit of work of the local process pool."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from gandata._errors import DatasetError
from gandata._format.manifest import Reject
from gandata._format.schema import Example, to_record
from gandata._images.decode import strict_pillow
from gandata._images.errors import BadImage
from gandata._images.render import Dimensions, Raw, Rendering, render
from gandata._sources.files.tree import MAX_MEMBER, OVER_LIMIT, DamagedMember, File, read_file
from gandata._storage.location import Location

# Large enough to hide the cost of a hand-over, small enough to keep every core busy to the end.
_CHUNK_BYTES = 4 << 20
_LEAST_WEIGHT = 16 << 10  # what even a tiny image costs, in bytes of a large one


@dataclass
class Encoded:
    data: bytes = b""
    lengths: list[int] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    shapes: dict[Dimensions, str] = field(default_factory=dict)  # the first key of each
    encodings: set[str] = field(default_factory=set)


def chunked(examples: Iterable[Example], rendering: Rendering) -> Iterator[list[Example]]:
    overhead = max(_LEAST_WEIGHT, math.prod(rendering.size or ()))
    chunk, weight = [], 0
    for example in examples:
        image = example.fields["image"]
        chunk.append(example)
        if isinstance(image, File):
            weight += overhead + image.size
        else:
            weight += overhead + len(image if isinstance(image, bytes) else image[1])
        if weight >= _CHUNK_BYTES:
            yield chunk
            chunk, weight = [], 0
    if chunk:
        yield chunk


def fetched(root: Location, example: Example) -> Example:
    """The example with its file read, unless the file is bad: `encode_chunk` reports that."""
    with suppress(BadImage):
        example.fields["image"] = _content(root, example.fields["image"])
    return example


def _content(root: Location, image: File | bytes | Raw) -> bytes | Raw:
    """An I/O error passes through: it says nothing about the image, so it stops the run."""
    if not isinstance(image, File):
        return image
    if image.size > MAX_MEMBER and image.offset >= 0:
        raise BadImage(f"{OVER_LIMIT} for a member of an archive")
    try:
        return read_file(root, image)
    except DamagedMember as error:
        raise BadImage(str(error)) from None


def encode_chunk(root: Location, rendering: Rendering, chunk: list[Example]) -> Encoded:
    result, framed = Encoded(), []
    copies = cache(rendering.copies)
    with strict_pillow():
        for example in chunk:
            key, split, fields = example
            try:
                content = _content(root, fields["image"])
                if isinstance(content, tuple) and copies(content[0]):
                    (shape, fields["image"]), encoding = content, "raw"
                else:
                    fields["image"], shape, encoding = render(content, rendering)
            except BadImage as reason:
                result.rejects.append(Reject(key, str(reason), split, reason.cause))
                continue
            except DatasetError as error:
                raise DatasetError(f"{key}: {error}") from None
            except MemoryError:
                raise DatasetError(
                    f"{key}: there is not enough memory for it. Lower --workers."
                ) from None
            framed.append(to_record(example))
            result.shapes.setdefault(shape, key)
            result.encodings.add(encoding)
    result.data, result.lengths = b"".join(framed), list(map(len, framed))
    return result
