"""The built-in steps in NumPy. `_tf/windows/arithmetic.py` does the same in TensorFlow.

Small pictures are handled as one array. Large ones are a list, so that moving them only makes
views, and each is copied once, into its batch.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gandata._dataset.cutting import Batch, Images, apply_cut, whole_sides
from gandata._dataset.pictures import Pictures
from gandata._format.pixels import contiguous
from gandata._loader import steps
from gandata._loader.boxes import step_cut
from gandata._loader.draws import ExampleDraws
from gandata._loader.plan import Drawn, drawn_for
from gandata._order.buckets import scaled_sizes


def run(step: steps.BuiltIn, batch: Batch, drawn: Drawn, pictures: Pictures) -> Batch:
    """No array of `batch` is changed."""
    count, cell = len(drawn), pictures.cell
    if isinstance(step, steps.Latents):
        return batch | {"z": step.draw(ExampleDraws(drawn), [count], cell)}
    if isinstance(step, steps.Cropping) and pictures.fields:
        cut = step_cut(step, whole_sides(batch, pictures), drawn, pictures)
        return _shifted(apply_cut(batch, cut, pictures), cut.corners * cell)
    if not isinstance(step, steps.PixelStep) or not (names := step.targets(pictures)):
        return batch
    height, width, channels = batch[names[0]][0].shape
    step.check((height, width), pictures)
    if step.draws_noise:
        drawn = step.draw(ExampleDraws(drawn), (count, height, width, channels), cell)
    batch = batch | {name: _applied(step, batch[name], drawn, name, pictures) for name in names}
    if isinstance(step, steps.PadCrop):
        return _shifted(batch, drawn * cell - step.padding)
    if isinstance(step, steps.Flip) and pictures.bucket and "crop_top_left" in batch:
        scaled_widths = scaled_sizes(batch["original_size"], pictures.bucket)[:, 1]
        spare = scaled_widths - width * cell // pictures.cells[names[0]]
        top, left = batch["crop_top_left"].T
        batch["crop_top_left"] = np.stack([top, np.where(drawn, spare - left, left)], 1)
    return batch


def run_alone(step: steps.BuiltIn, batch: Batch, seed: Any, pictures: Pictures) -> Batch:
    """For a built-in step that a user calls."""
    keys = ExampleDraws.from_seed(seed, len(batch[next(iter(pictures.fields or batch))])).keys
    result = run(step, as_floats(batch, pictures), drawn_for(step, keys, pictures), pictures)
    return as_floats(result, pictures)


def as_floats(batch: Batch, pictures: Pictures) -> Batch:
    """The pictures as a user's step gets them."""
    kinds = {name: np.float32 if name in pictures.images else None for name in pictures.fields}
    return batch | {name: np.asarray(batch[name], kind) for name, kind in kinds.items()}


def _shifted(batch: Batch, by: NDArray[Any]) -> Batch:
    if "crop_top_left" not in batch:
        return batch
    return batch | {"crop_top_left": batch["crop_top_left"] + by}


def _applied(
    step: steps.PixelStep, images: Images, drawn: NDArray[Any], name: str, pictures: Pictures
) -> Images:
    match step:
        case steps.Flip():
            return _where(drawn > 0, _mirrored, images)
        case steps.Rotate90():
            images = _where(drawn % 2 > 0, lambda x: np.rot90(x, 1, (-3, -2)), images)
            return _where(drawn > 1, lambda x: x[..., ::-1, ::-1, :], images)
        case steps.PadCrop():
            cell, fill = pictures.cells[name], 0 if name in pictures.images else step.mask_fill
            return _pad_crop(images, step.padding // pictures.cell * cell, drawn * cell, fill)
        case steps.ColorJitter():
            return _color_jitter(np.array(images, np.float32), drawn)
    return (np.asarray(images, np.float32) + drawn) * (255 / 256)


def _mirrored(images: NDArray[Any]) -> NDArray[Any]:
    if images.ndim == 3:
        return images[:, ::-1]
    if images.dtype != np.uint8 or images.shape[3] != 3 or images.shape[2] % 8:
        return contiguous(images[:, :, ::-1])
    # Reversing a line's bytes, eight at a time, and then swapping red and blue back is twice as
    # fast as moving each sample.
    words = images.reshape(-1, images.shape[2] * 3).view(">u8")[:, ::-1]
    samples = (
        words.astype("<u8")
        .view(np.uint8)
        .reshape(len(images), images.shape[1] * words.shape[1] * 8)
    )
    changes = (samples[:, 2:] ^ samples[:, :-2]) & _reds(samples.shape[1])
    samples[:, :-2] ^= changes
    samples[:, 2:] ^= changes
    return samples.reshape(images.shape)


@lru_cache(maxsize=8)
def _reds(samples: int) -> NDArray[np.uint8]:
    return np.resize(np.array([255, 0, 0], np.uint8), samples - 2)


def _where(chosen: NDArray[np.bool_], move: Callable[[Any], Any], images: Images) -> Images:
    if isinstance(images, list):
        return [move(one) if moves else one for one, moves in zip(images, chosen, strict=True)]
    result = images.copy()
    result[chosen] = move(images[chosen])
    return result


def _pad_crop(images: Images, padding: int, corners: NDArray[Any], fill: int) -> Images:
    count, (height, width, channels) = len(images), images[0].shape
    shape = count, height + 2 * padding, width + 2 * padding, channels
    padded = np.full(shape, fill, images[0].dtype)
    inner = padded[:, padding : padding + height, padding : padding + width]
    if not isinstance(images, list):
        inner[:] = images
        # Whole lines of samples, which NumPy copies as blocks.
        lines = padded.reshape(count, shape[1], -1)
        windows: Any = sliding_window_view(lines, (count, height, width * channels))[0]
        chosen = windows[corners[:, 0], corners[:, 1] * channels, np.arange(count)]
        return chosen.reshape(images.shape)
    np.stack(images, out=inner)
    pairs = zip(padded, corners.tolist(), strict=True)
    return [one[top : top + height, left : left + width] for one, (top, left) in pairs]


def _color_jitter(images: NDArray[np.float32], drawn: NDArray[Any]) -> NDArray[np.float32]:
    """In place. The three changes add up to one scaling and one offset for each pixel."""
    brightness, contrast, saturation = drawn.T[:, :, None, None]
    weights = steps.LUMA if images.shape[3] > 1 else (1.0,)
    grey: Any = sum(images[..., n] * weight for n, weight in enumerate(weights)) * brightness
    offsets = grey * ((1 - saturation) * contrast) + grey.mean((1, 2), keepdims=True) * (
        1 - contrast
    )
    for n in range(len(weights)):
        images[..., n] = (images[..., n] * (brightness * saturation * contrast) + offsets).clip(
            0, 255
        )
    return images
