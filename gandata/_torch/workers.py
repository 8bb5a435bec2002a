"""How the workers that nobody asked for start, so that a script needs no `__main__` guard.

By default, Python 3.14 and macOS run the script again in each worker, which then tries to start
workers of its own.
"""

import multiprocessing
import sys
from multiprocessing.context import BaseContext, SpawnContext, SpawnProcess
from types import ModuleType


def unguarded_context() -> BaseContext | None:
    """None where Python's own way will do."""
    usual = multiprocessing.get_all_start_methods()[0]
    method = multiprocessing.get_start_method(allow_none=True) or usual
    if method == "fork":
        return None
    if method == usual and sys.platform == "linux":  # elsewhere a fork is not safe
        return multiprocessing.get_context("fork")  # which imports nothing again at each epoch
    has_a_guard = sys.modules["__main__"].__name__ == "__mp_main__"  # it is being run again already
    return None if has_a_guard else _Context()


class _Process(SpawnProcess):
    def start(self) -> None:
        """It is not told of the script, since what it needs of that is pickled by value."""
        script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            super().start()
        finally:
            sys.modules["__main__"] = script


class _Context(SpawnContext):
    Process = _Process
