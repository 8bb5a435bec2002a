"""From a batch whose pictures are cut to what the trainer gets: steps, scaling and layout."""

from collections.abc import Callable, Sequence
from functools import partial

import tensorflow as tf

from gandata._dataset.pictures import Pictures
from gandata._loader.output import Output, checked_result
from gandata._loader.step_batch import StepBatch
from gandata._loader.steps import BuiltIn, Latents, PixelStep, Step
from gandata._tf.windows import arithmetic, resize
from gandata._tf.windows.draws import Draws
from gandata._tf.windows.parse import Batch

Pending = list[tuple[PixelStep, tf.Tensor]]  # steps that are yet to be applied, with their draws


def finish(output: Output, batch: Batch, draws: Sequence[Draws]) -> Batch:
    """`draws` has an item for each step, also for a first crop, which is done already."""
    pictures, pending = output.pictures, Pending()
    for step, source in list(zip(output.steps, draws, strict=False))[bool(output.crop) :]:
        if isinstance(step, PixelStep):
            if step.targets(pictures):
                pending.append((step, arithmetic.drawn_for(step, batch, source, pictures)))
            continue
        if not isinstance(step, Latents):
            batch, pending = _fused(batch, pictures, pending, _to_float), []
        if isinstance(step, BuiltIn):
            batch = arithmetic.run(step, batch, source, pictures)
        else:
            batch = run_users(step, batch, source.seed, pictures)
    last = partial(_scaled, output) if output.value_range else resize.to_uint8
    return _fused(batch, pictures, pending, last, output.channels_first)


def _scaled(output: Output, images: tf.Tensor) -> tf.Tensor:
    low, high = output.value_range or (0, 255)
    # Rounding could miss `high` by a last digit either way, so aim just past it, and clip.
    scaled = tf.cast(images, tf.float32) * ((high - low) / 255 * (1 + 2e-7)) + low
    if output.built_in == len(output.steps):
        return tf.clip_by_value(scaled, min(low, high), max(low, high))
    return scaled  # a user's step may leave 0..255 on purpose


def _to_float(images: tf.Tensor) -> tf.Tensor:
    return tf.cast(images, tf.float32)


def _fused(
    batch: Batch,
    pictures: Pictures,
    pending: Pending,
    last: Callable[[tf.Tensor], tf.Tensor],
    channels_first: bool = False,
) -> Batch:
    """Consecutive built-in steps and the final scaling, as one compiled pass over the pixels."""

    def run(values: Batch, drawn: list[tf.Tensor]) -> Batch:
        for (step, _), numbers in zip(pending, drawn, strict=True):
            values = arithmetic.applied(step, values, numbers, pictures)
        values = values | {name: last(values[name]) for name in pictures.images}
        if channels_first:
            values |= {name: tf.transpose(values[name], [0, 3, 1, 2]) for name in pictures.fields}
        return values

    values = {name: batch[name] for name in pictures.fields}
    # Compiling is for one shape, so it would happen again for each image of mixed sizes.
    is_fixed = all(value.shape[1:].is_fully_defined() for value in values.values())
    if values and is_fixed and (pending or last not in (_to_float, resize.to_uint8)):
        run = tf.function(run, jit_compile=True, autograph=False)
    return batch | run(values, [drawn for _, drawn in pending])


def run_users(step: Step, batch: Batch, seed: tf.Tensor, pictures: Pictures) -> Batch:
    """Not compiled, which it might not survive; but with AutoGraph, as in `Dataset.map`."""

    def run(batch: Batch, seed: tf.Tensor) -> object:
        return checked_result(step, step(StepBatch(batch, pictures), seed), pictures)

    return arithmetic.as_floats(tf.function(run)(batch, seed), pictures)
