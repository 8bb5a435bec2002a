"""What all remote stores share: patience with faults, plain errors, streams and gzipped objects."""

import errno
import gzip
import importlib
import io
import math
import os
import random
import re
import ssl
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from operator import methodcaller
from typing import IO, Any, Protocol, TypeVar

from gandata._base import threads
from gandata._base.console import say
from gandata._base.errors import DatasetError, UsageError
from gandata._base.parallel import overlapped
from gandata._storage.hedging import Pace
from gandata._storage.local import Stamp
from gandata._storage.ranges import open_ranges

T = TypeVar("T")
Settings = tuple[tuple[str, Any], ...]  # Beam's storage options, such as s3_endpoint_url
Page = tuple[list[tuple[str, Stamp]], str | None]  # whole paths, and the next page's token

TIMEOUT = 10  # seconds of silence that end one request
CONNECTIONS = 512  # the most that are kept open
_FIRST_PATIENCE = 20  # seconds that a request is repeated for, if the store has never answered
_PATIENCE = 600
_SECONDS_BETWEEN_LINES = 30
_LONGEST_REST = 60  # seconds between two looks for credentials
_UNWINDING = 30  # seconds after Ctrl-C, in which what was to be read ahead may still be requested
_BLOCK = 4 << 20
_UPLOAD_IN_MEMORY = 16 << 20
EXPIRED = 419  # stands for a token that has run out, and may yet be renewed
BUSY = (408, EXPIRED, 429, 500, 502, 503, 504)
_YES, _NO = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")
_is_patient = ContextVar("is_patient", default=True)


class BadCredentials(PermissionError):
    """The store does not know who asks. A plain `PermissionError` is about one file."""


class Client(Protocol):
    """Single requests, never repeated. The bools say whether `Content-Encoding` is gzip."""

    is_anonymous: bool  # no credentials at all were found

    def __init__(self, scheme: str, settings: dict[str, Any]) -> None: ...
    def head(self, path: str) -> tuple[Stamp, bool]: ...
    def get(self, path: str, span: tuple[int, int] | None) -> tuple[bytes, bool]: ...
    def page(self, prefix: str, token: str | None, after: str, most: int | None) -> Page: ...
    def put(self, path: str, file: IO[bytes], size: int) -> None: ...
    def copy(self, source: str, target: str) -> None: ...
    def delete(self, path: str) -> None: ...
    def explain(self, error: Exception) -> tuple[int, str]:
        """The HTTP status that a failure amounts to, and words for it. 401 is `BadCredentials`."""


@cache
def connect(scheme: str, settings: Settings, process: int) -> "RemoteStore":
    """One store per process, since a fork must not share its parent's connections."""
    module = {"gs": "gcs", "s3": "s3"}.get(scheme, "beam_systems")
    client = importlib.import_module(f"gandata._storage.{module}").Client(scheme, dict(settings))
    return RemoteStore(client, (scheme, settings), creates_atomically=module != "beam_systems")


@contextmanager
def without_patience() -> Iterator[None]:
    """Within the block a failed request is not repeated, since nothing depends on it."""
    token = _is_patient.set(False)
    try:
        yield
    finally:
        _is_patient.reset(token)


def bucket_and_name(path: str) -> tuple[str, str]:
    bucket, _, name = path.partition("://")[2].partition("/")
    return bucket, name


def pays_for_requests() -> bool:
    return os.environ.get("GANDATA_REQUESTER_PAYS", "").strip().lower() not in _NO


def paying_project() -> str | None:
    """The one that is named, where the setting is more than a yes or a no."""
    given = os.environ.get("GANDATA_REQUESTER_PAYS", "").strip()
    return None if given.lower() in _YES + _NO else given


def is_bad_certificate(error: BaseException | None) -> bool:
    """The one failure of TLS that is not worth another try."""
    from urllib3.util.ssl_match_hostname import CertificateError

    while error and not isinstance(error, (ssl.SSLCertVerificationError, CertificateError)):
        inner = (cause for cause in error.args if isinstance(cause, BaseException))
        error = error.__cause__ or next(inner, None) or error.__context__
    return error is not None


def _patience() -> float:
    given = os.environ.get("GANDATA_PATIENCE") or _PATIENCE
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given)
    raise UsageError(f"GANDATA_PATIENCE must be a number of seconds, not {given!r}.")


def _brief(cause: str) -> str:
    """One short line. An address loses its query, which may hold a signature."""
    return " ".join(re.sub(r"""\?[^\s"']*=[^\s"']*""", "", cause).split())[:300].rstrip(".")


_answered: set[tuple[str, Settings]] = set()  # a fork inherits what its parent knew
_interrupted = -math.inf


def note_answer(scheme: str, settings: Settings) -> None:
    """Note that the store has answered, in a process that got its data from another."""
    _answered.add((scheme, settings))


def stop_waiting(for_good: bool = False) -> None:
    """Have the requests that are failing now give up, in whichever thread."""
    global _interrupted
    _interrupted = math.inf if for_good else time.monotonic()


class RemoteStore:
    def __init__(
        self, client: Client, name: tuple[str, Settings], creates_atomically: bool
    ) -> None:
        self._client, self._name, self.creates_atomically = client, name, creates_atomically
        self.pace, self._warned = Pace(), -float("inf")
        self._renewing, self._looks, self._next_look = threading.Lock(), 0, -math.inf

    def _renew(self, refused: Client) -> bool:
        """Look for credentials again, and say whether there is another client to try.

        One with credentials is never replaced by one without.
        """
        with self._renewing:
            if self._client is refused and (begun := time.monotonic()) >= self._next_look:
                with suppress(OSError):
                    found = type(refused)(self._name[0], dict(self._name[1]))
                    self._client = refused if found.is_anonymous else found
                # A look can take seconds, and a public bucket may refuse every missing file.
                self._looks, now = self._looks + 1, time.monotonic()
                self._next_look = now + min((now - begun) * max(0, self._looks - 3), _LONGEST_REST)
            return self._client is not refused

    def _ask(self, path: str, request: Callable[[Client], T]) -> T:
        """Make a request, and repeat it while the store is busy or out of reach."""
        started, pause, has_renewed = time.monotonic(), 0.1, False
        while True:
            client = self._client
            try:
                answer = request(client)
                _answered.add(self._name)
                return answer
            except DatasetError:
                raise
            except Exception as error:
                status, cause = client.explain(error)
            # Outside the handler, so that no library's error comes along: it may hold a signature.
            cause, now = _brief(cause), time.monotonic()
            if status == 404:
                _answered.add(self._name)
                raise FileNotFoundError(errno.ENOENT, "No such file or bucket", path)
            is_unknown = status == 401 or (status == 403 and client.is_anonymous)
            if is_unknown and not has_renewed and (has_renewed := self._renew(client)):
                continue
            if status == EXPIRED:  # a tool may have written new credentials to their file
                self._renew(client)
            if status == 401:
                raise BadCredentials(errno.EACCES, cause, path)
            if status not in BUSY or not _is_patient.get():
                raise OSError(errno.EACCES if status == 403 else errno.EIO, cause, path)
            if pause == 0.1:  # a long transfer that fails late gets its full patience
                started = max(started, now - TIMEOUT)
            limit = _patience() if self._name in _answered else min(_patience(), _FIRST_PATIENCE)
            is_unwanted = started < _interrupted + _UNWINDING and now - started > 1
            if now - started >= limit or is_unwanted:
                raise OSError(errno.EIO, f"Gave up after {now - started:.0f} s ({cause})", path)
            if now - started > min(5, limit / 4) and now - self._warned > _SECONDS_BETWEEN_LINES:
                self._warned = now
                say(f"Still trying {path}, for up to {limit - (now - started):.0f} s more: {cause}")
            threads.pause(min(pause * random.SystemRandom().uniform(0.5, 1), started + limit - now))
            pause = min(2 * pause, 4)

    def is_gzipped(self, path: str) -> bool:
        return self._ask(path, lambda client: client.head(path))[1] and _inflates(path)

    def stamp(self, path: str) -> Stamp:
        stamp, gzipped = self._ask(path, lambda client: client.head(path))
        return stamp._replace(size=len(self.read(path))) if gzipped and _inflates(path) else stamp

    def read(self, path: str) -> bytes:
        data, gzipped = self._ask(path, lambda client: client.get(path, None))
        try:
            return gzip.decompress(data) if gzipped and _inflates(path) else data
        except Exception as error:  # gzip raises three types
            problem = f"Its gzip Content-Encoding is damaged ({error})"
            raise OSError(errno.EIO, problem, path) from None

    def read_range(self, path: str, offset: int, length: int) -> bytes:
        data, gzipped = self._ask(path, partial(_get_range, path, (offset, offset + length - 1)))
        if not (gzipped and _inflates(path)):
            return data
        if offset:  # each such read would have to fetch the whole object
            raise DatasetError(
                f"{path} is stored with Content-Encoding: gzip, so it can't be read in parts. "
                "Upload it again without compression."
            )
        return self.read(path)[:length]

    def open(self, path: str) -> IO[bytes]:
        stamp, gzipped = self._ask(path, lambda client: client.head(path))
        if gzipped and _inflates(path):
            return io.BytesIO(self.read(path))
        return open_ranges(partial(self.read_range, path), stamp.size, _BLOCK)

    def listing(
        self, prefix: str, after: str = "", most: int | None = None
    ) -> Iterator[tuple[str, Stamp]]:
        """Only the lack of a token ends a listing: a page in its middle may be empty."""
        token: str | None = None
        while True:
            page = methodcaller("page", prefix, token, after and prefix + after, most)
            found, token = self._ask(prefix, page)
            files = ((path[len(prefix) :], s) for path, s in found if not path.endswith("/"))
            yield from (file for file in files if file[0] != after)
            if not token or (most and found):
                return

    @contextmanager
    def create(self, path: str, sync: bool) -> Iterator[IO[bytes]]:
        """The file is uploaded once it is whole, so that the upload can be repeated."""
        with tempfile.SpooledTemporaryFile(_UPLOAD_IN_MEMORY) as file:
            yield file
            self._ask(path, methodcaller("put", path, file, file.tell()))

    def move(self, source: str, target: str) -> None:
        self._ask(source, lambda client: client.copy(source, target))
        self.delete(source)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._ask(path, lambda client: client.delete(path))

    def delete_folder(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            list(overlapped(self.delete, [f"{folder}/{n}" for n, _ in self.listing(folder + "/")]))


def _get_range(path: str, span: tuple[int, int], client: Client) -> tuple[bytes, bool]:
    try:
        return client.get(path, span)
    except Exception as error:
        if client.explain(error)[0] != 416:  # the range starts past the end
            raise
        return b"", False


def _inflates(path: str) -> bool:
    """Uploaders often mark a `.gz` file as gzip-encoded. Its content is the compressed bytes."""
    return not path.endswith((".gz", ".tgz"))
