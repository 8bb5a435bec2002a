"""A worker's batches, in the shared memory that takes them to the trainer.

The system clears and maps each new page, which takes an eighth of a photo's time. So a worker
writes into blocks that the trainer has finished with.
"""

import math
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data._utils import collate

from gandata._loader.canvas import Memory
from gandata._loader.tensors import as_tensor

_LARGE = 64 << 10
_HEADER = 64  # bytes. The first is 1 while a block is in use, until the trainer clears it.
_MOST_BLOCKS = 8


class SharedMemory(Memory):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: deque[Any] = deque(maxlen=_MOST_BLOCKS)
        self._lent: dict[int, Any] = {}  # the blocks of the batch in the making, by their content

    def _lend(self, size: int) -> Any:
        fitting = (block for block in self._blocks if size <= len(block) - _HEADER <= 1.25 * size)
        if (block := next((block for block in fitting if not block[0]), None)) is None:
            storage = torch.UntypedStorage._new_shared(_HEADER + size)
            self._blocks.append(block := torch.empty(0, dtype=torch.uint8).set_(storage))
        block[0], content = 1, block[_HEADER : _HEADER + size]
        self._lent[content.data_ptr()] = block
        return content

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
        if dtype.hasobject or (size := math.prod(shape) * dtype.itemsize) < _LARGE:
            return np.empty(shape, dtype)
        return np.reshape(self._lend(size).numpy().view(dtype), shape)

    def collated(self, examples: list[Any]) -> Any:
        """PyTorch's default collating, into these blocks."""

        def stacked(tensors: Any, **options: Any) -> Any:
            first, count = tensors[0], len(tensors)
            is_plain = type(first) is torch.Tensor and first.layout == torch.strided
            if not is_plain or first.is_nested or not first.is_cpu or count * first.nbytes < _LARGE:
                return collate.collate_tensor_fn(tensors, **options)
            target = self._lend(count * first.nbytes).view(first.dtype).view(count, *first.shape)
            return torch.stack(tensors, out=target)

        by_type = collate.default_collate_fn_map | {torch.Tensor: stacked}
        return collate.collate(examples, collate_fn_map=by_type)

    def parcel(self, batch: Any) -> "Parcel":
        lent, self._lent, held = self._lent, {}, []
        for tensor in _tensors(batch):
            block = lent.pop(tensor.data_ptr(), None) if tensor.layout == torch.strided else None
            if block is not None:
                content = block[_HEADER : _HEADER + tensor.nbytes]
                held.append((tensor.set_(content.view(tensor.dtype).view(tensor.shape)), block))
            # PyTorch would do this on a thread whose errors nobody sees, which hangs the trainer.
            tensor.share_memory_()
        return Parcel(batch, held)


class Parcel(NamedTuple):
    """It is unpickled as the batch itself."""

    batch: Any
    held: list[tuple[Any, Any]]  # tensors of the batch, each with the block that it is in

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, tuple(self)


def _unpacked(batch: Any, held: list[tuple[Any, Any]]) -> Any:
    for tensor, block in held:
        # Every view keeps this array alive. A tensor that is sent on to another process is copied.
        content = block.numpy()[_HEADER : _HEADER + tensor.nbytes]
        weakref.finalize(content, block[:1].numpy().fill, 0)
        tensor.set_(as_tensor(content).view(tensor.dtype).view(tensor.shape))
    return batch


def _tensors(batch: Any) -> Iterator[Any]:
    if torch.is_tensor(batch):
        yield batch
    elif isinstance(batch, (Mapping, list, tuple)):
        for value in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _tensors(value)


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
