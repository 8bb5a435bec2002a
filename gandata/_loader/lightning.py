"""Resuming under Lightning, which skips a loader's state if the checkpoint ends an epoch."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple


class EpochListener(NamedTuple):
    """It stands where Lightning looks for a sampler, to call `set_epoch` before each epoch."""

    loader: Any
    place: Callable[[int, Any], None]  # takes the epoch, and the skipped state or None

    def set_epoch(self, epoch: int) -> None:
        self.place(epoch, self._skipped_state())

    def _skipped_state(self) -> Any:
        """The epoch alone doesn't give the step if epochs are cut short, or if loaders cycle."""
        frame: Any = inspect.currentframe()
        with suppress(AttributeError, KeyError, IndexError, ValueError):
            loop = frame.f_back.f_back.f_back.f_locals["self"]
            saved = [one for one in loop._combined_loader.flattened if hasattr(one, "state_dict")]
            if loop.is_resuming:
                return loop._combined_loader_states_to_load[saved.index(self.loader)]
        return None
