"""Several hosts that derive together, and talk only through files in DEST.

Each host keeps writing its status, with a name that is new for each call. Host 0 first removes
them all, so any that it sees is from a live host. It then lists those names beside its plan, so
the others know that the plan is for them.
"""

import json
import math
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gandata._base.console import say, some
from gandata._base.errors import DatasetError
from gandata._storage.location import Location

_SILENCE = 600.0  # seconds without a new status, after which a host is taken for dead
_COMMIT = 6 * 3600.0  # the same, while host 0 commits
_ABSENCE = 1800.0  # the same, for one that has not been heard from at all
_PARTING = 10.0  # seconds that a failed host 0 waits for the others to read why


class Team:
    def __init__(self, work: Location, host: int, hosts: int) -> None:
        self._work, self._host, self.name = work, host, uuid.uuid4().hex
        self._others = range(1, hosts) if host == 0 else range(1)
        self._interval = 1.0 if work.is_remote else 0.1
        self._status: dict[str, Any] = {"name": self.name}
        self._heard: dict[int, tuple[dict[str, Any], float]] = {}
        self._quiet, self._lock = threading.Event(), threading.Lock()

    @contextmanager
    def joined(self) -> Iterator[None]:
        if self._host == 0:
            (self._work / "hosts").delete_folder()
        (thread := threading.Thread(target=self._keep_talking, daemon=True)).start()
        try:
            yield
        except BaseException as error:
            with suppress(OSError, DatasetError):
                self.tell(is_last=True, error=str(error) or type(error).__name__)
                end = time.monotonic() + _PARTING * (self._host == 0)
                while time.monotonic() < end and not all("error" in s for s in self._listen()):
                    time.sleep(self._interval)
            raise
        finally:
            self._quiet.set()
            thread.join()

    def _keep_talking(self) -> None:
        while not self._quiet.wait(self._interval * (10 if self._heard else 1)):
            with suppress(OSError):
                self.tell()
                self._listen()

    def tell(self, is_last: bool = False, **news: Any) -> None:
        """After its last status a host writes nothing, so the commit can remove the folder."""
        with self._lock:
            if self._quiet.is_set() and "error" not in news:
                return
            self._status |= news | {"time": time.time(), "is_last": is_last}
            if is_last:
                self._quiet.set()
            file, status = self._work / f"hosts/{self._host}", json.dumps(self._status).encode()
            for remaining in reversed(range(3)):
                try:
                    return file.write(status, via=self._work)
                except FileNotFoundError:  # host 0 removed the folder meanwhile
                    if not remaining:
                        raise

    def _listen(self) -> list[dict[str, Any]]:
        files = (self._work / f"hosts/{host}" for host in self._others)
        found = [
            json.loads(data or b"{}") for data in self._work.each(Location.read_if_there, files)
        ]
        if self._host and self.name not in found[0].get("names", ()):
            found = [{}]  # it is from another call
        for host, status in zip(self._others, found, strict=True):
            if status and status != self._heard.get(host, ({}, 0))[0]:
                self._heard[host] = status, time.monotonic()
        return found

    def check(self) -> None:
        """Raises if another host has failed or died."""
        for host, (status, since) in list(self._heard.items()):
            if "error" in status:
                raise DatasetError(f"Host {host} has failed: {status['error']}")
            silence = _SILENCE if not status["is_last"] else math.inf if host else _COMMIT
            if time.monotonic() - since > silence:
                raise DatasetError(f"Host {host} has gone silent. Finished shards are kept.")

    def wait(self, has_come: Callable[[dict[str, Any]], Any]) -> list[dict[str, Any]]:
        """Until each of the others' statuses passes. A missing status is an empty dict."""
        remind = (started := time.monotonic()) + 30
        while True:
            found = self._listen()
            self.check()
            if all(map(has_come, found)):
                return found
            if not self._status.get("time") or not (self._work / f"hosts/{self._host}").stamp():
                self.tell()
            absent = [str(host) for host in self._others if host not in self._heard]
            if absent and time.monotonic() > started + _ABSENCE:
                raise DatasetError(f"Host {some(absent)} never joined derive in {self._work}.")
            if absent and time.monotonic() > remind:
                remind += 120
                say(
                    f"derive is waiting for host {some(absent)}. Every host must call it, and see "
                    f"the same dest. To derive on one alone, pass host_index=0, host_count=1."
                )
            time.sleep(self._interval)
