"""A file or folder, wherever it is. Every failure is an OSError that names the path.

Nothing here treats a path as a glob pattern, or compresses by file extension.
"""

import errno
import os
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import IO, Any

from gandata._base.errors import UsageError
from gandata._base.parallel import R, T, overlapped
from gandata._storage import remote
from gandata._storage.hedging import Request, hedged
from gandata._storage.local import LocalStore, Stamp

PathLike = str | os.PathLike[str]

_SCHEME = re.compile(r"([a-zA-Z][\w+.-]*)://")
_LOCAL = LocalStore()
_STALE_ATTEMPTS = 20


def normalize(path: PathLike) -> str:
    """A string without `~` or a trailing slash."""
    if not isinstance(path, (str, os.PathLike)):
        raise UsageError(f"Expected a path, not {type(path).__name__}.")
    text = os.fsdecode(path)
    if not text:
        raise UsageError("The path is empty.")
    text = re.sub(r"^(gs|s3):/(?!/)", r"\1://", text)  # pathlib folds the two slashes into one
    return os.path.expanduser(text).rstrip("/") or "/"


def _afresh(look: Callable[..., R], *arguments: object) -> R:
    """NFS answers ESTALE if another machine has just replaced the file. Its name still works."""
    for attempt in range(_STALE_ATTEMPTS):
        try:
            return look(*arguments)
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        time.sleep(0.01 * attempt)
    return look(*arguments)


@dataclass(frozen=True)
class Location:
    """A path and the settings that reach it. It holds no handle, so it can be pickled or forked."""

    path: str
    settings: remote.Settings = ()

    @classmethod
    def of(cls, path: PathLike, settings: remote.Settings = ()) -> "Location":
        return cls(normalize(path), settings)

    def __str__(self) -> str:
        return self.path

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.path}/{name}", self.settings)

    def __add__(self, ending: str) -> "Location":
        return Location(self.path + ending, self.settings)

    def elsewhere(self, path: str) -> "Location":
        return Location(path, self.settings)

    @property
    def scheme(self) -> str:
        return match[1] if "://" in self.path and (match := _SCHEME.match(self.path)) else ""

    @property
    def is_remote(self) -> bool:
        return bool(self.scheme)

    @property
    def store(self) -> LocalStore | remote.RemoteStore:
        scheme = self.scheme
        return remote.connect(scheme, self.settings, os.getpid()) if scheme else _LOCAL

    def each(self, function: Callable[[T], R], inputs: Iterable[T]) -> Iterator[R]:
        """`map`, for a function that reads from here. A remote store's requests overlap."""
        return overlapped(function, inputs) if self.is_remote else map(function, inputs)

    def all_at_once(self, requests: Sequence[Request]) -> list[Any]:
        """The answers to reads from here. A remote store's slow requests are repeated."""
        if isinstance(store := self.store, LocalStore):
            return [request.read() for request in requests]
        return hedged(requests, store.pace)

    def absolute(self) -> "Location":
        """The one name that a place has, whatever the working directory and links."""
        return self if self.is_remote else self.elsewhere(os.path.realpath(self.path))

    def open(self) -> IO[bytes]:
        return self.store.open(self.path)

    def read(self, listed_size: int | None = None) -> bytes:
        """The whole file, whatever size it has now."""
        if isinstance(store := self.store, LocalStore):
            return _afresh(store.read, self.path, listed_size)
        return store.read(self.path)

    def read_if_there(self) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return self.read()
        return None

    def read_optional(self) -> bytes | None:
        """S3 refuses a missing file, instead of missing it, to a reader who may not list."""
        try:
            return self.read_if_there()
        except remote.BadCredentials:
            raise
        except PermissionError:
            return None

    def read_range(self, offset: int, length: int) -> bytes:
        """Up to `length` bytes from `offset`."""
        return self.store.read_range(self.path, offset, length) if length else b""

    def read_spans(self, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        """From each start to its end, in a local file. Loaders call it for every few records."""
        file = os.open(self.path, os.O_RDONLY)
        try:
            return [os.pread(file, end - start, start) for start, end in spans]
        except OSError as error:
            error.filename = self.path
            raise
        finally:
            os.close(file)

    def stamp(self) -> Stamp | None:
        """A file's size and modification time, or None if there is no such file."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return _afresh(self.store.stamp, self.path)
        return None

    def size(self) -> int | None:
        return stamp.size if (stamp := self.stamp()) else None

    def listing(self, after: str = "", most: int | None = None) -> Iterator[tuple[str, Stamp]]:
        """The files below a folder, by relative path. A missing folder has none.

        On S3 and GCS it can start `after` a path, and be just one request for the `most` next.
        """
        with suppress(FileNotFoundError):
            if isinstance(store := self.store, LocalStore):
                yield from store.listing(self.path + "/")
            else:
                yield from store.listing(self.path + "/", after, most)

    def create(self, sync: bool = True) -> AbstractContextManager[IO[bytes]]:
        """Write a file. If the block fails, no file is left."""
        return self.store.create(self.path, sync)

    def temporary(self) -> "Location":
        """A name in this folder that no other writer has."""
        return self / f"{uuid.uuid4().hex}.tmp"

    def stage(self, data: bytes) -> "Location":
        """Write a temporary file in this folder, ready to be moved into place."""
        with (staged := self.temporary()).create() as file:
            file.write(data)
        return staged

    def write(self, data: bytes, via: "Location") -> None:
        """Replace a file all at once, if need be through a temporary one in the folder `via`."""
        if not self.store.creates_atomically:
            via.stage(data).move(self)
            return
        with self.create() as file:
            file.write(data)

    def move(self, target: "Location") -> None:
        """Rename a file. A local name is on disk when this returns."""
        self.store.move(self.path, target.path)

    def sync_folder(self) -> None:
        if not self.is_remote:
            _LOCAL.sync_folder(self.path)

    def delete(self) -> None:
        """Remove a file, if it is there."""
        with suppress(FileNotFoundError):
            self.store.delete(self.path)

    def delete_folder(self) -> None:
        self.store.delete_folder(self.path)
