"""CIFAR, the idx family, and downloading them by name."""

import gzip
import hashlib
import http.server
import os
import pickle
import struct
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gandata
from gandata import DatasetError
from gandata._sources.arrays import safe_pickle
from gandata._sources.files import downloads
from tests.support import awkward, servers
from tests.support.helpers import SAMPLE, cli, contents, convert, noise, opened, rows, write

IMAGES = noise(12, 32, 32, 3)
PLANES = IMAGES.transpose(0, 3, 1, 2).reshape(12, -1)
FINE, COARSE = [n % 3 for n in range(12)], [n % 2 for n in range(12)]


def python2_pickle(content):
    """What Python 2.7's cPickle writes for a dict of uint8 matrices and lists."""

    def dump(value):
        if isinstance(value, (str, bytes)):
            data = value.encode() if isinstance(value, str) else value
            return b"T" + struct.pack("<I", len(data)) + data
        if isinstance(value, int):
            return b"J" + struct.pack("<i", value)
        if isinstance(value, list):
            return b"](" + b"".join(map(dump, value)) + b"e"
        dtype = b"cnumpy\ndtype\nU\x02u1K\0K\x01\x87R(K\x03U\x01|NNN" + dump(-1) * 2 + b"K\0tb"
        empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\x01b\x87R"
        shape = b"".join(map(dump, value.shape)) + b"\x86"
        return empty + b"(K\x01" + shape + dtype + b"\x89" + dump(value.tobytes()) + b"tb"

    return b"\x80\x02}(" + b"".join(dump(k) + dump(v) for k, v in content.items()) + b"u."


def cifar(layout, dumps=python2_pickle):
    if layout.startswith("10-"):
        parts = {f"data_batch_{n + 1}": slice(2 * n, 2 * n + 2) for n in range(5)} | {
            "test_batch": slice(10, 12)
        }
        labels, classes = {"labels": FINE}, {"label_names": ["a", "b", "c"]}
    else:
        parts = {"train": slice(0, 10), "test": slice(10, 12)}
        labels = {"coarse_labels": COARSE, "fine_labels": FINE}
        classes = {"fine_label_names": ["a", "b", "c"], "coarse_label_names": ["x", "y"]}
    if layout.endswith("py"):
        files = {
            name: dumps({"data": PLANES[part]} | {k: v[part] for k, v in labels.items()})
            for name, part in parts.items()
        }
        return files | {
            "batches.meta" if len(parts) > 2 else "meta": dumps(classes),
            "file.txt~": b"",
        }
    table = np.column_stack([*labels.values(), PLANES]).astype(np.uint8)
    files = {f"{name}.bin": table[part].tobytes() for name, part in parts.items()}
    for name, lines in classes.items():
        files["batches.meta.txt" if len(parts) > 2 else f"{name}.txt"] = (
            "\n".join(lines) + "\n\n"
        ).encode()
    return files


@pytest.mark.parametrize("form", ["archive", "parent", "parent/folder"])
@pytest.mark.parametrize("layout", ["10-py", "10-bin", "100-py", "100-bin"])
def test_cifar(tmp_path, out, layout, form):
    files = {f"folder/{name}": data for name, data in cifar(layout).items()}
    write(tmp_path / "parent", files | {"cifar.tar.gz": awkward.tarred(files)})
    info = convert(tmp_path / form.replace("archive", "parent/cifar.tar.gz"), out)
    assert (info.splits, info.classes) == ({"train": 10, "test": 2}, ("a", "b", "c"))
    for split, part in (("train", slice(0, 10)), ("test", slice(10, 12))):
        np.testing.assert_array_equal(rows(out, split)[0], IMAGES[part])
        assert rows(out, split)[1] == FINE[part]


@pytest.mark.parametrize("layout", ["100-py", "100-bin"])
def test_coarse_labels(tmp_path, out, layout):
    cli("convert", write(tmp_path / "in", cifar(layout)), out, "--label-column", "coarse")
    assert (gandata.info(out).classes, rows(out)[1]) == (("x", "y"), COARSE[:10])


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickles_saved_again_by_python_3(protocol):
    loaded = safe_pickle.load(
        pickle.dumps({b"data": PLANES, "more": np.asfortranarray(PLANES)}, protocol)
    )
    np.testing.assert_array_equal([loaded["data"], loaded["more"]], [PLANES, PLANES])


def test_a_pickle_never_runs_code(tmp_path, out):
    class Mkdir:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for payload in (Mkdir(), np.array([Mkdir()], object)):
        files = cifar("10-py") | {"data_batch_2": pickle.dumps({"data": payload})}
        with pytest.raises(DatasetError, match="data_batch_2.*only arrays are allowed"):
            convert(write(tmp_path / "in", files), out)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("layout", "name", "keep", "words"),
    [
        ("10-bin", "data_batch_3.bin", 4000, "data_batch_3.bin is cut off"),
        ("10-bin", "test_batch.bin", 0, "test_batch.bin is cut off"),
        ("10-py", "data_batch_3", 4000, "data_batch_3 is cut off"),
        ("100-bin", "train.bin", 4000, "train.bin is cut off"),
        ("10-py", "data_batch_3", None, "lacks data_batch_3"),
    ],
)
def test_incomplete_cifar(tmp_path, out, layout, name, keep, words):
    files = cifar(layout)
    whole = files.pop(name)
    write(tmp_path / "in", files | ({} if keep is None else {name: whole[:keep]}))
    [line] = cli("convert", tmp_path / "in", out, status=1).stderr.splitlines()
    assert words in line


def idx(array):
    array = np.asarray(array, np.uint8)
    return struct.pack(f">{array.ndim + 1}I", 2048 + array.ndim, *array.shape) + array.tobytes()


DIGITS, LABELS = noise(10, 28, 28), [7, 2, 1, 0, 4, 1, 4, 9, 5, 9]


@pytest.mark.parametrize(
    "patterns",
    [
        ["t10k-{0}-idx{1}-ubyte"],
        ["t10k-{0}-idx{1}-ubyte.gz"],
        ["t10k-{0}.idx{1}-ubyte"],
        ["MNIST/raw/t10k-{0}-idx{1}-ubyte", "MNIST/raw/t10k-{0}-idx{1}-ubyte.gz"],
        ["t10k-{0}.idx{1}-ubyte", "t10k-{0}-idx{1}-ubyte/t10k-{0}-idx{1}-ubyte"],
        ["test{1}.gz"],
    ],
)
def test_idx_under_its_many_names(tmp_path, out, patterns):
    for pattern in patterns:
        pack = gzip.compress if pattern.endswith("gz") else bytes
        write(
            tmp_path / "in",
            {
                pattern.format("images", 3): pack(idx(DIGITS)),
                pattern.format("labels", 1): pack(idx(LABELS)),
            },
        )
    assert "Found MNIST" in cli("convert", tmp_path / "in", out).stderr
    np.testing.assert_array_equal(rows(out, "test")[0][..., 0], DIGITS)
    assert rows(out, "test")[1] == LABELS and len(gandata.info(out).classes) == 10


def test_the_sample_comes_back_through_load_with_every_pixel_and_label(out):
    assert convert(SAMPLE, out).classes[9] == "Ankle boot"
    files = {name: gzip.decompress(data) for name, data in contents(SAMPLE).items() if "gz" in name}
    images = np.frombuffer(files["train-images-idx3-ubyte.gz"][16:], np.uint8).reshape(1600, -1)
    [batch] = gandata.load(out, batch_size=1600, epochs=1).as_numpy_iterator()
    got = sorted(zip(map(bytes, batch["image"]), batch["label"], strict=True))
    assert got == sorted(
        zip(map(bytes, images), files["train-labels-idx1-ubyte.gz"][8:], strict=True)
    )


def test_one_idx_file_finds_its_labels(out):
    info = convert(SAMPLE / "t10k-images-idx3-ubyte.gz", out)
    assert (info.splits, info.classes[0]) == ({"test": 400}, "T-shirt/top")


@pytest.mark.parametrize(
    ("prefix", "labels", "first_classes"),
    [
        ("kmnist/train", [0, 1] * 5, ("o", "ki")),
        ("train", [8, 7, 0, 1, 4, 2, 4, 8, 1, 1], ("o", "ki")),
        ("train", [0, 1] * 5, ("0", "1")),
    ],
)
def test_class_names(tmp_path, out, prefix, labels, first_classes):
    write(
        tmp_path / "in",
        {f"{prefix}-images-idx3-ubyte": idx(DIGITS), f"{prefix}-labels-idx1-ubyte": idx(labels)},
    )
    assert convert(tmp_path / "in", out).classes[:2] == first_classes


def test_emnist_letters_are_turned_upright_and_count_from_one(tmp_path, out):
    files = {"images-idx3": idx(DIGITS.transpose(0, 2, 1)), "labels-idx1": idx([1, 26] * 5)}
    write(
        tmp_path / "in",
        {f"emnist-letters-train-{name}-ubyte": data for name, data in files.items()},
    )
    assert convert(tmp_path / "in", out).classes[25] == "z" and rows(out)[1] == [0, 25] * 5
    np.testing.assert_array_equal(rows(out)[0][..., 0], DIGITS)
    write(tmp_path / "in", {"emnist-digits-train-images-idx3-ubyte": files["images-idx3"]})
    with pytest.raises(DatasetError, match="more than one dataset"):
        convert(tmp_path / "in", out)


@pytest.mark.parametrize(
    ("images", "words"),
    [
        (idx(DIGITS)[:-1], "promises 7,840 bytes, and it holds 7,839"),
        (gzip.compress(idx(DIGITS))[:-20], "cut off"),
        (struct.pack(">4I", 2051, 2**31, 2**15, 2**15), "over the limit of 1 GiB"),
        (idx(DIGITS[:9]), "10 train labels and 9 train images"),
    ],
    ids=["cut", "cut gzip", "vast", "uneven"],
)
def test_damaged_idx(tmp_path, out, images, words):
    write(
        tmp_path / "in", {"train-images-idx3-ubyte": images, "train-labels-idx1-ubyte": idx(LABELS)}
    )
    with pytest.raises(DatasetError, match=words):
        convert(tmp_path / "in", out)


@pytest.mark.parametrize(
    ("name", "whole"),
    [("test_batch", cifar("10-py")["test_batch"]), ("train-images-idx3-ubyte", idx(DIGITS))],
    ids=["pickle", "idx"],
)
@given(st.integers(-60, 150), st.binary(min_size=1, max_size=4))
def test_a_mangled_file_gives_images_or_a_dataset_error(tmp_path, name, whole, position, patch):
    write(tmp_path, {name: whole[:position] + patch + whole[position:][len(patch) :]})
    try:
        images = [example.fields["image"] for example in opened(tmp_path).examples]
        assert all(len(data) == np.prod(shape) for shape, data in images)
    except DatasetError as error:
        assert str(tmp_path) in str(error)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serves the sample as fashion-mnist, and a small CIFAR as cifar10."""
    sets = {
        "fashion-mnist": {name: data for name, data in contents(SAMPLE).items() if "gz" in name},
        "cifar10": {"cifar-10-python.tar.gz": awkward.tarred(cifar("10-py"))},
    }
    for name, files in sets.items():
        checksums = {file: hashlib.sha256(data).hexdigest() for file, data in files.items()}
        for file in (table := downloads.SETS[name][1]):
            monkeypatch.setitem(table, file, checksums[file])

    class Mirror(http.server.BaseHTTPRequestHandler):
        requests, spoil = [], bytes

        def do_GET(self):
            self.requests.append(self.path)
            _, name, file = self.path.split("/")
            self.send_response(200)
            self.send_header("Content-Length", str(len(sets[name][file])))
            self.end_headers()
            return self.wfile.write(Mirror.spoil(sets[name][file]))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GANDATA_CACHE", str(tmp_path / "cache"))
    with servers.serving(Mirror) as port:
        monkeypatch.setenv("GANDATA_MIRROR", f"http://127.0.0.1:{port}/")
        yield Mirror


def test_a_name_is_downloaded_once(mirror):
    assert convert("fashion-mnist", "a") == convert("fashion-mnist", "b") == convert(SAMPLE, "c")
    assert convert("cifar10", "d").splits == {"train": 10, "test": 2}
    assert len(mirror.requests) == 5


@pytest.mark.parametrize(
    ("spoil", "words"),
    [(lambda data: data[:99], "cut off"), (lambda data: data[::-1], "wrong sha256")],
)
def test_a_bad_download_is_not_kept(mirror, tmp_path, spoil, words):
    mirror.spoil = spoil
    with pytest.raises(DatasetError, match=words):
        convert("cifar10", "out")
    assert contents(tmp_path / "cache") == {}


def test_offline_the_error_lists_the_files_to_fetch(mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("GANDATA_MIRROR", f"http://127.0.0.1:{servers.free_port()}")
    error = cli("convert", "mnist", "out", status=1).stderr
    assert f"by hand into {tmp_path}/cache/mnist" in error
    assert all(f"/mnist/{file}\n" in error for file in downloads.SETS["mnist"][1])


def test_a_local_path_of_that_name_wins(mirror, pets):
    pets.rename("cifar10")
    assert convert("cifar10", "out").classes == ("cat", "dog") and not mirror.requests


def test_a_binary_batch_in_a_zip_is_held_to_the_member_limit(tmp_path, out, monkeypatch):
    with zipfile.ZipFile(tmp_path / "cifar.zip", "w") as archive:
        archive.writestr("test_batch.bin", bytes(2 * 3073))
    monkeypatch.setattr("gandata._sources.files.tree.MAX_MEMBER", 3073)
    with pytest.raises(DatasetError, match="test_batch.bin is over the limit"):
        convert(tmp_path / "cifar.zip", out)
