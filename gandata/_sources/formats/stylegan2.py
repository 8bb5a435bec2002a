"""StyleGAN2's TFRecords, one file a resolution. Only the largest is read."""

import re
from collections.abc import Iterator

import numpy as np

from gandata._base.errors import DatasetError, parsing
from gandata._format import records
from gandata._format.kinds import Field
from gandata._sources.arrays import meaning
from gandata._sources.arrays.rows import row_blocks
from gandata._sources.files import memory_maps
from gandata._sources.files.tree import File, Tree
from gandata._sources.options import Options
from gandata._sources.source import Source, labelled_by
from gandata._sources.values import Block

_KIND = "StyleGAN2 TFRecords"


def claim(tree: Tree, file: File) -> str | None:
    match = re.fullmatch(r"(.*)-r(\d\d\.tfrecords|xx\.labels)", file.name)
    return match[1] if match else None


def read(tree: Tree, files: list[File], options: Options) -> Source:
    options.refuse(_KIND)
    label, labels = Field(), None
    if files[-1].name.endswith(".labels"):
        *files, file = files
        array = memory_maps.from_bytes(tree.read(file), tree.where(file))
        if array.size:
            label, labels = meaning.label_values(array, tree.where(file))
    if not files:
        raise DatasetError(f"{tree.shown} has StyleGAN2 labels, and no .tfrecords file.")
    largest, where = files[-1], tree.where(files[-1])

    def blocks() -> Iterator[Block]:
        count = 0
        with parsing(where, _KIND), tree.open(largest) as stream:
            for payload in records.payloads(stream, largest.size):
                features = records.decode_example(payload)
                planes = np.frombuffer(features["data"][0], np.uint8).reshape(1, *features["shape"])
                if planes.ndim != 4 or planes.shape[1] not in (1, 3, 4):
                    raise ValueError(f"an image has the shape {features['shape']}")
                if labels is None or count < len(labels):
                    columns = {"label": labels[count : count + 1]} if labels and label.names else {}
                    yield from row_blocks("train", planes.transpose(0, 2, 3, 1), columns, count)
                count += 1
        if labels is not None and count != len(labels):
            raise DatasetError(f"{where} has {count:,} images for {len(labels):,} labels.")

    return Source(_KIND, blocks(), labelled_by(label), tree.root, is_bulky=not largest.is_copy)
