"""Finding the trainer that is calling a loader. Trainers wrap a loader without telling it."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple


def frames() -> Iterator[FrameType]:
    """This thread's stack, from the inside out."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def frame_of(package: str, *functions: str) -> FrameType | None:
    """The nearest call of one of the package's functions, by the start of its qualified name."""
    for frame in frames():
        is_named = frame.f_code.co_qualname.startswith(functions)
        if is_named and package in frame.f_globals.get("__name__", "").partition(".")[0]:
            return frame
    return None


def caller(package: str, *methods: str) -> Any:
    """That call's `self`. No other frame's variables are read, since that keeps them alive."""
    frame = frame_of(package, *methods)
    return frame and frame.f_locals.get("self")


class Dealer(NamedTuple):
    """How a loader that Accelerate has prepared takes this process's part of a batch sampler."""

    num_processes: int
    split_batches: bool


def accelerates_dealer() -> Dealer | None:
    if frame := frame_of("accelerate", "BatchSamplerShard.", "prepare_data_loader"):
        values = vars(frame.f_locals["self"]) if "self" in frame.f_locals else frame.f_locals
        return Dealer(values["num_processes"], values["split_batches"])
    return None
