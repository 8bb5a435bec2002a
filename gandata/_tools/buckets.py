"""What aspect buckets would do to a split, from its images' sizes alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance

from gandata._base.console import columns, counted
from gandata._dataset.mixture import Mixture
from gandata._dataset.sizes import sizes_of
from gandata._format.manifest import Manifest, in_usual_order
from gandata._format.schema import select
from gandata._order.buckets import AspectBuckets, Sides, all_shapes, assign, scaled_sizes
from gandata._storage.location import Location

_WORST, _SAMPLES = 8, 6
Cropped = tuple[str, int, Sides]  # an example's split and position, and its shape


@dataclass(frozen=True)
class Bucketing:
    facts: dict[str, Any]  # the `aspect_buckets` of `inspect --json`
    samples: list[list[Cropped]]  # for each shape
    worst: list[Cropped]

    @property
    def summary(self) -> str:
        facts = self.facts
        return (
            f"The {counted(facts['count'], 'image')} of {facts['split']} take "
            f"{counted(len(facts['shapes']), 'shape')}. On average {facts['cropped']:.1%} of an "
            f"image is cropped, and {facts['enlarged']:,} of them must be enlarged."
        )

    @property
    def text(self) -> str:
        shapes = [
            (
                f"{s['width']}x{s['height']}",
                f"{s['count']:,}",
                f"{s['cropped']:.1%}",
                f"{s['enlarged']:,}",
            )
            for s in self.facts["shapes"]
        ]
        worst = [(f"{row['cropped']:.0%}", row["key"]) for row in self.facts["most_cropped"]]
        table = columns([("shape", "images", "cropped", "enlarged"), *shapes])
        return f"{self.summary}\n{table}" + (
            f"\nThese lose most:\n{columns(worst)}" if worst else ""
        )


def bucketing(
    folder: Location, manifest: Manifest, buckets: AspectBuckets, batch_size: int
) -> Bucketing:
    """For the first split, as a loader with this batch size would arrange it."""
    manifest.needs_image("--aspect-buckets")
    counts = manifest.info().splits
    data = Mixture(
        folder.path, split := next(name for name in in_usual_order(counts) if counts[name])
    )
    sizes, shapes = sizes_of(data, "image"), all_shapes(buckets)
    chosen = assign(buckets, sizes, batch_size)
    sides = np.array(shapes)[chosen]
    lost = 1 - sides.prod(axis=1) / scaled_sizes(sizes, sides).prod(axis=1)
    is_enlarged, listed, samples = np.asarray((sizes < sides).any(axis=1)), [], []
    for number in np.unique(chosen).tolist():
        members, (height, width) = np.flatnonzero(chosen == number), shapes[number]
        listed.append(
            {"height": height, "width": width} | _totals(lost[members], is_enlarged[members])
        )
        samples.append(
            [(split, position, shapes[number]) for position in members[:_SAMPLES].tolist()]
        )
    worst = np.argsort(-lost, kind="stable")[: min(_WORST, np.count_nonzero(lost))]
    keys = data.columns(worst, select(data.schema, ["key"]))["key"] if len(worst) else []
    facts = {"split": split, **_totals(lost, is_enlarged), "shapes": listed}
    facts["most_cropped"] = [
        {"key": key.decode(), "cropped": share}
        for key, share in zip(keys, lost[worst].tolist(), strict=True)
    ]
    return Bucketing(facts, samples, [(split, n, shapes[chosen[n]]) for n in worst.tolist()])


def _totals(lost: Any, is_enlarged: Any) -> dict[str, Any]:
    return {"count": len(lost), "cropped": float(lost.mean()), "enlarged": int(is_enlarged.sum())}


def with_crop_shown(image: Image.Image, shape: Sides) -> Image.Image:
    """The image, darkened outside its centre crop."""
    factor = min(image.height / shape[0], image.width / shape[1])
    top, left = (
        round((side - kept * factor) / 2)
        for side, kept in zip(image.size[::-1], shape, strict=True)
    )
    shown = ImageEnhance.Brightness(image).enhance(0.3)
    shown.paste(image.crop((left, top, image.width - left, image.height - top)), (left, top))
    return shown
