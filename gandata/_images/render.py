"""One image, from what a source gives to what a record stores."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gandata._base.wording import flag
from gandata._format.kinds import ImageField
from gandata._format.pixels import (
    Dimensions,
    Pixels,
    Raw,
    contiguous,
    encoding_of,
    to_array,
    to_image,
)
from gandata._images import color, encode, fit, jpeg, png, resample
from gandata._images.decode import Decoded, Wanted, decode
from gandata._images.errors import BadImage, TooSmall
from gandata._images.notes import Note
from gandata._images.requantize import turned_jpeg

# The manifest records both. Raise the number whenever the same file and options give other bytes.
RENDERER = 3
LIBRARIES = ("pillow", resample.LIBRARY, "simplejpeg", "isal")

# TensorFlow's decoders refuse more than this, and JPEG can't describe a longer side.
_MAX_STORED_BYTES = 2**29 - 1
_MAX_SIDE = {"jpeg": 65_500, "png": 1_000_000}
# A JPEG is decoded at a smaller scale only while that leaves four times the output size, and
# 256 pixels. With less, sharp photos end up more than half a level from a full decode's result.
_HEADROOM, _LEAST_DECODED = 4, 256
_NEARLY_WHITE = 240
_FULL_QUALITY = 95  # who asks for less wants smaller files, and not only JPEGs


class FromPillow(Raw):
    """The pixels of a user's PIL image, with what decoding its file would have shown."""

    note: Note | None
    orientation: int


class Rendered(NamedTuple):
    """A picture as its record stores it."""

    data: bytes
    shape: Dimensions
    encoding: str
    size: tuple[int, int]  # the width and height that it had
    note: Note | None = None
    orientation: int = 1  # the EXIF orientation by which it was turned

    @classmethod
    def of(cls, stored: bytes, field: ImageField) -> "Rendered":
        height, width = field.sides_of(stored)
        encoding = "raw" if field.encoding == "raw" else encoding_of(stored)
        return cls(stored, (height, width, field.shape[2]), encoding, (width, height))


@dataclass(frozen=True)
class Rendering:
    """All that decides one picture's stored pixels."""

    size: tuple[int, int] | None  # height, width
    fit: str
    channels: int
    encoding: str  # raw, png, jpeg, or auto: the file's own bytes if they will do, else PNG
    quality: int | None = None
    min_size: int | None = None
    pixel_range: tuple[float, float] | None = None
    cell: int = 1  # see `schema.cells`

    def copies(self, shape: Dimensions | None) -> bool:
        """Whether raw pixels of this shape are stored just as they are."""
        return (
            shape is not None
            and self.encoding == "raw"
            and shape[2] == self.channels
            and self.size in (None, shape[:2])
            and (self.fit != "stylegan" or shape[0] == shape[1])
            and min(shape[:2]) >= (self.min_size or 0)
        )


def open_picture(source: bytes | Raw, rendering: Rendering) -> Decoded:
    decoded = _decoded(source, rendering)
    is_lost = _is_lost_with_alpha(decoded.pixels, rendering)
    return decoded._replace(note=Note.GLYPH) if is_lost else decoded


def _decoded(source: bytes | Raw, rendering: Rendering) -> Decoded:
    if isinstance(source, FromPillow):
        return Decoded.of(source.pixels)._replace(note=source.note, orientation=source.orientation)
    if isinstance(source, Raw):
        return Decoded.of(source.pixels)
    published, at_least = rendering.fit in fit.PUBLISHED, None
    if rendering.size and not published:
        at_least = max(_HEADROOM * max(rendering.size), _LEAST_DECODED)
    wanted = Wanted(at_least, not published, rendering.pixel_range, rendering.channels)
    return decode(source, wanted)


def half(decoded: Decoded, side: str) -> Decoded:
    width, height = decoded.size
    if width % 2:
        raise BadImage(f"its width of {width} is odd, so it has no halves")
    part = decoded.pixels[:, : width // 2] if side == "left" else decoded.pixels[:, width // 2 :]
    return Decoded(part, (width // 2, height), decoded.profile, note=decoded.note)


def finish(decoded: Decoded, source: bytes | Raw, rendering: Rendering) -> Rendered:
    width, height = decoded.size
    if rendering.min_size and min(width, height) < rendering.min_size:
        raise TooSmall(
            "smaller than " + flag("min_size", rendering.min_size) + f": {width}x{height}"
        )

    own = _from_own_bytes(decoded, source, rendering) if isinstance(source, bytes) else None
    if own and (rendering.quality or _FULL_QUALITY) >= _FULL_QUALITY:
        return own
    anew = _from_pixels(decoded, rendering)
    return own if own and len(own.data) <= len(anew.data) else anew


def _from_own_bytes(decoded: Decoded, file: bytes, rendering: Rendering) -> Rendered | None:
    """The file itself, if every reader decodes it to the right pixels; or a JPEG, turned."""
    has_channels = (decoded.pixels.shape[2], rendering.channels) in ((1, 1), (1, 3), (3, 3), (4, 4))
    if decoded.profile or not has_channels or not _has_its_size(decoded, rendering):
        return None
    encoding, shape = encoding_of(file), (*decoded.size[::-1], rendering.channels)
    if rendering.encoding != "auto" and not rendering.encoding == encoding == "jpeg":
        return None
    data = None
    if decoded.portable:
        data = without_metadata(file)
    elif rendering.encoding == "jpeg" and decoded.orientation != 1:
        data = turned_jpeg(file, decoded.orientation, decoded.size)
    if data is None:
        return None
    _check_loadable(shape, encoding)
    return Rendered(data, shape, encoding, decoded.size, decoded.note, decoded.orientation)


def _from_pixels(decoded: Decoded, rendering: Rendering) -> Rendered:
    pixels, note = _transform(decoded, rendering), decoded.note
    shape = pixels.shape[0], pixels.shape[1], rendering.channels
    encoding = "png" if rendering.encoding == "auto" else rendering.encoding
    _check_loadable(shape, encoding)
    if encoding == "raw":
        data = pixels.tobytes()
    else:
        data = encode.jpeg(pixels, rendering.quality) if rendering.quality else encode.png(pixels)
    is_unfit = decoded.is_lossy and (decoded.profile or not decoded.portable)
    if rendering.encoding == "auto" and is_unfit and _has_its_size(decoded, rendering):
        note = note or Note.GROWN
    return Rendered(data, shape, encoding, decoded.size, note, decoded.orientation)


def without_metadata(file: bytes) -> bytes:
    """A JPEG or PNG with only what its pixels need, and so with no position or name."""
    is_jpeg = encoding_of(file) == "jpeg"
    return jpeg.without_metadata(file) if is_jpeg else png.without_optional_chunks(file)


def _is_lost_with_alpha(pixels: Pixels, rendering: Rendering) -> bool:
    """Whether its shape is only in its alpha channel, and so doesn't show on white."""
    if pixels.shape[2] not in (2, 4) or rendering.channels == 4 or rendering.fit in fit.PUBLISHED:
        return False
    step = max(1, min(pixels.shape[:2]) // 64)
    colors, alpha = pixels[::step, ::step, :-1], pixels[::step, ::step, -1]
    return bool(np.ptp(alpha) and colors[alpha > 0].min() >= _NEARLY_WHITE)


def _has_its_size(decoded: Decoded, rendering: Rendering) -> bool:
    if decoded.scale != 1:
        return False
    if rendering.size is None:
        return True
    if rendering.fit == "shrink":
        return min(decoded.size) <= rendering.size[0]
    return decoded.size == rendering.size[::-1]


def _transform(decoded: Decoded, rendering: Rendering) -> Pixels:
    pixels, target = decoded.pixels, rendering.size and (rendering.size[1], rendering.size[0])
    if target and rendering.fit in fit.PUBLISHED:
        pixels = to_array(fit.published(to_image(pixels).convert("RGB"), target, rendering.fit))
    elif target:
        pixels = fit.resize(decoded, target, rendering.fit, rendering.cell)
    pixels = contiguous(pixels) if decoded.orientation != 1 else pixels
    # The profile comes after shrinking, where there are fewer pixels to pay for.
    if pixels.dtype == np.uint8:  # not a mask
        pixels = color.to_channels(color.apply_profile(pixels, decoded.profile), rendering.channels)
    return fit.pad(pixels, target, rendering.cell) if target and rendering.fit == "pad" else pixels


def _check_loadable(shape: Dimensions, encoding: str) -> None:
    height, width, channels = shape
    longest = _MAX_SIDE.get(encoding, _MAX_STORED_BYTES)
    if height * width * channels > _MAX_STORED_BYTES or max(height, width) > longest:
        raise BadImage(f"{width}x{height} is too large for TensorFlow to load: add " + flag("size"))
