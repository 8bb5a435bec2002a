"""Checkpoints, from their index alone. The one part of the tools that imports TensorFlow."""

import math
import os
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from gandata._base.errors import import_tensorflow
from gandata._tools.doctor.tensors import LARGE, Tensor, looks_like_images

_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
# TensorFlow 2's slots, and TensorFlow 1's, carry their variable's name.
_NAMED_SLOT = re.compile(
    r"(.*?)/(?:\.OPTIMIZER_SLOT/.*"
    r"|(?:Adam|AdamW|Adamax|Nadam|Momentum|RMSProp|Adagrad|Adadelta|Ftrl|ExponentialMovingAverage)(?:_\d+)?)"
)
# Keras keeps its optimizers' slots in numbered lists.
_LISTED_SLOT = re.compile(
    r"(?i).*opt.*/(?:_variables|_momentums|_velocities|_velocity_hats|momentums|variables)/\d+|.*/_(?:variables|momentums|velocities)/\d+"
)


@contextmanager
def _without_stderr() -> Iterator[None]:
    """TensorFlow's C++ side prints at import, whatever its log level."""
    sys.stderr.flush()
    saved = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def in_checkpoint(prefix: str) -> tuple[list[Tensor], int]:
    """The large variables, each with its optimizer slots, and the bytes of all variables."""
    with _without_stderr():
        tf = import_tensorflow("Reading a checkpoint")
        try:
            reader = tf.compat.v1.train.NewCheckpointReader(prefix)
            shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
        except (tf.errors.OpError, RuntimeError, IndexError) as error:
            raise ValueError("it is not a checkpoint's index, or is damaged") from error
    tensors = {}
    for key, shape in sorted(shapes.items()):
        if (dtype := dtypes[key]).is_numeric or dtype.is_bool:
            name, size = key.removesuffix(_VALUE), math.prod(shape) * dtype.size
            tensors[name] = Tensor(name, tuple(shape), dtype.name, size, "weights")
    total = sum(tensor.bytes for tensor in tensors.values())
    large = [tensor for tensor in _with_slots(tensors) if tensor.bytes >= LARGE]
    for tensor in large:
        is_stack = len(tensor.shape) > 2 and looks_like_images(tensor.name, tensor.shape)
        if is_stack and not tensor.slots:
            tensor.kind = "data"
    return large, total


def _with_slots(tensors: dict[str, Tensor]) -> list[Tensor]:
    variables: list[Tensor] = []
    listed: list[Tensor] = []

    def add(owner: Tensor, slot: Tensor) -> None:
        owner.bytes += slot.bytes
        owner.slots += 1

    for name, tensor in tensors.items():
        if (match := _NAMED_SLOT.fullmatch(name)) and match[1] in tensors:
            add(tensors[match[1]], tensor)
        else:
            (listed if _LISTED_SLOT.fullmatch(name) else variables).append(tensor)
    # A listed slot has only its shape to go by; variables of one shape share them evenly.
    by_shape = defaultdict(list)
    for tensor in variables:
        by_shape[tensor.shape].append(tensor)
    for slot in listed:
        if owners := by_shape[slot.shape]:
            add(min(owners, key=lambda owner: owner.slots), slot)
        else:
            variables.append(slot)
    return variables
