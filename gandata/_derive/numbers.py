"""Numbers that the function returns. None is stored as another, beyond the rounding of a fraction.

NumPy's numbers keep their dtype. Python's have none, and take their field's where it holds them.
"""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._base.wording import Advice
from gandata._format.kinds import dtype_of
from gandata._images.errors import BadImage

_FLOAT32_WHOLE = 2**24  # above it, float32 no longer holds every whole number


def is_pythons(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(is_pythons, value))
    return not hasattr(value, "dtype")


def as_array(value: Any) -> NDArray[Any]:
    """Raises `BadImage` unless it is an array of finite numbers."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise BadImage("its rows differ in length") from None
    if array.dtype.kind not in "buif" and array.dtype.name != "bfloat16":
        raise BadImage(f"{repr(value)[:60]} is not made of plain numbers")
    if not np.isfinite(array).all():
        raise BadImage("it holds NaN or infinity, as a model in half precision may give")
    return array


def fits(array: NDArray[Any], dtype: str) -> bool:
    """Whether the type holds the numbers. float32 may round a small one, as it does everywhere."""
    with np.errstate(over="ignore", invalid="ignore"):
        is_kept = array.astype(dtype_of(dtype)).astype(array.dtype) == array
    if dtype == "float32":
        is_kept |= np.abs(array.astype(float)) < _FLOAT32_WHOLE
    return bool(is_kept.all()) and not (dtype.startswith("u") and (array < 0).any())


def usual_dtype(values: Sequence[Any]) -> str:
    """The dtype for a field whose first values, none of them empty, are these."""
    if typed := [value for value in values if not is_pythons(value)]:
        return as_array(typed[0]).dtype.name
    array = as_array([n for value in values for n in np.ravel(np.array(value, object))])
    is_small = array.dtype == np.float64 and fits(array, "float32")
    return "float32" if is_small else array.dtype.name


def as_number(value: Any) -> NDArray[np.float32]:
    if not fits(array := as_array(value), "float32"):
        raise BadImage(f"float32 can't hold {repr(value)[:60]}", Advice("kinds", "array"))
    return array.astype(np.float32)


def as_elements(value: Any, dtype: str) -> NDArray[Any]:
    """An array for a field of this dtype. One with a dtype of its own is left for the gate."""
    array = as_array(value)
    if not is_pythons(value):
        return array
    if not fits(array, dtype):
        raise BadImage(
            f"{dtype}, which the others are, can't hold {repr(value)[:60]}. "
            "Return NumPy's arrays of one dtype"
        )
    return array.astype(dtype_of(dtype))


def as_file(array: NDArray[Any]) -> bytes:
    """The form in which the gate takes an array."""
    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return file.getvalue()
