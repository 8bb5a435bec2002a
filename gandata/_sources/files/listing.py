"""Listing a source: a folder, a bucket prefix, an archive or a single file."""

import os
from collections.abc import Iterator
from dataclasses import replace

from gandata._base.console import decided, progress, some
from gandata._base.errors import DatasetError
from gandata._format.manifest import MANIFEST
from gandata._sources.files import archives, names
from gandata._sources.files.mirrors import Mirrors
from gandata._sources.files.tree import File, Tree
from gandata._sources.files.walk import Walk
from gandata._storage.location import Location


def list_source(empty: Tree, dest: Location, mirrors: Mirrors | None) -> Tree:
    """The tree with its files, but for those of `dest` if that lies inside."""
    root, walk = empty.root, Walk(empty.root, dest)
    is_folder = os.path.isdir(root.path)
    files = _counted(walk.files()) if is_folder or root.is_remote else []
    if not (is_folder or files):
        lone = as_one_file(empty)
        if not (kind := archives.kind_of(lone, lone.files[0])):
            return lone
        with progress("Downloading", None, "MB") as advance:
            members = archives.members(lone, lone.files[0], kind, mirrors, advance)
        files = _counted(members)
    return replace(empty, files=sorted(_without_datasets(files)), audience=walk.audience)


def as_one_file(empty: Tree) -> Tree:
    source, root = empty.shown, empty.root
    is_bucket = root.is_remote and root.path.count("/") <= 2
    if is_bucket or not (stamp := root.stamp()):
        raise DatasetError(f"{source} does not exist.")
    if not root.is_remote and not os.path.isfile(root.path):
        raise DatasetError(f"{source} is neither a file nor a folder.")
    file = File.of(names.clean(names.base_name(source)), "", stamp)
    return replace(empty, files=[file], single=True)


def _counted(files: Iterator[File]) -> list[File]:
    found = []
    with progress("Listing", None, "files") as advance:
        for file in files:
            found.append(file)
            if not len(found) % 1000:
                advance(1000)
    return found


def _without_datasets(files: list[File]) -> list[File]:
    """Earlier output that sits among the source's files is not part of the source."""
    nested = tuple(f.name.removesuffix(MANIFEST) for f in files if f.name.endswith("/" + MANIFEST))
    if nested and (rest := [file for file in files if not file.name.startswith(nested)]):
        decided(f"Left out the gandata datasets in {some(nested)}")
        return rest
    return files
