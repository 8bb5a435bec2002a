"""CIFAR-10 and CIFAR-100, in their Python and binary layouts."""

import re
from collections.abc import Iterator

import numpy as np

from gandata._base.console import some
from gandata._base.errors import DatasetError, UsageError, parsing
from gandata._format.kinds import ClassField, Field
from gandata._sources.arrays import safe_pickle
from gandata._sources.arrays.rows import Batch, from_batches, from_planes
from gandata._sources.files.tree import File, Tree
from gandata._sources.options import Options
from gandata._sources.source import Source, numbered_classes

_SIDE = 32
_ROW = 3 * _SIDE * _SIDE
_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
_ROWS_AT_ONCE = 300
_CIFAR_10 = "airplane automobile bird cat deer dog frog horse ship truck"
_META = ("meta", "fine_label_names.txt", "coarse_label_names.txt")


def claim(tree: Tree, file: File) -> str | None:
    name = file.base_name
    if not _BATCH.fullmatch(name):
        return None
    if "batch" not in name:  # `train` and `test.bin` could be anything
        is_binary = name.endswith(".bin")
        looks_right = file.size % (_ROW + 2) == 0 if is_binary else tree.head(file, 1) == b"\x80"
        if not (looks_right and file.size) and not any(_beside(tree, file, meta) for meta in _META):
            return None
    return f"{file.folder}/{'batch' in name}/{name.endswith('.bin')}"


def _beside(tree: Tree, file: File, name: str) -> File | None:
    wanted = f"{file.folder}/{name}".lstrip("/")
    return next((other for other in tree.files if other.name == wanted), None)


def read(tree: Tree, files: list[File], options: Options) -> Source:
    is_100 = "batch" not in files[0].base_name
    kind = "CIFAR-100" if is_100 else "CIFAR-10"
    options.refuse(kind, "labels", "file_column", *([] if is_100 else ["label_column"]))
    # The fields of CIFAR-100 and the prefixes of their names; CIFAR-10 has neither.
    wanted = {"label": ",".join(options.label_column) or "fine"} | options.columns
    prefixes = {name: _prefix(level) for name, level in wanted.items()} if is_100 else {"label": ""}
    found = {re.sub(r"\D", "", file.base_name) for file in files} - {""}
    if found and not tree.single and (missing := sorted(set("12345") - found)):
        lacking = some([f"data_batch_{number}" for number in missing])
        raise DatasetError(f"{tree.shown} is incomplete: it lacks {lacking}.")
    schema = {name: _classes(tree, files[0], prefix) for name, prefix in prefixes.items()}
    splits = {file: "test" if file.base_name.startswith("test") else "train" for file in files}
    batches = _binary if files[0].extension == "bin" else _pickled
    return from_batches(kind, tree, splits, schema, lambda file: batches(tree, file, prefixes))


def _prefix(column: str) -> str:
    level = column.removesuffix("s").removesuffix("_label")
    if level not in ("fine", "coarse"):
        raise UsageError(f"CIFAR-100's columns are fine and coarse, not {column!r}.")
    return f"{level}_"


def _classes(tree: Tree, batch: File, prefix: str) -> Field:
    if is_binary := batch.extension == "bin":
        meta_name = f"{prefix}label_names.txt" if prefix else "batches.meta.txt"
    else:
        meta_name = "meta" if prefix else "batches.meta"
    meta = _beside(tree, batch, meta_name)
    if meta is None and prefix:
        return numbered_classes(20 if prefix == "coarse_" else 100, tree.shown)
    if meta is None:
        return ClassField(tuple(_CIFAR_10.split()))
    with parsing(tree.where(meta), "a list of class names"):
        data = tree.read(meta)
        lines = data.splitlines() if is_binary else safe_pickle.load(data)[f"{prefix}label_names"]
        stripped = (safe_pickle.text(line).strip() for line in lines)
        return ClassField(tuple(filter(None, stripped)))


def _binary(tree: Tree, file: File, prefixes: dict[str, str]) -> Iterator[Batch]:
    """Each row is the label, or the coarse and the fine one, and then the pixels."""
    tree.check_limit(file)
    width = _ROW + (2 if prefixes["label"] else 1)
    if file.size % width or not file.size:
        raise ValueError(f"{file.size:,} bytes are not a whole number of {width:,}-byte rows")
    with tree.open(file) as stream:
        while data := stream.read(_ROWS_AT_ONCE * width):
            rows = np.frombuffer(data, np.uint8).reshape(-1, width)
            labels = {name: rows[:, int(p == "fine_")].tolist() for name, p in prefixes.items()}
            yield from_planes(rows[:, -_ROW:], _SIDE), labels


def _pickled(tree: Tree, file: File, prefixes: dict[str, str]) -> Iterator[Batch]:
    batch = safe_pickle.load(tree.read(file))
    images = from_planes(batch["data"], _SIDE)
    yield images, {name: list(map(int, batch[f"{p}labels"])) for name, p in prefixes.items()}
