"""The pictures among a batch's fields, which every step keeps aligned."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gandata._format.kinds import ImageField
from gandata._format.schema import in_cells
from gandata._order.buckets import Sides

# A JPEG is decoded at a half, a quarter or an eighth while that leaves this many times the result.
SPARE_DETAIL = 2


@dataclass(frozen=True)
class Pictures:
    """Boxes and sizes are counted in the cells of the grid that they share (`schema.cells`)."""

    fields: dict[str, ImageField]
    cells: dict[str, int]  # of all the dataset's pictures, so that a choice of fields moves no crop
    # In aspect buckets: how wide each `image` of this batch was before it was cropped.
    scaled_widths: Any = None

    @cached_property
    def images(self) -> list[str]:
        """The names of those that are not masks."""
        return [name for name, field in self.fields.items() if field.kind == "image"]

    @property
    def cell(self) -> int:
        return self.cells.get("image", 1)

    def samples(self, sides: Sequence[int | None]) -> int:
        """About how many values an example's pictures have, when `image` has these sides."""
        cells = math.prod(side or 1024 for side in sides) // self.cell**2
        return cells * sum(f.shape[2] * self.cells[name] ** 2 for name, f in self.fields.items())

    def in_cells(self, what: str, sides: Sides) -> Sides:
        height, width = in_cells(what, sides, self.cell)
        return height, width
