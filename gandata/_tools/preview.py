"""A labelled grid of samples, at about the same size whatever the images' is."""

import io
import itertools
from collections import defaultdict
from contextlib import suppress

from PIL import Image, ImageDraw, ImageFont

from gandata._console import printable
from gandata._errors import DatasetError
from gandata._format.manifest import Manifest
from gandata._format.pixels import Pixels, to_image
from gandata._format.schema import Example, Schema, from_payload
from gandata._images import color
from gandata._storage.location import Location
from gandata._tools.pieces import stored_payloads

_GAP, _CAPTION, _TITLE = 8, 20, 30
_SEARCHED_BYTES = 64 << 20
# Pillow's own font has only Latin letters.
_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "NotoSans-Regular.ttf", "Arial.ttf")


def thumbnail(pixels: Pixels, side: int, enlarge: bool = False) -> Image.Image:
    """At most `side` on each side. Enlarging is by a whole factor, so that pixels stay crisp."""
    image = to_image(color.to_channels(pixels, 3))
    image.thumbnail((side, side), Image.Resampling.LANCZOS)
    if enlarge:
        factor = side // max(image.size)
        image = image.resize(
            (image.width * factor, image.height * factor), Image.Resampling.NEAREST
        )
    return image


def caption(schema: Schema, example: Example) -> str:
    """What the example's fields say, in words."""
    return " | ".join(filter(None, (schema[n].caption(v) for n, v in example.fields.items())))


def draw_preview(folder: Location, manifest: Manifest) -> bytes:
    counts = manifest.info().splits
    split = next((name for name, count in counts.items() if count), None)
    if split is None:
        raise DatasetError(f"{folder} has no examples to draw.")
    height, width, _ = manifest.image.shape
    longest = max(height or 1024, width or 1024)
    side, across, down = (128, 10, 4) if longest <= 128 else (200, 6, 4)
    if longest <= 56:
        side = 112 // longest * longest  # a whole multiple, with no margin
    samples = _samples(folder, manifest, split, across * down)
    across, down = min(across, max(4, len(samples))), -(-len(samples) // across)
    page = Image.new(
        "RGB", (across * (side + _GAP) + _GAP, _TITLE + down * (side + _CAPTION + _GAP)), "white"
    )
    draw, font = ImageDraw.Draw(page), _font(13)
    sides = manifest.image.sides
    draw.text(
        (_GAP, 8), f"{split}: {len(samples)} of {counts[split]:,} images, {sides}", "#555", font
    )
    for number, example in enumerate(samples):
        left = _GAP + number % across * (side + _GAP)
        top = _TITLE + number // across * (side + _CAPTION + _GAP)
        tile = thumbnail(manifest.image.decode(example.fields["image"]), side, enlarge=True)
        draw.rectangle((left, top, left + side - 1, top + side - 1), "#eee")
        page.paste(tile, (left + (side - tile.width) // 2, top + (side - tile.height) // 2))
        words = printable(caption(manifest.schema, example) or example.key.rpartition("/")[2])[:80]
        while len(words) > 4 and draw.textlength(words, font) > side:
            words = words.removesuffix("...")[:-1] + "..."
        draw.text((left + side / 2, top + side + 3), words, "black", font, anchor="ma")
    buffer = io.BytesIO()
    page.save(buffer, "PNG")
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
    rounds = itertools.zip_longest(*(by_class[label] for label in sorted(by_class)))
    return [example for example in itertools.chain(*rounds) if example][:count]


def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in _FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)
