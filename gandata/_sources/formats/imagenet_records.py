"""ImageNet-style TFRecords: `image/encoded`, with the class ids kept as they are stored."""

import re
from collections import Counter
from collections.abc import Iterator

from gandata._errors import DatasetError
from gandata._format import records
from gandata._format.kinds import UNLABELLED, ClassField, Field
from gandata._format.schema import Example
from gandata._options import Options
from gandata._sources.arrays.rows import row_key
from gandata._sources.files import names
from gandata._sources.files.tree import File, Tree
from gandata._sources.source import (
    Source,
    check_complete,
    example,
    labelled_by,
    numbered_classes,
    parsing,
)

_KIND = "ImageNet-style TFRecords"
_SHARD = re.compile(r".*[-_]\d+-of-(\d+)(?:\.tfrecords?)?|.*\.tfrecords?")


def claim(tree: Tree, file: File) -> str | None:
    name = names.base_name(file.name)
    return "" if _SHARD.fullmatch(name) and ".tfrecord-" not in name else None


def read(tree: Tree, files: list[File], options: Options) -> Source:
    options.refuse(_KIND)
    check_complete(tree, files)

    def examples() -> Iterator[Example]:
        rows: Counter[str] = Counter()
        texts: dict[int | None, str] = {}
        for file in files:
            split = names.split_mentioned(file.name) or "train"
            with parsing(tree.where(file), _KIND), tree.open(file) as stream:
                for payload in records.payloads(stream, file.size):
                    features = records.decode_example(payload)
                    image = (features.get("image/encoded") or [None])[0]
                    if not isinstance(image, bytes):
                        raise ValueError(f"a record has no image/encoded, only {sorted(features)}")
                    ids = features.get("image/class/label")
                    label = max(int(ids[0]), UNLABELLED) if ids else None
                    if label not in texts:
                        text = (features.get("image/class/text") or [b""])[0]
                        texts[label] = names.clean(text.decode(errors="surrogateescape"))
                    yield example(row_key(split, rows[split]), split, image, label)
                    rows[split] += 1
        source.schema |= labelled_by(_classes(texts, tree.shown))

    source = Source(_KIND, examples())
    return source


def _classes(texts: dict[int | None, str], where: str) -> Field:
    """From the text that came with each id. A class without one is named by its id."""
    if None in texts and len(texts) > 1:
        raise DatasetError(
            f"{where} has records with and without image/class/label. Convert them apart."
        )
    count = max((label for label in texts if label is not None), default=-1) + 1
    numbered = numbered_classes(count, where)
    return ClassField(tuple(texts.get(i) or n for i, n in enumerate(numbered.names)))
