"""`.npy` and `.npz` files. The arrays' names say which is which: `x_train`, `test_labels`."""

from collections import defaultdict

from gandata._base.console import decided, some
from gandata._base.errors import DatasetError, UsageError
from gandata._base.wording import flag, flags
from gandata._sources.arrays import meaning
from gandata._sources.arrays.rows import Array
from gandata._sources.files import array_files, memory_maps, names
from gandata._sources.files.tree import File, Tree
from gandata._sources.options import Options
from gandata._sources.source import Source

_IMAGE_WORDS = {"x", "image", "images", "img", "imgs", "data", "pixels"}
_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}


def claim(tree: Tree, file: File) -> str | None:
    is_numpy = file.extension in ("npy", "npz")
    return "" if is_numpy or (tree.single and tree.head(file, 6) == b"\x93NUMPY") else None


def read(tree: Tree, files: list[File], options: Options) -> Source:
    options.refuse("NumPy files", "file_column")
    shown, each = tree.shown, ""
    if len(files) > 1:
        each = array_files.iterable_for(shown, files[0].extension)
    found: dict[tuple[str, str], dict[str, Array]] = defaultdict(dict)
    for file in files:
        stem = file.name.rpartition(".")[0]
        for name, array in memory_maps.arrays_in(tree, file).items():
            split = names.split_mentioned(name) or names.split_mentioned(stem) or "train"
            role = _role(name, names.base_name(stem), array, options)
            found[role, split][f"{file.name} ({name})" if name else file.name] = array
    chosen: dict[str, dict[str, Array]] = {"images": {}, "labels": {}, "": {}}
    for (role, split), candidates in found.items():
        listed = some(list(candidates))
        if role and len(candidates) > 1:
            fix = (
                f"Choose with {flag('label_column')}."
                if role == "labels"
                else f"Join them, or keep one. {each}"
            )
            raise DatasetError(f"{shown} has several arrays of {split} {role}: {listed}. {fix}")
        chosen[role][split] = next(iter(candidates.values()))
    images, labels = chosen["images"], {} if "label" in options.unwanted else chosen["labels"]
    is_settled = bool(labels or options.labels or options.label_column or options.unwanted)
    for split in chosen[""]:
        _leave_out(found["", split], None if is_settled else images.get(split), shown)
    if options.label_column and not labels:
        raise UsageError(
            f"{flag('label_column')}: {shown} has no array {some(options.label_column)}."
        )
    if options.labels:
        if len(images) > 1 or options.labels[1:]:
            raise UsageError(
                f"{flag('labels')} fits one array of images, and {shown} has {len(images)}."
            )
        data = tree.root.elsewhere(options.labels[0]).read()
        labels = dict.fromkeys(images, memory_maps.from_bytes(data, options.labels[0]))
    if not images or labels.keys() - images.keys():
        split = min(labels.keys() - images.keys(), default="train")
        raise DatasetError(f"{shown} has no array of {split} images. Name it x_{split}. {each}")
    return meaning.from_arrays(images, labels, shown, options)


def _leave_out(arrays: dict[str, Array], unlabelled: Array | None, shown: str) -> None:
    """An array with a row for each image that has no label may well hold the labels."""
    for where, array in arrays.items():
        if unlabelled is not None and array.shape[:1] == unlabelled.shape[:1]:
            name = names.base_name(where.removesuffix(".npy")).rpartition(" (")[2].rstrip(")")
            word = next((w for w in names.words(name) if w not in names.SPLIT_WORDS), name)
            raise DatasetError(
                f"{shown} has the array {where}, which may hold the labels. Say whether it does.\n"
                f"  Labels: {flags(label_column=word)}\n  No labels: {flags(fields={'label': ''})}"
            )
    decided(f"Left out the arrays {some(list(arrays))}. {flag('label_column')} picks the labels.")


def _role(name: str, stem: str, array: Array, options: Options) -> str:
    said = set(names.words(name)) - {"arr", "0"} or set(names.words(stem))
    if any(wanted in (name, stem) or wanted.lower() in said for wanted in options.label_column):
        return "labels"
    if (said & _LABEL_WORDS and "names" not in said) or "arr_1" in (name, stem):
        return "" if options.label_column else "labels"
    if array.ndim > 2 or (array.ndim == 2 and (said & _IMAGE_WORDS or name in ("", "arr_0"))):
        return "images"
    return ""
