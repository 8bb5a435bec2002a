"""Seeding the generators that users' code draws from, and leaving the trainer's as they were."""

import gc
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def global_states() -> tuple[Any, ...]:
    """A value that changes with every draw from a global generator."""
    torch, (_, numbers, *place) = sys.modules.get("torch"), np.random.get_state()
    return random.getstate(), bytes(numbers), place, torch and bytes(torch.get_rng_state().numpy())  # type: ignore[arg-type]


def _of_pytorch() -> list[Any]:
    """The GPUs' are among them, since `torch.manual_seed` in a transform resets those too.

    Another thread leaves them alone, because it would rewind what the trainer draws meanwhile.
    """
    if not (torch := sys.modules.get("torch")):
        return []
    is_main = threading.current_thread() is threading.main_thread()
    of_gpus = torch.cuda.default_generators if is_main and torch.cuda.is_initialized() else ()
    return [torch.default_generator, *of_gpus]


class Generators:
    """Python's, NumPy's and PyTorch's global ones, and those of albumentations' steps."""

    def __init__(self) -> None:
        self._steps: list[Any] | None = None

    @contextmanager
    def borrowed(self) -> Iterator[Callable[[int], None]]:
        """Yield a function that seeds them all from a 64-bit key."""
        python, numpy = random.getstate(), np.random.get_state()
        pytorch = [(generator, generator.get_state()) for generator in _of_pytorch()]
        steps = self._albumentations()
        before = [(step.random_generator, step.py_random) for step in steps]
        shared = np.random.default_rng(0), random.Random()

        def seed(key: int) -> None:
            # Each gets other bits, since all three are the same algorithm.
            random.seed(key)
            np.random.seed(key >> 32)
            for generator, _ in pytorch:
                generator.manual_seed(key & 0xFFFFFFFF)
            if steps:
                shared[0].bit_generator.state = np.random.PCG64(key).state
                shared[1].seed(key + 2**64)

        try:
            for step in steps:
                step.random_generator, step.py_random = shared
            yield seed
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
            for generator, state in pytorch:
                generator.set_state(state)
            for step, generators in zip(steps, before, strict=True):
                step.random_generator, step.py_random = generators

    def _albumentations(self) -> list[Any]:
        """A transform may reach its steps in any way, so all in the process are looked up."""
        if self._steps is None and (module := sys.modules.get("albumentations")):
            kinds = module.BaseCompose, module.BasicTransform
            found = (thing for thing in gc.get_objects() if issubclass(type(thing), kinds))
            self._steps = [step for step in found if hasattr(step, "py_random")]
        return self._steps or []
