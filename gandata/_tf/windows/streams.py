"""Batches in the windowed order, or in the stored one. All of it is pure TensorFlow."""

from functools import partial

import numpy as np
import tensorflow as tf

from gandata._loader import examples
from gandata._loader.output import Output
from gandata._order.hosts import Hosts
from gandata._tf.passes import Passes
from gandata._tf.windows import order
from gandata._tf.windows.batches import Batcher
from gandata._tf.windows.order import Order, Runs
from gandata._tf.windows.split import Split


def stored(split: Split, start: int, end: int) -> tf.data.Dataset:
    """Pieces of a range of records, in the order of the files."""
    sequence = tf.range(len(split.shards), dtype=tf.int64)
    runs = order.runs_of(split.counts, sequence, np.int64(start), np.int64(end - start))
    return split.pieces(runs, max(1, order.window_records(split.shards) // 16))


def one_pass(split: Split, total: int, hosts: Hosts, pad: bool, output: Output) -> tf.data.Dataset:
    """Records are stored in the order of their keys' hashes, so the first are a fair sample."""
    (start, end), share = hosts.range_of(total), hosts.share
    steps = -(-total // (share * hosts.hosts))

    def mask(step: tf.Tensor) -> tf.Tensor:
        return tf.range(share, dtype=tf.int64) < end - start - step * share

    numbers = partial(tf.data.Dataset.range, steps)
    batcher = Batcher(output, share, split.record_bytes, numbers, mask=mask if pad else None)
    records = stored(split, start, end)
    if pad and (missing := steps * share - (end - start)):
        records = records.concatenate(stored(split, 0, 1).map(lambda one: tf.tile(one, [missing])))
    return batcher.from_pieces(records, is_full=pad or (end - start) % share == 0)


def windowed(split: Split, stream: Order, passes: Passes, batcher: Batcher) -> tf.data.Dataset:
    """From memory or from disk. Both ways give the same batches."""
    share = batcher.share

    def ordered() -> tf.data.Dataset:
        return passes.over(lambda first, end: stream.windows(first * share, end * share))

    def rows(runs: Runs, picks: tf.Tensor) -> tf.Tensor:
        starts = tf.gather(tf.cumsum(split.counts, exclusive=True), runs.shard) + runs.first
        return tf.gather(tf.ragged.range(starts, starts + runs.length).flat_values, picks)

    def batches_of_rows() -> tf.data.Dataset:
        return ordered().map(rows).prefetch(1).rebatch(share, drop_remainder=True)

    if examples.fits_memory(batcher.output, len(split), batcher.record_bytes):
        return batcher.from_memory(stored(split, 0, len(split)), len(split), batches_of_rows)
    piece = min(share, batcher.piece)

    def read(runs: Runs, picks: tf.Tensor) -> tf.data.Dataset:
        return split.window(runs).map(lambda records: (records, picks))

    def serve(records: tf.Tensor, picks: tf.Tensor) -> tf.data.Dataset:
        lows = tf.data.Dataset.range(0, tf.size(picks, tf.int64), piece)
        return lows.map(lambda low: tf.gather(records, picks[low : low + piece]))

    windows = ordered().flat_map(read)
    if batcher.ahead > 1:  # a huge batch takes whole windows, and is itself read ahead
        windows = windows.prefetch(1)
    return batcher.from_pieces(windows.flat_map(serve))
