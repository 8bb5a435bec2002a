"""What `--dry-run` says of the dataset's size."""

from collections.abc import Sequence
from dataclasses import replace

from gandata._base.console import byte_size, collecting
from gandata._base.errors import DatasetError, UsageError
from gandata._base.wording import flags
from gandata._convert.conversion import Conversion
from gandata._convert.plan import choices, disk, sampling
from gandata._convert.plan.census import Census
from gandata._convert.plan.estimate import Estimate, as_jpeg
from gandata._format.schema import Example
from gandata._storage.location import Location
from gandata._write import growth

MOST_TRIED, _LEAST_TRIED = 100, 8
_ENOUGH_WORK = 100 << 20  # bytes, which take a few seconds


def size_lines(
    conversion: Conversion, root: Location, census: Census, sample: Sequence[Example], count: int
) -> list[str]:
    """`sample` is a random one of the `count` examples. There is no line if a run would stop."""
    schema, copies = census.schema(conversion), (e._replace(fields=dict(e.fields)) for e in sample)
    try:
        with collecting():
            gate = choices.gate_for(conversion, schema, census.shapes)
            gate = replace(gate, by_name=census.by_name)
            gate = sampling.settled(gate, root, copies, conversion, count)
    except (DatasetError, UsageError):
        return []
    estimate = Estimate(gate, root, sample, count)
    estimate.extend(_LEAST_TRIED)
    while len(estimate.sizes) < len(sample) and estimate.work < _ENOUGH_WORK:
        estimate.extend(1)
    if not estimate.likely:
        return []
    text, tried = f"It would take about {byte_size(estimate.likely)}", len(estimate.sizes)
    factor = sum(estimate.sizes) / max(1, estimate.source_bytes)
    if why := growth.reason(estimate.notes, sum(map(bool, estimate.sizes)), factor):
        text += f", {why}"
        if growth.can_be_jpeg(gate.rendering):
            (smaller := Estimate(as_jpeg(gate), root, sample, count)).extend(tried)
            text += f" For about {byte_size(smaller.likely)} at a slight loss, add "
            text += f"{flags(encoding='jpeg')}"
    else:
        text += "."
    free = disk.free_bytes(conversion.dest)
    if free is None or estimate.likely <= free:
        return [text]
    return [text, f"The disk of {conversion.dest} has only {byte_size(free)} free."]
