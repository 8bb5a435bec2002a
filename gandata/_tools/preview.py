"""A labelled grid of samples, at about the same size whatever the images' is."""

import io
import itertools
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from gandata._base.console import printable, some
from gandata._base.errors import DatasetError
from gandata._format.kinds import ImageField
from gandata._format.manifest import Manifest
from gandata._format.pixels import to_image
from gandata._format.schema import Example, Schema, cells, from_payload
from gandata._images import color
from gandata._storage.location import Location
from gandata._tools.scan import stored_payloads

T = TypeVar("T")

_GAP, _CAPTION, _LINE, _TITLE = 8, 20, 16, 30
_SEARCHED_BYTES = 64 << 20
# Pillow's own font has only Latin letters.
_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "NotoSans-Regular.ttf", "Arial.ttf")


def thumbnails(
    schema: Schema, example: Example, side: int, enlarge: bool = False
) -> list[Image.Image]:
    """The example's pictures, with masks in colour."""
    pictures = [(f, example.fields[n]) for n, f in schema.items() if isinstance(f, ImageField)]
    return [_thumbnail(field.decode(stored), side, enlarge) for field, stored in pictures]


def viewable(pixels: NDArray[Any]) -> Image.Image:
    """In a mask, 0 is black, and neighbouring ids get hues that are far apart."""
    if pixels.dtype == np.uint8:
        return to_image(color.to_channels(pixels, 3))
    hue, saturation = pixels * 158 % 256, 255 - pixels // 4 % 3 * 60
    hsv = np.dstack([hue, saturation, np.where(pixels, 255 - pixels % 2 * 50, 0)]).astype(np.uint8)
    return Image.frombytes("HSV", pixels.shape[1::-1], hsv.tobytes()).convert("RGB")


def _thumbnail(pixels: NDArray[Any], side: int, enlarge: bool) -> Image.Image:
    """At most `side` on each side. Enlarging is by a whole factor, so that pixels stay crisp."""
    image = viewable(pixels)
    image.thumbnail((side, side), Image.Resampling.LANCZOS)
    factor = side // max(image.size) if enlarge else 1
    return image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST)


def in_turn(groups: Iterable[Iterable[T]]) -> list[T]:
    """The first of each group, then the second of each, and so on."""
    return [item for turn in itertools.zip_longest(*groups) for item in turn if item]


def caption(schema: Schema, example: Example) -> str:
    """What the example's fields say, in words."""
    said = {name: " ".join(schema[name].caption(v).split()) for name, v in example.fields.items()}
    plain = {name for name, field in schema.items() if name == "label" or field.dtype == "str"}
    return " | ".join(text if n in plain else f"{n}: {text}" for n, text in said.items() if text)


def draw_preview(folder: Location, manifest: Manifest) -> bytes:
    counts = manifest.info().splits
    split = next((name for name, count in counts.items() if count), None)
    if split is None:
        raise DatasetError(f"{folder} has no examples to draw.")
    height, width, _ = (image := manifest.needs_image("A preview")).shape
    longest = max(height or 1024, width or 1024)
    side, across, down = (128, 10, 4) if longest <= 128 else (200, 6, 4)
    if longest <= 56:
        side = 112 // longest * longest  # a whole multiple, with no margin
    pictures = len(picture_names := list(cells(manifest.schema)))
    across, wide = -(-across // pictures), pictures * side
    lines = 3 if manifest.other_fields.keys() - picture_names else 1
    tall = side + _GAP + _CAPTION + (lines - 1) * _LINE
    samples = _samples(folder, manifest, split, across * down)
    across, down = min(across, max(4 // pictures, len(samples))), -(-len(samples) // across)
    page = Image.new("RGB", (across * (wide + _GAP) + _GAP, _TITLE + down * tall), "white")
    draw, font = ImageDraw.Draw(page), _font(13)
    title = f"{split}: {len(samples)} of {counts[split]:,} images, {image.sides}"
    title += f" ({some(picture_names)})" if pictures > 1 else ""
    draw.text((_GAP, 8), title, "#555", font)
    for number, example in enumerate(samples):
        left = _GAP + number % across * (wide + _GAP)
        top = _TITLE + number // across * tall
        draw.rectangle((left, top, left + wide - 1, top + side - 1), "#eee")
        for place, tile in enumerate(thumbnails(manifest.schema, example, side, enlarge=True)):
            across_margin, down_margin = (side - tile.width) // 2, (side - tile.height) // 2
            page.paste(tile, (left + place * side + across_margin, top + down_margin))
        words = printable(caption(manifest.schema, example) or example.key.rpartition("/")[2])
        wrapped = textwrap.wrap(words[:400], wide // 7, max_lines=lines, placeholder="...")
        for line, text in enumerate(wrapped if lines > 1 else [words[:80]]):
            while len(text) > 4 and draw.textlength(text, font) > wide:
                text = text.removesuffix("...")[:-1] + "..."
            middle = left + wide / 2, top + side + 3 + line * _LINE
            draw.text(middle, text, "black", font, anchor="ma")
    page.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def _samples(folder: Location, manifest: Manifest, split: str, count: int) -> list[Example]:
    """From the split's start, which is a fair sample, taking the classes in turn."""
    by_class: dict[int, list[Example]] = defaultdict(list)
    searched = 0
    for number, payload in enumerate(stored_payloads(folder, manifest, split)):
        searched += len(payload)
        may_find_more = manifest.classes and number <= 50 * count and searched <= _SEARCHED_BYTES
        if number >= count and not may_find_more:
            break
        example = from_payload(payload, split, manifest.schema)
        by_class[example.fields["label"] if manifest.classes else 0].append(example)
    return in_turn(by_class[label] for label in sorted(by_class))[:count]


def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in _FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)
