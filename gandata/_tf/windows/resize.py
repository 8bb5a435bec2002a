"""Resizing in TensorFlow, always with antialiasing."""

import tensorflow as tf

from gandata._tf.windows.decode import Part


def to_uint8(images: tf.Tensor) -> tf.Tensor:
    if images.dtype == tf.uint8:
        return images
    return tf.cast(tf.clip_by_value(tf.round(images), 0.0, 255.0), tf.uint8)


def resize(part: Part, size: tuple[int, int], filter: str) -> tf.Tensor:
    """One HWC image. Its type stays, and int32 is a mask, whose ids stay exact."""
    pixels, corner, sides = part
    spec = tf.TensorSpec([*size, pixels.shape[2]], pixels.dtype)

    def resized() -> tf.Tensor:
        if filter == "area" and pixels.dtype != tf.int32:
            return _area(part, size)
        if pixels.dtype == tf.int32:
            return tf.image.resize(pixels, size, "nearest")
        scale = size / sides
        result = tf.raw_ops.ScaleAndTranslate(
            images=pixels[None], size=size, scale=scale, translation=-corner * scale
        )[0]
        return to_uint8(result) if pixels.dtype == tf.uint8 else tf.clip_by_value(result, 0, 255)

    result = tf.cond(tf.reduce_all(tf.equal(sides, size)), lambda: pixels, resized)
    return tf.ensure_shape(result, spec.shape)


def _area(part: Part, size: tuple[int, int]) -> tf.Tensor:
    """Averages where it shrinks. Where it enlarges it is bilinear, as averages would be blocks."""
    start, end = (tf.cast(edge + 0.5, tf.int32) for edge in (part.corner, part.corner + part.sides))
    pixels, sides = part.pixels[None, start[0] : end[0], start[1] : end[1]], end - start

    def shrunk() -> tf.Tensor:
        return tf.raw_ops.ResizeArea(images=pixels, size=tf.minimum(sides, size))

    def enlarged(images: tf.Tensor) -> tf.Tensor:
        return tf.raw_ops.ResizeBilinear(images=images, size=size, half_pixel_centers=True)

    branches = [shrunk, lambda: enlarged(shrunk()), lambda: enlarged(pixels)]
    result = tf.switch_case(tf.reduce_sum(tf.cast(sides < size, tf.int32)), branches)[0]
    return tf.cast(result + 0.5, tf.uint8) if pixels.dtype == tf.uint8 else result
