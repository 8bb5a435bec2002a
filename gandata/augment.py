"""Stateless augmentation for the loaders' `augment=[...]`. Importing it imports no TensorFlow.

A step is a function `(batch, seed) -> batch`. Every field of kind `image` is float32 NHWC on the
0..255 scale, and `seed` has the shape [2], and is new for each host, training step and
augmentation step. Your own functions mix freely with these: on NumPy arrays in `Loader`, and on
TensorFlow's tensors in `load`. Steps that move pixels move all of an example's pictures alike, and
steps that change colours touch only `image`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gandata._base.console import warn
from gandata._base.errors import UsageError, import_tensorflow
from gandata._loader.steps import (
    color_jitter,
    crop,
    dequantize,
    flip,
    latents,
    pad_crop,
    random_crop,
    rotate90,
)

__all__ = [
    "color_jitter",
    "crop",
    "dequantize",
    "diff_augment",
    "flip",
    "latents",
    "pad_crop",
    "random_crop",
    "rotate90",
]


def diff_augment(
    images: Any, seed: Any, policy: str | Sequence[str] = "color,translation,cutout"
) -> Any:
    """Augment a TensorFlow batch of float NHWC images, so that gradients pass through.

    Args:
        images: A batch, usually in -1..1. The result is not clipped.
        seed: A stateless seed of shape [2]. Give each step, replica and batch its own.
        policy: Any of `color`, `translation` and `cutout`, in the order to apply them.
    """
    libraries = {kind.__module__.partition(".")[0] for kind in type(images).__mro__}
    if libraries & {"torch", "jax", "jaxlib"}:
        raise UsageError(
            f"diff_augment is for TensorFlow's tensors, and would cut off the gradients of this "
            f"{type(images).__name__}. Use a DiffAugment that is written for your framework."
        )
    import_tensorflow("diff_augment")
    if isinstance(images, np.ndarray):
        warn("diff_augment is TensorFlow's: it turns this NumPy array into a TensorFlow tensor.")
    from gandata._tf.differentiable import augmented

    return augmented(images, seed, policy)
