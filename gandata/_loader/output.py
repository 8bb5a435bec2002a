"""The arguments that shape a batch, checked against the dataset once for all the loaders."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from gandata._base.console import some
from gandata._base.errors import UsageError
from gandata._dataset.arguments import checked_normalize, checked_range
from gandata._dataset.naming import Fields, Naming
from gandata._dataset.pictures import CenterCrop, Pictures
from gandata._dataset.views import Views, check_views, is_spatial
from gandata._format.kinds import ClassField, ImageField
from gandata._format.schema import Schema, select
from gandata._loader.steps import (
    BuiltIn,
    Cropping,
    Dequantize,
    Latents,
    RandomCrop,
    Rotate90,
    Step,
    checked_steps,
)
from gandata._order.buckets import AspectBuckets, all_shapes

Size = int | Sequence[int] | CenterCrop | AspectBuckets | None
Normalize = tuple[float | Sequence[float], float | Sequence[float]] | None
BUCKET_FIELDS = ("original_size", "crop_top_left")

_SMALL = 16 << 10  # samples. Below this, Python's time for each example outweighs its pixels.


class _Data(Protocol):
    @property
    def schema(self) -> Schema: ...
    @property
    def views(self) -> Sequence[Views]: ...


class Scale(NamedTuple):
    """What the levels 0 and 255 become: one value each, or one for each channel."""

    low: tuple[float, ...]
    high: tuple[float, ...]


UNSCALED = Scale((0,), (255,))


class Output:
    def __init__(
        self,
        data: _Data,
        *,
        fields: Fields = None,
        size: Size = None,
        augment: Iterable[Step] | Step = (),
        unmoved: Iterable[str] = (),
        value_range: tuple[float, float] | None = None,
        normalize: Normalize = None,
        one_hot: bool = False,
        channels_first: bool = False,
        keeps_texts: bool = False,
    ) -> None:
        schema, self._shown = data.schema, str(data)
        self.buckets = size if isinstance(size, AspectBuckets) else None
        if size is not None and "image" not in schema:
            raise UsageError(f"size needs pictures, and {data} has none.")
        self.steps, self.channels_first = checked_steps(augment), channels_first
        added = [*BUCKET_FIELDS * bool(self.buckets)]
        added += ["z"] if any(isinstance(step, Latents) for step in self.steps) else []
        self.naming = Naming.of(fields, added)
        self.schema = select(schema, self.naming.stored)
        spatial = self._spatial(data, [unmoved] if isinstance(unmoved, str) else list(unmoved))
        self.pictures = pictures = replace(Pictures.of(self.schema, schema), spatial=spatial)
        self.scale = self._scale(value_range, normalize)
        self.texts = [n for n, f in self.schema.items() if f.kind == "texts" and not keeps_texts]
        self.sequences = [name for name, field in self.schema.items() if field.kind == "sequence"]
        self.one_hot = [n for n, f in self.schema.items() if one_hot and isinstance(f, ClassField)]
        if one_hot and not self.one_hot:
            has = "vector labels" if "label" in self.schema else "none"
            raise UsageError(f"one_hot needs class labels, and {data} has {has}.")

        stored = schema.get("image", ImageField()).shape[:2]
        sides: tuple[int | None, ...] = (None, None) if self.buckets else stored
        self.centered: CenterCrop | None = None  # if `size` cuts every picture to it
        if isinstance(size, AspectBuckets):
            self._check_buckets(size)
        elif size is not None and (crop := CenterCrop.of(size)).changes(stored):
            pictures.in_cells("size", crop.size)
            self.centered, sides = crop, crop.size
        if size is not None or pictures.fields:
            check_views(data.views, spatial, self.buckets or self.centered)
        if self.centered and self.centered.fraction < 1:  # derived arrays have had their check
            derived = {name for views in data.views for name in views}
            converted = tuple(name for name in spatial if name not in derived)
            replace(pictures, spatial=converted).check_movable("CenterCrop")
        first = self.steps[0] if self.steps else None
        self.crop = first if isinstance(first, Cropping) else None
        self.cut_sides = self.crop.size if self.crop else sides  # after `size` and that crop
        self._check_steps((sides[0], sides[1]))

    def _spatial(self, data: _Data, unmoved: list[str]) -> tuple[str, ...]:
        if unknown := [name for name in unmoved if name not in data.schema]:
            known = some(list(data.schema), 20)
            raise UsageError(f"unmoved must name some of {known}, not {unknown[0]!r}.")
        chosen = ((name, field) for name, field in self.schema.items() if name not in unmoved)
        return tuple(name for name, field in chosen if is_spatial(name, field, data.views))

    def _scale(self, value_range: Any, normalize: Any) -> Scale | None:
        if normalize is None:
            return None if value_range is None else Scale(*zip(checked_range(value_range)))
        if value_range is not None:
            raise UsageError("Give normalize or value_range, not both: each says how to scale.")
        mean, std = map(np.array, checked_normalize(normalize))
        for name in self.pictures.images:
            if len(mean) not in (1, channels := self.pictures.fields[name].shape[2]):
                raise UsageError(
                    f"normalize has values for {len(mean)} channels, and {name} has {channels}."
                )
        return Scale(tuple((-mean / std).tolist()), tuple(((1 - mean) / std).tolist()))

    def _check_buckets(self, buckets: AspectBuckets) -> None:
        for shape in all_shapes(buckets):
            self.pictures.in_cells("AspectBuckets' step, or each side of its pairs,", shape)
        for step in self.steps:
            if isinstance(step, (Rotate90, RandomCrop)):
                raise UsageError(
                    f"{step.name} can't follow aspect buckets, whose shapes and crop_top_left it "
                    "would undo. For a random crop, use AspectBuckets(..., crop='random')."
                )

    def _check_steps(self, sides: tuple[int | None, int | None]) -> None:
        if not self.scale and any(isinstance(step, Dequantize) for step in self.steps):
            raise UsageError(
                "dequantize needs value_range or normalize: rounding to uint8 would undo it."
            )
        for step in self.steps[: self.built_in] if self.pictures.fields else ():
            assert isinstance(step, BuiltIn)  # a user's step may change the sides
            if None not in sides or self.buckets or step is self.crop:
                step.check(sides, self.pictures)
            sides = step.size if isinstance(step, Cropping) else sides
        for step in self.steps:
            if isinstance(step, BuiltIn) and step.moves:
                self.pictures.check_movable(step.name)
        if self.buckets and self.buckets.crop == "random":
            self.pictures.check_movable("AspectBuckets(crop='random')")

    @property
    def has_one_size(self) -> bool:
        """Whether the examples of a batch do, once they are cut."""
        return None not in self.cut_sides or not self.pictures.fields or bool(self.buckets)

    def check_batchable(self) -> None:
        if not self.has_one_size:
            raise UsageError(
                f"The images of {self._shown} differ in size, so they can't form a batch. Pass "
                "size=, as a number or as gandata.AspectBuckets(1024), or make "
                "gandata.augment.random_crop(size) the first augmentation step."
            )

    @property
    def has_cuts(self) -> bool:
        return bool(self.pictures.fields and (self.centered or self.crop or self.buckets))

    @cached_property
    def samples(self) -> int:
        """About how many values an example's pictures have, once they are cut."""
        shapes: Any = all_shapes(self.buckets) if self.buckets else [self.cut_sides]
        return max(map(self.pictures.samples, shapes))

    @property
    def is_small(self) -> bool:
        return self.samples < _SMALL

    @cached_property
    def built_in(self) -> int:
        """How many steps come before the first of the user's own."""
        users = (n for n, step in enumerate(self.steps) if not isinstance(step, BuiltIn))
        return next(users, len(self.steps))

    @property
    def has_users_steps(self) -> bool:
        return self.built_in < len(self.steps)
