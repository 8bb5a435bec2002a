"""The built-in augmentation steps. Each image of a batch gets draws of its own.

A step only says what it draws. Its arithmetic is in `arithmetic.py`, and for the windowed order in
`_tf/windows/arithmetic.py`.
"""

import importlib
import inspect
import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from gandata._base.errors import UsageError, height_and_width, whole_number
from gandata._base.wording import flag
from gandata._dataset.arguments import takes
from gandata._dataset.pictures import Pictures
from gandata._format.schema import in_cells
from gandata._images.masks import MAX_ID
from gandata._loader.step_batch import pictures_in
from gandata._order.buckets import Sides

Step = Callable[[dict[str, Any], Any], dict[str, Any]]

LUMA = (0.299, 0.587, 0.114)


class Draws(Protocol):
    """Random numbers for one step. The first axis of a shape is the batch's."""

    def uniform(self, shape: Any, low: float = 0, high: float = 1) -> Any: ...
    def below(self, shape: Any, limit: int) -> Any: ...
    def normal(self, shape: Any) -> Any: ...


class BuiltIn:
    name: ClassVar[str]
    moves: ClassVar[bool] = True  # it moves pixels, so it must move those of every picture alike
    draws_noise: ClassVar[bool] = False  # too many numbers for a plan, which keeps their keys

    def draw(self, draws: Draws, shape: Any, cell: int) -> Any:
        """`shape` is that of the pictures in the batch, and `cell` is that of `image`."""
        raise NotImplementedError

    def check(self, sides: tuple[int | None, int | None], pictures: Pictures) -> None:
        """Refuse what can't work on an `image` with these sides."""

    def __call__(self, batch: dict[str, Any], seed: Any) -> dict[str, Any]:
        """Apply it directly: in TensorFlow if it is given tensors, and otherwise in NumPy."""
        tf = sys.modules.get("tensorflow")
        engine = (
            "_tf.windows" if tf and any(map(tf.is_tensor, (seed, *batch.values()))) else "_loader"
        )
        run = importlib.import_module(f"gandata.{engine}.arithmetic").run_alone
        pictures = pictures_in(batch, self.name if self.moves else None)
        if isinstance(self, Flip) and "crop_top_left" in batch and pictures.bucket is None:
            raise UsageError(
                "flip can keep crop_top_left true only in the batch that a loader gave your "
                "step. Pass it that batch, or batch | {...}, or put flip() itself in augment."
            )
        result: dict[str, Any] = run(self, dict(batch), seed, pictures)
        return batch | result


class PixelStep(BuiltIn):
    """A step that keeps the shapes."""

    def targets(self, pictures: Pictures) -> list[str]:
        return [name for name in pictures.fields if self.moves or name == "image"]


class Cropping(BuiltIn):
    """A step that crops each example by itself. As the first step, it takes mixed sizes."""

    size: Sides
    filter: str

    def draw(self, draws: Draws, shape: Any, cell: int) -> Any:
        """For the aspect, the area, the top and the left."""
        return draws.uniform([shape[0], 4])

    def check(self, sides: tuple[int | None, int | None], pictures: Pictures) -> None:
        pictures.in_cells("A crop's size", self.size)


@dataclass(frozen=True)
class Flip(PixelStep):
    name = "flip"

    def draw(self, draws: Draws, shape: Any, cell: int) -> Any:
        return draws.below([shape[0]], 2)


@dataclass(frozen=True)
class PadCrop(PixelStep):
    name = "pad_crop"
    padding: int
    mask_fill: int

    def draw(self, draws: Draws, shape: Any, cell: int) -> Any:
        [padding] = in_cells("pad_crop's padding", [self.padding], cell)
        return draws.below([shape[0], 2], 2 * padding + 1)

    def check(self, sides: tuple[int | None, int | None], pictures: Pictures) -> None:
        in_cells("pad_crop's padding", [self.padding], pictures.cell)


@dataclass(frozen=True)
class Rotate90(PixelStep):
    name = "rotate90"

    def draw(self, draws: Draws, shape: Any, cell: int) -> Any:
        return draws.below([shape[0]], 4)

    def check(self, sides: tuple[int | None, int | None], pictures: Pictures) -> None:
        if sides[0] != sides[1]:
            raise UsageError(
                "rotate90 needs square images, not {1}x{0}. Pass size=.".format(*sides)
            )


@dataclass(frozen=True)
class ColorJitter(PixelStep):
    name, moves = "color_jitter", False
    strengths: tuple[float, float, float]  # brightness, contrast, saturation

    def draw(self, draws: Draws, shape: Any, cell: int) -> Any:
        return 1 + draws.uniform([shape[0], 3], -1, 1) * np.array(self.strengths, np.float32)


@dataclass(frozen=True)
class Dequantize(PixelStep):
    name, moves, draws_noise = "dequantize", False, True

    def draw(self, draws: Draws, shape: Any, cell: int) -> Any:
        return draws.uniform(shape)


@dataclass(frozen=True)
class Latents(BuiltIn):
    name, moves, draws_noise = "latents", False, True
    dim: int
    distribution: str

    def draw(self, draws: Draws, shape: Any, cell: int) -> Any:
        rows = [shape[0], self.dim]
        return draws.normal(rows) if self.distribution == "normal" else draws.uniform(rows, -1, 1)


@dataclass(frozen=True)
class Crop(Cropping):
    name, filter = "crop", "lanczos"
    size: Sides

    @property
    def too_small(self) -> str:
        return "An image is smaller than crop's {1}x{0}. Convert with {2}.".format(
            *self.size, flag("min_size", max(self.size))
        )

    def check(self, sides: tuple[int | None, int | None], pictures: Pictures) -> None:
        if any(side and side < wanted for side, wanted in zip(sides, self.size, strict=True)):
            raise UsageError(f"crop{self.size} is larger than the images, which are {sides}.")
        super().check(sides, pictures)


@dataclass(frozen=True)
class RandomCrop(Cropping):
    name = "random_crop"
    size: Sides
    area: tuple[float, float]
    aspect: tuple[float, float]
    filter: str


def flip() -> Step:
    """Mirror left to right, with probability 0.5."""
    return Flip()


def pad_crop(padding: int = 4, mask_fill: int = 0) -> Step:
    """Pad with black, and masks with `mask_fill`, and crop back to size at a random place."""
    if abs(whole_number("mask_fill", mask_fill, None)) > MAX_ID:
        raise UsageError(f"mask_fill must be within {MAX_ID:,} of 0, not {mask_fill}.")
    return PadCrop(whole_number("padding", padding, 0), int(mask_fill))


def crop(size: int | tuple[int, int]) -> Step:
    """Take a patch of this size from a random place, with no resampling."""
    return Crop(height_and_width(size))


def rotate90() -> Step:
    """Turn by 0, 90, 180 or 270 degrees. Images must be square."""
    return Rotate90()


def color_jitter(brightness: float = 0.2, contrast: float = 0.2, saturation: float = 0.2) -> Step:
    """Scale each by a factor from 1 - strength to 1 + strength, then clip. Alpha is left alone."""
    strengths = float(brightness), float(contrast), float(saturation)
    if not all(0 <= strength <= 1 for strength in strengths):
        raise UsageError(f"color_jitter's strengths must be from 0 to 1, not {strengths}.")
    return ColorJitter(strengths)


def dequantize() -> Step:
    """Spread each level over its own 256th of the range, uniformly. It needs `value_range`."""
    return Dequantize()


def latents(dim: int, distribution: str = "normal") -> Step:
    """Add `z`, of shape (batch, dim): standard `normal`, or `uniform` from -1 to 1."""
    if distribution not in ("normal", "uniform"):
        raise UsageError(f"distribution must be 'normal' or 'uniform', not {distribution!r}.")
    return Latents(whole_number("dim", dim), distribution)


def random_crop(
    size: int | tuple[int, int],
    area: tuple[float, float] = (0.5, 1.0),
    aspect: tuple[float, float] | None = None,
    filter: str = "lanczos",
) -> Step:
    """Crop a random fraction of the area, and resize it to `size`.

    `aspect` is a range of width / height, drawn log-uniformly; by default the crop has the shape
    of `size`. As the first step it works on each image by itself, so their sizes may differ.
    `filter` is `lanczos`, or `area`, an antialiased bilinear filter that is softer and faster.
    """
    if filter not in ("lanczos", "area"):
        raise UsageError(f"filter must be 'lanczos' or 'area', not {filter!r}.")
    height, width = height_and_width(size)
    ratios = (width / height,) * 2 if aspect is None else aspect
    area, ratios = _range("area", area, 1), _range("aspect", ratios, math.inf)
    return RandomCrop((height, width), area, ratios, filter)


def _range(name: str, bounds: tuple[float, ...], most: float) -> tuple[float, float]:
    is_pair = isinstance(bounds, (tuple, list)) and len(bounds) == 2
    if not (is_pair and 0 < bounds[0] <= bounds[1] <= most):
        raise UsageError(
            f"{name} must be (low, high) with 0 < low <= high <= {most}, not {bounds!r}."
        )
    return float(bounds[0]), float(bounds[1])


def checked_steps(augment: Any) -> list[Step]:
    is_many = isinstance(augment, Iterable) and not (callable(augment) or isinstance(augment, str))
    steps: list[Any] = list(augment) if is_many else [] if augment is None else [augment]
    for step in steps:
        if not callable(step):
            raise UsageError(
                f"augment takes functions such as gandata.augment.flip(), not {step!r}."
            )
        if inspect.isfunction(step) and step.__module__ == BuiltIn.__module__:
            raise UsageError(f"augment takes what {step.__name__}() gives, so call it.")
        library = (step if inspect.isfunction(step) else type(step)).__module__ or ""
        is_for_images = library.startswith(
            ("tensorflow.python.ops.image", "torchvision.", "albumentations.", "timm.")
        )
        if is_for_images or not takes(step, 2):
            raise UsageError(
                "augment takes functions (batch, seed) -> batch, where batch is a dict, and "
                f"{name_of(step)} is not one. Wrap it in one. A function of one example can be "
                "gandata.DataLoader's transform."
            )
    return steps


def name_of(step: Step) -> str:
    return str(getattr(step, "__name__", step))
