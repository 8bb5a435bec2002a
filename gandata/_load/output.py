"""From a parsed batch to what the trainer gets: size, augmentation, scaling and layout."""

import contextvars
import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from gandata._console import some
from gandata._errors import height_and_width
from gandata._format.kinds import ClassField, ImageField
from gandata._format.schema import cells, select
from gandata._load import python_calls, resize
from gandata._load.draws import Draws
from gandata._load.parse import Batch, one_text
from gandata._load.pictures import Pictures, center_cut
from gandata._load.split import Split
from gandata._load.step_types import BuiltIn, Cropping, PixelStep, Step, current_pictures
from gandata._load.steps import Crop, Dequantize, Latents
from gandata._read.mixture import Mixture

# Batches in the making may take about this much, however many cores there are.
_BYTES_AHEAD = 128 * 10**6
_HUGE_BATCH = 512 * 10**6  # as float32. Such batches are made one at a time.
_FRESH_MEMORY = 32 << 20  # above this, glibc gets each block anew from the system

Pending = list[tuple[PixelStep, tf.Tensor]]  # steps that are yet to be applied, with their draws


class Output:
    """The arguments that shape a batch, checked once."""

    def __init__(
        self,
        data: Split | Mixture,
        share: int,
        *,
        fields: Iterable[str] | None,
        size: int | Sequence[int] | None,
        augment: Iterable[Step] | Step = (),
        value_range: tuple[float, float] | None,
        one_hot: bool,
        as_supervised: bool,
        channels_first: bool,
        mixed_sizes: bool = False,
    ) -> None:
        schema, self.share = data.schema, share
        self.schema = select(schema, fields)
        chosen = {n: f for n, f in self.schema.items() if isinstance(f, ImageField)}
        self.pictures = pictures = Pictures(chosen, cells(schema), isinstance(data, Mixture))
        self.steps, self._value_range = _checked_steps(augment), _checked_range(value_range)
        self._texts = [n for n, f in self.schema.items() if f.kind == "texts"]
        self.uses = [*range(len(self.steps)), *self._texts]
        self._channels_first = channels_first
        height, width, _ = schema.get("image", ImageField()).shape
        sides = (height, width) if size is None else height_and_width(size)
        self._cuts = []
        if size is not None and sides != (height, width):
            self._cuts.append(center_cut(pictures.in_cells("size", height_and_width(size))))
        first = self.steps[0] if self.steps else None
        self._crop = first if isinstance(first, Cropping) else None
        if isinstance(first, Crop) and any(map(_is_below, sides, first.size)):
            raise ValueError(f"crop{first.size} is larger than the images, which are {sides}.")
        self.has_cuts = bool(chosen and (self._cuts or self._crop))
        sides = self._crop.size if self._crop else sides
        if None in sides and pictures.fields and not mixed_sizes:
            raise ValueError(
                f"The images of {data} differ in size, so they can't form a batch. Pass "
                "size=, or make gandata.augment.random_crop(size) the first augmentation step."
            )
        self._one_hot = [n for n, f in self.schema.items() if one_hot and isinstance(f, ClassField)]
        if one_hot and not self._one_hot:
            has = "vector labels" if "label" in self.schema else "none"
            raise ValueError(f"one_hot needs class labels, and {data} has {has}.")
        pair = ["image", "label"] if fields is None else list(self.schema)
        self._pair = pair if as_supervised else None
        if self._pair and (len(self._pair) != 2 or set(self._pair) - self.schema.keys()):
            raise ValueError(
                f"as_supervised needs an image and a label, or two fields=. "
                f"{data} has {', '.join(schema)}."
            )
        if value_range is None and any(isinstance(step, Dequantize) for step in self.steps):
            raise ValueError("dequantize needs value_range: rounding to uint8 would undo it.")
        self._float_bytes = 4 * share * pictures.samples(sides) + 1
        # How many batches to make at once, and how many finished ones to keep ready.
        self.ahead = max(2, min((os.cpu_count() or 1) + 2, 32, _BYTES_AHEAD // self._float_bytes))
        if self._float_bytes > _HUGE_BATCH:
            self.ahead = 1

    def crop_draws(self, draws: Sequence[Draws]) -> tf.Tensor:
        """The draws that `cut` needs, with a row for each example of a batch."""
        return draws[0].uniform([self.share, 4]) if self._crop else tf.zeros([self.share, 0])

    def cut(self, batch: Batch, crop_draws: tf.Tensor) -> Batch:
        """Decode, bring to `size`, and crop if that is the first step. It takes part of a batch."""
        crop = [self._crop.cut(crop_draws, self.pictures)] if self._crop else []
        return self.pictures.cut(batch, [*self._cuts, *crop])

    def finish(self, batch: Batch, draws: Sequence[Draws], mask: tf.Tensor | None) -> Any:
        """All that follows `cut`. `draws` has one item for each step."""
        pictures, steps = self.pictures, list(zip(self.steps, draws, strict=False))
        for number, name in enumerate(self._texts, len(steps)):
            batch[name] = one_text(
                batch[name], draws[number].uniform([self.share]) if draws else 0.0
            )
        if mask is not None:
            batch = {name: _blanked(value, mask) for name, value in batch.items()} | {"mask": mask}
        for name in self._one_hot:  # before the steps, so that one of them can mix labels
            batch[name] = tf.one_hot(batch[name], len(self.schema[name].names))
        pending: Pending = []
        for step, own in steps[1:] if self._crop else steps:
            if isinstance(step, PixelStep):
                if step.targets(pictures):
                    pending.append((step, step.drawn_for(batch, own, pictures)))
            elif isinstance(step, Latents):
                batch = step.run(batch, own, pictures)
            else:
                batch, pending = _fused(batch, pictures, pending, _to_float), []
                if isinstance(step, BuiltIn):
                    batch = step.run(batch, own, pictures)
                else:
                    batch = _run_users(step, batch, own.seed, pictures)
        batch = self._scaled(batch, pending)
        if not self._pair:
            return batch
        if extra := sorted(batch.keys() - {*self._pair, "mask"}):
            raise ValueError(
                f"as_supervised would drop {', '.join(extra)}. "
                "Take the batch as a dict, or choose two fields=."
            )
        return tuple(batch[name] for name in (*self._pair, "mask") if name in batch)

    def _scaled(self, batch: Batch, pending: Pending) -> Batch:
        fused = partial(_fused, batch, self.pictures, pending, channels_first=self._channels_first)
        if self._value_range is None:
            return fused(resize.to_uint8)
        scale = partial(self._scale, *self._value_range)
        if not (self.pictures.in_python and _FRESH_MEMORY < self._float_bytes <= _HUGE_BATCH):
            return fused(scale)
        batch = fused(lambda images: images if images.dtype == tf.uint8 else scale(images))
        table = tf.function(scale, jit_compile=True, autograph=False)(tf.range(256.0))
        unscaled = [name for name in self.pictures.images if batch[name].dtype == tf.uint8]
        return batch | {name: python_calls.look_up(table, batch[name]) for name in unscaled}

    def _scale(self, low: float, high: float, images: tf.Tensor) -> tf.Tensor:
        # Rounding could miss `high` by a last digit either way, so aim just past it, and clip.
        scaled = tf.cast(images, tf.float32) * ((high - low) / 255 * (1 + 2e-7)) + low
        if all(isinstance(step, BuiltIn) for step in self.steps):
            return tf.clip_by_value(scaled, min(low, high), max(low, high))
        return scaled  # a user's step may leave 0..255 on purpose


def _is_below(side: int | None, least: int) -> bool:
    return side is not None and side < least


def _to_float(images: tf.Tensor) -> tf.Tensor:
    return tf.cast(images, tf.float32)


def _blanked(value: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    is_real = tf.reshape(mask, [-1] + [1] * (value.shape.rank - 1))
    return tf.where(is_real, value, tf.zeros_like(value))


def _fused(
    batch: Batch,
    pictures: Pictures,
    pending: Pending,
    last: Callable[[tf.Tensor], tf.Tensor],
    channels_first: bool = False,
) -> Batch:
    """Consecutive built-in steps and the final scaling, as one compiled pass over the pixels."""

    def run(values: Batch, drawn: list[tf.Tensor]) -> Batch:
        for (step, _), own in zip(pending, drawn, strict=True):
            values = step.applied(values, own, pictures)
        values = values | {name: last(values[name]) for name in pictures.images}
        if channels_first:
            return {n: tf.transpose(v, [0, 3, 1, 2]) for n, v in values.items()}
        return values

    values = {name: batch[name] for name in pictures.fields}
    # Compiling is for one shape, so it would happen again for each image of mixed sizes.
    is_fixed = all(value.shape[1:].is_fully_defined() for value in values.values())
    if values and is_fixed and (pending or last not in (_to_float, resize.to_uint8)):
        run = tf.function(run, jit_compile=True, autograph=False)
    return batch | run(values, [drawn for _, drawn in pending])


def _run_users(step: Step, batch: Batch, seed: tf.Tensor, pictures: Pictures) -> Batch:
    """Not compiled, which it might not survive; but with AutoGraph, as in `Dataset.map`."""

    def run(batch: Batch, seed: tf.Tensor) -> Any:
        return step(dict(batch), seed)

    context = contextvars.copy_context()
    context.run(current_pictures.set, pictures)
    result = context.run(tf.function(run), batch, seed)
    if not isinstance(result, Mapping) or pictures.fields.keys() - result.keys():
        name = getattr(step, "__name__", step)
        raise ValueError(
            f"The augmentation step {name} must return the batch: a dict with "
            f"{some(list(pictures.fields))}."
        )
    return pictures.as_floats(result)


def _checked_steps(augment: Any) -> list[Step]:
    is_one = callable(augment) or isinstance(augment, str)
    steps: list[Any] = [augment] if is_one else list(augment or ())
    for step in steps:
        if not callable(step):
            raise ValueError(
                f"augment takes functions such as gandata.augment.flip(), not {step!r}."
            )
        module = str(step.__module__) if inspect.isfunction(step) else ""
        if module == Latents.__module__:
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
