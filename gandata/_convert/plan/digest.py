"""A shard's `inputs`: the digest that tells whether a finished shard is still up to date.

It covers the examples, and neither the options, the renderer nor the wording of a message. Changing
any value computed here makes every existing dataset count as changed.
"""

import hashlib
import itertools
import json
import marshal
from typing import Any

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from gandata._format.kinds import Field
from gandata._format.schema import Example
from gandata._sources.files.tree import File
from gandata._sources.values import Block, Missing, Undecided, row_key
from gandata._write.gate import Gate

_MARSHAL_VERSION = 2  # the last that gives equal bytes for equal values
_OVERHEAD = 16  # counted in each example's length


def described(example: Example) -> bytes:
    """Bytes that change whenever the example does. Its files must have their checksums."""
    fields = dict(example.fields)
    image, label = fields.pop("image", None), fields.pop("label", None)
    others = [{name: _plain(fields[name]) for name in sorted(fields)}] if fields else []
    return marshal.dumps((example.key, _plain(label), _plain(image), *others), _MARSHAL_VERSION)


def described_rows(block: Block) -> tuple[list[str], list[bytes]]:
    """The keys of a block whose only column is `label`, and what `described` gives for each."""
    shape, rows = block.pixels.shape[1:], range(len(block.pixels))
    keys = [row_key(block.split, block.first_row + row) for row in rows]
    labels = map(_plain, block.columns.get("label", itertools.repeat(None)))
    values = zip(keys, labels, zip(itertools.repeat(shape), block.pixels), strict=False)
    return keys, [marshal.dumps(row, _MARSHAL_VERSION) for row in values]


def _plain(value: Any) -> Any:
    """marshal takes only the built-in types."""
    if type(value) is File:
        return list(value.content_id)
    if not isinstance(value, tuple):
        return value
    match value:
        case Missing():
            return {"is_unwanted": value.is_unwanted, "is_absent": value.is_absent}
        case Undecided():
            return _plain(value.value)
    return tuple(map(_plain, value))


def measures(description: bytes) -> tuple[int, int]:
    """The length and the checksum that stand for one example."""
    return _OVERHEAD + len(description), crc32c(description)


def of_schema(gate: Gate) -> str:
    """What the source as a whole settles: the fields' shapes, and the ids of named classes."""
    named = [gate.schema.get(name, Field()).names for name in sorted(gate.by_name)]
    measured = {
        name: (f.kind, f.shape, f.dtype, getattr(f, "scale", 1)) for name, f in gate.others.items()
    }
    return hashlib.sha256(json.dumps([named, measured], sort_keys=True).encode()).hexdigest()


def shard_inputs(name: str, schema_digest: str, rows: NDArray[np.void]) -> str:
    digest = hashlib.sha256(f"{name} {schema_digest}".encode())
    digest.update(np.array([rows["size"], rows["place"], rows["checksum"]], "<u8").tobytes())
    return digest.hexdigest()
