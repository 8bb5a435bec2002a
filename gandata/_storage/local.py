"""Files on a local disk."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

_ONE_READ = 1 << 20


class Stamp(NamedTuple):
    size: int
    modified: int  # in nanoseconds on a disk, and in microseconds in an object store
    checksum: bytes = b""  # an object store's. One of 16 bytes claims to be the content's MD5.


@contextmanager
def naming(path: str, only: Sequence[int] = ()) -> Iterator[None]:
    """A failed read or write names no file by itself. `only` limits this to some errors."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None and (not only or error.errno in only):
            error.filename = path
        raise


def keep_within(folder: str, file: str) -> None:
    """Close a file to those who may not enter `folder`, so that it gains no readers elsewhere."""
    allowed = os.stat(folder).st_mode
    barred = sum(0o7 << shift for shift in (0, 3) if not allowed >> shift & stat.S_IXOTH)
    if barred and (mode := stat.S_IMODE(os.stat(file).st_mode)) & barred:
        with suppress(PermissionError):  # some network file systems have one mode for all files
            os.chmod(file, mode & ~barred)


class LocalStore:
    creates_atomically = False
    delete = staticmethod(os.remove)

    def open(self, path: str) -> IO[bytes]:
        return open(path, "rb", buffering=1 << 18)

    def read(self, path: str, listed_size: int | None = None) -> bytes:
        """If it still has its listed size, a small file takes half the time."""
        try:  # it runs for each of a source's files, and `naming` would take as long as the read
            if listed_size is not None and listed_size <= _ONE_READ:
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    if len(data := os.read(descriptor, listed_size + 1)) == listed_size:
                        return data
                finally:
                    os.close(descriptor)
            with open(path, "rb", buffering=0) as file:
                return file.readall()
        except OSError as error:
            error.filename = path
            raise

    def read_range(self, path: str, offset: int, length: int) -> bytes:
        with open(path, "rb") as file, naming(path):
            file.seek(offset)
            return file.read(length)

    def stamp(self, path: str) -> Stamp:
        status = os.stat(path)
        return Stamp(status.st_size, status.st_mtime_ns)

    def listing(self, folder: str) -> Iterator[tuple[str, Stamp]]:
        for parent, _, names in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                with suppress(FileNotFoundError):
                    yield path.removeprefix(folder), self.stamp(path)

    @contextmanager
    def create(self, path: str, sync: bool) -> Iterator[IO[bytes]]:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            with naming(path), open(path, "wb", buffering=1 << 20) as file:
                yield file
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
        except BaseException:
            with suppress(OSError):
                os.remove(path)
            raise

    def move(self, source: str, target: str) -> None:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        keep_within(os.path.dirname(source), source)
        os.replace(source, target)
        self.sync_folder(os.path.dirname(target))

    def sync_folder(self, folder: str) -> None:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems can't
                raise
        finally:
            os.close(descriptor)

    def delete_folder(self, folder: str) -> None:
        shutil.rmtree(folder, ignore_errors=True)
