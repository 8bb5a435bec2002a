"""The arguments that shape a batch, checked once for all the loaders."""

import inspect
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from gandata._base.console import some
from gandata._base.errors import UsageError, height_and_width
from gandata._dataset.pictures import Pictures
from gandata._format.kinds import ClassField, ImageField
from gandata._format.schema import Schema, select
from gandata._loader.steps import BuiltIn, Cropping, Dequantize, RandomCrop, Rotate90, Step
from gandata._order.buckets import AspectBuckets, Sides, all_shapes

Size = int | Sequence[int] | AspectBuckets | None
BUCKET_FIELDS = ("original_size", "crop_top_left")

_SMALL = 16 << 10  # samples. Below this, Python's time for each example outweighs its pixels.


class _Data(Protocol):
    @property
    def schema(self) -> Schema: ...


class Output:
    def __init__(
        self,
        data: _Data,
        *,
        fields: Iterable[str] | None = None,
        size: Size = None,
        augment: Iterable[Step] | Step = (),
        value_range: tuple[float, float] | None = None,
        one_hot: bool = False,
        channels_first: bool = False,
    ) -> None:
        schema, self._shown = data.schema, str(data)
        self.buckets = size if isinstance(size, AspectBuckets) else None
        if size is not None and "image" not in schema:
            raise UsageError(f"size needs pictures, and {data} has none.")
        self.schema = select(schema, self._stored(fields))
        self.pictures = pictures = Pictures.of(self.schema, schema)
        self.steps, self.value_range = _checked_steps(augment), _checked_range(value_range)
        self.channels_first = channels_first
        self.texts = [name for name, field in self.schema.items() if field.kind == "texts"]
        self.one_hot = [n for n, f in self.schema.items() if one_hot and isinstance(f, ClassField)]
        if one_hot and not self.one_hot:
            has = "vector labels" if "label" in self.schema else "none"
            raise UsageError(f"one_hot needs class labels, and {data} has {has}.")
        if value_range is None and any(isinstance(step, Dequantize) for step in self.steps):
            raise UsageError("dequantize needs value_range: rounding to uint8 would undo it.")

        height, width, _ = schema.get("image", ImageField()).shape
        sides: tuple[int | None, int | None] = height, width
        self.centered: Sides | None = None  # in cells, if `size` cuts every picture to it
        if isinstance(size, AspectBuckets):
            self._check_buckets(size)
            sides = None, None
        elif size is not None and height_and_width(size) != sides:
            sides = height_and_width(size)
            self.centered = pictures.in_cells("size", height_and_width(size))
        first = self.steps[0] if self.steps else None
        self.crop = first if isinstance(first, Cropping) else None
        self.cut_sides = self.crop.size if self.crop else sides  # after `size` and that crop
        for step in self.steps if pictures.fields else ():
            if not isinstance(step, BuiltIn):
                break  # a user's step may change the sides
            if None not in sides or self.buckets or step is self.crop:
                step.check(sides, pictures)
            sides = step.size if isinstance(step, Cropping) else sides

    def _stored(self, fields: Iterable[str] | None) -> Iterable[str] | None:
        """`fields` may name what the buckets add anyway."""
        if fields is None or isinstance(fields, str) or not self.buckets:
            return fields
        return [name for name in fields if name not in BUCKET_FIELDS]

    def _check_buckets(self, buckets: AspectBuckets) -> None:
        for shape in all_shapes(buckets):
            self.pictures.in_cells("AspectBuckets' step, or each side of its pairs,", shape)
        for step in self.steps:
            if isinstance(step, (Rotate90, RandomCrop)):
                raise UsageError(
                    f"{step.name} can't follow aspect buckets, whose shapes and crop_top_left it "
                    "would undo. For a random crop, use AspectBuckets(..., crop='random')."
                )

    def check_batchable(self) -> None:
        if None in self.cut_sides and self.pictures.fields and not self.buckets:
            raise UsageError(
                f"The images of {self._shown} differ in size, so they can't form a batch. Pass "
                "size=, as a number or as gandata.AspectBuckets(1024), or make "
                "gandata.augment.random_crop(size) the first augmentation step."
            )

    @property
    def has_cuts(self) -> bool:
        return bool(self.pictures.fields and (self.centered or self.crop or self.buckets))

    @property
    def samples(self) -> int:
        """About how many values an example's pictures have, once they are cut."""
        sides = max(all_shapes(self.buckets), key=math.prod) if self.buckets else self.cut_sides
        return self.pictures.samples(sides)

    @property
    def is_small(self) -> bool:
        return self.samples < _SMALL

    @property
    def built_in(self) -> int:
        """How many steps come before the first of the user's own."""
        users = (n for n, step in enumerate(self.steps) if not isinstance(step, BuiltIn))
        return next(users, len(self.steps))


def checked_result(step: Step, result: Any, pictures: Pictures) -> dict[str, Any]:
    """What a user's step has returned."""
    if not isinstance(result, Mapping) or pictures.fields.keys() - result.keys():
        raise UsageError(
            f"The augmentation step {name_of(step)} must return the batch: a dict with "
            f"{some(list(pictures.fields)) or 'its fields'}."
        )
    return dict(result)


def name_of(step: Step) -> str:
    return str(getattr(step, "__name__", step))


def _checked_steps(augment: Any) -> list[Step]:
    is_one = callable(augment) or isinstance(augment, str)
    steps: list[Any] = [augment] if is_one else list(augment or ())
    for step in steps:
        if not callable(step):
            raise UsageError(
                f"augment takes functions such as gandata.augment.flip(), not {step!r}."
            )
        module = str(step.__module__) if inspect.isfunction(step) else ""
        if module == BuiltIn.__module__:
            raise UsageError(f"Call the step to make it: {step.__name__}(), not {step.__name__}.")
        if module.startswith("tensorflow.python.ops.image"):
            raise UsageError(
                f"{step.__name__} takes images, and a step is a function (batch, seed) -> batch, "
                "where batch is a dict. Wrap it in one, or use a step of gandata.augment."
            )
    return steps


def _checked_range(value_range: Any) -> tuple[float, float] | None:
    if value_range is None:
        return None
    try:
        low, high = map(float, value_range)
    except (TypeError, ValueError):
        low = high = math.nan
    if not math.isfinite(high - low) or low == high:
        raise UsageError(f"value_range must be (low, high), such as (-1, 1), not {value_range!r}.")
    return low, high
