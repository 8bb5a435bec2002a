"""A batch's examples as columns: from their records, or from memory if the split is small."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._dataset.mixture import Mixture
from gandata._format.kinds import ImageField
from gandata._format.schema import Schema, pictures_of
from gandata._loader.cutting import Batch
from gandata._order.global_order import Groups, Integers

MEMORY_BYTES = 256 * 10**6


def decoded_bytes(schema: Schema, record_bytes: float) -> float:
    """About how much memory an example takes once it is decoded. It is infinite if that varies."""
    if any(None in f.shape and f.kind != "texts" for f in schema.values()):
        return float("inf")
    pixels = sum(f.samples * np.dtype(f.dtype).itemsize for f in pictures_of(schema).values())
    return max(pixels, record_bytes if schema.keys() - {"image", "label"} else 0)


class Examples:
    def __init__(self, data: Mixture, schema: Schema) -> None:
        self._data, self._schema = data, schema
        self.remote = [records for records in data.records(schema) if records.is_remote]
        self.record_bytes = data.record_bytes(schema)

    def holds(self, indices: Integers) -> bool:
        return False

    def waits_for(self, indices: Integers) -> bool:
        """Whether reading these may take a request to an object store."""
        return bool(self.remote) and not self.holds(indices)

    def read(self, indices: Integers) -> Batch:
        """An array for each field, except that pictures stay a list of stored values."""
        columns = self._data.columns(indices, self._schema)
        return {
            name: columns[name] if isinstance(field, ImageField) else field.stacked(columns[name])
            for name, field in self._schema.items()
        }


class HeldExamples(Examples):
    """Each example is decoded when it is first wanted, and then kept."""

    def __init__(self, data: Mixture, schema: Schema, groups: Groups) -> None:
        super().__init__(data, schema)
        self._members = None if groups.members is None else np.sort(groups.members)
        self._is_held, self._lock = np.zeros(len(groups), bool), threading.Lock()
        self._columns: dict[str, NDArray[Any]] = {}

    def _places(self, indices: Integers) -> Any:
        return indices if self._members is None else self._members.searchsorted(indices)

    def holds(self, indices: Integers) -> bool:
        return bool(self._is_held[self._places(indices)].all())

    def read(self, indices: Integers) -> Batch:
        places = self._places(indices)
        if not (is_held := self._is_held[places]).all():
            own = self._places(missing := np.unique(indices[~is_held]))
            for name, stored in self._data.columns(missing, self._schema).items():
                values = self._schema[name].stacked(stored)
                self._column(name, values)[own] = values
            self._is_held[own] = True
        for records in self.remote:
            records.check_now_and_then()
        return {name: self._columns[name].take(places, 0) for name in self._schema}

    def _column(self, name: str, like: NDArray[Any]) -> NDArray[Any]:
        with self._lock:
            if name not in self._columns:  # filled, so that a run's memory is flat from its start
                shape = len(self._is_held), *like.shape[1:]
                self._columns[name] = np.full(shape, 0, like.dtype)
            return self._columns[name]
