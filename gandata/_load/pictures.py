"""Decoding, cropping and resizing an example's pictures, all alike and one example at a time.

Boxes and sizes are counted in the cells of the grid that the pictures share (`schema.cells`).
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from gandata._format.kinds import ImageField
from gandata._format.schema import in_cells
from gandata._load.decode import decode, decode_part, sides_of
from gandata._load.parse import Batch
from gandata._load.resize import resize

Sides = tuple[int, int]  # height, width


class Cut(NamedTuple):
    """A crop, and the size that it is brought to.

    `box` gives the crop's corner and sides, from an example's sides and its place in the batch.
    """

    size: Sides
    box: Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
    filter: str = "lanczos"


def center_cut(size: Sides) -> Cut:
    """The same crop as `convert --fit crop`."""

    def box(whole: tf.Tensor, place: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        wanted = tf.cast(whole[::-1], tf.float64) * size / size[::-1]
        sides = tf.clip_by_value(tf.cast(tf.round(wanted), tf.int32), 1, whole)
        return (whole - sides) // 2, sides

    return Cut(size, box)


@dataclass(frozen=True)
class Pictures:
    """The pictures among a batch's fields."""

    fields: dict[str, ImageField]
    cells: dict[str, int]  # of all the dataset's pictures, so that a choice of fields moves no crop
    in_python: bool = False  # whether Python may be called, where that is faster

    @property
    def images(self) -> list[str]:
        """The names of those that are not masks."""
        return [name for name, field in self.fields.items() if field.kind == "image"]

    def as_floats(self, batch: Mapping[str, tf.Tensor]) -> Batch:
        return {**batch, **{name: tf.cast(batch[name], tf.float32) for name in self.images}}

    def samples(self, sides: Sequence[int | None]) -> int:
        """About how many values an example's pictures have, when `image` has these sides."""
        cells = math.prod(side or 1024 for side in sides) // self.cells.get("image", 1) ** 2
        return cells * sum(f.shape[2] * self.cells[name] ** 2 for name, f in self.fields.items())

    def in_cells(self, what: str, sides: Sides) -> Sides:
        height, width = in_cells(what, sides, self.cells["image"])
        return height, width

    def cut(self, batch: Batch, cuts: Sequence[Cut] = ()) -> Batch:
        """The batch with its pictures decoded, and put through each of the cuts in turn."""
        given = {n: batch[n] for n in self.fields if cuts or batch[n].dtype == tf.string}
        if not given:
            return batch

        def one(pair: tuple[Batch, tf.Tensor]) -> Batch:
            pixels, place = pair
            if not cuts:
                return {name: decode(value, self.fields[name]) for name, value in pixels.items()}
            first, pixels = next(iter(pixels)), dict(pixels)
            for (height, width), choose_box, filter in cuts:
                whole = sides_of(pixels[first]) // self.cells[first]
                box = tf.stack([*choose_box(whole, place), whole])
                for name, value in pixels.items():
                    cell = self.cells[name]
                    size = height * cell, width * cell
                    part = decode_part(value, self.fields[name], box * cell, size)
                    pixels[name] = resize(part, size, filter, self.in_python)
            return pixels

        specs, some_values = {}, next(iter(given.values()))
        for name, values in given.items():
            field, is_encoded = self.fields[name], values.dtype == tf.string
            *sides, channels = field.shape if is_encoded else values.shape[1:]
            sides = [side * self.cells[name] for side in cuts[-1].size] if cuts else sides
            dtype = field.dtype if is_encoded else values.dtype
            specs[name] = tf.TensorSpec([*sides, channels], dtype)
        places = tf.range(tf.shape(some_values)[0])
        result = tf.map_fn(one, (given, places), fn_output_signature=specs, parallel_iterations=16)
        count = some_values.shape[0]
        return batch | {n: tf.ensure_shape(v, [count, *specs[n].shape]) for n, v in result.items()}
