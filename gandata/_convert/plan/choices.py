"""The choices that follow from the options and a census: the encoding, the renderer, the shards."""

import hashlib
import importlib.metadata
import json
import math
from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any

from gandata._base.console import byte_size, warn
from gandata._base.errors import DatasetError, UsageError
from gandata._base.wording import flag, flags
from gandata._convert.conversion import Conversion
from gandata._convert.plan.census import Census
from gandata._format import placement
from gandata._format.kinds import ImageField
from gandata._format.manifest import RendererVersion
from gandata._format.pixels import Dimensions
from gandata._format.schema import Schema
from gandata._images.render import LIBRARIES, RENDERER, Rendering
from gandata._sources.intake import intake
from gandata._sources.intake.texts import are_sentences
from gandata._sources.options import Options
from gandata._write.gate import Gate

_MOST_FOR_TAGS = 4096  # bytes in a record that are never worth a warning
_LARGEST_RAW = 128 * 128
_BYTES_PER_SAMPLE = {"raw": 1.0, "png": 0.65, "auto": 0.65, "jpeg": 0.22}  # of typical photos


def gate_for(conversion: Conversion, schema: Schema, shapes: Collection[Dimensions | None]) -> Gate:
    """Its pictures' scales and its arrays' shapes are still to be measured."""
    options, shown, fields = conversion.options, conversion.shown, dict(schema)
    found = {shape[2] if shape else schema["image"].shape[2] or 3 for shape in shapes}
    if not options.channels and len(found) > 1:
        raise DatasetError(
            f"{shown} mixes images of {sorted(found)} channels. Choose with {flag('channels')}."
        )
    channels, encoding = options.channels or min(found, default=3), _encoding(options, shapes)
    if encoding == "jpeg" and channels == 4:
        raise UsageError(
            f"{shown} has an alpha channel, and JPEG has none. Add {flags(channels=3)}."
        )
    for name, field in schema.items():
        if type(field) is ImageField and (options.channels or name in options.halves):
            fields[name] = replace(field, shape=(None, None, channels))
    quality = options.quality if encoding == "jpeg" else None
    rendering = Rendering(
        options.size,
        options.fit,
        channels,
        encoding,
        quality,
        options.min_size,
        options.pixel_range,
    )
    return Gate(fields, rendering, options.halves, conversion.settings)


def _encoding(options: Options, shapes: Collection[Dimensions | None]) -> str:
    if options.encoding != "auto":
        return options.encoding
    fixed = options.size if options.fit != "shrink" else None
    if None in shapes:
        is_raw = fixed is not None and math.prod(fixed) <= _LARGEST_RAW
    else:
        is_raw = fixed is not None or len({shape[:2] for shape in shapes if shape}) <= 1
    return "raw" if is_raw else "auto"


def copies_only(gate: Gate, census: Census) -> bool:
    """Whether no example needs decoding or resizing."""
    return not (gate.others or gate.halves) and all(map(gate.rendering.copies, census.shapes))


def recorded_options(gate: Gate, options: Options) -> dict[str, Any]:
    """The options that decide the records, with `channels` and `encoding` as they were settled."""
    has_text = any(intake(field).holds_text for field in gate.schema.values())
    tables = {name: repr(sorted(t.ids.items())) for name, t in gate.settings.mask_ids.items()}
    found = {name: value for name, value in asdict(gate.rendering).items() if name != "cell"} | {
        "holdout": options.holdout,
        "limit": options.limit,
        "text_encoding": options.text_encoding if has_text else None,
        "kinds": {name: field.kind for name, field in gate.others.items()},
        "halves": gate.halves,
        "members": options.members,
        "defaults": options.defaults,
        "mask_orientation": options.mask_orientation,
        "mask_ids": {n: hashlib.sha256(t.encode()).hexdigest()[:16] for n, t in tables.items()},
    }
    return dict(json.loads(json.dumps(found)))


def renderer_version(gate: Gate, census: Census) -> RendererVersion:
    used = LIBRARIES if "image" in gate.schema and not copies_only(gate, census) else ()
    return RendererVersion(RENDERER, {name: importlib.metadata.version(name) for name in used})


def check_tags(gate: Gate, census: Census) -> None:
    rendering, source = gate.rendering, census.source_bytes.total() / census.counts.total()
    image_bytes = math.prod(rendering.size) * rendering.channels if rendering.size else source
    for name, field in gate.schema.items():
        if field.kind != "tags":
            continue
        fix = flags(kinds={name: "texts"})
        if name == "label":
            fix = flags(fields={"tags": "COLUMN"}, kinds={"tags": "texts"})
        if name != "label" and name not in gate.settings.asked_for and are_sentences(field.names):
            raise DatasetError(
                f"{name} holds lists of sentences, such as {max(field.names, key=len)[:60]!r}. "
                f"Keep them as captions with {fix}, or as tags with {flags(kinds={name: 'tags'})}"
            )
        if (size := 4 * len(field.names)) > max(_MOST_FOR_TAGS, 2 * image_bytes):
            warn(
                f"The {len(field.names):,} tags of {name} take {byte_size(size)} in every record, "
                f"{byte_size(size * census.counts.total())} in all. To store only each example's "
                f"own, as text, add: {fix}"
            )


def shard_count(split: str, gate: Gate, census: Census, options: Options) -> int:
    rendering, count = gate.rendering, census.counts[split]
    kept, source = min(count, options.limit or count), census.source_bytes[split] / count
    factor = _BYTES_PER_SAMPLE[rendering.encoding]
    if rendering.size:
        pictures = gate.renderer.renderings.values()
        record = sum(math.prod(r.size or ()) * r.channels for r in pictures) * factor
        record += sum(field.nbytes for field in gate.others.values())
        record = record * 4 / 3 if rendering.fit == "shrink" else record
    elif None not in census.shapes:
        record = source * factor
    elif rendering.encoding == "auto":
        record = source
    else:
        record = source / _BYTES_PER_SAMPLE["jpeg"] * factor
    return options.shards or placement.shard_count(kept, kept * record)
