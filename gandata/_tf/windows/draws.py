"""Where the built-in steps get their random numbers. The first axis of a draw is the batch's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from gandata._order.global_order import root_key
from gandata._tf.windows import seeds

_SEEDS_AT_ONCE = 256


@dataclass(frozen=True)
class Draws:
    """From one stateless seed for the whole batch."""

    seed: tf.Tensor

    def uniform(self, shape: Any, low: float = 0, high: float = 1) -> tf.Tensor:
        return tf.random.stateless_uniform(shape, self.seed, low, high)

    def below(self, shape: Any, limit: int) -> tf.Tensor:
        return tf.random.stateless_uniform(shape, self.seed, 0, limit, tf.int32)

    def normal(self, shape: Any) -> tf.Tensor:
        return tf.random.stateless_normal(shape, self.seed)


@dataclass(frozen=True)
class ExampleDraws(Draws):
    """From one key for each example, so that its draws don't depend on the rest of its batch."""

    keys: tf.Tensor

    @classmethod
    def of(cls, keys: tf.Tensor) -> "ExampleDraws":
        return cls(tf.gather(keys, [0, keys.shape[0] - 1]), keys)

    def _unit(self, shape: Any, dtype: tf.DType = tf.float32) -> tf.Tensor:
        """Numbers between 0 and 1, from integer arithmetic that is the same on any batch."""
        if isinstance(shape, list) and (count := math.prod(shape[1:])) <= 4 and dtype == tf.float32:
            # A few draws are the key's own 16-bit words, which spares a pass of mixing.
            words = tf.bitcast(self.keys, tf.uint16)[:, slice(count) if shape[1:] else 0]
            return (tf.cast(words, dtype) + 0.5) * 2.0**-16

        def draw(keys: tf.Tensor, rest: tf.Tensor) -> tf.Tensor:
            mixed = seeds.fold(tf.bitcast(keys, tf.uint64)[:, None], tf.range(tf.reduce_prod(rest)))
            return (tf.cast(tf.bitwise.right_shift(mixed, np.uint64(41)), dtype) + 0.5) * 2.0**-23

        compiled = tf.function(draw, jit_compile=True, autograph=False)
        return tf.reshape(compiled(self.keys, tf.cast(shape[1:], tf.int64)), shape)

    def uniform(self, shape: Any, low: float = 0, high: float = 1) -> tf.Tensor:
        return low + (high - low) * self._unit(shape)

    def below(self, shape: Any, limit: int) -> tf.Tensor:
        return tf.cast(self._unit(shape) * limit, tf.int32)

    def normal(self, shape: Any) -> tf.Tensor:
        return tf.cast(tf.math.ndtri(self._unit(shape, tf.float64)), tf.float32)


def step_seeds(
    purpose: Sequence[int | str], uses: Sequence[int | str], start_step: int
) -> tf.data.Dataset:
    """For each training step from `start_step` on, a stateless seed for each use."""
    keys = [root_key(*purpose, use, half) for use in uses for half in (0, 1)]

    def fold(steps: tf.Tensor) -> tf.Tensor:
        folded = seeds.fold(np.array(keys, np.uint64).reshape(-1, 2), steps[:, None, None])
        return tf.bitcast(folded, tf.int64)

    steps = tf.data.Dataset.range(start_step, np.iinfo(np.int64).max)
    return steps.batch(_SEEDS_AT_ONCE).map(fold).unbatch()
