"""From a batch whose pictures are cut to what the trainer gets: steps, scaling and layout."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import tensorflow as tf

from gandata._base.errors import UsageError
from gandata._dataset.pictures import Pictures
from gandata._loader import seeding
from gandata._loader.output import UNSCALED, Output
from gandata._loader.step_batch import StepBatch
from gandata._loader.steps import BuiltIn, Latents, PixelStep, Step, name_of
from gandata._loader.users_steps import MOST_NORMALIZED, NORMALIZED, checked_result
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
    for name in pictures.images[:1] if output.has_users_steps and output.scale != UNSCALED else ():
        batch = batch | {name: _unless_normalized(tf.cast(batch[name], tf.float32))}
    last = partial(_scaled, output) if output.scale else resize.to_uint8
    return _fused(batch, pictures, pending, last, output.channels_first)


def _scaled(output: Output, images: tf.Tensor) -> tf.Tensor:
    low, high = np.array(output.scale)
    # Rounding could miss `high` by a last digit either way, so aim just past it, and clip.
    factors = ((high - low) / 255 * (1 + 2e-7)).astype(np.float32)
    low, high = low.astype(np.float32), high.astype(np.float32)
    scaled = tf.cast(images, tf.float32) * factors + low
    if output.has_users_steps:  # which may leave 0..255 on purpose
        return scaled
    return tf.clip_by_value(scaled, np.minimum(low, high), np.maximum(low, high))


def _unless_normalized(images: tf.Tensor) -> tf.Tensor:
    is_plain = tf.reduce_max(tf.abs(images)) > MOST_NORMALIZED
    is_plain |= tf.reduce_all(tf.equal(images[0], tf.round(images[0])))
    with tf.control_dependencies([tf.Assert(is_plain, [NORMALIZED])]):
        return tf.identity(images)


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
        result = step(StepBatch(batch, pictures), seed)
        return dict(result) if isinstance(result, StepBatch) else result

    for _ in range(2):  # once may be an import or another thread
        before = seeding.global_states()
        traced = tf.function(run)
        traced.get_concrete_function(batch, seed)
        if seeding.global_states() == before:
            break
    else:
        raise UsageError(
            f"The step {name_of(step)} draws from a global generator of Python, NumPy or PyTorch. "
            "tf.data runs its Python code once, so every batch would get the same draw. Draw from "
            "the seed that the step is given, as in tf.random.stateless_uniform(shape, seed)."
        )
    return arithmetic.as_floats(checked_result(step, traced(batch, seed), pictures), pictures)
