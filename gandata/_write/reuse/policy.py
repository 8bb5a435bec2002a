"""What a run may reuse of the work in DEST, and what it may replace. Only this module decides.

Work is reused if its inputs, its options and its renderer or function are the same as this run's.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from gandata._base.errors import DatasetError
from gandata._base.parallel import overlapped
from gandata._base.wording import flag
from gandata._format.kinds import field_from_json, fields_to_json
from gandata._format.manifest import FORMAT_VERSION, Manifest, find_manifest, read_skipped
from gandata._format.schema import pictures_of
from gandata._storage.location import Location
from gandata._write import destination
from gandata._write.job import Job, Outline, Task, outline_of
from gandata._write.receipts import Derived, Receipt, read_receipt, receipt_files
from gandata._write.reuse.earlier import ByHash, Earlier

OTHER_INPUTS = "the source's files or labels have changed"
_OTHER_SHARDS = "it has other splits or shard counts"
_OTHER_RENDERER = (
    "a part of it would have to be written again. Another version of gandata or of an image "
    "library rendered the rest, and pictures of two renderers are never mixed"
)


class Verdict(NamedTuple):
    job: Job
    outline: Outline
    is_same: bool  # DEST holds this very dataset, as far as the plan can tell


def for_conversion(
    job: Job,
    outline: Outline,
    old: Manifest | None,
    overwrite: bool,
    count_changes: Callable[[Manifest], str | None] = lambda _: None,
) -> Verdict:
    """Raises `DatasetError` if the finished dataset, `old`, would change without `overwrite`."""
    knows_inputs = all(task.inputs for task in outline.tasks)  # unless the workers plan
    change = old and _difference(old, outline, knows_inputs)
    if old and change and not overwrite:
        is_in_examples = change in (OTHER_INPUTS, _OTHER_SHARDS)
        raise destination.taken(job.dest, (is_in_examples and count_changes(old)) or change)
    is_same, installed = old is not None and not change, outline.renderer
    if old and is_same and not overwrite:
        # It is up to date under any renderer, and is mended only where the same bytes result.
        refusal = "" if old.renderer == installed else _OTHER_RENDERER
        if not knows_inputs:
            refusal = OTHER_INPUTS + (refusal and f", or {refusal}")
        outline = replace(outline, renderer=old.renderer, refusal=refusal)
    made = json.dumps([outline.options, repr(installed), repr(outline.renderer)], sort_keys=True)
    recipe = hashlib.sha256(made.encode()).hexdigest()
    job = replace(job, replaces=old is not None, rewrites=is_same and overwrite, recipe=recipe)
    return Verdict(job, outline, is_same)


def _difference(old: Manifest, new: Outline, knows_inputs: bool) -> str | None:
    if old.origin:
        return "it was made by gandata.derive"
    if old.version < FORMAT_VERSION:
        return (
            f"it has format version {old.version}, so its source was not recorded by content and "
            "may have been misread. It can still be loaded, and must be replaced only once"
        )
    for name in new.options | old.options:
        before, now = old.options.get(name), new.options.get(name)
        if (before or None) != (now or None):  # a later release's option counts once it is used
            if name in ("kinds", "halves"):
                return f"it was made with another choice of {flag('fields')} or {flag('kinds')}"
            return f"it was made with {name} {_shown(before)}, not {_shown(now)}"
    if [shard.name for shard in old.shards] != [task.name for task in new.tasks]:
        return _OTHER_SHARDS
    schemas = old.schema, new.gate.schema
    before, now = ({name: (f.kind, f.names) for name, f in s.items()} for s in schemas)
    is_same = before == now and [s.inputs for s in old.shards] == [t.inputs for t in new.tasks]
    return OTHER_INPUTS if knows_inputs and not is_same else None


def _shown(option: Any) -> str:
    return (
        "x".join(map(str, option[::-1])) if isinstance(option, list) else json.dumps(option or None)
    )


def converted_shard(job: Job, task: Task) -> Earlier | None:
    """The shard that may stand for this one, if it turns out to be whole."""
    if job.rewrites:
        return None
    if receipt := read_receipt(job.receipt_file(task.inputs)):
        return Earlier(receipt, {})
    return _converted(job)[0].get(task.inputs)


def converted_rows(job: Job) -> ByHash | None:
    """The shards whose pictures may be copied, wherever a picture's own digest is the same."""
    return None if job.rewrites else _converted(job)[1]


@lru_cache(maxsize=1)
def _converted(job: Job) -> tuple[dict[str, Earlier], ByHash | None]:
    old, outline = find_manifest(job.dest) if job.replaces else None, outline_of(job)
    if old is None or old.renderer != outline.renderer:
        return {}, None
    skipped, fields = read_skipped(job.dest), pictures_of(old.schema)
    shards = {s.inputs: Earlier(Receipt(s, skipped), fields, True) for s in old.shards}
    is_alike = all((old.options.get(n) or None) == (v or None) for n, v in outline.options.items())
    return shards if is_alike else {}, ByHash(shards.values())


class Evidence(Protocol):
    """What only `derive` can find out, since it has the source and the function."""

    def other_source(self, old: Manifest) -> str | None:
        """The source's name, if the finished dataset was derived from other examples."""

    def compare(self, earlier: list[Earlier]) -> bool | str:
        """The values that the function now gives otherwise; or else whether any could be tried."""


def for_derivation(
    job: Job, options: dict[str, Any], overwrite: bool, evidence: Evidence
) -> list[Earlier]:
    """The shards whose values may be used. Raises `DatasetError` rather than mix two functions'."""
    files, usable = receipt_files(job), list[Earlier]()
    unfinished = [  # a run that overwrites may only continue another such run
        Earlier(r, {name: field_from_json(field) for name, field in r.derived.fields.items()})
        for r in overlapped(read_receipt, files)
        if r and r.derived and r.derived.fields and r.derived.overwrites >= overwrite
    ]
    for earlier in ([] if overwrite else _derived(job.dest, evidence), unfinished):
        agrees = bool(earlier) and _agreement(earlier, options, evidence)
        if isinstance(agrees, str) and not overwrite:
            raise DatasetError(f"{job.dest} was derived {agrees}")
        usable = [*earlier, *usable] if agrees is True else usable
    if not (unfinished and unfinished[0] in usable):
        list(overlapped(Location.delete, files))
        destination.remove_abandoned(job.dest, stems=())
    return usable


def _derived(dest: Location, evidence: Evidence) -> list[Earlier]:
    if (old := find_manifest(dest)) is None:
        return []
    if not old.origin:
        raise destination.taken(dest, "it was not made by gandata.derive")
    if source := evidence.other_source(old):
        raise destination.taken(dest, f"it was derived from other examples than {source} has")
    fields = {name: old.schema[name] for name in old.options["returned"]}
    made = Derived(old.options, fields_to_json(fields))
    return [Earlier(Receipt(s, derived=made), fields, True) for s in old.shards if s.count]


def _agreement(earlier: list[Earlier], options: dict[str, Any], evidence: Evidence) -> bool | str:
    """How they were derived otherwise; or else whether anything shows that they agree."""
    again = "Pass overwrite=True to compute everything again, or choose another dest."
    made = [one.receipt.derived.options for one in earlier if one.receipt.derived]
    for name, value in options.items():
        before = made[0].get(name)
        if before != value and not (name == "version" and None in (before, value)):
            return f"with {name}={before!r}, not {value!r}. {again}"
    if options["version"] is not None and all(one.get("version") for one in made):
        return True
    if isinstance(found := evidence.compare(earlier), bool):
        return found
    return (
        f"by another function: {found} is not what it gives now. {again} If the function samples "
        "at random, also name it with version='1', which is then compared instead of its values."
    )
