"""An example's pictures: decoded, checked against each other, and resized in alignment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gandata._base.errors import UsageError
from gandata._base.wording import flag, flags
from gandata._format.kinds import ImageField, MaskField
from gandata._format.pixels import PNG, Raw
from gandata._format.schema import cells, in_cells
from gandata._images.bare import as_it_is
from gandata._images.decode import Decoded, oriented
from gandata._images.errors import BadImage
from gandata._images.fit import PUBLISHED
from gandata._images.masks import is_lossy, levels_of
from gandata._images.notes import Note
from gandata._images.render import Rendered, Rendering, finish, half, open_picture
from gandata._sources.intake.pictures import Mask
from gandata._sources.settings import Settings
from gandata._sources.values import Fill

Values = Mapping[str, Any]
Opened = Decoded | Rendered  # a cluster renders pictures before it regroups the examples


@dataclass(frozen=True)
class Renderer:
    """Its methods need the files' contents as values, and are called under `strict_pillow`."""

    image: Rendering
    fields: dict[str, ImageField]
    halves: dict[str, str]
    settings: Settings

    @cached_property
    def renderings(self) -> dict[str, Rendering]:
        grid, size = cells(self.fields), self.image.size
        coarse = in_cells(str(flag("size")), size or (), grid.get("image", 1))
        found = {}
        for name, field in self.fields.items():
            cell, is_mask = grid[name], isinstance(field, MaskField)
            rendering = replace(
                self.image, cell=cell, size=size and (coarse[0] * cell, coarse[1] * cell)
            )
            if rendering.fit in PUBLISHED and (cell > 1 or is_mask):
                given, crop = flags(fit=rendering.fit), flags(fit="crop")
                raise UsageError(f"{given} can't keep {name} aligned. Use {crop}.")
            if name != "image":
                rendering = replace(rendering, channels=field.shape[2], min_size=None)
            found[name] = replace(rendering, encoding="png", quality=None) if is_mask else rendering
        return found

    @cached_property
    def _is_lone(self) -> bool:
        kinds = {name: field.kind for name, field in self.fields.items()}
        return kinds == {"image": "image"} and not self.halves

    def render(self, values: Values) -> dict[str, Rendered]:
        if not self._is_lone or isinstance(given := values["image"], Raw):
            return self._finish(values, self.checked(values))
        if isinstance(given, Rendered):  # a lone image has nothing to be aligned with
            return {"image": given}
        rendering = self.renderings["image"]
        kept = as_it_is(given, rendering)
        return {"image": kept or finish(open_picture(given, rendering), given, rendering)}

    def checked(self, values: Values) -> dict[str, Opened]:
        opened = self.open(values)
        self._each(lambda name: _check_scale(self.fields[name], opened[name], opened["image"]))
        return opened

    def render_at_own_scales(self, values: Values) -> dict[str, Rendered]:
        """For a cluster's worker, which does not know yet what scales the other examples have."""
        if self._is_lone:
            return self.render(values)
        opened = self.open(values)
        scales = {name: scale_of(opened[name], opened["image"]) for name in opened}
        if None in scales.values():
            return {}  # the gate says what is wrong
        if all(field.scale == scales[name] for name, field in self.fields.items()):
            return self._finish(values, opened)
        fields = {
            name: replace(f, scale=scales[name] or f.scale) for name, f in self.fields.items()
        }
        scaled = replace(self, fields=fields)
        return scaled._finish(
            values, scaled.open(values)
        )  # the scale decides how a JPEG is decoded

    def open(self, values: Values) -> dict[str, Opened]:
        is_whole = self.halves and not isinstance(values["image"], Rendered)
        whole = open_picture(values["image"], replace(self.image, size=None)) if is_whole else None
        opened = self._each(lambda name: self._open(name, values, whole))
        opened = self._each(lambda name: self._turned_with_image(name, opened))
        for name, fill in opened.items():
            if isinstance(fill, Fill):
                above, below = self.fields[name].scale
                width, height = (max(1, side * above // below) for side in opened["image"].size)
                opened[name] = Decoded.of(np.full((height, width, 1), fill.id, np.uint16))
        return opened

    def _open(self, name: str, values: Values, whole: Decoded | None) -> Opened | Fill:
        if isinstance(value := values.get(name), (Rendered, Fill)):
            return value
        taken = self.settings.intake(name, self.fields[name])
        if whole and name in self.halves:
            part = half(whole, self.halves[name])
            if not isinstance(taken, Mask):
                return part
            note = Note.LOSSY if _is_lossy(values["image"]) else None
            return taken.with_ids(Decoded.of(part.pixels)._replace(note=note))
        if isinstance(taken, Mask):
            return taken.decoded(values[name])
        picture = open_picture(values[name], self.renderings[name])
        return (
            picture if name == "image" else picture._replace(note=self._note(name, picture, value))
        )

    def _turned_with_image(self, name: str, opened: Mapping[str, Any]) -> Any:
        """A mask was drawn on the upright photo or on its stored pixels. Its shape may tell."""
        mask, image = opened[name], opened["image"]
        is_mask = isinstance(self.fields[name], MaskField) and isinstance(mask, Decoded)
        if not is_mask or image.orientation == 1 or mask.orientation != 1:
            return mask
        turned = oriented(mask, image.orientation)
        if not scale_of(turned, image) or np.array_equal(turned.pixels, mask.pixels):
            return mask
        if not scale_of(mask, image) or self.settings.mask_orientation == "stored":
            return turned
        if self.settings.mask_orientation is None:
            raise BadImage(
                "EXIF turns its photo, and it fits either way. Give "
                + flag("mask_orientation", "upright")
                + " if it was drawn on the turned photo, or else "
                + flag("mask_orientation", "stored")
            )
        return mask

    def _finish(self, values: Values, opened: Mapping[str, Opened]) -> dict[str, Rendered]:
        def one(name: str) -> Rendered:
            if isinstance(picture := opened[name], Rendered):
                return picture
            rendering, given = self.renderings[name], values.get(name, values["image"])
            return finish(_without_remainder(picture, rendering.cell), given, rendering)

        return self._each(one)

    def _note(self, name: str, picture: Decoded, given: Any) -> Note | None:
        """Whether a field of kind image holds what only a mask would keep."""
        if name in self.settings.asked_for:
            return picture.note
        if picture.note in (Note.DARK, Note.DEEP) and picture.pixels.shape[2] == 1:
            return Note.DEPTH
        says_mask, lossy = self.settings.says_mask(name), _is_lossy(given)
        if (lossy and not says_mask) or not (levels := levels_of(picture.pixels, lossy)):
            return picture.note
        has_palette = isinstance(given, bytes) and given.startswith(PNG) and given[25] == 3
        if not (has_palette or all(len(set(color)) == 1 for color in levels)):
            return Note.PAINTED if says_mask else picture.note
        is_drawing = len(levels) < 2 or levels == [(0, 0, 0), (255, 255, 255)]  # as edges are
        return Note.MASK if says_mask or not is_drawing else picture.note

    def _each(self, function: Callable[[str], Any]) -> dict[str, Any]:
        results = {}
        for name in self.fields:
            try:
                results[name] = function(name)
            except BadImage as reason:
                raise reason.about(name) from None
        return results


def scale_of(picture: Opened, image: Opened) -> tuple[int, int] | None:
    """None unless one's sides are k times the other's, plus a remainder below k."""
    small, large = sorted((picture.size, image.size))
    factor = min(big // little for big, little in zip(large, small, strict=True))
    scale = (factor, 1) if picture.size == large else (1, factor)
    return scale if factor and _has_scale(picture, image, scale) else None


def _has_scale(picture: Opened, image: Opened, scale: tuple[int, int]) -> bool:
    return all(
        side // scale[0] == image_side // scale[1]
        for side, image_side in zip(picture.size, image.size, strict=True)
    )


def _is_lossy(given: Any) -> bool:
    return isinstance(given, bytes) and is_lossy(given)


def _check_scale(field: ImageField, picture: Opened, image: Opened) -> None:
    if not _has_scale(picture, image, field.scale):
        width, height = (f"{side * field.scale[0] / field.scale[1]:g}" for side in image.size)
        sizes = "it is {}x{}, and beside an image of {}x{}".format(*picture.size, *image.size)
        turned = ". EXIF turns the image, so give it the same orientation"
        is_turned = image.orientation != picture.orientation == 1
        raise BadImage(f"{sizes} it should be {width}x{height}{turned if is_turned else ''}")


def _without_remainder(picture: Decoded, cell: int) -> Decoded:
    """The last rows and columns go, if a smaller picture has no pixel for them."""
    width, height = (side - side % cell for side in picture.size)
    if (width, height) == picture.size:
        return picture
    if not width * height:
        raise BadImage("it is too small for the scales of the other pictures")
    pixels = picture.pixels[:height, :width] if picture.scale == 1 else picture.pixels
    return picture._replace(pixels=pixels, size=(width, height), portable=False)
