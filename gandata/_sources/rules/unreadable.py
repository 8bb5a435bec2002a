"""Files that hold images which gandata can't read. Passing over them would lose examples."""

from collections.abc import Iterator, Sequence

from gandata._images import sniff
from gandata._sources.files import names
from gandata._sources.files.tree import File, Tree

_ARCHIVES = ("7z", "rar", "zst")


def problems(
    tree: Tree, images: Sequence[File], others: Sequence[File]
) -> Iterator[tuple[File, str]]:
    """Each such file with the reason. A camera's raw file is none if its JPEG lies beside it."""
    found = [file for file in others if _extension(file) in sniff.UNSUPPORTED]
    weighty = by_their_share(images, others)
    found += [file for file in weighty if file.extension in sniff.ARTWORK]
    bare = [file for file in others if not file.extension.isalpha()]
    if bare and sniff.unsupported(tree.head(bare[len(bare) // 2], 132)):  # as DICOM often is
        heads = tree.each(lambda file: tree.head(file, 132), bare)
        found += [file for file, head in zip(bare, heads, strict=True) if sniff.unsupported(head)]
    twins = {names.stem(file.name) for file in images} if found else set()
    for file in dict.fromkeys(found):
        if names.stem(file.name) not in twins and file.name not in twins:
            kind = f".{_extension(file)} " if _extension(file).isalpha() else ""
            yield file, f"this kind of {kind}image is not supported: save a PNG beside it"
    for file in weighty:
        if file.extension in _ARCHIVES:
            yield file, "only zips and tars open: unpack this archive"


def by_their_share(images: Sequence[File], others: Sequence[File]) -> list[File]:
    """Artwork if there is much of it, and archives that are too large to hold just the images."""
    artwork = [file for file in others if file.extension in sniff.ARTWORK]
    packed = [file for file in others if file.extension in _ARCHIVES]
    loose = sum(image.size for image in images) if packed else 0
    found = artwork if len(artwork) > max(3, len(images) // 10) else []
    return found + [file for file in packed if file.size > 2 * loose]


def _extension(file: File) -> str:
    return names.extension(file.name.removesuffix(".gz"))
