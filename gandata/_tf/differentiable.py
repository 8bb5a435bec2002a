"""DiffAugment (Zhao et al., 2020), for real and generated images inside a training step."""

from collections.abc import Sequence

import tensorflow as tf


def _color(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    draws = tf.random.stateless_uniform([3, tf.shape(images)[0], 1, 1, 1], seed)
    brightness, saturation, contrast = tf.unstack(tf.cast(draws, images.dtype))
    images += brightness - 0.5
    mean = tf.reduce_mean(images, 3, keepdims=True)
    images = (images - mean) * (2 * saturation) + mean
    mean = tf.reduce_mean(images, [1, 2, 3], keepdims=True)
    return (images - mean) * (contrast + 0.5) + mean


def _integers(images: tf.Tensor, seed: tf.Tensor, limits: tf.Tensor) -> tf.Tensor:
    """For each image and each of its two axes, a number below that axis's limit."""
    return tf.random.stateless_uniform([tf.shape(images)[0], 2], seed, 0, 2**30, tf.int32) % limits


def _translation(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    sides = tf.shape(images)[1:3]
    reach = (sides + 4) // 8
    shifts = _integers(images, seed, 2 * reach + 1) - reach
    result = tf.pad(images, [[0, 0], [1, 1], [1, 1], [0, 0]])
    for axis in (0, 1):
        places = tf.range(sides[axis]) + shifts[:, axis, None] + 1
        places = tf.clip_by_value(places, 0, sides[axis] + 1)
        result = tf.gather(result, places, axis=axis + 1, batch_dims=1)
    return result


def _cutout(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    sides = tf.shape(images)[1:3]
    box = (sides + 1) // 2
    corners = _integers(images, seed, sides + 1 - box % 2) - box // 2
    rows, columns = (tf.range(sides[axis]) - corners[:, axis, None] for axis in (0, 1))
    in_rows, in_columns = (rows >= 0) & (rows < box[0]), (columns >= 0) & (columns < box[1])
    inside = in_rows[:, :, None] & in_columns[:, None, :]
    return images * tf.cast(~inside, images.dtype)[..., None]


_PARTS = {"color": _color, "translation": _translation, "cutout": _cutout}


def augmented(images: tf.Tensor, seed: tf.Tensor, policy: str | Sequence[str]) -> tf.Tensor:
    names = [name.strip() for name in (policy.split(",") if isinstance(policy, str) else policy)]
    names = [name for name in names if name]
    if unknown := [name for name in names if name not in _PARTS]:
        raise ValueError(f"Unknown policy {unknown[0]!r}. Choose from {', '.join(_PARTS)}.")
    result = images = tf.convert_to_tensor(images)
    if not images.dtype.is_floating or images.shape.rank not in (4, None):
        raise ValueError(
            f"diff_augment takes float NHWC images, not {images.dtype.name} {images.shape}."
        )
    part_seeds = tf.random.split(tf.cast(seed, tf.int64), len(names), alg="philox")
    for number, name in enumerate(names):
        result = _PARTS[name](result, part_seeds[number])
    return tf.ensure_shape(result, images.shape)
