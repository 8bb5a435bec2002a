"""Image files in folders or an archive, labelled by their folders or by tables."""

import itertools
from collections.abc import Iterator

from gandata._console import counted, say, some
from gandata._errors import DatasetError
from gandata._format.kinds import UNLABELLED, ClassField
from gandata._format.manifest import Reject
from gandata._format.schema import Example
from gandata._images import sniff
from gandata._options import Options
from gandata._parallel import overlapped
from gandata._sources.files import layout, names
from gandata._sources.files.tree import File, Tree, locate
from gandata._sources.source import Source, example, labelled_by
from gandata._sources.tables import join
from gandata._sources.tables.join import Labels, TableFile

_TABLES = ("dataset.json", "metadata.csv", "metadata.jsonl")
_SIDECARS = ("txt", "json", "xml", "caption")  # not worth a request each in an object store
_ARCHIVES = ("zip", "tar", "tgz", "gz", "bz2", "xz", "7z", "rar")


def read(tree: Tree, options: Options) -> Source:
    images, others = _separate(tree)
    if not images:
        raise DatasetError(_nothing_found(tree))
    paths = [file.name for file in images]
    wrapping = layout.wrapping(paths)
    keys = [path[len(wrapping) :] for path in paths] if wrapping else paths

    loaded = _load_tables(tree, others, options)
    if not loaded:
        options.refuse("images without a label table (give one with --labels)")
    splits, has_splits = layout.splits(keys, tree.shown, has_table=bool(loaded))
    labelled = join.from_tables(loaded, paths, keys, splits, options) if loaded else None
    if labelled:
        used = {table.shown for table in loaded}
        others = [file for file in others if tree.where(file) not in used]
    else:
        if loaded:  # they hold no labels, so unclear folders must be refused after all
            layout.splits(keys, tree.shown, has_table=False)
        labelled = _from_folders(keys, has_splits)
    _warn_about_classes_missing_from_train(labelled, splits)

    def examples() -> Iterator[Example]:
        for number, (file, key) in enumerate(zip(images, keys, strict=True)):
            if number not in labelled.left_out:
                yield example(key, splits[number], tree.content(file), labelled.values[number])

    left_out = [Reject(keys[number], why) for number, why in labelled.left_out.items()]
    given = options.labels and tree.root.elsewhere(options.labels).absolute()
    passed_over = [file.name for file in others if tree.root + file.path != given]
    rejects = labelled.stray_rows + left_out
    schema = labelled_by(labelled.label)
    return Source(
        "image files", examples(), schema, tree.root, labelled.channels, rejects, passed_over
    )


def _warn_about_classes_missing_from_train(labelled: Labels, splits: list[str]) -> None:
    """A class that train lacks is more often misspelled than meant."""
    if not isinstance(labelled.label, ClassField) or "train" not in splits:
        return
    pairs = {(split == "train", n) for split, n in zip(splits, labelled.values, strict=True)}
    lacking = [
        name
        for n, name in enumerate(labelled.label.names)
        if (False, n) in pairs and (True, n) not in pairs
    ]
    if lacking:
        say(f"These classes are in another split but not in train: {some(lacking)}")


def _load_tables(tree: Tree, others: list[File], options: Options) -> list[TableFile]:
    """The table that was asked for, or else those in the source that have a usual name."""
    if not options.labels:
        found = [file for file in others if names.base_name(file.name).lower() in _TABLES]
        return [
            TableFile(tree.where(file), tree.read(file), names.folder_of(file.name), False)
            for file in found
        ]
    data = tree.root.elsewhere(options.labels).read_if_there()
    if data is None:
        raise DatasetError(f"The label table {options.labels} does not exist.")
    return [TableFile(options.labels, data, "", True)]


def _separate(tree: Tree) -> tuple[list[File], list[File]]:
    """Images and other files. A file counts as an image by its name or by its content."""
    remote = locate(tree.root, tree.files[0]).is_remote
    never = sniff.CAMERA_RAW.union(_SIDECARS if remote else ())
    unsure = [file for file in tree.files if names.extension(file.name) not in sniff.EXTENSIONS]

    def is_image(file: File) -> bool:
        may_be = names.extension(file.name) not in never
        return may_be and sniff.is_image(tree.head(file, sniff.HEAD))

    verdicts = overlapped(is_image, unsure) if remote else map(is_image, unsure)
    others = [file for file, verdict in zip(unsure, verdicts, strict=True) if not verdict]
    not_images = set(others)
    return [file for file in tree.files if file not in not_images] if others else tree.files, others


def _nothing_found(tree: Tree) -> str:
    if tree.single:
        hint = sniff.lookalike(tree.head(tree.files[0], 64))
        return f"{tree.shown} is not an image, an archive or a dataset that gandata knows{hint}."
    found = [file.name for file in tree.files]
    message = (
        f"{tree.shown} holds no images, and no dataset that gandata knows, "
        f"in its {counted(len(found), 'file')} ({some(found, 3)})."
    )
    if any(names.extension(name) in _ARCHIVES for name in found):
        message += " Archives inside it are not opened: give one as the source, or unpack them."
    return message


def _from_folders(keys: list[str], has_splits: bool) -> Labels:
    classes = [""] * len(keys)
    sure = layout.sure_classes(keys) if has_splits else set()
    left_out: dict[int, str] = {}
    by_folder = itertools.groupby(
        range(len(keys)), lambda n: has_splits and layout.top_folder(keys[n])
    )
    for folder, group in by_folder:
        numbers = list(group)
        if folder == "":
            left_out |= dict.fromkeys(numbers, "beside the split folders, so it is in no split")
            continue
        paths = [keys[n][len(folder) + 1 :] for n in numbers] if folder else keys
        found = layout.classes(paths, folder or "", sure)
        has_classes = any(found)
        for number, name in zip(numbers, found, strict=True):
            classes[number] = name
            if has_classes and not name:
                left_out[number] = "beside the class folders, so it has no class"
    order = names.class_order(name for name in classes if name)
    if not order:
        return Labels(ClassField(), [None] * len(keys), left_out)
    ids = {name: number for number, name in enumerate(order)} | {"": UNLABELLED}
    return Labels(ClassField(order), [ids[name] for name in classes], left_out)
