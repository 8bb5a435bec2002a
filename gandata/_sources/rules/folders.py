"""Rules about what folders and file names mean: splits, classes, or nothing."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from gandata._base.console import counted, decided, some
from gandata._base.errors import DatasetError
from gandata._base.wording import flag, flags
from gandata._sources.files import layout, names
from gandata._sources.rules.ruling import Ruling
from gandata._sources.rules.summary import Summary

_DOCUMENTATION = re.compile(r"(?i)(?:^|(?<=/))(?:docs?|assets|figures|figs|screenshots)/")
# StyleGAN's, FFHQ's and img2dataset's folders, and others that only divide a set into parts.
_STORAGE = re.compile(
    r"(?:^|/)(?:\d{5}/img\d{8}\.\w+|(\d\d)000/\1\d{3}\.\w+|(0\d{3,})/(?:\2\d{3,}|\d{9,})\.\w+"
    r"|(?i:part|shard|chunk|images)[-_ ]?\d+/.+)$"
)
_HOLDER = re.compile(r"(?i)[a-z]|images?|imgs?|data")


def documentation_is_no_data(summary: Summary, ruling: Ruling) -> Ruling | None:
    """A few pictures in a project's docs folder are not a class."""
    sizes = Counter[str]()
    for name, folder in summary.folders.items():
        found = _DOCUMENTATION.search(f"{name}/")
        if found and (name[: found.start()].rstrip("/") in summary.projects or found[0] == "docs/"):
            sizes[f"{name}/"[: found.end()]] += folder.size
    others = [f.size for name, f in summary.folders.items() if not f"{name}/".startswith((*sizes,))]
    if not sizes or 2 * sizes.total() > sum(others) / max(1, len(others)):
        return None
    decided(
        f"Left out {counted(sizes.total(), 'picture')} in {some(sorted(sizes))} as documentation. "
        f"To make each top folder a class, add {_as_classes()}"
    )
    return replace(ruling, aside=tuple(sizes))


def read_layout(summary: Summary, ruling: Ruling) -> Ruling:
    """The top folders are splits or classes, and the folders within splits are classes."""
    return replace(ruling, layout=layout.read_layout(ruling.paths(summary), summary.shards))


def splits_are_not_classes(summary: Summary, ruling: Ruling) -> None:
    """A folder beside `test` may be a class or another split. With a table, it is no class."""
    if not (odd := ruling.layout.odd_folders):
        return
    if ruling.has_labels or ruling.has_splits:
        splits = some([f"{folder} is {split}" for folder, split in odd.items()])
        decided(f"Splits by folder: {splits}. {flag('splits')} moves images to others.")
        return
    places, start = ruling.layout.places, len(ruling.layout.wrapping)
    tops = {folder: folder[start:].partition("/")[0] for folder in places}
    like_splits = sorted({*tops.values()} - {"", *odd}) or sorted(odd)
    # Where no folder is named for training, the others are its classes.
    has_train = any(names.split_mentioned(top) == "train" for top in tops.values())
    wanted = [f for f, top in tops.items() if top and (not has_train or names.split_mentioned(top))]
    raise DatasetError(
        f"{summary.shown} has folders named like splits ({some(like_splits)}) beside others "
        f"({some(list(odd))}), so they could be splits or classes. Label each image with "
        f"{flag('labels')}, or say which.\n"
        f"  Splits: {ruling.as_patterns(wanted, labelled=True, by_word=True)}\n"
        f"  Classes: {_as_classes()}"
    )


def deeper_splits_are_not_merged(summary: Summary, ruling: Ruling) -> None:
    """As in `bottle/test/broken`, where either of the other folders could be the class."""
    wrapping, places, _ = ruling.layout
    parts = {folder: folder[len(wrapping) :].split("/") for folder in places}
    merged = [
        folder
        for folder, place in sorted(places.items())
        if place.split == "train"
        and any(names.is_held_out(part) and part != place.label for part in parts[folder])
    ]
    if not merged or ruling.has_splits:
        return
    wanted = [folder for folder in places if not names.mask_words(folder[len(wrapping) :])]
    labelled = not ruling.has_labels
    raise DatasetError(
        f"{summary.shown} has folders named like splits below others, such as {merged[0]}, whose "
        "images would go into train. Say what the folders mean.\n"
        f"  Splits: {ruling.as_patterns(wanted or places, labelled)}\n"
        f"  One split: {_as_classes() if labelled else flags(images='**/*')}"
    )


def file_names_give_splits(summary: Summary, ruling: Ruling) -> Ruling | None:
    """As in `train_0001.jpg` beside `test_0001.jpg`, if no folder or table gives any."""
    named, places = summary.named_splits, ruling.layout.places.values()
    is_usual = 2 * sum(count for count, _ in named.values()) > summary.total
    if (
        len(named) < 2
        or not is_usual
        or ruling.has_splits
        or any(p.split != "train" for p in places)
    ):
        return None
    firsts = some([names.base_name(paths[0]) for _, (_, paths) in sorted(named.items())])
    decided(
        f"The file names give the splits, as in {firsts}. For one split, add {ruling.as_laid_out()}"
    )
    return replace(ruling, splits_by_name=True)


def storage_is_no_class(summary: Summary, ruling: Ruling) -> Ruling | None:
    """A downloader starts a new numbered folder every few thousand files."""
    places = ruling.layout.places
    if not (storage := _storage_folders(ruling.paths(summary), places)):
        return None
    if not ruling.has_labels:
        folders = some(sorted({places[folder].label for folder in storage}), 2)
        decided(
            f"The numbered folders ({folders}) are not classes. To undo, add {ruling.as_laid_out()}"
        )
    plain = {
        folder: layout.Place(place.split)
        if place.label or place.problem == layout.NO_CLASS
        else place
        for folder, place in places.items()
    }
    return replace(ruling, layout=ruling.layout._replace(places=plain))


def subfolders_join_their_class(summary: Summary, ruling: Ruling) -> None:
    """Unless the class would be an initial letter, or a word such as `images`."""
    places = {f: p for f, p in sorted(ruling.layout.places.items()) if p.label}
    sizes = Counter(place[:2] for place in places.values())
    merged = [f for f, place in places.items() if sizes[place[:2]] > 1 and f not in summary.shards]
    if not merged or ruling.has_labels:
        return
    first = merged[0][len(ruling.layout.wrapping) :]
    above = "{split}/" if names.split_of_folder(first.partition("/")[0]) else ""
    apart = flags(images=above + "{label}/*")
    is_direct = any(names.base_name(folder) == place.label for folder, place in places.items())
    holders = [bool(_HOLDER.fullmatch(place.label)) for place in places.values()]
    label = places[merged[0]].label
    if (all(holders) and not is_direct) or (len(label) > 1 and _HOLDER.fullmatch(label)):
        raise DatasetError(
            f"In {summary.shown}, the class of {first} could be {label} or the folder within it. "
            f"Say which.\n  Each folder: {apart}\n  Top folders: {ruling.as_laid_out()}"
        )
    decided(
        f"{counted(len(merged), 'folder')} count as the class above them, such as {first}. "
        f"To make each a class of its own, add {apart}"
    )


def has_class_folders(paths: list[str], shards: Mapping[str, str]) -> bool:
    """For a table that can't tell whether its one column is the label."""
    places = layout.read_layout(paths, shards).places if paths else {}
    return any(p.label for p in places.values()) and not _storage_folders(paths, places)


def _storage_folders(paths: Iterable[str], places: Mapping[str, layout.Place]) -> set[str]:
    """The folders that would be classes, if all of them only store files."""
    found = set()
    for path in paths:
        if label := places[folder := names.folder_of(path)].label:
            match = _STORAGE.search(f"/{path}"[f"/{folder}/".rfind(f"/{label}/") :])
            if not match or match.start():
                return set()
            found.add(folder)
    return found


def _as_classes() -> str:
    return flags(images="{label}/**/*")
