"""Reading pickled arrays. Nothing that a pickle names is imported or called, not even NumPy."""

import io
import pickle
import pickletools
import re
from typing import Any

import numpy as np


class _Recorded:
    """Stands in for a NumPy constructor, and only keeps what it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments, self.state = arguments, None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_numpy = re.fullmatch(r"numpy(\._?core\.(multiarray|numeric))?", module)
        if is_numpy and name in ("ndarray", "dtype", "_reconstruct", "_frombuffer"):
            return type(name, (_Recorded,), {})  # a class of its own: a pickle can set attributes
        if (module, name) == ("_codecs", "encode"):  # Python 3's bytes, in protocol 2
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only arrays are allowed")


def load(data: bytes) -> dict[str, Any]:
    """A pickled dict of arrays, lists and plain values, from Python 2 or 3."""
    # The unpickler allocates whatever a length or an index asks for; this walk checks them first.
    for operation, argument, _ in pickletools.genops(data):
        if operation.name.endswith("PUT") and int(argument or 0) > len(data):
            raise pickle.UnpicklingError("an index is out of range")
        if operation.name == "FRAME" and int(argument or 0) > len(data):
            raise pickle.UnpicklingError("it is cut off")
    _check_depth(data)
    loaded = _Unpickler(io.BytesIO(data), encoding="bytes").load()
    return {
        text(key): _array(value) if isinstance(value, _Recorded) else value
        for key, value in loaded.items()
    }


def _check_depth(data: bytes) -> None:
    """Hashing or printing a deeply nested value overflows the C stack. This follows the nesting."""
    depths, marks, memo = list[int](), list[int](), dict[Any, int]()
    for operation, argument, _ in pickletools.genops(data):
        name, taken = operation.name, operation.stack_before
        if name == "MARK":
            marks.append(len(depths))
        elif name.endswith("PUT") or name == "MEMOIZE":
            memo[len(memo) if argument is None else argument] = depths[-1]
        elif name.endswith("GET"):
            depths.append(memo[argument])
        else:
            has_mark = pickletools.markobject in taken
            start = (
                marks.pop() - taken.index(pickletools.markobject)
                if has_mark
                else len(depths) - len(taken)
            )
            parts, fills = depths[start:], name.startswith(("APPEND", "SETITEM", "ADDITEMS"))
            depth = (
                max([parts[0], *(n + 1 for n in parts[1:])]) if fills else max(parts, default=0) + 1
            )
            depths[start:] = [depth] * len(operation.stack_after)
            if depth > 100:
                raise pickle.UnpicklingError("its values are nested more than 100 deep")


def text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _array(recorded: Any) -> Any:
    if recorded.state is None:
        data, dtype, shape, order = recorded.arguments[:4]
    else:
        shape, dtype, fortran, data = recorded.state[-4:]
        order = "F" if fortran else "C"
    code = text(dtype.state[1]) + text(dtype.arguments[0])
    if not re.fullmatch(r"[<>|=][uif][1248]", code):
        raise pickle.UnpicklingError(f"it holds an array of type {code}")
    return np.frombuffer(data, code).reshape(shape, order=order)
