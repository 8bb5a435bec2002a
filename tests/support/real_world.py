"""Small inputs that users have reported against other tools, or download from famous sets.

The cases have awkward.py's format, so from their folder each case runs as
`gandata convert <source> <somewhere> <args...>`. These fields are new:

  right            the case's docstring
  expect.vectors   {file name: label vector}
  expect.says      the summary holds this text
"""

from __future__ import annotations

import hashlib
import io
import json
import struct
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from tests.support.awkward import tar

Array = NDArray[Any]
Files = dict[str, bytes]
Case = dict[str, Any]

CASES: list[Callable[[], Case]] = []
WNIDS = ["n01440764", "n02102040", "n02979186"]
VAL = [WNIDS[k] for k in (2, 0, 1, 0)]
TAGS = {"0.png": "ab", "1.png": "a", "2.png": "b", "3.png": "ba", "4.png": "ac"}


# ---- Pictures and files -----------------------------------------------------


def picture() -> Array:
    """Smooth RGB in 0..1, 48x32."""
    x, y = np.meshgrid(np.linspace(0, 1, 48), np.linspace(0, 1, 32))
    return np.stack([0.05 + 0.9 * x, 0.05 + 0.9 * y, 0.1 + 0.8 * x * (1 - y)], -1)


RGB = np.rint(picture() * 255).astype(np.uint8)
GREY = RGB[..., 0]
GREY_RGB = np.dstack([GREY] * 3)


def encode(pixels: Array, fmt: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(pixels)).save(buffer, fmt, **options)
    return buffer.getvalue()


def class_color(label: str) -> list[int]:
    return [24 + byte * 13 // 16 for byte in hashlib.sha256(label.encode()).digest()[:3]]


def swatch(label: str, path: str) -> bytes:
    noise = np.frombuffer(hashlib.shake_128(path.encode()).digest(768), np.uint8) % 9
    pixels = (noise.reshape(16, 16, 3) + np.array(class_color(label)) - 4).astype(np.uint8)
    if path.lower().endswith(".png"):
        return encode(pixels, "PNG")
    return encode(pixels, "JPEG", quality=97, subsampling=0)


def images(labels: Mapping[str, str]) -> Files:
    return {path: swatch(label, path) for path, label in labels.items()}


def under(folder: str, files: Files) -> Files:
    return {f"{folder}/{path}": data for path, data in files.items()}


def lines(*rows: str, end: str = "\n") -> bytes:
    return "".join(row + end for row in rows).encode()


def windows_zip(files: Files, codec: str) -> bytes:
    """Names in a local code page, with no flag that says which."""
    body = index = b""
    for path, data in files.items():
        name, sizes = path.encode(codec), (zlib.crc32(data), len(data), len(data))
        head = struct.pack("<5H3I2H", 20, 0, 0, 0, 33, *sizes, len(name), 0)
        index += b"PK\1\2\x14\0" + head + struct.pack("<3H2I", 0, 0, 0, 0, len(body)) + name
        body += b"PK\3\4" + head + name + data
    end = struct.pack("<4H2IH", 0, 0, len(files), len(files), len(index), len(body), 0)
    return body + index + b"PK\5\6" + end


def tiff(samples: Array) -> bytes:
    """One uncompressed strip; the sample format follows the dtype."""
    height, width, bands = np.atleast_3d(samples).shape
    body = samples.astype(samples.dtype.newbyteorder("<")).tobytes()
    tags = {
        256: [width],
        257: [height],
        258: [8 * samples.itemsize] * bands,
        259: [1],
        262: [1 if bands == 1 else 2],
        273: [8],
        277: [bands],
        278: [height],
        279: [len(body)],
        339: ["uif".index(samples.dtype.kind) + 1] * bands,
    }
    entries = b""
    for tag, values in tags.items():
        value = struct.pack(f"<{len(values)}H", *values)
        if len(value) > 4:
            value, body = struct.pack("<I", 8 + len(body)), body + value
        entries += struct.pack("<2HI", tag, 3, len(values)) + value.ljust(4, b"\0")
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(body)) + body + directory


def png_with(tag: bytes, data: bytes, *, bad_crc: bool = False) -> bytes:
    """The picture, with one more chunk after IHDR."""
    plain, crc = encode(RGB, "PNG"), zlib.crc32(tag + data) ^ bad_crc
    chunk = struct.pack(">I", len(data)) + tag + data + struct.pack(">I", crc)
    return plain[:33] + chunk + plain[33:]


def srgb_profile() -> bytes:
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile[:24] + struct.pack(">6H", 2020, 1, 1, 0, 0, 0) + profile[36:]


# ---- Describing a case ------------------------------------------------------


def case(build: Callable[[], Case]) -> Callable[[], Case]:
    CASES.append(build)
    return build


def counts(**splits: Iterable[str]) -> Case:
    table = {split: dict(Counter(labels)) for split, labels in splits.items()}
    return {"counts": table, "colors": {c: class_color(c) for s in table.values() for c in s}}


def layout(files: Files, expect: Any, *args: str, source: str = "") -> Case:
    """`source`, and an argument that ends in one of `files`, are relative to the case's folder."""
    return {"family": "layout", "files": files, "expect": expect, "args": args, "source": source}


def pixel(name: str, data: bytes, expect: Array | Case, *args: str) -> Case:
    return layout({name: data}, expect, *args) | {"family": "pixel"}


def tagged(table: str, data: bytes, *args: str) -> Case:
    expect = {"vectors": {path: [int(t in tags) for t in "abc"] for path, tags in TAGS.items()}}
    files = under("data", images(TAGS)) | {table: data}
    return layout(files, expect, "--labels", table, *args, source="data")


# ---- Pixels -----------------------------------------------------------------


def twelve_bits() -> bytes:
    return tiff(np.rint(picture()[..., 0] * 4095).astype(np.uint16))


@case
def tiff_12_bits_in_16() -> Case:
    """12-bit samples in a 16-bit file are not turned black without a word."""
    return pixel("dim.tif", twelve_bits(), {"refused": "--pixel-range"})


@case
def tiff_12_bits_with_range() -> Case:
    """With their range given, they fill 0..255."""
    return pixel("dim.tif", twelve_bits(), GREY_RGB, "--pixel-range", "0:4095")


@case
def tiff_float_with_range() -> Case:
    """So do floats."""
    return pixel("a.tif", tiff(GREY.astype(np.float32)), GREY_RGB, "--pixel-range", "0:255")


@case
def tiff_infrared_band() -> Case:
    """A fourth band that is not declared to be alpha leaves the colours alone."""
    data = tiff(np.dstack([RGB, np.full_like(GREY, 110)]))
    return pixel("aerial.tif", data, RGB, "--channels", "3")


@case
def tiff_stack() -> Case:
    """A set of TIFFs with several pages is refused by name."""
    pages = [Image.fromarray(255 - GREY), Image.fromarray(GREY // 2)]
    data = encode(GREY, "TIFF", save_all=True, append_images=pages)
    return pixel("stack.tif", data, {"refused": "stack.tif"})


@case
def png_large_text() -> Case:
    """A 1.5 MB compressed comment does not stop the pixels being read."""
    return pixel(
        "a.png", png_with(b"zTXt", b"Comment\0\0" + zlib.compress(b"note " * 300_000)), RGB
    )


@case
def png_bad_ancillary_crc() -> Case:
    """An optional chunk with a wrong CRC is ignored, as libpng and browsers ignore it."""
    data = png_with(b"iCCP", b"icc\0\0" + zlib.compress(srgb_profile()), bad_crc=True)
    return pixel("a.png", data, RGB)


@case
def jxl_class() -> Case:
    """JPEG XL files (here only signatures) are reported as images that cannot be read."""
    files = images({"cat/0.png": "cat", "dog/0.png": "dog"}) | {"cat/0.txt": b"a cat\n"}
    files |= {f"fox/{n}.jxl": b"\xff\x0a" + bytes(30) for n in range(2)}
    return layout(files, {"refused": ".jxl"})


# ---- Archives ---------------------------------------------------------------


def japanese_zip() -> tuple[Files, dict[str, str]]:
    """Two of the three names have 0x5C, a backslash, as their second byte."""
    names = "\u30bd\u30d5\u30a1", "\u30bd\u30c3\u30af\u30b9", "\u673a"
    labels = {f"{c}/{n}.png": c for c in names for n in range(2)}
    return {"set.zip": windows_zip(images(labels), "cp932")}, labels


@case
def zip_shift_jis() -> Case:
    """Names that aren't UTF-8 get a message that names the flag."""
    return layout(japanese_zip()[0], {"refused": "--text-encoding"}, source="set.zip")


@case
def zip_shift_jis_with_encoding() -> Case:
    """With it, three classes stay three."""
    files, labels = japanese_zip()
    return layout(
        files, counts(train=labels.values()), "--text-encoding", "cp932", source="set.zip"
    )


@case
def webdataset_shards() -> Case:
    """A folder of WebDataset tars is one source, labelled by its .cls members."""
    files = {}
    for shard in range(2):
        labels = {f"{3 * shard + n:06d}": str(n % 2) for n in range(3)}
        members = images({f"{key}.jpg": label for key, label in labels.items()})
        members |= {f"{key}.cls": label.encode() for key, label in labels.items()}
        files[f"train-{shard:06d}.tar"] = tar(dict(sorted(members.items())))
    return layout(files, counts(train="010010"), "--field", "label=.cls")


def class_tars() -> Files:
    return {f"{w}.tar": tar(images({f"{w}_{n}.JPEG": w for n in (18, 36)})) for w in WNIDS}


@case
def imagenet_train_tar() -> Case:
    """Each inner tar is a class."""
    name = "ILSVRC2012_img_train.tar"
    return layout({name: tar(class_tars())}, counts(train=WNIDS * 2), source=name)


@case
def imagenet_half_unpacked() -> Case:
    """A train folder of class tars beside a val folder is opened."""
    files = under("train", class_tars()) | images({f"val/{n}.JPEG": "" for n in range(4)})
    return layout(files, counts(train=WNIDS * 2, validation=[""] * 4))


# ---- Tables -----------------------------------------------------------------


def findings() -> bytes:
    return lines("Image Index,Finding Labels", *(f"{p},{'|'.join(t)}" for p, t in TAGS.items()))


@case
def csv_multi_label_cells() -> Case:
    """Cells like a|b don't become a class for each spelling without a word."""
    return tagged("labels.csv", findings()) | {"expect": {"says": "so they are tags"}}


@case
def csv_multi_label_cells_as_tags() -> Case:
    """As tags, they give a multi-hot vector."""
    return tagged("labels.csv", findings(), "--kind", "label=tags")


@case
def lst_with_row_numbers() -> Case:
    """The row number that starts each line of an MXNet .lst file is no part of the label."""
    rows = (
        "\t".join([str(n), *(str(int(t in tags)) for t in "abc"), path])
        for n, (path, tags) in enumerate(TAGS.items())
    )
    return tagged("train.lst", lines(*rows))


@case
def list_with_spaces_in_names() -> Case:
    """In a `path label` list, the label is the last word and the path is all the rest."""
    labels = {"a.jpg": "0", "a (1).jpg": "0", "b.jpg": "1", "my dog 2.jpg": "1", "c.jpg": "1"}
    files = under("data", images(labels))
    files["train.txt"] = lines(*map(" ".join, labels.items()))
    return layout(files, counts(train=labels.values()), "--labels", "train.txt", source="data")


@case
def csv_with_a_large_cell() -> Case:
    """A 200 KB cell, such as a run-length mask, in a column that isn't used."""
    labels = {f"{n}.png": ("cat", "dog")[n % 2] for n in range(4)}
    rows = (f'{p},{c},"{"1 2; " * (40_000 if p == "2.png" else 3)}"' for p, c in labels.items())
    files = under("data", images(labels)) | {"labels.csv": lines("file,label,rle", *rows)}
    return layout(files, counts(train=labels.values()), "--labels", "labels.csv", source="data")


@case
def csv_in_cp1251() -> Case:
    """A table as Russian Excel saves it."""
    names = "\u043a\u043e\u0448\u043a\u0430", "\u0441\u043e\u0431\u0430\u043a\u0430"
    labels = {f"{n:03d}.png": names[n % 2] for n in range(6)}
    table = lines("filename;label", *map(";".join, labels.items()), end="\r\n")
    files = under("data", images(labels)) | {"labels.csv": table.decode().encode("cp1251")}
    args = "--labels", "labels.csv", "--text-encoding", "cp1251"
    return layout(files, counts(train=labels.values()), *args, source="data")


@case
def roboflow_classes_csv() -> Case:
    """A table in each split's folder: every --labels counts."""
    files, vectors, args = {}, {}, []
    for split in ("train", "valid", "test"):
        rows = {f"p{n}_jpg.rf.{split}.jpg": row for n, row in enumerate([[1, 0], [0, 1], [1, 1]])}
        table = (f"{name}, {a}, {b}" for name, (a, b) in rows.items())
        files |= under(split, images(dict.fromkeys(rows, "")))
        files[f"{split}/_classes.csv"] = lines("filename, crack, rust", *table)
        vectors |= rows
        args += ["--labels", f"{split}/_classes.csv"]
    return layout(files, {"vectors": vectors}, *args)


# ---- Famous datasets, as they are downloaded --------------------------------


def celeba_files() -> tuple[Files, dict[str, list[int]]]:
    rows = {f"{n:06d}.jpg": [1 if n >> b & 1 else -1 for b in range(3)] for n in range(1, 7)}
    table = (name + "".join(f" {v:2d}" for v in row) for name, row in rows.items())
    files = under("img_align_celeba", images({name: str(row[1]) for name, row in rows.items()}))
    files["list_attr_celeba.txt"] = lines("6", "5_o_Clock_Shadow Male Young ", *table, end="\r\n")
    files["list_eval_partition.txt"] = lines(*map(" ".join, zip(rows, "000122", strict=True)))
    return files, rows


@case
def celeba_attributes() -> Case:
    """The count on line 1 is no row, though it is also the last image's name (202599.jpg)."""
    files, rows = celeba_files()
    return layout(files, {"vectors": rows}, "--labels", "list_attr_celeba.txt")


@case
def celeba_one_attribute_and_partition() -> Case:
    """The partition's 0, 1 and 2 are train, validation and test. Male is -1 or 1: two classes."""
    expect = counts(train=["-1", "1", "1"], validation=["-1"], test=["-1", "1"])
    args = "--labels", "list_attr_celeba.txt", "--label-column", "Male"
    return layout(celeba_files()[0], expect, *args, "--splits", "list_eval_partition.txt")


@case
def tiny_imagenet() -> Case:
    """A table for val alone leaves train its class folders."""
    val = {f"val_{n}.JPEG": w for n, w in enumerate(VAL)}
    files = images({f"train/{w}/images/{w}_{n}.JPEG": w for w in WNIDS for n in range(2)})
    files |= under("val/images", images(val)) | images({"test/images/test_0.JPEG": ""})
    rows = (f"{name}\t{w}\t{n}\t3\t{10 + n}\t12" for n, (name, w) in enumerate(val.items()))
    files["val/val_annotations.txt"] = lines(*rows)
    expect = counts(train=WNIDS * 2, validation=val.values(), test=[""])
    return layout(files, expect, "--labels", "val/val_annotations.txt", "--label-column", "2")


def places365() -> dict[str, str]:
    scenes = ["a/airfield", "a/alley", "b/bakery/shop", "b/beach"]
    return {f"data_256/{scene}/{n:08d}.jpg": scene for scene in scenes for n in (1, 2)}


@case
def places365_letters() -> Case:
    """The initial letters don't become the classes without a word about the folders below."""
    return layout(images(places365()), {"refused": "--images"})


@case
def places365_with_a_pattern() -> Case:
    """{label} may span folders."""
    expect = counts(train=places365().values())
    return layout(images(places365()), expect, "--images", "data_256/{label}/*.jpg")


@case
def mvtec_root() -> Case:
    """Test images and masks don't end up in train without a word."""
    paths = ["train/good/000.png", "train/good/001.png", "test/good/000.png", "test/bent/000.png"]
    labels = {f"{thing}/{path}": thing for thing in ("bottle", "cable") for path in paths}
    labels |= {f"{thing}/ground_truth/bent/000_mask.png": "mask" for thing in ("bottle", "cable")}
    return layout(images(labels), {"refused": "--images"})


def pets_files() -> tuple[Files, dict[str, str]]:
    breeds = {"Abyssinian": "1 1 1", "american_bulldog": "2 2 1", "beagle": "5 2 4"}
    rows = {f"{breed}_{n}": ids for breed, ids in breeds.items() for n in (1, 10)}
    labels = {f"images/{name}.jpg": ids[0] for name, ids in rows.items()}
    files = images(labels | {f"annotations/trimaps/{name}.png": "mask" for name in rows})
    # The first line heads the table. The fourth happens to have as many words as a row.
    comments = ["#Image CLASS-ID SPECIES BREED ID", "#ID: 1:37 Class ids", "#SPECIES: 1:Cat 2:Dog"]
    comments += ["#BREED ID: 1-25:Cat 1:12:Dog", "#cats have a capital letter", "#dogs have none"]
    files["annotations/list.txt"] = lines(*comments, *map(" ".join, rows.items()))
    return files, labels


@case
def oxford_pets_root() -> Case:
    """Photos and their masks don't become two classes without a word."""
    return layout(pets_files()[0], {"refused": "--field"})


@case
def oxford_pets_list() -> Case:
    """A comment is not the header, and the class id is not dropped: ask for --label-column."""
    expect = {"refused": "--label-column"}
    return layout(pets_files()[0], expect, "--labels", "annotations/list.txt", source="images")


@case
def food101_splits() -> Case:
    """Two lists of names give the splits, and the folders still give the classes."""
    dishes = ["apple_pie", "baklava"]
    files = images({f"images/{d}/{1000 + n}.jpg": d for d in dishes for n in range(3)})
    files["meta/train.txt"] = lines(*(f"{d}/{n}" for d in dishes for n in (1000, 1001)))
    files["meta/test.txt"] = lines(*(f"{d}/1002" for d in dishes))
    args = "--splits", "train=meta/train.txt", "--splits", "test=meta/test.txt"
    return layout(files, counts(train=dishes * 2, test=dishes), *args)


@case
def dogs_vs_cats_names() -> Case:
    """The class is part of the name, and the first pattern that matches counts."""
    labels = {f"train/{c}.{n}.jpg": c for c in ("cat", "dog") for n in range(3)}
    args = "--images", "{split}/{label}.*.jpg", "--images", "{split}/*.jpg"
    return layout(
        images(labels | {"test1/1.jpg": ""}), counts(train=labels.values(), test=[""]), *args
    )


# ---- Writing ----------------------------------------------------------------


def generate(root: Path, cases: Iterable[Callable[[], Case]] = CASES) -> list[Case]:
    """Write every case and cases.json under root, and return the cases."""
    listed = []
    for build in cases:
        name, made = build.__name__, build()
        base = Path(made["family"], name)
        for path, data in made["files"].items():
            (root / base / path).parent.mkdir(parents=True, exist_ok=True)
            (root / base / path).write_bytes(data)
        expect = made["expect"]
        if isinstance(expect, np.ndarray):
            (root / "reference").mkdir(exist_ok=True)
            np.save(root / "reference" / f"{name}.npy", expect)
            expect = {"reference": f"reference/{name}.npy", "tolerance": 1.0}
        parts = [argument.rpartition("=") for argument in made["args"]]
        args = [a + b + ((base / c).as_posix() if c in made["files"] else c) for a, b, c in parts]
        listed.append(
            {
                "name": name,
                "family": made["family"],
                "source": (base / made["source"]).as_posix(),
                "args": args,
                "expect": expect,
                "right": build.__doc__,
            }
        )
    (root / "cases.json").write_text(json.dumps(listed, indent=1) + "\n", "utf-8")
    return listed
