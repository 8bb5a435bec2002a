"""Resizing in TensorFlow, always with antialiasing."""

import tensorflow as tf

from gandata._tf.windows.decode import Patch

_KERNELS = {"lanczos": "lanczos3", "area": "triangle"}


def to_uint8(images: tf.Tensor) -> tf.Tensor:
    if images.dtype == tf.uint8:
        return images
    return tf.cast(tf.clip_by_value(tf.round(images), 0.0, 255.0), tf.uint8)


def resize(part: Patch, size: tuple[int, int], filter: str) -> tf.Tensor:
    """One HWC image. Its type stays, and int32 is a mask, whose ids stay exact."""
    pixels, corner, sides = part
    spec = tf.TensorSpec([*size, pixels.shape[2]], pixels.dtype)

    def resized() -> tf.Tensor:
        if pixels.dtype == tf.int32:
            return tf.image.resize(pixels, size, "nearest")
        scale = size / sides
        result = tf.raw_ops.ScaleAndTranslate(
            images=pixels[None],
            size=size,
            scale=scale,
            translation=-corner * scale,
            kernel_type=_KERNELS[filter],
        )[0]
        return to_uint8(result) if pixels.dtype == tf.uint8 else tf.clip_by_value(result, 0, 255)

    result = tf.cond(tf.reduce_all(tf.equal(sides, size)), lambda: pixels, resized)
    return tf.ensure_shape(result, spec.shape)
