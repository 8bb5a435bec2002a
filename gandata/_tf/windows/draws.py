"""Where the windowed order's steps get their random numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from gandata._order.global_order import root_key
from gandata._tf.passes import Passes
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


def step_seeds(
    purpose: Sequence[int | str], uses: Sequence[int | str], passes: Passes
) -> tf.data.Dataset:
    """For each training step, a stateless seed for each use."""
    keys = [root_key(*purpose, use, half) for use in uses for half in (0, 1)]

    def fold(steps: tf.Tensor) -> tf.Tensor:
        folded = seeds.fold(np.array(keys, np.uint64).reshape(-1, 2), steps[:, None, None])
        return tf.bitcast(folded, tf.int64)

    steps = passes.over(tf.data.Dataset.range)
    return steps.batch(_SEEDS_AT_ONCE).map(fold).unbatch()
