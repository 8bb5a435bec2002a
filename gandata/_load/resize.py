"""Cropping and resizing at load time, always with antialiasing."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gandata._images.resample import lanczos, nearest
from gandata._load import python_calls


def to_uint8(images: tf.Tensor) -> tf.Tensor:
    if images.dtype == tf.uint8:
        return images
    return tf.cast(tf.clip_by_value(tf.round(images), 0.0, 255.0), tf.uint8)


def _resample(pixels: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    height, width, _ = pixels.shape
    return (lanczos if pixels.dtype == np.uint8 else nearest)(
        pixels, (0, 0, width, height), size[::-1]
    )


def crop_and_resize(
    image: tf.Tensor, corner: tf.Tensor, sides: tf.Tensor, size: tuple[int, int], in_python: bool
) -> tf.Tensor:
    """One HWC image. Its type stays, and int32 is a mask, whose ids stay exact."""
    part = tf.slice(image, tf.concat([corner, [0]], 0), tf.concat([sides, [-1]], 0))

    def resized() -> tf.Tensor:
        if in_python and image.dtype != tf.float32:
            spec = tf.TensorSpec([*size, image.shape[2]], image.dtype)
            return python_calls.call(partial(_resample, size=size), [part], spec)
        if image.dtype == tf.int32:
            return tf.image.resize(part, size, "nearest")
        result = tf.image.resize(part, size, "lanczos3", antialias=True)
        return to_uint8(result) if image.dtype == tf.uint8 else tf.clip_by_value(result, 0.0, 255.0)

    result = tf.cond(tf.reduce_all(tf.equal(sides, size)), lambda: part, resized)
    return tf.ensure_shape(result, [*size, image.shape[2]])
