"""Which of a source's archives are opened. Each then acts as a folder of its name."""

from collections.abc import Callable
from dataclasses import replace

from gandata._base.console import counted, decided, some
from gandata._sources.files import archives, names, nested
from gandata._sources.files.tree import File, Tree
from gandata._sources.options import Options

MOST_ILLUSTRATIONS = 3  # a set may come with a few pictures of itself


def to_open(
    tree: Tree, options: Options, holds_a_set: Callable[[list[File], int], bool]
) -> tuple[Tree, list[File]]:
    """The tree without the pictures that only illustrate its archives, and the archives to open.

    `holds_a_set` says whether files are a dataset in their own right, beside archives of a size.
    """
    if tree.single or not (inner := nested.archives_in(tree.files)):
        return tree, []
    rest = nested.without_side_files(tree.files, inner)
    loose = [file for file in rest if names.is_image(file.name)]
    patterns = [*options.images, *(where for where in options.partners.values() if "{" in where)]
    if holds_a_set(rest, sum(file.size for file in inner)) or (loose and patterns):
        return tree, nested.named_by(patterns, tree, inner)
    if not loose:
        return tree, inner
    unpacked = {(file.base_name, file.size) for file in loose}
    firsts = tree.root.each(lambda archive: archives.first_images(tree, archive), inner)
    new = {file: found for file, found in zip(inner, firsts, strict=True) if set(found) - unpacked}
    if not new:  # they hold no images, or have been unpacked
        return tree, []
    shown = some([file.name for file in new], 3)
    if len(loose) < sum(map(len, new.values())) and _are_illustrations(loose, list(new)):
        pictures = some([file.name for file in loose])
        decided(f"Left out {pictures}, beside the archives. To keep it, move it into one of them.")
        return replace(tree, files=[file for file in tree.files if file not in loose]), list(new)
    decided(
        f"Opened {counted(len(new), 'archive')} beside the images as folders: {shown}. "
        "To leave one out, move it away."
    )
    return tree, list(new)


def _are_illustrations(loose: list[File], inner: list[File]) -> bool:
    """A few pictures are, if they lie beside the archives or above them, and so have no class."""
    is_outside = (
        any(f"{a.folder}/".startswith(f.folder and f"{f.folder}/") for a in inner) for f in loose
    )
    return len(loose) <= MOST_ILLUSTRATIONS and all(is_outside)
