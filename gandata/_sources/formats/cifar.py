"""CIFAR-10 and CIFAR-100, in their Python and binary layouts."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gandata._console import some
from gandata._errors import DatasetError, UsageError
from gandata._format.kinds import ClassField, Field
from gandata._format.pixels import Pixels
from gandata._format.schema import Example
from gandata._options import Options
from gandata._sources.arrays import safe_pickle
from gandata._sources.arrays.rows import from_planes, row_examples
from gandata._sources.files import names
from gandata._sources.files.tree import File, Tree
from gandata._sources.source import Source, check_class_ids, labelled_by, numbered_classes, parsing

_SIDE = 32
_ROW = 3 * _SIDE * _SIDE
_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
_ROWS_AT_ONCE = 300
_CIFAR_10 = "airplane automobile bird cat deer dog frog horse ship truck"
_META = ("meta", "fine_label_names.txt", "coarse_label_names.txt")


def claim(tree: Tree, file: File) -> str | None:
    name, folder = names.base_name(file.name), names.folder_of(file.name)
    if not _BATCH.fullmatch(name):
        return None
    if "batch" not in name:  # `train` and `test.bin` could be anything
        is_binary = name.endswith(".bin")
        looks_right = file.size % (_ROW + 2) == 0 if is_binary else tree.head(file, 1) == b"\x80"
        if not (looks_right and file.size) and not any(_beside(tree, file, meta) for meta in _META):
            return None
    return f"{folder}/{'batch' in name}/{name.endswith('.bin')}"


def _beside(tree: Tree, file: File, name: str) -> File | None:
    wanted = f"{names.folder_of(file.name)}/{name}".lstrip("/")
    return next((other for other in tree.files if other.name == wanted), None)


class _Layout(NamedTuple):
    is_binary: bool
    prefix: str  # of the names for labels: `fine_` or `coarse_` in CIFAR-100, none in CIFAR-10


def read(tree: Tree, files: list[File], options: Options) -> Source:
    is_100 = "batch" not in names.base_name(files[0].name)
    kind = "CIFAR-100" if is_100 else "CIFAR-10"
    options.refuse(kind, "labels", "file_column", *([] if is_100 else ["label_column"]))
    level = ",".join(options.label_column).removesuffix("s").removesuffix("_label") or "fine"
    if level not in ("fine", "coarse"):
        raise UsageError(f"--label-column for CIFAR-100 is fine or coarse, not {level!r}.")
    found = {re.sub(r"\D", "", names.base_name(file.name)) for file in files} - {""}
    if found and not tree.single and (missing := sorted(set("12345") - found)):
        raise DatasetError(
            f"{tree.shown} is incomplete: it lacks {some([f'data_batch_{n}' for n in missing])}."
        )
    layout = _Layout(files[0].name.endswith(".bin"), f"{level}_" if is_100 else "")
    label = _classes(tree, files[0], layout)
    blocks = _binary if layout.is_binary else _pickled

    def examples() -> Iterator[Example]:
        rows = {"train": 0, "test": 0}
        for file in files:
            split = "test" if names.base_name(file.name).startswith("test") else "train"
            with parsing(tree.where(file), f"a {kind} batch"):
                for images, labels in blocks(tree, file, layout.prefix):
                    check_class_ids(labels, len(label.names), tree.where(file))
                    yield from row_examples(split, images, labels, rows[split])
                    rows[split] += len(labels)

    return Source(kind, examples(), labelled_by(label))


def _classes(tree: Tree, batch: File, layout: _Layout) -> Field:
    if layout.is_binary:
        meta_name = f"{layout.prefix}label_names.txt" if layout.prefix else "batches.meta.txt"
    else:
        meta_name = "meta" if layout.prefix else "batches.meta"
    meta = _beside(tree, batch, meta_name)
    if meta is None and layout.prefix:
        return numbered_classes(20 if layout.prefix == "coarse_" else 100, tree.shown)
    if meta is None:
        return ClassField(tuple(_CIFAR_10.split()))
    with parsing(tree.where(meta), "a list of class names"):
        data = tree.read(meta)
        if layout.is_binary:
            lines = data.splitlines()
        else:
            lines = safe_pickle.load(data)[f"{layout.prefix}label_names"]
        stripped = (safe_pickle.text(line).strip() for line in lines)
        return ClassField(tuple(filter(None, stripped)))


def _binary(tree: Tree, file: File, prefix: str) -> Iterator[tuple[Pixels, list[int]]]:
    """Each row is the label, or the coarse and the fine one, and then the pixels."""
    tree.check_limit(file)
    width = _ROW + (2 if prefix else 1)
    if file.size % width or not file.size:
        raise ValueError(f"{file.size:,} bytes are not a whole number of {width:,}-byte rows")
    with tree.open(file) as stream:
        while data := stream.read(_ROWS_AT_ONCE * width):
            rows = np.frombuffer(data, np.uint8).reshape(-1, width)
            yield from_planes(rows[:, -_ROW:], _SIDE), rows[:, int(prefix == "fine_")].tolist()


def _pickled(tree: Tree, file: File, prefix: str) -> Iterator[tuple[Pixels, list[int]]]:
    batch = safe_pickle.load(tree.read(file))
    images, labels = from_planes(batch["data"], _SIDE), list(map(int, batch[f"{prefix}labels"]))
    if len(labels) != len(images) or not labels:
        raise ValueError(f"it has {len(images)} images and {len(labels)} labels")
    yield images, labels
