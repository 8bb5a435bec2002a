"""Keeping a loader in step with Lightning's training loop, which counts batches by itself."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from gandata._loader.callers import caller


def fit_loop() -> Any:
    """Lightning's training loop, if that is what is calling."""
    return caller("lightning", "_FitLoop.")


def skipped_state(is_ours: Callable[[Any], bool]) -> Any:
    """The state that a resuming run holds for a loader, where Lightning does not load it itself.

    It doesn't if the checkpoint ends an epoch, or is from a run that had resumed from such a one.
    """
    with suppress(AttributeError, IndexError, ValueError):
        loaders = (loop := fit_loop())._combined_loader.flattened
        place = [is_ours(one) for one in loaders if hasattr(one, "state_dict")].index(True)
        return loop._combined_loader_states_to_load[place] if loop.is_resuming else None
    return None


def batches_taken_of_several() -> int | None:
    """How far the epoch has come, if it has several loaders, of which the shorter start again."""
    if not (loop := fit_loop()) or len(loop._combined_loader.flattened) == 1:
        return None
    taken: int = loop.epoch_loop.batch_progress.current.processed
    return taken if loop.restarting and taken < loop.max_batches else 0


def is_saving_inside_a_step() -> bool:
    """As on Slurm's signal. The resumed run takes that step again, so it needs its batch again."""
    loop = caller("lightning", "_FitLoop.on_save_checkpoint")
    progress = loop and loop.epoch_loop.batch_progress.current
    return bool(loop and progress.ready > progress.processed)


def expect(batches_left: int, batches: int) -> None:
    """Have Lightning end the epoch with the loader's last batch, which it must to validate.

    Its own count is off if the run has resumed on another number of ranks.
    """
    loop, fetcher = fit_loop(), caller("lightning", "_DataFetcher.__next__")
    if not loop or fetcher is not loop._data_fetcher or len(loop._combined_loader.flattened) > 1:
        return
    progress, taken = (
        loop.epoch_loop.batch_progress.current,
        max(0, loop.max_batches - batches_left),
    )
    if loop.max_batches < batches and batches_left < batches:  # a limit counts steps, on any ranks
        taken = max(taken, progress.ready)
    shift = taken - progress.ready
    for counter in ("ready", "started", "processed", "completed"):
        setattr(progress, counter, getattr(progress, counter) + shift)
    fetcher.fetched += shift


class EpochListener(NamedTuple):
    """It stands where Lightning looks for a sampler, to call `set_epoch` before each epoch."""

    set_epoch: Callable[[int], None]
