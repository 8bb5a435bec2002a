"""The global order over small images that fit in memory, which TensorFlow gathers fastest."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from gandata._dataset.mixture import Mixture
from gandata._loader.output import Output
from gandata._loader.stream import Job
from gandata._order.global_order import Groups
from gandata._order.hosts import Hosts
from gandata._tf import python_calls
from gandata._tf.windows.batches import Batcher
from gandata._tf.windows.draws import ExampleDraws
from gandata._tf.windows.parse import Batch


def can_serve(output: Output) -> bool:
    """Cuts, texts and shapes are `Loader`'s work."""
    return output.is_small and not (output.has_cuts or output.buckets or output.texts)


def batches(
    data: Mixture,
    groups: Groups,
    output: Output,
    job: Callable[[int], Job],
    steps: range,
    hosts: Hosts,
) -> tf.data.Dataset:
    members, schema = np.sort(groups.indices(np.arange(len(groups)))), output.schema
    at_once, share = hosts.steps_at_once, hosts.share

    def read(_: Any) -> list[Any]:
        chunks = np.array_split(members, len(members) // 4096 + 1)
        columns = (data.columns(chunk, schema) for chunk in chunks)
        parts = [[field.stacked(own[name]) for name, field in schema.items()] for own in columns]
        return list(map(np.concatenate, zip(*parts, strict=True)))

    def block(first: np.int64) -> Any:
        """For each step, the examples' places in memory, and then their keys for each use."""
        jobs: list[Any] = list(map(job, range(first, first + at_once)))
        indices = np.array([own.indices for own in jobs])
        places = indices if groups.members is None else members.searchsorted(indices)
        return np.hstack([places[:, None], np.array([own.keys for own in jobs]).view(np.int64)])

    def serve(everything: Batch) -> tf.data.Dataset:
        spec = tf.TensorSpec([at_once, 1 + len(output.uses), share], tf.int64)
        firsts = tf.data.Dataset.range(steps.start, steps.stop, at_once)
        each = firsts.map(lambda n: python_calls.call(block, [n], spec)).prefetch(1).unbatch()
        batcher = Batcher(
            output, share, 1, lambda: each, lambda own: [*map(ExampleDraws.of, tf.unstack(own)[1:])]
        )
        return batcher.gathered(everything)

    specs = [
        tf.TensorSpec([len(members), *f.shape], tf.string if f.dtype == "str" else f.dtype)
        for f in schema.values()
    ]
    once = tf.data.Dataset.range(1)
    decoded = once.map(
        lambda n: dict(zip(schema, python_calls.call(read, [n], specs), strict=True))
    )
    return decoded.flat_map(serve).take(len(steps))
