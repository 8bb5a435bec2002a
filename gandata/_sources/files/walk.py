"""The files below a folder on a disk, or below a prefix in a store, without junk and DEST."""

import os
import stat
from collections.abc import Iterable, Iterator
from functools import reduce
from operator import and_
from typing import NamedTuple

from gandata._base.console import decided
from gandata._base.errors import UsageError
from gandata._format.manifest import MANIFEST, WORK
from gandata._sources.files import names
from gandata._sources.files.tree import File
from gandata._storage.audience import Audience
from gandata._storage.local import Stamp
from gandata._storage.location import Location


class Subfolder(NamedTuple):
    path: str  # what to add to the root
    trail: tuple[str, ...]  # the real paths of the folders that lead to it


class Walk:
    """It follows links, except those that lead back to a folder that holds them."""

    def __init__(self, root: Location, dest: Location) -> None:
        self.root, self._dest = root, dest.path
        self.top = Subfolder("", (root.path,))
        self._modes: dict[tuple[int, int], os.stat_result] = {}  # one for each mode and group

    @property
    def audience(self) -> Audience:
        """Who can read all that was met on a disk."""
        return reduce(and_, map(Audience.admitted_by, self._modes.values()), Audience())

    def files(self) -> Iterator[File]:
        if self.root.is_remote:
            yield from self.of_objects(self.root.listing())
            return
        pending = [self.top]
        while pending:
            yield from self.of_paths(self.paths_in(pending.pop(), pending))

    def paths_in(self, folder: Subfolder, subfolders: list[Subfolder]) -> Iterator[str]:
        """The paths of a folder's own files. Its folders are added to the list."""
        if folder.path and os.path.isdir(f"{self.root}{folder.path}/{WORK}"):
            decided(f"Left out {folder.path[1:]}, where a convert has begun.")
            return
        with os.scandir(self.root.path + folder.path) as entries:
            for entry in entries:
                if names.is_junk(entry.name):
                    continue
                if not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):
                    yield f"{folder.path}/{entry.name}"
                elif (real := os.path.realpath(entry.path)) == self._dest:
                    _check_inner_dest(real)
                elif not any(
                    f"{seen}/".startswith(real.rstrip("/") + "/") for seen in folder.trail
                ):
                    status = entry.stat()
                    self._modes[status.st_mode, status.st_gid] = status
                    trail = (*folder.trail, real)
                    subfolders.append(Subfolder(f"{folder.path}/{entry.name}", trail))

    def of_paths(self, paths: Iterable[str]) -> Iterator[File]:
        root = self.root.path
        for path in paths:
            try:
                status = os.stat(root + path)
            except OSError as error:
                if not os.path.islink(root + path) or isinstance(error, PermissionError):
                    raise
                # A dangling link: if it is meant to be an image, reading it will say so.
                yield File(names.clean(path[1:]), path, 0, 0)
                continue
            if stat.S_ISREG(status.st_mode):
                self._modes[status.st_mode, status.st_gid] = status
                yield File(names.clean(path[1:]), path, status.st_size, status.st_mtime_ns)

    def of_objects(self, listing: Iterable[tuple[str, Stamp]]) -> Iterator[File]:
        for name, stamp in listing:
            if self.takes(name):
                yield File.of(names.clean(name), "/" + name, stamp)

    def takes(self, name: str) -> bool:
        """Whether an object is a part of the source."""
        root, dest = self.root.path, self._dest
        is_ours = dest.startswith(f"{root}/") and f"{root}/{name}".startswith(f"{dest}/")
        return not is_ours and not names.is_in_junk(name)


def _check_inner_dest(dest: str) -> None:
    found = os.listdir(dest)
    if MANIFEST not in found and any(map(names.is_image, found)):
        raise UsageError(f"DEST {dest} holds some of the source's images. Give it its own folder.")
