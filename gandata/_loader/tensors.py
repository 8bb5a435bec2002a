"""Handing a batch to PyTorch."""

import importlib
import sys
from contextlib import nullcontext
from typing import Any

import numpy as np

from gandata._base.errors import UsageError
from gandata._dataset.cutting import Batch


class Tensors:
    """It holds no module, so it can be pickled."""

    def __init__(self, kind: str, device: Any) -> None:
        if kind not in ("numpy", "torch"):
            raise UsageError(
                f"tensors must be 'numpy' or 'torch', not {kind!r}. JAX takes NumPy's."
            )
        if kind == "numpy" and device is not None:
            raise UsageError("device needs tensors='torch'.")
        self._is_torch, self._device = kind == "torch", None
        try:
            if self._is_torch:
                torch = importlib.import_module("torch")
                self._device = None if device is None else torch.device(device)
        except ModuleNotFoundError:
            raise UsageError("tensors='torch' needs PyTorch: pip install torch") from None
        except (RuntimeError, TypeError) as error:
            raise UsageError(f"device is not one of PyTorch's: {error}") from None

    def here(self) -> "Tensors":
        """With the calling thread's current GPU, which other threads don't share."""
        if self._device is None or self._device.type != "cuda" or self._device.index is not None:
            return self
        return Tensors("torch", f"cuda:{sys.modules['torch'].cuda.current_device()}")

    def wrapped(self, batch: Batch) -> Batch:
        """Tensors that share the arrays' memory, or pinned copies on their way to a GPU."""
        if not self._is_torch:
            return batch
        import torch

        def tensor(value: Any) -> Any:
            made = as_tensor(value)
            return made.pin_memory() if pins and torch.is_tensor(made) else made

        pins = self._device is not None and self._device.type == "cuda"
        with torch.cuda.device(self._device) if pins else nullcontext():
            return {name: tensor(value) for name, value in batch.items()}

    def moved(self, batch: Batch) -> Batch:
        """Call it in the trainer's thread, so that the copies join that thread's stream."""
        if self._device is None:
            return batch
        is_tensor, is_pinned = sys.modules["torch"].is_tensor, self._device.type == "cuda"
        return {
            name: value.to(self._device, non_blocking=is_pinned) if is_tensor(value) else value
            for name, value in batch.items()
        }


def as_tensor(array: Any) -> Any:
    """A tensor that shares the memory of an array of numbers. Anything else stays as it is."""
    if not isinstance(array, np.ndarray) or array.dtype.kind in "OSU":
        return array
    torch, array = sys.modules["torch"], np.require(array, requirements=["C", "W"])
    if array.dtype.kind == "V":  # bfloat16, which only ml_dtypes gives NumPy
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
