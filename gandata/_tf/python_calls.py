"""Calling Python from tf.data, in a way that lets the process exit with a live iterator."""

import atexit
import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.data.ops.multi_device_iterator_ops import OwnedMultiDeviceIterator

from gandata._storage.remote import stop_waiting

# Another process can't run the op, and TensorFlow's error then shows nothing but its name.
_OP_NAME = "gandata.load_needs_shuffle_windows_to_run_in_another_process"


def call(function: Callable[..., Any], arguments: Sequence[Any], specs: Any) -> Any:
    """`specs` describes the result: a `TensorSpec`, or several."""
    _stop_at_exit()
    each = tf.nest.flatten(specs)
    results = tf.numpy_function(function, arguments, [s.dtype for s in each], False, _OP_NAME)
    shaped = map(tf.ensure_shape, tf.nest.flatten(results), (spec.shape for spec in each))
    return tf.nest.pack_sequence_as(specs, list(shaped))


@cache
def watch_for_ctrl_c() -> None:
    """Python handles no signal while the trainer waits inside TensorFlow, as it may in an outage.

    So a thread learns of Ctrl-C from the wakeup descriptor, unless something else uses that.
    """
    if threading.current_thread() is not threading.main_thread():
        return
    ours, theirs = os.pipe()
    os.set_blocking(theirs, False)
    if (other := signal.set_wakeup_fd(theirs, warn_on_full_buffer=False)) != -1:
        signal.set_wakeup_fd(other)
        return

    def watch() -> None:
        while signals := os.read(ours, 64):
            if signal.SIGINT in signals:
                stop_waiting()

    threading.Thread(target=watch, daemon=True).start()


@cache
def _stop_at_exit() -> None:
    atexit.register(_stop_iterators)


def _stop_iterators() -> None:
    """A thread that asks for Python while it shuts down never returns, and TensorFlow would wait
    for that thread for ever. Dropping an iterator's resources now ends its threads in time."""
    stop_waiting(for_good=True)
    error = getattr(sys, "last_value", None)
    while error:  # the frames of an uncaught error, such as Ctrl-C, hold the resources too
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
    for thing in gc.get_objects():
        if type(thing) in (OwnedIterator, OwnedMultiDeviceIterator):
            vars(thing).clear()
