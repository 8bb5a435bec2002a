"""What a local folder's file system can still take."""

import os
from pathlib import Path

from isal import isal_zlib

from gandata._storage.location import Location

_MOUNTS = "/proc/self/mounts"
_COMPRESSING = ("zfs", "bcachefs")  # their mount options don't say whether they do


def free_bytes(folder: Location) -> int | None:
    """None if that is unknown, as for an object store. The folder need not exist yet."""
    if folder.is_remote:
        return None
    path = Path(folder.path)
    try:
        status = os.statvfs(next(p for p in (path, *path.parents) if p.exists()))
    except OSError:
        return None
    blocks = status.f_bavail if os.geteuid() else status.f_bfree  # root may use the reserve
    return blocks * status.f_frsize if status.f_blocks else None  # some mounts report only zeros


def compresses(folder: Location) -> bool:
    """As far as Linux tells. The deepest mount above the folder is its own."""
    path, above = Path(folder.path).resolve(), {}
    for line in os.fsdecode(Location(_MOUNTS).read_if_there() or b"").splitlines():
        _, point, kind, options, *_ = line.split(" ")
        if path.is_relative_to(point.replace(r"\040", " ")):
            above[len(point)] = kind in _COMPRESSING or ",compress" in options
    return bool(above) and above[max(above)]


def compressed_size(data: bytes) -> int:
    """On the low side, since a file system may compress better than this does."""
    return len(isal_zlib.compress(data, 3)) * 3 // 4
