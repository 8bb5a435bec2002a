"""One pass over every image: balance, sizes, channel statistics, copies and blanks."""

import hashlib
import operator
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from gandata._base.console import say
from gandata._dataset.records import Records
from gandata._format.kinds import MaskField
from gandata._format.manifest import Manifest
from gandata._format.pixels import to_image
from gandata._format.schema import Example, Schema, from_payload, pictures_of
from gandata._storage.location import Location
from gandata._tools import findings, likeness, sketches
from gandata._tools.findings import Collector, Findings, Place
from gandata._tools.preview import viewable
from gandata._tools.scan import map_examples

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
    sums: list[int]  # the pixel count, then each channel's sum, then the sums of their squares


@dataclass
class Survey:
    findings: Findings
    class_counts: dict[str, Counter[int]]
    sizes: Counter[tuple[int, int]]
    moments: dict[str, tuple[list[float], list[float]]]  # each channel's mean and deviation
    samples: dict[int | None, list[Place]]


def _measure(schema: Schema, example: Example) -> _Measure:
    pictures = pictures_of(schema)
    decoded = {name: field.decode(example.fields[name]) for name, field in pictures.items()}
    height, width, channels = (pixels := decoded["image"]).shape
    counts = np.array(to_image(pixels).histogram()).reshape(channels, 256)
    used = counts > 0
    spread = 255 - used[:, ::-1].argmax(axis=1) - used.argmax(axis=1)
    is_blank = bool(spread.max() <= BLANK_SPREAD or (channels == 4 and not used[3, 1:].any()))
    digest = hashlib.sha256(b"%d," % width)
    for picture in decoded.values():
        digest.update(picture.data)
    sketch = b"".join(sketches.sketch(viewable(picture)) for picture in decoded.values())
    label = example.fields.get("label")
    sharpness = int(np.abs(np.diff(pixels[::4].astype(np.int16), axis=1)).sum())
    row = findings.row(digest.digest(), label, width * height, sharpness, is_blank, sketch)
    sums = [width * height, *(counts @ _POWERS).T.ravel().tolist()]
    return _Measure(example.key, sketch, row, label, (width, height), sums)


def _mask_check(folder: Location, manifest: Manifest) -> Callable[[Place, Place, bool], bool]:
    masks = {name: field for name, field in manifest.schema.items() if isinstance(field, MaskField)}
    splits = {split: Records(folder, manifest, split) for split in manifest.splits}

    def read(split: str, position: int) -> list[Any]:
        [payload] = splits[split].payloads(np.array([position]))
        stored = from_payload(payload, split, masks).fields
        return [field.decode(stored[name]) for name, field in masks.items()]

    def agree(a: Place, b: Place, is_mirrored: bool) -> bool:
        others = (mask[:, ::-1] if is_mirrored else mask for mask in read(*b))
        return all(map(likeness.masks_agree, read(*a), others))

    return agree if masks else lambda *_: True


def survey(folder: Location, manifest: Manifest) -> Survey:
    manifest.needs_image("Looking for copies and blanks")
    class_counts: dict[str, Counter[int]] = defaultdict(Counter)
    samples: dict[int | None, list[Place]] = defaultdict(list)
    sizes, totals = Counter[tuple[int, int]](), dict[str, list[int]]()
    measured = map_examples(_measure, folder, manifest, list(manifest.splits), None, "Reading")
    with tempfile.TemporaryFile() as sketch_file, tempfile.TemporaryFile() as key_file:
        collector = Collector(sketch_file, key_file)
        for split, found in measured:
            if len(samples[group := found.label if manifest.classes else None]) < SAMPLES_KEPT:
                samples[group].append((split, collector.counts[split]))
            if group is not None:
                class_counts[split][group] += 1
            collector.add(split, found.key, found.sketch, found.row)
            sizes[found.size] += 1
            totals[split] = list(map(operator.add, totals.get(split, repeat(0)), found.sums))
        say("Comparing the images")
        copies = collector.findings(_mask_check(folder, manifest))
    moments = {}
    for split, (pixels, *sums) in totals.items():
        mean, mean_square = np.array([total / pixels for total in sums]).reshape(2, -1)
        moments[split] = mean.tolist(), np.sqrt(np.maximum(mean_square - mean**2, 0)).tolist()
    return Survey(copies, class_counts, sizes, moments, samples)
