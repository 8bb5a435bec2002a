"""From what the function returns to each example's values, which share no memory with it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from gandata._base.console import some
from gandata._base.errors import DatasetError
from gandata._format.schema import FIELD_NAME
from gandata._sources.files.array_files import as_numpy

Values = dict[str, Any]  # one example's, by field

_RESERVED = ("key", "split", "mask", "z", "image")


def failure(problem: str, keys: Sequence[str]) -> DatasetError:
    return DatasetError(
        f"The function {problem}. The keys were: {some(list(keys), 8)}\nFinished shards are kept."
    )


def rows_of(result: Any, keys: Sequence[str]) -> list[Values]:
    if not isinstance(result, Mapping) or not result:
        found = "an empty dict" if isinstance(result, Mapping) else f"a {type(result).__name__}"
        raise failure(f"must return a dict with the new fields, and returned {found}", keys)
    columns = {}
    for name, given in result.items():
        if not isinstance(name, str) or not FIELD_NAME.fullmatch(name) or name in _RESERVED:
            rule = f"letters, digits and _, and not {', '.join(_RESERVED)}"
            raise failure(f"returned a field named {name!r}. A name is {rule}", keys)
        try:
            columns[name] = values = _copied(given)
        except Exception as error:  # each library has its own
            cause = " ".join(str(error).split())[:200]
            raise failure(f"returned what is no plain array for {name} ({cause})", keys) from error
        is_column = isinstance(values, list) or (isinstance(values, np.ndarray) and values.ndim)
        if not is_column or len(values) != len(keys):
            found = f"{len(values):,} values" if is_column else "a single value"
            raise failure(
                f"returned {found} for {name}, and the batch has {len(keys)} examples", keys
            )
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _copied(value: Any) -> Any:
    """Made of lists, dicts and NumPy's arrays, at any depth."""
    if isinstance(value, (str, bytes, int, float, np.generic, Image.Image)):
        return value
    if isinstance(value, Mapping):
        return {key: _copied(item) for key, item in value.items()}
    for method in ("to_dense", "todense"):  # the sparse arrays of PyTorch, and of SciPy and JAX
        value = getattr(value, method)() if hasattr(value, method) else value
    if hasattr(value, "__array__") or isinstance(value, (bytearray, memoryview)):
        array = np.array(as_numpy(value))
        if array.dtype.kind not in "OSU":
            return array
        return _copied(array.tolist()) if array.ndim else array.item()
    return list(map(_copied, value)) if isinstance(value, Collection) else value
