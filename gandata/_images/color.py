"""Bit depth, colour profiles and transparency. The result is always 8-bit sRGB."""

import io
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from gandata._base.wording import flag
from gandata._format.pixels import MODES, Pixels, to_array, to_image
from gandata._images.errors import BadImage
from gandata._images.matrix_profile import tables_of


def scaled(values: NDArray[Any], low: float, high: float) -> Pixels:
    """`low` becomes 0 and `high` 255. What lies outside is clipped, and NaN is black."""
    levels = (values.astype(np.float64) - low) * (255 / (high - low))
    return np.array(np.rint(np.nan_to_num(levels).clip(0, 255)), np.uint8)


def _to_8_bit(image: Image.Image, given: tuple[float, float] | None) -> Image.Image:
    """Scale deep grey images, which Pillow's `convert` would clip to white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image)
    if image.mode == "F":
        white = 1
    else:
        bits = getattr(image, "tag_v2", {}).get(258, (16,))[0]  # a TIFF may have 12
        white = 2 ** min(bits, 16) - 1
    if not given and not 0 <= values.min() <= values.max() <= white:
        raise BadImage(
            f"its values run from {values.min()} to {values.max()}, outside 0 to {white}: "
            "give " + flag("pixel_range")
        )
    if given:
        grey = scaled(values, *given)
    else:
        grey = np.rint(values * np.float32(255 / white)).astype(np.uint8)
    if getattr(image, "tag_v2", {}).get(262) == 0:  # a TIFF whose zero is white
        grey = 255 - grey
    if (key := image.info.get("transparency")) is not None:
        return Image.fromarray(np.dstack([grey, (values != key) * np.uint8(255)]))
    return Image.fromarray(grey)


def to_pixels(
    image: Image.Image, profile: bytes | None, pixel_range: tuple[float, float] | None = None
) -> tuple[Pixels, bytes | None]:
    """Grey or RGB, with alpha if there is any; and the profile that is still to be applied."""
    image = _to_8_bit(image, pixel_range)
    if image.mode == "CMYK":
        transform = _to_srgb(profile, "CMYK") if profile else None
        return transform(to_array(image)) if transform else to_array(image.convert("RGB")), None
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    profile = if_needed(profile, mode)
    if image.has_transparency_data:
        mode += "A"
    return to_array(image if image.mode == mode else image.convert(mode)), profile


def if_needed(profile: bytes | None, mode: str) -> bytes | None:
    return profile if profile and _to_srgb(profile, mode) else None


def apply_profile(pixels: Pixels, profile: bytes | None) -> Pixels:
    colors, mode = (1, "L") if pixels.shape[2] < 3 else (3, "RGB")
    transform = _to_srgb(profile, mode) if profile else None
    if transform is None:
        return pixels
    converted = transform(pixels[..., :colors])
    return np.dstack([converted, pixels[..., colors:]]) if pixels.shape[2] > colors else converted


@lru_cache(maxsize=64)
def _to_srgb(profile: bytes, mode: str) -> Callable[[Pixels], Pixels] | None:
    """None for a profile that changes nothing, or that is unusable: viewers ignore those too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, TypeError, ValueError, ImageCms.PyCMSError):
        return None
    by_library = partial(_transformed, transform)
    if mode == "CMYK":
        return by_library
    probe = (17 * np.indices((16,) * len(mode), np.uint8)).T.reshape(1, -1, len(mode))
    expected = by_library(probe).astype(int)
    if np.abs(expected - probe).max() <= 1:
        return None
    # LittleCMS knows every rule of the standard, so the tables count only where it agrees.
    tables = tables_of(profile, source.profile) if mode == "RGB" else None
    if tables and np.abs(expected - tables.applied(probe)).max() <= 1:
        return tables.applied
    return by_library


def _transformed(transform: ImageCms.ImageCmsTransform, pixels: Pixels) -> Pixels:
    image = Image.frombytes(transform.input_mode, pixels.shape[1::-1], pixels.tobytes())
    return to_array(transform.apply(image))


def to_channels(pixels: Pixels, channels: int) -> Pixels:
    """Unless alpha is kept, what is transparent goes over white."""
    if pixels.shape[2] == channels:
        return pixels
    image = to_image(pixels)
    if image.mode.endswith("A") and channels != 4:
        base = image.mode.removesuffix("A")
        page = Image.new(base, image.size, "white")
        page.paste(image.convert(base), mask=image.getchannel("A"))
        image = page
    return to_array(image.convert(MODES[channels]))
