"""A batch's examples as columns: from their records, or from memory if the split is small."""

import math
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._dataset import cutting
from gandata._dataset.cutting import Batch
from gandata._dataset.mixture import Mixture
from gandata._format.kinds import ImageField, dtype_of
from gandata._format.schema import Schema
from gandata._loader.output import Output
from gandata._order.global_order import Groups, Integers

MEMORY_BYTES = 256 * 10**6


def fits_memory(output: Output, count: int, record_bytes: float) -> bool:
    """Whether every loader keeps this many examples decoded in memory."""
    numeric = [field for field in output.schema.values() if field.dtype != "str"]
    has_jpegs = any(f.encoding in ("jpeg", "mixed") for f in output.pictures.fields.values())
    # A JPEG that is cut may be decoded at a reduced size, which gives slightly other pixels.
    if any(None in field.shape for field in numeric) or (has_jpegs and output.has_cuts):
        return False
    shapes: list[Any] = [(*field.shape, dtype_of(field.dtype).itemsize) for field in numeric]
    text_bytes = record_bytes if len(numeric) < len(output.schema) else 0
    return count * max(sum(map(math.prod, shapes)), text_bytes) <= MEMORY_BYTES


class Examples:
    def __init__(self, data: Mixture, schema: Schema) -> None:
        self.data, self._schema = data, schema
        self.remote = [records for records in data.records(schema) if records.is_remote]
        self.record_bytes = data.record_bytes(schema)

    def holds(self, indices: Integers) -> bool:
        return False

    def waits_for(self, indices: Integers) -> bool:
        """Whether reading these may take a request to an object store."""
        return bool(self.remote) and not self.holds(indices)

    def read(self, indices: Integers) -> Batch:
        """An array for each field, except that pictures may stay a list of stored values."""
        return as_batch(self.data.columns(indices, self._schema), self._schema)


def as_batch(stored: Batch, schema: Schema) -> Batch:
    return {
        name: stored[name] if isinstance(field, ImageField) else field.stacked(stored[name])
        for name, field in schema.items()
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
            new_places = self._places(missing := np.unique(indices[~is_held]))
            for name, values in super().read(missing).items():
                if isinstance(field := self._schema[name], ImageField):
                    values = cutting.stacked(values, field)
                self._column(name, values)[new_places] = values
            self._is_held[new_places] = True
        for records in self.remote:
            records.check_now_and_then()
        return {name: self._columns[name].take(places, 0) for name in self._schema}

    def _column(self, name: str, like: NDArray[Any]) -> NDArray[Any]:
        with self._lock:
            if name not in self._columns:  # filled, so that a run's memory is flat from its start
                shape = len(self._is_held), *like.shape[1:]
                self._columns[name] = np.full(shape, 0, like.dtype)
            return self._columns[name]


def examples_for(data: Mixture, output: Output, trained_on: Groups | None = None) -> Examples:
    """Only training comes back to an example, so only its examples are worth keeping."""
    if trained_on and fits_memory(output, len(trained_on), data.record_bytes(output.schema)):
        return HeldExamples(data, output.schema, trained_on)
    return Examples(data, output.schema)
