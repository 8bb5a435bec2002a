"""Image files in folders or an archive, labelled by their folders or by tables."""

import itertools
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from gandata._base.console import counted, some, warn
from gandata._base.errors import DatasetError
from gandata._base.wording import Advice, Message, flag
from gandata._format.kinds import ClassField
from gandata._format.manifest import Reject
from gandata._images import sniff
from gandata._sources import rules
from gandata._sources.files import array_files, layout, names, nested, patterns
from gandata._sources.files.draft import SourceDraft
from gandata._sources.files.partners import Partners
from gandata._sources.files.patterns import Pattern
from gandata._sources.files.tree import File, Tree, locate
from gandata._sources.intake import names_files
from gandata._sources.options import Options
from gandata._sources.rules import unreadable
from gandata._sources.rules.folders import has_class_folders
from gandata._sources.rules.ruling import Ruling
from gandata._sources.rules.summary import KEPT, Summary, split_in_name, summarize
from gandata._sources.source import Item, Source, Unused, with_image
from gandata._sources.tables import join
from gandata._sources.tables.splits import apply_splits

KIND = "image files"

# In an object store, files with these extensions are not read to see whether they are images.
_SIDECARS = ("txt", "json", "xml", "caption", "cls", *array_files.EXTENSIONS)
_ADVICE: dict[str | Message, Advice] = {layout.NO_CLASS: Advice("defaults", "CLASS", "label")}
_ARCHIVES = ("zip", "tar", "tgz", "7z", "rar", "zst")


class _Choice(NamedTuple):
    """The examples, and the files of their other fields."""

    draft: SourceDraft
    partners: list[Partners]
    taken: set[File]  # the files that a table or a JSON file names as a field


def read(tree: Tree, options: Options, ruling: Ruling | None = None) -> Source:
    """With a `ruling`, the tree is one part of a larger source, about which the rules have run."""
    images, others = separate(tree)
    if not images:
        if not ruling:
            raise DatasetError(_nothing_found(tree))
        return Source(KIND, _leftovers(tree, [], others, ruling), {})
    tables = join.Tables(
        tree, images, others, options, partial(has_class_folders, shards=tree.shards)
    )
    choice, is_whole = None, ruling is None
    if not ruling:
        choice = _choose(tree, images, options, tables.named_files)
        for partner in choice.partners:
            partner.check_any()
        summary = _summary(tree, choice, others, options).finished()
        ruling = rules.apply(summary, Ruling(options, tables.has_labels, tables.has_splits))
    if not choice or ruling.options is not options or ruling.aside:
        kept = [file for file in images if not file.name.startswith(ruling.aside)]
        if not kept:
            return Source(KIND, [Unused([file.name for file in tree.files])], {})
        choice = _choose(tree, kept, ruling.options, tables.named_files)
    draft = _filled(tree, images, choice, tables, ruling)
    if is_whole and isinstance(label := draft.schema.get("label"), ClassField):
        named, met = (
            dict(enumerate(label.names)),
            zip(draft.columns["label"], draft.splits, strict=True),
        )
        check_classes(label.names, {(named.get(number), split) for number, split in set(met)})

    given = [*(path for _, path in options.splits), *options.mask_ids.values()]
    lists = {tree.root.elsewhere(path).absolute() for path in given if isinstance(path, str)}
    used = choice.taken.union(*(partner.files for partner in choice.partners))
    unused = [file for file in others if file not in used and not tables.is_used(file)]
    unused = [file for file in unused if tree.root + file.path not in lists]
    leftovers = _leftovers(tree, images, unused, ruling)
    if len(draft.files) < len(images):
        used.update(draft.files)
        leftovers.append(Unused([file.name for file in images if file not in used]))
    rejects = draft.stray_rows + [
        Reject(draft.keys[n], why, advice=_ADVICE.get(why, draft.advice.get(n)))
        for n, why in draft.left_out.items()
    ]
    items: Iterable[Item] = itertools.chain(rejects, draft.examples(tree), leftovers)
    return Source(KIND, items, with_image(draft.schema), tree.root)


def summary_of_part(tree: Tree, options: Options) -> Summary:
    images, others = separate(tree) if tree.files else ([], [])
    if not images:
        return Summary(tree.shown, tree.shards)
    return _summary(tree, _choose(tree, images, options, set()), others, options)


def _summary(tree: Tree, choice: _Choice, others: list[File], options: Options) -> Summary:
    summary = summarize(tree, choice.draft.files, others, peek=not options.images)
    for partner in choice.partners:
        if key := options.json_keys.get(partner.name):
            summary.add_values(partner.name, partner.first_values(choice.draft, key, KEPT))
    return summary


def _choose(tree: Tree, images: list[File], options: Options, named: set[File]) -> _Choice:
    """The files that are examples. One that holds a field of another example is none."""
    wanted = [Pattern(nested.as_folders(text), flag("images")) for text in options.images]
    tied = set.intersection(*({*pattern.variables} for pattern in wanted)) if wanted else set()
    partners = [Partners(n, where, tree, images, tied) for n, where in options.partners.items()]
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
        key = options.json_keys.get(partner.name)
        if key and names_files(options.kinds.get(partner.name)):
            taken |= partner.named_files(zip(files, ties, strict=True), key)
    if taken:
        kept = [file not in taken for file in files]
        columns: Any = files, keys, ties
        files, keys, ties = (list(itertools.compress(column, kept)) for column in columns)
    if not files:
        raise DatasetError(
            f"Every image of {tree.shown} is a field of another, so none is an example."
        )
    splits = [tie.get("split", "train") for tie in ties]
    draft = SourceDraft(files, keys, splits, ties, [tie.get("label", "") for tie in ties])
    return _Choice(draft, partners, taken)


def _filled(
    tree: Tree, images: list[File], choice: _Choice, tables: join.Tables, ruling: Ruling
) -> SourceDraft:
    """The examples with their keys, splits and fields."""
    draft, options = choice.draft, ruling.options
    if not options.images:
        _place(draft, ruling)
    if not ruling.has_labels and any(draft.classes):
        draft.add_classes(options.kinds.get("label"))
    for number in range(1, len(draft.keys)):
        if draft.keys[number] == draft.keys[number - 1]:
            why = "two files have this name, in different Unicode forms or in two archives"
            draft.left_out[number] = why
    if options.splits:
        apply_splits(tree, images, draft, options)
    tables.add_to(draft)
    for partner in choice.partners:
        name = partner.name
        partner.add_to(draft, options, ruling.fields.get(name), name in ruling.unasked)
    return draft


def _place(draft: SourceDraft, ruling: Ruling) -> None:
    """Without patterns, the folders give the keys, the splits and the classes."""
    paths, (wrapping, by_folder, _) = draft.keys, ruling.layout
    places = [by_folder[names.folder_of(path)] for path in paths]
    draft.keys = [path[len(wrapping) :] for path in paths]
    draft.splits = [place.split for place in places]
    draft.classes = [place.label for place in places]
    if not ruling.has_labels:
        kept = ("", layout.NO_CLASS) if "label" in ruling.options.defaults else ("",)
        draft.left_out = {n: p.problem for n, p in enumerate(places) if p.problem not in kept}
    for number, split in enumerate(map(split_in_name, paths) if ruling.splits_by_name else ()):
        draft.splits[number] = split or "train"
        if not split:
            draft.left_out[number] = "the other files' names give their splits, and this gives none"


def _leftovers(tree: Tree, images: list[File], unused: list[File], ruling: Ruling) -> list[Item]:
    """The other files. Under patterns, an unreadable one counts only if they would take a PNG."""
    wanted = [Pattern(nested.as_folders(text), flag("images")) for text in ruling.options.images]
    roots = patterns.roots_of(images) if wanted and images else [""]
    problems = {
        file.name: why
        for file, why in unreadable.problems(tree, images, unused)
        if not file.name.startswith(ruling.aside)
        and (not wanted or any(p.takes_any_image(file.name, r) for p in wanted for r in roots))
    }
    rejects = [
        Reject(name.removeprefix(ruling.layout.wrapping), problems[name]) for name in problems
    ]
    return [*rejects, Unused([file.name for file in unused if file.name not in problems])]


def check_classes(classes: Sequence[str], met: set[tuple[str | None, str]]) -> None:
    """A class that train lacks is more often misspelled than meant. `met` has each one's splits."""
    in_train = {name for name, split in met if split == "train"}
    others = {name for name, _ in met} - in_train
    if in_train and (lacking := [name for name in classes if name in others]):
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

    verdicts = tree.each(is_image, unsure)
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
    if any(unreadable.problems(tree, [], tree.files)):
        message += " Some are in a format that is not supported."
    if any(names.extension(name) in _ARCHIVES for name in found):
        message += " Only zips and tars open, and only one level deep: unpack the others."
    if arrays := array_files.EXTENSIONS & set(map(names.extension, found)):
        message += " " + array_files.iterable_for(tree.shown, min(arrays))
    return message
