"""The built-in steps in TensorFlow. `_loader/arithmetic.py` does the same in NumPy."""

import math
from collections.abc import Mapping

import tensorflow as tf

from gandata._dataset.pictures import Pictures
from gandata._loader import steps
from gandata._tf.windows.cutting import Cut, apply_cuts, sides_in_cells
from gandata._tf.windows.draws import Draws
from gandata._tf.windows.parse import Batch

# Up to here, choosing among all the shifted copies is faster than gathering each sample.
_SMALL_PADDING = 8


def run_alone(step: steps.BuiltIn, batch: Batch, seed: tf.Tensor, pictures: Pictures) -> Batch:
    """For a built-in step that a user calls."""
    return run(step, as_floats(batch, pictures), Draws(seed), pictures)


def run(step: steps.BuiltIn, batch: Batch, draws: Draws, pictures: Pictures) -> Batch:
    if isinstance(step, steps.PixelStep):
        if not step.targets(pictures):
            return batch
        return applied(step, batch, drawn_for(step, batch, draws, pictures), pictures)
    values = batch.get("image", next(iter(batch.values())))
    drawn = step.draw(draws, [values.shape[0] or tf.shape(values)[0]], pictures.cell)
    if not isinstance(step, steps.Cropping):
        return batch | {"z": drawn}
    if "crop_top_left" in batch and pictures.fields:
        spare = sides_in_cells(batch, pictures) - pictures.in_cells("A crop's size", step.size)
        batch = _shifted(batch, _random_corner(spare, drawn[:, 2:]) * pictures.cell)
    return apply_cuts(batch, [step_cut(step, drawn, pictures)], pictures)


def as_floats(batch: Mapping[str, tf.Tensor], pictures: Pictures) -> Batch:
    return {**batch, **{name: tf.cast(batch[name], tf.float32) for name in pictures.images}}


def drawn_for(step: steps.PixelStep, batch: Batch, draws: Draws, pictures: Pictures) -> tf.Tensor:
    return step.draw(draws, tf.shape(batch[step.targets(pictures)[0]]), pictures.cell)


def applied(step: steps.PixelStep, batch: Batch, drawn: tf.Tensor, pictures: Pictures) -> Batch:
    """Takes uint8, int32 or float32, and may stay in an integer type."""
    batch = batch | {
        n: _applied(step, batch[n], drawn, n, pictures) for n in step.targets(pictures)
    }
    if "crop_top_left" in batch and isinstance(step, steps.PadCrop):
        return _shifted(batch, drawn * pictures.cell - step.padding)
    if "crop_top_left" in batch and pictures.bucket is not None and isinstance(step, steps.Flip):
        sizes = tf.cast(batch["original_size"], tf.float64)
        factors = tf.reduce_max(tf.cast(pictures.bucket, tf.float64) / sizes, 1)
        scaled = tf.cast(tf.round(sizes[:, 1] * factors), tf.int64)
        width = tf.cast(sides_in_cells(batch, pictures)[1] * pictures.cell, tf.int64)
        top, left = tf.unstack(batch["crop_top_left"], 2, axis=1)
        left = tf.where(drawn > 0, scaled - width - left, left)
        batch["crop_top_left"] = tf.stack([top, left], 1)
    return batch


def _shifted(batch: Batch, by: tf.Tensor) -> Batch:
    return batch | {"crop_top_left": batch["crop_top_left"] + tf.cast(by, tf.int64)}


def _applied(
    step: steps.PixelStep, images: tf.Tensor, drawn: tf.Tensor, name: str, pictures: Pictures
) -> tf.Tensor:
    match step:
        case steps.Flip():
            # Compiled, `tf.where` would work out the earlier steps twice, once for each side.
            both, count = tf.concat([images, tf.reverse(images, [2])], 0), tf.shape(images)[0]
            return tf.gather(both, tf.range(count) + count * drawn)
        case steps.Rotate90():
            step.check((images.shape[1], images.shape[2]), pictures)
            quarter = tf.reverse(tf.transpose(images, [0, 2, 1, 3]), [1])
            images = tf.where(_per_image(drawn % 2 > 0), quarter, images)
            return tf.where(_per_image(drawn > 1), tf.reverse(images, [1, 2]), images)
        case steps.PadCrop():
            cell, fill = pictures.cells[name], 0 if name in pictures.images else step.mask_fill
            return _pad_crop(images, step.padding // pictures.cell * cell, drawn * cell, fill)
        case steps.ColorJitter():
            return _color_jitter(tf.cast(images, tf.float32), drawn)
    return (tf.cast(images, tf.float32) + drawn) * (255 / 256)


def _per_image(values: tf.Tensor) -> tf.Tensor:
    return values[:, None, None, None]


def _pad_crop(images: tf.Tensor, padding: int, corners: tf.Tensor, fill: int) -> tf.Tensor:
    if (channels := images.shape[3]) is None:
        raise ValueError(
            "pad_crop needs a known size. End the step before it with tf.ensure_shape."
        )
    count, (height, width) = (
        tf.shape(images)[0],
        (images.shape[n] or tf.shape(images)[n] for n in (1, 2)),
    )
    line, border = width * channels, padding * channels
    # Whole lines of samples: with the channels as an axis, compiled code is not vectorised.
    lines = tf.reshape(images, [-1, height, line])
    lines = tf.pad(lines, [[0, 0], [padding] * 2, [border] * 2], constant_values=fill)
    rows = tf.range(count)[:, None] * (height + 2 * padding) + corners[:, :1] + tf.range(height)
    lines = tf.gather(tf.reshape(lines, [-1, line + 2 * border]), rows)
    starts = corners[:, 1:] * channels
    if padding > _SMALL_PADDING:
        result = tf.gather(lines, starts + tf.range(line), axis=2, batch_dims=1)
    else:
        result = lines[:, :, :line]
        for start in range(channels, 2 * border + 1, channels):
            shifted = lines[:, :, start : start + line]
            result = tf.where(tf.equal(starts, start)[:, None], shifted, result)
    return tf.ensure_shape(tf.reshape(result, tf.shape(images)), images.shape)


def _color_jitter(images: tf.Tensor, drawn: tf.Tensor) -> tf.Tensor:
    brightness, contrast, saturation = map(_per_image, tf.unstack(drawn, 3, axis=1))
    colors = images[..., :3] * brightness
    weights = steps.LUMA if colors.shape[3] == 3 else (1.0,)
    grey = tf.reduce_sum(colors * weights, 3, keepdims=True)
    colors = grey + (colors - grey) * saturation
    mean = tf.reduce_mean(grey, [1, 2], keepdims=True)
    colors = tf.clip_by_value(mean + (colors - mean) * contrast, 0.0, 255.0)
    return tf.concat([colors, images[..., 3:]], 3)


def step_cut(step: steps.Cropping, drawn: tf.Tensor, pictures: Pictures) -> Cut:
    size = pictures.in_cells("A crop's size", step.size)

    def box(whole: tf.Tensor, place: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        row = tf.gather(drawn, place)
        if isinstance(step, steps.Crop):
            with tf.control_dependencies(
                [tf.Assert(tf.reduce_all(whole >= size), [step.too_small])]
            ):
                return _random_corner(whole - tf.identity(size), row[2:]), tf.constant(size)
        assert isinstance(step, steps.RandomCrop)
        sides = _random_sides(step, whole, row)
        return _random_corner(whole - sides, row[2:]), sides

    return Cut(size, box, step.filter)


def _random_sides(step: steps.RandomCrop, whole: tf.Tensor, drawn: tf.Tensor) -> tf.Tensor:
    height, width = tf.unstack(tf.cast(whole, tf.float32))
    low, high = map(math.log, step.aspect)
    aspect = tf.exp(low + (high - low) * drawn[0])
    most = tf.minimum(step.area[1], tf.minimum(width / aspect / height, height * aspect / width))
    least = tf.minimum(step.area[0], most)
    area = (least + (most - least) * drawn[1]) * height * width
    sides = tf.round(tf.sqrt(tf.stack([area / aspect, area * aspect])))
    return tf.clip_by_value(tf.cast(sides, tf.int32), 1, whole)


def _random_corner(spare: tf.Tensor, drawn: tf.Tensor) -> tf.Tensor:
    return tf.minimum(tf.cast(drawn * tf.cast(spare + 1, tf.float32), tf.int32), spare)
