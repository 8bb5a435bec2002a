"""Where the built-in steps get their random numbers. The first axis of a draw is the batch's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from gandata._load import seeds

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
        return cls(tf.stack([keys[0], keys[-1]]), keys)

    def _bits(self, shape: Any, finish: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
        """`finish` gets 32 random bits for each item, and must be exact even when compiled."""

        def draw(keys: tf.Tensor, rest: tf.Tensor) -> tf.Tensor:
            mixed = seeds.fold(tf.bitcast(keys, tf.uint64)[:, None], tf.range(tf.reduce_prod(rest)))
            return finish(tf.cast(tf.bitwise.right_shift(mixed, np.uint64(32)), tf.int64))

        rest = tf.cast(shape[1:], tf.int64)
        values = tf.function(draw, jit_compile=True, autograph=False)(self.keys, rest)
        return tf.reshape(values, shape)

    def uniform(self, shape: Any, low: float = 0, high: float = 1) -> tf.Tensor:
        unit = self._bits(shape, lambda bits: tf.cast(bits // 256, tf.float32) * 2.0**-24)
        return unit if (low, high) == (0, 1) else low + (high - low) * unit

    def below(self, shape: Any, limit: int) -> tf.Tensor:
        return self._bits(shape, lambda bits: tf.cast(bits * limit // 2**32, tf.int32))

    def normal(self, shape: Any) -> tf.Tensor:
        unit = self._bits(shape, lambda bits: (tf.cast(bits, tf.float64) + 0.5) * 2.0**-32)
        return tf.cast(tf.math.ndtri(unit), tf.float32)


def step_seeds(keys: Sequence[Sequence[np.uint64]], start_step: int) -> tf.data.Dataset:
    """For each training step from `start_step` on, a stateless seed from each pair of keys."""

    def fold(steps: tf.Tensor) -> tf.Tensor:
        folded = seeds.fold(np.array(keys, np.uint64).reshape(-1, 2), steps[:, None, None])
        return tf.bitcast(folded, tf.int64)

    steps = tf.data.Dataset.range(start_step, np.iinfo(np.int64).max)
    return steps.batch(_SEEDS_AT_ONCE).map(fold).unbatch()
