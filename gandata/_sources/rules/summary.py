"""All that the rules know of a listing. Summaries of its parts merge into that of the whole."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gandata._base.console import Tally
from gandata._sources.files import names
from gandata._sources.files.tree import File, Tree
from gandata._sources.rules import looks

KEPT = 16  # paths of each folder, and values of each field
BESIDE = ("txt", "caption", "cls", "npy", "npz", "safetensors")
_PROJECT_FILE = re.compile(r"(?i)(readme|license|licence)(\.\w+)?|setup\.py|pyproject\.toml")
_SPLIT_IN_NAME = re.compile(rf"(?<![a-z])({'|'.join(names.SPLIT_WORDS)})(?![a-z])")


class Folder(NamedTuple):
    size: int  # how many pictures lie directly in it
    paths: list[str]  # the first few of them, and the last

    @classmethod
    def of(cls, size: int, paths: list[str]) -> "Folder":
        return cls(size, paths if len(paths) <= KEPT else [*paths[: KEPT - 1], paths[-1]])


@dataclass
class Summary:
    shown: str
    shards: Mapping[str, str]  # see `nested.shard_folders`
    folders: dict[str, Folder] = field(default_factory=dict)
    masks: dict[str, Folder] = field(default_factory=dict)  # which `folders` then lacks
    projects: set[str] = field(default_factory=set)  # the folders that have a README or the like
    beside: Counter[str] = field(default_factory=Counter)  # images with such a file, by extension
    values: dict[str, list[tuple[str, Any]]] = field(default_factory=dict)  # see `add_values`
    named_splits: Tally = field(default_factory=Tally)  # the files whose names give one, by split
    samples: Tally = field(default_factory=Tally)  # WebDataset's, by the endings of their pictures

    @property
    def total(self) -> int:
        return sum(folder.size for folder in self.folders.values())

    def add_values(self, topic: str, found: Iterable[tuple[str, Any]]) -> None:
        """Keep the first few paths with their values, for a field or for an extension."""
        merged = sorted([*self.values.get(topic, ()), *found], key=lambda pair: pair[0])
        self.values[topic] = merged[:KEPT]

    def merge(self, other: "Summary") -> None:
        _merge(self.folders, other.folders)
        _merge(self.masks, other.masks)
        self.projects |= other.projects
        self.beside += other.beside
        for topic, found in other.values.items():
            self.add_values(topic, found)
        self.named_splits.merge(other.named_splits)
        self.samples.merge(other.samples)

    def finished(self) -> "Summary":
        """Call it once all parts are merged. Where there are only masks, they are the images."""
        if not self.folders:
            self.folders, self.masks = self.masks, {}
        return self


def _merge(folders: dict[str, Folder], more: Mapping[str, Folder]) -> None:
    for name, (size, paths) in more.items():
        before = folders.get(name, Folder(0, []))
        folders[name] = Folder.of(before.size + size, sorted(before.paths + paths))


def summarize(tree: Tree, images: Sequence[File], others: Sequence[File], peek: bool) -> Summary:
    """With `peek`, a few pictures are decoded if their names suggest masks."""
    summary = Summary(tree.shown, tree.shards)
    masks = looks.masks_among(tree, images) if peek else set()
    paths = [file.name for file in images if not masks or file not in masks]
    summary.folders, summary.masks = _by_folder(paths), _by_folder(sorted(f.name for f in masks))
    summary.projects = {file.folder for file in others if _PROJECT_FILE.fullmatch(file.base_name)}
    _add_files_beside(summary, tree, paths, others)
    base_names = [path[path.rfind("/") + 1 :] for path in paths]
    if _SPLIT_IN_NAME.search("\n".join(base_names).lower()):
        for path in paths:
            if split := split_in_name(path):
                summary.named_splits.add(split, path)
    if any(name.count(".") > 1 for name in base_names):
        endings = defaultdict(list)
        for path in paths:
            key = names.sample_key(path)
            endings[key].append(path[len(key) :])
        for key, found in endings.items():
            if found[1:] and any(ending.count(".") > 1 for ending in found):
                summary.samples.add(tuple(found), key)
    return summary


def split_in_name(path: str) -> str | None:
    """The split in a file's own name. In `test_tube/test_tube_1.jpg` the word is the class's."""
    folder, _, name = path.lower().rpartition("/")
    found = _SPLIT_IN_NAME.search(name)
    return (
        names.SPLIT_WORDS[found[1]] if found and found[1] not in names.base_name(folder) else None
    )


def _by_folder(paths: Iterable[str]) -> dict[str, Folder]:
    found = defaultdict(list)
    for path in paths:
        found[path.rpartition("/")[0]].append(path)
    return {folder: Folder.of(len(held), held) for folder, held in found.items()}


def _add_files_beside(
    summary: Summary, tree: Tree, paths: Sequence[str], others: Sequence[File]
) -> None:
    by_extension: dict[str, dict[str, File]] = defaultdict(dict)
    for file in others:
        if file.extension in BESIDE:
            by_extension[file.extension][names.stem(file.name)] = file
    for extension, files in by_extension.items():
        nearest = (
            files.get(names.stem(path)) or files.get(path) or files.get(names.sample_key(path))
            for path in paths
        )
        found = list(filter(None, nearest))
        summary.beside[extension] = len(found)
        if extension in ("txt", "caption"):
            texts = [file for file in found if file.size][:KEPT]
            heads = tree.each(lambda file: (file.name, tree.head(file, 1024)), texts)
            summary.add_values(f".{extension}", heads)
