"""What both orders share: holding a split in memory, and making batches of bounded size."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from gandata._format.kinds import ImageField
from gandata._format.schema import Schema
from gandata._load import order
from gandata._load.output import Output
from gandata._load.parse import Batch, parse

_DECODE_AT_ONCE = 256
_PIECE_BYTES = 40 * 10**6  # glibc gives blocks above 32 MiB straight back to the system

Parser = Callable[[Any], Batch]  # from an element of a dataset to a parsed batch
Finish = Callable[[tf.data.Dataset, Parser], tf.data.Dataset]


def fits_memory(schema: Schema, examples: int, record_bytes: float) -> bool:
    """Whether these examples, decoded, are no larger than a window."""
    shapes = [f.shape for f in schema.values() if isinstance(f, ImageField)]
    pixels = sum(math.prod(side or math.inf for side in shape) for shape in shapes)
    rest = record_bytes if schema.keys() - {"image", "label"} else 0
    return examples * max(pixels, rest) <= order.WINDOW_BYTES


def piece_length(record_bytes: float) -> int:
    """How many records to handle at once, where a whole batch of them could be very large."""
    return max(1, int(_PIECE_BYTES / record_bytes))


def from_memory(
    records: tf.data.Dataset,
    count: int,
    rows: Callable[[], tf.data.Dataset],
    output: Output,
    finish: Finish,
) -> tf.data.Dataset:
    """All records are decoded when iteration starts, so that none of them is in the graph."""

    def decode(piece: tf.Tensor) -> Batch:
        return output.pictures.cut(parse(piece, output.schema))

    def serve(everything: Batch) -> tf.data.Dataset:
        return finish(rows(), lambda picks: {k: tf.gather(v, picks) for k, v in everything.items()})

    decoded = records.rebatch(_DECODE_AT_ONCE).map(decode, tf.data.AUTOTUNE, deterministic=True)
    return decoded.rebatch(count).flat_map(serve)


def from_pieces(
    pieces: tf.data.Dataset, share: int, output: Output, finish: Finish, is_full: bool = True
) -> tf.data.Dataset:
    """Parsing copies each record twice, so very large batches are parsed before they are joined."""
    parser = partial(parse, schema=output.schema)
    if output.batches_ahead(share) > 1:
        return finish(pieces.rebatch(share, drop_remainder=is_full), parser)
    return finish(
        pieces.map(lambda piece: parser(piece)).rebatch(share, drop_remainder=is_full), dict
    )
