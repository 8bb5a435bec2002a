"""What each argument of the loaders takes. It is checked before any record is read."""

import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gandata._base.errors import UsageError, height_and_width, whole_number
from gandata._dataset.joins import Join
from gandata._dataset.mixture import is_several
from gandata._dataset.pictures import CenterCrop
from gandata._order.buckets import AspectBuckets

Check = Callable[[str, Any], object]  # takes an argument's name and value, and raises or not


def check_arguments(given: Mapping[str, Any], **special: Check) -> None:
    """`given` is a loader's `locals()`, so an argument without a check fails at once."""
    for name, value in given.items():
        if name not in ("self", "__class__"):
            (special.get(name) or _CHECKS[name])(name, value)


def taking(what: str, is_right: Callable[[Any], object]) -> Check:
    def check(name: str, value: Any) -> None:
        if not is_right(value):
            raise UsageError(f"{name} must be {what}, not {repr(value)[:80]}.")

    return check


def optional(check: Check) -> Check:
    return lambda name, value: value is None or check(name, value)


def _is_path(value: Any) -> bool:
    return isinstance(value, (str, os.PathLike, Join))


def _are_names(value: Any) -> bool:
    is_listed = isinstance(value, Iterable) and not isinstance(value, (bytes, Mapping))
    is_spent_by_looking = is_listed and iter(value) is value
    return is_listed and (is_spent_by_looking or all(isinstance(name, str) for name in value))


def _are_fields(value: Any) -> bool:
    return _are_names([*value, *value.values()] if isinstance(value, Mapping) else value)


def _size(name: str, size: Any) -> None:
    if not isinstance(size, (AspectBuckets, CenterCrop)):
        height_and_width(size)


def takes(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # a compiled function may not tell
        pass
    return True


def checked_range(value_range: Any) -> tuple[float, float]:
    try:
        low, high = map(float, () if isinstance(value_range, str) else value_range)
    except (TypeError, ValueError):
        low = high = math.nan
    if not math.isfinite(high - low) or low == high:
        raise UsageError(f"value_range must be (low, high), such as (-1, 1), not {value_range!r}.")
    return low, high


def checked_normalize(normalize: Any) -> tuple[Sequence[float], Sequence[float]]:
    try:
        mean, std = np.broadcast_arrays(*(np.ravel(np.asarray(part, float)) for part in normalize))
    except (TypeError, ValueError):
        mean = std = np.zeros(0)
    if isinstance(normalize, str) or not (
        std.size and (std > 0).all() and (abs(mean) <= 1).all() and (std <= 2).all()
    ):
        raise UsageError(
            "normalize must be (mean, std) for pixels from 0 to 1, each a number or one for each "
            f"channel, such as (0.5, 0.5), not {normalize!r}."
        )
    return mean.tolist(), std.tolist()


# 0 and 1 are taken too, since that is how many scripts parse a switch.
switch = taking("True or False", lambda v: isinstance(v, (int, np.bool_)) and v in (0, 1))
_count, _from_zero = whole_number, partial(whole_number, minimum=0)
_function = taking("a function of one argument", lambda v: callable(v) and takes(v, 1))


def _elsewhere(name: str, value: Any) -> None:
    """What takes this argument checks it, and reads no record."""


_CHECKS: dict[str, Check] = {
    "path": taking(
        "a dataset's path, a join, a list of them, or a dict of them with weights",
        lambda v: all(map(_is_path, v if is_several(v) else [v])),
    ),
    "split": taking("a split's name", lambda v: isinstance(v, str)),
    "batch_size": _count,
    "seed": partial(whole_number, minimum=None),
    "start_step": _from_zero,
    **dict.fromkeys(("host_index", "num_workers"), optional(_from_zero)),
    **dict.fromkeys(("host_count", "epochs", "limit", "threads"), optional(_count)),
    **dict.fromkeys(("one_hot", "as_supervised", "balance", "channels_first"), switch),
    **dict.fromkeys(("pad", "drop_last"), switch),
    **dict.fromkeys(("transform", "collate_fn"), optional(_function)),
    **dict.fromkeys(
        ("augment", "tensors", "device", "cache_limit", "options_of_torch"), _elsewhere
    ),
    "size": optional(_size),
    "unmoved": taking("a list of fields' names", _are_names),
    "value_range": optional(lambda _, v: checked_range(v)),
    "normalize": optional(lambda _, v: checked_normalize(v)),
    "fields": optional(taking("a list of fields' names, or a dict {new: stored}", _are_fields)),
    "classes": optional(
        taking(
            "a list of class names, or a dict of them with weights",
            lambda v: _are_names(list(v) if isinstance(v, Mapping) else v),
        )
    ),
    "select": optional(
        taking(
            "a boolean for each example, or a list of indices",
            lambda v: hasattr(v, "__len__") and not isinstance(v, (str, bytes, Mapping, set)),
        )
    ),
    "cache": optional(taking("a local folder", lambda v: isinstance(v, (str, os.PathLike)))),
}
