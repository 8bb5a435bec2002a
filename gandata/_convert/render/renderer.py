"""An example's pictures: decoded, checked against each other, and resized in alignment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from gandata._errors import UsageError
from gandata._format.kinds import ImageField, MaskField
from gandata._format.schema import cells, in_cells
from gandata._images.decode import Decoded, as_ids, decode_mask
from gandata._images.errors import BadImage
from gandata._images.fit import PUBLISHED
from gandata._images.render import Rendered, Rendering, finish, half, open_picture
from gandata._sources.intake import load_array

Values = Mapping[str, Any]
Opened = Decoded | Rendered  # a cluster renders pictures before it regroups the examples


@dataclass(frozen=True)
class Renderer:
    """Its methods need the files' contents as values, and are called under `strict_pillow`."""

    image: Rendering
    fields: dict[str, ImageField]
    halves: dict[str, str]

    @cached_property
    def renderings(self) -> dict[str, Rendering]:
        grid, size = cells(self.fields), self.image.size
        coarse = in_cells("--size", size or (), grid["image"])
        found = {}
        for name, field in self.fields.items():
            cell, is_mask = grid[name], isinstance(field, MaskField)
            own = replace(self.image, cell=cell, size=size and (coarse[0] * cell, coarse[1] * cell))
            if own.fit in PUBLISHED and (cell > 1 or is_mask):
                raise UsageError(f"--fit {own.fit} can't keep {name} aligned. Use --fit crop.")
            if name != "image":
                own = replace(own, channels=field.shape[2], min_size=None)
            found[name] = replace(own, encoding="png", quality=None) if is_mask else own
        return found

    def render(self, values: Values) -> dict[str, Rendered]:
        opened = self.open(values)
        self._each(lambda name: _check_scale(self.fields[name], opened[name], opened["image"]))
        return self._finish(values, opened)

    def render_at_own_scales(self, values: Values) -> dict[str, Rendered]:
        """For a cluster's worker, which does not know yet what scales the other examples have."""
        opened = self.open(values)
        scales = {name: scale_of(opened[name], opened["image"]) or (1, 1) for name in opened}
        if all(field.scale == scales[name] for name, field in self.fields.items()):
            return self._finish(values, opened)
        own = replace(self, fields={n: replace(f, scale=scales[n]) for n, f in self.fields.items()})
        return own._finish(values, own.open(values))  # a JPEG's scale decides how it is decoded

    def open(self, values: Values) -> dict[str, Opened]:
        is_whole = self.halves and not isinstance(values["image"], Rendered)
        whole = open_picture(values["image"], replace(self.image, size=None)) if is_whole else None
        return self._each(lambda name: self._open(name, values.get(name), whole))

    def _open(self, name: str, value: Any, whole: Decoded | None) -> Opened:
        is_mask = isinstance(self.fields[name], MaskField)
        if isinstance(value, Rendered):
            return value
        if whole and name in self.halves:
            part = half(whole, self.halves[name])
            return Decoded(as_ids(part.pixels), part.size) if is_mask else part
        if not is_mask:
            return open_picture(value, self.renderings[name])
        is_array = value.startswith(np.lib.format.MAGIC_PREFIX)
        return Decoded.of(as_ids(load_array(value))) if is_array else decode_mask(value)

    def _finish(self, values: Values, opened: Mapping[str, Opened]) -> dict[str, Rendered]:
        def one(name: str) -> Rendered:
            if isinstance(picture := opened[name], Rendered):
                return picture
            return finish(picture, values.get(name, values["image"]), self.renderings[name])

        return self._each(one)

    def _each(self, function: Callable[[str], Any]) -> dict[str, Any]:
        results = {}
        for name in self.fields:
            try:
                results[name] = function(name)
            except BadImage as reason:
                raise about(name, reason) from None
        return results


def about(name: str, reason: BadImage) -> BadImage:
    """A reason names its field, unless that is the example's own image."""
    return reason if name == "image" else type(reason)(f"{name}: {reason}")


def scale_of(picture: Opened, image: Opened) -> tuple[int, int] | None:
    """None unless its sides are one whole multiple or fraction of the image's."""
    across, down = (Fraction(*sides) for sides in zip(picture.size, image.size, strict=True))
    is_whole = across == down and 1 in across.as_integer_ratio()
    return across.as_integer_ratio() if is_whole else None


def _check_scale(field: ImageField, picture: Opened, image: Opened) -> None:
    if picture is not image and scale_of(picture, image) != field.scale:
        width, height = (f"{side * field.scale[0] / field.scale[1]:g}" for side in image.size)
        sizes = "it is {}x{}, and beside an image of {}x{}".format(*picture.size, *image.size)
        raise BadImage(f"{sizes} it should be {width}x{height}")
