"""`Loader`'s batches in tf.data. They are made in Python, in the process that called the loader.

TensorFlow takes over after the first crop where it must, for a user's steps, and where it is
faster, for small pictures.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from gandata._batch import pipeline
from gandata._batch.examples import Examples
from gandata._batch.maker import SCALED_WIDTHS, Maker
from gandata._load import python_calls
from gandata._load.batches import batches_ahead
from gandata._load.draws import ExampleDraws
from gandata._load.finish import finish
from gandata._load.parse import Batch
from gandata._read.mixture import Mixture
from gandata._read.stream import Job
from gandata._steps.output import BUCKET_FIELDS, Output
from gandata._steps.steps import Latents
from gandata._threads import Crew

_KEYS = "keys of draws"


def batches(
    data: Mixture,
    examples: Examples,
    output: Output,
    job: Callable[[int], Job],
    steps: range,
    share: int,
    is_full: bool = True,
) -> tf.data.Dataset:
    """Each call into Python makes one whole batch, so nothing there outlives the iterator."""
    only_cuts = output.built_in < len(output.steps) or (output.is_small and not output.buckets)
    maker, threads = Maker(data, examples, output, only_cuts), pipeline.usual_threads()
    specs = _specs(output, share if is_full else None, only_cuts, job(steps.start if steps else 0))

    def make(step: np.int64) -> list[Any]:
        own = job(int(step))
        if maker.is_light:
            batch = maker.make(own)
        else:
            with Crew(1, pipeline.GRACE) as fetcher, Crew(threads, pipeline.GRACE) as workers:
                waits = examples.waits_for(own.indices)
                fetched = fetcher.submit(examples.read, own.indices) if waits else None
                batch = maker.start(own, workers, threads, fetched)()
        if own.keys is not None:
            batch[_KEYS] = own.keys.view(np.int64)
        return [np.array(v, object) if isinstance(v, list) else v for v in map(batch.get, specs)]

    def made(step: tf.Tensor) -> Batch:
        return dict(zip(specs, python_calls.call(make, [step], list(specs.values())), strict=True))

    def finished(batch: Batch) -> Batch:
        batch = dict(batch)
        draws = list(map(ExampleDraws.of, tf.unstack(batch.pop(_KEYS)))) if _KEYS in batch else []
        pictures = replace(output.pictures, scaled_widths=batch.pop(SCALED_WIDTHS, None))
        return finish(output, batch, draws, pictures)

    ahead = batches_ahead(output, share)
    # Light batches are all Python's work, and a second thread would only contend with the first.
    calls = 1 if maker.is_light else min(2, ahead)
    if examples.remote:
        calls = min(pipeline.fetches_at_once(share, examples.record_bytes), ahead * 8)
    numbers = tf.data.Dataset.range(steps.start, max(steps.start, steps.stop))
    dataset = numbers.map(made, calls, deterministic=True, use_unbounded_threadpool=calls > 1)
    return dataset.map(finished, ahead, deterministic=True) if only_cuts else dataset


def _specs(
    output: Output, count: int | None, only_cuts: bool, job: Job
) -> dict[str, tf.TensorSpec]:
    """What the maker's batches hold."""
    pictures, rows = output.pictures, dict[str, tuple[Any, Any]]()
    for name, field in output.schema.items():
        rows[name] = ((), tf.string) if field.dtype == "str" else (field.shape, field.dtype)
    for name, picture in pictures.fields.items():
        whole = output.cut_sides if only_cuts else output.last_sides
        sides = [side and side * pictures.cells[name] // pictures.cell for side in whole]
        is_first = output.channels_first and not only_cuts
        is_scaled = output.value_range and name in pictures.images and not only_cuts
        shape = [picture.shape[2], *sides] if is_first else [*sides, picture.shape[2]]
        rows[name] = shape, tf.float32 if is_scaled else picture.dtype
    rows |= {name: ([len(output.schema[name].names)], tf.float32) for name in output.one_hot}
    if output.buckets:
        rows |= dict.fromkeys(BUCKET_FIELDS, ([2], tf.int64))
        rows |= {SCALED_WIDTHS: ([], tf.int64)} if only_cuts else {}
    if job.mask is not None:
        rows["mask"] = [], tf.bool
    for step in () if only_cuts else output.steps:
        rows |= {"z": ([step.dim], tf.float32)} if isinstance(step, Latents) else {}
    specs = {name: tf.TensorSpec([count, *shape], dtype) for name, (shape, dtype) in rows.items()}
    if only_cuts and output.steps:
        specs[_KEYS] = tf.TensorSpec([len(output.uses), count], tf.int64)
    return specs
