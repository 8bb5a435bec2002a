"""A folder, an archive or a bucket, seen as one flat list of files."""

import hashlib
import io
import os
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import IO, Any, NamedTuple

from google_crc32c import value as crc32c

from gandata._base.errors import DatasetError
from gandata._base.parallel import R, T, overlapped
from gandata._sources.files import names
from gandata._storage.audience import Audience
from gandata._storage.local import Stamp
from gandata._storage.location import Location
from gandata._storage.ranges import open_ranges

MAX_MEMBER = 2**30
OVER_LIMIT = "over the limit of 1 GiB"
USUAL_ZIP_HEADER = 512  # bytes that are fetched with a member, for its header


class Mirror(NamedTuple):
    """A local copy of a stretch of a remote file."""

    path: str
    start: int


class File(NamedTuple):
    name: str  # cleaned: what keys are made of
    path: str  # what to add to the root to open it; empty where the root is an archive
    size: int
    stamp: int  # a modification time, or a zip's CRC
    offset: int = -1  # of an archive member
    packed: int = 0  # a zip member's compressed size
    method: int = -1  # and its compression method
    is_copy: bool = False  # `path` is in the scratch folder, which lasts only while planning
    listed: bytes = b""  # an object store's checksum of it, or of the tar that holds it
    md5: bytes = b""  # once it is planned
    crc: int = -1  # if it was read for that: it shows a change ten times as fast as the MD5
    mirror: Mirror | None = None

    @classmethod
    def of(cls, name: str, path: str, stamp: Stamp) -> "File":
        return cls(name, path, stamp.size, stamp.modified, listed=stamp.checksum)

    @property
    def content_id(self) -> tuple[bytes | int, ...]:
        """What stands for its bytes, whatever its name and its time."""
        if self.method >= 0:
            return self.size, self.stamp
        return (self.md5,) if self.md5 else (self.listed, self.offset, self.size)

    @property
    def nearest(self) -> "File":
        """The file in its mirror, if it has one. A mirror may be removed to make room."""
        if not (self.mirror and os.path.exists(self.mirror.path)):
            return self
        offset = self.offset - self.mirror.start if self.offset >= 0 else -1
        place = offset, self.packed, self.method
        return File(self.name, self.mirror.path, self.size, self.stamp, *place, is_copy=True)

    @property
    def base_name(self) -> str:
        return names.base_name(self.name)

    @property
    def folder(self) -> str:
        return names.folder_of(self.name)

    @property
    def extension(self) -> str:
        return names.extension(self.name)


class DamagedMember(Exception):
    """A zip's member does not inflate to what the zip's directory promises."""


def _member(archive: IO[bytes], file: File) -> IO[bytes]:
    """An uncompressed member, as a file."""

    def read_range(offset: int, length: int) -> bytes:
        archive.seek(file.offset + offset)
        return archive.read(length)

    return open_ranges(read_range, file.size)


def _unzipped(archive: IO[bytes], file: File) -> IO[bytes]:
    """One member, from its own header on: a writer need not read a million-entry directory."""
    header = archive.read(30)
    if not header.startswith(b"PK\x03\x04"):
        raise zipfile.BadZipFile("no header")
    archive.read(int.from_bytes(header[26:28], "little") + int.from_bytes(header[28:], "little"))
    entry = zipfile.ZipInfo(file.name)
    entry.compress_type, entry.compress_size = file.method, file.packed
    entry.file_size, entry.CRC = file.size, file.stamp
    return zipfile.ZipExtFile(archive, "r", entry)  # type: ignore[return-value]


def locate(root: Location, file: File) -> Location:
    """The file itself, or the archive that holds it."""
    return Location(file.path) if file.is_copy else root + file.path


def _changed(holder: Location) -> DatasetError:
    return DatasetError(f"{holder} has changed since it was listed. Run again once it is complete.")


def check_unchanged(holder: Location, file: File) -> None:
    """Call it after reading. A zip's member has its CRC instead, and a copy can't change."""
    if file.method >= 0 or file.is_copy:
        return
    stamp = holder.stamp()
    unit = 10**6 if holder.is_remote else 1  # a store may list a time more exactly than it gives it
    if not stamp or stamp.modified // unit != file.stamp // unit:
        raise _changed(holder)
    if file.offset < 0 and not holder.is_remote and stamp.size != file.size:
        raise _changed(holder)


@lru_cache(maxsize=1)
def _zip_members(holder: Location, stamp: Stamp | None) -> set[tuple[int, int]] | None:
    with holder.open() as stream:
        if stream.read(262).endswith(b"ustar"):  # a zip within a tar
            return None
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(stream) as archive:
            return {(entry.header_offset, entry.CRC) for entry in archive.infolist()}
    return set()


def read_file(root: Location, file: File) -> bytes:
    near = file.nearest
    holder = locate(root, near)
    try:
        data = _read(holder, near)
    except DamagedMember:
        if near is not file:  # a mirror may end within a member whose header is unusually long
            return read_file(root, file._replace(mirror=None))
        members = _zip_members(holder, holder.stamp())
        if members is not None and (file.offset, file.stamp) not in members:
            raise _changed(holder) from None
        raise
    if file.crc >= 0:
        if crc32c(data) != file.crc:
            raise _changed(holder)
    elif not file.md5:
        check_unchanged(holder, near)
    # A store's checksum is not the content's, if it has encrypted or compressed the object.
    elif _md5(data) != file.md5 and (holder.stamp() or Stamp(0, 0)).checksum != file.md5:
        raise _changed(holder)
    return data


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data, usedforsecurity=False).digest()


def with_md5(root: Location, file: File) -> File:
    """For a plan. Whoever reads the file afterwards makes sure that it is still the same."""
    near = file.nearest
    data = _read(holder := locate(root, near), near)
    if len(data) != file.size and not holder.is_remote:
        raise _changed(holder)
    if file.offset >= 0:  # in another tar, other bytes would lie at this offset
        check_unchanged(holder, near)
    return file._replace(md5=_md5(data), crc=crc32c(data))


def _read(holder: Location, file: File) -> bytes:
    if file.offset < 0:
        return holder.read(file.size)
    if file.method < 0:
        data = holder.read_range(file.offset, file.size)
        if len(data) < file.size:
            raise _changed(holder)
        return data
    # One request covers the header too, unless its name and extra field are unusually long.
    length = min(file.packed, 2 * MAX_MEMBER)
    data = holder.read_range(file.offset, length + USUAL_ZIP_HEADER)
    header = 30 + int.from_bytes(data[26:28], "little") + int.from_bytes(data[28:30], "little")
    if header > USUAL_ZIP_HEADER:
        data = holder.read_range(file.offset, length + header)
    try:
        return _unzipped(io.BytesIO(data), file).read(file.size + 1)
    except MemoryError:
        raise
    except Exception as error:  # each compression method has its own
        raise DamagedMember(f"damaged in the zip ({error})") from None


@dataclass
class Tree:
    """The files of a source, in name order, without junk."""

    shown: str  # the source as the user named it
    root: Location
    files: list[File]
    scratch: Location  # a local folder for large temporary files
    single: bool = False  # the user named this one file
    text_encoding: str | None = None  # of the names in archives
    shards: dict[str, str] = field(default_factory=dict)  # see `nested.shard_folders`
    audience: Audience = field(default_factory=Audience)  # who can read all of a folder's files

    def each(self, function: Callable[[T], R], inputs: Iterable[T]) -> Iterator[R]:
        """`map`, for a function that reads these files. Requests to a store overlap."""
        is_near = not self.root.is_remote or all(f.mirror or f.is_copy for f in self.files)
        return map(function, inputs) if is_near else overlapped(function, inputs)

    def where(self, file: File) -> str:
        """A file's name for a message."""
        return self.shown if self.single else f"{self.shown}/{file.name}"

    @contextmanager
    def open(self, file: File) -> Iterator[IO[bytes]]:
        """A stream, which only a zip's members can't seek in."""
        file = file.nearest
        with locate(self.root, file).open() as stream:
            if file.offset < 0:
                yield stream
            elif file.method < 0:
                yield _member(stream, file)
            else:
                stream.seek(file.offset)
                yield _unzipped(stream, file)
        check_unchanged(locate(self.root, file), file)

    def copy(self, stream: IO[bytes]) -> str:
        """Put the rest of a stream into a scratch file, and return its path."""
        with (copy := self.scratch.temporary()).create(sync=False) as file:
            shutil.copyfileobj(stream, file, 1 << 20)
        return copy.path

    def on_disk(self, file: File) -> File:
        """The file as a whole local one, which takes a copy unless it is that already."""
        if file.offset < 0 and not locate(self.root, file.nearest).is_remote:
            return file.nearest
        with self.open(file) as stream:
            path = self.copy(stream)
        return File(file.name, path, os.path.getsize(path), file.stamp, is_copy=True)

    def open_seekable(self, file: File) -> AbstractContextManager[IO[bytes]]:
        return self.open(file if file.method < 0 else self.on_disk(file))

    def check_limit(self, file: File) -> None:
        if file.offset >= 0 and file.size > MAX_MEMBER:
            raise DatasetError(f"{self.where(file)} is {OVER_LIMIT}. Unpack the archive first.")

    def read(self, file: File) -> bytes:
        self.check_limit(file)
        try:
            return read_file(self.root, file)
        except DamagedMember as error:
            raise DatasetError(f"{self.where(file)} is {error}.") from None

    def head(self, file: File, length: int) -> bytes:
        """The first bytes; none of an empty file or a damaged member."""
        file = file.nearest
        if file.method < 0 or not file.size:
            return locate(self.root, file).read_range(max(file.offset, 0), min(length, file.size))
        try:
            with self.open(file) as stream:
                return stream.read(length)
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                raise
            return b""

    def content(self, value: Any) -> Any:
        """What an example carries: a reference, unless the writers could not follow it."""
        return self.read(value) if type(value) is File and value.is_copy else value
