"""From a mask's file or array to its ids, which no palette, profile or resizing may change."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._base.wording import Advice
from gandata._format.pixels import Pixels, to_array, to_image
from gandata._images import png
from gandata._images.decode import Decoded, forgiving, opened, turned
from gandata._images.errors import BadImage
from gandata._images.notes import Note

MAX_ID = 65_535
_MOST_IDS = 40  # a picture with more colours than this is taken for a real one


@dataclass(frozen=True)
class MaskIds:
    """A table from colours, as 0xRRGGBB, or from values to ids."""

    by_color: bool
    ids: dict[int, int]
    names: tuple[str, ...] = ()  # by id

    def snapped(self, pixels: Pixels) -> Pixels:
        """Each pixel of a lossy file as the nearest listed colour or value."""
        listed = np.array(sorted(self.ids))
        choices = listed[:, None] >> [16, 8, 0] & 255 if self.by_color else listed[:, None]
        colors = _rgb(pixels).astype(np.int32)
        nearest, least = np.zeros(colors.shape[:2], np.intp), np.full(colors.shape[:2], np.inf)
        for number, choice in enumerate(choices):
            distance = np.square(colors - choice).sum(2)
            nearest[distance < least] = number
            least = np.minimum(least, distance)
        snapped: Pixels = choices[nearest]
        return snapped

    def applied(self, decoded: Decoded, default: int | None) -> Decoded:
        pixels = decoded.pixels
        if self.by_color:
            values = _rgb(pixels) @ np.array([1 << 16, 1 << 8, 1])
        else:
            values = _one_channel(pixels)[..., 0]
        known, ids = np.array(sorted(self.ids.items())).T
        places = np.minimum(known.searchsorted(values), len(known) - 1)
        result, unlisted = ids.astype(np.uint16)[places], known[places] != values
        if not unlisted.any():
            return decoded._replace(pixels=result[..., None])
        if default is None:
            first = values[unlisted][0]
            shown = f"colour #{int(first):06X}" if self.by_color else f"value {first}"
            raise BadImage(f"the table of ids lacks its {shown}", Advice("defaults", "ID"))
        result[unlisted] = default
        return decoded._replace(pixels=result[..., None], note=decoded.note or Note.UNLISTED)


def decode_mask(data: bytes, by_color: bool) -> Decoded:
    """A file's colours, or else its grey values or palette indices, upright."""
    return forgiving(partial(_decode, by_color=by_color), data)


def _decode(data: bytes, by_color: bool) -> Decoded:
    with opened(data) as image:
        if image.format == "PNG":
            png.is_plain(data)
        values = to_array(image.convert("RGB") if by_color else image)
        note = Note.LOSSY if is_lossy(data) else None
        if image.format == "PNG" and image.mode == "L" and data[24] < 8 and not by_color:
            values = values // (255 // (2 ** data[24] - 1))  # Pillow stretches 2 and 4 bits to 8
        if image.mode in ("LA", "PA", "RGBA") and not by_color:
            values, alpha = values[..., :-1], values[..., -1:]
            if (values == values[0, 0]).all() and np.ptp(alpha):
                values, note = alpha, Note.ALPHA
        return turned(Decoded(values, image.size, note=note), image)


def is_lossy(file: bytes) -> bool:
    return file.startswith(b"\xff\xd8") or file[8:16] == b"WEBPVP8 "


def without_noise(pixels: Pixels, ids: MaskIds | None) -> Pixels:
    """The pixels of a lossy mask, whose compression has invented values along every edge."""
    if ids is None:
        listed = "0,255" if _is_black_and_white(pixels) else "ID,ID,..."
        reason = "it is a JPEG or another lossy file, so list the ids that it may hold"
        raise BadImage(reason, Advice("mask_ids", listed))
    return ids.snapped(pixels)


def levels_of(pixels: Pixels, lossy: bool) -> list[tuple[int, ...]]:
    """Its colours as RGB, if they are as few as a mask's; otherwise none."""
    step = max(1, min(pixels.shape[:2]) // 64)
    sample = _rgb(pixels[::step, ::step])
    if lossy:
        return [(0, 0, 0), (255, 255, 255)] if _is_black_and_white(sample) else []
    counts: Any = to_image(sample).getcolors(max(1, min(_MOST_IDS, sample.size // 12)))
    return sorted(color for _, color in counts or ())


def _is_black_and_white(pixels: Pixels) -> bool:
    is_pure = (pixels < 24).all(2) | (pixels > 231).all(2)
    return bool(is_pure.mean() > 0.95)


def _rgb(pixels: Pixels) -> Pixels:
    return pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., :1].repeat(3, 2)


def _one_channel(values: NDArray[Any]) -> NDArray[Any]:
    values = np.atleast_3d(values)
    if values.ndim != 3 or not values.size or (values != values[..., :1]).any():
        reason = "it has colours, and a mask has one id per pixel: store it as an image"
        raise BadImage(reason, Advice("mask_ids", "COLOURS.csv"))
    return values[..., :1]


def as_ids(values: NDArray[Any]) -> NDArray[Any]:
    """An HW or HWC array as a mask."""
    values = _one_channel(values)
    with np.errstate(invalid="ignore"):
        ids = values.astype(np.uint16)
    if (ids != values).any():
        raise BadImage(f"a mask's ids must be whole numbers from 0 to {MAX_ID:,}")
    return ids
