"""Which of a batch's arrays a built-in step must move, when a user calls the step directly."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from gandata._base.errors import UsageError
from gandata._dataset.pictures import Pictures
from gandata._format.kinds import ImageField, MaskField


class StepBatch(dict[str, Any]):
    """The batch that a loader gives a user's step. It knows its pictures, on any thread."""

    def __init__(self, values: Any = (), pictures: Pictures | None = None) -> None:
        super().__init__(values)
        self.pictures = pictures

    def __or__(self, other: Any) -> "StepBatch":  # type: ignore[override]
        return StepBatch({**self, **other}, self.pictures)

    def copy(self) -> "StepBatch":
        return self | {}


def pictures_in(batch: Mapping[str, Any], mover: str | None) -> Pictures:
    """A plain dict's pictures are told by their shapes. `mover` names a step that moves pixels."""
    if isinstance(batch, StepBatch) and (known := batch.pictures):
        if mover:
            replace(known, spatial=tuple(n for n in known.spatial if n in batch)).check_movable(
                mover
            )
        return replace(known, fields={n: f for n, f in known.fields.items() if n in batch})
    arrays = {name: value for name, value in batch.items() if len(getattr(value, "shape", ())) > 2}
    fields = {"image": ImageField()} if "image" in arrays else {}
    for name, value in arrays.items() if mover else ():
        first = next(iter(fields), name)
        scale = Fraction(1) if name == first else _scale(value.shape, arrays[first].shape)
        if scale is None or len(value.shape) != 4:
            raise UsageError(
                f"{mover} moves pixels, and can't tell how to move {name} with them, since it is "
                f"no NHWC picture on the same grid. Leave {name} out of the dict that it gets."
            )
        is_mask = name != "image" and "int" in value.dtype.name and value.dtype.name != "uint8"
        fields[name] = (MaskField if is_mask else ImageField)(scale=scale.as_integer_ratio())
    return Pictures.of(fields, fields)


def _scale(shape: Any, of_image: Any) -> Fraction | None:
    if len(shape) != 4 or shape[3] not in (1, 3, 4) or not all((*shape[1:3], *of_image[1:3])):
        return None
    scale, other = (Fraction(shape[axis], of_image[axis]) for axis in (1, 2))
    return scale if scale == other and 1 in scale.as_integer_ratio() else None
