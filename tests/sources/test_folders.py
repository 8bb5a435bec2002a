"""Folders and archives: what their layout means."""

import gzip
import io
import os
import tarfile
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gandata
from gandata import DatasetError, DataWarning
from gandata._sources.files import names
from tests.support import awkward
from tests.support.awkward import tar
from tests.support.helpers import (
    class_names,
    cli,
    convert,
    examples,
    identities,
    named,
    opened,
    pictures,
    write,
)


def zipped(files, method):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def layout(source):
    read = opened(source)
    classes = (*getattr(read.schema.get("label"), "names", ()), None)
    found = {e.key: (e.split, classes[e.fields.get("label", -1)]) for e in read.examples}
    return found, [reject.key for reject in read.rejects]


@pytest.mark.parametrize(
    "expected",
    [
        {
            "Training/a/1": ("train", "a"),
            "VALID/a/1": ("validation", "a"),
            "test_set/b/1": ("test", "b"),
        },
        {"train2017/1": ("train", None), "val2017/1": ("validation", None)},
        {f"{split}/1": (split, None) for split in ("trainA", "trainB", "testA", "testB")},
        {"train/a/1": ("train", "a"), "train/b/1": ("train", "b"), "test/1": ("test", None)},
        {
            "train/a/1": ("train", "a"),
            "test/unknown/1": ("test", None),
            "val/images/1": ("validation", None),
        },
        {"train_v2/a/1": ("train", "a"), "test_v2/b/1": ("test", "b")},
        {
            "train/a/1": ("train", "a"),
            "holdout/a/1": ("holdout", "a"),
            "test/all/1": ("test", None),
        },
        {
            "cat/train/1": ("train", "cat"),
            "cat/val/1": ("validation", "cat"),
            "dog/train/1": ("train", "dog"),
        },
        {
            "train/Pets/a/1": ("train", "a"),
            "train/Pets/b/1": ("train", "b"),
            "test/Pets/b/1": ("test", "b"),
        },
        {f"{name}/1": ("train", name) for name in ("bullet_train", "test_tube", "cat", "dog")},
        {"test/a/1": ("test", "a"), "test/b/1": ("test", "b")},
        {
            "seg_train/seg_train/a/1": ("train", "a"),
            "seg_test/seg_test/b/1": ("test", "b"),
            "seg_pred/seg_pred/1": ("pred", None),
        },
        {
            "train/train/1": ("train", "train"),
            "train/bus/1": ("train", "bus"),
            "test/train/1": ("test", "train"),
        },
        {
            "bullet_train/1": ("train", "bullet_train"),
            "freight_train/1": ("train", "freight_train"),
        },
        {"00000/img00000000": ("train", None), "00001/img00001000": ("train", None)},
        {"00000/00000": ("train", None), "01000/01000": ("train", None)},
        {"00000/00000_00001": ("train", "00000"), "00001/00000_00001": ("train", "00001")},
    ],
)
@pytest.mark.parametrize("wrapping", ["", "download/v2/"])
def test_layouts(tmp_path, expected, wrapping):
    write(tmp_path, named(*(f"{wrapping}{path}.png" for path in expected)))
    assert layout(tmp_path) == ({f"{path}.png": place for path, place in expected.items()}, [])


def test_an_unlabelled_test_folder_gets_minus_one(tmp_path, out):
    source = write(tmp_path / "in", named("train/a/1.png", "train/b/1.png", "test/1.png"))
    assert (
        "1 image in the source, given label -1"
        in cli("convert", source, out, "--workers", 1).stdout
    )
    assert gandata.Reader(out, "test")[0]["label"] == -1


@pytest.mark.parametrize(
    "paths",
    [
        ("train/a/1", "test/a/1", "samples/1"),
        ("train/a/1", "train/b/1", "samples/1"),
        ("train/a/1", "samples/a/1"),
        ("Training/1", "Val_new/1"),
    ],
)
def test_splits_beside_other_folders_are_ambiguous(tmp_path, paths):
    with pytest.raises(DatasetError, match=r"\((samples|Val_new)\).*labels="):
        layout(write(tmp_path, named(*(f"{path}.png" for path in paths))))


def test_a_loose_image_among_classes_is_named_or_skipped(pets, out):
    write(pets, named("cover.png"))
    with pytest.raises(DatasetError, match="cover.png +beside the class folders"):
        convert(pets, out)
    assert convert(pets, out, on_error="skip").splits == {"train": 12}
    assert "cover.png" in (out / "skipped.jsonl").read_text()


def test_classes_that_train_lacks_are_pointed_out(tmp_path):
    with pytest.warns(DataWarning, match="not in train: cat"):
        layout(write(tmp_path, named("train/cats/1.png", "train/dog/1.png", "test/cat/1.png")))


def test_a_class_folder_is_refused_as_dest(pets):
    before = sorted(pets.rglob("*"))
    assert (
        "holds some of the source's images" in cli("convert", pets, pets / "dog", status=2).stderr
    )
    assert sorted(pets.rglob("*")) == before


def test_a_large_array_beside_images_is_not_preferred_in_silence(pets):
    np.save(pets / "features.npy", np.zeros((12, 4096)))
    with pytest.raises(DatasetError, match="features.npy, 12 images"):
        layout(pets)


def test_class_order():
    assert names.class_order(["10", "-1", "2", "2.5"]) == ("-1", "2", "2.5", "10")
    assert names.class_order(["c10", "c2", "b", "B"]) == ("B", "b", "c2", "c10")


def test_junk_is_ignored_and_other_files_are_counted(pets, out):
    junk = (
        "@eaDir/0.png",
        "cat/@eaDir/1.png/THUMB.png",
        "$RECYCLE.BIN/2.png",
        "cat/desktop.ini",
        "cat/0.png:Zone.Identifier",
    )
    write(pets, named(*junk) | {"README.md": "hi", "cat/0.txt": "BM is no bitmap", "mean.npy": "?"})
    os.mkfifo(pets / "pipe.png")
    summary = cli("convert", pets, out, "--workers", 1).stdout
    assert (
        "train 12" in summary and "2: cat, dog" in summary and "3 other files, such as" in summary
    )


def test_link_loops_and_a_dest_inside_the_source(pets):
    (pets / "cat/up").symlink_to("..")
    (pets / "cat/far").symlink_to("../..")
    (pets / "dog/self").symlink_to("self")
    write(pets.parent, named("sibling/1.png"))
    first = convert(pets, pets / "out")
    assert first.splits == {"train": 12}
    assert convert(pets, pets / "out") == convert(pets, pets / "other") == first


ARCHIVES = {
    **{mode: lambda files, mode=mode: tar(files, mode) for mode in ("w", "w:gz", "w:bz2", "w:xz")},
    **{
        f"zip{method}": lambda files, method=method: zipped(files, method)
        for method in (0, 8, 12, 14)
    },
}


@pytest.mark.parametrize("kind", ARCHIVES)
def test_an_archive_gives_its_folders_shards(tmp_path, kind):
    files = pictures("猫/", 3) | pictures("cafe\u0301 [1]/", 2) | named("猫/no extension")
    write(tmp_path / "folder", files)
    write(tmp_path, {"archive": ARCHIVES[kind]({f"wrap/{k}": v for k, v in files.items()})})
    info = convert(tmp_path / "folder", tmp_path / "a")
    assert convert(tmp_path / "archive", tmp_path / "b") == info
    assert (info.classes, info.splits) == (("caf\u00e9 [1]", "猫"), {"train": 6})


@pytest.mark.parametrize("kind", ARCHIVES)
@given(st.floats(0.02, 0.98))
def test_a_cut_archive_is_refused_by_name(tmp_path, kind, fraction):
    whole = ARCHIVES[kind](pictures("", 9))
    end = len(whole.rstrip(b"\0")) if kind == "w" else len(whole)
    write(tmp_path, {"photos": whole[: int(end * fraction)]})
    with pytest.raises(DatasetError, match="photos"):
        layout(tmp_path / "photos")


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_tar_that_ends_between_members_is_refused(tmp_path, mode):
    cut = tar(pictures("", 4))[:2048]
    write(tmp_path, {"a.tar": cut if mode == "w" else gzip.compress(cut)})
    with pytest.raises(DatasetError, match="ends early"):
        layout(tmp_path / "a.tar")


def test_names_that_are_not_utf8_agree_between_a_folder_a_zip_and_a_tar(tmp_path):
    data = named("x")["x"]
    files = {os.fsdecode(b"caf\xe9/\xff.png"): data, "dog/1.png": data}
    legacy_zip = zipped({"cafQ/Q.png": data, "dog/1.png": data}, 0).replace(
        b"cafQ/Q", b"caf\xe9/\xff"
    )
    write(tmp_path / "folder", files)
    write(tmp_path, {"a.zip": legacy_zip, "a.tar": tar(files)})
    for source in ("folder", "a.zip", "a.tar"):
        convert(tmp_path / source, tmp_path / f"{source}-out")
        assert class_names(tmp_path / f"{source}-out")["train"]["caf\\xe9/\\xff.png"] == "caf\\xe9"


def test_member_names_never_become_paths(tmp_path):
    write(tmp_path / "deep", {"a.tgz": tar(named("../../up.png", "/root.png"), "w:gz")})
    convert(tmp_path / "deep/a.tgz", tmp_path / "deep/out")
    assert examples(tmp_path / "deep/out").keys() == {"up.png", "root.png"}
    assert not list(tmp_path.rglob("*.png"))


def test_links_inside_a_tar(tmp_path):
    links = [
        ("cat/2.png", tarfile.LNKTYPE, "cat/0.png"),
        ("dog", tarfile.SYMTYPE, "cat"),
        ("cat/up", tarfile.SYMTYPE, ".."),
    ]
    write(tmp_path, {"a.tar": tar(pictures("cat/", 2), links=links)})
    assert set(layout(tmp_path / "a.tar")[0]) == {
        f"{kind}/{n}.png" for kind in ("cat", "dog") for n in range(3)
    }


def test_a_damaged_zip_member_is_a_bad_file_and_removing_it_redoes_one_shard(tmp_path, out):
    files = pictures("", 20)
    whole = zipped(files, 0)
    write(tmp_path, {"a.zip": whole.replace(files["0.png"], bytes(len(files["0.png"])))})
    with pytest.raises(DatasetError, match="0.png +damaged in the zip"):
        convert(tmp_path / "a.zip", out, shards=4)
    before = identities(out, "train*")
    del files["0.png"]
    write(tmp_path, {"a.zip": zipped(files, 0)})
    convert(tmp_path / "a.zip", out, shards=4)
    assert len(before.items() - identities(out, "train*").items()) == 1


def test_members_over_the_limit_are_refused_unread(tmp_path, out):
    data = bytearray(awkward.zipped(named("huge.png")))
    at = data.index(b"PK\x01\x02") + 24
    data[at : at + 4] = (2**30 + 1).to_bytes(4, "little")
    entry = tarfile.TarInfo("huge.png")
    entry.size = 2**30 + 1
    write(tmp_path, {"a.zip": bytes(data), "a.tgz": gzip.compress(entry.tobuf() + bytes(1 << 17))})
    for source in ("a.zip", "a.tgz"):
        with pytest.raises(DatasetError, match="huge.png .*over the limit of 1 GiB"):
            convert(tmp_path / source, out)


@given(st.text(st.characters()))
def test_any_name_cleans_to_stable_utf8(name):
    cleaned = names.clean(name)
    assert cleaned.encode().decode() == names.clean(cleaned) == cleaned
