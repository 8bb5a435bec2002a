"""`Loader`'s batches in tf.data. They are made in Python, in the process that called the loader.

TensorFlow takes over after the first crop where it must, for a user's steps, and where it is
faster, for small pictures.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from gandata._base.threads import Crew
from gandata._dataset.mixture import Mixture
from gandata._loader import pipeline
from gandata._loader.examples import Examples
from gandata._loader.maker import SCALED_WIDTHS, Maker
from gandata._loader.output import BUCKET_FIELDS, Output
from gandata._loader.ranks import usual_threads
from gandata._loader.steps import Latents
from gandata._loader.stream import Job
from gandata._tf import python_calls
from gandata._tf.windows.batches import batches_ahead
from gandata._tf.windows.draws import ExampleDraws
from gandata._tf.windows.finish import finish
from gandata._tf.windows.parse import Batch

_KEYS = "keys of draws"
_CALL_BYTES = 4 << 20


def batches(
    data: Mixture,
    examples: Examples,
    output: Output,
    job: Callable[[int], Job],
    steps: range,
    share: int,
    is_full: bool = True,
) -> tf.data.Dataset:
    """Each call into Python makes whole batches, so nothing there outlives the iterator."""
    only_cuts = output.built_in < len(output.steps) or (output.is_small and not output.buckets)
    maker, threads = Maker(data, examples, output, only_cuts), usual_threads()
    specs = _specs(output, share if is_full else None, only_cuts, job(steps.start if steps else 0))

    # Many steps of small examples are made as one batch, since each call has its cost.
    is_even = is_full and not any(None in spec.shape.as_list() for spec in specs.values())
    is_many = (
        is_even and output.is_small and not (output.buckets or (examples.remote and not data.cache))
    )
    at_once = (
        max(1, int(_CALL_BYTES / share / max(output.samples, examples.record_bytes, 1024)))
        if is_many
        else 1
    )

    def make(first: np.int64) -> list[Any]:
        jobs = list(map(job, range(first, min(int(first) + at_once, steps.stop))))
        own = Job.joined(jobs)
        if maker.is_light(own):
            batch = maker.make(own)
        else:
            with Crew(1, pipeline.GRACE) as fetcher, Crew(threads, pipeline.GRACE) as workers:
                waits = examples.waits_for(own.indices)
                fetched = fetcher.submit(examples.read, own.indices) if waits else None
                batch = maker.start(own, workers, threads, fetched)()
        if own.keys is not None:
            batch[_KEYS] = np.ascontiguousarray(own.keys.view(np.int64).T)
        return [np.array(v, object) if isinstance(v, list) else v for v in map(batch.get, specs)]

    def made(first: tf.Tensor) -> Batch:
        each = [
            tf.TensorSpec([None, *s.shape[1:]], s.dtype) if at_once > 1 else s
            for s in specs.values()
        ]
        return dict(zip(specs, python_calls.call(make, [first], each), strict=True))

    def finished(batch: Batch) -> Batch:
        batch = dict(batch)
        draws = (
            list(map(ExampleDraws.of, tf.unstack(batch.pop(_KEYS), axis=1)))
            if _KEYS in batch
            else []
        )
        pictures = replace(output.pictures, scaled_widths=batch.pop(SCALED_WIDTHS, None))
        return finish(output, batch, draws, pictures)

    ahead = batches_ahead(output, share)
    calls = min(2, ahead)
    if examples.remote:
        python_calls.watch_for_ctrl_c()
        calls = min(pipeline.fetches_at_once(share * at_once, examples.record_bytes), ahead * 8)
    numbers = tf.data.Dataset.range(steps.start, max(steps.start, steps.stop), at_once)
    alone = int(output.has_cuts and not examples.remote)  # the first batch gets all the cores
    rest = numbers.skip(1) if alone else numbers
    dataset = rest.map(made, calls, deterministic=True, use_unbounded_threadpool=calls > 1)
    if alone:
        dataset = numbers.take(1).map(made).concatenate(dataset)
    if at_once > 1:
        dataset = dataset.rebatch(share, drop_remainder=True)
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
        specs[_KEYS] = tf.TensorSpec([count, len(output.uses)], tf.int64)
    return specs
