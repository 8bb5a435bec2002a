"""A remote dataset's records on a local disk, in one sparse file for each shard.

A record enters only if it is known to be from the shard that the manifest names. A hole, a torn
write or a deleted file is no error: it fails a record's CRC, and the record is fetched again.
Under a true shuffle evicting gains nothing, so a full cache only stops filling.
Only their owner can read the files, since there is no telling who may read the bucket.
"""

import fcntl
import math
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from typing import Any

from google_crc32c import value as crc32c

from gandata._base.console import warn
from gandata._base.errors import UsageError, whole_number
from gandata._base.parallel import batched
from gandata._format import records
from gandata._format.manifest import Shard
from gandata._storage.location import Location, PathLike

_OWN_FILE = re.compile(r"[0-9a-f]{64}\.gandata")
_MOST_KEPT_FREE = 2 << 30  # or a twentieth of the disk, if that is less
_KEPT_FREE_IN_A_POD = 0.2  # Kubernetes evicts pods when 0.15 of the disk is free
_WRITERS = 64  # that may each use their share of the room before they look again
_SLACK = 12 << 10  # the disk's blocks at both ends of a write, and one to list them
_REST_SECONDS = 10.0
_WRITE_BYTES = 1 << 20


class Cache:
    def __init__(self, folder: str, limit: float) -> None:
        self._folder, self._limit = folder, limit
        self._credit, self._resting_until, self._has_warned = 0.0, 0.0, False
        self._copier = 0  # the process in which a whole shard is being copied

    @classmethod
    def of(cls, folder: PathLike | None, limit: Any) -> "Cache | None":
        if folder is None:
            if limit is not None:
                raise UsageError("cache_limit needs cache, a local folder.")
            return None
        if (place := Location.of(folder).absolute()).is_remote or os.path.isfile(place.path):
            raise UsageError(f"cache must be a local folder, not {place}.")
        limit = int(limit) if isinstance(limit, float) and limit.is_integer() else limit
        return cls(place.path, math.inf if limit is None else whole_number("cache_limit", limit, 0))

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self._folder, self._limit)

    @property
    def is_filling(self) -> bool:
        return time.monotonic() >= self._resting_until

    def _path(self, shard: Shard) -> str:
        # Hashed again, since a manifest's text must not become a path.
        return f"{self._folder}/{sha256(shard.sha256.encode()).hexdigest()}.gandata"

    def read(
        self, shard: Shard, rows: Sequence[int], spans: Sequence[tuple[int, int]]
    ) -> list[bytes | None]:
        """The payloads of these records, or None for those that it lacks."""
        try:
            found = Location(self._path(shard)).read_spans(spans)
        except OSError:
            return [None] * len(spans)
        salts = (_salt(shard, row) for row in rows)
        return list(map(records.sound_payload, found, salts))

    def write(self, shard: Shard, row: int, start: int, payloads: Sequence[bytes]) -> None:
        """Keep consecutive records, the first of which has this row and start, if there is room."""
        if not self.is_filling:
            return
        salts = (_salt(shard, row + n) for n in range(len(payloads)))
        data = b"".join(map(records.frame, payloads, salts))
        with self._writing() as cleanup:
            self._make_room(len(data) + _SLACK, cleanup)
            os.pwrite(self._open(shard, cleanup), data, start)

    def write_whole(self, shard: Shard, payloads: Iterable[bytes]) -> None:
        """Keep nothing unless `payloads` ends without an error."""
        if self._copier == os.getpid():  # one at a time, since each waits in a temporary file
            return
        with self._writing() as cleanup:
            self._copier = os.getpid()
            cleanup.callback(setattr, self, "_copier", 0)
            with ExitStack() as turn:
                self._make_room(shard.bytes + _SLACK, turn)
            try:
                fcntl.flock(file := self._open(shard, cleanup), fcntl.LOCK_EX | fcntl.LOCK_NB)
                cleanup.callback(fcntl.flock, file, fcntl.LOCK_UN)
            except BlockingIOError:  # another process is copying this one
                return
            except OSError:
                pass  # some network file systems have no locks
            with tempfile.TemporaryFile(dir=self._folder) as held:
                held.writelines(map(records.frame, payloads))
                row = start = held.seek(0)
                for run in batched(records.payloads(held, shard.bytes), len, _WRITE_BYTES):
                    self.write(shard, row, start, run)
                    row, start = row + len(run), held.tell()

    def _open(self, shard: Shard, cleanup: ExitStack) -> int:
        file = os.open(self._path(shard), os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        cleanup.callback(os.close, file)
        return file

    @contextmanager
    def _writing(self) -> Iterator[ExitStack]:
        try:
            with ExitStack() as cleanup:
                yield cleanup
        except FileNotFoundError:  # the folder was deleted
            self._credit = 0
        except OSError as error:
            if Location(str(error.filename)).is_remote:
                raise
            self._credit, self._resting_until = 0, time.monotonic() + _REST_SECONDS
            if not self._has_warned:
                self._has_warned = True
                why = error.strerror or error
                warn(f"The cache {self._folder} takes no more ({why}). The rest is read remotely.")

    def _make_room(self, size: int, cleanup: ExitStack) -> None:
        """Near the limit, every write measures the folder, and writers take turns."""
        self._credit -= size
        if self._credit >= 0:
            return
        os.makedirs(self._folder, 0o700, exist_ok=True)
        cleanup.callback(os.close, folder := os.open(self._folder, os.O_RDONLY))
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(folder, fcntl.LOCK_EX)
            cleanup.callback(fcntl.flock, folder, fcntl.LOCK_UN)  # a fork may share the descriptor
        disk = shutil.disk_usage(self._folder)
        is_in_a_pod = "KUBERNETES_SERVICE_HOST" in os.environ
        usual = min(disk.total / 20, _MOST_KEPT_FREE)
        room = on_disk = disk.free - (disk.total * _KEPT_FREE_IN_A_POD if is_in_a_pod else usual)
        if self._limit < math.inf:
            with os.scandir(self._folder) as entries:
                files = (entry for entry in entries if _OWN_FILE.fullmatch(entry.name))
                room = min(room, self._limit - sum(512 * entry.stat().st_blocks for entry in files))
        if size > room:
            raise OSError("the disk is nearly full" if size > on_disk else "it is at cache_limit")
        self._credit = (room - size) / _WRITERS


def _salt(shard: Shard, row: int) -> int:
    """It changes a record's CRC, so that a record in the wrong place counts as damage."""
    return int(crc32c(f"{shard.sha256} row {row}".encode()))
