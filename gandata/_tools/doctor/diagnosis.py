"""Which files to read, and what to tell the user about them."""

import mmap
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from gandata._base.console import byte_size, columns, counted, printable
from gandata._base.errors import DatasetError, UsageError
from gandata._storage.location import Location, normalize
from gandata._tools.doctor import binary_graphs
from gandata._tools.doctor.checkpoints import in_checkpoint
from gandata._tools.doctor.tensors import Tensor
from gandata._tools.doctor.text_graphs import in_text_graph
from gandata._tools.doctor.wire import Buffer

# Short of embedded data, a file is worth a word when one tensor takes this much.
_HEAVY = 64 * 10**6
_LISTED, _FILES_LISTED = 8, 6
_NOT_GRAPHS = re.compile(r"(fingerprint|keras_metadata|.*\.xplane)\.pb|projector_config\.pbtxt")
_GRAPHS_WITHIN = {"SavedModel": binary_graphs.SAVED_MODEL, "meta graph": binary_graphs.META_GRAPH}
_DATA_FILE = re.compile(r"\.data-\d+-of-\d+$")

_REPLACEMENT = """\
Convert it once, and stream it. In place of tf.constant or from_tensor_slices:

  gandata.convert((images, labels), "data/mine")
  batches = gandata.load("data/mine", batch_size=128)"""


def _kind(path: str) -> str | None:
    name = os.path.basename(path)
    if "tfevents" in name:
        return "event file"
    if _NOT_GRAPHS.fullmatch(name):
        return None
    if name.startswith("saved_model.pb"):
        return "SavedModel"
    endings = {"pb": "graph", "pbtxt": "graph", "meta": "meta graph", "index": "checkpoint"}
    return endings.get(name.rpartition(".")[2])


def _files(path: str) -> list[str]:
    if Location(path).is_remote:
        raise UsageError(f"doctor reads local files. Copy {path} to a local disk first.")
    if os.path.isdir(path):
        found = [os.path.join(path, name) for name, _ in Location(path).listing() if _kind(name)]
        if not found:
            raise DatasetError(f"{path} holds no graph, SavedModel, event file or checkpoint.")
        return sorted(found)
    if os.path.isfile(index := _DATA_FILE.sub("", path) + ".index"):
        return [index]
    if not os.path.exists(path):
        raise DatasetError(f"{path} does not exist.")
    if not _kind(path):
        raise DatasetError(f"{path} is not a .pbtxt, .pb, .meta, event or checkpoint file.")
    return [path]


def _mapped(path: str) -> AbstractContextManager[Buffer]:
    if not os.path.getsize(path):  # an empty file can't be mapped
        return nullcontext(b"")
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _read(path: str, kind: str) -> tuple[list[Tensor], int, bool]:
    """The large tensors, the size of what holds them, and whether the file is whole."""
    if kind == "checkpoint":
        return *in_checkpoint(path.removesuffix(".index")), True
    with _mapped(path) as data:
        if kind == "event file":
            tensors, is_whole = binary_graphs.in_event_file(data)
            return tensors, len(data), is_whole
        if path.endswith(".pbtxt") or re.match(rb"(node|meta_info_def|graph_def) \{", data[:32]):
            return list(in_text_graph(data)), len(data), True
        graphs = _GRAPHS_WITHIN.get(kind, binary_graphs.GRAPH)
        return list(binary_graphs.in_graph_file(data, graphs)), len(data), True


def _merged(tensors: list[Tensor]) -> list[Tensor]:
    """One row for a tensor that is written again and again, the largest first."""
    merged: dict[tuple[str, tuple[int, ...]], Tensor] = {}
    for tensor in tensors:
        first = merged.setdefault((tensor.name, tensor.shape), tensor)
        if first is not tensor:
            first.bytes += tensor.bytes
            first.copies += tensor.copies
    return sorted(merged.values(), key=lambda tensor: -tensor.bytes)


def examine(paths: Sequence[str]) -> dict[str, Any]:
    """The fields of `doctor --json`."""
    files, unreadable = list[dict[str, Any]](), []
    for path in dict.fromkeys(file for given in paths for file in _files(normalize(given))):
        kind = _kind(path) or ""
        try:
            tensors, size, is_whole = _read(path, kind)
        except (ValueError, OSError) as error:
            problem = getattr(error, "strerror", None) or str(error)
            unreadable.append({"path": path, "problem": problem})
            continue
        rows = [vars(tensor) | {"share": tensor.bytes / size} for tensor in _merged(tensors)]
        file = {"path": path, "kind": kind, "bytes": size, "cut_off": not is_whole, "tensors": rows}
        files.append(file)
    files.sort(key=lambda file: -file["bytes"])
    has_data = any(_notable(file, "data") for file in files)
    return {"embedded_data": has_data, "files": files, "unreadable": unreadable}


def _notable(file: dict[str, Any], kind: str | None = None) -> list[dict[str, Any]]:
    found = (t for t in file["tensors"] if t["kind"] == "data" or t["bytes"] >= _HEAVY)
    return [tensor for tensor in found if kind in (None, tensor["kind"])]


def _row(tensor: dict[str, Any]) -> tuple[str, ...]:
    notes = [tensor["kind"]]
    if tensor["slots"]:
        notes.append(f"with {counted(tensor['slots'], 'optimizer slot')}")
    if tensor["copies"] > 1:
        notes.append(f"written {tensor['copies']:,} times")
    shape = "" if tensor["kind"] == "summaries" else f"{tensor['dtype']} {tuple(tensor['shape'])}"
    size, share = byte_size(tensor["bytes"]), f"{tensor['share']:.0%}"
    return tensor["name"], shape, size, share, ", ".join(notes)


def text(facts: dict[str, Any]) -> str:
    files = facts["files"]
    notable = sorted(filter(_notable, files), key=lambda file: not _notable(file, "data"))
    parts = []
    for file in notable[:_FILES_LISTED]:
        cut = ", read up to where it is cut off" if file["cut_off"] else ""
        table = columns([_row(tensor) for tensor in file["tensors"][:_LISTED]])
        size = byte_size(file["bytes"])
        parts.append(f"{printable(file['path'])}: {file['kind']}, {size}{cut}\n{table}")
    if rest := notable[_FILES_LISTED:]:
        more, size = counted(len(rest), "more such file"), byte_size(sum(f["bytes"] for f in rest))
        parts.append(f"And {more}, {size} in all. --json lists them.")
    parts += _advice(notable)
    for row in facts["unreadable"]:
        parts.append(printable(f"Could not read {row['path']}: {row['problem']}."))
    if parts:
        return "\n\n".join(parts)
    size = byte_size(sum(file["bytes"] for file in files))
    read = f"{counted(len(files), 'file')} ({size})"
    clear = f"All clear: no embedded data and no outsized tensor in {read}."
    if any(file["cut_off"] for file in files):
        return f"{clear} One is cut off, and was read up to there."
    return clear


def _advice(files: list[dict[str, Any]]) -> Iterator[str]:
    def largest(kind: str) -> dict[str, Any] | None:
        found = [tensor for file in files for tensor in _notable(file, kind)]
        return max(found, key=lambda tensor: tensor["bytes"] / tensor["copies"], default=None)

    if data := largest("data"):
        examples = counted(data["shape"][0] if data["shape"] else 1, "example")
        yield (
            f"{printable(data['name'])} looks like a dataset: {examples}, "
            f"saved again with each copy of the graph or checkpoint.\n{_REPLACEMENT}"
        )
    if weights := largest("weights"):
        layer = printable(re.sub(r"/_?(kernel|weights?|embeddings|w)$", "", weights["name"]))
        fix = "Make the layer smaller"
        if len(weights["shape"]) == 2:
            fix = "If it is a dense layer at an image's size, put strided convolutions in its place"
        yield (
            f"The layer {layer} holds {byte_size(weights['bytes'])} of weights. "
            f"Converting data won't help.\n{fix}."
        )
    if summaries := largest("summaries"):
        name, size = printable(summaries["name"]), byte_size(summaries["bytes"])
        yield f"The summary {name} takes {size}. Write it less often, or smaller."
    if constant := largest("constant"):
        name = printable(constant["name"])
        yield f"{name} is a large constant. Keep it in a variable or a file, out of the graph."
