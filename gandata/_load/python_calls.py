"""Calling Python from tf.data, in a way that lets the process exit with a live iterator."""

import atexit
import gc
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.data.ops.multi_device_iterator_ops import OwnedMultiDeviceIterator


def call(function: Callable[..., Any], arguments: Sequence[Any], specs: Any) -> Any:
    """`specs` describes the result: a `TensorSpec`, or several."""
    _stop_at_exit()
    each = tf.nest.flatten(specs)
    results = tf.numpy_function(function, arguments, [s.dtype for s in each], stateful=False)
    shaped = map(tf.ensure_shape, tf.nest.flatten(results), (spec.shape for spec in each))
    return tf.nest.pack_sequence_as(specs, list(shaped))


@cache
def _stop_at_exit() -> None:
    atexit.register(_stop_iterators)


def _stop_iterators() -> None:
    """A thread that asks for Python while it shuts down never returns, and TensorFlow would wait
    for that thread for ever. Dropping an iterator's resources now ends its threads in time."""
    for thing in gc.get_objects():
        if type(thing) in (OwnedIterator, OwnedMultiDeviceIterator):
            vars(thing).clear()
