"""From a parsed batch to what the trainer gets: size, augmentation, scaling and layout."""

import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from gandata._errors import height_and_width
from gandata._load import resize, seeds
from gandata._load.split import Batch, Split
from gandata._load.steps import Dequantize, Latents, PixelStep, RandomCrop, Step

# Batches in the making may take about this much, however many cores there are.
_BYTES_AHEAD = 128 * 10**6
_SEEDS_AT_ONCE = 256


class Output:
    """The arguments that shape a batch, checked once."""

    def __init__(
        self,
        split: Split,
        size: int | Sequence[int] | None,
        augment: Iterable[Step] | Step,
        value_range: tuple[float, float] | None,
        one_hot: bool,
        as_supervised: bool,
    ) -> None:
        self._split, self._one_hot, self._as_supervised = split, one_hot, as_supervised
        self._size = None if size is None else height_and_width(size)
        self._steps = _checked_steps(augment)
        self._value_range = _checked_range(value_range)
        first = self._steps[0] if self._steps else None
        self._crop = first if isinstance(first, RandomCrop) else None
        height, width, _ = split.manifest.image.shape
        if self._size == (height, width):
            self._size = None
        sides = self._crop.size if self._crop else self._size or (height, width)
        if sides[0] is None or sides[1] is None:
            raise ValueError(
                f"The images of {split.folder} differ in size, so they can't form a batch. Pass "
                "size=, or make gandata.augment.random_crop(size) the first augmentation step."
            )
        self._sides = sides[0], sides[1]
        kind = split.manifest.label_kind
        if one_hot and kind != "class":
            has = "vector labels" if kind == "vector" else "none"
            raise ValueError(f"one_hot needs class labels, and {split.folder} has {has}.")
        if as_supervised and kind == "none":
            raise ValueError(f"as_supervised needs labels, and {split.folder} has none.")
        if value_range is None and any(isinstance(step, Dequantize) for step in self._steps):
            raise ValueError("dequantize needs value_range: rounding to uint8 would undo it.")

    def batches_ahead(self, batch_size: int) -> int:
        """How many batches to make at once, and how many finished ones to keep ready."""
        batch_bytes = 4 * batch_size * math.prod(self._sides) * self._split.manifest.image.shape[2]
        return max(2, min((os.cpu_count() or 1) + 2, 32, _BYTES_AHEAD // batch_bytes))

    def seeds(self, seed: int, host: int, start_step: int) -> tf.data.Dataset:
        """For each training step from `start_step` on, one stateless seed per augmentation step."""
        keys = [
            seeds.root_key(seed, self._split.name, "augment", host, number, half)
            for number in range(len(self._steps))
            for half in (0, 1)
        ]

        def fold(steps: tf.Tensor) -> tf.Tensor:
            folded = seeds.fold(np.array(keys, np.uint64).reshape(-1, 2), steps[:, None, None])
            return tf.bitcast(folded, tf.int64)

        steps = tf.data.Dataset.range(start_step, np.iinfo(np.int64).max)
        return steps.batch(_SEEDS_AT_ONCE).map(fold).unbatch()

    def __call__(
        self, batch: Batch, step_seeds: Sequence[tf.Tensor] = (), mask: tf.Tensor | None = None
    ) -> Any:
        batch = batch | {"image": self._pixels(batch["image"], step_seeds)}
        if mask is not None:
            batch = {name: _blanked(value, mask) for name, value in batch.items()} | {"mask": mask}
        if self._one_hot:  # before the steps, so that one of them can mix labels
            batch["label"] = tf.one_hot(batch["label"], len(self._split.manifest.classes))
        pending: list[tuple[PixelStep, tf.Tensor]] = []
        for step, seed in list(zip(self._steps, step_seeds, strict=True))[bool(self._crop) :]:
            if isinstance(step, PixelStep):
                pending.append((step, step.draw(seed, tf.shape(batch["image"]))))
            elif isinstance(step, Latents):
                batch = step(batch, seed)
            else:
                batch["image"] = _fused(batch["image"], pending, _to_float)
                batch, pending = _run_users(step, batch, seed), []
        batch["image"] = _fused(batch["image"], pending, self._scale)
        if not self._as_supervised:
            return batch
        if extra := sorted(batch.keys() - {"image", "label", "mask"}):
            raise ValueError(
                f"as_supervised would drop {', '.join(extra)}. Take the batch as a dict."
            )
        return tuple(batch[name] for name in ("image", "label", "mask") if name in batch)

    def _pixels(self, images: tf.Tensor, step_seeds: Sequence[tf.Tensor]) -> tf.Tensor:
        crop, size = self._crop, self._size
        if not crop and not size:
            return self._split.pixels(images)
        draws = crop.draw(step_seeds[0], tf.shape(images)[0]) if crop else None

        def per_image(image: tf.Tensor, place: tf.Tensor) -> tf.Tensor:
            if size:
                image = resize.center_crop(image, size)
            return crop.apply(image, tf.gather(draws, place)) if crop else image

        return self._split.pixels(images, per_image, self._sides)

    def _scale(self, images: tf.Tensor) -> tf.Tensor:
        if self._value_range is None:
            return resize.to_uint8(images)
        low, high = self._value_range
        # Rounding could miss `high` by a last digit either way, so aim just past it, and clip.
        scaled = tf.cast(images, tf.float32) * ((high - low) / 255 * (1 + 2e-7)) + low
        if all(isinstance(step, (PixelStep, Latents, RandomCrop)) for step in self._steps):
            return tf.clip_by_value(scaled, min(low, high), max(low, high))
        return scaled  # a user's step may leave 0..255 on purpose


def _to_float(images: tf.Tensor) -> tf.Tensor:
    return tf.cast(images, tf.float32)


def _blanked(value: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    return value * tf.cast(tf.reshape(mask, [-1] + [1] * (value.shape.rank - 1)), value.dtype)


def _fused(
    images: tf.Tensor,
    pending: list[tuple[PixelStep, tf.Tensor]],
    last: Callable[[tf.Tensor], tf.Tensor],
) -> tf.Tensor:
    """Consecutive built-in steps and the final scaling, as one compiled pass over the pixels."""

    def run(images: tf.Tensor, draws: list[tf.Tensor]) -> tf.Tensor:
        for (step, _), drawn in zip(pending, draws, strict=True):
            images = step.apply(images, drawn)
        return last(images)

    if not pending and last is _to_float:
        return last(images)
    return tf.function(run, jit_compile=True, autograph=False)(
        images, [drawn for _, drawn in pending]
    )


def _run_users(step: Step, batch: Batch, seed: tf.Tensor) -> Batch:
    """Not compiled, which it might not survive; but with AutoGraph, as in `Dataset.map`."""

    def run(batch: Batch, seed: tf.Tensor) -> Any:
        return step(dict(batch), seed)

    result = tf.function(run)(batch, seed)
    if not isinstance(result, Mapping) or "image" not in result:
        name = getattr(step, "__name__", step)
        raise ValueError(
            f"The augmentation step {name} must return the batch: a dict with 'image'."
        )
    return {**result, "image": _to_float(result["image"])}


def _checked_steps(augment: Iterable[Step] | Step | None) -> list[Step]:
    steps: list[Any] = (
        [augment] if callable(augment) or isinstance(augment, str) else list(augment or ())
    )
    for step in steps:
        if not callable(step):
            raise ValueError(
                f"augment takes functions such as gandata.augment.flip(), not {step!r}."
            )
        module = str(step.__module__) if inspect.isfunction(step) else ""
        if module == PixelStep.__module__:
            raise ValueError(f"Call the step to make it: {step.__name__}(), not {step.__name__}.")
        if module.startswith("tensorflow.python.ops.image"):
            raise ValueError(
                f"{step.__name__} takes images, and a step is a function (batch, seed) -> batch, "
                "where batch is a dict. Wrap it in one, or use a step of gandata.augment."
            )
    return steps


def _checked_range(value_range: Any) -> tuple[float, float] | None:
    if value_range is None:
        return None
    try:
        low, high = map(float, value_range)
    except (TypeError, ValueError):
        low = high = math.nan
    if not math.isfinite(high - low) or low == high:
        raise ValueError(f"value_range must be (low, high), such as (-1, 1), not {value_range!r}.")
    return low, high
