"""Finding the trainer that is calling a loader. Trainers wrap a loader without telling it."""

import sys
from types import FrameType
from typing import Any


def caller(package: str, method: str) -> Any:
    """The nearest `self` on this thread's stack, among the package's methods whose names start so.

    Only that frame's variables are looked at, since looking keeps them alive for longer.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame:
        is_named = frame.f_code.co_qualname.startswith(method)
        if is_named and package in frame.f_globals.get("__name__", "").partition(".")[0]:
            return frame.f_locals.get("self")
        frame = frame.f_back
    return None


def accelerates_dealer() -> Any:
    """The wrapper through which a prepared loader takes this process's part of a batch sampler."""
    return caller("accelerate", "BatchSamplerShard.")
