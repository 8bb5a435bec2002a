"""Stateless augmentation for `gandata.load(augment=[...])`.

A step is a function `(batch, seed) -> batch`. Every field of kind `image` is float32 NHWC on the
0..255 scale, and `seed` is a stateless seed of shape [2], new for each host, training step and
augmentation step. Your own functions mix freely with these. Steps that move pixels move all of
an example's pictures alike, and steps that change colours touch only `image`.
"""

from gandata._load.differentiable import diff_augment
from gandata._load.steps import (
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
