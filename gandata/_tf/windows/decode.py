"""Decoding a parsed picture, or only the part of it that a crop needs."""

from functools import partial
from typing import NamedTuple

import tensorflow as tf

from gandata._dataset.pictures import SPARE_DETAIL
from gandata._format.kinds import ImageField, MaskField

_DCT = "INTEGER_ACCURATE"  # TensorFlow's default is not Pillow's
_MARGIN = 2  # at a window's edge, libjpeg spreads colours as it does at an image's


class Patch(NamedTuple):
    """Pixels that just cover a box. After a reduced decode, its edges may fall between them."""

    pixels: tf.Tensor
    corner: tf.Tensor
    sides: tf.Tensor


def decode(stored: tf.Tensor, field: ImageField) -> tf.Tensor:
    """One parsed picture as HWC pixels."""
    if stored.dtype != tf.string:
        return stored
    if isinstance(field, MaskField):
        pixels = tf.cast(tf.io.decode_png(stored, 1, tf.uint16), tf.int32)
    else:  # This op goes by content, so it decodes PNG too.
        pixels = tf.io.decode_jpeg(stored, field.shape[2], dct_method=_DCT)
    pixels.set_shape(field.shape)
    return pixels


def sides_of(stored: tf.Tensor) -> tf.Tensor:
    """The height and the width, without decoding."""
    if stored.dtype != tf.string:
        return tf.shape(stored)[:2]

    def of_png() -> tf.Tensor:
        return tf.io.decode_raw(tf.strings.substr(stored, 16, 8), tf.int32, False)[::-1]

    sides = tf.cond(tf.io.is_jpeg(stored), lambda: tf.io.extract_jpeg_shape(stored)[:2], of_png)
    return tf.ensure_shape(sides, [2])


def decode_part(
    stored: tf.Tensor, field: ImageField, box: tf.Tensor, size: tuple[int, int]
) -> Patch:
    """A crop, with enough detail to be resized to `size`.

    The rows of `box` are the crop's corner, its sides, and the whole picture's sides.
    """
    corner, sides, whole = tf.unstack(box)

    def of_whole() -> Patch:
        pixels = _slice(decode(stored, field), corner, sides)
        return Patch(pixels, tf.zeros(2), tf.cast(sides, tf.float32))

    def of_jpeg(ratio: int) -> Patch:
        start, end = corner // ratio, -(-(corner + sides) // ratio)
        low, high = tf.maximum(start - _MARGIN, 0), tf.minimum(end + _MARGIN, -(-whole // ratio))
        window = tf.concat([low, high - low], 0)
        pixels = tf.io.decode_and_crop_jpeg(stored, window, field.shape[2], ratio, dct_method=_DCT)
        exact = (tf.cast(value, tf.float32) / ratio for value in (corner % ratio, sides))
        return Patch(_slice(pixels, start - low, end - start), *exact)

    if stored.dtype != tf.string or isinstance(field, MaskField):
        return of_whole()
    spare = tf.reduce_min(sides // size) // SPARE_DETAIL
    halvings = tf.reduce_sum(tf.cast(spare >= (2, 4, 8), tf.int32))
    branches = [*(partial(of_jpeg, ratio) for ratio in (1, 2, 4, 8)), of_whole]
    return Patch(*tf.switch_case(tf.where(tf.io.is_jpeg(stored), halvings, 4), branches))


def _slice(pixels: tf.Tensor, corner: tf.Tensor, sides: tf.Tensor) -> tf.Tensor:
    part = tf.slice(pixels, tf.concat([corner, [0]], 0), tf.concat([sides, [-1]], 0))
    part.set_shape([None, None, pixels.shape[2]])
    return part
