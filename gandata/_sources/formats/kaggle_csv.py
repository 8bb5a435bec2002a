"""Kaggle's MNIST tables: a row of pixels an image, after a label if there is one."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from gandata._base.errors import DatasetError, parsing
from gandata._sources.arrays import meaning
from gandata._sources.arrays.rows import Array
from gandata._sources.files import names
from gandata._sources.files.tree import File, Tree
from gandata._sources.formats import idx
from gandata._sources.options import Options
from gandata._sources.source import Source
from gandata._sources.tables.text import TableFile

_KIND = "a table of pixels"
_SEPARATORS = ",;\t|"
_PIXEL = re.compile(r"(?i)\W*(pixel[ _]?\d+|\d+x\d+)\W*")
_HEAD = 1 << 15


def claim(tree: Tree, file: File) -> str | None:
    if file.extension not in ("csv", "tsv") and not tree.single:
        return None
    head = tree.head(file, _HEAD).replace(b"\0", b"").decode("latin-1")
    named = re.search(r"(?i)pixel[ _]?\d+\W+pixel[ _]?\d+\W+pixel|1x1\W+1x2", head)
    bare = re.match(r"\W*(\d{1,3}[,;\t]){783,784}\d{1,3}\s*[\r\n]", head)
    group = f"{file.folder}/{idx.emnist_set(file.base_name)}"
    return group if named or bare else None


def read(tree: Tree, files: list[File], options: Options) -> Source:
    options.refuse(_KIND)
    images, labels = {}, {}
    for file in files:
        split = names.split_mentioned(file.base_name) or "train"
        if split in images:
            raise DatasetError(f"{tree.where(file)} is a second table of {split} pixels. Keep one.")
        images[split], found = _table(TableFile.within(tree, file))
        if found is not None:
            labels[split] = found
    if emnist := idx.emnist_set(files[0].base_name):
        with parsing(tree.shown, emnist):
            images = {s: rows.astype(np.uint8).reshape(-1, 28, 28) for s, rows in images.items()}
        return idx.as_source(emnist, images, labels, tree)
    return replace(meaning.from_arrays(images, labels, tree.shown, options), kind=_KIND)


def _columns(header: list[str], where: str) -> tuple[list[int], int | None]:
    """The pixels' columns, by number in case they were sorted as text; and the label's."""
    numbers, rest = {}, []
    for column, cell in enumerate(header):
        if _PIXEL.fullmatch(cell):
            numbers[column] = list(map(int, re.findall(r"\d+", cell)))
        elif names.words(cell)[:1] not in ([], ["id"], ["index"], ["unnamed"]):
            rest.append(column)
    labels = [i for i in rest if {"label", "class"} & set(names.words(header[i]))] or rest
    if len(labels) > 1:
        raise DatasetError(f"{where} has several columns besides its pixels. Name one label.")
    return sorted(numbers, key=numbers.__getitem__), labels[0] if labels else None


def _table(file: TableFile) -> tuple[Array, Array | None]:
    text, where = file.text, file.shown
    separator = max(_SEPARATORS, key=text[:_HEAD].count)
    filled = (line for line in text.splitlines() if line.strip(separator + ' "'))
    lines = [line.rstrip(separator + " ") for line in filled]
    headers = (i for i, line in enumerate(lines[:20]) if re.search(r"(?i)pixel[ _]?\d|1x2", line))
    start = next(headers, None)
    width = lines[start or 0].count(separator) + 1
    if start is None:
        pixels, label = list(range(width - 784, width)), 0 if width == 785 else None
    else:
        pixels, label = _columns(lines[start].split(separator), where)
        lines = lines[start + 1 :]
    if not lines or math.isqrt(len(pixels)) ** 2 != len(pixels):
        raise DatasetError(
            f"{where} has {len(lines):,} rows of {len(pixels):,} pixels. Only square grey images "
            "are read from a table: reshape others in NumPy, and pass them to gandata.convert."
        )
    with parsing(where, _KIND):
        for number, line in enumerate(lines, 1):
            if line.count(separator) + 1 != width:
                raise ValueError(f"row {number} has {line.count(separator) + 1} cells, not {width}")
        columns = pixels if label is None else [*pixels, label]
        dialect: dict[str, Any] = {"delimiter": separator, "quotechar": '"', "comments": None}
        values = np.loadtxt(lines, np.float32, usecols=columns, ndmin=2, **dialect)
    images = values[:, : len(pixels)]
    if start is None and label is not None and not values[:, -1].any() and images[:, -1].any():
        raise DatasetError(
            f"{where} seems to have its labels last. Move them first, or add a header."
        )
    if not (images % 1).any():
        images = images.astype(np.int32)
    return images, None if label is None else values[:, -1]
