"""What a run may reuse of the work in DEST, and what it may replace. Only this module decides.

Work is reused if its inputs, its options and its renderer or function are the same as this run's.
"""

import hashlib
import json
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from gandata._base.console import some
from gandata._base.errors import DatasetError
from gandata._base.parallel import overlapped
from gandata._base.wording import flag, flags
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
# Of a derived dataset's examples. With fewer, the source is taken to be another one.
_LEAST_PRESENT, _LEAST_UNCHANGED = 0.5, 0.1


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
    check_no_derivation(job, overwrite)
    knows_inputs = all(task.inputs for task in outline.tasks)  # unless the workers plan
    change = old and _difference(old, outline, knows_inputs)
    if old and change and not overwrite:
        is_in_examples = change in (OTHER_INPUTS, _OTHER_SHARDS)
        raise destination.taken(job.dest, (is_in_examples and count_changes(old)) or change)
    is_same, installed = old is not None and not change, outline.renderer
    if old and is_same and not overwrite:
        # It is up to date under any renderer, and is mended only where the same bytes result.
        outline = replace(outline, is_rendered_otherwise=old.renderer != installed)
        refusal = _OTHER_RENDERER if outline.is_rendered_otherwise else ""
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


def keeps_skipped(job: Job, earlier: Earlier) -> bool:
    """A finished dataset is up to date even if a newer library could read what was left out."""
    return earlier.is_committed and outline_of(job).is_rendered_otherwise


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


def check_no_derivation(job: Job, overwrite: bool) -> None:
    """Before a conversion touches the work folder, which may hold days of a model's values."""
    if not overwrite and not find_manifest(job.dest) and any(r.derived for r in _receipts(job)):
        raise _unfinished(job.dest, "derivation")


def _receipts(job: Job) -> list[Receipt]:
    return list(filter(None, overlapped(read_receipt, receipt_files(job))))


def _unfinished(dest: Location, kind: str) -> DatasetError:
    return DatasetError(
        f"{dest} holds the shards of an unfinished {kind}. "
        f"Add {flags(overwrite=True)} to replace them, or choose another DEST."
    )


class Survival(NamedTuple):
    """The estimated shares of some stored examples."""

    present: float  # those that the source has
    unchanged: float


class Evidence(Protocol):
    """What only `derive` can find out, since it has the source and the function."""

    @property
    def source(self) -> str:
        """Its fingerprint."""

    @property
    def kept(self) -> Collection[str]: ...

    def survival(self, earlier: list[Earlier]) -> Survival: ...

    def difference(self, earlier: list[Earlier], may_sample: bool = False) -> str | None:
        """A stored value that the function now gives otherwise."""


def for_derivation(
    job: Job, options: dict[str, Any], overwrite: bool, evidence: Evidence
) -> list[Earlier]:
    """The shards whose values may be used.

    Raises `DatasetError` rather than mix two functions' values, or discard most of the stored ones.
    """
    old, receipts = None if overwrite else find_manifest(job.dest), _receipts(job)
    made = [(r, r.derived) for r in receipts if r.derived and r.derived.fields]
    unfinished = [
        Earlier(receipt, {name: field_from_json(field) for name, field in derived.fields.items()})
        for receipt, derived in made
    ]
    overwriting, finished = {derived.overwrites for _, derived in made}, []
    if overwrite:
        # It is the remedy for a change that no sample shows, so a sample can't be its only reason.
        goes_on = options["version"] is not None and overwriting == {True}
        goes_on = goes_on and not _other_options(unfinished, options)
        goes_on = goes_on and not evidence.difference(unfinished, may_sample=True)
    elif old:
        finished = _checked_shards(job.dest, old, options, evidence)
        goes_on = overwriting == {False} and not _objection(unfinished, options, evidence)
    else:
        if not made and any(not receipt.derived for receipt in receipts):
            raise _unfinished(job.dest, "conversion")
        if objection := _objection(unfinished, options, evidence):
            raise _refusal(job.dest, objection)
        goes_on = bool(unfinished)
    if not goes_on:
        list(overlapped(Location.delete, receipt_files(job)))
        destination.remove_abandoned(job.dest, stems=())
    return [*unfinished, *finished] if goes_on else finished


def derived_shards(old: Manifest) -> list[Earlier]:
    fields = {name: old.schema[name] for name in old.options["returned"]}
    made = Derived(old.options, fields_to_json(fields))
    return [Earlier(Receipt(s, derived=made), fields, True) for s in old.shards if s.count]


def _checked_shards(
    dest: Location, old: Manifest, options: dict[str, Any], evidence: Evidence
) -> list[Earlier]:
    if not old.origin:
        raise destination.taken(dest, "it was not made by gandata.derive")
    shards = derived_shards(old)
    if lost := sorted(old.schema.keys() - {*old.options["returned"], *evidence.kept}):
        raise _refusal(dest, f"with keep naming {some(lost)}, which this run would remove.")
    # Older versions did not record their aspect buckets.
    is_unrecorded = options["buckets"] and "buckets" not in old.options
    is_checkable = is_unrecorded and old.origin.fingerprint == evidence.source
    if is_checkable and evidence.survival(shards).unchanged < 1:
        raise _refusal(dest, "with other aspect buckets.")
    if objection := _objection(shards, options, evidence):
        raise _refusal(dest, objection)
    return shards


def _refusal(dest: Location, objection: str) -> DatasetError:
    return DatasetError(
        f"{dest} was derived {objection} "
        "Pass overwrite=True to compute everything again, or choose another dest."
    )


def _other_options(earlier: list[Earlier], options: dict[str, Any]) -> str | None:
    for made in (one.receipt.derived.options for one in earlier if one.receipt.derived):
        for name, value in options.items():
            is_compared = {"version": value is not None, "buckets": name in made}.get(name, True)
            if is_compared and made.get(name) != value:
                return f"with {name}={made.get(name)!r}, not {value!r}."
    return None


def _objection(earlier: list[Earlier], options: dict[str, Any], evidence: Evidence) -> str | None:
    """How these shards were derived, if this run can't go on from them."""
    if not earlier:
        return None
    if found := _other_options(earlier, options):
        return found
    present, unchanged = evidence.survival(earlier)
    if present < _LEAST_PRESENT:
        return f"from other examples: the source lacks about {1 - present:.0%} of them."
    if unchanged < _LEAST_UNCHANGED:
        return f"from other examples: about {1 - unchanged:.0%} of them differ in the source."
    if options["version"] is None and (found := evidence.difference(earlier)):
        return (
            f"by another function: {found} is not what it gives now. (A function that samples at "
            "random must be named from its first run on, as by version='1'.)"
        )
    return None
