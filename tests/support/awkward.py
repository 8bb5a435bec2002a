"""Generate small, awkward inputs for `gandata convert`, with expected outcomes.

`generate(root)` returns a list of cases. Paths are relative to root, so from
there each case runs as `gandata convert <source> <somewhere> <args...>`.

  name, family   family is "pixel" or "layout"
  source, args   the SRC argument and any extra arguments
  assumes        if present, a design choice that the expectation depends on
  expect         one of:
    reference, tolerance   a uint8 HxWx3 .npy file. The one converted image must
                           have that shape (repeat grey to three channels first)
                           and a mean absolute error <= tolerance, on 0..255.
    counts, colors         {split: {class: count}}, with class "" for unlabelled.
                           Each image's mean colour is within 6 per channel of
                           colors[class], which exposes mismatched labels.
                           `class_order`, if present, lists names by label id.
    refused                the run fails and its message contains this text.

References are computed with numpy from the original array, never by decoding.
Output is byte-identical between runs for given Pillow and zlib versions.
"""

from __future__ import annotations

import gzip
import hashlib
import io
import json
import os
import struct
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Array = NDArray[Any]
Files = dict[str, bytes]
Counts = dict[str, dict[str, int]]

WIDTH, HEIGHT = 48, 32
EXACT, ROUNDED, LOSSY = 0.0, 1.0, 2.5  # mean absolute error allowed
UNLABELLED = ""


# ---- Ground truth -----------------------------------------------------------


def grid() -> tuple[Array, Array]:
    x, y = np.meshgrid(np.linspace(0, 1, WIDTH), np.linspace(0, 1, HEIGHT))
    return x, y


def picture() -> Array:
    """Smooth RGB in 0..1 that changes under any flip, turn or channel swap."""
    x, y = grid()
    spot = np.exp(-((x - 0.25) ** 2 + (y - 0.3) ** 2) / 0.06)
    return np.stack([0.05 + 0.9 * x, 0.05 + 0.9 * y**1.5, 0.08 + 0.85 * spot], -1)


def to_uint8(unit: Array) -> Array:
    return np.asarray(np.rint(np.clip(unit, 0, 1) * 255), np.uint8)


def to_uint16(unit: Array) -> Array:
    return np.asarray(np.rint(np.clip(unit, 0, 1) * 65535), ">u2")


def as_rgb(grey: Array) -> Array:
    return np.repeat(grey[..., None], 3, axis=-1)


def over_white(rgb: Array, alpha: Array) -> Array:
    opacity = alpha[..., None] / 255
    return to_uint8(rgb / 255 * opacity + 1 - opacity)


# ---- Encoders ---------------------------------------------------------------


def png(samples: Array, color_type: int, **chunks: bytes) -> bytes:
    """Write a PNG by hand; the bit depth follows the dtype (bool, u1 or >u2)."""
    height, width = samples.shape[:2]
    depth = 1 if samples.dtype == bool else 8 * samples.dtype.itemsize
    rows = np.packbits(samples, axis=1) if depth == 1 else samples
    parts = {
        "IHDR": struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, 0),
        **chunks,
        "IDAT": zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)),
        "IEND": b"",
    }
    out = b"\x89PNG\r\n\x1a\n"
    for tag, data in parts.items():
        body = tag.encode() + data
        out += struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))
    return out


def encode(image: Image.Image | Array, fmt: str, **options: Any) -> bytes:
    if not isinstance(image, Image.Image):
        image = Image.fromarray(np.ascontiguousarray(image))
    buffer = io.BytesIO()
    image.save(buffer, fmt, **options)
    return buffer.getvalue()


def jpeg(image: Image.Image | Array, **options: Any) -> bytes:
    return encode(image, "JPEG", quality=97, subsampling=0, **options)


def ink_jpeg(rgb: Array, *, ycck: bool) -> bytes:
    """An Adobe four-channel JPEG without a profile: RGB = (1 - CMY) * (1 - K)."""
    peak = rgb.max(-1, keepdims=True)
    planes = 1 - rgb / peak
    if ycck:
        weights = [[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]]
        ycc = planes @ np.array(weights).T + [0, 128 / 255, 128 / 255]
        planes = 1 - ycc  # cancels the inversion that Pillow applies on saving
    samples = to_uint8(np.concatenate([planes, 1 - peak], -1))
    data = bytearray(jpeg(Image.frombytes("CMYK", (WIDTH, HEIGHT), samples.tobytes())))
    data[data.index(b"Adobe") + 11] = 2 if ycck else 0  # APP14 transform flag
    return bytes(data)


def exif(orientation: int) -> bytes:
    """A TIFF block holding only the orientation tag."""
    return b"MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x0112, 3, 1, orientation, 0, 0)


def as_stored(upright: Array, orientation: int) -> Array:
    """The pixels a camera stores for this orientation (1 to 8)."""
    if orientation >= 5:
        upright = upright.swapaxes(0, 1)
    if orientation in (3, 4, 6, 7):
        upright = upright[::-1]
    if orientation in (2, 3, 7, 8):
        upright = upright[:, ::-1]
    return upright


# ---- Display P3, from its published primaries -------------------------------

SRGB_PRIMARIES = [(0.64, 0.33), (0.30, 0.60), (0.15, 0.06)]
P3_PRIMARIES = [(0.68, 0.32), (0.265, 0.69), (0.15, 0.06)]
D65 = np.array([0.95046, 1.0, 1.08906])
D50 = np.array([0.9642, 1.0, 0.8249])
BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)


def to_linear(v: Array) -> Array:
    return np.where(v <= 0.04045, v / 12.92, ((v + 0.055) / 1.055) ** 2.4)


def from_linear(v: Array) -> Array:
    return np.where(v <= 0.0031308, v * 12.92, 1.055 * np.abs(v) ** (1 / 2.4) - 0.055)


def xyz_matrix(primaries: Sequence[tuple[float, float]]) -> Array:
    columns = np.array([[x / y, 1, (1 - x - y) / y] for x, y in primaries]).T
    return np.asarray(columns * np.linalg.solve(columns, D65))


def srgb_to_p3(rgb: Array) -> Array:
    matrix = np.linalg.solve(xyz_matrix(P3_PRIMARIES), xyz_matrix(SRGB_PRIMARIES))
    return from_linear(to_linear(rgb) @ matrix.T)


def p3_profile() -> bytes:
    """A minimal ICC v2 matrix-and-curve profile."""

    def fixed(values: Array) -> bytes:
        return np.asarray(np.rint(values * 65536), ">i4").tobytes()

    scale = np.diag((BRADFORD @ D50) / (BRADFORD @ D65))
    colorants = np.linalg.inv(BRADFORD) @ scale @ BRADFORD @ xyz_matrix(P3_PRIMARIES)
    curve = to_uint16(to_linear(np.linspace(0, 1, 1024))).tobytes()
    tags = {
        "desc": b"desc" + struct.pack(">4xI", 8) + b"P3 test\0" + bytes(78),
        "cprt": b"text" + bytes(4) + b"none\0",
        "wtpt": b"XYZ " + bytes(4) + fixed(D50),
    }
    for channel, column in zip("rgb", colorants.T, strict=True):
        tags[channel + "XYZ"] = b"XYZ " + bytes(4) + fixed(column)
        tags[channel + "TRC"] = b"curv" + struct.pack(">4xI", 1024) + curve
    start, table, body = 132 + 12 * len(tags), b"", b""
    for tag, data in tags.items():
        table += tag.encode() + struct.pack(">II", start + len(body), len(data))
        body += data + bytes(-len(data) % 4)
    header = struct.pack(">I4xI", start + len(body), 0x02100000) + b"mntrRGB XYZ "
    header += struct.pack(">6H", 2020, 1, 1, 0, 0, 0) + b"acsp" + bytes(28) + fixed(D50)
    return header.ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + body


# ---- Trees and archives -----------------------------------------------------


def class_color(label: str) -> list[int]:
    return [24 + byte * 13 // 16 for byte in hashlib.sha256(label.encode()).digest()[:3]]


def swatch(label: str, path: str) -> bytes:
    """A 16x16 image in the class colour, with faint noise that depends on the path."""
    noise = np.frombuffer(hashlib.shake_128(path.encode()).digest(768), np.uint8) % 9
    pixels = (noise.reshape(16, 16, 3) + np.array(class_color(label)) - 4).astype(np.uint8)
    return png(pixels, 2) if path.lower().endswith(".png") else jpeg(pixels)


def images(label: str, *paths: str) -> Files:
    return {path: swatch(label, path) for path in paths}


def tree(prefix: str, classes: Mapping[str, int]) -> Files:
    """<prefix><class>/<n>.jpg; file names repeat between classes on purpose."""
    files: Files = {}
    for label, count in classes.items():
        files |= images(label, *(f"{prefix}{label}/{n}.jpg" for n in range(count)))
    return files


def zipped(files: Files) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, data in files.items():
            entry = zipfile.ZipInfo(date_time=(2020, 1, 1, 0, 0, 0))
            entry.filename = path  # set afterwards, so backslashes are kept
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def tar(files: Files, mode: str = "w", links: Iterable[tuple[str, bytes, str]] = ()) -> bytes:
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for path, data in files.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(data)
            entry.type = tarfile.DIRTYPE if path.endswith("/") else tarfile.REGTYPE
            entry.mode = 0o755
            archive.addfile(entry, io.BytesIO(data))
        for path, kind, target in links:
            entry = tarfile.TarInfo(path)
            entry.type, entry.linkname = kind, target
            archive.addfile(entry)
    return buffer.getvalue()


def tarred(files: Files) -> bytes:
    return gzip.compress(tar(files), mtime=0)


def write(folder: Path, files: Files) -> None:
    """Write files under a folder; a path ending in "/" is an empty folder."""
    for name, data in files.items():
        path = folder / name
        if name.endswith("/"):
            path.mkdir(parents=True, exist_ok=True)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)


class Suite:
    """Writes cases under a root folder and collects their descriptions."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.cases: list[dict[str, Any]] = []

    def pixel(
        self,
        name: str,
        filename: str,
        data: bytes,
        expected: Array,
        tolerance: float,
        assumes: str = "",
    ) -> None:
        reference = f"reference/{name}.npy"
        write(self.root, {f"pixel/{name}/{filename}": data, "reference/": b""})
        np.save(self.root / reference, np.ascontiguousarray(expected))
        expect = {"reference": reference, "tolerance": tolerance}
        self._add(name, "pixel", f"pixel/{name}", [], expect, assumes)

    def layout(
        self,
        name: str,
        content: Files | bytes,
        outcome: Counts | str,
        *,
        source: str = "data",
        labels: tuple[str, bytes] | None = None,
        args: Sequence[str] = (),
        class_order: Sequence[str] = (),
        assumes: str = "",
    ) -> Path:
        """Add a folder (Files) or an archive (bytes); a str outcome is a refusal."""
        base = f"layout/{name}"
        if isinstance(content, bytes):
            write(self.root / base, {source: content})
        else:
            write(self.root / base / source, content)
        if labels:
            write(self.root / base, dict([labels]))
            args = ["--labels", f"{base}/{labels[0]}", *args]
        expect: dict[str, Any]
        if isinstance(outcome, str):
            expect = {"refused": outcome}
        else:
            colors = {c: class_color(c) for split in outcome.values() for c in split}
            expect = {"counts": outcome, "colors": colors}
        if class_order:
            expect["class_order"] = list(class_order)
        self._add(name, "layout", f"{base}/{source}", args, expect, assumes)
        return self.root / base / source

    def _add(
        self,
        name: str,
        family: str,
        source: str,
        args: Sequence[str],
        expect: dict[str, Any],
        assumes: str,
    ) -> None:
        case = {
            "name": name,
            "family": family,
            "source": source,
            "args": list(args),
            "expect": expect,
        }
        self.cases.append(case | ({"assumes": assumes} if assumes else {}))


# ---- Cases ------------------------------------------------------------------


def add_pixel_cases(suite: Suite) -> None:
    add = suite.pixel
    unit = picture()
    rgb = to_uint8(unit)
    unit_grey = unit @ [0.3, 0.5, 0.2]
    grey = to_uint8(unit_grey)

    add("png_plain", "a.png", png(rgb, 2), rgb, EXACT)
    add("jpeg_progressive", "a.jpg", jpeg(rgb, progressive=True), rgb, LOSSY)
    add("jpeg_grey", "a.jpg", jpeg(grey), as_rgb(grey), LOSSY)
    add("jpeg_cmyk", "a.jpg", ink_jpeg(unit, ycck=False), rgb, LOSSY)
    add("jpeg_ycck", "a.jpg", ink_jpeg(unit, ycck=True), rgb, LOSSY)
    # Phones append video or depth data after the end marker; this is not damage.
    add("jpeg_trailing_data", "a.jpg", jpeg(rgb) + b"\0\0\0\x18ftypmp42" * 40, rgb, LOSSY)

    add("png_named_jpg", "a.jpg", png(rgb, 2), rgb, EXACT)
    add("webp_named_jpg", "a.jpg", encode(rgb, "WEBP", lossless=True), rgb, EXACT)

    for n in range(1, 9):
        data = jpeg(as_stored(rgb, n), exif=b"Exif\0\0" + exif(n))
        add(f"exif_{n}", "a.jpg", data, rgb, LOSSY)
    add("png_exif_6", "a.png", png(as_stored(rgb, 6), 2, eXIf=exif(6)), rgb, EXACT)

    add("png_grey_16bit", "a.png", png(to_uint16(unit_grey), 0), as_rgb(grey), ROUNDED)
    add("png_rgb_16bit", "a.png", png(to_uint16(unit), 2), rgb, ROUNDED)
    add("png_1bit", "a.png", png(grey > 110, 0), as_rgb(to_uint8(1.0 * (grey > 110))), EXACT)
    data = encode(to_uint16(unit_grey), "TIFF")
    add("tiff_grey_16bit", "a.tif", data, as_rgb(grey), ROUNDED, "TIFF is accepted")

    # Clear on the left, opaque on the right, with colour hidden under the clear part.
    alpha = to_uint8(2 * grid()[0] - 0.5)
    add("png_rgba", "a.png", png(np.dstack([rgb, alpha]), 6), over_white(rgb, alpha), ROUNDED)
    data = png(np.dstack([grey, alpha]), 4)
    add("png_grey_alpha", "a.png", data, over_white(as_rgb(grey), alpha), ROUNDED)

    # One palette entry for each 4x4 block.
    palette, palette_alpha = rgb[::4, ::4].reshape(-1, 3), alpha[::4, ::4].ravel()
    blocks = np.arange(len(palette), dtype=np.uint8).reshape(HEIGHT // 4, WIDTH // 4)
    index = blocks.repeat(4, 0).repeat(4, 1)
    data = png(index, 3, PLTE=palette.tobytes(), tRNS=palette_alpha.tobytes())
    expected = over_white(palette[index], palette_alpha[index])
    add("png_palette_alpha", "a.png", data, expected, ROUNDED)

    # Transparency given as one RGB value, with no alpha channel.
    hidden = (alpha == 0)[..., None]
    data = png(np.where(hidden, 0, rgb).astype(np.uint8), 2, tRNS=bytes(6))
    add("png_color_key", "a.png", data, np.where(hidden, 255, rgb).astype(np.uint8), EXACT)

    frames = [Image.frombytes("P", (WIDTH, HEIGHT), i.tobytes()) for i in (index, index[::-1])]
    for frame in frames:
        frame.putpalette(palette.tobytes())
    data = encode(frames[0], "GIF", save_all=True, append_images=frames[1:])
    add("gif_animated", "a.gif", data, palette[index], EXACT)
    second = Image.fromarray(255 - rgb)
    data = encode(rgb, "WEBP", lossless=True, save_all=True, append_images=[second])
    add("webp_animated", "a.webp", data, rgb, EXACT)

    data = jpeg(to_uint8(srgb_to_p3(unit)), icc_profile=p3_profile())
    add("jpeg_display_p3", "a.jpg", data, rgb, LOSSY, "ICC profiles are converted to sRGB")


PETS = {"cat": 3, "dog": 2}
TRAIN_PETS: Counts = {"train": PETS}
APPLE_DOUBLE = b"\0\x05\x16\x07\0\x02\0\0Mac OS X        ".ljust(82, b"\0")


def add_folder_cases(suite: Suite) -> None:
    add = suite.layout
    pets = tree("", PETS)
    add("class_folders", pets, TRAIN_PETS)

    files = images(UNLABELLED, "a.jpg", "b.png", "train.jpg", "test tubes.jpg")
    add("flat_with_split_words", files, {"train": {UNLABELLED: 4}})

    few = {"cat": 1, "dog": 2}
    files = tree("train/", PETS) | tree("val/", few) | tree("test/", few)
    add("split_folders", files, {"train": PETS, "validation": few, "test": few})

    full, part = {"ant": 2, "bee": 2, "cow": 2}, {"bee": 1, "cow": 2}
    files = tree("train/", full) | tree("valid/", part)
    add(
        "class_missing_from_split",
        files,
        {"train": full, "validation": part},
        class_order=list(full),
    )

    vehicles = {"bus": 2, "car": 1, "train": 3}
    add("class_named_train", tree("", vehicles), {"train": vehicles})

    numbers = {str(n): 1 for n in range(12)}
    add(
        "numeric_classes",
        tree("", numbers),
        {"train": numbers},
        class_order=list(numbers),
        assumes="all-numeric class names are ordered by value",
    )

    files = images("cat", "cat/a.JPG", "cat/b.JPEG", "cat/c.Png")
    add("uppercase_extensions", files | tree("", {"dog": 2}), TRAIN_PETS)

    junk = {
        ".DS_Store": b"\0\0\0\1Bud1",
        "cat/._0.jpg": APPLE_DOUBLE,
        "cat/Thumbs.db": b"\xd0\xcf\x11\xe0",
        "dog/0.txt": b"a dog\n",
    }
    add("junk_files", pets | junk, TRAIN_PETS)

    copies = images("cat", "cat/.ipynb_checkpoints/0-checkpoint.jpg")
    add(
        "ipynb_checkpoints",
        pets | copies | {".ipynb_checkpoints/": b""},
        TRAIN_PETS,
        class_order=list(PETS),
    )

    odd = {"cat [old]": 3, "dog (50%), {x}": 2}
    add("glob_characters", tree("", odd), {"train": odd}, source="photos [2020]")

    # The same class name, composed in one split and decomposed in the other.
    cafe, neko = "caf\u00e9", "\u732b"
    decomposed = unicodedata.normalize("NFD", cafe)
    files = tree("train/", {cafe: 2, neko: 1}) | images(cafe, f"test/{decomposed}/0.jpg")
    add(
        "unicode_nfd",
        files,
        {"train": {cafe: 2, neko: 1}, "test": {cafe: 1}},
        assumes="names are normalised to NFC",
    )

    files = images("cat", "cat/0.jpg", "cat/2019/0.jpg", "cat/2020/may/0.jpg")
    add(
        "nested_in_class",
        files | tree("", {"dog": 2}),
        TRAIN_PETS,
        assumes="deeper folders belong to the class folder above them",
    )

    # A linked file and a linked class folder, whose targets have other names.
    data = add("symlinks", tree("", {"cat": 2}), TRAIN_PETS, assumes="links are followed")
    write(data.parent / "store", images("cat", "x.jpg") | images("dog", "y/0.jpg", "y/1.jpg"))
    os.symlink("../../store/x.jpg", data / "cat/2.jpg")
    os.symlink("../store/y", data / "dog", target_is_directory=True)


def add_archive_cases(suite: Suite) -> None:
    add = suite.layout
    wrapped = tree("pets/", PETS)
    forks = {f"__MACOSX/pets/{label}/._0.jpg": APPLE_DOUBLE for label in PETS}
    add("zip_from_macos", zipped({"pets/": b""} | wrapped | forks), TRAIN_PETS, source="pets.zip")

    files = {path.replace("/", "\\"): data for path, data in wrapped.items()}
    add(
        "zip_backslashes",
        zipped(files),
        TRAIN_PETS,
        source="pets.zip",
        assumes="backslashes in zip entries are separators",
    )

    files = {"./": b""} | tree("./pets/train/", PETS) | tree("./pets/validation/", {"dog": 1})
    add(
        "tar_wrapped_splits",
        tarred(files),
        {"train": PETS, "validation": {"dog": 1}},
        source="pets.tar.gz",
    )

    # StyleGAN's numbered folders are storage buckets, not classes.
    rows = [(f"{n // 3:05d}/img{n:08d}.png", n % 2) for n in range(5)]
    files = {path: swatch(str(label), path) for path, label in rows}
    files["dataset.json"] = json.dumps({"labels": rows}).encode()
    add(
        "zip_stylegan",
        zipped(files),
        {"train": {"0": 3, "1": 2}},
        source="set.zip",
        class_order=["0", "1"],
        assumes="a dataset.json inside the source is used",
    )

    whole = zipped(wrapped)
    add("zip_cut_short", whole[: len(whole) // 2], "pets.zip", source="pets.zip")


def add_table_cases(suite: Suite) -> None:
    add = suite.layout
    # Row order differs from file order, so pairing by position gives wrong labels.
    rows = [
        ("img/4.jpg", "cat"),
        ("img/10.jpg", "dog"),
        ("img/a, b.jpg", "cat"),
        ("img/2.jpg", "dog"),
        ("img/1.jpg", "cat"),
    ]
    files = {path: swatch(label, path) for path, label in rows}
    text = "file,label\n" + "".join(f'"{path}",{label}\n' for path, label in rows)
    add("csv_plain", files, TRAIN_PETS, labels=("labels.csv", text.encode()))

    # Byte-order mark, CRLF, semicolons, backslashes and an empty last row.
    lines = ["file;label", *(";".join(row).replace("/", "\\") for row in rows), ";", ""]
    add(
        "csv_from_excel",
        files,
        TRAIN_PETS,
        labels=("labels.csv", "\r\n".join(lines).encode("utf-8-sig")),
        assumes="semicolons and backslashes are understood",
    )

    lines = ["label\tfile", *(f"{label}\t{path}" for path, label in rows), ""]
    add("tsv_label_first", files, TRAIN_PETS, labels=("labels.tsv", "\n".join(lines).encode()))

    lines = [json.dumps({"file_name": path, "label": label}) for path, label in rows]
    add(
        "jsonl",
        files,
        TRAIN_PETS,
        labels=("metadata.jsonl", "\n".join(lines).encode()),
        assumes="file_name is recognised as the file column",
    )

    numbered = [(path, int(label == "dog")) for path, label in rows]
    add(
        "stylegan_json",
        {path: swatch(str(n), path) for path, n in numbered},
        {"train": {"0": 3, "1": 2}},
        class_order=["0", "1"],
        labels=("dataset.json", json.dumps({"labels": numbered}).encode()),
    )

    # Real class names that table readers tend to turn into NaN or a number.
    names = ["NA", "None", "null", "007"]
    table = "file,label\n" + "".join(f"{n}.jpg,{name}\n" for n, name in enumerate(names))
    add(
        "csv_labels_like_nan",
        {f"{n}.jpg": swatch(name, f"{n}.jpg") for n, name in enumerate(names)},
        {"train": dict.fromkeys(names, 1)},
        labels=("labels.csv", table.encode()),
    )

    add(
        "csv_missing_image",
        files,
        "gone.jpg",
        labels=("labels.csv", (text + "img/gone.jpg,cat\n").encode()),
        assumes="a row without an image stops the run",
    )
    add(
        "csv_two_labels",
        files,
        "10.jpg",
        labels=("labels.csv", (text + "img/10.jpg,cat\n").encode()),
        assumes="conflicting rows stop the run",
    )


def add_damaged_cases(suite: Suite) -> None:
    add = suite.layout
    pets = tree("", PETS)
    whole = jpeg(to_uint8(picture()))
    damaged = {
        "truncated_jpeg": ("cut.jpg", whole[: (whole.index(b"\xff\xda") + len(whole)) // 2]),
        "zero_byte_image": ("empty.jpg", b""),
        "html_named_jpg": ("page.jpg", b"<!doctype html><title>404 Not Found</title>"),
    }
    for name, (filename, data) in damaged.items():
        add(name, pets | {f"dog/{filename}": data}, filename)
    files = pets | {f"dog/{filename}": data for filename, data in damaged.values()}
    add("damaged_skipped", files, TRAIN_PETS, args=["--on-error", "skip"])
    add(
        "no_images",
        {"cat/notes.txt": b"to do\n"},
        "holiday",
        source="holiday",
        assumes="an empty source is refused by name",
    )


def generate(root: Path) -> list[dict[str, Any]]:
    """Write every case under root, and return the cases."""
    suite = Suite(root)
    add_pixel_cases(suite)
    add_folder_cases(suite)
    add_archive_cases(suite)
    add_table_cases(suite)
    add_damaged_cases(suite)
    return suite.cases
