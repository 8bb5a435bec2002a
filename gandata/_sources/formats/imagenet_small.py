"""Downsampled ImageNet: `train_data_batch_N` and `val_data`, pickled or as `.npz`."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from gandata._format.schema import Example
from gandata._options import Options
from gandata._sources.arrays import memory_maps, safe_pickle
from gandata._sources.arrays.rows import from_planes, row_examples
from gandata._sources.files import names
from gandata._sources.files.tree import File, Tree
from gandata._sources.source import Source, check_class_ids, labelled_by, numbered_classes, parsing

_KIND = "downsampled ImageNet"
_CLASSES = 1000


def claim(tree: Tree, file: File) -> str | None:
    name = names.base_name(file.name)
    if not re.fullmatch(r"(train_data_batch_\d+|val_data)(\.npz)?", name):
        return None
    if name == "val_data.npz" and not re.search(rb"(data|labels)\.npy", tree.head(file, 64)):
        return None
    return names.extension(name)


def read(tree: Tree, files: list[File], options: Options) -> Source:
    options.refuse(_KIND)
    by_name = {file.name: file for file in files}

    def examples() -> Iterator[Example]:
        rows: Counter[str] = Counter()
        for file in map(by_name.__getitem__, names.class_order(by_name)):
            split = "train" if "batch" in names.base_name(file.name) else "validation"
            with parsing(tree.where(file), f"a batch of {_KIND}"):
                if file.name.endswith(".npz"):
                    batch = memory_maps.arrays_in(tree, file)
                else:
                    batch = safe_pickle.load(tree.read(file))
                images = from_planes(batch["data"], math.isqrt(batch["data"].shape[1] // 3))
                labels = [int(label) - 1 for label in batch["labels"]]
                if len(labels) != len(images) or not images.size:
                    raise ValueError(f"it has {len(images)} images and {len(labels)} labels")
            where = f"{tree.where(file)} (whose labels should count from 1)"
            check_class_ids(labels, _CLASSES, where)
            yield from row_examples(split, images, {"label": labels}, rows[split])
            rows[split] += len(labels)

    return Source(_KIND, examples(), labelled_by(numbered_classes(_CLASSES, tree.shown)))
