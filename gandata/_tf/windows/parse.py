"""From records to tensors: the one place where the loaders know the kinds of field."""

import tensorflow as tf

from gandata._format.kinds import ArrayField, ClassField, Field, NumberField, TextsField
from gandata._format.schema import Schema

Batch = dict[str, tf.Tensor]

_BETWEEN_TEXTS = b"\xff"  # which UTF-8 never holds. Joined texts batch like any string.
_SIGNED = {"uint32": "int32", "uint64": "int64"}  # decode_raw lacks the unsigned ones


def parse(records: tf.Tensor, schema: Schema) -> Batch:
    """A whole batch at once. Raw pictures become pixels; encoded ones stay bytes."""
    batch = tf.io.parse_example(records, {name: _feature(f) for name, f in schema.items()})
    for name, field in schema.items():
        if isinstance(field, TextsField):
            batch[name] = tf.strings.reduce_join(batch[name], axis=1, separator=_BETWEEN_TEXTS)
        elif isinstance(field, ArrayField) or getattr(field, "encoding", None) == "raw":
            signed = _SIGNED.get(field.dtype)
            values = tf.io.decode_raw(batch[name], signed or field.dtype)
            values = tf.bitcast(values, field.dtype) if signed else values
            batch[name] = tf.reshape(values, [records.shape[0] or -1, *field.shape])
    return {name: batch[name] for name in schema}


def one_text(joined: tf.Tensor, drawn: tf.Tensor | float) -> tf.Tensor:
    """Of each example's texts, the one that a uniform draw picks."""
    texts = tf.strings.split(joined, _BETWEEN_TEXTS)
    places = tf.cast(drawn * tf.cast(texts.row_lengths(), tf.float32), tf.int64)
    return tf.ensure_shape(tf.gather(texts.values, texts.row_starts() + places), joined.shape)


def _feature(field: Field) -> tf.io.FixedLenFeature | tf.io.RaggedFeature:
    if isinstance(field, TextsField):
        return tf.io.RaggedFeature(tf.string)
    if isinstance(field, (ClassField, NumberField)):
        return tf.io.FixedLenFeature(field.shape, tf.as_dtype(field.dtype))
    return tf.io.FixedLenFeature([], tf.string)
