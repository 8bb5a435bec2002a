"""Rules about pictures that belong together: masks, parallel folders and WebDataset's samples."""

import difflib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from gandata._base.console import decided, some
from gandata._base.errors import DatasetError
from gandata._base.wording import flag, flags
from gandata._format.schema import FIELD_NAME
from gandata._sources.files import layout, names
from gandata._sources.files.patterns import Pattern
from gandata._sources.options import RESERVED
from gandata._sources.rules.ruling import Ruling, literal
from gandata._sources.rules.summary import Summary

_PHOTO_WORD = r"(?i:images?|imgs?|photos?|rgb|colou?r|inputs?|sources?)"
_ROLE = re.compile(
    rf"[AB]|(?i:[hl][rq]|outputs?|targets?|depth|edges?)|{_PHOTO_WORD}|{names.MASK_WORD.pattern}"
)
_EITHER_WORD = rf"(?:{_PHOTO_WORD}|{names.MASK_WORD.pattern})"
# What tells an example's files apart: a word first or last, or whatever follows the number.
_TIED = re.compile(
    rf"(?:{_EITHER_WORD}(?:[-_. ]|$))?(.*?)(?:(?<=\d)[-_.][A-Za-z][\w.-]*|[-_. ]{_EITHER_WORD}.*)?"
)
_LEAST_SHARED, _MOST_PARALLEL = 3, 4


class _Pairing(NamedTuple):
    images: str  # a pattern, or nothing if the other file is found by its ending
    other: str


def masks_are_no_examples(summary: Summary, ruling: Ruling) -> Ruling | None:
    """They are stored with their images if each image has one."""
    if not summary.masks:
        return None
    photos, options = ruling.paths(summary), ruling.options
    masks = sorted(path for folder in summary.masks.values() for path in folder.paths)
    everything = sorted(photos + masks)
    whole = replace(ruling, layout=layout.read_layout(everything, summary.shards))
    start = len(whole.layout.wrapping)
    photos, masks = ([path[start:] for path in paths] for paths in (photos, masks))
    if not (pairing := _first_pairing(photos, masks)):
        raise DatasetError(
            f"{summary.shown} has masks, such as {masks[0]}, and their names don't tell whose. Tie "
            f"them to their images with {flag('images')} and {flag('fields')}, or say what else to "
            f"do.\n  Masks as examples: {whole.as_laid_out()}"
        )
    name = next(n for n in ("segmentation", "parts", "regions") if n not in options.fields)
    fields, kinds = {name: pairing.other}, {name: "mask"}
    spare = summary.total - sum(folder.size for folder in summary.masks.values())
    fits = _covers(pairing, photos, masks) and "{case}" not in pairing.images
    if fits and (not spare or (spare > 0 and name in options.defaults)) and not ruling.aside:
        decided(
            f"Stored the masks, such as {masks[0]}, as {name}. "
            f"To make them examples, add {whole.as_laid_out()}"
        )
        added = options.adding(fields, kinds, [pairing.images] if pairing.images else [])
        return replace(ruling, options=added)
    paired = flags(
        images=pairing.images, fields=fields, kinds=kinds, defaults={name: 0} if spare > 0 else {}
    )
    alone = f"\n  Only the images: {flags(images=pairing.images)}" if "/" in pairing.images else ""
    raise DatasetError(
        f"{summary.shown} has masks, such as {masks[0]}, but not just one for each image. Say what "
        f"to do.\n  Masks as a field: {paired}{alone}\n  Masks as examples: {whole.as_laid_out()}"
    )


def parallel_folders_may_be_pairs(summary: Summary, ruling: Ruling) -> None:
    """As `A` and `B` may, or `HR` and `LR`. Classes often number their files alike too."""
    wrapping, places, _ = ruling.layout
    by_first = defaultdict(list)
    for folder, place in places.items():
        held = [_tie(path) for path in summary.folders[folder].paths]
        by_first[place.split.rstrip("ABCD") if "_" in folder else place.split, held[0]].append(
            (folder, set(held))
        )
    for group in (group for group in by_first.values() if len(group) <= _MOST_PARALLEL):
        for (first, ties), (second, others) in itertools.combinations(sorted(group), 2):
            is_alike = len(ties & others) >= max(_LEAST_SHARED, 0.8 * min(len(ties), len(others)))
            if is_alike and _have_roles(first, second) and not ruling.options.partners:
                a, b = sorted(
                    (first, second), key=lambda f: not re.search(_PHOTO_WORD, f[len(wrapping) :])
                )
                photos, partners = (
                    [p[len(wrapping) :] for p in summary.folders[f].paths] for f in (a, b)
                )
                pairing = _pairing(photos[0], partners[0], photos + partners)
                paired = flags(images=pairing.images, fields={"target": pairing.other})
                raise DatasetError(
                    f"In {summary.shown}, {a}/ and {b}/ hold files of the same names, so they "
                    f"could be pairs or separate images. Say which.\n  Pairs: {paired}\n"
                    f"  Separate images: {ruling.as_laid_out()}"
                )


def parts_of_a_sample_belong_together(summary: Summary, ruling: Ruling) -> None:
    """In a WebDataset, `0.rgb.png` and `0.depth.png` are one example."""
    if not summary.samples:
        return
    endings, (count, keys) = max(summary.samples.items(), key=lambda item: (item[1][0], item[0]))
    if 2 * count * len(endings) < summary.total:
        return
    _, *others = sorted(endings, key=lambda e: (e.count("."), not re.search(_PHOTO_WORD, e), e))
    fields = {_field_name(ending): ending for ending in others}
    raise DatasetError(
        f"In {summary.shown}, files such as {some([keys[0] + ending for ending in endings])} could "
        f"be one example or several. Say which.\n  One example: {flags(fields=fields)}\n"
        f"  Separate images: {ruling.as_laid_out()}"
    )


def _field_name(ending: str) -> str:
    name = "_".join(names.words(ending)[:-1])
    is_free = FIELD_NAME.fullmatch(name) and name not in ("image", "label")
    return RESERVED.get(name, name) if is_free else "target"


def _have_roles(first: str, second: str) -> bool:
    """Whether the words in which two folders differ say what part each plays."""
    words = [set(re.findall(r"[A-Za-z]+", folder)) for folder in (first, second)]
    return all(any(map(_ROLE.fullmatch, own - (words[0] & words[1]))) for own in words)


def _tie(path: str) -> str:
    """The part of a file's name that the other files of its example share."""
    found = _TIED.fullmatch(stem := names.stem(names.base_name(path)))
    return found[1] if found else stem


def _first_pairing(photos: list[str], masks: list[str]) -> _Pairing | None:
    """Where an image has several masks, as in Cityscapes, that of class ids is preferred."""
    by_tie = defaultdict(list)
    for photo in photos:
        by_tie[_tie(photo)].append(photo)
    for mask in sorted(masks, key=lambda m: bool(re.search("(?i)colou?r|instance|object", m))):
        if found := by_tie.get(_tie(mask)):
            beside = [photo for photo in found if names.folder_of(photo) == names.folder_of(mask)]
            [photo] = difflib.get_close_matches(mask, beside or found[:200], 1, 0)
            return _pairing(photo, mask, photos + masks)
    return None


def _pairing(image: str, other: str, paths: Iterable[str]) -> _Pairing:
    """The patterns that these two paths are instances of. `paths` shows which folders vary."""
    stem = names.stem(image)
    if other.startswith(stem) and re.fullmatch(r"[-_.][^/]*", other[len(stem) :]):
        return _Pairing("", other[len(stem) :])
    a, b = (
        names.SPLIT_WORD.sub("{split}", literal(names.folder_of(p))).split("/")
        for p in (image, other)
    )
    tie, last = _tie(image), list[str]()
    while a[1:] and b[1:] and a[-1] == b[-1] and "{split}" not in a[-1]:
        a, b, last = a[:-1], b[:-1], ["{label}"]
    tops = {names.SPLIT_WORD.sub("{split}", layout.top_folder(path)) for path in paths}
    if a[0] == b[0] and a[0] and len(tops) > 1:
        a[0] = b[0] = "{label}" if tie and not last else "{case}"
    patterns = []
    for parts, path in ((a, image), (b, other)):
        name = literal(names.stem(names.base_name(path)))
        name = name.replace(literal(tie), "{id}", 1) if tie else name
        ending = f".{names.extension(path)}" if "." in name.replace("{id}", "") else ""
        patterns.append("/".join(filter(None, [*parts, *last, name + ending])))
    return _Pairing(*patterns)


def _covers(pairing: _Pairing, photos: list[str], masks: list[str]) -> bool:
    if not pairing.images:
        return all(mask.endswith(pairing.other) for mask in masks)
    matches = (Pattern(pattern, flag("images")).match for pattern in pairing)
    return all(
        all(map(match, paths)) for match, paths in zip(matches, (photos, masks), strict=True)
    )
