"""Each augmentation against a plain NumPy version."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import gandata
from gandata import augment
from gandata._tf.windows.draws import Draws
from tests.support.helpers import noise, photo

SEED = tf.constant([3, 4], tf.int64)
IMAGES = noise(300, 6, 6, 3).astype(np.float32)


def run(step, images=IMAGES):
    return step({"image": tf.constant(images)}, SEED)["image"].numpy()


def shifted(image, down, right):
    height, width, _ = image.shape
    return np.pad(image, [(9, 9), (9, 9), (0, 0)])[9 + down :, 9 + right :][:height, :width]


def assert_uniform_choice(results, variants, images=IMAGES):
    """Each result is one of its image's variants, and each variant is about as likely."""
    chosen = [
        [np.array_equal(result, v) for v in variants(image)].index(True)
        for image, result in zip(images, results, strict=True)
    ]
    counts = np.bincount(chosen, minlength=len(variants(images[0])))
    assert counts.min() > 0.5 * counts.mean()


def test_flip():
    assert_uniform_choice(run(augment.flip()), lambda image: [image, image[:, ::-1]])


def test_rotate90():
    assert_uniform_choice(
        run(augment.rotate90()), lambda image: [np.rot90(image, k) for k in range(4)]
    )


@pytest.mark.parametrize("small", [0, 8])
def test_pad_crop(small, monkeypatch):
    monkeypatch.setattr("gandata._tf.windows.arithmetic._SMALL_PADDING", small)
    shifts, wide = list(itertools.product((-1, 0, 1), repeat=2)), IMAGES[:, :4]
    assert_uniform_choice(
        run(augment.pad_crop(1), wide), lambda image: [shifted(image, *s) for s in shifts], wide
    )


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_color_jitter(channels):
    images, step = (
        noise(300, 4, 4, channels).astype(np.float32),
        augment.color_jitter(0.1, 0.3, 0.5),
    )
    factors = step.draw(Draws(SEED), images.shape, 1).numpy()
    np.testing.assert_allclose(
        [factors.min(0), factors.max(0)], [[0.9, 0.7, 0.5], [1.1, 1.3, 1.5]], atol=0.02
    )
    for image, result, (brightness, contrast, saturation) in zip(
        images, run(step, images), factors, strict=True
    ):
        colors = image[..., :3] * brightness
        grey = colors @ [[0.299], [0.587], [0.114]] if channels > 1 else colors
        colors = saturation * colors + (1 - saturation) * grey
        colors = contrast * colors + (1 - contrast) * grey.mean()
        np.testing.assert_allclose(
            result, np.dstack([colors.clip(0, 255), image[..., 3:]]), atol=1e-3
        )


def test_dequantize_fills_each_levels_share_of_the_range():
    added = run(augment.dequantize()) * 256 / 255 - IMAGES
    assert -1e-4 < added.min() < 0.01 and 0.99 < added.max() < 1.0001
    assert added.std() == pytest.approx(12**-0.5, abs=0.01)


@pytest.mark.parametrize(("distribution", "deviation"), [("normal", 1), ("uniform", 3**-0.5)])
def test_latents(distribution, deviation):
    z = augment.latents(50, distribution)({"image": tf.constant(IMAGES)}, SEED)["z"].numpy()
    assert z.shape == (300, 50) and (z.mean(), z.std()) == pytest.approx((0, deviation), abs=0.03)


@pytest.mark.parametrize(
    ("options", "areas", "aspects"),
    [({}, (0.5, 0.75), (1, 1)), ({"area": (0.1, 0.3), "aspect": (0.5, 2)}, (0.1, 0.3), (0.5, 2))],
)
def test_random_crop(monkeypatch, options, areas, aspects):
    from gandata._tf.windows import cutting as pictures

    image, boxes, real = photo(80, 60), [], pictures.decode_part
    monkeypatch.setattr(
        pictures, "decode_part", lambda *a: boxes.append(np.ravel(a[2][:2])) or real(*a)
    )
    results = run(augment.random_crop(16, **options), np.stack([image] * 80))
    for result, (top, left, height, width) in zip(results, boxes, strict=True):
        expected = Image.fromarray(image[top : top + height, left : left + width]).resize(
            (16, 16), Image.Resampling.LANCZOS
        )
        assert np.abs(result - np.asarray(expected)).mean() < 0.6
    tops, lefts, heights, widths = np.array(boxes).T
    assert tops.min() == lefts.min() == 0 or len(set(lefts)) > 20
    for values, bounds in ((heights * widths / 4800, areas), (widths / heights, aspects)):
        assert (values.min(), values.max()) == pytest.approx(bounds, rel=0.12)


def test_compiled_steps_match_plain_ones_and_a_users_own_fits_between(numbered):
    def invert(batch, seed):
        assert batch["image"].dtype == tf.float32
        if seed[0] == seed[1]:  # AutoGraph's to convert; never true
            return {**batch}
        return batch | {"image": 255 - batch["image"]}

    built_in = [
        augment.flip(),
        augment.pad_crop(2),
        augment.flip(),
        augment.rotate90(),
        augment.color_jitter(),
    ]
    steps = [*built_in, invert, augment.dequantize()]
    plain = [lambda batch, seed, step=step: step(batch, seed) for step in steps]
    results = [
        next(
            iter(
                gandata.load(
                    numbered(19, shards=5),
                    batch_size=19,
                    augment=chosen,
                    value_range=(0, 255),
                    shuffle="windows",
                )
            )
        )["image"]
        for chosen in (steps, plain)
    ]
    np.testing.assert_allclose(*results, atol=1e-3)


def test_without_value_range_the_result_is_rounded_and_clipped(numbered):
    stretch = [lambda batch, seed: batch | {"image": batch["image"] * 1.5 - 49.9}]
    batch = next(iter(gandata.load(numbered(7, shards=1), batch_size=7, augment=stretch)))
    expected = np.rint(noise(7, 8, 8, 3)[batch["label"]] * 1.5 - 49.9).clip(0, 255)
    assert batch["image"].dtype == tf.uint8
    np.testing.assert_array_equal(batch["image"], expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: augment.pad_crop(-1),
        lambda: augment.color_jitter(2),
        lambda: augment.latents(4, "cauchy"),
        lambda: augment.random_crop(8, area=(0.5, 2)),
        lambda: augment.diff_augment(IMAGES, SEED, "colour"),
        lambda: augment.diff_augment(IMAGES.astype(np.uint8), SEED),
    ],
)
def test_bad_arguments(make):
    with pytest.raises(ValueError, match="must|Unknown|takes"):
        make()


def test_diff_augment_color():
    images = IMAGES / 127.5 - 1
    draws = tf.random.stateless_uniform(
        [3, 300, 1, 1, 1], tf.random.split(SEED, 1, alg="philox")[0]
    ).numpy()
    x = images + draws[0] - 0.5
    x = (x - x.mean(3, keepdims=True)) * 2 * draws[1] + x.mean(3, keepdims=True)
    x = (x - x.mean((1, 2, 3), keepdims=True)) * (draws[2] + 0.5) + x.mean((1, 2, 3), keepdims=True)
    np.testing.assert_allclose(augment.diff_augment(images, SEED, "color"), x, atol=1e-5)


def test_diff_augment_translation():
    images = noise(900, 6, 12, 1).astype(np.float32)
    shifts = list(itertools.product(range(-1, 2), range(-2, 3)))
    results = augment.diff_augment(images, SEED, "translation").numpy()
    assert_uniform_choice(results, lambda image: [shifted(image, *s) for s in shifts], images)


def test_diff_augment_cutout():
    def cut(image, row, column):
        result = image.copy()
        result[max(0, row - 1) : row + 1, max(0, column - 1) : column + 2] = 0
        return result

    images = noise(1200, 4, 6, 1).astype(np.float32) + 1
    centres = list(itertools.product(range(5), range(6)))
    results = augment.diff_augment(images, SEED, ["cutout"]).numpy()
    assert_uniform_choice(
        results, lambda image: [cut(image, *centre) for centre in centres], images
    )


@pytest.mark.parametrize("compiled", [False, True])
def test_diff_augment_has_the_right_gradient_inside_a_step(compiled):
    images, direction = (tf.constant(noise(4, 8, 8, 3, seed=n) / 255, tf.float32) for n in (0, 1))

    @tf.function(jit_compile=compiled)
    def step(images):
        with tf.GradientTape() as tape:
            tape.watch(images)
            loss = tf.reduce_sum(augment.diff_augment(images, SEED) ** 2)
        return loss, tape.gradient(loss, images)

    slope = (step(images + direction)[0] - step(images - direction)[0]) / 2
    assert float(tf.reduce_sum(step(images)[1] * direction)) == pytest.approx(
        float(slope), rel=1e-3
    )
