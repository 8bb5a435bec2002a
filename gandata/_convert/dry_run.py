"""`--dry-run`: how a source would be read. No image is converted, and DEST is not touched."""

import math
import tempfile
from collections import defaultdict
from dataclasses import replace
from typing import Any, cast

from gandata._console import columns, counted, other_files
from gandata._convert import placement
from gandata._convert.census import Census
from gandata._format.kinds import ClassField, NumberField
from gandata._format.manifest import Info, Manifest, Reject, in_usual_order
from gandata._format.schema import Example, Missing, Schema
from gandata._options import Options
from gandata._sources import detect
from gandata._sources.files.tree import File
from gandata._sources.tables.exclusion import read_excluded
from gandata._sources.values import open_fields
from gandata._storage.location import Location, PathLike

_SHOWN = 3  # examples of each split


def preview(path: Any, dest: PathLike, options: Options) -> tuple[str, Info]:
    census, firsts, problems = Census(), defaultdict[str, list[Example]](list), []
    excluded = read_excluded(options, Location.of(dest))
    with tempfile.TemporaryDirectory(prefix="gandata-") as scratch:
        source = detect.open_source(path, Location.of(dest).absolute(), options, Location(scratch))
        for example in source.examples:
            census.classes = census.classes or {name: set() for name in open_fields(source.schema)}
            split = placement.split_of(example, options.holdout)
            if excluded.apply(example, split, census.excluded) is not example:
                continue
            census.add(example, split, 0)
            if len(firsts[split]) < _SHOWN:
                firsts[split].append(example)
            missing = (f"{n}: {v.reason}" for n, v in example.fields.items() if type(v) is Missing)
            problems += [Reject(example.key, reason) for reason in missing]
    excluded.warn_about_unmatched(census.excluded)
    schema, problems = census.closed(source.schema, "The source"), source.rejects + problems
    splits = {
        s: min(census.counts[s], options.limit or math.inf) for s in in_usual_order(census.counts)
    }
    rows = [("splits", ", ".join(f"{name} {count:,}" for name, count in splits.items()))]
    for name, field in schema.items():
        rows.append((name, f"{field.kind}, {field.describe()}" if field.names else field.kind))
    rows += [("passed over", other_files(source.passed_over))] if source.passed_over else []
    shown = [(split, e.key, _values(schema, census, e)) for split in splits for e in firsts[split]]
    parts = [
        f"Found {source.kind}. Nothing was written.",
        columns(rows),
        "For example:",
        columns(shown),
    ]
    if problems:
        parts += [
            f"{counted(len(problems), 'problem')}, such as:",
            columns([p[:2] for p in problems[:10]]),
        ]
    info = Manifest(schema, {}, {}).info()
    return "\n".join(parts), replace(info, splits=cast(dict[str, int], splits), fingerprint="")


def _values(schema: Schema, census: Census, example: Example) -> str:
    said = []
    for name, value in example.fields.items():
        if isinstance(value, (File, Missing)):
            said.append(f"{name}: {value[0]}")
        elif name in schema and isinstance(schema[name], (ClassField, NumberField)):
            field = schema[name]
            said.append(
                f"{name}: {field.caption(field.encode(value) if name in census.classes else value)}"
            )
        elif isinstance(value, str):
            said.append(f"{name}: {value[:60]}")
    return ", ".join(text for text in said if not text.startswith("image: "))
