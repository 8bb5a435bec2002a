"""The report: one self-contained page, with no script. The template escapes every name."""

import base64
import io
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from gandata._base.console import counted, printable
from gandata._dataset.records import Records
from gandata._format.manifest import Manifest, read_skipped
from gandata._format.schema import cells, from_payload
from gandata._storage.location import Location
from gandata._tools import describe
from gandata._tools.buckets import Bucketing, Cropped, with_crop_shown
from gandata._tools.findings import Place
from gandata._tools.preview import caption, in_turn, thumbnails, viewable
from gandata._tools.survey import BLANK_SPREAD, SAMPLES_KEPT, Survey

# What keeps the page small and readable, however large the dataset.
_MOST_SHOWN = {"groups": 24, "copies": 6, "blanks": 48, "skipped": 200, "classes": 2000}
_CLASSES_IN_FULL, _SIZES_SHOWN = 30, 8
_SIDE = 96
_CHANNELS = {1: ["grey"], 3: ["red", "green", "blue"], 4: ["red", "green", "blue", "alpha"]}


class _Shown(NamedTuple):
    sources: list[str]  # a data: address for each picture
    key: str
    split: str
    label: str


def write_report(
    folder: Location,
    manifest: Manifest,
    found: Survey,
    table: str,
    page_name: str,
    buckets: Bucketing | None,
) -> bytes:
    """`table` and `page_name` are the files that the closing commands name."""
    readers = {split: Records(folder, manifest, split) for split in manifest.splits}
    schema, info, recipe = manifest.schema, manifest.info(), describe.recipe_flags(manifest)
    shape = manifest.needs_image("A report").shape

    @cache
    def show(place: Place, side: int = _SIDE) -> _Shown:
        [payload] = readers[place[0]].payloads(np.array([place[1]]))
        example = from_payload(payload, place[0], schema)
        addresses = list(map(_data_address, thumbnails(schema, example, side)))
        return _Shown(addresses, example.key, example.split, caption(schema, example)[:300])

    def show_crop(cropped: Cropped) -> _Shown:
        [payload] = readers[cropped[0]].payloads(np.array([cropped[1]]))
        key, split, stored = from_payload(payload, cropped[0], schema)
        (image := viewable(schema["image"].decode(stored["image"]))).thumbnail((2 * _SIDE,) * 2)
        return _Shown([_data_address(with_crop_shown(image, cropped[2]))], key, split, "")

    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"n": "{:,}".format, "counted": counted, "spread": _across_splits}
    environment.filters["pathless"] = _pathless
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    name = os.path.basename(folder.absolute().path)
    shown, table, page_name = map(_relative, (folder.path, table, page_name))
    clean = f"{shown}/../{name}-clean" if shown.endswith(".") else f"{shown}-clean"
    inspect = ["gandata", "inspect", shown, "--findings", table, "--report", page_name]
    convert = ["gandata", "convert", shown, os.path.normpath(clean), "--exclude", table]
    skipped = read_skipped(folder) if manifest.skipped else []
    page = environment.from_string(template).render(
        name=name,
        facts=[*describe.overview(manifest), ("recipe", recipe)],
        fingerprint=info.fingerprint,
        counts=info.splits,
        found=found,
        tally=found.findings.counts,
        folder=shlex.quote(shown),
        commands=[shlex.join(inspect), shlex.join(convert)],
        recipe=recipe.partition(" (")[0],
        table=shlex.quote(table),
        show=show,
        show_crop=show_crop,
        buckets=buckets,
        crisp=max(side or _SIDE for side in shape[:2]) < _SIDE,
        many=len(manifest.classes) > _CLASSES_IN_FULL,
        pictures=len(cells(schema)),
        has_fields=bool(manifest.other_fields),
        classes=list(_classes(manifest, found)),
        samples=in_turn(found.samples.values())[:SAMPLES_KEPT],
        channels=_CHANNELS[shape[2]],
        sizes=_sizes(found.sizes),
        skipped=skipped,
        blank_spread=BLANK_SPREAD,
        most=_MOST_SHOWN,
    )
    return page.encode()


def _relative(path: str) -> str:
    """A report is passed around, so it does not tell where on a disk or in a store things are."""
    return os.path.basename(path) if os.path.isabs(path) or Location(path).is_remote else path


def _pathless(text: object) -> str:
    """A key or a reason, with only the last folder of each absolute path in it."""
    return re.sub(r"(?<![^\s'\"(])(\w+:/)?/([^/]+/)*?(?=([^/]+/)?[^/]*$)", ".../", str(text))


def _data_address(image: Image.Image) -> str:
    buffer = io.BytesIO()
    kind = "png" if max(image.size) <= _SIDE // 3 else "jpeg"  # where pixels show as blocks
    image.save(buffer, kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _across_splits(places: list[Place]) -> list[Place]:
    """The splits in turn, so that a group that is cut short still shows each of them."""
    splits = dict.fromkeys(split for split, _ in places)
    return in_turn([place for place in places if place[0] == split] for split in splits)


def _classes(manifest: Manifest, found: Survey) -> Iterator[dict[str, Any]]:
    by_split = {split: found.class_counts.get(split, Counter()) for split in manifest.splits}
    peaks = {split: max(counts.values(), default=1) for split, counts in by_split.items()}
    for number in [*range(len(manifest.classes)), *([-1] if -1 in found.samples else [])]:
        counts = {split: by_class[number] for split, by_class in by_split.items()}
        yield {
            "name": manifest.schema["label"].caption(number),
            "counts": counts,
            "total": sum(counts.values()),
            "shares": {split: count / peaks[split] for split, count in counts.items()},
            "samples": found.samples.get(number, []),
            "is_class": number >= 0,
        }


def _sizes(sizes: Counter[tuple[int, int]]) -> dict[str, Any]:
    (widths, heights), weights = np.array(list(sizes)).T, np.array(list(sizes.values()))
    sides = {"width": widths, "height": heights, "short side": np.minimum(widths, heights)}
    quantiles = {
        name: np.quantile(values, [0, 0.05, 0.5, 0.95, 1], method="inverted_cdf", weights=weights)
        for name, values in sides.items()
    }
    octaves: Counter[int] = Counter()
    for size, count in sizes.items():
        octaves[min(size).bit_length() - 1] += count
    spanned = range(min(octaves), max(octaves) + 1)
    bands = [(f"{2**n} to {2 ** (n + 1) - 1}", octaves[n]) for n in spanned]
    common = sizes.most_common(_SIZES_SHOWN)
    return {"distinct": len(sizes), "common": common, "quantiles": quantiles, "bands": bands}
