"""The errors for bad data and for bad arguments, and the checks that many arguments share."""

import importlib
import numbers
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any


def fit_to_show(message: str) -> str:
    """Without the password of any address, and without the middle of each very long line."""
    message = re.sub(r"(?<=://)[^/@\s:]+:[^@\s]{1,200}@", "...@", message)
    return re.sub(r"(?m)^(.{1000}).{5,}(.{200})$", r"\1 ... \2", message)


class _Shown(Exception):
    def __str__(self) -> str:
        return fit_to_show(super().__str__())


class DatasetError(_Shown):
    """A source or a dataset is bad, damaged or unfinished."""

    __module__ = "gandata"


class UsageError(_Shown, ValueError):
    """The user gave a bad argument. Any other ValueError is a bug in gandata."""


class DataWarning(UserWarning):
    """Something about the data or the arguments that is worth knowing, and stops nothing."""

    __module__ = "gandata"


class NoTensorFlow(DatasetError, ImportError):
    """gandata was installed without it."""


def whole_number(name: str, value: Any, minimum: int | None = 1) -> int:
    """`value` as a plain int, or an error that names the argument."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise UsageError(f"{name} must be a whole number, not {value!r}.")
    if minimum is not None and int(value) < minimum:
        raise UsageError(f"{name} must be at least {minimum}, not {value}.")
    return int(value)


def height_and_width(size: int | Sequence[int]) -> tuple[int, int]:
    """A size argument, given as one number or as two."""
    sides: list[Any] = list(size) if isinstance(size, (tuple, list)) else [size, size]
    if len(sides) != 2 or isinstance(size, str):
        raise UsageError(f"size must be a number or (height, width), not {size!r}.")
    return whole_number("size", sides[0]), whole_number("size", sides[1])


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise DatasetError(
            f"{purpose} needs gandata's '{extra}' extra. "
            f"In gandata's source folder, run: pip install '.[{extra}]'"
        ) from None


def import_tensorflow(purpose: str) -> ModuleType:
    try:
        return importlib.import_module("tensorflow")
    except ModuleNotFoundError as error:
        if error.name != "tensorflow":
            raise
        raise NoTensorFlow(
            f"{purpose} needs TensorFlow: pip install 'tensorflow>=2.22'. "
            "gandata.Loader and gandata.Reader work without it."
        ) from None


@contextmanager
def parsing(where: str, kind: str) -> Iterator[None]:
    """Turn whatever a parser raises into one line. A failing disk stays what it is."""
    try:
        yield
    except (DatasetError, UsageError, DataWarning):
        raise
    except MemoryError:
        raise DatasetError(f"There is not enough memory to read {where}.") from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise DatasetError(f"{where} is cut off, damaged or not {kind} ({cause}).") from None
