"""A finite stream that goes on with the next epochs when it is iterated again, as by Keras.

The count of finished passes is a variable that the pipeline makes for itself, wherever it runs. So
nothing has to initialise it, and nothing here needs Python.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

_NO_END = 2**42  # steps, so that their positions in the stream fit in 64 bits


@dataclass(frozen=True)
class Passes:
    start: int  # the first pass's first step
    length: int | None  # None if the stream has no end
    is_continued: bool = True
    _name: str = field(default_factory=lambda: f"gandata_passes_{uuid.uuid4().hex}")

    def over(self, make: Callable[[tf.Tensor, tf.Tensor], tf.data.Dataset]) -> tf.data.Dataset:
        """`make` gets this pass's first step, and the step at which it ends."""
        if not (self.length and self.is_continued):
            end = _NO_END if self.length is None else self.start + self.length
            return make(np.int64(self.start), np.int64(end))

        def this_pass(_: tf.Tensor) -> tf.Tensor:
            return self.start + self._finished() * self.length

        first = tf.data.Dataset.range(1).map(this_pass)
        return first.flat_map(lambda step: make(step, step + self.length))

    def counted(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        """Apply it after all prefetching, so that a pass ends only as its last batch is taken."""
        if not (self.length and self.is_continued):
            return batches

        def finish() -> tf.Tensor:
            count = self._finished() + 1
            done = tf.raw_ops.AssignVariableOp(resource=self._variable(), value=count)
            with tf.control_dependencies([done]):
                return tf.identity(count)

        def taken(number: tf.Tensor, batch: object) -> object:
            count = tf.cond(tf.equal(number + 1, self.length), finish, lambda: number)
            with tf.control_dependencies([count]):
                return tf.nest.map_structure(tf.identity, batch)

        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False
        return batches.enumerate().map(taken).with_options(options)

    def _variable(self) -> tf.Tensor:
        return tf.raw_ops.VarHandleOp(dtype=tf.int64, shape=[], shared_name=self._name)

    def _finished(self) -> tf.Tensor:
        return tf.cond(
            tf.raw_ops.VarIsInitializedOp(resource=self._variable()),
            lambda: tf.raw_ops.ReadVariableOp(resource=self._variable(), dtype=tf.int64),
            lambda: tf.zeros([], tf.int64),
        )
