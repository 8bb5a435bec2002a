"""Stateless randomness from integer arithmetic alone, so that no TensorFlow release can move it."""

import numpy as np
import tensorflow as tf


def _mix(x: tf.Tensor) -> tf.Tensor:
    """SplitMix64's output function, a bijection on 64 bits."""
    x += np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ tf.bitwise.right_shift(x, np.uint64(shift))) * np.uint64(factor)
    return x ^ tf.bitwise.right_shift(x, np.uint64(31))


def fold(key: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
    """A new key from a key and an int64."""
    return _mix(tf.bitwise.bitwise_xor(tf.cast(key, tf.uint64), _mix(tf.cast(number, tf.uint64))))


def permutation(key: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
    """0..length-1, by falling `fold(key, i)` as int64. Those never tie, so any sort agrees."""
    ranks = tf.bitcast(fold(key, tf.range(length, dtype=tf.int64)), tf.int64)
    return tf.cast(tf.math.top_k(ranks, tf.cast(length, tf.int32)).indices, tf.int64)


def below(key: tf.Tensor, limit: int) -> tf.Tensor:
    return tf.math.floormod(tf.bitcast(key, tf.int64), limit)
