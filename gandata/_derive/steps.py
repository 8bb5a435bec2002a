"""The first and the last step of a run, which one host or worker takes for all."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gandata._base.errors import DatasetError
from gandata._base.parallel import overlapped
from gandata._derive import results
from gandata._derive.compute import Computer, PendingShard
from gandata._derive.derivation import Derivation, Span
from gandata._derive.evidence import Samples
from gandata._derive.matching import Work, matches, paired
from gandata._derive.results import Encoder
from gandata._format.kinds import UNLABELLED, Field, field_from_json
from gandata._format.manifest import Info, find_manifest
from gandata._sources.source import class_names
from gandata._storage.audience import Audience
from gandata._write import destination
from gandata._write.commit import commit
from gandata._write.job import Outline, read_outline, taken_over, write_outline
from gandata._write.receipts import Receipt
from gandata._write.reuse import policy
from gandata._write.reuse.earlier import Earlier


def plan(derivation: Derivation, computer: Computer) -> Work:
    """Each shard to write, with the earlier shards whose values it may use."""
    job, spans = derivation.job, derivation.spans()
    destination.check_new(job.dest)
    destination.keep_private(job.dest, Audience.of(derivation.source.files, job.dest))
    samples = Samples(derivation, spans, computer.recompute)
    earlier = policy.for_derivation(job, derivation.options, derivation.overwrite, samples)
    (job.work / "plan").delete_folder()  # which tells any writer of an earlier run to stop
    destination.claim_shards(job.dest, [span.task.name for span in spans])
    _write_outline(derivation, spans, {})
    return paired(spans, earlier)


def _write_outline(derivation: Derivation, spans: Sequence[Span], fields: dict[str, Field]) -> None:
    tasks, gate = [span.task for span in spans], Encoder(derivation, fields).gate
    options, origin = (
        derivation.options | {"returned": sorted(fields)},
        derivation.source.as_origin(derivation.views(fields)),
    )
    write_outline(derivation.job, Outline(tasks, gate, options, origin=origin))


def finish(derivation: Derivation, spans: Sequence[Span], receipts: Sequence[Receipt]) -> Info:
    if read_outline(derivation.job) is None:  # an earlier attempt got as far as the clean-up
        return committed(derivation)
    try:
        fields = _agreed(receipts)
    except DatasetError:  # drop the receipts, or the next run would reuse them
        list(overlapped(lambda r: derivation.job.receipt_file(r.shard.inputs).delete(), receipts))
        raise
    if any(map(results.is_unnamed, fields.values())):
        named = {name: _named(name, field, receipts) for name, field in fields.items()}
        by_name = {receipt.shard.name: Earlier(receipt, fields) for receipt in receipts}
        pairs = overlapped(lambda s: _with_ids(derivation, s, by_name[s.task.name], named), spans)
        (spans, receipts), fields = zip(*pairs, strict=True), named
    _write_outline(derivation, spans, fields)
    return commit(derivation.job, receipts)


def committed(derivation: Derivation) -> Info:
    """The dataset that another host or attempt has committed."""
    manifest = find_manifest(derivation.job.dest)
    is_ours = (
        manifest
        and manifest.origin
        and manifest.origin.fingerprint == derivation.source.info().fingerprint
    )
    if not (manifest and is_ours and derivation.options.items() <= manifest.options.items()):
        raise taken_over(derivation.job, "The job")
    return manifest.info()


def _agreed(receipts: Sequence[Receipt]) -> dict[str, Field]:
    """The function's fields, which each host or worker has taken from its own first values."""
    found: dict[str, Any] = {}
    for receipt in receipts:
        described = receipt.derived.fields if receipt.derived else {}
        fields = {name: field_from_json(field) for name, field in sorted(described.items())}
        found = found or fields
        for name in (
            name for name in found | fields if fields and found.get(name) != fields.get(name)
        ):
            both = found.get(name), fields.get(name)
            a, b = (f"{f.kind}, {f.describe()}" if f else "nothing" for f in both)
            raise DatasetError(
                f"The function returned {name} as ({b}) for {receipt.shard.name}, and as ({a}) "
                "before. Make them agree, or name the kind in kinds."
            )
    return found


def _named(name: str, field: Field, receipts: Sequence[Receipt]) -> Field:
    if not results.is_unnamed(field):
        return field
    seen = {value for r in receipts if r.derived for value in r.derived.seen.get(name, ())}
    if not (names := class_names(seen - {UNLABELLED}, (), "The function")):
        raise DatasetError(f"The function returned no class or tag for {name}, in any example.")
    return replace(field, names=names)


def _with_ids(
    derivation: Derivation, span: Span, earlier: Earlier, fields: dict[str, Field]
) -> tuple[Span, Receipt]:
    """Write a shard again, now that its classes are known."""
    names = json.dumps([span.task.inputs, [field.names for field in fields.values()]])
    inputs = hashlib.sha256(names.encode()).hexdigest()
    pending = PendingShard(derivation, span._replace(task=span.task._replace(inputs=inputs)))
    for row, original, values in matches(derivation, span, [earlier]):
        pending.add(row, original, values, fields)
    if len(pending.missing):
        raise taken_over(derivation.job, span.task.name)
    return pending.span, pending.finish()
