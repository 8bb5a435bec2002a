"""A shard's optional file of what is known about each row, without reading its record."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._format import records
from gandata._format.manifest import Shard, rows_name
from gandata._storage.location import Location

# `shape/NAME` has a value's sides, and `inputs/NAME` a digest of what the value was made from.
Facts = dict[str, NDArray[np.uint32]]

DIGEST_BYTES = 16
CHECKSUMS = "crc"  # each record's last four bytes, which tie it to the shard that the file names


def rows_file(shard: Shard, facts: Mapping[str, Any]) -> bytes:
    """It names its shard's checksum, so that a file that has outlived its shard is never used."""
    features = {name: np.asarray(facts[name], "<u4").tobytes() for name in sorted(facts)}
    return records.frame(records.encode_example({"sha256": shard.sha256.encode(), **features}))


def parse_rows(data: bytes | None, shard: Shard) -> Facts | None:
    """None if the file is missing or unsound."""
    with suppress(ValueError, KeyError, TypeError):
        features = {n: v for n, [v] in records.decode_example(records.unframe(data or b"")).items()}
        if features.pop("sha256") == shard.sha256.encode():
            return {
                n: np.frombuffer(v, "<u4").reshape(shard.count, len(v) // 4 // (shard.count or 1))
                for n, v in features.items()
            }
    return None


def read_rows(folder: Location, shard: Shard) -> Facts:
    return parse_rows((folder / rows_name(shard.name)).read_optional(), shard) or {}


def checksums_of(facts: Facts) -> bytes | None:
    return facts[CHECKSUMS].tobytes() if CHECKSUMS in facts else None


def is_another_shards(data: bytes | None, shard: Shard) -> bool:
    return records.sound_payload(data or b"") is not None and parse_rows(data, shard) is None


def has_unsound_rows(folder: Location, shard: Shard) -> bool:
    data = (folder / rows_name(shard.name)).read_optional()
    return data is not None and parse_rows(data, shard) is None
