"""ImageNet-style TFRecords: `image/encoded`, with the class ids kept as they are stored."""

import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gandata._base.errors import DatasetError, parsing
from gandata._format import records
from gandata._format.kinds import UNLABELLED, ClassField, Field
from gandata._format.schema import Example, Schema
from gandata._sources import source
from gandata._sources.files import names
from gandata._sources.files.tree import File, Tree
from gandata._sources.options import Options
from gandata._sources.source import Source, example, labelled_by, numbered_classes
from gandata._sources.values import row_key

_KIND = "ImageNet-style TFRecords"
_SHARD = re.compile(r".*[-_]\d+-of-(\d+)(?:\.tfrecords?)?|.*\.tfrecords?")


def claim(tree: Tree, file: File) -> str | None:
    name = file.base_name
    return "" if _SHARD.fullmatch(name) and ".tfrecord-" not in name else None


def read(tree: Tree, files: list[File], options: Options) -> Source:
    options.refuse(_KIND)
    source.check_complete(tree, files)
    return source.from_parts(_KIND, _Records(), replace(tree, files=files), source.with_image({}))


class _Records:
    """A key is a record's number in its split, so every file is counted before any is read."""

    def survey(self, tree: Tree) -> tuple[int, dict[int | None, str], str]:
        count, texts = 0, dict[int | None, str]()
        for _, label, features in _records(tree):
            count += 1
            if label not in texts:
                texts[label] = names.clean((features.get("image/class/text") or [b""])[0])
        return count, texts, tree.shown

    def settle(self, files: list[File], surveys: list[Any]) -> tuple[Schema, list[Any]]:
        counts, texts, shown = zip(*surveys, strict=True)
        splits = [names.split_mentioned(file.name) or "train" for file in files]
        label = _classes(dict(ChainMap(*texts)), shown[0])
        return labelled_by(label), list(zip(splits, source.first_rows(splits, counts), strict=True))

    def read(self, tree: Tree, context: tuple[str, int]) -> Iterator[Example]:
        split, first = context
        for row, (image, label, _) in enumerate(_records(tree), first):
            yield example(row_key(split, row), split, image, label)


def _records(tree: Tree) -> Iterator[tuple[bytes, int | None, dict[str, Any]]]:
    [file] = tree.files
    with parsing(tree.where(file), _KIND), tree.open(file) as stream:
        for features in map(records.decode_example, records.payloads(stream, file.size)):
            image = (features.get("image/encoded") or [None])[0]
            if not isinstance(image, bytes):
                raise ValueError(f"a record has no image/encoded, only {sorted(features)}")
            ids = features.get("image/class/label")
            yield image, max(int(ids[0]), UNLABELLED) if ids else None, features


def _classes(texts: dict[int | None, str], where: str) -> Field:
    """From the text that came with each id. A class without one is named by its id."""
    if None in texts and len(texts) > 1:
        raise DatasetError(
            f"{where} has records with and without image/class/label. Convert each kind alone."
        )
    count = max((label for label in texts if label is not None), default=-1) + 1
    numbered = numbered_classes(count, where, texts)
    return ClassField(tuple(texts.get(i) or n for i, n in enumerate(numbered.names)))
