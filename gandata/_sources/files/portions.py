"""Dividing a large listing among workers, on a disk by folders and in a store by ranges of keys.

A worker gets a *share*, lists some of it, and divides the rest for the next round. What it lists
comes in *portions*, each of which can be listed again by itself. No portion ends between an image
and the files that have its name.
"""

import itertools
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from gandata._base.errors import DatasetError
from gandata._base.parallel import overlapped
from gandata._sources.files import names
from gandata._sources.files.tree import File
from gandata._sources.files.walk import Subfolder, Walk
from gandata._storage.local import Stamp

T = TypeVar("T")

PORTION = 5000  # files
_PORTIONS_BY_ROUND = (0, 2, None)  # that a worker lists of a store's share; None is all
ROUNDS = len(_PORTIONS_BY_ROUND)
_SHARES = 48  # that one is divided into, roughly
_PROBED = 20  # names that one look at a store asks for
# `a.q.1.png` comes between `a.png` and `a.txt`, and a look at a store does not show those.
_MAY_BE_WITHIN = re.compile(r"\.[^\d/][^/]*\.\d[^/]*$")
_HIGHEST = "\U0010fffd"


class Unordered(Exception):
    """The store does not list its keys in a way that ranges could divide."""


class Paths(NamedTuple):
    """A portion of a disk. It holds its paths, since a folder can't be listed in parts."""

    packed: bytes

    def files(self, walk: Walk) -> list[File]:
        return list(walk.of_paths(os.fsdecode(zlib.decompress(self.packed)).split("\0")))

    def explore(self, walk: Walk, number: int) -> Iterator["Share | Listed"]:
        """It is a share too, since on a network's disk the files' sizes take longest to get."""
        yield Listed(self, self.files(walk))


class Objects(NamedTuple):
    """A portion of a store."""

    keys: "Keys"
    size: int  # how many files it had
    newest: int  # whatever is uploaded later is not a part of the source

    def files(self, walk: Walk) -> list[File]:
        changed = f"{walk.root} has changed since it was listed. Run again once it is complete."
        try:
            files = [f for f in walk.of_objects(self.keys.listing(walk)) if f.stamp <= self.newest]
        except Unordered:
            raise DatasetError(changed) from None
        if len(files) != self.size:
            raise DatasetError(changed)
        return files


class Listed(NamedTuple):
    portion: Paths | Objects
    files: list[File]


class Subfolders(NamedTuple):
    """A share of a disk."""

    folders: list[Subfolder]

    def explore(self, walk: Walk, number: int) -> Iterator["Share | Listed"]:
        """The first round goes on only until it has enough folders to hand out."""
        pending = list(self.folders)

        def paths() -> Iterator[str]:
            while pending and (number or len(pending) < _SHARES):
                found = walk.paths_in(pending.pop(-1 if number else 0), pending)
                yield from sorted(found, key=names.clean)

        for batch in _in_portions(paths(), names.clean):
            yield Paths(zlib.compress(os.fsencode("\0".join(batch))))
        shares = min(len(pending), _SHARES**2)
        yield from (Subfolders(pending[first::shares]) for first in range(shares))


class Keys(NamedTuple):
    """A share of a store: what it lists after one of its keys, up to another."""

    after: str = ""
    last: str = ""  # or up to the end

    def listing(self, walk: Walk) -> Iterator[tuple[str, Stamp]]:
        """Stores differ in how they order a slash. So it must meet `last` itself, and then a chain
        of ranges has each key once, whatever the order.
        """
        for name, stamp in walk.root.listing(self.after):
            if _is_surely_before(name, self.after) or _is_surely_before(self.last or name, name):
                raise Unordered
            yield name, stamp
            if name == self.last:
                return
        if self.last:
            raise Unordered

    def explore(self, walk: Walk, number: int) -> Iterator["Share | Listed"]:
        """It divides whatever is left after the round's portions."""
        after, most = self.after, _PORTIONS_BY_ROUND[number]
        batches = _in_portions(walk.of_objects(self.listing(walk)), lambda file: file.path)
        for files in itertools.islice(batches, most):
            keys, after = Keys(after, files[-1].path[1:]), files[-1].path[1:]
            yield Listed(Objects(keys, len(files), max(file.stamp for file in files)), files)
        if most == 0 or next(batches, None):
            ends = [after, *Keys(after, self.last)._cuts(walk), self.last]
            yield from itertools.starmap(Keys, itertools.pairwise(ends))

    def _cuts(self, walk: Walk) -> list[str]:
        """Keys that divide it, found by skipping from each first few characters to the next."""

        def following(after: str) -> list[str]:
            found = (name for name, _ in walk.root.listing(after, _PROBED) if name > after)
            within = (name for name in found if not self.last or name < self.last)
            return list(filter(walk.takes, within))

        def with_siblings(depth: int, key: str) -> list[str]:
            """The first key for each character that occurs at this depth, after the same start."""
            keys = [key]
            while depth <= len(keys[-1]) and len(keys) < _SHARES:
                found = following(keys[-1][:depth] + _HIGHEST)
                if not (found and found[0].startswith(key[: depth - 1])):
                    break
                keys.append(found[0])
            return keys

        def cut_after(key: str) -> str | None:
            pairs = itertools.pairwise([key, *following(key)])
            cuts = (name for name, other in pairs if _are_apart(name, other))
            return next((name for name in cuts if not _MAY_BE_WITHIN.search(name)), None)

        firsts, depth = following(self.after)[:1], 0
        while 0 < len(firsts) < _SHARES // 2 and (depth := depth + 1) <= max(map(len, firsts)):
            deeper = overlapped(partial(with_siblings, depth), firsts)
            firsts = list(itertools.chain.from_iterable(deeper))
        return sorted(set(filter(None, overlapped(cut_after, firsts[1:]))))


Share = Subfolders | Paths | Keys


def whole(walk: Walk) -> Share | None:
    """None for a store that can't start a listing at a key, as S3 Express can't."""
    if not walk.root.is_remote:
        return Subfolders([walk.top])
    return Keys() if walk.root.scheme in ("s3", "gs") and "--x-s3" not in walk.root.path else None


def _in_portions(values: Iterable[T], path_of: Callable[[T], str]) -> Iterator[list[T]]:
    batch, start = list[T](), "\0"  # what the names of the latest example's files begin with
    for value in values:
        if not (path := path_of(value)).startswith(start):
            start = f"{names.sample_key(path)}."
            if len(batch) >= PORTION and _are_apart(path_of(batch[-1]), path):
                yield batch
                batch = []
        batch.append(value)
    if batch:
        yield batch


def _are_apart(first: str, second: str) -> bool:
    """Whether two neighbours belong to different examples."""
    starts = [f"{names.sample_key(name)}." for name in (first, second)]
    return not (second.startswith(starts[0]) or first.startswith(starts[1]))


def _is_surely_before(first: str, second: str) -> bool:
    return first < second and first.split("/") < second.split("/")
