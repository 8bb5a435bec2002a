"""Accelerate's `prepare` builds a loader of its own around our dataset and batch sampler."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from gandata._loader.callers import caller, frame_of
from gandata._loader.states import State


def has_several_processes() -> bool:
    """Whether the script runs under Accelerate, which then divides the batches."""
    state = sys.modules.get("accelerate.state")
    processes = state.PartialState._shared_state.get("num_processes", 1) if state else 1
    return processes > 1 and not frame_of("lightning", "Trainer.", "_FabricDataLoader.")


def is_preparing() -> bool:
    return bool(frame_of("accelerate", "prepare_data_loader"))


class PreparedPass(NamedTuple):
    """A sampler runs ahead of the trainer, so only the prepared loader knows where a pass is."""

    loader: Any
    iteration: int

    @property
    def is_finished(self) -> bool:
        return bool(self.loader.end_of_dataloader or self.loader.iteration != self.iteration)


def beginning_pass() -> PreparedPass | None:
    """That of the prepared loader that is calling, if one is."""
    loader = caller("accelerate", "DataLoaderShard.__iter__", "DataLoaderDispatcher.__iter__")
    return None if loader is None else PreparedPass(loader, loader.iteration)


def add_to_checkpoints(save: Callable[[], State], load: Callable[[State], None]) -> None:
    """Accelerate saves no epoch, so a resumed script would go on in the first epoch's order."""
    if not (accelerator := caller("accelerate", "Accelerator.prepare_data_loader")):
        return
    name = f"gandata_loader_{len(accelerator._dataloaders)}.json"

    def write(models: Any, weights: Any, folder: str) -> None:
        Path(folder, name).write_text(json.dumps(save()))

    def read(models: Any, folder: str) -> None:
        if (file := Path(folder, name)).exists():
            load(json.loads(file.read_text()))

    accelerator.register_save_state_pre_hook(write)
    accelerator.register_load_state_pre_hook(read)
