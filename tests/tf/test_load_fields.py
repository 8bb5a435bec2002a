"""Loading several fields. The relations between the pictures must survive any draw."""

import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf

import gandata
from gandata import augment
from tests.support.every_kind import enlarged, expected

load = functools.partial(gandata.load, unmoved=["latent"])


def take(dataset, count):
    return list(itertools.islice(dataset.as_numpy_iterator(), count))


def flip_in_a_users_step(batch, seed):
    assert (batch["target"].dtype, batch["segmentation"].dtype) == (tf.float32, tf.int32)
    return augment.flip()(batch, seed)


EXACT = {
    "flip and shift": [augment.flip(), augment.pad_crop(2)],
    "crop first": [augment.crop(6), augment.rotate90(), augment.pad_crop(10)],
    "crop later": [flip_in_a_users_step, augment.crop((4, 8))],
}


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize(("encoding", "in_memory"), [("raw", True), ("png", False)])
@pytest.mark.parametrize("shuffle", ["windows", "global"])
def test_steps_that_move_pixels_move_every_picture_alike(
    with_fields, monkeypatch, name, encoding, in_memory, shuffle
):
    monkeypatch.setattr("gandata._loader.examples.fits_memory", lambda *_: in_memory)
    path = with_fields("--encoding", encoding)
    [batch] = take(load(path, batch_size=60, augment=EXACT[name], shuffle=shuffle), 1)
    image = batch["image"]
    np.testing.assert_array_equal(batch["target"], np.where(image, 255 - image, 0))
    np.testing.assert_array_equal(enlarged(batch["low"], 2), image)
    np.testing.assert_array_equal(batch["segmentation"], image[..., :1].astype(int) * 200)
    assert len({picture.tobytes() for picture in image}) > 10
    for weight, caption, latent in zip(
        batch["weight"], batch["caption"], batch["latent"], strict=True
    ):
        right = expected(int(4 * weight))
        np.testing.assert_equal((caption.decode(), latent), (right["caption"], right["latent"]))


@pytest.mark.parametrize(
    "options",
    [
        {"size": 16, "shuffle": "windows"},
        {"size": 16, "shuffle": "global"},
        {"augment": [augment.random_crop(16, (0.2, 1))], "shuffle": "windows"},
    ],
)
def test_resampling_keeps_mixed_sizes_aligned_and_ids_exact(with_fields, options):
    [batch] = take(load(with_fields(mixed=True), batch_size=20, **options), 1)
    image = batch["image"].astype(int)
    assert np.abs(255 - image - batch["target"]).max() <= 1 and batch["low"].shape == (20, 8, 8, 3)
    assert not (batch["segmentation"] % 200).any() and batch["segmentation"].dtype == np.int32

    def error(picture, shift):
        return np.abs(np.roll(picture, shift, (1, 2)) - image[..., :1]).mean()

    for picture in (batch["segmentation"] / 200, enlarged(batch["low"], 2)[..., :1]):
        assert error(picture, (0, 0)) < min(
            error(picture, s) for s in ((0, 1), (1, 0), (0, -1), (-1, 0))
        )


def test_colours_change_only_in_image_and_value_range_applies_to_every_image(with_fields):
    steps = [augment.color_jitter(0.9), augment.dequantize()]
    [batch] = take(load(with_fields(), batch_size=5, augment=steps, value_range=(0, 1)), 1)
    right = [expected(int(4 * weight)) for weight in batch["weight"]]
    np.testing.assert_allclose(batch["target"] * 255, [e["target"] for e in right], atol=1e-3)
    np.testing.assert_array_equal(batch["segmentation"], [e["segmentation"] for e in right])
    assert np.abs(batch["image"] * 255 - [e["image"] for e in right]).mean() > 5


def test_fields_picks_and_orders_and_moves_no_crop(with_fields):
    options = {"batch_size": 5, "augment": [augment.random_crop(4), augment.flip()]}
    [whole] = take(load(with_fields(), **options), 1)
    pair = load(
        with_fields(), fields=["low", "key"], as_supervised=True, channels_first=True, **options
    )
    [(low, keys)] = take(pair, 1)
    np.testing.assert_array_equal(low, whole["low"].transpose(0, 3, 1, 2))
    assert list(keys) == [b"images/%d.png" % (4 * weight) for weight in whole["weight"]]
    [texts] = take(
        load(with_fields(mixed=True), fields=["caption", "style"], one_hot=True, **options),
        1,
    )
    assert texts.keys() == {"caption", "style"} and texts["style"].shape == (5, 3)
    assert list(gandata.Reader(with_fields(), fields=["style", "key"])[0]) == ["style", "key"]


def test_distribute_gives_the_fields(with_fields):
    strategy = tf.distribute.get_strategy()
    batches = gandata.distribute(
        strategy, with_fields(), batch_size=2, fields=["target"], channels_first=True
    )
    assert {k: v.shape for k, v in next(iter(batches)).items()} == {"target": (2, 3, 8, 12)}


def test_eval_takes_mixed_sizes_one_at_a_time_and_pads_every_kind(with_fields):
    path = with_fields(mixed=True)
    for batch, example in zip(
        gandata.load_eval(path, "train", batch_size=1), gandata.Reader(path), strict=True
    ):
        for name in ("image", "low", "segmentation"):
            np.testing.assert_array_equal(batch[name][0], example[name])
    [batch] = take(gandata.load_eval(with_fields(), "train", batch_size=6, pad=True), 1)
    assert batch["caption"][5] == b"" and not batch["latent"][5].any() and batch["mask"].sum() == 5


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"fields": ["nothing"]}, "fields must name some of image, label"),
        ({"size": 7}, "size must be a multiple of 2"),
        ({"augment": [augment.pad_crop(3)]}, "padding must be a multiple of 2"),
        ({"augment": [augment.crop(10)]}, "larger than the images"),
        ({"as_supervised": True}, "would drop caption.*two fields="),
        ({"as_supervised": True, "fields": ["image"]}, "two fields="),
    ],
)
def test_bad_arguments(with_fields, options, words):
    with pytest.raises(ValueError, match=words):
        load(with_fields(), batch_size=2, **options)


def test_a_crop_larger_than_one_of_mixed_sizes_is_an_error(with_fields):
    with pytest.raises(tf.errors.InvalidArgumentError, match="smaller than crop.*14x8"):
        take(load(with_fields(mixed=True), batch_size=5, augment=[augment.crop((8, 14))]), 1)
