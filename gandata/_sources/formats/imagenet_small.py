"""Downsampled ImageNet: `train_data_batch_N` and `val_data`, pickled or as `.npz`."""

import math
import re
from collections.abc import Iterator

from gandata._sources.arrays import safe_pickle
from gandata._sources.arrays.rows import Batch, from_batches, from_planes
from gandata._sources.files import memory_maps, names
from gandata._sources.files.tree import File, Tree
from gandata._sources.options import Options
from gandata._sources.source import Source, check_class_ids, numbered_classes

_KIND = "downsampled ImageNet"
_CLASSES = 1000


def claim(tree: Tree, file: File) -> str | None:
    name = file.base_name
    if not re.fullmatch(r"(train_data_batch_\d+|val_data)(\.npz)?", name):
        return None
    if name == "val_data.npz" and not re.search(rb"(data|labels)\.npy", tree.head(file, 64)):
        return None
    return file.extension


def read(tree: Tree, files: list[File], options: Options) -> Source:
    options.refuse(_KIND)

    def batches(file: File) -> Iterator[Batch]:
        is_npz = file.extension == "npz"
        batch = memory_maps.arrays_in(tree, file) if is_npz else safe_pickle.load(tree.read(file))
        images = from_planes(batch["data"], math.isqrt(batch["data"].shape[1] // 3))
        ids = [int(label) - 1 for label in batch["labels"]]
        check_class_ids(ids, _CLASSES, f"{tree.where(file)} (whose labels should count from 1)")
        yield images, {"label": ids}

    by_name = {file.name: file for file in files}
    files = [by_name[name] for name in names.class_order(by_name)]
    splits = {file: "train" if "batch" in file.base_name else "validation" for file in files}
    return from_batches(_KIND, tree, splits, {"label": numbered_classes(_CLASSES, _KIND)}, batches)
