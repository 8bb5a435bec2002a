"""Every example's size, from the files beside the shards, or failing those from the records."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._base.console import counted, progress, warn
from gandata._base.wording import flag
from gandata._dataset.fetch import Indexed
from gandata._dataset.mixture import Mixture
from gandata._dataset.records import Records
from gandata._format import pixels
from gandata._format.kinds import Field, ImageField
from gandata._format.records import HEADER, image_span
from gandata._format.rows import read_rows
from gandata._format.schema import from_payload
from gandata._format.shards import read_shard

_HEADER_BYTES = 2048  # of a record. Most images give their sides within these.


def sizes_of(data: Mixture, name: str) -> NDArray[np.uint32]:
    """A row for each example: the height and width of `image`, or the shape of a ragged array."""
    field = data.schema[name]
    found = np.empty((len(data), 2 if name == "image" else len(field.shape)), np.uint32)
    for records, start in zip(data.records({name: field}), data.starts, strict=False):
        with records.unchanged():
            _fill(
                np.split(found[start : start + len(records)], records.starts[1:-1]), records, name
            )
    return found


def _fill(rows: list[NDArray[np.uint32]], records: Records, name: str) -> None:
    field = records.manifest.schema[name]

    def from_file(number: int) -> bool:
        shard = records.shards[number]
        known: Any = (shard.shape or field.shape)[:2] if name == "image" else [None]
        if None in known and shard.count:
            known = read_rows(records.folder, shard).get(f"shape/{name}")
        if known is not None and shard.count:
            rows[number][:] = known
        return known is not None

    numbers = range(len(rows))
    unlisted = [
        n for n, is_known in enumerate(records.folder.each(from_file, numbers)) if not is_known
    ]
    if not unlisted:
        return
    warn(
        f"{records.folder} has no file of sizes for {counted(len(unlisted), 'shard')}, so their "
        f"records are scanned once. To write the files, convert with "
        f"{flag('overwrite', True)}."
    )
    with progress("Measuring", sum(len(rows[n]) for n in unlisted), "examples") as advance:
        for number in unlisted:
            rows[number][:] = _scan(records, number, name, field)
            advance(len(rows[number]))


def _scan(records: Records, number: int, name: str, field: Field) -> list[Any]:
    shard = records.shards[number]
    if isinstance(field, ImageField):
        read = partial(_sides, records, number, records.indexed(number))
        return list(records.folder.each(read, range(shard.count)))
    payloads = read_shard(records.folder / shard.name, shard)
    return [from_payload(payload, "", {name: field}).fields[name].shape for payload in payloads]


def _sides(records: Records, number: int, file: Indexed, row: int) -> tuple[int, int]:
    """`image` is a record's first feature, so the record's start mostly holds its header."""
    start, end = file.offsets[row : row + 2].tolist()
    head = file.path.read_range(start, min(end - start, _HEADER_BYTES))[HEADER:]
    try:
        sides = pixels.sides_of(head[image_span(head)[0] :])
    except ValueError:
        sides = 0, 0
    if min(sides) > 0:
        return sides
    schema = {"image": records.manifest.schema["image"]}
    return pixels.sides_of(records.columns(records.starts[[number]] + row, schema)["image"][0])
