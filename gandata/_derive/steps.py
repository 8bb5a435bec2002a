"""The first and the last step of a run, which one host or worker takes for all."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gandata._base.errors import DatasetError
from gandata._base.parallel import overlapped
from gandata._convert import destination
from gandata._convert.commit import commit
from gandata._convert.job import Outline, Receipt, read_outline, taken_over, write_outline
from gandata._convert.plan.census import class_names
from gandata._derive import earlier, results
from gandata._derive.compute import Computer, Draft
from gandata._derive.derivation import Derivation, Span
from gandata._derive.earlier import Stored
from gandata._derive.results import Encoder
from gandata._format.kinds import UNLABELLED, Field, field_from_json
from gandata._format.manifest import Info, find_manifest

Work = list[tuple[Span, list[Stored]]]


def plan(derivation: Derivation, computer: Computer) -> Work:
    """Each shard to write, with the earlier shards whose values it may use."""
    job, spans = derivation.job, derivation.spans()
    if not destination.check_free(job.dest):
        destination.warn_about_foreign_files(job.dest)
    stored = earlier.usable(derivation, spans, computer.recompute)
    (job.work / "plan").delete_folder()  # which tells any writer of an earlier run to stop
    destination.claim_shards(job.dest, [span.task.name for span in spans])
    work = list(zip(spans, earlier.overlapping(stored, spans), strict=True))
    _write_outline(derivation, spans, {})
    return work


def _write_outline(derivation: Derivation, spans: Sequence[Span], fields: dict[str, Field]) -> None:
    gate, recipe = (
        Encoder(derivation, fields).gate,
        derivation.recipe | {"returned": sorted(fields)},
    )
    outline = Outline([span.task for span in spans], gate, {"derive": recipe}, {}, [], False)
    write_outline(derivation.job, replace(outline, origin=derivation.source.as_origin()))


def finish(derivation: Derivation, spans: Sequence[Span], receipts: Sequence[Receipt]) -> Info:
    if read_outline(derivation.job) is None:  # an earlier attempt got as far as the clean-up
        return committed(derivation)
    try:
        fields = _agreed(receipts)
    except DatasetError:  # or the next run would take the same shards up again
        list(overlapped(lambda r: derivation.job.receipt_file(r.shard.inputs).delete(), receipts))
        raise
    if any(map(results.is_unnamed, fields.values())):
        named = {name: _named(name, field, receipts) for name, field in fields.items()}
        by_name = {receipt.shard.name: receipt.shard for receipt in receipts}
        stored = (Stored(by_name[span.task.name], fields, {}) for span in spans)
        pairs = overlapped(
            lambda pair: _with_ids(derivation, *pair, named), zip(spans, stored, strict=True)
        )
        (spans, receipts), fields = zip(*pairs, strict=True), named
    _write_outline(derivation, spans, fields)
    return commit(derivation.job, receipts)


def committed(derivation: Derivation) -> Info:
    """The dataset that another host or attempt has committed."""
    manifest = find_manifest(derivation.job.dest)
    is_ours = manifest and manifest.origin == derivation.source.as_origin()
    if not (
        manifest and is_ours and derivation.recipe.items() <= manifest.recipe["derive"].items()
    ):
        raise taken_over(derivation.job, "The job")
    return manifest.info()


def _agreed(receipts: Sequence[Receipt]) -> dict[str, Field]:
    """The function's fields, which each host or worker has taken from its own first values."""
    found: dict[str, Any] = {}
    for receipt in (receipt for receipt in receipts if receipt.shard.count):
        own = {n: field_from_json(f) for n, f in sorted(receipt.derived["fields"].items())}
        found = found or own
        for name in (name for name in found | own if found.get(name) != own.get(name)):
            a, b = (
                f"{f.kind}, {f.describe()}" if f else "nothing"
                for f in (found.get(name), own.get(name))
            )
            raise DatasetError(
                f"The function returned {name} as ({b}) for {receipt.shard.name}, and as ({a}) "
                "before. Make them agree, or name the kind in kinds."
            )
    return found


def _named(name: str, field: Field, receipts: Sequence[Receipt]) -> Field:
    if not results.is_unnamed(field):
        return field
    seen = {value for receipt in receipts for value in receipt.derived["seen"].get(name, ())}
    if not (names := class_names(seen - {UNLABELLED}, (), "The function")):
        raise DatasetError(f"The function returned no class or tag for {name}, in any example.")
    return replace(field, names=names)


def _with_ids(
    derivation: Derivation, span: Span, stored: Stored, fields: dict[str, Field]
) -> tuple[Span, Receipt]:
    """Write a shard again, now that its classes are known."""
    names = json.dumps([span.task.inputs, [field.names for field in fields.values()]])
    inputs = hashlib.sha256(names.encode()).hexdigest()
    draft = Draft(derivation, span._replace(task=span.task._replace(inputs=inputs)))
    for row, original, values, _ in earlier.matches(derivation, span, [stored]):
        draft.add(row, original, values, fields)
    if len(draft.missing):
        raise taken_over(derivation.job, span.task.name)
    return draft.span, draft.finish()
