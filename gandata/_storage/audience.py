"""Who besides its owner may read something on a disk. A copy is narrowed to the same people."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gandata._storage.location import Location


class Audience(NamedTuple):
    is_everyone: bool = True
    group: int = -1  # unless it is everyone: the group that may read, if one may

    @classmethod
    def of(cls, originals: Iterable[Location], copy: Location) -> "Audience":
        """Those who can read all the originals. A store's rules are unknown, so nobody can.

        A folder that also holds the copy guards both alike, and so does not count.
        """
        audience, shared = cls(), Path(copy.absolute().path).parents
        for original in originals:
            if original.is_remote:
                return NOBODY
            path = Path(original.absolute().path)
            if os.path.exists(path):
                for place in (path, *(folder for folder in path.parents if folder not in shared)):
                    audience &= cls.admitted_by(place.stat())
        return audience

    @classmethod
    def admitted_by(cls, status: os.stat_result) -> "Audience":
        needed = stat.S_IXOTH if stat.S_ISDIR(status.st_mode) else stat.S_IROTH
        if not status.st_mode >> 3 & needed:
            return NOBODY
        return cls() if status.st_mode & needed else cls(False, status.st_gid)

    def __and__(self, other: "Audience") -> "Audience":
        if self.is_everyone or other.is_everyone:
            return other if self.is_everyone else self
        return self if self == other else NOBODY

    def narrow(self, path: str) -> bool:
        """Take away everyone else's permissions, and say whether there were any."""
        if self.is_everyone:
            return False
        status = os.stat(path)
        others = stat.S_IRWXO | (0 if status.st_gid == self.group else stat.S_IRWXG)
        if status.st_mode & others:
            os.chmod(path, stat.S_IMODE(status.st_mode) & ~others)
        return bool(status.st_mode & others)


NOBODY = Audience(False)
