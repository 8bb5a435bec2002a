"""One pass over every image: balance, sizes, channel statistics, duplicates and blanks."""

import hashlib
from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gandata._format.kinds import ImageField
from gandata._format.manifest import Manifest
from gandata._format.pixels import to_image
from gandata._format.schema import Example
from gandata._storage.location import Location
from gandata._tools.pieces import map_examples

# No channel of a blank image spans more levels than this; JPEG leaves a flat colour that uneven.
BLANK_SPREAD = 2
SAMPLES_KEPT = 48

Place = tuple[str, int]  # split, position


class _Measure(NamedTuple):
    digest: bytes
    label: Any
    size: tuple[int, int]  # width, height
    sums: list[int]  # of each channel's values, then of their squares
    is_blank: bool


@dataclass
class Survey:
    class_counts: dict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    # By split: each channel's mean, and its standard deviation.
    moments: dict[str, tuple[list[float], list[float]]] = field(default_factory=dict)
    samples: dict[int | None, list[Place]] = field(default_factory=lambda: defaultdict(list))
    blanks: list[Place] = field(default_factory=list)
    # Groups of identical images. The last two are among the first.
    duplicates: list[list[Place]] = field(default_factory=list)
    leaks: list[list[Place]] = field(default_factory=list)
    conflicts: list[list[Place]] = field(default_factory=list)


_LEVELS = np.arange(256, dtype=np.int64)
_POWERS = np.stack([_LEVELS, _LEVELS**2], axis=1)


def _measure(image: ImageField, example: Example) -> _Measure:
    pixels = image.decode(example.fields["image"])
    height, width, channels = pixels.shape
    counts = np.array(to_image(pixels).histogram()).reshape(channels, 256)
    used = counts > 0
    spread = 255 - used[:, ::-1].argmax(axis=1) - used.argmax(axis=1)
    is_blank = spread.max() <= BLANK_SPREAD or (channels == 4 and not used[3, 1:].any())
    digest = hashlib.sha256(b"%d," % width)
    digest.update(pixels.data)
    sums = (counts @ _POWERS).T.ravel().tolist()
    return _Measure(
        digest.digest()[:16], example.fields.get("label"), (width, height), sums, bool(is_blank)
    )


def survey(folder: Location, manifest: Manifest) -> Survey:
    """Memory grows by 24 bytes per example."""
    result, digests, labels = Survey(), bytearray(), array("q")
    seen: Counter[str] = Counter()
    totals: dict[str, list[int]] = {}
    measure = partial(_measure, manifest.image)
    splits = list(manifest.splits)
    for split, found in map_examples(measure, folder, manifest, splits, None, "Reading"):
        place = split, seen[split]
        seen[split] += 1
        digests += found.digest
        # An unlabelled copy contradicts no label. (Python's hash of -1 is -2, and no hash is -1.)
        labels.append(-1 if found.label in (None, -1) else hash(repr(found.label)))
        result.sizes[found.size] += 1
        added = [found.size[0] * found.size[1], *found.sums]
        before = totals.get(split, [0] * len(added))
        totals[split] = [a + b for a, b in zip(before, added, strict=True)]
        group = found.label if manifest.classes else None
        if group is not None:
            result.class_counts[split][group] += 1
        if len(result.samples[group]) < SAMPLES_KEPT:
            result.samples[group].append(place)
        if found.is_blank:
            result.blanks.append(place)

    for split, (pixels, *sums) in totals.items():
        mean, mean_square = np.array([total / pixels for total in sums]).reshape(2, -1)
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 0))
        result.moments[split] = mean.tolist(), deviation.tolist()

    names, starts = list(seen), np.cumsum([0, *seen.values()])
    for members in _repeats(np.frombuffer(digests, "V16")):
        owners = np.searchsorted(starts, members, "right") - 1
        places = [(names[o], int(m - starts[o])) for o, m in zip(owners, members, strict=True)]
        result.duplicates.append(places)
        if len(set(owners)) > 1:
            result.leaks.append(places)
        if len({labels[member] for member in members} - {-1}) > 1:
            result.conflicts.append(places)
    return result


def _repeats(digests: NDArray[np.void]) -> list[list[int]]:
    """The positions of each digest that occurs more than once, the largest group first."""
    _, inverse, counts = np.unique(digests, return_inverse=True, return_counts=True)
    groups = defaultdict(list)
    for position in np.flatnonzero(counts[inverse] > 1).tolist():
        groups[inverse[position]].append(position)
    return sorted(groups.values(), key=len, reverse=True)
