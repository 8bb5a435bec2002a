"""From a parsed batch to what the trainer gets: size, augmentation, scaling and layout."""

import contextvars
import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import tensorflow as tf

from gandata._console import some
from gandata._errors import height_and_width
from gandata._format.kinds import ClassField, ImageField
from gandata._format.schema import Schema, cells, select
from gandata._load import resize
from gandata._load.draws import Draws
from gandata._load.parse import Batch
from gandata._load.pictures import Pictures, center_cut
from gandata._load.step_types import BuiltIn, Cropping, PixelStep, Step, current_pictures
from gandata._load.steps import Crop, Dequantize, Latents

# Batches in the making may take about this much, however many cores there are.
_BYTES_AHEAD = 128 * 10**6
_HUGE_BATCH = 512 * 10**6  # as float32. Such batches are made one at a time.


class Output:
    """The arguments that shape a batch, checked once."""

    def __init__(
        self,
        schema: Schema,
        shown: str,
        *,
        fields: Iterable[str] | None,
        size: int | Sequence[int] | None,
        augment: Iterable[Step] | Step = (),
        value_range: tuple[float, float] | None,
        one_hot: bool,
        as_supervised: bool,
        channels_first: bool,
        in_python: bool,
        mixed_sizes: bool = False,
    ) -> None:
        self.schema = select(schema, fields)
        self.pictures = pictures = Pictures(
            {n: f for n, f in self.schema.items() if isinstance(f, ImageField)},
            cells(schema),
            in_python,
        )
        self.steps, self._value_range = _checked_steps(augment), _checked_range(value_range)
        self._channels_first = channels_first
        height, width, _ = schema["image"].shape
        sides = (height, width) if size is None else height_and_width(size)
        self._cuts = []
        if size is not None and sides != (height, width):
            self._cuts.append(center_cut(pictures.in_cells("size", height_and_width(size))))
        first = self.steps[0] if self.steps else None
        self._crop = first if isinstance(first, Cropping) else None
        if isinstance(first, Crop) and any(
            (side or n) < n for side, n in zip(sides, first.size, strict=True)
        ):
            raise ValueError(f"crop{first.size} is larger than the images, which are {sides}.")
        self._sides = self._crop.size if self._crop else sides
        if None in self._sides and pictures.fields and not mixed_sizes:
            raise ValueError(
                f"The images of {shown} differ in size, so they can't form a batch. Pass "
                "size=, or make gandata.augment.random_crop(size) the first augmentation step."
            )
        self._one_hot = [n for n, f in self.schema.items() if one_hot and isinstance(f, ClassField)]
        if one_hot and not self._one_hot:
            has = "vector labels" if "label" in self.schema else "none"
            raise ValueError(f"one_hot needs class labels, and {shown} has {has}.")
        self._pair = (
            (["image", "label"] if fields is None else list(self.schema)) if as_supervised else None
        )
        if self._pair and (len(self._pair) != 2 or set(self._pair) - self.schema.keys()):
            raise ValueError(
                f"as_supervised needs an image and a label, or two fields=. "
                f"{shown} has {', '.join(schema)}."
            )
        if value_range is None and any(isinstance(step, Dequantize) for step in self.steps):
            raise ValueError("dequantize needs value_range: rounding to uint8 would undo it.")

    def batches_ahead(self, batch_size: int) -> int:
        """How many batches to make at once, and how many finished ones to keep ready."""
        grid, pixels = self.pictures.cells, math.prod(side or 1024 for side in self._sides)
        samples = sum(
            f.shape[2] * (grid[n] / grid["image"]) ** 2 for n, f in self.pictures.fields.items()
        )
        batch_bytes = int(4 * batch_size * pixels * samples) + 1
        if batch_bytes > _HUGE_BATCH:
            return 1
        return max(2, min((os.cpu_count() or 1) + 2, 32, _BYTES_AHEAD // batch_bytes))

    def __call__(
        self, batch: Batch, draws: Sequence[Draws] = (), mask: tf.Tensor | None = None
    ) -> Any:
        """`draws` has one item for each step."""
        pictures, steps = self.pictures, list(zip(self.steps, draws, strict=True))
        crop = [self._crop.cut(batch, steps.pop(0)[1], pictures)] if self._crop else []
        batch = pictures.cut(batch, [*self._cuts, *crop])
        if mask is not None:
            batch = {name: _blanked(value, mask) for name, value in batch.items()} | {"mask": mask}
        for name in self._one_hot:  # before the steps, so that one of them can mix labels
            batch[name] = tf.one_hot(batch[name], len(self.schema[name].names))
        pending: list[tuple[PixelStep, tf.Tensor]] = []
        for step, own in steps:
            if isinstance(step, PixelStep):
                if step.targets(pictures):
                    pending.append((step, step.drawn_for(batch, own, pictures)))
            elif isinstance(step, Latents):
                batch = step.run(batch, own, pictures)
            else:
                batch, pending = _fused(batch, pictures, pending, _to_float), []
                is_ours = isinstance(step, BuiltIn)
                batch = (
                    cast(BuiltIn, step).run(batch, own, pictures)
                    if is_ours
                    else _run_users(step, batch, own.seed, pictures)
                )
        batch = _fused(batch, pictures, pending, self._scale, self._channels_first)
        if not self._pair:
            return batch
        if extra := sorted(batch.keys() - {*self._pair, "mask"}):
            raise ValueError(
                f"as_supervised would drop {', '.join(extra)}. "
                "Take the batch as a dict, or choose two fields=."
            )
        return tuple(batch[name] for name in (*self._pair, "mask") if name in batch)

    def _scale(self, images: tf.Tensor) -> tf.Tensor:
        if self._value_range is None:
            return resize.to_uint8(images)
        low, high = self._value_range
        # Rounding could miss `high` by a last digit either way, so aim just past it, and clip.
        scaled = tf.cast(images, tf.float32) * ((high - low) / 255 * (1 + 2e-7)) + low
        if all(isinstance(step, BuiltIn) for step in self.steps):
            return tf.clip_by_value(scaled, min(low, high), max(low, high))
        return scaled  # a user's step may leave 0..255 on purpose


def _to_float(images: tf.Tensor) -> tf.Tensor:
    return tf.cast(images, tf.float32)


def _blanked(value: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    return tf.where(
        tf.reshape(mask, [-1] + [1] * (value.shape.rank - 1)), value, tf.zeros_like(value)
    )


def _fused(
    batch: Batch,
    pictures: Pictures,
    pending: list[tuple[PixelStep, tf.Tensor]],
    last: Callable[[tf.Tensor], tf.Tensor],
    channels_first: bool = False,
) -> Batch:
    """Consecutive built-in steps and the final scaling, as one compiled pass over the pixels."""

    def run(values: Batch, drawn: list[tf.Tensor]) -> Batch:
        for (step, _), own in zip(pending, drawn, strict=True):
            values = step.applied(values, own, pictures)
        values = {
            n: last(v) if pictures.fields[n].kind == "image" else v for n, v in values.items()
        }
        return (
            {n: tf.transpose(v, [0, 3, 1, 2]) for n, v in values.items()}
            if channels_first
            else values
        )

    values = {name: batch[name] for name in pictures.fields}
    # Compiling is for one shape, so it would happen again for each image of mixed sizes.
    is_fixed = all(value.shape[1:].is_fully_defined() for value in values.values())
    if values and is_fixed and (pending or last is not _to_float):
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
    return {
        **result,
        **{n: _to_float(result[n]) for n, f in pictures.fields.items() if f.kind == "image"},
    }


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
