"""Several hosts that derive together, and talk only through files in DEST's work folder.

  hosts/leader   the leader's status, with the names of the hosts that it has admitted
  hosts/N        another host's status, with a name that is new for each call
  hosts/N.late   a note for a host that had not come by the end of the run

Host 0 leads, or any host that has waited for it in vain. The leader first removes all statuses, so
any that it sees is from a live host. It waits for no absent host, which may be waiting for it.
"""

import enum
import json
import math
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gandata._base.console import say
from gandata._base.errors import DatasetError
from gandata._storage.location import Location

Status = dict[str, Any]

_SILENCE = 600.0  # seconds without a new status, after which a host is taken for dead
_ALONE = 60.0  # seconds that a host waits for a leader before it leads
_PARTING = 10.0  # seconds that a failed leader waits for the others to read why
_POLL = 0.1  # seconds between two looks at the files, and ten times that in an object store
# The following are counted in polls.
_BEAT = 10  # between two statuses
_CLAIM = 3  # that a host waits to see whether another has claimed the lead too
_ROLL_CALL = 20  # that the leader waits at the start, so that its early errors reach the others
_STALE = 50  # after which a leader's unchanging status is taken to be from a killed run


class Role(enum.Enum):
    LEADER = enum.auto()
    FOLLOWER = enum.auto()
    LATE = enum.auto()  # the work was done without this host


class Team:
    def __init__(self, work: Location, host: int, hosts: int) -> None:
        self._work, self._folder, self.host, self.hosts = work, work / "hosts", host, hosts
        self._file, self._leaders_file = self._folder / str(host), self._folder / "leader"
        self._interval = _POLL * (10 if work.is_remote else 1)
        self._status: Status = {"name": uuid.uuid4().hex, "host": host}
        self._partners: dict[int, tuple[Location, str]] = {}  # each one's file and name
        self._heard: dict[int, tuple[Status, float]] = {}
        self._expected: list[int] = []  # the hosts that the leader would still admit
        self._given_up: list[int] = []
        self._quiet, self._lock = threading.Event(), threading.RLock()

    @contextmanager
    def joined(self) -> Iterator[None]:
        (thread := threading.Thread(target=self._keep_talking, daemon=True)).start()
        try:
            yield
        except BaseException as error:
            with suppress(OSError, DatasetError):
                self._expected = []
                if self._partners:
                    self.tell(is_last=True, error=str(error) or type(error).__name__)
                    self._part()
                else:
                    self._withdraw()
            raise
        finally:
            self._quiet.set()
            thread.join()

    def _part(self) -> None:
        end = time.monotonic() + _PARTING * (self._file == self._leaders_file)
        while time.monotonic() < end and not all("error" in status for status in self._listen()):
            time.sleep(self._interval)

    def _keep_talking(self) -> None:
        while not self._quiet.wait(self._interval * _BEAT):
            with suppress(OSError):
                self.tell()
                self._listen()

    def tell(self, is_last: bool = False, **news: Any) -> None:
        """After its last status a host writes nothing, so that the folder can be removed."""
        with self._lock:
            if self._quiet.is_set() and "error" not in news:
                return
            self._status |= news | {"time": time.time(), "is_last": is_last}
            if is_last:
                self._quiet.set()
            self._write(self._file, self._status)

    def _write(self, file: Location, content: Status) -> None:
        for _ in range(3):
            with suppress(FileNotFoundError):  # another host removed the folder meanwhile
                return file.write(json.dumps(content).encode(), via=self._folder)
        file.write(json.dumps(content).encode(), via=self._folder)

    def gather(self, is_done: Callable[[Status], bool]) -> Role:
        """Wait for a role. `is_done` judges a note that a leader has left for this host."""
        last, since, is_alive, has_said = _read(self._leaders_file), time.monotonic(), False, False
        while True:
            if note := _read(self._file + ".late"):
                (self._file + ".late").delete()
                if is_done(note):
                    self._withdraw()
                    return Role.LATE
            self._stay_listed()
            leader, now = _read(self._leaders_file), time.monotonic()
            if self._status["name"] in leader.get("names", ()):
                self._partners[leader["host"]] = self._leaders_file, leader["name"]
                return Role.FOLLOWER
            if leader != last:
                last, since, is_alive = leader, now, True
            if now - since >= self._patience(leader, is_alive) and self._claim():
                return Role.LEADER
            if now - since > _ALONE / 4 and not has_said:
                has_said = True
                say(
                    f"derive is waiting for host 0 in {self._work}, and will soon start without it."
                )
            time.sleep(self._interval)

    def _patience(self, leader: Status, is_alive: bool) -> float:
        own = self.host and _ALONE + self.host * self._interval
        if "error" in leader or leader.get("host") == self.host or not (leader or is_alive):
            return own
        return _SILENCE if leader and is_alive else max(own, _STALE * self._interval)

    def _claim(self) -> bool:
        """Of several hosts that claim the lead at once, the last to write has it."""
        self._write(self._leaders_file, self._status)
        time.sleep(_CLAIM * self._interval)
        with self._lock:
            if is_ours := _read(self._leaders_file).get("name") == self._status["name"]:
                self._file = self._leaders_file
        return bool(is_ours)

    def call_the_roll(self) -> None:
        """The leader's first step."""
        for name, _ in list(self._folder.listing()):
            if name.partition(".")[0].isdecimal() and not name.endswith(".tmp"):
                (self._folder / name).delete()
        self._expected = [host for host in range(self.hosts) if host != self.host]
        for _ in range(_ROLL_CALL):
            if self._expected:
                time.sleep(self._interval)
                self._listen()

    def give_up_on_one(self) -> int | None:
        """A host that has not come, and will no longer be admitted."""
        with self._lock:
            self._listen()
            if not self._expected:
                return None
            self._given_up.append(self._expected.pop())
            return self._given_up[-1]

    def leave(self, note: Status) -> None:
        """The leader's last step, after the commit."""
        with self._lock:
            self._quiet.set()
            self._partners = {}
        self._leaders_file.delete()
        for host in self._given_up:
            self._write(self._folder / f"{host}.late", note)
        self._withdraw()

    def _withdraw(self) -> None:
        with self._lock:
            self._quiet.set()
        self._file.delete()
        for folder in (self._folder, self._work):
            with suppress(OSError):
                os.rmdir(folder.path)

    def _stay_listed(self) -> None:
        if "time" not in self._status or not self._file.stamp():
            self.tell()

    def _listen(self) -> list[Status]:
        """The partners' statuses. One that is missing, or from another call, is empty."""
        with self._lock:
            files = [self._folder / str(host) for host in self._expected]
            statuses = zip(list(self._expected), files, self._work.each(_read, files), strict=True)
            if come := {h: (f, s["name"]) for h, f, s in statuses if s and not s["is_last"]}:
                self._partners |= come
                self._expected = [host for host in self._expected if host not in come]
                self.tell(names=[name for _, name in self._partners.values()])
            partners = dict(self._partners)
        found = list(self._work.each(_read, [file for file, _ in partners.values()]))
        for place, (host, (_, name)) in enumerate(partners.items()):
            if found[place].get("name") != name:
                found[place] = {}
            if host not in self._heard or found[place] not in ({}, self._heard[host][0]):
                self._heard[host] = found[place], time.monotonic()
        return found

    def check(self) -> None:
        """Raises if a partner has failed or died."""
        for host, (status, since) in list(self._heard.items()):
            if "error" in status:
                raise DatasetError(f"Host {host} has failed: {status['error']}")
            if time.monotonic() - since > (math.inf if status.get("is_last") else _SILENCE):
                raise DatasetError(f"Host {host} has gone silent. Finished shards are kept.")

    def wait(self, has_come: Callable[[Status], Any]) -> list[Status]:
        """Until each partner's status passes."""
        while True:
            found = self._listen()
            self.check()
            if all(map(has_come, found)):
                return found
            time.sleep(self._interval)


def _read(file: Location) -> Status:
    return dict(json.loads(file.read_if_there() or b"{}"))
