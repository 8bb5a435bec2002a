"""One pass over every image: balance, sizes, channel statistics, copies and blanks."""

import hashlib
import operator
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gandata._console import say
from gandata._format.kinds import ImageField
from gandata._format.manifest import Manifest
from gandata._format.pixels import to_image
from gandata._format.schema import Example
from gandata._storage.location import Location
from gandata._tools import likeness
from gandata._tools.findings import Collector, Findings, Place
from gandata._tools.pieces import map_examples
from gandata._tools.preview import viewable

# No channel of a blank image spans more levels than this; JPEG leaves a flat colour that uneven.
BLANK_SPREAD = 2
SAMPLES_KEPT = 48

_LEVELS = np.arange(256, dtype=np.int64)
_POWERS = np.stack([_LEVELS, _LEVELS**2], axis=1)


class _Measure(NamedTuple):
    key: str
    sketch: bytes
    row: bytes
    label: Any
    size: tuple[int, int]  # width, height
    sums: list[int]  # of each channel's values, then of their squares


@dataclass
class Survey:
    findings: Findings
    class_counts: dict[str, Counter[int]]
    sizes: Counter[tuple[int, int]]
    moments: dict[str, tuple[list[float], list[float]]]  # each channel's mean and deviation
    samples: dict[int | None, list[Place]]


def _measure(pictures: dict[str, ImageField], example: Example) -> _Measure:
    decoded = {name: field.decode(example.fields[name]) for name, field in pictures.items()}
    height, width, channels = (pixels := decoded["image"]).shape
    counts = np.array(to_image(pixels).histogram()).reshape(channels, 256)
    used = counts > 0
    spread = 255 - used[:, ::-1].argmax(axis=1) - used.argmax(axis=1)
    is_blank = bool(spread.max() <= BLANK_SPREAD or (channels == 4 and not used[3, 1:].any()))
    digest = hashlib.sha256(b"%d," % width)
    for picture in decoded.values():
        digest.update(picture.data)
    sketch = b"".join(likeness.sketch(viewable(picture)) for picture in decoded.values())
    label = example.fields.get("label")
    sharpness = int(np.abs(np.diff(pixels[::4].astype(np.int16), axis=1)).sum())
    row = Collector.row(digest.digest(), label, width * height, sharpness, is_blank, sketch)
    return _Measure(
        example.key, sketch, row, label, (width, height), (counts @ _POWERS).T.ravel().tolist()
    )


def survey(folder: Location, manifest: Manifest) -> Survey:
    class_counts, samples = (
        defaultdict[str, Counter[int]](Counter),
        defaultdict[Any, list[Place]](list),
    )
    sizes, totals, has_classes = (
        Counter[tuple[int, int]](),
        dict[str, list[int]](),
        bool(manifest.classes),
    )
    measure = partial(
        _measure, {n: f for n, f in manifest.schema.items() if isinstance(f, ImageField)}
    )
    with tempfile.TemporaryFile() as sketches, tempfile.TemporaryFile() as keys:
        collector = Collector(sketches, keys)
        for split, found in map_examples(
            measure, folder, manifest, list(manifest.splits), None, "Reading"
        ):
            if len(samples[group := found.label if has_classes else None]) < SAMPLES_KEPT:
                samples[group].append((split, collector.counts[split]))
            if has_classes:
                class_counts[split][found.label] += 1
            collector.add(split, found.key, found.sketch, found.row)
            sizes[found.size] += 1
            added = [found.size[0] * found.size[1], *found.sums]
            totals[split] = list(map(operator.add, totals.get(split, [0] * len(added)), added))
        say("Comparing the images")
        findings = collector.findings()
    moments = {}
    for split, (pixels, *sums) in totals.items():
        mean, mean_square = np.array([total / pixels for total in sums]).reshape(2, -1)
        moments[split] = mean.tolist(), np.sqrt(np.maximum(mean_square - mean**2, 0)).tolist()
    return Survey(findings, class_counts, sizes, moments, samples)
