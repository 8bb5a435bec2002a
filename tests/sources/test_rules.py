"""With no flag, a source is read in its one sensible way, or the run stops before any work.

Every flag that a message offers is tried on the source that caused the message.
"""

import io
import json
import re
import tarfile
import warnings

import numpy as np
import pytest

import gandata
from gandata import DatasetError
from tests.support import awkward
from tests.support.awkward import tar
from tests.support.helpers import (
    cli,
    convert,
    encoded,
    examples,
    named,
    noise,
    offered,
    opened,
    picture,
    pictures,
    write,
)
from tests.support.real_fields import npz

IDS = np.uint8([[0, 7], [26, 0]]).repeat(4, 0).repeat(4, 1)
MASK = encoded(IDS)
PETS = pictures("cat/", 4) | pictures("dog/", 4)
FLAT = pictures("", 4)
RAW = b"MM\0*" + bytes(200)
CLUSTER = ["--runner=BundleBasedDirectRunner"]


def each(form, content, count=4):
    return {form.format(n): content for n in range(count)}


def table(header, *cells, form="{}.png", start=0):
    rows = (f"{form.format(n)},{cell}" for n, cell in enumerate(cells, start))
    return "\n".join([header, *rows])


def previewed(*flags):
    """The splits and the fields in one line, and what was decided."""
    result = cli("convert", "in", "out", "--dry-run", *flags)
    assert not result.stderr and "problem" not in result.stdout, result.output
    rows = re.findall(r"(?m)^  (\w+) +(.*)", result.stdout.partition("For example")[0])
    reading = [
        text if name == "splits" else f"{name} {text}"
        for name, text in rows
        if name not in ("image", "passed", "decided")
    ]
    return "; ".join(reading), [text for name, text in rows if name == "decided"]


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    return lambda files: write(tmp_path / "in", files)


CAT_AND_DOG = "label class, 2: cat, dog"
# The files; how they are read; and how they are read with each flag that the summary offers.
DECIDED = {
    "splits in file names": (
        pictures("train_", 3) | pictures("test_", 2),
        ["train 3, test 2", "train 5"],
    ),
    "splits in file names, within classes": (
        named("cat/0_train.png", "cat/1_val.png", "dog/2_train.png"),
        [f"train 2, validation 1; {CAT_AND_DOG}", f"train 3; {CAT_AND_DOG}"],
    ),
    "captions": (FLAT | each("{}.txt", "a red kite"), ["train 4; caption text", "train 4"]),
    "some captions": (FLAT | each("{}.caption", "kite", 2), ["train 4; caption text", "train 4"]),
    "class files": (
        {"00000.tar": tar(FLAT | each("{}.cls", b"1"))},
        ["train 4; label class, 2: 0, 1", "train 4"],
    ),
    "a downloader's folders": (
        named("00000/000000001.jpg", "00001/000010001.jpg"),
        ["train 2", "train 2; label class, 2: 00000, 00001"],
    ),
    "parts": (
        named("part1/a.png", "part2/b.png"),
        ["train 2", "train 2; label class, 2: part1, part2"],
    ),
    "a project's docs": (
        pictures("package/data/", 6) | named("docs/overview.png") | {"README.md": "Hello"},
        ["train 6", "train 7; label class, 2: docs, package"],
    ),
    "subfolders": (
        named("cat/x/1.png", "cat/y/2.png", "dog/3.png"),
        [f"train 3; {CAT_AND_DOG}", "train 3; label class, 3: cat/x, cat/y, dog"],
    ),
    "a folder of masks": (
        pictures("images/", 4) | each("masks/{}.png", MASK),
        ["train 4; segmentation mask", "train 8; label class, 2: images, masks"],
    ),
    "masks with no word for them": (
        pictures("x/", 4) | each("y/{}.png", MASK),
        ["train 4; segmentation mask", "train 8; label class, 2: x, y"],
    ),
    "masks within splits": (
        named("train/img/1.png", "val/img/2.png") | {"train/gt/1.png": MASK, "val/gt/2.png": MASK},
        [
            "train 1, validation 1; segmentation mask",
            "train 2, validation 2; label class, 2: gt, img",
        ],
    ),
    "masks beside": (FLAT | each("{}.mask.png", MASK), ["train 4; segmentation mask", "train 8"]),
    "masks beside, within classes": (
        PETS | each("cat/{}_mask.png", MASK) | each("dog/{}_mask.png", MASK),
        [f"train 8; {CAT_AND_DOG}; segmentation mask", f"train 16; {CAT_AND_DOG}"],
    ),
    "masks of another extension": (
        each("{}.jpg", picture("a")) | each("{}.png", MASK),
        ["train 4; segmentation mask", "train 8"],
    ),
    "a preview beside archives": (
        {"00000.tar": tar(FLAT), "00001.tar": tar(FLAT)} | named("preview.png"),
        ["train 8"],
    ),
    "an archive beside classes": (
        PETS | {"fox.tgz": awkward.tarred(pictures("f", 3))},
        ["train 11; label class, 3: cat, dog, fox"],
    ),
    "a table's stray column": (
        PETS | {"metadata.csv": table("file_name,photographer", *"abab", form="cat/{}.png")},
        [f"train 8; {CAT_AND_DOG}"],
    ),
    "a row counter": (FLAT | {"metadata.csv": table("file,no", 0, 1, 2, 3)}, ["train 4"]),
    "addresses": (
        FLAT | {"metadata.csv": table("file,origin", *(f"https://a.org/{c}" for c in "abcd"))},
        ["train 4"],
    ),
    "lists in cells": (
        FLAT | {"metadata.csv": table("file,label", "a|b", "a", "b", "b|a")},
        ["train 4; label tags, 2: a, b", "train 4", "train 4; label class, 4: a, a|b, b, b|a"],
    ),
    "an unknown folder beside splits, with a table": (
        named("train/0.png", "train/1.png", "val/2.png", "private/3.png")
        | {"metadata.csv": table("file,label", "cat", "dog", "cat", "dog")},
        [f"train 2, validation 1, private 1; {CAT_AND_DOG}", "train 2, validation 1, private 1"],
    ),
}


@pytest.mark.parametrize("name", DECIDED)
def test_what_is_decided_is_said_and_can_be_undone(source, name):
    files, readings = DECIDED[name]
    source(files)
    reading, decisions = previewed()
    others = [previewed(*flags)[0] for text in decisions for flags in offered(text)]
    assert decisions and [reading, *others] == readings


# The files; what the error says; and how they are read with each set of flags that it offers.
REFUSED = {
    "test beside classes": (
        PETS | pictures("test/", 2),
        "named like splits",
        [f"train 8, test 2; {CAT_AND_DOG}", "train 10; label class, 3: cat, dog, test"],
    ),
    "an unknown folder beside splits": (
        named("train/cat/1.png", "train/dog/1.png", "test/dog/2.png", "samples/3.png"),
        r"\(samples\)",
        [f"train 2, test 1; {CAT_AND_DOG}", "train 4; label class, 3: samples, test, train"],
    ),
    "splits below other folders": (
        named(*(f"{c}/{f}/1.png" for c in ("cat", "dog") for f in ("train/a", "test/b", "gt/b"))),
        "cat/test/b",
        [f"train 2, test 2; {CAT_AND_DOG}", f"train 6; {CAT_AND_DOG}"],
    ),
    "initial letters": (
        named("a/ant/1.png", "a/ape/2.png", "b/bee/3.png"),
        "could be a or the folder within it",
        ["train 3; label class, 3: a/ant, a/ape, b/bee", "train 3; label class, 2: a, b"],
    ),
    "pairs": (
        pictures("HR/", 3) | pictures("LR/", 3),
        "pairs or separate",
        ["train 3; target image", "train 6; label class, 2: HR, LR"],
    ),
    "a sample's pictures": (
        named("0.rgb.png", "0.depth.png", "1.rgb.png", "1.depth.png"),
        "0.depth.png",
        ["train 2; depth image", "train 4"],
    ),
    "masks for some": (
        pictures("images/", 4) | each("SegmentationClass/{}.png", MASK, 2),
        "not just one for each",
        [
            "train 4; segmentation mask",
            "train 4",
            "train 6; label class, 2: SegmentationClass, images",
        ],
    ),
    "a folder for each example": (
        each("p{}/image.png", picture("a"), 2) | each("p{}/mask.png", MASK, 2),
        "has masks",
        ["train 2; segmentation mask", "train 2", "train 4; label class, 2: p0, p1"],
    ),
    "classes that differ in case": (
        named("train/Cat/1.png", "test/cat/1.png", "train/cat/2.png"),
        "'Cat' and 'cat'",
        ["train 2, test 1; label class, 2: Cat, cat"],
    ),
    "labels that differ in case": (
        FLAT | {"metadata.csv": table("file,label", "cat", "Cat", "dog", "dog")},
        "'Cat' and 'cat'",
        ["train 4; label class, 3: Cat, cat, dog"],
    ),
    "ids or decimals": (
        FLAT | {"metadata.csv": table("file,label", '"1,2"', 1, 2, '"0,1"')},
        "decimal comma",
        ["train 4; label tags, 3: 0, 1, 2", "train 4; label number, a vector of 1: label"],
    ),
    "a table that matches nothing": (
        PETS | {"metadata.csv": table("file_name,label", *"ab", form="img_{}.png")},
        "metadata.csv names none",
        ["train 8"],
    ),
    "an array that may be the labels": (
        {"a.npz": npz(x=noise(2, 8, 8), digits=np.array([0, 1]))},
        "digits",
        ["train 2; label class, 2: 0, 1", "train 2"],
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_two_readings_stop_the_run_and_each_flag_works(source, name):
    files, words, readings = REFUSED[name]
    source(files)
    error = cli("convert", "in", "out", "--dry-run", status=1).stderr.partition("Error:")[2]
    assert re.search(words, error), error
    assert [previewed(*flags)[0] for flags in offered(error)] == readings


ORDINARY = {
    "a class named train": (
        pictures("bus/", 4) | pictures("car/", 4) | pictures("train/train_", 4),
        "train 12; label class, 3: bus, car, train",
    ),
    "valid and invalid": (
        named("valid/1.png", "invalid/1.png"),
        "train 2; label class, 2: invalid, valid",
    ),
    "numbered files in classes": (PETS, f"train 8; {CAT_AND_DOG}"),
    "photos of face masks": (
        pictures("with_mask/", 4) | pictures("without_mask/", 4),
        "train 8; label class, 2: with_mask, without_mask",
    ),
    "drawings": (
        each("circle/{}.png", MASK) | each("label/{}.png", MASK),
        "train 8; label class, 2: circle, label",
    ),
    "only masks": (each("masks/{}.png", MASK), "train 4"),
    "a class of documents": (
        pictures("docs/", 4) | pictures("photos/a", 4) | {"README": "Hello"},
        "train 8; label class, 2: docs, photos",
    ),
    "only a test split in each class": (
        named("cat/test/1.png", "dog/test/1.png"),
        f"test 2; {CAT_AND_DOG}",
    ),
    "YOLO's boxes": (FLAT | each("{}.txt", "0 0.5 0.5 0.2 0.2\n"), "train 4"),
    "an unpacked archive": (PETS | {"pets.zip": awkward.zipped(PETS)}, f"train 8; {CAT_AND_DOG}"),
    "an archive of notes": (FLAT | {"notes.tgz": awkward.tarred({"a.md": b"Hi"})}, "train 4"),
    "an array beside archives": (
        {"00000.tar": tar(FLAT), "mean.npz": npz(m=np.ones(3))},
        "train 4",
    ),
    "raw files beside their twins, and a logo": (
        FLAT | each("{}.nef", RAW) | {"logo.svg": "<svg/>", "favicon.ico": "?"},
        "train 4",
    ),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_sources_are_read_without_a_word(source, name):
    files, reading = ORDINARY[name]
    source(files)
    assert previewed() == (reading, [])


@pytest.mark.parametrize(
    ("name", "head"), [("0.jxl", b"\xff\x0a"), ("0.NEF", RAW), ("IM1", bytes(128) + b"DICM")]
)
def test_an_unreadable_image_stops_the_run_unless_it_is_skipped(pets, out, name, head):
    write(pets, {f"wolf/{name}": head})
    for options in ({}, {"images": "{label}/*"}):
        with pytest.raises(DatasetError, match=f"wolf/{name} .*not supported(?s:.*)'skip'"):
            convert(pets, out, **options)
    assert not opened(pets, images="{label}/*.png").rejects
    assert convert(pets, out, on_error="skip").splits == {"train": 12}
    assert name in (out / "skipped.jsonl").read_text()


def test_tables_that_are_named_for_splits_give_them(source):
    source(
        FLAT
        | {
            "../train.csv": table("file,label", *"ab"),
            "../val.csv": table("file,label", *"ba", start=2),
        }
    )
    reading, _ = previewed("--labels", "train.csv", "--labels", "val.csv")
    assert reading == "train 2, validation 2; label class, 2: a, b"


def test_two_members_of_one_name_are_never_merged(tmp_path):
    def tarred(*contents):
        with tarfile.open(path := tmp_path / "a.tgz", "w:gz") as archive:
            for data in contents:
                (entry := tarfile.TarInfo("7.png")).size = len(data)
                archive.addfile(entry, io.BytesIO(data))
        return path

    assert len(opened(tarred(picture("a"), picture("a"))).examples) == 1
    write(tmp_path, {"a.zip": awkward.zipped(named("x/7.png", "x\\7.png"))})
    for archive in (tarred(picture("a"), picture("b")), tmp_path / "a.zip"):
        with pytest.raises(DatasetError, match="two different members named .*7.png"):
            opened(archive)


def test_the_workers_decide_what_the_launcher_does(tmp_path):
    def shard(n):
        files = named(f"{n}.png") | {f"{n}.cls": b"%d" % n, f"{n}_mask.png": MASK}
        files[f"{n}.json"] = json.dumps({"score": n / 2}).encode()
        return tar(files | ({f"{n}.txt": b"a red kite"} if n else {}))

    source = write(tmp_path / "in", {f"0000{n}.tar": shard(n) for n in range(3)})
    options = {"fields": {"score": ".json:score"}}
    with warnings.catch_warnings(action="error", category=gandata.DataWarning):
        local = convert(source, tmp_path / "local", **options)
    assert convert(source, tmp_path / "far", beam_options=CLUSTER, **options) == local
    found = [e for _, e in sorted(examples(tmp_path / "far").items())]
    assert [(e["label"], e["caption"], e["score"]) for e in found] == [
        (0, "", 0),
        (1, "a red kite", 0.5),
        (2, "a red kite", 1),
    ]
    np.testing.assert_array_equal(found[0]["segmentation"][..., 0], IDS)
