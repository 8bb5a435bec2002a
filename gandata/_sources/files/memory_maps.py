"""Opening `.npy` and `.npz` files as memory maps, after checking what their headers promise."""

import io
import math
import os
import zipfile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from gandata._base.errors import DatasetError, parsing
from gandata._sources.files.tree import File, Tree, locate

Array = NDArray[Any]


def arrays_in(tree: Tree, file: File) -> dict[str, Array]:
    """An `.npz`'s arrays by name, or an `.npy`'s one array under ""."""
    where, arrays = tree.where(file), {}
    with parsing(where, "a NumPy file"):
        if tree.head(file, 2) != b"PK":
            return {"": _mapped(locate(tree.root, tree.on_disk(file)).path, where)}
        with tree.open_seekable(file) as stream, zipfile.ZipFile(stream) as archive:
            for entry in archive.infolist():
                with archive.open(entry) as member:
                    name = entry.filename.removesuffix(".npy")
                    arrays[name] = _mapped(tree.copy(member), f"{where} ({name})")
    return arrays


def _mapped(path: str, where: str) -> Array:
    with open(path, "rb") as stream:
        return _read_array(stream, os.path.getsize(path), where, path)


def from_bytes(data: bytes, where: str) -> Array:
    with parsing(where, "a NumPy file"):
        return _read_array(io.BytesIO(data), len(data), where)


def _read_array(stream: IO[bytes], size: int, where: str, path: str | None = None) -> Array:
    read_header = npy.read_array_header_1_0
    if npy.read_magic(stream) != (1, 0):  # NumPy would make room for whatever length this gives
        if (length := int.from_bytes(stream.read(4), "little")) > 1 << 20:
            raise ValueError(f"its header promises to be {length:,} bytes long")
        stream.seek(-4, os.SEEK_CUR)
        read_header = npy.read_array_header_2_0
    shape, fortran, dtype = read_header(stream)
    if dtype.hasobject:
        raise DatasetError(
            f"{where} holds Python objects, which are never unpickled. Save plain arrays."
        )
    length, start = math.prod(shape) * dtype.itemsize, stream.tell()
    if length > size - start:
        promise = f"its header promises {length:,} bytes, and it has {size - start:,}"
        raise DatasetError(f"{where} is cut off: {promise}.")
    order: Any = "F" if fortran else "C"
    if length < 1 << 20 or not path:
        return np.frombuffer(stream.read(length), dtype).reshape(shape, order=order)
    return np.asarray(np.memmap(path, dtype, "r", start, shape, order))
