"""Archives within a source. Each acts as a folder of its name, and they open only one level."""

import re
from collections.abc import Iterable
from dataclasses import replace

from gandata._base.console import progress
from gandata._base.errors import DatasetError
from gandata._base.wording import flag
from gandata._images import sniff
from gandata._sources.files import archives, names, patterns
from gandata._sources.files.mirrors import Mirrors
from gandata._sources.files.patterns import Pattern
from gandata._sources.files.tree import File, Tree

_NUMBERED = re.compile(r"(.*[-_.])?\d{3,}")


def folder_for(archive: File) -> str:
    return re.sub(names.ARCHIVE_ENDING + "$", "", archive.name)


def archives_in(files: Iterable[File]) -> list[File]:
    return [file for file in files if names.is_archive(file.name)]


def without_side_files(files: list[File], inner: list[File]) -> list[File]:
    """img2dataset puts a Parquet file and statistics beside each of its tars."""
    beside = {folder_for(f) + ending for f in inner for ending in (".parquet", "_stats.json")}
    return [file for file in files if file.name not in beside] if beside else files


def as_folders(pattern: str) -> str:
    """A pattern may spell an archive with its extension."""
    return re.sub(
        names.ARCHIVE_ENDING + "$", "/**/*", re.sub(names.ARCHIVE_ENDING + "/", "/", pattern)
    )


def named_by(texts: Iterable[str], tree: Tree, inner: list[File]) -> list[File]:
    """The archives that stand where a pattern has a folder."""
    roots = patterns.roots_of(tree.files)
    texts = map(as_folders, texts)
    folders = [text[: slash.start()] for text in texts for slash in re.finditer("/", text)]
    tests = [Pattern(folder, flag("images")).match for folder in folders]
    return [f for f in inner if any(t(folder_for(f), len(root)) for t in tests for root in roots)]


def shard_folders(inner: Iterable[File]) -> dict[str, str]:
    """For each numbered archive, the folder that it stands for: its split's, or else none."""
    found = {}
    for folder in map(folder_for, inner):
        if _NUMBERED.fullmatch(name := names.base_name(folder)):
            parent, split = names.folder_of(folder), names.split_mentioned(name)
            split = None if split == names.split_mentioned(parent) else split
            found[folder] = "/".join(filter(None, (parent, split)))
    return found


def opened(tree: Tree, inner: list[File], mirrors: Mirrors | None) -> Tree:
    """The tree with these archives' members in their place."""
    tree = replace(tree, single=False)

    def members(archive: File) -> list[File]:
        if not (kind := archives.kind_of(tree, archive)):
            where, hint = tree.where(archive), sniff.lookalike(tree.head(archive, 64))
            raise DatasetError(f"{where} is cut off, damaged or not an archive{hint}.")
        folder, found = folder_for(archive), list(archives.members(tree, archive, kind, mirrors))
        if (deeper := archives_in(found)) and not any(names.is_image(f.name) for f in found):
            raise DatasetError(
                f"{tree.where(archive)} holds more archives, such as {deeper[0].name}, and they "
                "open only one level deep. Unpack it, or give it alone as the source."
            )
        return [file._replace(name=f"{folder}/{file.name}") for file in found]

    gone = set(inner)
    files = [file for file in without_side_files(tree.files, inner) if file not in gone]
    with progress("Listing", None, "files") as advance:
        for found in tree.root.each(members, inner):
            files += found
            advance(len(found))
    return replace(tree, files=sorted(files), shards=shard_folders(inner))
