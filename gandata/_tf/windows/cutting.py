"""Decoding, cropping and resizing an example's pictures, all alike and one example at a time.

Boxes and sizes are counted in the cells of the grid that the pictures share (`schema.cells`).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from gandata._dataset.pictures import CenterCrop, Pictures
from gandata._order.buckets import Sides
from gandata._tf.windows.decode import decode, decode_part, sides_of
from gandata._tf.windows.parse import Batch
from gandata._tf.windows.resize import resize


class Cut(NamedTuple):
    """A crop, and the size that it is brought to.

    `box` gives the crop's corner and sides, from an example's sides and its place in the batch.
    """

    size: Sides
    box: Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
    filter: str = "lanczos"


def center_cut(crop: CenterCrop, pictures: Pictures) -> Cut:
    size = pictures.in_cells("size", crop.size)

    def box(whole: tf.Tensor, place: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        exact = tf.cast(whole, tf.float64)
        largest = tf.minimum(exact[::-1] * size / size[::-1], exact)
        sides = tf.maximum(tf.cast(tf.round(largest * crop.fraction), tf.int32), 1)
        return (whole - sides) // 2, sides

    return Cut(size, box)


def sides_in_cells(batch: Batch, pictures: Pictures) -> tf.Tensor:
    """Of a batch whose pictures are decoded."""
    first = next(iter(pictures.fields))
    return tf.shape(batch[first])[1:3] // pictures.cells[first]


def apply_cuts(batch: Batch, cuts: Sequence[Cut], pictures: Pictures) -> Batch:
    """The batch with its pictures decoded, and put through each of the cuts in turn."""
    given = {n: batch[n] for n in pictures.fields if cuts or batch[n].dtype == tf.string}
    if not given:
        return batch

    def one(pair: tuple[Batch, tf.Tensor]) -> Batch:
        pixels, place = pair
        if not cuts:
            return {name: decode(value, pictures.fields[name]) for name, value in pixels.items()}
        first, pixels = next(iter(pixels)), dict(pixels)
        for (height, width), choose_box, filter in cuts:
            whole = sides_of(pixels[first]) // pictures.cells[first]
            box = tf.stack([*choose_box(whole, place), whole])
            for name, value in pixels.items():
                cell = pictures.cells[name]
                size = height * cell, width * cell
                part = decode_part(value, pictures.fields[name], box * cell, size)
                pixels[name] = resize(part, size, filter)
        return pixels

    specs, some_values = {}, next(iter(given.values()))
    for name, values in given.items():
        field, is_encoded = pictures.fields[name], values.dtype == tf.string
        *sides, channels = field.shape if is_encoded else values.shape[1:]
        sides = [side * pictures.cells[name] for side in cuts[-1].size] if cuts else sides
        dtype = field.dtype if is_encoded else values.dtype
        specs[name] = tf.TensorSpec([*sides, channels], dtype)
    places = tf.range(tf.shape(some_values)[0])
    result = tf.map_fn(one, (given, places), fn_output_signature=specs, parallel_iterations=16)
    count = some_values.shape[0]
    return batch | {n: tf.ensure_shape(v, [count, *specs[n].shape]) for n, v in result.items()}
