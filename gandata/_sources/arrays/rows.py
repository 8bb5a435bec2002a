"""Examples from the rows of an array, for every source that holds pixels in bulk."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._format.pixels import Pixels, contiguous
from gandata._format.schema import Example

_BLOCK_BYTES = 1 << 20


def row_key(split: str, row: int) -> str:
    return f"{split}/{row}"


def row_examples(
    split: str,
    images: NDArray[Any],
    columns: Mapping[str, Sequence[Any]],
    first_row: int = 0,
    to_bytes: Callable[[NDArray[Any]], NDArray[Any]] | None = None,
) -> Iterator[Example]:
    """`images` is NHWC, and may be a view or a memory map: it is copied a block at a time."""
    count, height, width, channels = images.shape
    shape, size = (height, width, channels), height * width * channels
    step = _BLOCK_BYTES // size + 1
    for start in range(0, count, step):
        block = images[start : start + step]
        data = contiguous(to_bytes(block) if to_bytes else block).tobytes()
        for row in range(start, start + len(block)):
            at = (row - start) * size
            fields = {"image": (shape, data[at : at + size])}
            for name, values in columns.items():
                fields[name] = values[row]
            yield Example(row_key(split, first_row + row), split, fields)


def from_planes(rows: NDArray[Any], side: int) -> Pixels:
    """CIFAR's rows, a red, a green and a blue plane each, as an NHWC view."""
    if rows.dtype != np.uint8 or rows.ndim != 2 or rows.shape[1] != 3 * side * side:
        raise ValueError(
            f"its pixels are {rows.dtype} {rows.shape}, not rows of {3 * side * side} bytes"
        )
    return rows.reshape(len(rows), 3, side, side).transpose(0, 2, 3, 1)
