"""A `Reader`, or a list of datasets, as the source of a conversion."""

import numpy as np
import pytest

import gandata
from gandata import DatasetError
from tests.support.helpers import class_names, convert, encoded, examples, noise, photo, write


def photos(folder, *names):
    files = {name: encoded(photo(16, 16, seed=n), "JPEG") for n, name in enumerate(names)}
    convert(write(folder / "in", files), folder / "data")
    return folder / "data", files


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.glob("*.tfrecord-*"))


def test_a_reader_keeps_its_classes_split_and_bytes(tmp_path, out):
    data, files = photos(tmp_path, "train/ant/a.jpg", "train/bee/b.jpg", "test/bee/c.jpg")
    info = convert(gandata.Reader(data, "test"), out)
    assert info.classes == ("ant", "bee") and class_names(out) == {
        "test": {"test/bee/c.jpg": "bee"}
    }
    assert files["test/bee/c.jpg"] in stored_bytes(out)
    convert({"validation": gandata.Reader(data)}, tmp_path / "renamed")
    assert class_names(tmp_path / "renamed") == {"validation": class_names(data)["train"]}


def test_a_reader_keeps_every_kind_and_its_own_size_and_fields(with_fields, tmp_path, out):
    assert convert(gandata.Reader(with_fields()), out) == gandata.info(with_fields())
    reader = gandata.Reader(with_fields(), fields=["image", "segmentation", "key"], size=4)
    convert(reader, tmp_path / "small")
    np.testing.assert_equal(examples(tmp_path / "small"), {e["key"]: e for e in reader})


def test_a_list_of_datasets_unites_their_classes_and_splits(tmp_path, out):
    a, files = photos(tmp_path / "a", "train/cat/1.jpg", "train/dog/2.jpg")
    b, more = photos(tmp_path / "b", "train/ant/3.jpg", "test/dog/4.jpg")
    assert convert([a, str(b)], out).classes == ("cat", "dog", "ant")
    assert class_names(out) == {
        "train": {"train/cat/1.jpg": "cat", "train/dog/2.jpg": "dog", "train/ant/3.jpg": "ant"},
        "test": {"test/dog/4.jpg": "dog"},
    }
    assert all(data in stored_bytes(out) for data in (files | more).values())
    with pytest.raises(DatasetError, match="gandata convert|not a gandata dataset|no dataset"):
        convert([tmp_path / "a/in", tmp_path / "b/in"], tmp_path / "folders")


def test_keys_that_two_datasets_share_get_a_prefix(tmp_path, out, capsys):
    convert(noise(2, 4, 4, 3), tmp_path / "a"), convert(noise(3, 4, 4, 1), tmp_path / "b")
    convert([tmp_path / "a", tmp_path / "b"], out, channels=3)
    assert examples(out).keys() == {"train/0", "train/1", "b/train/0", "b/train/1", "train/2"}
    assert "2 keys" in capsys.readouterr().err


def test_a_transform_is_applied_and_the_loss_of_the_names_is_said(tmp_path, out, capsys):
    data, _ = photos(tmp_path, "train/ant/a.jpg", "test/ant/b.jpg", "test/bee/c.jpg")
    convert(gandata.Reader(data, "test", transform=lambda e: e | {"label": 1 - e["label"]}), out)
    assert class_names(out) == {"test": {"test/ant/b.jpg": "1", "test/bee/c.jpg": "0"}}
    assert "by number only" in capsys.readouterr().err


def test_a_data_loader_calls_the_getitem_of_a_subclass(numbered):
    torch = pytest.importorskip("torch")

    class Remapped(gandata.Reader):
        def __getitem__(self, index):
            return super().__getitem__(index)["label"] + 100

    [batch] = torch.utils.data.DataLoader(Remapped(numbered(6)), batch_size=6)
    assert sorted(batch.tolist()) == list(range(100, 106))


@pytest.mark.parametrize(
    "change", [lambda e: e | {"image": e["image"][::-1]}, lambda e: (e["image"], e["label"])]
)
def test_a_transform_that_leaves_the_ids_alone_keeps_the_names(tmp_path, out, change):
    data, _ = photos(tmp_path, "bee/a.jpg", "cat/b.jpg", "dog/c.jpg")
    assert convert(gandata.Reader(data, transform=change), out).classes == ("bee", "cat", "dog")
    assert sorted(class_names(out)["train"].values()) == ["bee", "cat", "dog"]
