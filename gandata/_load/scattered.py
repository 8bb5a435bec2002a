"""Batches of records from anywhere in a split, for the global order and for chosen classes.

The records are read in Python, by the same code as `Reader`'s, so this runs only in the process
that called the loader.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gandata._load import batches, python_calls
from gandata._load.batches import Finish
from gandata._load.output import Output
from gandata._read.mixture import Mixture
from gandata._read.order import GlobalOrder, Groups, Integers, fold, root_key

_SMALLEST_READ = 2 << 20  # bytes that are worth a call into Python


def record_bytes(data: Mixture) -> float:
    shards = [shard for part in data.parts for shard in part.manifest.split(data.split)]
    return sum(shard.bytes for shard in shards) / len(data)


def _is_remote(data: Mixture) -> bool:
    return any(part.folder.is_remote for part in data.parts)


def read(data: Mixture, groups: Groups, ranks: tf.data.Dataset, share: int) -> tf.data.Dataset:
    """Pieces of records, from runs of their ranks among the groups' members."""

    def payloads(wanted: Integers) -> NDArray[Any]:
        return np.array(data.payloads(groups.indices(wanted)), object)

    size = record_bytes(data)
    steps = 1 if _is_remote(data) else max(1, int(_SMALLEST_READ / size / share))
    piece = min(steps * share, batches.piece_length(size))
    # Small reads from a disk are all Python's work, and a second thread would only contend with it.
    calls = 4 if _is_remote(data) else 1 if steps > 1 else 2
    spec = tf.TensorSpec([None], tf.string)
    return ranks.rebatch(piece).map(
        lambda r: python_calls.call(payloads, [r], spec), calls, deterministic=True
    )


def _blocks(
    order: GlobalOrder, start_step: int, function: Callable[[Integers], NDArray[Any]], *more: int
) -> tf.data.Dataset:
    """`function` of this host's positions, for many steps at once."""
    at_once = order.steps_at_once
    spec = tf.TensorSpec([at_once, *more, order.hosts.share], tf.int64)

    def block(step: int) -> NDArray[Any]:
        return function(order.positions(int(step), at_once)).view(np.int64)

    steps = tf.data.Dataset.range(start_step, np.iinfo(np.int64).max, at_once)
    return steps.map(lambda step: python_calls.call(block, [step], spec)).prefetch(1)


def example_keys(order: GlobalOrder, start_step: int, count: int) -> tf.data.Dataset:
    """For each step, a key for each of `count` augmentation steps and each example."""
    roots = np.array(
        [root_key(order.seed, order.split, "draws", n) for n in range(count)], np.uint64
    )
    return _blocks(order, start_step, lambda p: fold(roots[:, None], p[:, None]), count).unbatch()


def shuffled(
    data: Mixture,
    order: GlobalOrder,
    start_step: int,
    steps: int | None,
    output: Output,
    finish: Finish,
) -> tf.data.Dataset:
    groups, share = order.groups, order.hosts.share
    ranks = partial(_blocks, order, start_step, order.ranks)
    # From a bucket, nothing is fetched before it is needed.
    if not _is_remote(data) and batches.fits_memory(data.schema, len(groups), record_bytes(data)):
        everything = read(data, groups, tf.data.Dataset.range(len(groups)).batch(4096), share)
        return batches.from_memory(
            everything, len(groups), lambda: ranks().unbatch(), output, finish
        )
    needed = ranks().unbatch().take(-1 if steps is None else steps)
    return batches.from_pieces(read(data, groups, needed, share), share, output, finish)
