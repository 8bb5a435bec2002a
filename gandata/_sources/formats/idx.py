"""The idx family: MNIST, Fashion-MNIST, KMNIST and EMNIST."""

import contextlib
import math
import re
import string
import struct
import zlib

import numpy as np

from gandata._base.console import warn
from gandata._base.errors import DatasetError, parsing
from gandata._format.kinds import ClassField
from gandata._format.pixels import Pixels
from gandata._sources.arrays.rows import from_splits
from gandata._sources.files import archives, names
from gandata._sources.files.tree import MAX_MEMBER, OVER_LIMIT, File, Tree
from gandata._sources.options import Options
from gandata._sources.source import Source, check_class_ids, labelled_by, numbered_classes

_IMAGES, _LABELS = b"\0\0\x08\x03", b"\0\0\x08\x01"
_MOST_TO_SNIFF = 64

_DIGITS = tuple(string.digits)
_MERGED = (*_DIGITS, *string.ascii_uppercase, *"abdefghnqrt")
_CLASSES = {
    "MNIST": _DIGITS,
    "Fashion-MNIST": (
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ),
    "KMNIST": ("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"),
    "EMNIST digits": _DIGITS,
    "EMNIST mnist": _DIGITS,
    "EMNIST letters": tuple(string.ascii_lowercase),
    "EMNIST balanced": _MERGED,
    "EMNIST bymerge": _MERGED,
    "EMNIST byclass": (*_DIGITS, *string.ascii_uppercase, *string.ascii_lowercase),
}
# These sets share their file names. The first ten labels of either split tell them apart.
_OPENINGS = {
    **dict.fromkeys(("5041921314", "7210414959"), "MNIST"),
    **dict.fromkeys(("9003027255", "9211614657"), "Fashion-MNIST"),
    **dict.fromkeys(("8701424811", "2938338325"), "KMNIST"),
}


def claim(tree: Tree, file: File) -> str | None:
    name, folder = file.base_name, file.folder
    if not re.search(r"idx[13][-._]ubyte(\.gz)?$", name) and not _begins_like_idx(tree, file):
        return None
    if "ubyte" in names.base_name(folder):  # Kaggle puts each file in a folder of its own name
        folder = names.folder_of(folder)
    return f"{folder}/{emnist_set(name)}"


def _begins_like_idx(tree: Tree, file: File) -> bool:
    if len(tree.files) > _MOST_TO_SNIFF or file.name.endswith(".tar"):
        return False
    head = tree.head(file, 4096)
    if archives.compression_of(head) == "gz":
        with contextlib.suppress(zlib.error):
            head = zlib.decompressobj(31).decompress(head, 4)
    return head.startswith((_IMAGES, _LABELS))


def emnist_set(name: str) -> str:
    match = re.match(r"emnist-(\w+)-", name)
    return f"EMNIST {match[1]}" if match else ""


def read(tree: Tree, files: list[File], options: Options) -> Source:
    options.refuse("idx files")
    if tree.single:
        tree, files = _with_labels(tree)
    images: dict[str, Pixels] = {}
    labels: dict[str, Pixels] = {}
    for file in files:
        split = names.split_mentioned(file.base_name) or "train"
        array = _read_array(tree, file)
        first = (images if array.ndim == 3 else labels).setdefault(split, array)
        if not np.array_equal(first, array):  # torchvision keeps each file twice, gzipped and not
            where = tree.where(file)
            raise DatasetError(f"{where} differs from another {split} file beside it. Keep one.")
    for split, array in labels.items():
        if len(array) != (count := len(images.get(split, ()))):
            found = f"{len(array):,} {split} labels and {count:,} {split} images"
            raise DatasetError(f"{tree.shown} has {found}.")
    kind = emnist_set(files[0].base_name) or _recognise(labels, f"{tree.root}/{files[0].name}")
    return as_source(kind, images, labels, tree)


def as_source(
    kind: str, images: dict[str, Pixels], labels: dict[str, Pixels], tree: Tree
) -> Source:
    if kind.startswith("EMNIST"):
        images = {split: array.transpose(0, 2, 1) for split, array in images.items()}
    first = int(kind == "EMNIST letters")
    ids = {split: (array.astype(int) - first).tolist() for split, array in labels.items()}
    count = max((max(values) + 1 for values in ids.values()), default=0)
    known = _CLASSES.get(kind) if ids else None
    label = ClassField(known) if known else numbered_classes(count, tree.shown)
    for split in images:
        check_class_ids(ids.get(split, ()), len(label.names), tree.shown)
        if split not in labels:
            warn(f"{tree.shown} has no labels for its {split} images.")
    grey = {split: array[..., None] for split, array in images.items()}
    return Source(kind, from_splits(grey, label, ids), labelled_by(label))


def _with_labels(tree: Tree) -> tuple[Tree, list[File]]:
    """Given one file of images, look for its labels beside it."""
    folder, _, name = tree.root.path.rpartition("/")
    wanted = name.replace("images", "labels").replace("idx3", "idx1").removesuffix(".gz")
    root = tree.root.elsewhere(folder)
    files = [
        File.of(candidate, "/" + candidate, stamp)
        for candidate in dict.fromkeys((name, wanted, wanted + ".gz"))
        if (stamp := (root / candidate).stamp())
    ]
    return Tree(names.folder_of(tree.shown) or ".", root, files, tree.scratch), files


def _recognise(labels: dict[str, Pixels], path: str) -> str:
    for array in labels.values():
        if kind := _OPENINGS.get("".join(map(str, array[:10]))):
            return kind
    is_kmnist = "kmnist" in names.words("/".join(path.split("/")[-3:]))
    return "KMNIST" if is_kmnist and all(a.max() < 10 for a in labels.values()) else "idx files"


def _read_array(tree: Tree, file: File) -> Pixels:
    with parsing(tree.where(file), "an idx file"), tree.open(file) as packed:
        stream = archives.inflated(packed, archives.compression_of(tree.head(file, 8)))
        magic = stream.read(4)
        if magic not in (_IMAGES, _LABELS):
            raise ValueError("it does not begin with 2049 or 2051")
        shape = struct.unpack(f">{magic[3]}I", stream.read(4 * magic[3]))
        promised, data = math.prod(shape), bytearray()
        if promised > max(MAX_MEMBER, 20 * file.size):
            raise ValueError(f"its header promises {promised:,} bytes, {OVER_LIMIT}")
        # Memory grows with what the file holds, never with what its header says.
        while len(data) <= promised and (block := stream.read(1 << 22)):
            data += block
        if len(data) != promised or not promised:
            held = "more" if len(data) > promised else f"{len(data):,}"
            raise ValueError(f"its header promises {promised:,} bytes, and it holds {held}")
        return np.frombuffer(data, np.uint8).reshape(shape)
