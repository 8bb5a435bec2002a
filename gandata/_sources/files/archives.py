"""Listing zips and tars. No member is ever written to a path made from its name."""

import bz2
import io
import itertools
import lzma
import posixpath
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Any

from isal import igzip

from gandata._base.console import counted, warn
from gandata._base.errors import DatasetError, parsing
from gandata._base.parallel import appending
from gandata._base.wording import flag
from gandata._sources.files import names
from gandata._sources.files.mirrors import Mirrors
from gandata._sources.files.tar_headers import header_stream
from gandata._sources.files.tree import (
    MAX_MEMBER,
    OVER_LIMIT,
    File,
    Tree,
    check_unchanged,
    locate,
    read_file,
)
from gandata._storage.remote import RemoteStore

_COMPRESSIONS = {b"\x1f\x8b": "gz", b"BZh": "bz2", b"\xfd7zXZ\0": "xz"}
_OPENERS: dict[str, Callable[[Any], Any]] = {"gz": igzip.open, "bz2": bz2.open, "xz": lzma.open}
_UNSUPPORTED = {b"Rar!": "RAR", b"7z\xbc\xaf": "7-Zip", b"\x28\xb5\x2f\xfd": "Zstandard"}
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_MAX_LINK_DEPTH = 8
_UNDECODED = re.compile("[\udc80-\udcff]")
_CUT_AT_A_BACKSLASH = re.compile("[\udc80-\udcff]\\\\")
_FIRST_IMAGES = 16


def compression_of(head: bytes) -> str | None:
    return next((kind for magic, kind in _COMPRESSIONS.items() if head.startswith(magic)), None)


def inflated(stream: IO[bytes], compression: str | None) -> IO[bytes]:
    result: IO[bytes] = _OPENERS[compression](stream) if compression else stream
    return result


def kind_of(tree: Tree, file: File) -> str | None:
    """`zip`, `tar`, a tar's compression, or None for a file that is no archive."""
    head = tree.head(file, tarfile.BLOCKSIZE)
    for magic, kind in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise DatasetError(f"{tree.where(file)} is a {kind} archive. Unpack it first.")
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return None if file.extension == "npz" else "zip"
    if _is_tar_header(head):
        return "tar"
    if compression := compression_of(head):
        with parsing(tree.where(file), f"a {compression} file"), tree.open(file) as stream:
            head = inflated(stream, compression).read(tarfile.BLOCKSIZE)
        if _is_tar_header(head):
            return compression
    return None


def _is_tar_header(block: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True


def members(
    tree: Tree,
    archive: File,
    kind: str,
    mirrors: Mirrors | None,
    advance: Callable[[int], None] = lambda _: None,
) -> Iterator[File]:
    """`advance` counts the megabytes that are fetched for a mirror."""
    if archive.method >= 0 or _is_gzipped(tree, archive):  # neither can seek
        archive = tree.on_disk(archive)
    elif mirrors:
        archive = mirrors.of_archive(tree.root, archive, kind, advance)
    if kind == "zip":
        return _list_zip(tree, archive)
    # Without mirrors the launcher is listing, and workers will read the inner archives.
    hops = not mirrors and kind == "tar" and names.is_archive(_first_name(tree, archive))
    return _list_tar(tree, archive, kind, hops)


def _is_gzipped(tree: Tree, archive: File) -> bool:
    store = (holder := locate(tree.root, archive)).store
    return archive.offset < 0 and isinstance(store, RemoteStore) and store.is_gzipped(holder.path)


def holds_images(tree: Tree, archive: File) -> bool:
    """Whether it is a zip of images, or a plain tar that does not begin with archives."""
    if (kind := kind_of(tree, archive)) not in ("zip", "tar") or _is_gzipped(tree, archive):
        return False
    if kind == "tar":
        return not names.is_archive(_first_name(tree, archive))
    found = [name for name, _ in first_images(tree, archive)]
    return len(found) > _FIRST_IMAGES and all(map(names.is_image, found))


def _first_name(tree: Tree, tar: File) -> str:
    """That of the first image or archive among a plain tar's first members, if there is one."""
    place = locate(tree.root, tar), max(tar.offset, 0), tar.size
    with (
        parsing(tree.where(tar), "a tar"),
        header_stream(*place, hops=True) as stream,
        tarfile.open(fileobj=stream, mode="r:", tarinfo=_Header) as opened,
    ):
        paths = (member.name for member in itertools.islice(opened, _FIRST_IMAGES))
        return next((p for p in paths if names.is_image(p) or names.is_archive(p)), "")


def first_images(tree: Tree, archive: File) -> list[tuple[str, int]]:
    """The names and sizes of a few of its images or inner archives, without reading a whole tar."""

    def wanted(entries: Iterable[tuple[str, int]]) -> Iterator[tuple[str, int]]:
        for path, size in ((names.clean(names.plain_path(path)), size) for path, size in entries):
            if (names.is_image(path) or names.is_archive(path)) and not names.is_in_junk(path):
                yield names.base_name(path), size

    if not (kind := kind_of(tree, archive)):
        return []
    with parsing(tree.where(archive), "an archive"), tree.open_seekable(archive) as stream:
        if kind == "zip":
            with zipfile.ZipFile(stream) as zip:
                return list(wanted((entry.filename, entry.file_size) for entry in zip.infolist()))
        unpacked = stream if kind == "tar" else _Forward(inflated(stream, kind))
        with tarfile.open(fileobj=unpacked, mode="r:", tarinfo=_Header) as tar:
            found = wanted((member.name, member.size) for member in tar if member.isreg())
            return list(itertools.islice(found, _FIRST_IMAGES))


def _list_zip(tree: Tree, archive: File) -> Iterator[File]:
    files, links, shown = dict[str, File](), {}, tree.where(archive)
    repeated: list[File] = []
    with parsing(shown, "a zip"), tree.open(archive) as stream, zipfile.ZipFile(stream) as zip:
        for entry in zip.infolist():
            raw = entry.orig_filename
            if not entry.flag_bits & 0x800:  # unflagged names are the maker's own bytes
                raw = raw.encode("cp437").decode(tree.text_encoding or "utf-8", "surrogateescape")
            if _CUT_AT_A_BACKSLASH.search(raw):
                raise _cut_name(shown, raw)
            if raw.endswith(("/", "\\")) or not (name := names.plain_path(raw)):
                continue
            if entry.flag_bits & 1 or entry.compress_type not in _ZIP_METHODS:
                why = "is encrypted" if entry.flag_bits & 1 else "has an unsupported compression"
                raise DatasetError(f"{shown}: {names.clean(name)} {why}. Unpack the zip first.")
            if entry.header_offset < 0:
                raise zipfile.BadZipFile("its start is missing")
            offset = max(archive.offset, 0) + entry.header_offset
            place = offset, entry.compress_size, entry.compress_type
            file = File(name, archive.path, entry.file_size, entry.CRC, *place, archive.is_copy)
            file = file._replace(mirror=archive.mirror) if archive.mirror else file
            if stat.S_ISLNK(entry.external_attr >> 16) and file.size < 4096:
                target = read_file(tree.root, file).decode(errors="surrogateescape")
                links[name] = posixpath.join(names.folder_of(name), target)
            elif files.setdefault(name, file) is not file:
                repeated.append(file)
    _check_repeated(tree, shown, files, repeated)
    return _finished(shown, files, links)


def _list_tar(tree: Tree, archive: File, kind: str, hops: bool) -> Iterator[File]:
    """A compressed tar can only be read in order, so its members are copied to a scratch file.

    Members take the archive's stamp: reproducible tars set all their own times to zero.
    """
    files, links, shown = dict[str, File](), {}, tree.where(archive)
    repeated: list[File] = []
    path, start, is_copy, append = archive.path, max(archive.offset, 0), archive.is_copy, None
    near, mirror = archive.nearest, archive.mirror if kind == "tar" else None
    with parsing(shown, "a tar"), ExitStack() as stack:
        if kind == "tar":
            holder = locate(tree.root, near)
            stream = stack.enter_context(
                header_stream(holder, max(near.offset, 0), near.size, hops)
            )
        else:
            stream = _Forward(inflated(stack.enter_context(tree.open(archive)), kind))
            spool = tree.scratch.temporary()
            append = stack.enter_context(appending(stack.enter_context(spool.create(sync=False))))
            path, start, is_copy = spool.path, 0, True
        encoding = tree.text_encoding or "utf-8"
        with tarfile.open(fileobj=stream, mode="r:", tarinfo=_Header, encoding=encoding) as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]
                if _CUT_AT_A_BACKSLASH.search(member.name):
                    raise _cut_name(shown, member.name)
                name = names.plain_path(member.name)
                if member.issym():
                    links[name] = posixpath.join(names.folder_of(name), member.linkname)
                elif member.islnk():
                    links[name] = names.plain_path(member.linkname)
                elif member.isreg():
                    offset = start + _place(shown, member, tar, append)
                    place = name, path, member.size, archive.stamp, offset
                    file = File(*place, is_copy=is_copy, listed=archive.listed, mirror=mirror)
                    if files.setdefault(name, file) is not file:
                        repeated.append(file)
            # tarfile takes a cut or a damaged header for the end.
            if _last_block(stream, tar.offset) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("it ends early")
        while append and stream.read(1 << 20):  # the checksum comes last
            pass
    if kind == "tar":
        check_unchanged(holder, near)
    _check_repeated(tree, shown, files, repeated)
    return _finished(shown, files, links)


def _cut_name(shown: str, name: str) -> DatasetError:
    return DatasetError(
        f"{shown} has names in another encoding, such as {names.clean(name)}, in which a backslash "
        f"may be half of a character. Name it with {flag('text_encoding')}, as in cp932 or gbk."
    )


def _check_repeated(tree: Tree, shown: str, files: dict[str, File], repeated: list[File]) -> None:
    """A member may occur twice, but only with the same content."""
    for file in (file for file in repeated if not names.is_in_junk(file.name)):
        if file.size != (first := files[file.name]).size or tree.read(file) != tree.read(first):
            raise DatasetError(
                f"{shown} has two different members named {names.clean(file.name)}. Give each its "
                "own name, or unpack the archive to keep only the later one."
            )


def _place(
    shown: str, member: tarfile.TarInfo, tar: tarfile.TarFile, append: Callable[[bytes], int] | None
) -> int:
    """Where a member's bytes are: in the spool, if there is one to append to, or in the tar."""
    if member.size > MAX_MEMBER if append else member.issparse():
        why = OVER_LIMIT if append else "stored sparse"
        raise DatasetError(f"{shown}: {names.clean(member.name)} is {why}. Unpack the tar first.")
    if not append:
        return member.offset_data
    offset, content = append(b""), tar.extractfile(member) or io.BytesIO()
    while block := content.read(1 << 20):
        append(block)
    return offset


class _Header(tarfile.TarInfo):
    """tarfile reads a long name, or extended attributes, at whatever length the header gives."""

    def _proc_member(self, tar: tarfile.TarFile) -> Any:
        if self.type in b"LKxgX" and self.size > 1 << 20:
            raise ValueError(f"a header promises {self.size:,} bytes of names")
        return super()._proc_member(tar)  # type: ignore[misc]


class _Forward(io.BufferedReader):
    """Keeps the last short read, since going back in a compressed stream starts it over."""

    last = b""

    def __init__(self, stream: Any) -> None:
        super().__init__(stream, 1 << 16)

    def read(self, size: int | None = -1) -> bytes:
        self.last = super().read(size)
        return self.last


def _last_block(stream: IO[bytes], offset: int) -> bytes:
    if isinstance(stream, _Forward):
        return stream.last
    stream.seek(offset)
    return stream.read(tarfile.BLOCKSIZE)


def _finished(shown: str, files: dict[str, File], links: dict[str, str]) -> Iterator[File]:
    """Follow the links, drop the junk and clean the names."""
    for name, target in list(links.items()):  # to files first, so that linked folders have them
        if file := files.get(posixpath.normpath(target)):
            files[name] = file._replace(name=name)
            del links[name]
    found = list(files.values())
    for name, target in links.items():
        linked = list(_follow(name, target, files, links, ()))
        if not linked and names.extension(name) and not names.is_in_junk(name):
            raise DatasetError(f"{shown}: {names.clean(name)} links to {target}, which it lacks.")
        found += linked
    if unreadable := [names.clean(f.name) for f in found if _UNDECODED.search(f.name)]:
        warn(
            f"{shown} has {counted(len(unreadable), 'name')} in another encoding, such as "
            f"{unreadable[0]}. Name it with {flag('text_encoding')}, as in cp932, gbk, "
            "cp866 or cp437.",
            topic="names in another encoding",
        )
    for file in found:
        if not names.is_in_junk(file.name):
            yield file if file.name.isascii() else file._replace(name=names.clean(file.name))


def _follow(
    name: str, target: str, files: dict[str, File], links: dict[str, str], trail: tuple[str, ...]
) -> Iterable[File]:
    target = posixpath.normpath(target)
    if target in files:
        yield files[target]._replace(name=name)
    elif target in trail or len(trail) > _MAX_LINK_DEPTH or name.startswith(target + "/"):
        return
    elif target in links:
        yield from _follow(name, links[target], files, links, (*trail, target))
    else:
        for inner, file in files.items():
            if inner.startswith(target + "/"):
                yield file._replace(name=name + inner[len(target) :])
