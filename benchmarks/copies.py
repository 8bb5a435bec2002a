"""`python -m benchmarks.copies PHOTOS`: how many planted copies `inspect --findings` finds.

The thresholds were chosen on the even half of the photos, so the odd half is the fair measure.
"""

import csv
import itertools
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from PIL import Image, ImageOps

import gandata
from benchmarks.inputs import jpeg_files

_COPIES = list(itertools.product((1, 2, 3), (50, 75)))  # how many times smaller, and the quality


def plant(photos: list[Path], folder: Path, turn: int) -> None:
    """One copy and one mirrored copy of each photo. Over the turns it gets each kind."""
    folder.mkdir()
    for number, path in enumerate(photos):
        image, (factor, quality) = Image.open(path).convert("RGB"), _COPIES[(number + turn) % 6]
        image.save(folder / f"{number}.original.png", icc_profile=None, compress_level=0)
        small = image.resize(
            (image.width // factor, image.height // factor), Image.Resampling.BICUBIC
        )
        small.save(folder / f"{number}.copy.jpg", quality=quality)
        ImageOps.mirror(small).save(folder / f"{number}.mirrored.jpg", quality=quality)


def groups(dataset: Path) -> list[set[tuple[str, ...]]]:
    table = dataset.with_suffix(".csv")
    command = [sys.executable, "-m", "gandata", "inspect", str(dataset), "--findings", str(table)]
    subprocess.run(command, check=True, capture_output=True)
    found = defaultdict(set)
    with table.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            found[row["group"]].add((*row["key"].lstrip("'").split(".")[:2], row["problem"]))
    return list(found.values())


def main(folder: str) -> None:
    photos = jpeg_files(Path(folder))
    for half, own in (("even", photos[::2]), ("odd", photos[1::2])):
        copies = mirrored = false = 0
        for turn in range(len(_COPIES)):
            with tempfile.TemporaryDirectory() as work:
                plant(own, source := Path(work, "source"), turn)
                gandata.convert(source, dataset := Path(work, "data"), size=128)
                for group in groups(dataset):
                    kinds = {row[1:] for row in group}
                    copies += {("copy", "near duplicate"), ("original", "near duplicate")} <= kinds
                    mirrored += ("mirrored", "mirrored") in kinds
                    false += len({row[0] for row in group}) - 1
        total = len(own) * len(_COPIES)
        print(f"{half}: {copies} of {total} copies, {mirrored} of {total} mirrored, {false} false")


if __name__ == "__main__":
    main(sys.argv[1])
