"""From records to tensors: the one place where the loaders know the kinds of field."""

import tensorflow as tf

from gandata._format.kinds import ClassField, Field, ImageField, NumberField
from gandata._format.schema import Schema


def parse(records: tf.Tensor, schema: Schema) -> dict[str, tf.Tensor]:
    """A whole batch at once. Raw images become pixels; encoded ones stay bytes."""
    batch = tf.io.parse_example(records, {name: _feature(f) for name, f in schema.items()})
    for name, field in schema.items():
        if isinstance(field, ImageField) and field.encoding == "raw":
            values = tf.io.decode_raw(batch[name], field.dtype)
            batch[name] = tf.reshape(values, [records.shape[0] or -1, *field.shape])
    return dict(batch)


def _feature(field: Field) -> tf.io.FixedLenFeature:
    if isinstance(field, (ClassField, NumberField)):
        return tf.io.FixedLenFeature(field.shape, tf.as_dtype(field.dtype))
    return tf.io.FixedLenFeature([], tf.string)
