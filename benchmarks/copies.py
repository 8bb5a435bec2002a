"""`python -m benchmarks.copies PHOTOS [CHECKOUT]`: the planted copies that `inspect` finds.

The thresholds were chosen on the even half of the photos, so the odd half is the fair measure.
With CHECKOUT, the gandata in that folder inspects the same datasets, as "before".
"""

import csv
import itertools
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageOps

import gandata
from benchmarks.inputs import jpeg_files
from benchmarks.profiles import in_space, profile


class Kind(NamedTuple):
    original: Callable[[Image.Image], Image.Image]  # the copies never have its profile
    copies: list[tuple[int, int]]  # how many times smaller, and the quality
    size: int


def _untagged(photo: Image.Image) -> Image.Image:
    photo.info.pop("icc_profile", None)
    return photo


def _tagged(photo: Image.Image, space: str) -> Image.Image:
    """Unlike a converted photo, it has colours that sRGB can't hold, as a camera's would."""
    photo.info["icc_profile"] = profile(space)
    return photo


def _thumbnail(photo: Image.Image) -> Image.Image:
    photo.thumbnail((200, 200))
    return _untagged(photo)


_FOR_THE_WEB, _THIRDS = [(1, 75), (2, 75), (3, 50)], [(3, 50), (3, 75)]
KINDS = {
    "resized": Kind(_untagged, list(itertools.product((1, 2, 3), (50, 75))), 128),
    "a third, enlarged": Kind(_untagged, _THIRDS, 256),
    "a third of 200 pixels": Kind(_thumbnail, _THIRDS, 256),
    "lost its own profile, if any": Kind(lambda photo: photo, [(2, 75)], 256),
    "lost Adobe RGB": Kind(partial(_tagged, space="Adobe RGB"), _FOR_THE_WEB, 256),
    "lost Display P3": Kind(partial(_tagged, space="Display P3"), _FOR_THE_WEB, 256),
    # Its numbers stay far from its corners in any real photo.
    "lost ProPhoto RGB": Kind(partial(in_space, space="ProPhoto RGB"), _FOR_THE_WEB, 256),
}


def plant(photos: list[Path], folder: Path, kind: Kind, turn: int) -> None:
    """One copy and one mirrored copy of each photo. Over the turns it gets each of the kind's."""
    folder.mkdir()
    for number, path in enumerate(photos):
        image = kind.original(Image.open(path).convert("RGB"))
        image.save(folder / f"{number}.original.png", compress_level=0)
        factor, quality = kind.copies[(number + turn) % len(kind.copies)]
        small = image.resize(
            (image.width // factor, image.height // factor), Image.Resampling.BICUBIC
        )
        for name, copy in (("copy", small), ("mirrored", ImageOps.mirror(small))):
            copy.save(folder / f"{number}.{name}.jpg", quality=quality, icc_profile=None)


def found(dataset: Path, checkout: str | None) -> Counter[str]:
    table = dataset.with_suffix(".csv")
    command = [sys.executable, "-m", "gandata", "inspect", str(dataset), "--findings", str(table)]
    subprocess.run(command, check=True, capture_output=True, cwd=checkout)
    groups, counts = defaultdict(set), Counter[str]()
    with table.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            groups[row["group"]].add((*row["key"].lstrip("'").split(".")[:2], row["problem"]))
    for group in groups.values():
        problems = {row[1:] for row in group}
        counts["copies"] += {("copy", "near duplicate"), ("original", "near duplicate")} <= problems
        counts["mirrored"] += {("mirrored", "mirrored"), ("original", "mirrored")} <= problems
        counts["false"] += len({row[0] for row in group}) - 1
    return counts


def main(folder: str, before: str | None = None) -> None:
    photos = jpeg_files(Path(folder))
    halves = {"even": photos[::2], "odd": photos[1::2]}
    checkouts = {"before": before, "now": None} if before else {"now": None}
    for half, (name, kind) in itertools.product(halves, KINDS.items()):
        totals = {when: Counter[str]() for when in checkouts}
        for turn in range(len(kind.copies)):
            with tempfile.TemporaryDirectory() as work:
                plant(halves[half], source := Path(work, "source"), kind, turn)
                dataset = Path(work, "data")
                gandata.convert(source, dataset, size=kind.size, images="*")
                for when, checkout in checkouts.items():
                    totals[when] += found(dataset, checkout)
        results = "; ".join(
            f"{when} {total['copies']} copies, {total['mirrored']} mirrored, {total['false']} false"
            for when, total in totals.items()
        )
        print(f"{half}, {name}, of {len(halves[half]) * len(kind.copies)}: {results}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
