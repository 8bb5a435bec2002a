"""`--holdout` goes by an image's content, so copies stay together and names don't matter."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from isal.isal_zlib import crc32

from gandata._format import placement
from gandata._format.pixels import Raw
from gandata._format.schema import Example, in_record_order
from gandata._sources.files.tree import MAX_MEMBER, File, read_file
from gandata._storage.location import Location


def with_splits(
    items: Iterable[Any], root: Location, fraction: float | None
) -> Iterator[tuple[Any, str]]:
    """Each of a source's items, with its final split if it is an example."""
    paired = partial(_with_split, root, fraction)
    return root.each(paired, items) if fraction else map(paired, items)


def _with_split(root: Location, fraction: float | None, item: Any) -> tuple[Any, str]:
    return item, split_of(item, root, fraction) if isinstance(item, Example) else ""


def split_of(example: Example, root: Location, fraction: float | None) -> str:
    if fraction and example.split == "train":
        return (
            "validation" if placement.is_held_out(*_content(example, root), fraction) else "train"
        )
    return example.split


def _content(example: Example, root: Location) -> tuple[int, int]:
    """The size and CRC of its image; without one, of its first file or array, or else its key."""
    values = (example.fields[name] for name in in_record_order(example.fields))
    value = next((v for v in values if isinstance(v, (File, Raw, bytes))), example.key.encode())
    if isinstance(value, File) and (value.method >= 0 or value.size > MAX_MEMBER):
        return value.size, value.stamp if value.method >= 0 else 0
    data = read_file(root, value) if isinstance(value, File) else getattr(value, "data", value)
    return len(data), crc32(data)
