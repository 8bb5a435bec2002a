"""Warnings about files that look like fields. Nothing here changes what is converted."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction

from gandata._base.console import counted, some, warn
from gandata._base.wording import flags
from gandata._images import sniff
from gandata._images.decode import size_of, strict_pillow
from gandata._images.errors import BadImage
from gandata._sources.files import names
from gandata._sources.files.draft import SourceDraft
from gandata._sources.files.layout import Place
from gandata._sources.files.tree import File, Tree
from gandata._sources.options import RESERVED

_MASKS = re.compile(r"masks?|seg\w*|labels?|annotations?|trimaps?|gt|groundtruth")
_ROLES = re.compile(r"[ab]|[hl][rq]|inputs?|outputs?|targets?|sources?|images?|imgs?|depth|edges?")
_MAIN = re.compile(r"(?i)rgb|image|img|colou?r|input|jpe?g")
_DOWNLOADED = re.compile(r"(?:^|/)(\d{4,})/(?:\1\d{3,}|\d{9,})\.\w+$")
_BESIDE = {"txt": "caption", "caption": "caption", "cls": "label", "npy": "latent"}
_BESIDE |= {"npz": "latent", "safetensors": "latent"}
_SPLIT_WORD = re.compile(rf"(?i)(?<![a-z])(?:{'|'.join(names.SPLIT_WORDS)})(?![a-z])")


def warn_about_files_beside_images(images: Sequence[File], others: Sequence[File]) -> None:
    beside = [file.name for file in others if file.extension in _BESIDE]
    stems = (
        {cut(f.name) for f in images for cut in (names.stem, names.sample_key)} if beside else ()
    )
    counts = Counter(names.extension(name) for name in beside if names.stem(name) in stems)
    if found := [extension for extension, count in counts.items() if 10 * count >= len(images)]:
        kinds = " and ".join(f"{counts[extension]:,} .{extension}" for extension in found)
        fix = flags(fields={_BESIDE[extension]: f".{extension}" for extension in found})
        warn(f"Not using {kinds} files beside the images. To store them, add: {fix}", topic=fix)


def warn_about_samples_of_several_pictures(images: Sequence[File]) -> None:
    """In a WebDataset, `0.png` and `0.depth.png` belong together."""
    if len({file.base_name.partition(".")[2] for file in images}) < 2:
        return
    samples = defaultdict(list)
    for file in images:
        key = names.sample_key(file.name)
        samples[key].append(file.name[len(key) :])
    [(parts, count)] = Counter(map(tuple, samples.values())).most_common(1)
    if len(parts) > 1 and 2 * count >= len(samples):
        _, *others = sorted(parts, key=lambda end: (end.count("."), not _MAIN.search(end), end))
        fields = {(names.words(end)[:-1] or ["target"])[0]: end for end in others}
        fix = flags(fields={RESERVED.get(name, name): end for name, end in fields.items()})
        warn(
            f"Files of one name end in {some(parts)}, and are read as separate images. "
            f"To keep them in one example, add: {fix}",
            topic=fix,
        )


def warn_about_numbered_folders(draft: SourceDraft) -> None:
    """A downloader such as img2dataset starts a new folder every few thousand files."""
    if len(set(draft.classes)) > 1 and all(map(_DOWNLOADED.search, draft.keys)):
        above = draft.keys[0].split("/")[:-2]
        pattern = "".join("{split}/" if names.split_of_folder(part) else "*/" for part in above)
        warn(
            f"The folders {some(sorted(set(draft.classes)), 2)} are taken for classes, but look "
            f"like a downloader's. For no classes, add: {flags(images=pattern + '*/*')}",
            topic="numbered folders",
        )


def warn_about_parallel_folders(tree: Tree, draft: SourceDraft) -> None:
    """Folders of one split that hold the same file names may be pairs, and not classes."""
    stems: dict[tuple[str, str], dict[str, File]] = defaultdict(dict)
    for key, split, file in zip(draft.keys, draft.splits, draft.files, strict=True):
        folder, _, name = key.rpartition("/")
        stems[folder, split.rstrip("ABCD") if "_" in folder else split][names.stem(name)] = file
    holders: dict[tuple[str, str], list[str]] = {(s, min(v)): [] for (_, s), v in stems.items()}
    for (folder, split), held in stems.items():
        for stem in held:
            holders.get((split, stem), []).append(folder)
    for (split, _), folders in holders.items():
        if 1 < len(folders) <= 4:
            first, second = sorted(folders, key=lambda folder: _is(_MASKS, folder))[:2]
            if _are_pairs(tree, (first, second), stems[first, split], stems[second, split]):
                images, other = _patterns(first, second)
                name = "segmentation" if _is(_MASKS, second) else "target"
                kinds = {name: "mask"} if name == "segmentation" else {}
                fix = flags(images=images, fields={name: other}, kinds=kinds)
                warn(
                    f"{first}/ and {second}/ hold the same file names, and are read as separate "
                    f"images. If they are pairs, add: {fix}"
                )
                return


def _is(role: re.Pattern[str], folder: str) -> bool:
    return any(map(role.fullmatch, names.words(folder)))


def _are_pairs(
    tree: Tree, folders: tuple[str, str], a: dict[str, File], b: dict[str, File]
) -> bool:
    shared = sorted(a.keys() & b.keys())
    if len({names.split_mentioned(folder) for folder in folders} - {None}) > 1:
        return False
    if any(_is(_MASKS, folder) or _is(_ROLES, folder) for folder in folders):
        return len(shared) >= 0.9 * min(len(a), len(b))
    # Classes often number their files from 0, but then the images' proportions rarely agree.
    is_alike = len(shared) >= max(3, 0.9 * max(len(a), len(b)))
    return is_alike and all(_aspect(tree, a[stem]) == _aspect(tree, b[stem]) for stem in shared[:5])


def _aspect(tree: Tree, file: File) -> Fraction | None:
    with suppress(BadImage), strict_pillow():
        return Fraction(*size_of(tree.head(file, 1 << 20)))
    return None


def _patterns(*folders: str) -> list[str]:
    """Below the last split, the folders that both have are part of {id}."""
    a, b = (_SPLIT_WORD.sub("{split}", folder).split("/") for folder in folders)
    while a and b and a[-1] == b[-1] and "{split}" not in a[-1]:
        a, b = a[:-1], b[:-1]
    return ["/".join(filter(None, [*parts, "{id}"])) for parts in (a, b)]


def warn_about_unused_folders(places: Mapping[str, Place], wrapping: str, has_table: bool) -> None:
    """Folders below the classes, and folders that are named like splits and are none."""
    folders = {folder[len(wrapping) :]: place for folder, place in sorted(places.items())}
    ignored = [
        folder
        for folder, place in folders.items()
        if {names.split_of_folder(part) for part in folder.split("/") if part != place.label}
        - {None, place.split}
    ]
    if ignored:
        parts = ["{split}" if names.split_of_folder(p) else "*" for p in ignored[0].split("/")]
        place = -1 if parts[-1] == "*" else 0
        parts[place] = parts[place].replace("*", "{label}")
        warn(
            f"The splits in {counted(len(ignored), 'folder')} go unused: {some(ignored, 3)}. "
            f"Say what the folders mean, as in {flags(images='/'.join(parts) + '/*')}"
        )
        return
    below = Counter(place[:2] for place in folders.values() if place.label and not has_table)
    if merged := [folder for folder, place in folders.items() if below[place[:2]] > 1]:
        above = "{split}/" if names.split_of_folder(merged[0].partition("/")[0]) else ""
        warn(
            f"{counted(len(merged), 'folder')} count as the class above them: {some(merged, 3)}. "
            f"To make each a class of its own, add: {flags(images=above + '{label}/*')}"
        )


def warn_about_unsupported(tree: Tree, images: Sequence[File], others: Sequence[File]) -> None:
    """A camera's raw file gets no warning if its JPEG is converted."""
    found = [file.name for file in others if file.extension in sniff.UNSUPPORTED]
    bare = [file for file in others if not file.extension.isalpha()]
    if bare and sniff.unsupported(tree.head(bare[len(bare) // 2], 132)):  # as DICOM often is
        found += [file.name for file in bare]
    stems = {names.stem(file.name) for file in images} if found else set()
    if found := [name for name in found if names.stem(name) not in stems]:
        warn(
            f"Passing over {counted(len(found), 'image')} of a kind that is not supported: "
            f"{some(found, 3)}. Save them as PNG, or decode them in a Python iterable.",
            topic=f"unsupported .{names.extension(found[0])}",
        )
