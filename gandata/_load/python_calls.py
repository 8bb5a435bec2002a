"""Calling Python from tf.data, in a way that lets the process exit with a live iterator."""

import atexit
import gc
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.data.ops.multi_device_iterator_ops import OwnedMultiDeviceIterator


def call(function: Callable[..., Any], arguments: Sequence[Any], spec: tf.TensorSpec) -> tf.Tensor:
    _stop_at_exit()
    result = tf.numpy_function(function, arguments, spec.dtype, stateful=False)
    return tf.ensure_shape(result, spec.shape)


@cache
def _stop_at_exit() -> None:
    atexit.register(_stop_iterators)


def _stop_iterators() -> None:
    """A thread that asks for Python while it shuts down never returns, and TensorFlow would wait
    for that thread for ever. Dropping an iterator's resources now ends its threads in time."""
    for thing in gc.get_objects():
        if type(thing) in (OwnedIterator, OwnedMultiDeviceIterator):
            vars(thing).clear()
