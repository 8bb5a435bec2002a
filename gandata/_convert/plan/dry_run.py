"""`--dry-run`: how a source would be read. Only a sample is converted, and DEST is not touched."""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gandata._base.console import columns, counted, keeping_decisions
from gandata._convert.conversion import Conversion
from gandata._convert.plan import forecast
from gandata._convert.plan.census import Census
from gandata._convert.plan.holdout import with_splits
from gandata._format import placement
from gandata._format.kinds import ClassField, NumberField
from gandata._format.manifest import Info, Manifest, Reject, in_usual_order
from gandata._format.schema import Example, Schema
from gandata._sources import detect
from gandata._sources.files.tree import File
from gandata._sources.intake import intake
from gandata._sources.options import Options
from gandata._sources.source import one_by_one
from gandata._sources.values import Missing, Texts, byte_count
from gandata._storage.location import Location, PathLike
from gandata._write import destination

_SHOWN = 3  # examples of each split
_MOST_HELD = 256 << 20


def preview(path: Any, dest: PathLike, options: Options) -> tuple[str, Info]:
    conversion = Conversion.of(Location.of(dest).absolute(), options, path)
    firsts, problems = defaultdict[str, list[Example]](list), list[Reject]()
    kept = defaultdict[str, list[tuple[int, bool]]](list)  # heaps, if there is a limit
    drawn = list[tuple[int, int, Example]]()  # a heap of the examples with the lowest hashes
    with destination.temporary_folder() as scratch, keeping_decisions() as decisions:
        source = detect.open_source(path, conversion.dest, options.skipping(), scratch)
        census = Census.of(source.schema)
        for item, split in with_splits(one_by_one(source.items), source.root, options.holdout):
            if not isinstance(item, Example):
                census.add_other(item, conversion.excluded)
                continue
            census.add(example := census.placed(item, split, conversion.excluded), 0)
            is_wanted = example.fields is item.fields
            _sample(kept[example.split], example.key, is_wanted, options.limit)
            if is_wanted:
                _draw(drawn, example, census.counts.total())
                firsts[example.split] += [example][: _SHOWN - len(firsts[example.split])]
                missing = ((n, v) for n, v in item.fields.items() if isinstance(v, Missing))
                problems += [
                    Reject(item.key, f"{name}: " + value.reason)
                    for name, value in missing
                    if not (value.is_absent and name in options.defaults)
                ]
        conversion.excluded.check(census.matched, census.near_miss)
        schema, problems = census.schema(conversion), census.rejects + problems
        splits = {split: sum(wanted for _, wanted in kept[split]) for split in in_usual_order(kept)}
        sample = [example for *_, example in sorted(drawn, reverse=True)][: sum(splits.values())]
        sizes = forecast.size_lines(conversion, source.root, census, sample, sum(splits.values()))
    rows = [("splits", ", ".join(f"{name} {count:,}" for name, count in splits.items()))]
    for name, field in schema.items():
        rows.append((name, f"{field.kind}, {field.describe()}" if field.names else field.kind))
    rows += [("passed over", census.other_files)] if census.unused else []
    rows += [("decided", text) for text in decisions]
    shown = [(split, e.key, _values(schema, census, e)) for split in splits for e in firsts[split]]
    text = f"Found {source.kind}. Nothing was written.\n{columns(rows)}"
    text += "".join(f"\n{line}" for line in sizes)
    text += f"\nFor example:\n{columns(shown)}"
    if problems:
        listed = columns([(problem.key, str(problem.reason)) for problem in problems[:10]])
        text += f"\n{counted(len(problems), 'problem')}, such as:\n{listed}"
    return text, expected_info(schema, splits)


def _sample(kept: list[tuple[int, bool]], key: str, is_wanted: bool, limit: int | None) -> None:
    """As in a real run, `--limit` picks its examples before any is excluded."""
    if not limit:
        kept.append((0, True) if is_wanted else (0, False))
        return
    push = heapq.heappush if len(kept) < limit else heapq.heappushpop
    push(kept, (-placement.limit_hash(key), is_wanted))


def _draw(drawn: list[tuple[int, int, Example]], example: Example, number: int) -> None:
    """An example that holds its own bytes stays in memory, so fewer of the large ones are kept."""
    held = byte_count(example) if not isinstance(example.fields.get("image"), File) else 0
    heapq.heappush(drawn, (-placement.limit_hash(example.key), number, example))
    if len(drawn) > forecast.MOST_TRIED or held * (len(drawn) - _SHOWN) > _MOST_HELD:
        heapq.heappop(drawn)


def expected_info(schema: Schema, splits: Mapping[str, int]) -> Info:
    """That of a dataset that was not written, and so has no fingerprint."""
    return replace(Manifest(schema, {}, {}).info(), splits=dict(splits), fingerprint="")


def _values(schema: Schema, census: Census, example: Example) -> str:
    said = []
    for name, value in example.fields.items():
        if isinstance(value, (File, Missing)):
            said.append(f"{name}: {value[0]}")
        elif isinstance(field := schema.get(name), (ClassField, NumberField)):
            taken = intake(field, by_name=name in census.by_name)
            stored: Any = taken.stored(value) if isinstance(field, ClassField) else value
            said.append(f"{name}: {field.caption(stored)}")
        elif isinstance(value, (str, Texts)):
            said.append(f"{name}: {(value if isinstance(value, str) else ' | '.join(value))[:60]}")
    return ", ".join(text for text in said if not text.startswith("image: "))
