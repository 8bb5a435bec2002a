"""What the folders of an image source mean: wrapping, splits and classes."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from gandata._sources.files import names

NO_CLASS = "beside the class folders, so it has no class"

_NOT_A_CLASS = re.compile(r"(?i)images?|imgs?|data|all|unknown|unlabell?ed")
# Kaggle's `seg_pred`. In a file's name the word would more likely mean predictions.
_SIDE_FOLDERS = names.SIDE_SPLITS | {"pred": "pred"}


class Place(NamedTuple):
    split: str
    label: str = ""  # the class's name, or "" for none
    problem: str = ""


class Layout(NamedTuple):
    wrapping: str  # what keys leave out
    places: dict[str, Place]  # by folder
    odd_folders: Mapping[str, str] = {}  # the top folders beside splits, with the splits they get


def read_layout(paths: Sequence[str], shards: Mapping[str, str]) -> Layout:
    """What each folder means. A numbered archive among `shards` gives at most a split."""

    @cache
    def plain(folder: str) -> str:
        """With a final slash, unless it is the top."""
        if folder in shards:
            return shards[folder] and shards[folder] + "/"
        return folder and plain(names.folder_of(folder)) + names.base_name(folder) + "/"

    meant = paths
    if shards:
        meant = sorted(plain(names.folder_of(path)) + names.base_name(path) for path in paths)
    around = wrapping(meant)
    keys = [path[len(around) :] for path in meant] if around else meant
    found, has_splits, odd = _splits(keys)
    labels, problems = _folder_classes(keys, has_splits)
    last = {path[: path.rfind("/") + 1]: number for number, path in enumerate(meant)}
    numbers = {folder: last[plain(folder)] for folder in set(map(names.folder_of, paths))}
    places = {f: Place(found[n], labels[n], problems.get(n, "")) for f, n in numbers.items()}
    return Layout(wrapping(paths) if shards else around, places, odd)


def _folder_classes(keys: Sequence[str], has_splits: bool) -> tuple[list[str], dict[int, str]]:
    left_out: dict[int, str] = {}
    classes = [""] * len(keys)
    sure = _sure_classes(keys) if has_splits else set()
    by_folder = itertools.groupby(range(len(keys)), lambda n: has_splits and top_folder(keys[n]))
    for folder, group in by_folder:
        numbers = list(group)
        if folder == "":
            left_out |= dict.fromkeys(numbers, "beside the split folders, so it is in no split")
            continue
        paths = [keys[n][len(folder) + 1 :] for n in numbers] if folder else keys
        found = _classes(paths, folder or "", sure)
        has_classes = any(found)
        for number, name in zip(numbers, found, strict=True):
            classes[number] = name
            if has_classes and not name:
                left_out[number] = NO_CLASS
    return classes, left_out


def shared_start(ordered: Sequence[str]) -> str:
    first, last = ordered[0], ordered[-1]
    differing = (i for i, (a, b) in enumerate(zip(first, last, strict=False)) if a != b)
    return first[: next(differing, len(first))]


def wrapping(paths: Sequence[str]) -> str:
    """The folders that hold everything, down to the first that is a split. Paths are sorted."""
    shared = shared_start(paths).split("/")[:-1]
    for depth, folder in enumerate(shared):
        if names.split_of_folder(folder):
            rest = sum(len(part) + 1 for part in shared)
            if len(_named_splits({top_folder(path[rest:]) for path in paths} - {""})) < 2:
                shared = shared[:depth]
                break
    return "".join(f"{folder}/" for folder in shared)


def top_folder(path: str) -> str:
    folder, slash, _ = path.partition("/")
    return folder if slash else ""


def _named_splits(folders: set[str]) -> dict[str, str]:
    """The folders that are named like splits, also within shared words: `seg_train`, `test_v2`."""
    prefix = suffix = ""
    if len(folders) > 1:
        prefix = re.sub(r"[^-_]*$", "", shared_start(sorted(folders)))
        suffix = re.sub(r"^[^-_]*", "", shared_start(sorted(f[::-1] for f in folders))[::-1])
    cores = {folder: folder.removeprefix(prefix).removesuffix(suffix) for folder in folders}
    named = {f: names.split_of_folder(f) or names.split_of_folder(cores[f]) for f in folders}
    found = {folder: split for folder, split in named.items() if split}
    for folder, core in cores.items() if found else ():
        if side := _SIDE_FOLDERS.get(core.lower()):
            found[folder] = side
    return found


def _inner_folders(keys: Sequence[str]) -> dict[str, set[str]]:
    """Each top folder's own folders. At either level, "" stands for files that lie in none."""
    inner = defaultdict(set)
    for key in keys:
        top = top_folder(key)
        inner[top].add(top_folder(key[len(top) + 1 :]) if top else "")
    return inner


def _splits(keys: Sequence[str]) -> tuple[list[str], bool, dict[str, str]]:
    """Each image's split, whether the top folders are the splits, and `Layout.odd_folders`."""
    inner = _inner_folders(keys)
    folders = inner.keys() - {""}
    found, odd = _named_splits(folders), {}
    if others := sorted(folders - found.keys()):
        mentioned = {f: split for f in others if (split := names.split_mentioned(f))} | found
        if not _could_be_splits(found, mentioned, inner):
            return _splits_within_classes(keys, inner) or ["train"] * len(keys), False, {}
        for folder in others:  # beside train, an unknown folder is a split of its own
            own = re.sub(r"[^A-Za-z0-9_]", "_", folder)[:64]
            odd[folder] = mentioned.get(folder, own if "train" in mentioned.values() else "train")
    splits = found | odd
    return [splits.get(top_folder(key), "train") for key in keys], bool(splits), odd


def _could_be_splits(
    found: dict[str, str], mentioned: dict[str, str], inner: dict[str, set[str]]
) -> bool:
    """bus/, car/ and train/ are classes, and so are a test_tube/ and a bullet_train/ among many."""
    if len(found) > 1 or any(map(names.is_held_out, found)):
        return True
    if len(set(mentioned.values())) > 1 and 2 * len(mentioned) > len(inner):
        return True
    return any(
        "" not in inner[folder] and ("" in within or within & inner[folder])
        for folder in found
        for other, within in inner.items()
        if other not in (folder, "")
    )


def _splits_within_classes(keys: Sequence[str], inner: dict[str, set[str]]) -> list[str] | None:
    """cat/train/ and cat/test/."""
    second = set().union(*(within for top, within in inner.items() if top))
    found = _named_splits(second)
    if found.keys() != second or not (len(found) > 1 or any(map(names.is_held_out, found))):
        return None
    return [found.get(top_folder(key.partition("/")[2]), "train") for key in keys]


def _sure_classes(keys: Sequence[str]) -> set[str]:
    """The folders below a split that have a sibling, and so are not mere wrappers."""
    inner = (folders - {""} for folders in _inner_folders(keys).values())
    return {name for folders in inner if len(folders) > 1 for name in folders}


def _classes(paths: Sequence[str], split_folder: str, sure: set[str]) -> list[str]:
    """The class of each of a split's images, or "" for none. Paths are sorted, and relative."""
    start = 0
    for folder in shared_start(paths).split("/")[:-1] if split_folder else ():
        end = start + len(folder) + 1
        holds_only_folders = all("/" in path[end:] for path in paths)
        is_split = folder == split_folder or names.split_of_folder(folder)
        if folder in sure or not (is_split or _NOT_A_CLASS.fullmatch(folder) or holds_only_folders):
            break
        start = end
    unique: dict[str, str] = {}
    return [unique.setdefault(folder := top_folder(path[start:]), folder) for path in paths]
