"""One example's array, from a `.npy`, `.npz` or `.safetensors` file, or from a library's tensor."""

import io
import zipfile
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._base.console import some
from gandata._base.errors import DatasetError, parsing
from gandata._base.wording import Advice
from gandata._format.kinds import dtype_of
from gandata._images.errors import BadImage
from gandata._sources.files import memory_maps
from gandata._sources.files.tree import MAX_MEMBER, OVER_LIMIT

PICKLED = ("pt", "pth")
_LOADERS = {
    "npy": "numpy.load(p)",
    "npz": "numpy.load(p)['NAME']",
    "safetensors": "safetensors.torch.load_file(p)['NAME']",
} | dict.fromkeys(PICKLED, "torch.load(p, weights_only=True)")
EXTENSIONS = frozenset(_LOADERS)
_SAFETENSORS_TYPES = {"BF": "bfloat", "F": "float", "I": "int", "U": "uint", "BOOL": "bool"}


def iterable_for(folder: str, extension: str) -> str:
    """The end of an error: the code that converts these files."""
    never = "gandata never unpickles a PyTorch file. " if extension in PICKLED else ""
    return (
        f"{never}To store each file as one example, convert an iterable:\n"
        f"  paths = sorted(pathlib.Path({folder!r}).rglob('*.{extension}'))\n"
        f"  rows = ({{'key': str(p), 'latent': {_LOADERS[extension]}}} for p in paths)\n"
        "  gandata.convert(rows, 'DEST')"
    )


def as_numpy(tensor: Any) -> NDArray[Any]:
    """PyTorch's tensors may be on a GPU, have gradients, or be of a type that NumPy lacks."""
    if hasattr(tensor, "detach"):
        tensor = tensor.detach().cpu()
        if str(tensor.dtype) == "torch.bfloat16":
            return np.asarray(tensor.float()).astype(dtype_of("bfloat16"))
    return np.asarray(tensor)


def load_array(data: bytes, member: str | None = None, may_be_empty: bool = False) -> NDArray[Any]:
    try:
        if data.startswith(b"PK"):
            array = _from_npz(data, member)
        elif data[8:9] == b"{" and not data.startswith(np.lib.format.MAGIC_PREFIX):
            array = _from_safetensors(data, member)
        else:
            array = memory_maps.from_bytes(data, "it")
    except DatasetError as error:
        raise BadImage(str(error)) from None
    if array.dtype == "V2":  # which is how NumPy saves bfloat16
        array = array.view(dtype_of("bfloat16"))
    is_numbers = array.dtype.kind in "buif" or array.dtype.name == "bfloat16"
    if not is_numbers or array.itemsize > 8 or not (array.size or may_be_empty):
        raise BadImage(f"it holds {array.dtype} {array.shape}, and not plain numbers")
    return array


def _chosen(found: Collection[str], member: str | None, extension: str) -> str:
    if member in found or (member is None and len(found) == 1):
        return member or min(found)
    lacks = f", and no {member}" if member else ""
    advice = Advice("fields", f".{extension}:{min(found, default='NAME')}")
    raise BadImage(f"it holds the arrays {some(sorted(found))}{lacks}", advice)


def _from_npz(data: bytes, member: str | None) -> NDArray[Any]:
    with parsing("it", "a NumPy file"):
        archive = zipfile.ZipFile(io.BytesIO(data))
    entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
    if any(name.endswith("data.pkl") for name in entries):
        raise BadImage("it is a PyTorch file, which is never unpickled: give the loaded tensor")
    if (entry := entries[_chosen(entries, member, "npz")]).file_size > MAX_MEMBER:
        raise BadImage(f"{OVER_LIMIT} for a member of an archive")
    with parsing("it", "a NumPy file"):
        return memory_maps.from_bytes(archive.read(entry), "it")


def _from_safetensors(data: bytes, member: str | None) -> NDArray[Any]:
    import safetensors

    with parsing("it", "a safetensors file"):
        tensors: dict[str, Any] = dict(safetensors.deserialize(data))  # type: ignore[no-untyped-call]
    tensor = tensors[_chosen(tensors, member, "safetensors")]
    letters = tensor["dtype"].rstrip("0123456789")
    if letters not in _SAFETENSORS_TYPES:
        raise BadImage(f"it holds {tensor['dtype']}, which is not supported")
    dtype = dtype_of(tensor["dtype"].replace(letters, _SAFETENSORS_TYPES[letters]))
    return np.frombuffer(tensor["data"], dtype).reshape(tensor["shape"])
