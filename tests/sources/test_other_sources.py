"""Arrays, and other tools' formats, each written by the library that usually writes it."""

import io
import json
import pickle
import sys
import tarfile

import lmdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import tensorflow as tf

import gandata
from gandata import DatasetError
from tests.support import awkward
from tests.support.helpers import (
    class_names,
    cli,
    contents,
    convert,
    encoded,
    examples,
    flip_byte,
    noise,
    rows,
    write,
)

RGB, GREY, LABELS = noise(6, 8, 8, 3), noise(6, 8, 8, 1), [2, 0, 1, 1, 0, 2]
PLANES = RGB.transpose(0, 3, 1, 2)


def check(path, split="train", images=RGB, labels=LABELS):
    np.testing.assert_array_equal(rows(path, split)[0], images)
    assert rows(path, split)[1] == labels


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (RGB, RGB),
        (list(RGB), RGB),
        (RGB.astype(np.int64), RGB),
        (RGB.astype(np.float32), RGB),
        (RGB / 255, RGB),
        ((RGB / 255).astype(np.float16), RGB),
        (RGB.astype(np.float32) / 127.5 - 1, RGB),
        (PLANES.copy(), RGB),
        (GREY[..., 0], GREY),
        (GREY.reshape(6, 64), GREY),
        (GREY > 127, (GREY > 127) * 255),
    ],
)
def test_forms_of_images(out, given, expected):
    convert((given, LABELS), out)
    check(out, images=expected)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(LABELS)[:, None],
        np.eye(3)[LABELS],
        np.array(LABELS, float),
        np.array(["a", "b", "c"])[LABELS],
        pd.Series(LABELS),
    ],
)
def test_forms_of_labels(out, labels):
    assert len(convert((RGB, labels), out).classes) == 3
    check(out)


def test_splits_vectors_and_missing_labels(tmp_path):
    convert({"train": (RGB, LABELS), "wild": RGB[:2]}, tmp_path / "a")
    check(tmp_path / "a", "wild", RGB[:2], [-1, -1])
    vectors = np.arange(12).reshape(6, 2) / 4
    assert convert((RGB, vectors), tmp_path / "b").classes == ()
    check(tmp_path / "b", labels=vectors.tolist())


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ((RGB - 120.0) / 60, "Undo any normalisation"),
        (RGB / 255 - 0.5, "Undo any normalisation"),
        ({"train": RGB / 255, "test": RGB * 1.0}, "different scales: 0..1 and 0..255"),
        ([RGB, LABELS], "pass a tuple"),
        (RGB * np.nan, "Undo any normalisation"),
        (RGB.astype(int) * 257, "from 0 to 65535"),
        (RGB.reshape(6, -1), r"x\.reshape\(-1, 3, 8, 8\)"),
        (RGB[0], r"x\[None\]"),
        (RGB[..., :2], "1, 3 or 4 channels"),
        (RGB[:0], "empty"),
        ((RGB, LABELS[:5]), r"6 images, and labels of shape \(5,\)"),
        ((RGB, [-5] * 6), "count from 0"),
        ((RGB, [10**12] * 6), "too large for a class id"),
        ({"train": RGB, "test": GREY}, "channels="),
    ],
)
def test_arrays_are_refused_with_the_fix(out, source, words):
    with pytest.raises(DatasetError, match=words):
        convert(source, out)


@pytest.mark.parametrize("source", [((RGB, LABELS), (RGB, LABELS)), {"../x": RGB}, None])
def test_other_objects_are_bad_arguments(out, source):
    with pytest.raises(ValueError, match="must be|can't name a split"):
        convert(source, out)


@pytest.mark.parametrize(
    "names",
    [
        ("x_train", "y_train"),
        ("train_images", "train_labels"),
        ("arr_0", "arr_1"),
        ("faces", "target"),
        ("trainX", "trainY"),
    ],
)
def test_npz_and_folders_of_npy(tmp_path, names):
    arrays = dict(zip(names, (RGB, LABELS), strict=True))
    np.savez_compressed(tmp_path / "set.npz", **arrays, class_names=["a"])
    (tmp_path / "folder").mkdir()
    for name, array in arrays.items():
        np.save(tmp_path / "folder" / name, array)
    assert convert(tmp_path / "set.npz", tmp_path / "a") == convert(
        tmp_path / "folder", tmp_path / "b"
    )
    check(tmp_path / "a")


def test_keras_npz_and_large_arrays(tmp_path):
    large = noise(400, 32, 32, 3)
    np.savez(
        tmp_path / "set.npz", x_train=large, y_train=np.arange(400), x_test=large[:6], y_test=LABELS
    )
    convert(tmp_path / "set.npz", tmp_path / "a")
    check(tmp_path / "a", "train", large, list(range(400)))
    check(tmp_path / "a", "test", large[:6])
    np.save(tmp_path / "x.npy", np.asfortranarray(large))
    np.save(tmp_path / "y.npy", np.arange(400))
    cli("convert", tmp_path / "x.npy", tmp_path / "b", "--labels", tmp_path / "y.npy")
    check(tmp_path / "b", "train", large, list(range(400)))


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_format_that_seeks_can_lie_in_a_tar(tmp_path, out, mode):
    np.savez(tmp_path / "set.npz", x=RGB, y=LABELS)
    with tarfile.open(tmp_path / "a.tar", mode) as tar:
        tar.add(tmp_path / "set.npz", "set.npz")
    convert(tmp_path / "a.tar", out)
    check(out)


def test_bad_npy_files(tmp_path, out):
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    with pytest.raises(DatasetError, match="never unpickled"):
        convert(tmp_path / "objects.npy", out)
    with open(tmp_path / "vast.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "|u1", "fortran_order": False, "shape": (10**9, 99, 99)}
        )
    with pytest.raises(DatasetError, match="vast.npy is cut off"):
        convert(tmp_path / "vast.npy", out)


def parquet(columns, **features):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(
        pa.table(columns).replace_schema_metadata(metadata),
        buffer := io.BytesIO(),
        row_group_size=2,
    )
    return buffer.getvalue()


@pytest.mark.parametrize(
    "pattern", ["data/{0}-0000{1}-of-00002-5f3a.parquet", "default/{0}/000{1}.parquet"]
)
@pytest.mark.parametrize("wrap", [lambda data: {"bytes": data, "path": "x.png"}, bytes])
def test_hugging_face_parquet(tmp_path, out, pattern, wrap):
    def shard(part, labels):
        columns = {"img": [wrap(encoded(image)) for image in RGB[part]], "label": labels[part]}
        return parquet(columns, label={"names": ["z", "y", "x"], "_type": "ClassLabel"})

    files = {
        pattern.format("train", 0): shard(slice(0, 4), LABELS),
        pattern.format("train", 1): shard(slice(4, 6), LABELS),
        pattern.format("test", 0): shard(slice(0, 3), [-1] * 6),
        pattern.format("test", 1): shard(slice(3, 6), [-1] * 6),
        "README.md": "about",
    }
    assert convert(write(tmp_path / "in", files), out).classes == ("z", "y", "x")
    check(out)
    check(out, "test", labels=[-1] * 6)


def test_parquet_label_columns(tmp_path, out):
    columns = {"image": [encoded(image) for image in RGB], "a": LABELS, "b": [0] * 6}
    write(tmp_path, {"x.parquet": parquet(columns, a={"names": list("pqr")}, b={"names": ["s"]})})
    with pytest.raises(DatasetError, match=r"\(a, b\).*label_column="):
        convert(tmp_path / "x.parquet", out)
    convert(tmp_path / "x.parquet", out, label_column="a")
    check(out)


def test_parquet_files_must_be_complete_and_agree(tmp_path, out):
    def shard(*classes):
        return parquet({"image": [encoded(RGB[0])], "label": [0]}, label={"names": classes})

    with pytest.raises(DatasetError, match="1 of the 2 train files"):
        convert(write(tmp_path / "cut", {"train-00000-of-00002.parquet": shard("a")}), out)
    write(tmp_path / "in", {"train.parquet": shard("a", "b"), "eval.parquet": shard("b", "a")})
    with pytest.raises(DatasetError, match="different classes"):
        convert(tmp_path / "in", out)
    write(tmp_path / "in", {"eval.parquet": shard("a", "b")})
    assert convert(tmp_path / "in", out).splits == {"train": 1, "eval": 1}


def test_bare_pixel_tables(tmp_path, out):
    digits = np.pad(noise(2, 26, 26), [(0, 0), (1, 1), (1, 1)])
    np.savetxt(tmp_path / "last.csv", np.c_[digits.reshape(2, -1), [3, 4]], "%d", ",")
    with pytest.raises(DatasetError, match="labels last"):
        convert(tmp_path / "last.csv", out)
    table = np.c_[[1, 26], digits.transpose(0, 2, 1).reshape(2, -1)]
    np.savetxt(tmp_path / "emnist-letters-train.csv", table, "%d", ",")
    assert convert(tmp_path / "emnist-letters-train.csv", out).classes[25] == "z"
    check(out, images=digits[..., None], labels=[0, 25])


def test_svhn(tmp_path, out, monkeypatch):
    images = noise(3, 32, 32, 3)
    for split in ("train", "extra"):
        scipy.io.savemat(
            buffer := io.BytesIO(), {"X": images.transpose(1, 2, 3, 0), "y": [[10], [1], [9]]}
        )
        write(tmp_path / "in", {f"{split}_32x32.mat": buffer.getvalue()})
    convert(tmp_path / "in", out)
    check(out, "extra", images, [0, 1, 9])
    monkeypatch.setitem(sys.modules, "scipy.io", None)
    with pytest.raises(DatasetError, match="'svhn' extra"):
        convert(tmp_path / "in", out)


@pytest.mark.parametrize("ending", ["", ".npz"])
def test_downsampled_imagenet(tmp_path, out, ending):
    for name, part in {
        "train_data_batch_2": slice(0, 3),
        "train_data_batch_10": slice(3, 6),
        "val_data": slice(0, 6),
    }.items():
        batch = {"data": PLANES[part].reshape(-1, 192), "labels": [n + 1 for n in LABELS[part]]}
        np.savez(buffer := io.BytesIO(), **batch)
        write(
            tmp_path / "in", {name + ending: buffer.getvalue() if ending else pickle.dumps(batch)}
        )
    assert len(convert(tmp_path / "in", out).classes) == 1000
    check(out)
    check(out, "validation")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sep": ";", "encoding": "utf-16"},
        {"index": True, "lineterminator": "\r\n"},
        {"header": False},
        {"quoting": 1},
    ],
)
def test_kaggles_mnist_csv(tmp_path, out, options):
    digits = noise(6, 28, 28, 1)
    frame = pd.DataFrame(digits.reshape(6, -1)).add_prefix("pixel")
    (tmp_path / "in").mkdir()
    frame.to_csv(tmp_path / "in/test.csv", **{"index": False} | options)
    frame.insert(0, "label", LABELS)
    frame.to_csv(tmp_path / "in/train.csv", **{"index": False} | options)
    convert(write(tmp_path / "in", {"sample_submission.csv": "ImageId,Label\n1,0\n"}), out)
    check(out, "train", digits)
    check(out, "test", digits, [-1] * 6)


def test_a_spreadsheet_error_among_the_pixels_is_not_a_comment(tmp_path, out):
    write(tmp_path, {"a.csv": "label,pixel0,pixel1,pixel2,pixel3\n#N/A,0,0,0,0\n1,0,0,0,0\n"})
    with pytest.raises(DatasetError, match="#N/A"):
        convert(tmp_path / "a.csv", out)


def test_lsun(tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("bedroom_train_lmdb", "bedroom_val_lmdb", "church_outdoor_train_lmdb"):
        with (
            lmdb.open(str(tmp_path / "in" / name)) as store,
            store.begin(write=True) as transaction,
        ):
            transaction.put(b"5f3a", encoded(RGB[0], "WEBP", lossless=True))
    assert convert(tmp_path / "in/bedroom_val_lmdb", tmp_path / "one").classes == ()
    np.testing.assert_array_equal(
        examples(tmp_path / "one", "validation")["validation/5f3a"]["image"], RGB[0]
    )
    write(tmp_path, {"all.zip": awkward.zipped(contents(tmp_path / "in"))})
    convert(tmp_path / "all.zip", tmp_path / "all")
    assert sorted(class_names(tmp_path / "all")["train"].values()) == ["bedroom", "church_outdoor"]
    file = tmp_path / "in/bedroom_val_lmdb/data.mdb"
    file.write_bytes(file.read_bytes()[:-4096])
    with pytest.raises(DatasetError, match="data.mdb is cut off"):
        convert(file.parent, tmp_path / "cut")


def write_records(path, all_features):
    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for features in all_features:
            example = tf.train.Example()
            for name, values in features.items():
                feature = example.features.feature[name]
                (
                    feature.bytes_list if isinstance(values[0], bytes) else feature.int64_list
                ).value.extend(values)
            writer.write(example.SerializeToString())


def test_stylegan2_records(tmp_path, out):
    for level, images in ((2, PLANES[..., ::2, ::2]), (3, PLANES)):
        write_records(
            tmp_path / f"in/set-r0{level}.tfrecords",
            ({"shape": x.shape, "data": [x.tobytes()]} for x in images),
        )
    with open(tmp_path / "in/set-rxx.labels", "wb") as file:
        np.save(file, np.eye(3, dtype=np.float32)[LABELS])
    convert(tmp_path / "in", out)
    check(out)
    flip_byte(tmp_path / "in/set-r03.tfrecords", 100)
    with pytest.raises(DatasetError, match="set-r03.tfrecords.*CRC"):
        convert(tmp_path / "in", out)


def test_imagenet_style_records(tmp_path, out):
    features = [
        {
            "image/encoded": [encoded(x)],
            "image/class/label": [n + 1],
            "image/class/text": [b"kind %d" % n],
        }
        for x, n in zip(RGB, LABELS, strict=True)
    ]
    write_records(tmp_path / "in/validation-00000-of-00002", features[:4])
    with pytest.raises(DatasetError, match="1 of the 2 validation files"):
        convert(tmp_path / "in", out)
    write_records(tmp_path / "in/validation-00001-of-00002", features[4:])
    assert convert(tmp_path / "in", out).classes == ("0", "kind 0", "kind 1", "kind 2")
    check(out, "validation", labels=[n + 1 for n in LABELS])


@pytest.mark.parametrize("encoding", ["raw", "png"])
def test_a_dataset_is_a_source(tmp_path, encoding):
    first = convert(
        {"train": (GREY, list("abcabc")), "test": GREY}, tmp_path / "a", encoding=encoding
    )
    convert(tmp_path / "a", tmp_path / "resharded", shards=3)
    assert list(examples(tmp_path / "resharded")) == list(examples(tmp_path / "a"))
    assert convert(tmp_path / "resharded", tmp_path / "back") == first
    assert convert(tmp_path / "a", tmp_path / "small", size=4).shape == (4, 4, 1)
    assert class_names(tmp_path / "small") == class_names(tmp_path / "a")
    (tmp_path / "a/test.tfrecord-00000-of-00001").unlink()
    with pytest.raises(DatasetError, match="test.tfrecord-00000-of-00001: missing"):
        gandata.convert(tmp_path / "a", tmp_path / "never")
