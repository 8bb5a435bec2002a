"""Working out what a source is. Where it could be two things, the user is asked to choose."""

import itertools
import os
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from gandata._base.console import counted, some
from gandata._base.errors import DatasetError, UsageError
from gandata._base.parallel import overlapped
from gandata._base.wording import flag
from gandata._format.kinds import KINDS
from gandata._format.manifest import WORK, read_manifest
from gandata._sources.arrays import meaning
from gandata._sources.files import array_files, downloads, listing, names, nested
from gandata._sources.files.mirrors import Mirrors
from gandata._sources.files.tree import File, Tree, locate
from gandata._sources.formats import (
    cifar,
    dataset,
    exported,
    idx,
    image_archives,
    image_files,
    imagenet_records,
    imagenet_small,
    iterables,
    kaggle_csv,
    lsun,
    numpy_files,
    parquet,
    readers,
    stylegan2,
    svhn,
)
from gandata._sources.options import Options
from gandata._sources.rules.archives import MOST_ILLUSTRATIONS, to_open
from gandata._sources.settings import with_default_classes
from gandata._sources.source import Source, Unused, read_here
from gandata._storage.audience import Audience
from gandata._storage.location import Location, normalize


class Format(Protocol):
    def claim(self, tree: Tree, file: File) -> str | None:
        """The name of the set that this file belongs to, if it is of this format."""

    def read(self, tree: Tree, files: list[File], options: Options) -> Source:
        """Read the files that were claimed for one set."""


# A file belongs to the first format that claims it.
FORMATS: tuple[Format, ...] = (
    dataset,
    cifar,
    imagenet_small,
    svhn,
    lsun,
    stylegan2,
    imagenet_records,
    kaggle_csv,
    parquet,
    numpy_files,
    idx,
)
# Files of these formats often sit beside images, or beside another format, as side data.
_INCIDENTAL: tuple[Format, ...] = (parquet, numpy_files)

Candidates = dict[tuple[Format, str], list[File]]


def open_source(
    source: Any,
    dest: Location,
    options: Options,
    scratch: Location,
    for_workers: bool = False,
    mirrors: Mirrors | None = None,
) -> Source:
    """The source's examples can be read for as long as the local folder `scratch` exists.

    With `for_workers`, its parts stay unsurveyed and its inner archives unlisted, unless they
    are copies in `scratch`, which workers can't reach. Without `mirrors`, it is only looked at.
    """
    mirrors = None if for_workers else mirrors or Mirrors(scratch, is_for_a_sample=True)
    found = _opened(source, dest, options, scratch, mirrors)
    schema, items = with_default_classes(found.schema, found.items, options)
    return replace(found, schema=schema, items=items)


def _opened(
    source: Any, dest: Location, options: Options, scratch: Location, mirrors: Mirrors | None
) -> Source:
    if not isinstance(source, (str, os.PathLike)):
        source, known, originals = readers.with_rows(source, options)
        if not iterables.is_iterable(source):
            return checked(meaning.from_python(source, options), options)
        found = checked(iterables.read(source, known, dest.elsewhere(""), options), options)
        return replace(found, audience=Audience.of(originals, dest))
    path = normalize(source)
    if is_download := path in downloads.SETS and not os.path.lexists(path):
        path = downloads.fetch(path)
    for where in (path, *options.partners.values()):
        if (ending := names.extension(where)) in array_files.PICKLED and not os.path.isdir(where):
            folder = names.folder_of(path) if where is path else path
            raise DatasetError(f"{where}: {array_files.iterable_for(folder or '.', ending)}")
    if os.path.isdir(f"{path}/{WORK}"):
        read_manifest(Location(path))  # says so if it is unfinished
    tree = listing.list_source(empty_tree(path, dest, options, scratch), dest, mirrors)
    audience = Audience() if is_download else tree.audience
    return replace(_read(tree, options, mirrors), audience=audience)


def empty_tree(path: str, dest: Location, options: Options, scratch: Location) -> Tree:
    root = dest.elsewhere(path).absolute()
    return Tree(path, root, [], scratch, text_encoding=options.text_encoding)


def _read(tree: Tree, options: Options, mirrors: Mirrors | None) -> Source:
    for_workers = mirrors is None
    tree, inner = to_open(tree, options, partial(_holds_a_set, tree))
    if inner:
        if for_workers and not any(file.is_copy for file in inner):
            return image_archives.read(tree, inner, options)
        tree = nested.opened(tree, inner, mirrors)
    found = checked(_detect(tree, options), options)
    is_shared = found.parts and not any(file.is_copy for file in found.parts.tree.files)
    return found if for_workers and is_shared else read_here(found)


def _holds_a_set(tree: Tree, files: list[File], archived: int) -> bool:
    """Side data, such as a small array, does not hide `archived` bytes of archives."""
    found = claimed(tree, files)
    incidental = sum(file.size for held in found.values() for file in held)
    return any(form not in _INCIDENTAL for form, _ in found) or incidental > archived


def claimed(tree: Tree, files: list[File]) -> Candidates:
    candidates: Candidates = defaultdict(list)
    for file in (file for file in files if not names.is_image(file.name)):
        for form in FORMATS:
            if (name := form.claim(tree, file)) is not None:
                candidates[form, name].append(file)
                break
    return candidates


def checked(source: Source, options: Options) -> Source:
    """Add the halves, which any source can have, and refuse the options that it passed over."""
    halves = {name: KINDS[options.kinds.get(name, "image")]() for name in options.halves}
    source = replace(source, schema={**source.schema, **halves, **source.schema})
    if source.kind != image_files.KIND:
        if options.images or options.partners:
            raise UsageError(f"Patterns and extensions apply to image files, not to {source.kind}.")
        options.refuse(source.kind, "splits")
    for name in options.fields.keys() - source.schema.keys():
        given = flag("fields", {name: options.fields[name]})
        raise UsageError(f"{given} does not apply to {source.kind}.")
    for name in options.unwanted & source.schema.keys():
        raise UsageError(f"{flag('fields', {name: ''})} does not apply to {source.kind}.")
    for name, kind in options.kinds.items():
        given = flag("kinds", {name: kind})
        if name not in source.schema:
            known = some(list(source.schema))
            raise UsageError(f"{given}: there is no field {name}, only {known}.")
        if source.schema[name].kind != kind:
            raise UsageError(f"{given} does not apply to {source.kind}.")
    return source


def _detect(tree: Tree, options: Options) -> Source:
    if not tree.files or (tree.single and not tree.files[0].size):
        raise DatasetError(f"{tree.shown} is empty.")
    if options.images or options.partners:
        return image_files.read(tree, options)
    if tables := [file for file in tree.files if file.name.endswith(exported.TABLE)]:
        return exported.read(tree, tables, options)
    images = [file for file in tree.files if names.is_image(file.name)]
    candidates = _contenders(claimed(tree, tree.files), images)
    if not candidates:
        return image_files.read(tree, options)
    if len(candidates) > 1 or len(images) > MOST_ILLUSTRATIONS:
        found = [files[0].name for files in candidates.values()]
        if len(images) > MOST_ILLUSTRATIONS:
            found.append(f"{counted(len(images), 'image')} such as {images[0].name}")
        raise DatasetError(
            f"{tree.shown} holds more than one dataset ({some(found)}). "
            "Give the folder of just one, or move its files to a folder of their own."
        )
    [((form, _), files)] = candidates.items()
    source = form.read(tree, _with_true_sizes(tree, files), options)
    unused = Unused([file.name for file in images])
    return replace(source, items=itertools.chain(source.items, [unused]))


def _contenders(candidates: Candidates, images: list[File]) -> Candidates:
    if firm := {key: files for key, files in candidates.items() if key[0] not in _INCIDENTAL}:
        return firm
    if MOST_ILLUSTRATIONS < len(images) <= 2 * max(map(len, candidates.values()), default=0):
        return {}  # an array beside each image
    enough = 10 * sum(image.size for image in images)
    return {key: files for key, files in candidates.items() if sum(f.size for f in files) >= enough}


def _with_true_sizes(tree: Tree, files: list[File]) -> list[File]:
    """An object store lists an object that has Content-Encoding: gzip at its compressed size."""
    if not tree.root.is_remote or tree.single or files[0].offset >= 0:
        return files
    sizes = overlapped(lambda file: locate(tree.root, file).size(), files)
    return [file._replace(size=size or 0) for file, size in zip(files, sizes, strict=True)]
