"""Image files in folders or an archive, labelled by their folders or by tables."""

import itertools
from collections.abc import Iterable
from typing import Any

from gandata._base.console import counted, some, warn
from gandata._base.errors import DatasetError
from gandata._base.wording import Advice, Message, flag, flags
from gandata._format.kinds import ClassField
from gandata._format.manifest import Reject
from gandata._images import sniff
from gandata._sources.files import array_files, hints, layout, names, nested, patterns
from gandata._sources.files.draft import SourceDraft
from gandata._sources.files.layout import Layout
from gandata._sources.files.partners import Partners
from gandata._sources.files.patterns import Pattern
from gandata._sources.files.tree import File, Tree, locate
from gandata._sources.options import Options
from gandata._sources.source import Item, Source, Unused, with_image
from gandata._sources.tables import join
from gandata._sources.tables.splits import apply_splits

KIND = "image files"

# In an object store, files with these extensions are not read to see whether they are images.
_SIDECARS = ("txt", "json", "xml", "caption", "cls", *array_files.EXTENSIONS)
_ADVICE: dict[str | Message, Advice] = {layout.NO_CLASS: Advice("defaults", "CLASS", "label")}
_ARCHIVES = ("zip", "tar", "tgz", "7z", "rar", "zst")


def read(tree: Tree, options: Options, given: Layout | None = None) -> Source:
    """With a `given` layout, the tree is one part of a larger source."""
    images, others = separate(tree)
    if not images:
        hints.warn_about_unsupported(tree, [], others)
        if given:
            return Source(KIND, [Unused([file.name for file in others])], {})
        raise DatasetError(_nothing_found(tree))
    tables = join.Tables(tree, images, others, options)
    wanted = [Pattern(nested.as_folders(text), flag("images")) for text in options.images]
    tied = set.intersection(*({*pattern.variables} for pattern in wanted)) if wanted else set()
    partners = [Partners(n, where, tree, images, tied) for n, where in options.partners.items()]
    for partner in () if given else partners:
        partner.check_any()
    draft = _choose(tree, images, wanted, partners, tables.named_files)
    has_label = tables.has_labels or "label" in options.partners
    if not wanted:
        _read_folders(tree, draft, options, has_label, given)
    if not has_label and any(draft.classes):
        draft.add_classes(options.kinds.get("label"))
    for number in range(1, len(draft.keys)):
        if draft.keys[number] == draft.keys[number - 1]:
            draft.left_out[number] = "two files have this name, in different Unicode forms"
    if options.splits:
        apply_splits(tree, images, draft, options)
    tables.add_to(draft)
    for partner in partners:
        partner.add_to(draft, options)
    _warn_about_classes_missing_from_train(draft)

    lists = {tree.root.elsewhere(path).absolute() for _, path in options.splits}
    used = {*tables.named_files, *(file for partner in partners for file in partner.files)}
    unused = [file for file in others if file not in used and not tables.is_used(file)]
    unused = [file for file in unused if tree.root + file.path not in lists]
    if inner := [file.name for file in nested.archives_in(unused)]:
        warn(
            f"Not opening {counted(len(inner), 'archive')} beside the images: {some(inner, 3)}. "
            f"Unpack them, or name them as in {flags(images=inner[0] + '/**/*')}",
            topic="unopened archives",
        )
    hints.warn_about_unsupported(tree, draft.files, unused)
    hints.warn_about_files_beside_images(draft.files, unused)
    hints.warn_about_samples_of_several_pictures(draft.files)
    if len(draft.files) < len(images):
        used.update(draft.files)
        unused += [file for file in images if file not in used]
    rejects = draft.stray_rows + [
        Reject(draft.keys[n], why, advice=_ADVICE.get(why, draft.advice.get(n)))
        for n, why in draft.left_out.items()
    ]
    items: Iterable[Item] = itertools.chain(
        rejects, draft.examples(tree), [Unused([f.name for f in unused])]
    )
    return Source(KIND, items, with_image(draft.schema), tree.root)


def _choose(
    tree: Tree,
    images: list[File],
    wanted: list[Pattern],
    partners: list[Partners],
    named: set[File],
) -> SourceDraft:
    """The files that are examples. One that holds a field of another example is none."""
    files, keys, ties = images, [file.name for file in images], [dict[str, str]()] * len(images)
    if wanted:
        roots = patterns.roots_of(images)
        found = list(patterns.matches(wanted, images, roots))
        for pattern in wanted:
            if not any(pattern.match(key) for _, key, _ in found):
                raise pattern.unmatched(images, roots, tree.shown)
        files, keys, ties = map(list, zip(*found, strict=True))
    taken = set(named)
    for partner in partners:
        for file, tie in zip(files, ties, strict=True):
            taken.update(other for other in partner.of(file, tie) if other is not file)
    if taken:
        kept = [file not in taken for file in files]
        columns: Any = files, keys, ties
        files, keys, ties = (list(itertools.compress(column, kept)) for column in columns)
    if not files:
        raise DatasetError(
            f"Every image of {tree.shown} is a field of another, so none is an example."
        )
    splits = [tie.get("split", "train") for tie in ties]
    return SourceDraft(files, keys, splits, ties, [tie.get("label", "") for tie in ties])


def _read_folders(
    tree: Tree, draft: SourceDraft, options: Options, has_label: bool, given: Layout | None
) -> None:
    """Without patterns, the folders give the keys, the splits and the classes."""
    paths, has_table = draft.keys, has_label or bool(options.splits)
    wrapping, by_folder = given or layout.read_layout(paths, tree.shards, tree.shown, has_table)
    places = [by_folder[names.folder_of(path)] for path in paths]
    draft.keys = [path[len(wrapping) :] for path in paths]
    draft.splits = [place.split for place in places]
    draft.classes = [place.label for place in places]
    if not has_label:
        kept = ("", layout.NO_CLASS) if "label" in options.defaults else ("",)
        draft.left_out = {n: p.problem for n, p in enumerate(places) if p.problem not in kept}
        hints.warn_about_numbered_folders(draft)
    if not tree.shards and not options.fields:
        hints.warn_about_parallel_folders(tree, draft)
    if not tree.shards and not options.splits:
        hints.warn_about_unused_folders(by_folder, wrapping, has_label)
    is_unlabelled = not has_label and not any(draft.classes)
    if options.holdout and wrapping and tree.files[0].offset < 0 and is_unlabelled:
        warn(
            f"Keys omit {wrapping}, the only folder. A second folder would change every key, and "
            f"so which images {flag('holdout')} picks. To keep the keys stable, add: "
            + flags(images="{label}/*")
        )


def _warn_about_classes_missing_from_train(draft: SourceDraft) -> None:
    """A class that train lacks is more often misspelled than meant."""
    label = draft.schema.get("label")
    if not isinstance(label, ClassField) or "train" not in draft.splits:
        return
    ids = draft.columns["label"]
    others = set(ids) - {n for n, split in zip(ids, draft.splits, strict=True) if split == "train"}
    if lacking := [name for number, name in enumerate(label.names) if number in others]:
        warn(
            f"These classes are in another split but not in train: {some(lacking)}",
            topic="classes not in train",
        )


def separate(tree: Tree) -> tuple[list[File], list[File]]:
    """Images and other files. A file counts as an image by its name or by its content."""
    holder = locate(tree.root, tree.files[0])
    never = sniff.CAMERA_RAW.union(_SIDECARS if holder.is_remote else ())
    unsure = [file for file in tree.files if not names.is_image(file.name)]

    def is_image(file: File) -> bool:
        return file.extension not in never and sniff.is_image(tree.head(file, sniff.HEAD))

    verdicts = holder.each(is_image, unsure)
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
        message += " Only zips and tars open, and only one level deep: unpack the others."
    if arrays := array_files.EXTENSIONS & set(map(names.extension, found)):
        message += " " + array_files.iterable_for(tree.shown, min(arrays))
    return message
