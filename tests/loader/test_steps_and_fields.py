"""Steps, scaling and fields give the right values in every loader, or stop."""

import random

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import gandata
from gandata import AspectBuckets, CenterCrop, augment
from tests.support.batches import assert_same_batches, take
from tests.support.helpers import cli, convert, needs, noise, photo, pictures, write

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def evaluated(loader, path, **options):
    [batch] = loader(path, "train", batch_size=99, **options)
    return {name: np.asarray(values) for name, values in batch.items()}


@pytest.mark.parametrize("loader", [gandata.EvalLoader, gandata.load_eval])
@pytest.mark.parametrize("side", [8, 80])
def test_normalize_and_renaming(out, loader, side):
    convert((images := noise(5, side, side, 3), range(5)), out)
    names = {"pixel_values": "image", "labels": "label"}
    for is_first in (False, True):
        batch = evaluated(loader, out, normalize=(MEAN, STD), fields=names, channels_first=is_first)
        right = (images[batch["labels"]] / 255 - MEAN) / STD
        assert batch.keys() == names.keys() and batch["pixel_values"].dtype == np.float32
        right = right.transpose(0, 3, 1, 2) if is_first else right
        np.testing.assert_allclose(batch["pixel_values"], right, atol=1e-5)
    with pytest.raises(ValueError, match="not both"):
        evaluated(loader, out, normalize=(MEAN, STD), value_range=(0, 1))


def test_training_loaders_and_derive_normalize_and_rename_after_the_steps(numbered, out):
    options = {"normalize": (0.5, 0.25), "fields": {"x": "image", "y": "label"}}
    steps = [lambda batch, seed: batch | {"image": 255 - batch["image"]}, augment.latents(2)]
    [ours] = gandata.Loader(numbered(7, shards=1), batch_size=7, augment=steps, **options)
    assert_same_batches(
        [ours], gandata.load(numbered(7, shards=1), batch_size=7, augment=steps, **options)
    )
    right = (0.5 - noise(7, 8, 8, 3) / 255) / 0.25
    np.testing.assert_allclose(ours["x"], right[ours["y"]], atol=1e-5)
    assert list(ours) == ["x", "y", "z"]
    gandata.derive(numbered(7, shards=1), out, lambda b: {"v": b["x"]}, keep=["label"], **options)
    for example in gandata.Reader(out):
        np.testing.assert_allclose(example["v"], -right[example["label"]], atol=1e-5)


@pytest.mark.parametrize("loader", [gandata.EvalLoader, gandata.load_eval])
@pytest.mark.parametrize("sides", [(120, 80), (28, 28)])
def test_center_crop(out, loader, sides):
    convert((image := photo(*sides))[None], out)
    side = round(min(sides) * 0.875)
    left, top = ((n - side) // 2 for n in sides)
    right = Image.fromarray(image[top : top + side, left : left + side]).resize(
        (28, 28), Image.LANCZOS
    )
    for found in (
        evaluated(loader, out, size=CenterCrop(28))["image"][0],
        gandata.Reader(out, size=CenterCrop(28))[0]["image"],
    ):
        assert np.abs(found - np.asarray(right, float)).mean() < 0.6


@pytest.mark.parametrize("loader", [gandata.Loader, gandata.load])
def test_a_step_that_moves_pixels_refuses_an_array_that_it_would_leave(tmp_path, out, loader):
    row = {"image": noise(8, 8, 3), "keypoints": np.ones((3, 2), "f4"), "flat": np.ones(5, "f4")}
    convert([row | {"caption": "a bird"}] * 4, out)
    for step in (augment.flip(), augment.pad_crop(2), augment.rotate90(), augment.random_crop(4)):
        with pytest.raises(ValueError, match=r"leave keypoints.*unmoved=\['keypoints'\]"):
            loader(out, batch_size=2, augment=step)
    with pytest.raises(ValueError, match="CenterCrop moves pixels"):
        loader(out, batch_size=2, size=gandata.CenterCrop(4))
    for options in ({"unmoved": ["keypoints"]}, {"fields": ["image", "flat"]}):
        assert next(iter(loader(out, batch_size=2, augment=augment.flip(), **options)))
    assert next(iter(loader(out, batch_size=2, augment=augment.color_jitter())))

    def grid(batch):
        return {"grid": np.ones((len(batch["key"]), 2, 2), "f4")}

    gandata.derive(out, tmp_path / "blind", grid, fields=["caption"])
    gandata.derive(out, tmp_path / "seeing", grid, fields=["image"])
    gandata.derive(tmp_path / "seeing", tmp_path / "later", grid)
    options = {"batch_size": 2, "augment": augment.flip(), "fields": ["image", "grid"]}
    assert next(iter(loader(gandata.join(out, tmp_path / "blind"), **options)))
    for name in ("seeing", "later"):
        with pytest.raises(ValueError, match="leave grid"):
            loader(gandata.join(out, tmp_path / name), **options)


def test_a_step_that_draws_from_global_generators_repeats_and_resumes(numbered):
    def drawing(batch, seed):
        return batch | {"u": [random.random(), np.random.rand()]}

    def draws(**options):
        loader, found = gandata.Loader(numbered(16), batch_size=2, augment=drawing, **options), []
        random.seed(5), np.random.seed(5)
        for batch in loader:
            found.append((batch["u"], random.random(), np.random.rand()))
        return found

    whole, trainers = draws(), random.Random(5)
    assert draws(threads=3) == whole and len({u for both, *_ in whole for u in both}) == 16
    assert [row[0] for row in draws(start_step=5)] == [row[0] for row in whole[5:]]
    assert [row[1] for row in whole] == [trainers.random() for _ in whole]
    for shuffle in ("global", "windows"):
        with pytest.raises(ValueError, match="global generator.*seed that the step is given"):
            gandata.load(numbered(16), batch_size=2, augment=drawing, shuffle=shuffle)


@pytest.mark.parametrize("scaling", [{}, {"value_range": (-1, 1)}, {"normalize": (0.5, 0.5)}])
def test_a_step_that_normalizes_is_refused(numbered, scaling):
    def changing(change):
        return {
            "batch_size": 4,
            "augment": lambda batch, seed: batch | {"image": change(batch["image"])},
        }

    for change in (lambda x: x / 255, lambda x: (x / 255 - 0.45) / 0.22, lambda x: x - 120):
        with pytest.raises(ValueError, match="normalize=.*value_range=\\(0, 255\\)"):
            list(gandata.Loader(numbered(16), **changing(change), **scaling))
    for shuffle in ("global", "windows"):
        with pytest.raises(tf.errors.OpError, match="normalize="):
            next(
                iter(
                    gandata.load(
                        numbered(16), shuffle=shuffle, **changing(lambda x: x / 255), **scaling
                    )
                )
            )
    for change in (lambda x: x * 0, lambda x: x * 0.2, lambda x: x - 30, lambda x: 1.0 * (x > 127)):
        assert len(list(gandata.Loader(numbered(16), **changing(change), **scaling))) == 4
    [batch, *_] = gandata.Loader(numbered(16), value_range=(0, 255), **changing(lambda x: x / 255))
    np.testing.assert_allclose(batch["image"], noise(16, 8, 8, 3)[batch["label"]] / 255, atol=1e-6)


def test_masks_whose_ids_mean_other_things_are_not_mixed(tmp_path):
    rows = [{"image": noise(4, 4, 3), "ids": np.zeros((4, 4), np.uint8)}]
    tables = {"a": "0,sky\n1,road\n", "b": "0,road\n1,sky\n", "c": "0,sky\n1,road\n2,car\n"}
    for name, text in tables.items():
        write(tmp_path, {f"{name}.csv": "value,name\n" + text})
        convert(rows, tmp_path / name, mask_ids={"ids": tmp_path / f"{name}.csv"})
    with pytest.raises(ValueError, match="id 0 of the mask ids is 'sky' in one and 'road'"):
        gandata.Loader([tmp_path / "a", tmp_path / "b"], batch_size=2)
    assert gandata.info([tmp_path / "a", tmp_path / "c"]).fields["ids"].names == (
        "sky",
        "road",
        "car",
    )


def test_latents_are_served_only_beside_pictures_that_are_cut_as_theirs_were(tmp_path, out):
    convert([photo(48, 32, n) for n in range(9)] + [photo(32, 48)], out)
    small, large = AspectBuckets(16, step=8), AspectBuckets(32, step=8)

    def joined(name, size):
        def encode(batch):
            return {
                "latent": batch["image"][:, ::4, ::4] / 1.0,
                "score": batch["image"].mean((1, 2, 3)),
            }

        gandata.derive(out, tmp_path / name, encode, size=size)
        return gandata.join(out, tmp_path / name)

    for name, size, others in (
        (
            "buckets",
            small,
            [
                large,
                16,
                AspectBuckets(16, step=8, min_count=4),
                AspectBuckets(16, step=8, crop="random"),
            ],
        ),
        ("crops", 16, [32, small, CenterCrop(16)]),
    ):
        data = joined(name, size)
        for batch in take(gandata.Loader(data, batch_size=2, size=size), 10):
            np.testing.assert_array_equal(batch["latent"], batch["image"][:, ::4, ::4])
        assert take(gandata.Loader(data, batch_size=2, fields=["latent"]), 1)
        for other in others:
            with pytest.raises(ValueError, match="latent was derived with size=.*16|leave latent"):
                gandata.Loader(data, batch_size=2, size=other)
            for remedy in ({"fields": ["image", "score"]}, {"unmoved": ["latent"]}):
                assert gandata.Loader(data, batch_size=1, size=other, **remedy)


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedded")
    convert((noise(16, 4, 4, 3), range(16)), folder / "data")

    def embed(batch):
        return {"tokens": [np.full((n, 3), n, np.float16) for n in batch["label"]]}

    for kind in ("sequence", "ragged"):
        gandata.derive(
            folder / "data",
            folder / kind,
            embed,
            fields=["label"],
            keep=["label"],
            kinds={"tokens": kind},
        )
    return folder


def assert_padded(batch):
    lengths, tokens = np.asarray(batch["tokens_length"]), np.asarray(batch["tokens"])
    assert lengths.tolist() == batch["label"].tolist() and lengths.dtype == np.int64
    right = np.where(np.arange(lengths.max()) < lengths[:, None], lengths[:, None], 0)
    np.testing.assert_array_equal(tokens, np.dstack([right] * 3))


def test_sequences_are_padded_and_leave_the_order_alone(embedded, tfds):
    data, options = gandata.join(embedded / "data", embedded / "sequence"), {"batch_size": 8}
    batches = list(gandata.Loader(data, augment=augment.flip(), threads=3, **options))
    plain = gandata.Loader(embedded / "data", **options)
    assert [b["label"].tolist() for b in batches] == [b["label"].tolist() for b in plain]
    assert_same_batches(batches, gandata.load(data, augment=augment.flip(), **options))
    once = list(gandata.EvalLoader(embedded / "sequence", "train", batch_size=5, pad=True))
    assert_same_batches(
        once, gandata.load_eval(embedded / "sequence", "train", batch_size=5, pad=True)
    )
    list(map(assert_padded, batches + once))
    assert all(e["tokens"].shape == (e["label"], 3) for e in gandata.Reader(data))
    assert gandata.info(data).fields["tokens"].shape == (None, 3)
    theirs = tfds.builder_from_directory(embedded / "sequence").as_dataset(split="train")
    assert sorted(len(example["tokens"]) for example in theirs) == list(range(16))
    cli("verify", embedded / "sequence")
    with pytest.raises(ValueError, match="with repeats.*'sequence'"):
        gandata.Loader(embedded / "ragged", **options)
    with pytest.raises(ValueError, match="can't serve a sequence field"):
        gandata.load(embedded / "sequence", shuffle="windows", **options)


@needs("torch")
def test_sequences_in_a_data_loader(embedded):
    options = {"path": embedded / "sequence", "batch_size": 8, "num_workers": 0}
    list(map(assert_padded, gandata.DataLoader(**options)))
    for transform in (None, dict):
        for batch in gandata.DataLoader(transform=transform, collate_fn=list, **options):
            assert all(len(example["tokens"]) == example["label"] for example in batch)


def test_convert_takes_sequences_and_names_the_kind(out):
    rows = [{"image": noise(4, 4, 3), "boxes": [[n, 1, 2, 3]] * n} for n in (2, 0, 1, 2)]
    with pytest.raises(gandata.DatasetError, match="'boxes': 'sequence'"):
        convert([rows[0], *rows[2:]], out)
    convert(rows, out, kinds={"boxes": "sequence"})
    assert sorted(e["boxes"].tolist() for e in gandata.Reader(out)) == sorted(
        r["boxes"] for r in rows
    )


def test_a_state_is_refused_where_classes_have_moved_and_taken_where_examples_were_added(pets, out):
    convert(pets, out)
    state = gandata.Loader(out, batch_size=2, start_step=3).state_dict()
    for name in ("dog", "wolf", "bird"):
        convert(write(pets, pictures(f"{name}/new", 2)), out, overwrite=True)
        loader = gandata.Loader(out, batch_size=2)
        if name != "bird":
            with pytest.warns(gandata.DataWarning):
                loader.load_state_dict(state)
            assert loader.step == 3
    with pytest.raises(ValueError, match="'cat' of label had the id 0. It now has the id 1"):
        loader.load_state_dict(state)
