"""The options of a conversion. A new one is a field here, a flag, and the public signatures."""

import numbers
import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from gandata._console import say
from gandata._errors import UsageError, height_and_width, whole_number
from gandata._storage.location import normalize

DEFAULT_QUALITY = 95
FITS = ("crop", "pad", "stretch", "shrink", "stylegan", "adm")
ENCODINGS = ("auto", "raw", "png", "jpeg")

Check = Callable[[str, Any], Any]  # from an option's name and a given value to the value to keep


def _option(check: Check, default: Any = None) -> Any:
    return field(default=default, metadata={"check": check})


def _one_of(*choices: object) -> Check:
    def check(name: str, value: Any) -> Any:
        if value not in choices or isinstance(value, (bool, float)):
            raise UsageError(
                f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}."
            )
        return choices[choices.index(value)]

    return check


def _at_most(most: int) -> Check:
    def check(name: str, value: Any) -> int:
        if whole_number(name, value) > most:
            raise UsageError(f"{name} must be at most {most:,}, not {value}.")
        return int(value)

    return check


def _fraction(name: str, value: Any) -> float | None:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < 1):
        raise UsageError(
            f"{name} must be a fraction from 0 to below 1, such as 0.1, not {value!r}."
        )
    return float(value) or None


def _table(name: str, value: Any) -> str:
    if not isinstance(value, (str, os.PathLike)):
        raise UsageError(
            "labels is the path of a table. To label arrays, make the source (images, labels)."
        )
    return normalize(value)


def _texts(name: str, value: Any) -> tuple[str, ...]:
    return tuple(map(str, [value] if isinstance(value, (str, int)) else value or ()))


@dataclass(frozen=True, init=False)
class Options:
    """Takes the values as users give them, and holds them checked and in one form."""

    size: tuple[int, int] | None = _option(lambda _, value: height_and_width(value))
    fit: str = _option(_one_of(*FITS), "crop")
    channels: int | None = _option(_one_of(1, 3, 4))
    encoding: str = _option(_one_of(*ENCODINGS), "auto")
    quality: int = _option(_at_most(100), DEFAULT_QUALITY)
    labels: str | None = _option(_table)
    file_column: str | None = _option(lambda _, value: str(value))
    label_column: tuple[str, ...] = _option(_texts, ())
    holdout: float | None = _option(_fraction)
    limit: int | None = _option(whole_number)
    min_size: int | None = _option(whole_number)
    on_error: str = _option(_one_of("stop", "skip"), "stop")
    shards: int | None = _option(_at_most(99_999))
    overwrite: bool = _option(lambda _, value: bool(value), False)

    def __init__(self, **given: Any) -> None:
        for option in fields(self):
            value = given.pop(option.name, option.default)
            if value is not option.default:
                value = option.metadata["check"](option.name, value)
            object.__setattr__(self, option.name, value)
        if given:
            raise TypeError(f"Unknown options: {sorted(given)}")
        self._check_together()

    def _check_together(self) -> None:
        if self.fit != "crop" and not self.size:
            raise UsageError(f"--fit {self.fit} needs --size.")
        if self.fit in ("shrink", "adm") and self.size and self.size[0] != self.size[1]:
            raise UsageError(
                f"--fit {self.fit} takes one number as --size, not a width and a height."
            )
        if self.encoding == "jpeg" and self.channels == 4:
            raise UsageError("JPEG has no alpha channel. Use --encoding png, or --channels 3.")
        if self.quality != DEFAULT_QUALITY and self.encoding != "jpeg":
            say("--quality has no effect without --encoding jpeg.")

    def refuse(self, kind: str, *names: str) -> None:
        """An option that a source can't honour is an error, never ignored."""
        for name in names or ("labels", "file_column", "label_column"):
            if getattr(self, name):
                raise UsageError(f"--{name.replace('_', '-')} does not apply to {kind}.")
