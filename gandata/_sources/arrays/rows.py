"""Blocks of examples from the rows of an array, for every source that holds pixels in bulk."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._base.errors import parsing
from gandata._format.kinds import UNLABELLED, Field
from gandata._format.pixels import Pixels, contiguous
from gandata._sources.files.tree import File, Tree
from gandata._sources.source import Source, check_class_ids, with_image
from gandata._sources.values import Block

Array = NDArray[Any]
Batch = tuple[Pixels, dict[str, list[int]]]  # images, and the class ids of each field

_BLOCK_BYTES = 1 << 20


def row_blocks(
    split: str,
    images: Array,
    columns: Mapping[str, Sequence[Any]],
    first_row: int = 0,
    to_bytes: Callable[[Array], Array] | None = None,
) -> Iterator[Block]:
    """`images` is NHWC, and may be a view or a memory map: it is copied a block at a time."""
    step = _BLOCK_BYTES // images[0].size + 1
    for start in range(0, len(images), step):
        rows = slice(start, start + step)
        pixels = contiguous(to_bytes(images[rows]) if to_bytes else images[rows])
        yield Block(split, first_row + start, pixels, {n: c[rows] for n, c in columns.items()})


def from_splits(
    images: dict[str, Array],
    label: Field,
    values: dict[str, list[Any]],
    to_bytes: Callable[[Array], Array] | None = None,
) -> Iterator[Block]:
    """One array for each split. In a labelled source, a split without `values` has no class."""
    for split, array in images.items():
        columns = {"label": values.get(split) or [UNLABELLED] * len(array)} if label.names else {}
        yield from row_blocks(split, array, columns, 0, to_bytes)


def from_batches(
    kind: str,
    tree: Tree,
    splits: dict[File, str],
    schema: dict[str, Field],
    batches: Callable[[File], Iterable[Batch]],
) -> Source:
    """Files of images and class ids, whose rows are numbered on through each split."""

    def blocks() -> Iterator[Block]:
        rows: Counter[str] = Counter()
        for file, split in splits.items():
            with parsing(tree.where(file), f"a {kind} batch"):
                for images, labels in batches(file):
                    for name, ids in labels.items():
                        if len(ids) != len(images) or not images.size:
                            raise ValueError(f"it has {len(images)} images and {len(ids)} labels")
                        check_class_ids(ids, len(schema[name].names), tree.where(file))
                    yield from row_blocks(split, images, labels, rows[split])
                    rows[split] += len(images)

    return Source(kind, blocks(), with_image(schema))


def from_planes(rows: Array, side: int) -> Pixels:
    """CIFAR's rows, a red, a green and a blue plane each, as an NHWC view."""
    width = 3 * side * side
    if rows.dtype != np.uint8 or rows.shape[1:] != (width,):
        raise ValueError(f"its pixels are {rows.dtype} {rows.shape}, not rows of {width} bytes")
    return rows.reshape(len(rows), 3, side, side).transpose(0, 2, 3, 1)
