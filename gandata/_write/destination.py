"""Who owns what in DEST. gandata replaces or removes only files that it has recorded as its own."""

import errno
import fcntl
import json
import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from gandata._base.console import decided, some, warn
from gandata._base.errors import DatasetError, UsageError
from gandata._base.parallel import overlapped
from gandata._base.wording import flags
from gandata._format import tfds
from gandata._format.manifest import (
    MANIFEST,
    SKIPPED,
    SPLIT_NAME,
    WORK,
    Manifest,
    find_manifest,
    shard_files,
)
from gandata._sources.files.names import is_junk
from gandata._storage.audience import Audience
from gandata._storage.local import keep_within, naming
from gandata._storage.location import Location, PathLike

_FIXED_NAMES = (*tfds.FILES, SKIPPED)
_OTHER_NAMES = re.compile(
    rf"(index/)?{SPLIT_NAME.pattern}\.tfrecord-\d+-of-\d+(?(1)\.(idx|labels))|\w+\.labels\.txt"
    rf"|index/{SPLIT_NAME.pattern}-\d+-of-\d+\.rows"
)


def resolve(source: Any, dest: PathLike) -> Location:
    """DEST, as every worker can name it."""
    folder = Location.of(dest).absolute()
    if isinstance(source, (str, os.PathLike)) and Location.of(source).absolute() == folder:
        raise UsageError(
            f"SOURCE and DEST are both {folder}. Give the dataset a folder of its own."
        )
    return folder


@contextmanager
def temporary_folder() -> Iterator[Location]:
    with tempfile.TemporaryDirectory(prefix="gandata-") as folder:
        yield Location(folder)


@contextmanager
def scratch_folder(dest: Location, name: Literal["scratch", "mirrors"]) -> Iterator[Location]:
    """A local folder, on DEST's disk if it has one. Files in it have names, as gcsfuse needs."""
    path = tempfile.mkdtemp(prefix="gandata-") if dest.is_remote else f"{dest}/{WORK}/{name}"
    try:
        with naming(path, only=(errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
            yield Location(path)
    finally:
        Location(path).delete_folder()


@contextmanager
def reserved(location: Location) -> Iterator[None]:
    """Keep other converts out of a local DEST.

    The lock is on the folder itself, so it leaves no file, and ends with the process.
    """
    if location.is_remote:
        yield
        return
    dest = location.path
    if os.path.lexists(dest) and not os.path.isdir(dest):
        raise DatasetError(f"{dest} is a file. DEST must be a folder, or not exist yet.")
    work = location / WORK
    created = [str(folder) for folder in Path(work.path).parents if not os.path.exists(folder)]
    os.makedirs(dest, exist_ok=True)
    descriptor = os.open(dest, os.O_RDONLY)
    with ExitStack() as cleanup:
        cleanup.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DatasetError(
                f"Another convert is writing to {dest}. Wait for it, or stop it."
            ) from None
        except OSError:
            pass  # some network file systems have no locks
        try:
            for name in ("scratch", "mirrors"):  # what a killed run left
                (work / name).delete_folder()
            os.makedirs(work.path, exist_ok=True)
            yield
        finally:
            for folder in (work.path, *created):
                with suppress(OSError):
                    os.rmdir(folder)  # only if nothing came of the run


def keep_private(dest: Location, audience: Audience) -> None:
    """Narrow the work folder. Every file is made there, and keeps its limits when it is moved."""
    if dest.is_remote or audience.is_everyone:
        return
    os.makedirs(work := (dest / WORK).path, exist_ok=True)
    try:
        if audience.narrow(work):
            decided(
                "Not everyone can read the source, so the same goes for the dataset. "
                "To share it, run chmod -R go+rX on it."
            )
    except PermissionError:
        warn(f"Not everyone can read the source, and the disk can't keep others out of {dest}.")


def narrow_kept_files(dest: Location, names: Iterable[str]) -> None:
    """The files that stay from an earlier dataset get the same limits as the new ones."""
    for name in () if dest.is_remote else names:
        with suppress(FileNotFoundError):
            keep_within((dest / WORK).path, (dest / name).path)


def taken(dest: Location, change: str) -> DatasetError:
    return DatasetError(
        f"{dest} holds a finished dataset, and {change}. "
        f"Add {flags(overwrite=True)} to replace it, or choose another DEST."
    )


def files_of(manifest: Manifest) -> set[str]:
    """All of a dataset's files but the manifest."""
    names = {*tfds.derived_files(manifest), *([SKIPPED] if manifest.skipped else [])}
    for shard in manifest.shards:
        records, index, labels, rows = shard_files(shard.name)
        names |= {records, index, rows, *([labels] if shard.count and manifest.classes else [])}
    return names


def owned(dest: Location) -> set[str]:
    names = json.loads((dest / WORK / "owned.json").read_if_there() or b"[]")
    return {name for name in names if name in _FIXED_NAMES or _OTHER_NAMES.fullmatch(name)}


def check_free(dest: Location, names: Iterable[str] = _FIXED_NAMES) -> set[str]:
    """Refuse if someone else's file has one of these names. Returns the names that are ours."""
    wanted = set(names)
    if dest.is_remote:
        present = {name for name, _ in dest.listing()} & wanted
    else:
        present = {name for name in wanted if os.path.lexists(f"{dest}/{name}")}
    # In this order, a commit that runs meanwhile can't make its files look foreign.
    ours = owned(dest)
    if manifest := find_manifest(dest):
        ours |= files_of(manifest)
    if foreign := sorted(present - ours):
        raise DatasetError(
            f"{dest} has files that no {MANIFEST} lists, under names that the dataset needs "
            f"({some(foreign, 3)}). Move them, or choose another DEST."
        )
    return ours


def check_new(dest: Location) -> None:
    """`check_free`. A first dataset among other files is allowed, but is usually a mistake."""
    if check_free(dest) or dest.is_remote:
        return
    if others := sorted(name for name in os.listdir(dest.path) if not is_junk(name)):
        warn(f"{dest} is not empty ({some(others, 3)}). The dataset goes beside those files.")


def remove_abandoned(
    dest: Location, shards: Iterable[str] = (), stems: Collection[str] | None = None
) -> None:
    """Free the room that unfinished runs have taken, but for these shards and stems."""
    manifest, in_work = find_manifest(dest), [name for name, _ in (dest / WORK).listing()]
    kept = {name for shard in shards for name in shard_files(shard)}
    names = owned(dest) - kept - (files_of(manifest) if manifest else set())
    if manifest is None and any(name.endswith(".tfrecord") for name in in_work):
        names = set()  # a commit was cut short, and the next one needs the files that it kept
    if stems is not None:
        needed = set(stems)
        left = (name for name in in_work if re.match(r"\w{64}\.|\w{32}\.tmp", name))
        names |= {f"{WORK}/{name}" for name in left if name[:64] not in needed}
    present = {name for name, _ in dest.listing()} if dest.is_remote else names
    list(overlapped(Location.delete, (dest / name for name in names & present)))


def claim(dest: Location, names: Collection[str]) -> None:
    """Record names as ours, just before they are written."""
    ours = check_free(dest, names)
    (dest / WORK / "owned.json").write(json.dumps(sorted({*ours, *names})).encode(), dest / WORK)
    dest.sync_folder()


def claim_shards(dest: Location, shards: Iterable[str]) -> None:
    claim(dest, [name for shard in shards for name in shard_files(shard)])
