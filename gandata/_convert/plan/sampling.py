"""What a few examples show of the fields: the pictures' scales, and the arrays' shapes."""

import itertools
import statistics
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gandata._base.console import warn
from gandata._base.wording import flags
from gandata._format.kinds import Field, ImageField
from gandata._format.pixels import Raw
from gandata._format.schema import Example
from gandata._images.decode import Decoded, strict_pillow
from gandata._images.errors import BadImage
from gandata._images.render import Rendered
from gandata._sources.intake import intake
from gandata._sources.options import Options
from gandata._sources.values import Fill
from gandata._storage.location import Location
from gandata._write.gate import Gate
from gandata._write.renderer import scale_of

_SAMPLES, MOST_TRIED = 7, 200
_MOST_IDS = 40  # a grey picture with more levels than this is taken for a real one


class _Seen(NamedTuple):
    field: Field | None  # None if the value is at no whole scale of its image
    looks_like_a_mask: bool = False


def measure(gate: Gate, root: Location, examples: Iterable[Example], options: Options) -> Gate:
    """The gate, expecting of every example what most of the first sound ones have."""
    measured = {name: f for name, f in gate.others.items() if intake(f).is_measured}
    samples: dict[str, list[_Seen]] = {name: [] for name in measured}
    with strict_pillow():
        for example in itertools.islice(examples, MOST_TRIED) if measured else ():
            with suppress(BadImage):
                values, _ = gate.values(example, root)
                opened = gate.renderer.open(values)
                found = {name: _seen(name, gate, values, opened, options) for name in measured}
                for name, one in found.items():
                    samples[name] += [one] if one else []
            if min(map(len, samples.values())) >= _SAMPLES:
                break
    for name, field in measured.items():
        seen = samples[name][:_SAMPLES]
        if seen and name not in options.kinds and all(s.looks_like_a_mask for s in seen):
            warn(
                f"{name} looks like a mask. Add {flags(kinds={name: 'mask'})} to keep its ids "
                f"exact, or {flags(kinds={name: 'image'})}."
            )
        measured[name] = statistics.mode([s.field for s in seen if s.field] or [field])
    return replace(gate, schema=gate.schema | measured)


def _seen(
    name: str, gate: Gate, values: dict[str, Any], opened: dict[str, Any], options: Options
) -> _Seen | None:
    """None if the value says nothing, as a default or an empty array doesn't."""
    given, field = values.get(name), gate.schema[name]
    if isinstance(given, Fill):
        return None
    if not isinstance(field, ImageField):
        described = gate.intakes[name].measured(given)
        return _Seen(described) if described else None
    if isinstance(given, Rendered) or (isinstance(given, Raw) and not options.channels):
        field = replace(field, shape=(None, None, given.shape[2]))  # arrays keep their channels
    scale = scale_of(opened[name], opened["image"])
    is_mask = type(field) is ImageField and _looks_like_a_mask(given, opened[name])
    return _Seen(scale and replace(field, scale=scale), is_mask)


def _looks_like_a_mask(given: Any, picture: Decoded) -> bool:
    """A palette PNG, or a lossless grey picture with a few levels besides black and white."""
    if not isinstance(given, bytes) or given.startswith(b"\xff\xd8"):
        return False
    if given.startswith(b"\x89PNG") and given[25] == 3:
        return True
    if picture.pixels.shape[2] > 1:
        return False
    levels = set(np.unique(picture.pixels).tolist())
    return len(levels) <= min(_MOST_IDS, picture.pixels.size // 4) and levels != {0, 255}
