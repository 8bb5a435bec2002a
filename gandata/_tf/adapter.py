"""The Python engine's batches in tf.data. They are made in the process that called the loader.

TensorFlow runs only the user's own steps. Whatever follows one of those goes back to Python, so
the batches are exactly `Loader`'s.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from gandata._base.threads import Crew
from gandata._dataset.pictures import Pictures
from gandata._loader import pipeline
from gandata._loader.arithmetic import as_floats
from gandata._loader.maker import Maker
from gandata._loader.output import BUCKET_FIELDS, Output
from gandata._loader.plan import BatchPlan, drawn_for, keys_at
from gandata._loader.ranks import usual_threads
from gandata._loader.steps import BuiltIn, Cropping, Latents, Step
from gandata._loader.users_steps import run_step
from gandata._order.streams import Slots
from gandata._tf import python_calls
from gandata._tf.passes import Passes
from gandata._tf.windows.batches import batches_ahead
from gandata._tf.windows.finish import run_users
from gandata._tf.windows.parse import Batch

Specs = dict[str, tf.TensorSpec]

_CALL_BYTES = 16 << 20


def batches(
    maker: Maker,
    slots: Callable[[int], Slots],
    passes: Passes,
    share: int,
    stream: tuple[int, str] = (0, ""),
    is_full: bool = True,
) -> tf.data.Dataset:
    """Each call into Python makes whole batches, so nothing there outlives the iterator."""
    output, examples, threads = maker.output, maker.examples, usual_threads()
    specs = _specs(output, share if is_full else None, slots(0))
    later = range(output.built_in, len(output.steps))
    at_once = _steps_per_call(maker, share) if _is_fixed(specs) else 1

    def make(first: np.int64, end: np.int64) -> Any:
        """The batch, and for the later steps each example's keys and its bucket."""
        chosen = Slots.joined([slots(n) for n in range(first, min(first + at_once, end))])
        batch = _made(maker, BatchPlan.of(output, chosen, stream), threads)
        if chosen.positions is None or not later:
            return [batch[name] for name in specs]
        keys = np.stack([keys_at(chosen.positions, stream, n) for n in later], 1)
        buckets = np.tile(chosen.bucket or (0, 0), (len(keys), 1))
        return [*map(batch.get, specs), keys.view(np.int64), buckets]

    def made(first: tf.Tensor, end: tf.Tensor) -> Any:
        more = [tf.TensorSpec([share, n], tf.int64) for n in (len(later), 2) if later]
        each = [*specs.values(), *more]
        each = [tf.TensorSpec([None, *s.shape[1:]], s.dtype) for s in each] if at_once > 1 else each
        values = python_calls.call(make, [first, end], each)
        batch = dict(zip(specs, values, strict=False))
        return (batch, *values[-2:]) if later else batch

    ahead = batches_ahead(output, share)
    calls = min(2, ahead)
    if examples.remote:
        python_calls.watch_for_ctrl_c()
        calls = min(pipeline.fetches_at_once(share * at_once, examples.record_bytes), ahead * 8)
    numbers = passes.over(
        lambda first, end: tf.data.Dataset.range(first, end, at_once).map(lambda n: (n, end))
    )
    alone = int(output.has_cuts and not examples.remote)  # the first batch gets all the cores
    rest = numbers.skip(1) if alone else numbers
    dataset = rest.map(made, calls, deterministic=True, use_unbounded_threadpool=calls > 1)
    if alone:
        dataset = numbers.take(1).map(made).concatenate(dataset)
    if at_once > 1:
        dataset = dataset.flat_map(lambda *joined: _divided(joined if later else joined[0], share))
    if later:
        dataset = dataset.map(
            lambda *element: _finished(maker, *element), ahead, deterministic=True
        )
    return (
        dataset.map(lambda batch: output.naming.applied(batch))
        if output.naming.renames
        else dataset
    )


def _divided(joined: Any, share: int) -> tf.data.Dataset:
    """Each step's batch as a slice, which shares its memory where `rebatch` would copy it."""

    def batch(start: tf.Tensor) -> Any:
        def part(values: tf.Tensor) -> tf.Tensor:
            return tf.ensure_shape(values[start : start + share], [share, *values.shape[1:]])

        return tf.nest.map_structure(part, joined)

    count = tf.shape(tf.nest.flatten(joined)[0], tf.int64)[0]
    return tf.data.Dataset.range(0, count, share).map(batch)


def _is_fixed(specs: Specs) -> bool:
    return all(spec.shape.is_fully_defined() for spec in specs.values())


def _steps_per_call(maker: Maker, share: int) -> int:
    """Many steps of small examples are made as one batch, since each call has its cost."""
    output, examples = maker.output, maker.examples
    if not output.is_small or output.buckets or (examples.remote and not examples.data.cache):
        return 1
    rows = min(len(examples.data), _CALL_BYTES / max(output.samples, examples.record_bytes, 1024))
    return max(1, int(rows / share))


def _made(maker: Maker, plan: BatchPlan, threads: int) -> dict[str, Any]:
    if maker.is_light(plan):
        return maker.make(plan)
    with Crew(1, pipeline.GRACE) as fetcher, Crew(threads, pipeline.GRACE) as workers:
        waits = maker.examples.waits_for(plan.indices)
        fetched = fetcher.submit(maker.examples.read, plan.indices) if waits else None
        return maker.start(plan, workers, threads, fetched)()


def _finished(maker: Maker, batch: Batch, keys: tf.Tensor, buckets: tf.Tensor) -> Batch:
    """From the first of a user's steps on."""
    output, waiting = maker.output, list[tuple[Step, tf.Tensor]]()
    pictures = replace(output.pictures, bucket=buckets[0] if output.buckets else None)
    for step, column in zip(output.steps[output.built_in :], tf.unstack(keys, axis=1), strict=True):
        if isinstance(step, BuiltIn):
            waiting.append((step, column))
            continue
        if waiting:
            batch, waiting = _in_python(maker, batch, waiting, buckets[0], is_last=False), []
        batch = run_users(step, batch, tf.gather(column, [0, column.shape[0] - 1]), pictures)
    return _in_python(maker, batch, waiting, buckets[0], is_last=True)


def _in_python(
    maker: Maker,
    batch: Batch,
    steps: Sequence[tuple[Step, tf.Tensor]],
    bucket: tf.Tensor,
    is_last: bool,
) -> Batch:
    """Built-in steps with their keys, and after the last step the scaling."""
    output = maker.output
    names = [n for n in (*output.pictures.fields, *BUCKET_FIELDS) if n in batch]
    specs = {name: tf.TensorSpec.from_tensor(batch[name]) for name in names}
    for step, keys in steps:
        specs = _after(step, specs, output.pictures, keys.shape[0])
    specs = _scaled(specs, output) if is_last else specs

    def run(sides: Any, *arrays: Any) -> list[Any]:
        pictures = replace(output.pictures, bucket=tuple(sides) if output.buckets else None)
        values = dict(zip(names, arrays, strict=False))
        for (step, _), keys in zip(steps, arrays[len(names) :], strict=True):
            values = run_step(step, values, drawn_for(step, keys.view("u8"), pictures), pictures)
        values = as_floats(values, pictures)
        return list(map((maker.scaled(values) if is_last else values).get, specs))

    if not specs:
        return batch
    arguments = [bucket, *map(batch.get, names), *(keys for _, keys in steps)]
    return batch | dict(
        zip(specs, python_calls.call(run, arguments, [*specs.values()]), strict=True)
    )


def _specs(output: Output, count: int | None, slots: Slots) -> Specs:
    """What the maker's batches hold."""
    pictures, rows = output.pictures, dict[str, tuple[Any, Any]]()
    for name, field in output.schema.items():
        rows[name] = ((), tf.string) if field.dtype == "str" else (field.shape, field.dtype)
    for name, picture in pictures.fields.items():
        shape = [*pictures.sides(name, output.cut_sides), picture.shape[2]]
        rows[name] = shape, tf.float32 if name in pictures.images else picture.dtype
    rows |= {name: ([len(output.schema[name].names)], tf.float32) for name in output.one_hot}
    rows |= {f"{name}_length": ([], tf.int64) for name in output.sequences}
    rows |= dict.fromkeys(BUCKET_FIELDS if output.buckets else (), ([2], tf.int64))
    rows |= {} if slots.is_real is None else {"mask": ([], tf.bool)}
    specs = {name: tf.TensorSpec([count, *shape], dtype) for name, (shape, dtype) in rows.items()}
    for step in itertools.islice(output.steps, output.built_in):
        specs = _after(step, specs, pictures, count)
    return specs if output.has_users_steps else _scaled(specs, output)


def _after(step: Step, specs: Specs, pictures: Pictures, count: int | None) -> Specs:
    if isinstance(step, Latents):
        return specs | {"z": tf.TensorSpec([count, step.dim])}
    specs = dict(specs)
    for name in pictures.fields if isinstance(step, Cropping) else ():
        sides = pictures.sides(name, step.size)  # type: ignore[attr-defined]
        specs[name] = tf.TensorSpec([count, *sides, specs[name].shape[3]], specs[name].dtype)
    return specs


def _scaled(specs: Specs, output: Output) -> Specs:
    specs, axes = dict(specs), (0, 3, 1, 2) if output.channels_first else range(4)
    for name in output.pictures.fields:
        shape, dtype = specs[name].shape.with_rank(4), specs[name].dtype
        is_rounded = name in output.pictures.images and not output.scale
        specs[name] = tf.TensorSpec(
            [shape[axis] for axis in axes], tf.uint8 if is_rounded else dtype
        )
    return specs
