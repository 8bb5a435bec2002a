"""Batches in the stream's order, from memory or from disk. Both ways give the same batches."""

import math
from collections.abc import Callable
from functools import partial

import tensorflow as tf

from gandata._format.kinds import ImageField
from gandata._load import order
from gandata._load.order import Order, Runs
from gandata._load.output import Output
from gandata._load.parse import Batch, parse
from gandata._load.split import Split

# Takes batches of anything, and the function that turns one into a parsed batch.
Finish = Callable[[tf.data.Dataset, Callable[[tf.Tensor], Batch]], tf.data.Dataset]

_DECODE_AT_ONCE = 256


def fits_memory(split: Split) -> bool:
    """Whether the decoded split is no larger than a window."""
    shapes = [f.shape for f in split.manifest.schema.values() if isinstance(f, ImageField)]
    pixels = sum(math.prod(side or math.inf for side in shape) for shape in shapes)
    rest = sum(shard.bytes for shard in split.shards) if split.manifest.other_fields else 0
    return max(split.examples * pixels, rest) <= order.WINDOW_BYTES


def stored(split: Split, start: int, end: int) -> tf.data.Dataset:
    """Pieces of a range of records, in the order of the files."""
    piece = max(1, order.window_records(split.shards) // 8)

    def read(low: tf.Tensor) -> tf.data.Dataset:
        sequence = tf.range(len(split.shards), dtype=tf.int64)
        return split.records(
            order.runs_of(split.counts, sequence, low, tf.minimum(end - low, piece))
        )

    return tf.data.Dataset.range(start, end, piece).flat_map(read)


def from_memory(
    split: Split, stream: Order, position: int, batch_size: int, output: Output, finish: Finish
) -> tf.data.Dataset:
    """The split is read and decoded when iteration starts, so none of it is in the graph."""

    def decode(records: tf.Tensor) -> Batch:
        return output.pictures.cut(parse(records, output.schema))

    def rows(runs: Runs, picks: tf.Tensor) -> tf.Tensor:
        starts = tf.gather(tf.cumsum(split.counts, exclusive=True), runs.shard) + runs.first
        return tf.gather(tf.ragged.range(starts, starts + runs.length).flat_values, picks)

    def serve(everything: Batch) -> tf.data.Dataset:
        batches = (
            stream.windows(position).map(rows).prefetch(1).rebatch(batch_size, drop_remainder=True)
        )
        return finish(
            batches, lambda picks: {k: tf.gather(v, picks) for k, v in everything.items()}
        )

    pieces = stored(split, 0, split.examples).rebatch(_DECODE_AT_ONCE)
    return (
        pieces.map(decode, tf.data.AUTOTUNE, deterministic=True)
        .rebatch(split.examples)
        .flat_map(serve)
    )


def from_disk(
    split: Split, stream: Order, position: int, batch_size: int, output: Output, finish: Finish
) -> tf.data.Dataset:
    """One window is served while the next is read."""

    def read(runs: Runs, picks: tf.Tensor) -> tf.data.Dataset:
        return split.records(runs).map(lambda records: (records, picks))

    def serve(records: tf.Tensor, picks: tf.Tensor) -> tf.data.Dataset:
        lows = tf.data.Dataset.range(0, tf.size(picks, tf.int64), batch_size)
        return lows.map(lambda low: tf.gather(records, picks[low : low + batch_size]))

    windows = stream.windows(position).flat_map(read).prefetch(1)
    return finish(
        windows.flat_map(serve).rebatch(batch_size, drop_remainder=True),
        partial(parse, schema=output.schema),
    )
