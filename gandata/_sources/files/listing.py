"""Listing a source: a folder, a bucket prefix, an archive or a single file."""

import os
import stat
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import and_

from gandata._base.console import decided, progress, some
from gandata._base.errors import DatasetError, UsageError
from gandata._format.manifest import MANIFEST, WORK
from gandata._sources.files import archives, names
from gandata._sources.files.tree import File, Tree
from gandata._storage.audience import Audience
from gandata._storage.location import Location


def list_source(source: str, dest: Location, scratch: Location, encoding: str | None) -> Tree:
    """List `source`, leaving out `dest` if it lies inside."""
    root = dest.elsewhere(source).absolute()
    tree = Tree(source, root, [], scratch, text_encoding=encoding)
    if os.path.isdir(root.path):
        modes: dict[tuple[int, int], os.stat_result] = {}
        files = _counted(_walk(root.path, dest.path, modes))
        tree.audience = reduce(and_, map(Audience.admitted_by, modes.values()), Audience())
    elif not root.is_remote or not (files := _counted(_bucket(root, dest.path))):
        file = _single(source, root)
        lone = replace(tree, files=[file], single=True)
        if not (kind := archives.kind_of(lone, file)):
            return lone
        files = _counted(archives.members(lone, file, kind))
    return replace(tree, files=sorted(_without_datasets(files)))


def _counted(files: Iterator[File]) -> list[File]:
    found = []
    with progress("Listing", None, "files") as advance:
        for file in files:
            found.append(file)
            if not len(found) % 1000:
                advance(1000)
    return found


def _single(source: str, root: Location) -> File:
    is_bucket = root.is_remote and root.path.count("/") <= 2
    if is_bucket or not (stamp := root.stamp()):
        raise DatasetError(f"{source} does not exist.")
    if not root.is_remote and not os.path.isfile(root.path):
        raise DatasetError(f"{source} is neither a file nor a folder.")
    return File.of(names.clean(names.base_name(source)), "", stamp)


def _walk(root: str, dest: str, modes: dict[tuple[int, int], os.stat_result]) -> Iterator[File]:
    """Follow links, except those that lead back to a folder that holds them.

    `modes` gets the status of one file or folder for each mode and group that is met.
    """
    pending: list[tuple[str, tuple[str, ...]]] = [("", (root,))]
    while pending:
        relative, trail = pending.pop()
        if relative and os.path.isdir(f"{root}{relative}/{WORK}"):
            decided(f"Left out {relative[1:]}, where a convert has begun.")
            continue
        with os.scandir(root + relative) as entries:
            for entry in entries:
                if names.is_junk(entry.name):
                    continue
                path = f"{relative}/{entry.name}"
                try:
                    status = entry.stat()
                except OSError as error:
                    if not entry.is_symlink() or isinstance(error, PermissionError):
                        raise
                    # A dangling link: if it is meant to be an image, reading it will say so.
                    yield File(names.clean(path[1:]), path, 0, 0)
                    continue
                if stat.S_ISREG(status.st_mode):
                    modes[status.st_mode, status.st_gid] = status
                    yield File(names.clean(path[1:]), path, status.st_size, status.st_mtime_ns)
                elif stat.S_ISDIR(status.st_mode):
                    real = os.path.realpath(entry.path)
                    inside = real.rstrip("/") + "/"
                    if real == dest:
                        _check_inner_dest(dest)
                    elif not any(f"{seen}/".startswith(inside) for seen in trail):
                        modes[status.st_mode, status.st_gid] = status
                        pending.append((path, (*trail, real)))


def _check_inner_dest(dest: str) -> None:
    found = os.listdir(dest)
    if MANIFEST not in found and any(map(names.is_image, found)):
        raise UsageError(f"DEST {dest} holds some of the source's images. Give it its own folder.")


def _bucket(root: Location, dest: str) -> Iterator[File]:
    for name, stamp in root.listing():
        is_ours = dest.startswith(f"{root}/") and f"{root}/{name}".startswith(dest + "/")
        if not is_ours and not names.is_in_junk(name):
            yield File.of(names.clean(name), "/" + name, stamp)


def _without_datasets(files: list[File]) -> list[File]:
    """Earlier output that sits among the source's files is not part of the source."""
    nested = tuple(f.name.removesuffix(MANIFEST) for f in files if f.name.endswith("/" + MANIFEST))
    if nested and (rest := [file for file in files if not file.name.startswith(nested)]):
        decided(f"Left out the gandata datasets in {some(nested)}")
        return rest
    return files
