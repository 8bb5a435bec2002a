"""Batches of records from anywhere in a split, for the global order and for chosen classes.

The records are read in Python, by the same code as `Reader`'s, so this runs only in the process
that called the loader.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gandata._load import batches, python_calls, raw_images
from gandata._load.batches import Batcher
from gandata._read.mixture import Mixture
from gandata._read.order import GlobalOrder, Groups, Integers, fold, root_key

_SMALLEST_READ = 2 << 20  # bytes that are worth a call into Python


def read(
    data: Mixture,
    groups: Groups,
    ranks: tf.data.Dataset,
    batcher: Batcher,
    images_separately: bool = False,
) -> tf.data.Dataset:
    """Pieces of records, from runs of their ranks among the groups' members.

    With `images_separately`, their images are taken out of them by `raw_images`.
    """

    def payloads(wanted: Integers) -> NDArray[Any]:
        return np.array(data.payloads(groups.indices(wanted)), object)

    def piece(wanted: tf.Tensor) -> Any:
        if images_separately:
            return raw_images.read(data, groups, wanted)
        return python_calls.call(payloads, [wanted], tf.TensorSpec([None], tf.string))

    share = batcher.output.share
    steps = 1 if data.is_remote else max(1, int(_SMALLEST_READ / batcher.record_bytes / share))
    # Small reads from a disk are all Python's work, and a second thread would only contend with it.
    calls = 4 if data.is_remote else 1 if steps > 1 else 2
    return ranks.rebatch(min(steps * share, batcher.piece)).map(piece, calls, deterministic=True)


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


def example_keys(order: GlobalOrder, start_step: int, uses: list[Any]) -> tf.data.Dataset:
    """For each step, a key for each use and each example."""
    roots = np.array([root_key(order.seed, order.split, "draws", n) for n in uses])
    return _blocks(
        order, start_step, lambda p: fold(roots[:, None], p[:, None]), len(uses)
    ).unbatch()


def stored(
    data: Mixture, groups: Groups, batcher: Batcher, start: int, end: int
) -> tf.data.Dataset:
    """Pieces of a range of the groups' members."""
    return read(data, groups, tf.data.Dataset.range(start, end).batch(4096), batcher)


def shuffled(
    data: Mixture, order: GlobalOrder, start_step: int, steps: int | None, batcher: Batcher
) -> tf.data.Dataset:
    groups, count = order.groups, len(order.groups)

    def ranks() -> tf.data.Dataset:
        return _blocks(order, start_step, order.ranks).unbatch()

    # From an object store, nothing is fetched before it is needed.
    if not data.is_remote and batches.fits_memory(data.schema, count, batcher.record_bytes):
        return batcher.from_memory(stored(data, groups, batcher, 0, count), count, ranks)
    needed = ranks().take(-1 if steps is None else steps)
    if data.is_remote or not raw_images.are_large(batcher.output.schema):
        return batcher.from_pieces(read(data, groups, needed, batcher))
    pieces = read(data, groups, needed, batcher, images_separately=True)
    return batcher.from_pieces(pieces, parser=raw_images.parse_rest)
