"""A worker's batches, in the shared memory that takes them to the trainer.

PyTorch would move them there on a thread whose errors nobody sees, and the trainer would hang.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gandata._loader.canvas import Memory
from gandata._loader.tensors import as_tensor

_LARGE = 64 << 10


class SharedMemory(Memory):
    """Large arrays are made in shared memory from the start, so that nothing copies them there."""

    def __init__(self) -> None:
        super().__init__()
        self._lent: dict[int, Any] = {}  # tensors of bytes, by address

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
        if dtype.hasobject or (size := math.prod(shape) * dtype.itemsize) < _LARGE:
            return np.empty(shape, dtype)
        block = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(size))
        self._lent[block.data_ptr()] = block
        return np.reshape(block.numpy().view(dtype), shape)

    def tensors(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        lent, self._lent = self._lent, {}
        tensors = {name: as_tensor(value) for name, value in batch.items()}
        for name, tensor in tensors.items():
            block = lent.get(tensor.data_ptr()) if torch.is_tensor(tensor) else None
            if block is not None and block.nbytes == tensor.nbytes:
                tensors[name] = block.view(tensor.dtype).view(tensor.shape)
        return tensors


def share(batch: Any) -> None:
    if torch.is_tensor(batch):
        batch.share_memory_()
    elif isinstance(batch, (Mapping, list, tuple)):
        for value in batch.values() if isinstance(batch, Mapping) else batch:
            share(value)


@contextmanager
def naming_the_remedy() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "No space left on device" not in str(error):  # PyTorch gives it no type or number
            raise
        raise RuntimeError(
            "/dev/shm is too small for the batches on their way from the workers. Enlarge it, as "
            "with `docker run --shm-size=8g`, or lower num_workers or prefetch_factor. "
            "num_workers=0 needs none."
        ) from error
