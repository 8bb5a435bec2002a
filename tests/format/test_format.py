"""The format, as other readers and later releases see it."""

import importlib.metadata
import io
import json
import multiprocessing
import pickle
import runpy
import shutil

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import gandata
from gandata import DatasetError
from gandata._format import records
from tests.support.helpers import (
    ROOT,
    cli,
    contents,
    convert,
    encoded,
    flip_byte,
    named,
    noise,
    photo,
    python,
    write,
)

# Importing the package would register TensorFlow's protocol buffers a second time.
INDEXER = importlib.metadata.distribution("tfrecord").locate_file("tfrecord/tools/tfrecord2idx.py")
create_index = runpy.run_path(str(INDEXER))["create_index"]

FROZEN = ROOT / "tests" / "frozen" / "v1"


def frozen_pixels(row, height=4, width=6):
    return (
        ((np.arange(height * width * 3) * 7 + row * 31) % 256)
        .astype(np.uint8)
        .reshape(height, width, 3)
    )


FROZEN_EXAMPLES = {
    "raw": {f"train/{n}": (frozen_pixels(n), n % 2) for n in range(5)},
    "encoded": {f"{n}.png": (frozen_pixels(n, 4 + n), [n, 0.5]) for n in range(3)}
    | {"grey.jpg": (np.full((8, 8, 3), 128), [9, 9])},
    "unlabelled": {f"train/{n}": (frozen_pixels(n)[..., :1], None) for n in range(3)},
}


@pytest.mark.parametrize("name", FROZEN_EXAMPLES)
def test_frozen_version_1_datasets_open_whole(name):
    """Never regenerate these files: they are what released versions wrote."""
    path, expected = FROZEN / name, FROZEN_EXAMPLES[name]
    cli("verify", path)
    assert (
        gandata.info(path).fingerprint
        == json.loads((FROZEN / "fingerprints.json").read_text())[name]
    )
    reader = gandata.Reader(path)
    np.testing.assert_equal({e["key"]: (e["image"], e.get("label")) for e in reader}, expected)
    [batch] = gandata.load_eval(path, "train", batch_size=9, size=(4, 6)).as_numpy_iterator()
    for position, example in enumerate(reader):
        np.testing.assert_equal(
            batch["label"][position] if "label" in batch else None, example.get("label")
        )
        if example["image"].shape[:2] == (4, 6):
            np.testing.assert_array_equal(batch["image"][position], example["image"])


def test_placement_and_bytes_are_frozen(out):
    source = np.stack([frozen_pixels(n) for n in range(5)]), ["cat", "dog"] * 2 + ["cat"]
    convert(source, out, shards=2)
    written = {n: data for n, data in contents(out).items() if not n.endswith((".labels", ".rows"))}
    assert written | {"gandata.json": b""} == contents(FROZEN / "raw") | {"gandata.json": b""}
    assert gandata.info(out) == gandata.info(FROZEN / "raw")


JPEGS = {f"{n}.jpg": encoded(photo(16 + n, 16, n), "JPEG") for n in range(3)}
KINDS = {
    "raw classes": (
        {"train": (noise(5, 4, 4, 3), [" a", "a", "b\nc", "b", "b"]), "testA": noise(2, 4, 4, 3)},
        {"shards": 4},
    ),
    "raw vectors": ((noise(3, 4, 4, 1), np.arange(6).reshape(3, 2) / 2), {}),
    "png with alpha": (noise(3, 4, 4, 4), {"encoding": "png"}),
    "grey jpeg": (photo(16, 16)[None, ..., :1], {"encoding": "jpeg"}),
    "mixed files": (JPEGS | named("a.png") | {"grey.png": encoded(noise(5, 5))}, {}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_tfds_bare_tensorflow_and_the_tfrecord_indexer_agree_with_the_reader(
    tmp_path, out, tfds, kind
):
    source, options = KINDS[kind]
    info = convert(
        write(tmp_path / "in", source) if kind == "mixed files" else source, out, **options
    )
    builder = tfds.builder_from_directory(out)
    if info.classes:
        assert builder.info.features["label"].num_classes == len(info.classes)
    for split, count in info.splits.items():
        expected = {example["key"]: example for example in gandata.Reader(out, split)}
        found = list(builder.as_dataset(split=split).as_numpy_iterator())
        assert len(found) == builder.info.splits[split].num_examples == count
        for example in found:
            right = expected[example["key"].decode()]
            is_jpeg = kind == "grey jpeg" or example["key"].endswith(b".jpg")
            assert np.abs(example["image"] - right["image"].astype(int)).mean() <= 2 * is_jpeg
            np.testing.assert_equal(example.get("label"), right.get("label"))

        shards = sorted(out.glob(f"{split}.tfrecord*"))
        bare = tf.data.TFRecordDataset(list(map(str, shards))).as_numpy_iterator()
        for payload, (key, right) in zip(bare, expected.items(), strict=True):
            features = tf.train.Example.FromString(payload).features.feature
            [image] = features["image"].bytes_list.value
            pixels = (
                np.frombuffer(image, np.uint8)
                if "raw" in kind
                else tf.io.decode_jpeg(image, info.shape[2], dct_method="INTEGER_ACCURATE")
            )
            assert features["key"].bytes_list.value == [key.encode()]
            np.testing.assert_array_equal(np.ravel(pixels), right["image"].ravel())
        for shard in shards:
            create_index(str(shard), str(tmp_path / "theirs"))
            assert (out / f"index/{shard.name}.idx").read_bytes() == (
                tmp_path / "theirs"
            ).read_bytes()


floats = st.lists(st.floats(width=32, allow_nan=False), min_size=1).map(tuple)


@given(st.binary(max_size=300), st.text(), st.none() | st.integers(-1, 2**40) | floats)
def test_examples_agree_with_protobuf_both_ways(image, key, label):
    stored = {"image": image, "key": key.encode()} | ({} if label is None else {"label": label})
    ours = records.encode_example(stored)
    expected = {"image": [image], "key": [key.encode()]}
    if label is not None:
        expected["label"] = [label] if isinstance(label, int) else list(label)
    theirs = tf.train.Example.FromString(ours)
    assert {
        k: list(getattr(v, v.WhichOneof("kind")).value) for k, v in theirs.features.feature.items()
    } == expected
    assert {
        k: list(v) for k, v in records.decode_example(theirs.SerializeToString()).items()
    } == expected


@given(st.binary(max_size=40))
def test_any_bytes_parse_or_raise_a_record_error(data):
    try:
        assert isinstance(records.decode_example(bytes([10, len(data)]) + data), dict)
    except records.RecordError as error:
        assert "not a tf.train.Example" in str(error)


@given(st.lists(st.binary(), min_size=1), st.integers(0, 10**6))
def test_any_flipped_bit_in_a_record_file_is_caught(payloads, bit):
    data = bytearray(b"".join(map(records.frame, payloads)))
    assert list(records.payloads(io.BytesIO(data), len(data))) == payloads
    data[bit // 8 % len(data)] ^= 1 << bit % 8
    with pytest.raises(records.RecordError):
        list(records.payloads(io.BytesIO(data), len(data)))


def test_the_manifest_has_no_path_and_a_dataset_can_move(pets, out, tmp_path):
    info = convert(pets, out)
    assert str(tmp_path) not in (out / "gandata.json").read_text()
    moved = out.rename(tmp_path / "moved [1]")
    assert gandata.info(moved) == convert(pets.rename(tmp_path / "renamed"), moved) == info


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format_version": 5, "splits": 0}, "format version 5.*Upgrade"),
        ({"splits": {"../x": {"shards": []}}}, "damaged"),
        ({"shape": [1]}, "damaged"),
        ({"label": {}}, "missing required field `kind`"),
    ],
)
def test_bad_manifests(out, change, words):
    write(
        out,
        {
            "gandata.json": json.dumps(
                json.loads((FROZEN / "raw/gandata.json").read_text()) | change
            )
        },
    )
    with pytest.raises(DatasetError, match=words):
        gandata.info(out)


def test_the_reader_is_a_sequence_that_survives_pickle_and_fork(numbered):
    reader = gandata.Reader(numbered(19, shards=5))
    whole = list(reader)
    assert len(reader) == 19 and whole[0]["image"].flags.writeable
    np.testing.assert_equal(pickle.loads(pickle.dumps(reader))[np.int64(-1)], whole[18])
    with pytest.raises(IndexError):
        reader[19]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_equal(list(reader), whole)
    )
    child.start()
    np.testing.assert_equal(list(reader), whole)
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize(
    "name", ["train.tfrecord-00000-of-00001", "index/train.tfrecord-00000-of-00001.idx"]
)
@pytest.mark.parametrize("damage", [lambda path: flip_byte(path, 30), lambda path: path.unlink()])
def test_the_reader_names_a_damaged_file(numbered, out, name, damage):
    shutil.copytree(numbered(7, shards=1), out)
    damage(out / name)
    with pytest.raises(DatasetError, match=f"{out}/{name}"):
        list(gandata.Reader(out))


def test_reading_and_the_tools_import_neither_tensorflow_nor_beam(tmp_path):
    script = f"""
import sys, gandata
from gandata._cli import main
main(["--help"], standalone_mode=False)
assert "numpy" not in sys.modules
path = {str(FROZEN / "encoded")!r}
gandata.info(path), gandata.Reader(path)[0]
for command in (["inspect", "--preview", "a.png", "--report", "a.html"], ["verify"], ["export"]):
    main([*command, path, *["exported"] * (command == ["export"])], standalone_mode=False)
print(sorted({{"tensorflow", "apache_beam"}} & set(sys.modules)))
"""
    assert python("-c", script, cwd=tmp_path).stdout.endswith("[]\n")


VERSION_3 = ROOT / "tests/frozen/v3"


def version_3_row(n):
    return {
        "key": f"row {n}",
        "label": n % 2,
        "captions": [f"n\u00ba {n}", "another"][: n % 2 + 1],
        "half": np.full((2, 2), n / 2, ml_dtypes.bfloat16),
        "latent": np.arange(2 * n + 2, dtype=np.float16).reshape(2, 1, -1),
        "tokens": np.arange(n),
    }


def test_the_frozen_version_3_dataset_opens_whole_here_and_in_tfds(tfds):
    folder, right = VERSION_3 / "no-image", {f"row {n}": version_3_row(n) for n in range(4)}
    fingerprints = json.loads((VERSION_3 / "fingerprints.json").read_text())
    assert gandata.info(folder).fingerprint == fingerprints["no-image"]
    cli("verify", folder)
    np.testing.assert_equal({e["key"]: e for e in gandata.Reader(folder)}, right)
    found = list(tfds.builder_from_directory(folder).as_dataset("train").as_numpy_iterator())
    for e in found:
        e |= {"key": e["key"].decode(), "captions": [text.decode() for text in e["captions"]]}
        assert e["half"].dtype == ml_dtypes.bfloat16
    np.testing.assert_equal({e["key"]: e for e in found}, right)
