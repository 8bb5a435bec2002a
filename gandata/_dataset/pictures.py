"""The pictures among a batch's fields, which every crop and step keeps aligned."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gandata._base.errors import UsageError, height_and_width
from gandata._format.kinds import ImageField
from gandata._format.schema import Schema, cells, in_cells, pictures_of
from gandata._order.buckets import Sides

# A JPEG is decoded at a half, a quarter or an eighth while that leaves this many times the result.
SPARE_DETAIL = 2


@dataclass(frozen=True, init=False)
class CenterCrop:
    """A value for `size=` that gives the usual evaluation crop.

    Args:
        size: A number, or (height, width).
        fraction: The crop's sides, as a part of the largest central box of that shape. The default
            takes what 224 pixels out of 256 do. The crop is resized once.
    """

    size: Sides
    fraction: float

    def __init__(self, size: int | Sequence[int], fraction: float = 0.875) -> None:
        if not (isinstance(fraction, numbers.Real) and 0 < float(fraction) <= 1):
            raise UsageError(f"fraction must be above 0 and at most 1, not {fraction!r}.")
        vars(self).update(size=height_and_width(size), fraction=float(fraction))

    @classmethod
    def of(cls, size: "int | Sequence[int] | CenterCrop") -> "CenterCrop":
        return size if isinstance(size, CenterCrop) else cls(size, 1)

    def changes(self, sides: Sequence[int | None]) -> bool:
        return (self.size, self.fraction) != (tuple(sides), 1)


@dataclass(frozen=True)
class Pictures:
    """Boxes and sizes are counted in the cells of the grid that they share (`schema.cells`)."""

    fields: dict[str, ImageField]
    cells: dict[str, int]  # of all the dataset's pictures, so that a choice of fields moves no crop
    bucket: Any = None  # the (height, width) of the batch's aspect bucket, if it has one
    spatial: tuple[str, ...] = ()  # the other arrays that may depend on where the pixels are

    @classmethod
    def of(cls, chosen: Schema, whole: Schema) -> "Pictures":
        return cls(pictures_of(chosen), cells(whole))

    @cached_property
    def images(self) -> list[str]:
        """The names of those that are not masks."""
        return [name for name, field in self.fields.items() if field.kind == "image"]

    @property
    def cell(self) -> int:
        return self.cells.get("image", 1)

    def sides(self, name: str, of_image: Sequence[int | None]) -> list[int | None]:
        """One picture's height and width, when `image` has these."""
        return [side and side * self.cells[name] // self.cell for side in of_image]

    def samples(self, sides: Sequence[int | None]) -> int:
        """About how many values an example's pictures have, when `image` has these sides."""
        count = math.prod(side or 1024 for side in sides) // self.cell**2
        return count * sum(f.shape[2] * self.cells[name] ** 2 for name, f in self.fields.items())

    def in_cells(self, what: str, sides: Sides) -> Sides:
        height, width = in_cells(what, sides, self.cell)
        return height, width

    def check_movable(self, mover: str) -> None:
        for name in self.spatial:
            raise UsageError(
                f"{mover} moves pixels, and would leave {name} as it is, which is wrong for "
                f"keypoints, boxes or a latent. If {name} doesn't depend on where the pixels are, "
                f"pass unmoved=[{name!r}]. Otherwise leave it out of fields, or move it together "
                "with the pictures in a step of your own."
            )
