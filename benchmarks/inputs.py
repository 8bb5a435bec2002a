"""Inputs of realistic size and content, all made from one folder of photos. Each is made once."""

import hashlib
import io
import itertools
import json
import os
import shutil
import subprocess
import tarfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet
from numpy.typing import NDArray
from PIL import ExifTags, Image

from benchmarks.profiles import profile

CIFAR_FOLDER = "cifar-10-batches-bin"
PHONE_KINDS = ("turned by EXIF", "turned, in Display P3", "WebP")
_CLONE = Path(__file__).parents[1]


def jpeg_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))


@dataclass(frozen=True)
class Inputs:
    photos: list[Path]
    folder: Path

    def _once(self, name: str, make: Callable[[Path], None]) -> Path:
        path, partial = self.folder / name, self.folder / "partial"
        if not path.exists():
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            make(partial)
            partial.rename(path)
        return path

    def patches(self, count: int, seed: int = 0) -> NDArray[np.uint8]:
        """32x32 views of the photos, at about the scale of CIFAR's."""
        small = np.array([Image.open(p).convert("RGB").resize((96, 96)) for p in self.photos[:500]])
        draws = np.random.default_rng(seed).integers(0, [len(small), 65, 65], (count, 3))
        return np.stack([small[n, y : y + 32, x : x + 32] for n, y, x in draws])

    def cifar(self, count: int) -> Path:
        """A folder with CIFAR-10's binary layout, unpacked and as `cifar.tar.gz`."""

        def make(path: Path) -> None:
            (batches := path / CIFAR_FOLDER).mkdir()
            for seed, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
                planes = self.patches(count // 6, seed).transpose(0, 3, 1, 2).reshape(-1, 3072)
                labels = (np.arange(len(planes)) % 10).astype(np.uint8)
                np.column_stack([labels, planes]).tofile(batches / f"{name}.bin")
            (batches / "batches.meta.txt").write_text("".join(f"class{n}\n" for n in range(10)))
            with tarfile.open(path / "cifar.tar.gz", "w:gz", compresslevel=6) as tar:
                tar.add(batches, CIFAR_FOLDER)

        return self._once(f"cifar-{count}", make)

    def with_copies(self, count: int) -> Path:
        """Overlapping patches, of which every hundredth is the same one."""

        def make(path: Path) -> None:
            patches = self.patches(count)
            patches[::100] = patches[0]
            np.save(path / "images.npy", patches)

        return self._once(f"patches-{count}", make) / "images.npy"

    def linked_photos(self, count: int) -> Path:
        return self._once(f"photos-{count}", lambda path: _link(self.photos, path, count))

    def tars(self, count: int, per_tar: int = 500) -> Path:
        """A WebDataset."""

        def make(path: Path) -> None:
            photos = itertools.cycle(self.photos)
            for start in range(0, count, per_tar):
                with tarfile.open(path / f"{start // per_tar:05d}.tar", "w") as tar:
                    for number in range(start, min(count, start + per_tar)):
                        tar.add(next(photos).resolve(), f"{number:09d}.jpg")

        return self._once(f"tars-{count}-{per_tar}", make)

    def zips(self, count: int) -> Path:
        def make(path: Path) -> None:
            for number, photo in zip(range(count), itertools.cycle(self.photos)):
                with zipfile.ZipFile(path / f"{number // 500:05d}.zip", "a") as archive:
                    archive.write(photo, f"{number:09d}.jpg")

        return self._once(f"zips-{count}", make)

    def parquet(self, count: int) -> Path:
        """Two files with row groups of 100, as Hugging Face writes them."""

        def make(path: Path) -> None:
            photos = itertools.cycle(self.photos)
            for number in range(2):
                images = [next(photos).read_bytes() for _ in range(count // 2)]
                rows = pyarrow.table({"image": images, "label": np.arange(len(images)) % 10})
                pyarrow.parquet.write_table(
                    rows, path / f"train-0000{number}-of-00002.parquet", 100
                )

        return self._once(f"parquet-{count}", make)

    def tiny_tars(self, count: int) -> Path:
        """Tars of 10,000 JPEGs of 32x32 pixels."""

        def make(path: Path) -> None:
            files = itertools.cycle(self._tiny_files())
            for start in range(0, count, 10_000):
                name = path / f"{start // 10_000:05d}.tar"
                with tarfile.open(name, "w", format=tarfile.USTAR_FORMAT) as tar:
                    for number, data in zip(range(start, count)[:10_000], files, strict=False):
                        (member := tarfile.TarInfo(f"{number:09d}.jpg")).size = len(data)
                        tar.addfile(member, io.BytesIO(data))

        return self._once(f"tiny-tars-{count}", make)

    def _tiny_files(self) -> list[bytes]:
        files = []
        for patch in self.patches(1000):
            Image.fromarray(patch).save(buffer := io.BytesIO(), "JPEG", quality=90)
            files.append(buffer.getvalue())
        return files

    def earlier_gandata(self, commit: str) -> Path:
        """A folder with the package as it was at a commit of this clone."""

        def make(path: Path) -> None:
            packed = subprocess.check_output(["git", "archive", commit, "gandata"], cwd=_CLONE)
            subprocess.run(["tar", "-x"], input=packed, cwd=path, check=True)

        return self._once(f"gandata-{commit}", make)

    def large_photos(self, count: int) -> Path:
        """4000x3000 mosaics: unlike enlargements, they have a camera's detail and file size."""

        def make_originals(path: Path) -> None:
            tiles = itertools.cycle(self.photos)
            for number in range(8):
                page = Image.new("RGB", (4000, 3000))
                for x, y in itertools.product(range(0, 4000, 500), range(0, 3000, 375)):
                    page.paste(Image.open(next(tiles)).convert("RGB").resize((500, 375)), (x, y))
                page.save(path / f"{number}.jpg", quality=90)

        originals = sorted(self._once("mosaics", make_originals).iterdir())
        return self._once(f"large-{count}", lambda path: _link(originals, path, count))

    def shaped_photos(self, count: int) -> Path:
        """Parts of those mosaics, of 3 to 12 megapixels and several shapes."""

        def make_originals(path: Path) -> None:
            sizes = [
                (4000, 3000),
                (2000, 3000),
                (2400, 1600),
                (2048, 1536),
                (1800, 1800),
                (3000, 1688),
            ]
            for size, mosaic in zip(sizes, sorted(self.large_photos(12).iterdir()), strict=False):
                Image.open(mosaic).crop((0, 0, *size)).save(path / mosaic.name, quality=90)

        self.large_photos(12)
        originals = sorted(self._once("shapes", make_originals).iterdir())
        return self._once(f"shaped-{count}", lambda path: _link(originals, path, count))

    def phone_photos(self, kind: str) -> Path:
        """Like a camera's, their sides are multiples of 16."""

        def make(path: Path) -> None:
            (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
            for number, photo in enumerate(self.photos[:500]):
                image = Image.open(photo).convert("RGB")
                image = image.crop((0, 0, image.width // 16 * 16, image.height // 16 * 16))
                if kind == "WebP":
                    image.save(path / f"{number}.webp", icc_profile=None)
                else:
                    wide = profile("Display P3") if "P3" in kind else None
                    image.save(path / f"{number}.jpg", quality=92, exif=exif, icc_profile=wide)

        return self._once(f"phone-{PHONE_KINDS.index(kind)}", make)

    def captioned(self, count: int, wording: str) -> Path:
        """Photos with a table of captions. Another wording changes every one."""
        folder = self.linked_photos(count)
        rows = (f"{path.name},{wording} {path.stem}\n" for path in folder.iterdir())
        (table := self.folder / "captions.csv").write_text("file,caption\n" + "".join(rows))
        return table

    def made_up_sizes(self, dataset: Path, shards: int) -> Path:
        """Many links to a dataset's one shard, each with a file of random sizes."""

        def make(path: Path) -> None:
            manifest = json.loads((dataset / "gandata.json").read_text())
            [shard], own = manifest["splits"]["train"]["shards"], "train.tfrecord-00000-of-00001"
            (path / "index").mkdir()
            for number in range(shards):
                place = f"{number:05d}-of-{shards:05d}"
                (path / f"train.tfrecord-{place}").symlink_to(dataset / own)
                (path / f"index/train.tfrecord-{place}.idx").symlink_to(
                    dataset / f"index/{own}.idx"
                )
                sizes = np.random.default_rng(number).integers(
                    600, 4000, (shard["count"], 2), "<u4"
                )
                _write_rows(path / f"index/train-{place}.rows", shard["sha256"], sizes.tobytes())
            manifest["splits"]["train"]["shards"] *= shards
            splits = {"train": [[shard[name] for name in ("count", "bytes", "sha256")]] * shards}
            covered = {"fields": manifest["fields"], "splits": splits}  # as docs/format.md says
            text = json.dumps(covered, sort_keys=True, separators=(",", ":"))
            manifest["digest"] = hashlib.sha256(text.encode()).hexdigest()
            (path / "gandata.json").write_text(json.dumps(manifest))

        return self._once(f"made-up-{shards}", make)

    def small_files(self, count: int) -> Path:
        def make(path: Path) -> None:
            files = self._tiny_files()
            for number in range(count):
                target = path / f"{number:07d}.jpg"
                if number < len(files):
                    target.write_bytes(files[number])
                else:
                    os.link(path / f"{number % len(files):07d}.jpg", target)

        return self._once(f"small-{count}", make)


def _link(originals: list[Path], folder: Path, count: int) -> None:
    for number, original in zip(range(count), itertools.cycle(originals)):
        (folder / f"{number:06d}{original.suffix}").symlink_to(original.resolve())


def _write_rows(path: Path, sha256: str, sizes: bytes) -> None:
    """A shard's file of rows, as docs/format.md gives it."""
    import tensorflow as tf

    example = tf.train.Example()
    for name, value in (("sha256", sha256.encode()), ("shape/image", sizes)):
        example.features.feature[name].bytes_list.value.append(value)
    with tf.io.TFRecordWriter(str(path)) as writer:
        writer.write(example.SerializeToString())
