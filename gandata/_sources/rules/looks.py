"""Telling masks from photos. Their names suggest it, and a few decoded pictures confirm it."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from gandata._base.errors import DatasetError
from gandata._images.decode import Wanted, decode, strict_pillow
from gandata._images.errors import BadImage
from gandata._images.masks import is_lossy, levels_of
from gandata._sources.files import names
from gandata._sources.files.tree import File, Tree

_TRIED, _MOST_GROUPS = 3, 8
_MOST_BYTES = 32 << 20


def masks_among(tree: Tree, images: Sequence[File]) -> set[File]:
    return _by_words(tree, images) or _by_twins(tree, images)


def _by_words(tree: Tree, images: Sequence[File]) -> set[File]:
    """Pictures named like masks that look like masks, unless the others look the same."""
    if not names.MASK_WORD.search("\n".join(file.name for file in images)):
        return set()
    groups = defaultdict(list)
    for file in images:
        groups[names.mask_words(file.name)].append(file)
    tried = sorted(groups, key=lambda words: (len(words), sorted(words)))[:_MOST_GROUPS]
    flat = [words for words in tried if _look(tree, groups[words]) == "mask"]
    masks = (words for words in flat if words and not any(fewer < words for fewer in flat))
    return {file for words in masks for file in groups[words]}


def _by_twins(tree: Tree, images: Sequence[File]) -> set[File]:
    """With no word to go by, each mask must have the name of a photo, and no other file does."""
    first = names.sample_key(images[0].base_name) if images else ""
    twins = [f for f in images if first in f.name and names.sample_key(f.base_name) == first]
    if len(twins) != 2 or len(images) % 2:
        return set()
    sides: tuple[list[File], list[File]] = [], []
    for file in images:
        if twins[0].folder == twins[1].folder:
            side = not file.name.endswith(twins[0].base_name[len(first) :])
        else:
            side = file.folder != twins[0].folder
        sides[side].append(file)
    keys = [sorted(names.sample_key(file.base_name) for file in side) for side in sides]
    if keys[0] != keys[1]:
        return set()
    found = [_look(tree, side) for side in sides]
    return set(sides[found.index("mask")]) if set(found) == {"mask", "photo"} else set()


def _look(tree: Tree, files: Sequence[File]) -> str:
    """`mask` if a few of them all have few colours, `photo` if they all have many, or else ""."""
    found = set()
    small = (file for file in files[:: len(files) // _TRIED + 1] if 0 < file.size <= _MOST_BYTES)
    for file in itertools.islice(small, _TRIED):
        with suppress(BadImage, DatasetError), strict_pillow():
            pixels = decode(data := tree.read(file), Wanted(at_least=256)).pixels
            is_coloured = pixels.shape[2] > 2
            found.add("mask" if levels_of(pixels, is_lossy(data)) else "photo" * is_coloured)
    return found.pop() if len(found) == 1 else ""
