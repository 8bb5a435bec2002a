"""The report: one self-contained page, with no script. The template escapes every name."""

import base64
import io
import itertools
import os
import shlex
from collections import Counter
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from gandata._console import counted, printable
from gandata._format.manifest import Manifest, read_skipped
from gandata._format.schema import cells, from_payload
from gandata._read.records import Records
from gandata._storage.location import Location
from gandata._tools import describe
from gandata._tools.findings import Place
from gandata._tools.preview import caption, thumbnails
from gandata._tools.survey import BLANK_SPREAD, SAMPLES_KEPT, Survey

# What keeps the page small and readable, however large the dataset.
_GROUPS_SHOWN, _COPIES_SHOWN, _BLANKS_SHOWN, _SKIPPED_SHOWN = 24, 6, 48, 200
_CLASSES_IN_FULL, _CLASSES_SHOWN, _SIZES_SHOWN = 30, 2000, 8
_SIDE = 96
_CHANNELS = {1: ["grey"], 3: ["red", "green", "blue"], 4: ["red", "green", "blue", "alpha"]}


class _Shown(NamedTuple):
    sources: list[str]  # a data: address for each picture
    key: str
    split: str
    label: str


def write_report(
    folder: Location, manifest: Manifest, found: Survey, table: str, page_name: str
) -> bytes:
    """`table` and `page_name` are the files that the closing commands name."""
    readers = {split: Records(folder, manifest, split) for split in manifest.splits}
    many = len(manifest.classes) > _CLASSES_IN_FULL

    @cache
    def show(place: Place, side: int = _SIDE) -> _Shown:
        [payload] = readers[place[0]].payloads(np.array([place[1]]))
        example = from_payload(payload, place[0], manifest.schema)
        addresses = list(map(_data_address, thumbnails(manifest.schema, example, side)))
        return _Shown(
            addresses, example.key, example.split, caption(manifest.schema, example)[:300]
        )

    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"n": "{:,}".format, "counted": counted, "spread": _across_splits}
    template = environment.from_string(
        resources.files(__package__).joinpath("report.html").read_text("utf-8")
    )
    page = template.render(
        name=os.path.basename(folder.path if folder.is_remote else os.path.abspath(folder.path)),
        facts=[*describe.overview(manifest), ("recipe", describe.recipe_flags(manifest))],
        fingerprint=manifest.info().fingerprint,
        counts=manifest.info().splits,
        found=found,
        tally=found.findings.counts,
        folder=shlex.quote(folder.path),
        commands=[
            shlex.join(
                ["gandata", "inspect", folder.path, "--findings", table, "--report", page_name]
            ),
            shlex.join(
                [
                    "gandata",
                    "convert",
                    folder.path,
                    f"{folder.absolute()}-clean",
                    "--exclude",
                    table,
                ]
            ),
        ],
        recipe=describe.recipe_flags(manifest).partition(" (")[0],
        table=shlex.quote(table),
        show=show,
        crisp=max(manifest.image.shape[0] or _SIDE, manifest.image.shape[1] or _SIDE) < _SIDE,
        many=many,
        pictures=len(cells(manifest.schema)),
        has_fields=bool(manifest.other_fields),
        classes=_classes(manifest, found),
        samples=list(
            itertools.islice(
                filter(None, itertools.chain(*itertools.zip_longest(*found.samples.values()))),
                SAMPLES_KEPT,
            )
        ),
        channels=_CHANNELS[manifest.image.shape[2]],
        sizes=_sizes(found.sizes),
        skipped=read_skipped(folder) if manifest.skipped else [],
        blank_spread=BLANK_SPREAD,
        most={
            "groups": _GROUPS_SHOWN,
            "copies": _COPIES_SHOWN,
            "blanks": _BLANKS_SHOWN,
            "skipped": _SKIPPED_SHOWN,
            "classes": _CLASSES_SHOWN,
        },
    )
    return page.encode()


def _data_address(image: Image.Image) -> str:
    buffer = io.BytesIO()
    kind = "png" if max(image.size) <= _SIDE // 3 else "jpeg"  # where pixels show as blocks
    image.save(buffer, kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _across_splits(places: list[Place]) -> list[Place]:
    """The splits in turn, so that a group that is cut short still shows each of them."""
    by_split = [
        [p for p in places if p[0] == split] for split in dict.fromkeys(s for s, _ in places)
    ]
    return [place for turn in itertools.zip_longest(*by_split) for place in turn if place]


def _classes(manifest: Manifest, found: Survey) -> list[dict[str, Any]]:
    ids = [*range(len(manifest.classes)), *([-1] if -1 in found.samples else [])]
    peaks = {split: max(counts.values()) for split, counts in found.class_counts.items()}
    rows = []
    for number in ids:
        counts = {
            split: found.class_counts.get(split, Counter())[number] for split in manifest.splits
        }
        rows.append(
            {
                "name": manifest.schema["label"].caption(number),
                "counts": counts,
                "total": sum(counts.values()),
                "shares": {split: count / peaks.get(split, 1) for split, count in counts.items()},
                "samples": found.samples.get(number, []),
                "is_class": number >= 0,
            }
        )
    return rows


def _sizes(sizes: Counter[tuple[int, int]]) -> dict[str, Any]:
    weights = np.array(list(sizes.values()))
    sides = np.array(list(sizes))
    quantiles = {
        name: np.quantile(
            values, [0, 0.05, 0.5, 0.95, 1], method="inverted_cdf", weights=weights
        ).tolist()
        for name, values in (
            ("width", sides[:, 0]),
            ("height", sides[:, 1]),
            ("short side", sides.min(axis=1)),
        )
    }
    octaves: Counter[int] = Counter()
    for size, count in sizes.items():
        octaves[min(size).bit_length() - 1] += count
    bands = [
        (f"{2**n} to {2 ** (n + 1) - 1}", octaves[n]) for n in range(min(octaves), max(octaves) + 1)
    ]
    return {
        "distinct": len(sizes),
        "common": sizes.most_common(_SIZES_SHOWN),
        "quantiles": quantiles,
        "bands": bands,
    }
