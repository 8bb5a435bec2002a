"""Random access to a split, without TensorFlow or Beam."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, SupportsIndex

from gandata._format.manifest import read_manifest
from gandata._format.schema import select
from gandata._read.records import Records
from gandata._storage.location import Location, PathLike


class Reader:
    """One split as a sequence of examples, for PyTorch, Grain or plain Python.

    `reader[i]` is a dict of `image` (an HWC uint8 array), `key` and, in a labelled set, `label`
    (an int or a float32 array). Each read checks the record's CRCs. A Reader keeps no file open,
    so it can be pickled, forked and shared between threads.
    """

    def __init__(
        self, path: PathLike, split: str = "train", *, fields: Sequence[str] | None = None
    ) -> None:
        folder = Location.of(path)
        self._records = Records(folder, read_manifest(folder), split)
        schema = self._records.manifest.schema
        self._schema = select(schema, [*schema, "key"] if fields is None else fields)

    def __len__(self) -> int:
        return len(self._records)

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint.
        return f"gandata.Reader({self._records.folder.path!r}, {self._records.split!r})"

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"Index {position} is outside a split of {len(self):,} examples.")
        stored = self._records.example(position % len(self), self._schema).fields
        return {name: field.decode(stored[name]) for name, field in self._schema.items()}
