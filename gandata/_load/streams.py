"""Batches in the windowed order, or in the stored one. All of it is pure TensorFlow."""

import numpy as np
import tensorflow as tf

from gandata._load import batches, order
from gandata._load.batches import Finish
from gandata._load.order import Order, Runs
from gandata._load.output import Output
from gandata._load.split import Split


def stored(split: Split, start: int, end: int) -> tf.data.Dataset:
    """Pieces of a range of records, in the order of the files."""
    sequence = tf.range(len(split.shards), dtype=tf.int64)
    runs = order.runs_of(split.counts, sequence, np.int64(start), np.int64(end - start))
    return split.pieces(runs, max(1, order.window_records(split.shards) // 16))


def windowed(
    split: Split, stream: Order, position: int, share: int, output: Output, finish: Finish
) -> tf.data.Dataset:
    """From memory or from disk. Both ways give the same batches."""
    record_bytes = sum(shard.bytes for shard in split.shards) / split.examples

    def rows(runs: Runs, picks: tf.Tensor) -> tf.Tensor:
        starts = tf.gather(tf.cumsum(split.counts, exclusive=True), runs.shard) + runs.first
        return tf.gather(tf.ragged.range(starts, starts + runs.length).flat_values, picks)

    def batches_of_rows() -> tf.data.Dataset:
        return stream.windows(position).map(rows).prefetch(1).rebatch(share, drop_remainder=True)

    if batches.fits_memory(split.manifest.schema, split.examples, record_bytes):
        everything = stored(split, 0, split.examples)
        return batches.from_memory(everything, split.examples, batches_of_rows, output, finish)
    piece = min(share, batches.piece_length(record_bytes))

    def read(runs: Runs, picks: tf.Tensor) -> tf.data.Dataset:
        return split.window(runs).map(lambda records: (records, picks))

    def serve(records: tf.Tensor, picks: tf.Tensor) -> tf.data.Dataset:
        lows = tf.data.Dataset.range(0, tf.size(picks, tf.int64), piece)
        return lows.map(lambda low: tf.gather(records, picks[low : low + piece]))

    windows = stream.windows(position).flat_map(read)
    if (
        output.batches_ahead(share) > 1
    ):  # a huge batch takes whole windows, and is itself read ahead
        windows = windows.prefetch(1)
    return batches.from_pieces(windows.flat_map(serve), share, output, finish)
