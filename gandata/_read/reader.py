"""Random access to a split, and the global order as indices. Neither needs TensorFlow or Beam."""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, SupportsIndex

import numpy as np

from gandata._errors import DatasetError, UsageError, height_and_width, whole_number
from gandata._format.records import RecordError
from gandata._format.schema import cells, from_payload, in_cells, select
from gandata._images import fit
from gandata._images.decode import Decoded
from gandata._read.hosts import Hosts
from gandata._read.mixture import Mixture, Paths
from gandata._read.order import GlobalOrder
from gandata._read.selection import Classes, select_groups


class Reader:
    """One split as a sequence of examples, for PyTorch, Grain or plain Python.

    `reader[i]` is a dict of the example's fields and its `key`; `image` is an HWC uint8 array.
    Each read checks the record's CRCs. A Reader keeps no file open, so it can be pickled, forked
    and shared between threads.

    Args:
        path: A dataset, a list of them, or a dict of them with weights for `Sampler`.
        split: One of its splits.
        fields: Only these fields, which may include `key`.
        size: Centre-crop and resize the pictures, to a number or (height, width).
        transform: A function from an example's dict to what the reader gives.
    """

    def __init__(
        self,
        path: Paths,
        split: str = "train",
        *,
        fields: Sequence[str] | None = None,
        size: int | Sequence[int] | None = None,
        transform: Callable[[dict[str, Any]], Any] | None = None,
    ) -> None:
        self._data, self._transform = Mixture(path, split), transform
        schema = self._data.schema
        self._schema = select(schema, [*schema, "key"] if fields is None else fields)
        self._cells = {n: cell for n, cell in cells(schema).items() if n in self._schema}
        cell = cells(schema).get("image", 1)
        if size is not None and "image" not in schema:
            raise UsageError(f"size needs pictures, and {self._data} has none.")
        self._size = None if size is None else in_cells("size", height_and_width(size), cell)

    def __len__(self) -> int:
        return len(self._data)

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint.
        paths = [part.folder.path for part in self._data.parts]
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
        return list(map(self._example, self._data.payloads(np.array(positions, np.int64) % count)))

    def _example(self, payload: bytes) -> Any:
        try:
            stored = from_payload(payload, self._data.split, self._schema).fields
        except RecordError as error:
            raise DatasetError(f"A record of {self._data} is damaged: {error}.") from None
        example = {name: field.decode(stored[name]) for name, field in self._schema.items()}
        example = self._resized(example)
        return self._transform(example) if self._transform else example

    def _resized(self, example: dict[str, Any]) -> dict[str, Any]:
        for name, cell in self._cells.items() if self._size else ():
            height, width = (side * cell for side in self._size or ())
            decoded = Decoded(example[name], example[name].shape[1::-1])
            example[name] = np.array(fit.resize(decoded, (width, height), "crop", cell))
        return example


class Sampler:
    """One list of a `Reader`'s indices per step, in the order of `load(shuffle="global")`.

    It is a `batch_sampler` for PyTorch's DataLoader. The arguments are those of `load`, and each
    iteration starts again at `start_step`.
    """

    def __init__(
        self,
        reader: Reader,
        *,
        batch_size: int,
        seed: int = 0,
        host_index: int = 0,
        host_count: int = 1,
        start_step: int = 0,
        epochs: int | None = None,
        classes: Classes = None,
        balance: bool = False,
    ) -> None:
        if not isinstance(reader, Reader):
            raise UsageError(f"Sampler takes a gandata.Reader, not a {type(reader).__name__}.")
        hosts, data = Hosts.of(batch_size, host_index, host_count), reader._data
        seed = whole_number("seed", seed, None)
        self._start = whole_number("start_step", start_step, 0)
        self._order = GlobalOrder(select_groups(data, classes, balance), data.split, seed, hosts)
        self._steps = hosts.steps_left(len(self._order.groups), epochs, self._start)

    def __len__(self) -> int:
        if self._steps is None:
            raise TypeError("A Sampler without epochs has no end, and so no length.")
        return self._steps

    def __iter__(self) -> Iterator[list[int]]:
        return itertools.islice(self._endless(), self._steps)

    def _endless(self) -> Iterator[list[int]]:
        order, at_once = self._order, self._order.steps_at_once
        for step in itertools.count(self._start, at_once):
            yield from order.groups.indices(order.ranks(order.positions(step, at_once))).tolist()
