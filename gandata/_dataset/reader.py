"""Random access to a split. It needs neither TensorFlow nor Beam."""

import itertools
import operator
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, SupportsIndex

import numpy as np

from gandata._base.errors import UsageError
from gandata._dataset import cutting
from gandata._dataset.arguments import check_arguments
from gandata._dataset.cache import Cache
from gandata._dataset.mixture import Mixture, Paths
from gandata._dataset.naming import Fields, Naming
from gandata._dataset.pictures import CenterCrop, Pictures
from gandata._format.kinds import ClassField, Field, ImageField
from gandata._format.schema import Columns, select
from gandata._order.buckets import AspectBuckets
from gandata._storage.location import PathLike


class NoSuchKey(UsageError, KeyError):
    """A ValueError, as from a list's `index`, and a KeyError, as from a dict."""

    def __str__(self) -> str:
        return str(self.args[0])


class Reader:
    """One split as a sequence of examples, for PyTorch, Grain or plain Python.

    `reader[i]` is a dict of the example's fields and its `key`; `image` is an HWC uint8 array.
    Each read checks the record's CRCs. A Reader keeps no file open, so it can be pickled, forked
    and shared between threads.

    Args:
        path: A dataset, a list of them, or a dict of them with weights for `Sampler`.
        split: One of its splits.
        fields: Only these fields, which may include `key`; or a dict `{new: stored}`.
        size: Centre-crop and resize the pictures: a number, (height, width) or a `CenterCrop`.
        transform: A function from an example's dict to what the reader gives.
        cache: A local folder for the records of a remote dataset.
        cache_limit: The most bytes to keep there.
    """

    def __init__(
        self,
        path: Paths,
        split: str = "train",
        *,
        fields: Fields = None,
        size: int | Sequence[int] | CenterCrop | None = None,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        cache: PathLike | None = None,
        cache_limit: int | None = None,
    ) -> None:
        check_arguments(locals())
        if isinstance(size, AspectBuckets):
            raise UsageError("Aspect buckets shape whole batches, so give them to gandata.Loader.")
        self._data, self._transform = Mixture(path, split, Cache.of(cache, cache_limit)), transform
        schema = self._data.schema
        self._naming = Naming.of([*schema, "key"] if fields is None else fields)
        self._schema = select(schema, self._naming.stored)
        self._pictures = Pictures.of(self._schema, schema)
        if size is not None and "image" not in schema:
            raise UsageError(f"size needs pictures, and {self._data} has none.")
        self._size = None if size is None else CenterCrop.of(size)
        if self._size:
            self._pictures.in_cells("size", self._size.size)

    def __len__(self) -> int:
        return len(self._data)

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint.
        paths = [dataset.address for dataset in self._data.datasets]
        return f"gandata.Reader({paths if paths[1:] else paths[0]!r}, {self._data.split!r})"

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, index: SupportsIndex) -> Any:
        return self._examples([index])[0]

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[Any]:
        """A batch at once, as PyTorch's DataLoader asks for it, so that requests overlap."""
        if type(self).__getitem__ is not Reader.__getitem__:
            return [self[index] for index in indices]  # a subclass changes each example
        return self._examples(indices)

    def _examples(self, indices: Sequence[SupportsIndex]) -> list[Any]:
        positions, count = list(map(operator.index, indices)), len(self)
        for position in positions:
            if not -count <= position < count:
                raise IndexError(f"Index {position} is outside a split of {count:,} examples.")
        columns = self._data.columns(np.array(positions, np.int64) % max(1, count), self._schema)
        examples = examples_of(self._naming.applied(self._decoded(columns)))
        return list(map(self._transform, examples)) if self._transform else examples

    def _decoded(self, stored: Columns) -> Columns:
        pictures = self._pictures
        if self._size and pictures.fields and any(stored.values()):
            stored = cutting.resized(stored, self._size, pictures)
        return {name: decoded_values(stored[name], self._schema[name]) for name in stored}

    def column(self, name: str) -> Any:
        """Every example's `key`, or its value of a field that is no picture. No image is decoded.

        Texts, and arrays that differ in shape, come as a list, and anything else as one array.
        """
        [field] = select(self._data.schema, [name]).values()
        if isinstance(field, ImageField):
            raise UsageError(f"{name} is a picture. Read those one by one, as reader[i][{name!r}].")
        if name == "label" and isinstance(field, ClassField):
            return self._data.labels().astype(np.int64)
        chunks = self._data.scan(name, field)
        if field.dtype == "str" or None in field.shape:
            return list(map(field.decode, itertools.chain.from_iterable(chunks)))
        return np.concatenate(list(map(field.stacked, chunks)) or [field.stacked([])])

    def index(self, key: str) -> int:
        """The index of the first example with this key. Only a few records are read."""
        if not isinstance(key, str):
            raise UsageError(f"A key is a str, not {key!r}.")
        for records, start in zip(self._data.records({}), self._data.starts, strict=False):
            for spelling in dict.fromkeys((key, unicodedata.normalize("NFC", key))):
                if (position := records.position_of(spelling)) is not None:
                    return int(start) + position
        raise NoSuchKey(f"The split {self._data.split!r} of {self._data} has no key {key!r}.")


def decoded_values(stored: Iterable[Any], field: Field) -> list[Any]:
    """One field's values as examples hold them. Each picture is a writable array of its own."""
    if isinstance(field, ImageField):
        return [cutting.writable(cutting.decoded(value, field)) for value in stored]
    return list(map(field.decode, stored))


def examples_of(columns: Columns) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
