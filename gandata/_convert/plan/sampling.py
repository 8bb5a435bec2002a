"""What a few examples show before any shard is written: the fields' shapes, and reasons to stop."""

import itertools
import re
import statistics
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from gandata._base.console import Tally, counted, decided
from gandata._base.errors import DatasetError
from gandata._base.wording import flags
from gandata._convert.conversion import Conversion
from gandata._format.kinds import Field, ImageField, MaskField
from gandata._format.manifest import Cause, Reject
from gandata._format.pixels import JPEG, Raw
from gandata._format.schema import Example
from gandata._images.decode import strict_pillow
from gandata._images.errors import BadImage
from gandata._images.notes import Note
from gandata._images.render import Rendered
from gandata._sources.files.tree import File
from gandata._sources.intake import intake
from gandata._sources.options import Options
from gandata._sources.values import Fill, byte_count
from gandata._storage.location import Location
from gandata._write import verdicts
from gandata._write.commit import list_rejects, remedies
from gandata._write.gate import Gate, with_contents
from gandata._write.renderer import scale_of

SAMPLES, MOST_TRIED = 7, 200
MOST_BYTES = 64 << 20  # the launcher decodes no larger example
_DEPTH = re.compile(r"(?i)depth|disp")


def settled(
    gate: Gate, root: Location, first: Iterable[Example], conversion: Conversion, total: int
) -> Gate:
    """The gate, expecting of all examples what the first have. Raises if most of those are bad."""
    options, (head, first, again) = conversion.options, itertools.tee(first, 3)
    sample = [e for e in itertools.islice(head, SAMPLES) if _needs_trying(gate, e)]
    with strict_pillow():
        measured = _measured(gate, root, first, options)
        notes, bad = _tried(measured, root, sample)
        if masks := dict.fromkeys(_masks(gate, sample, notes, options), MaskField()):
            measured = _measured(replace(gate, schema=gate.schema | masks), root, again, options)
            notes, bad = _tried(measured, root, sample)
    tried = min(total, SAMPLES)
    verdicts.judge(notes, tried, gate.settings, verdicts.OF_A_SAMPLE)
    if total > tried and len(bad) > verdicts.OF_A_SAMPLE * tried and options.on_error != "skip":
        raise DatasetError(
            f"{len(bad)} of the {counted(tried, 'example')} that were tried first can't be used:\n"
            f"{list_rejects(bad, conversion.dest)}\n{remedies(bad, 'Fix them', len(bad) < tried)}"
        )
    return measured


def _needs_trying(gate: Gate, example: Example) -> bool:
    """A lone JPEG or BMP, or an array's row, has nothing to show."""
    image = example.fields.get("image")
    if isinstance(image, File):
        is_plain = image.extension in ("jpg", "jpeg", "bmp")
    else:
        is_plain = type(image) is Raw or (isinstance(image, bytes) and image.startswith(JPEG))
    return bool(gate.others or not is_plain) and byte_count(example) <= MOST_BYTES


def _tried(gate: Gate, root: Location, sample: list[Example]) -> tuple[Tally, list[Reject]]:
    _ = gate.renderer.renderings  # a size that can't keep the pictures aligned is refused here
    notes, bad = Tally(), []
    if root.is_remote:
        with suppress(DatasetError, MemoryError):
            list(root.each(partial(with_contents, root), sample))
    for example in sample:
        try:
            with suppress(DatasetError, MemoryError):  # the shard's writer reports these
                gate.check(example, root, notes)
        except BadImage as reason:
            if reason.cause is Cause.BAD:
                bad.append(Reject(example.key, reason.reason, advice=reason.advice))
    return notes, bad


def _masks(gate: Gate, sample: list[Example], notes: Tally, options: Options) -> Iterator[str]:
    """The fields of kind image that both look like masks and are named like them."""
    for name in gate.others:
        count = sum(notes.get((note, name), (0,))[0] for note in (Note.MASK, Note.DEPTH))
        where = f"{name} {options.fields.get(name, '')}"
        is_depth = (Note.DEPTH, name) in notes and _DEPTH.search(where)
        is_rendered = any(isinstance(e.fields.get(name), (Raw, Rendered)) for e in sample)
        sound = sum(isinstance(e.fields.get(name), bytes) for e in sample)
        if 2 * count > sound and not is_rendered and (is_depth or gate.settings.says_mask(name)):
            undo = flags(kinds={name: "image"})
            decided(f"{name} is stored as a mask, so its values stay exact. To undo, add {undo}")
            yield name


def _measured(gate: Gate, root: Location, examples: Iterable[Example], options: Options) -> Gate:
    """With each picture's scale and each array's shape, as most of the first sound ones have it."""
    measured = {name: f for name, f in gate.others.items() if intake(f).is_measured}
    samples: dict[str, list[Field | None]] = {name: [] for name in measured}
    for example in itertools.islice(examples, MOST_TRIED) if measured else ():
        with suppress(BadImage):
            values, _ = gate.values(example, root)
            opened = gate.renderer.open(values)
            found = {name: list(_seen(name, gate, values, opened, options)) for name in measured}
            for name, seen in found.items():
                samples[name] += seen
        if min(map(len, samples.values())) >= SAMPLES:
            break
    for name, field in measured.items():
        measured[name] = statistics.mode([*filter(None, samples[name][:SAMPLES])] or [field])
    return replace(gate, schema=gate.schema | measured)


def _seen(
    name: str, gate: Gate, values: dict[str, Any], opened: dict[str, Any], options: Options
) -> Iterator[Field | None]:
    """The field as one value describes it, or None if it is at no whole scale of its image.

    A default or an empty array gives nothing.
    """
    given, field = values.get(name), gate.schema[name]
    if not isinstance(field, ImageField):
        yield from filter(None, [gate.intakes[name].measured(given)])
    elif not isinstance(given, Fill):
        if isinstance(given, Rendered) or (isinstance(given, Raw) and not options.channels):
            field = replace(field, shape=(None, None, given.shape[2]))  # arrays keep their channels
        scale = scale_of(opened[name], opened["image"])
        yield scale and replace(field, scale=scale)
