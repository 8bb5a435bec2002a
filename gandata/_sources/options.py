"""The options of a conversion. A new one is a field here, a flag, and two public signatures."""

import codecs
import copy
import dataclasses
import json
import math
import numbers
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gandata._base.console import warn
from gandata._base.errors import UsageError, height_and_width, whole_number
from gandata._base.text import decoded
from gandata._base.wording import Message, field_flag, flag, flags
from gandata._format.kinds import KINDS
from gandata._format.manifest import SPLIT_NAME
from gandata._format.schema import FIELD_NAME
from gandata._storage.location import normalize

DEFAULT_QUALITY = 95
FITS = ("crop", "pad", "stretch", "shrink", "stylegan", "adm")
MASK_ORIENTATIONS = ("upright", "stored")
ENCODINGS = ("auto", "raw", "png", "jpeg")
# The names that a field can't have, each with one to suggest instead.
RESERVED = {"key": "source_key", "split": "source_split", "mask": "segmentation", "z": "latent"}

_MEMBER = re.compile(r"(?i)(?:(?<=\.npz)|(?<=\.safetensors)|(?<=\.json)):(.+)")
_LISTED_IDS = re.compile(r"\d+(, *\d+)*|#[0-9A-Fa-f]{6}(, *#[0-9A-Fa-f]{6})*")

Check = Callable[[str, Any], Any]  # from an option's name and a given value to the value to keep


def _option(check: Check, default: Any = None) -> Any:
    return field(default=default, metadata={"check": check})


def _one_of(*choices: object) -> Check:
    def check(name: str, value: Any) -> Any:
        if value not in choices or isinstance(value, (bool, float)):
            listed = ", ".join(map(str, choices))
            raise UsageError(f"{name} must be one of {listed}, not {value!r}.")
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


def _tables(name: str, value: Any) -> tuple[str, ...]:
    paths = value if isinstance(value, (list, tuple)) else [value]
    if not all(isinstance(path, (str, os.PathLike)) for path in paths):
        raise UsageError(
            "labels is the path of a table. To label arrays, make the source (images, labels)."
        )
    return tuple(map(normalize, paths))


def _splits(name: str, value: Any) -> tuple[tuple[str, str], ...]:
    """Each file with its split's name, which is empty for a table of several splits."""
    pairs = list(value.items()) if isinstance(value, Mapping) else []
    for text in () if isinstance(value, Mapping) else _texts(name, value):
        named = re.fullmatch(rf"({SPLIT_NAME.pattern})=(.+)", text)
        pairs.append((named[1], named[2]) if named else ("", text))
    return tuple((split and split_name(split), normalize(path)) for split, path in pairs)


def split_name(name: Any) -> str:
    if not isinstance(name, str) or not SPLIT_NAME.fullmatch(name):
        raise UsageError(f"{name!r} can't name a split: use letters, digits, _ and -.")
    return name


def _path_or_keys(name: str, value: Any) -> str | tuple[str, ...]:
    return normalize(value) if isinstance(value, (str, os.PathLike)) else _texts(name, value)


def _codec(name: str, value: Any) -> str:
    with suppress(LookupError, TypeError, ValueError):
        decoded("text".encode(value), value)
        return codecs.lookup(value).name
    raise UsageError(f"{value!r} is not a text encoding, such as cp1252 or shift_jis.")


def _range(name: str, value: Any) -> tuple[float, float]:
    with suppress(TypeError, ValueError):
        low, high = map(float, value.split(":") if isinstance(value, str) else value)
        if math.isfinite(high - low) and low < high:
            return low, high
    form = Message("LOW:HIGH, such as 0:4095", "(low, high), such as (0, 4095)")
    raise UsageError(f"{flag(name)} takes {form}, not {value!r}.")


def _texts(name: str, value: Any) -> tuple[str, ...]:
    return tuple(map(str, [value] if isinstance(value, (str, int, os.PathLike)) else value or ()))


def _by_field(name: str, value: Any) -> dict[str, Any]:
    """From a dict, or from the command's NAME=VALUE."""
    flagged = (text.split("=", 1) for text in _texts(name, value))
    pairs: dict[str, Any] = {}
    for pair in value.items() if isinstance(value, Mapping) else flagged:
        if len(pair) != 2 or (name not in ("defaults", "fields") and not str(pair[1])):
            raise UsageError(f"{flag(name)} takes NAME=VALUE, not {'='.join(pair)!r}.")
        if pair[0] in pairs:
            raise UsageError(f"{flag(name)} is given twice for {pair[0]}.")
        pairs[check_field_name(pair[0])] = pair[1]
    return pairs


def _pairs(name: str, value: Any) -> dict[str, str]:
    return {
        field: "" if text is None else str(text) for field, text in _by_field(name, value).items()
    }


def _defaults(name: str, value: Any) -> dict[str, Any]:
    """As JSON holds them, since the manifest records them."""
    try:
        return dict(json.loads(json.dumps(_by_field(name, value), default=_plain)))
    except (TypeError, AttributeError):
        raise UsageError(f"A default is a text, a number or a list, unlike {value!r}.") from None


def _plain(value: Any) -> Any:
    return value.tolist()


def _mask_ids(name: str, value: Any) -> dict[str, Any]:
    return {field: _ids(given) for field, given in _by_field(name, value).items()}


def _ids(given: Any) -> str | dict[Any, Any]:
    """A table's path, or a dict. Listed values are their own ids, and listed colours count up."""
    if isinstance(given, str) and _LISTED_IDS.fullmatch(given):
        given = [item if "#" in item else int(item) for item in re.split(", *", given)]
    if isinstance(given, (list, tuple, range)):
        return {item: n if isinstance(item, (str, tuple)) else item for n, item in enumerate(given)}
    return dict(given) if isinstance(given, Mapping) else normalize(given)


def check_field_name(name: Any) -> str:
    if other := RESERVED.get(str(name)):
        raise UsageError(
            f"{name} can't name a field, since examples and batches use it. Try {other}."
        )
    if not isinstance(name, str) or not FIELD_NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} can't name a field: use letters, digits and _, with a letter first."
        )
    return name


def _form(where: str) -> str:
    if where in ("left", "right"):
        return "half"
    if "{" in where or "*" in where:
        return "pattern"
    return "extension" if re.match(r"\.|[_-].*\.[A-Za-z]{3,4}$", where) else "column"


def _kinds(name: str, value: Any) -> dict[str, str]:
    allowed = {"image": ("image",), "label": ("class", "number", "tags")}
    return {
        field_name: _one_of(*allowed.get(field_name, KINDS))(f"The kind of {field_name}", kind)
        for field_name, kind in _pairs(name, value).items()
    }


@dataclass(frozen=True, init=False)
class Options:
    """Takes the values as users give them, and holds them checked and in one form."""

    size: tuple[int, int] | None = _option(lambda _, value: height_and_width(value))
    fit: str = _option(_one_of(*FITS), "crop")
    channels: int | None = _option(_one_of(1, 3, 4))
    encoding: str = _option(_one_of(*ENCODINGS), "auto")
    quality: int = _option(_at_most(100), DEFAULT_QUALITY)
    labels: tuple[str, ...] = _option(_tables, ())
    file_column: str | None = _option(lambda _, value: str(value))
    label_column: tuple[str, ...] = _option(_texts, ())
    images: tuple[str, ...] = _option(_texts, ())
    fields: dict[str, str] = _option(_pairs)
    kinds: dict[str, str] = _option(_kinds)
    defaults: dict[str, Any] = _option(_defaults)
    mask_ids: dict[str, Any] = _option(_mask_ids)  # by field, a table's path or a dict
    mask_orientation: str | None = _option(_one_of(*MASK_ORIENTATIONS))
    splits: tuple[tuple[str, str], ...] = _option(_splits, ())
    exclude: str | tuple[str, ...] | None = _option(_path_or_keys)
    text_encoding: str | None = _option(_codec)
    pixel_range: tuple[float, float] | None = _option(_range)
    holdout: float | None = _option(_fraction)
    limit: int | None = _option(whole_number)
    min_size: int | None = _option(whole_number)
    on_error: str = _option(_one_of("stop", "skip"), "stop")
    shards: int | None = _option(_at_most(99_999))
    overwrite: bool = _option(lambda _, value: bool(value), False)

    if TYPE_CHECKING:  # these follow from `fields`, and are no options
        unwanted: frozenset[str] = frozenset()  # the fields that were given as NAME=
        selects_fields: bool = False  # so an iterable keeps only those

    def __init__(self, **given: Any) -> None:
        values = vars(self)  # a frozen dataclass refuses plain assignments
        for option in dataclasses.fields(self):
            value = given.pop(option.name, option.default)
            if value is None and option.default == ():
                value = ()
            elif value is not option.default:
                value = option.metadata["check"](option.name, value)
            values[option.name] = value
        if given:
            raise TypeError(f"Unknown options: {sorted(given)}")
        values.update({n: values[n] or {} for n in ("fields", "kinds", "defaults", "mask_ids")})
        for name in self.mask_ids:
            if self.kinds.setdefault(name, "mask") != "mask" or name in ("image", "label"):
                raise UsageError(
                    f"{flag('mask_ids')} needs a field that can be a mask, unlike {name}."
                )
        values["unwanted"] = frozenset(name for name, where in self.fields.items() if not where)
        values["fields"] = {name: where for name, where in self.fields.items() if where}
        values["selects_fields"] = bool(self.columns)
        for name, other in (("label", "label_column"), ("image", "file_column")):
            if name in self.columns:  # another way to say the same
                if values[other]:
                    raise UsageError(f"Give {field_flag(name)} or {flag(other)}, not both.")
                column = self.fields.pop(name)
                values[other] = (column,) if name == "label" else column
        self._check_together()

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Options":
        """From the arguments of a function that takes every option, and may take more."""
        return cls(**{option.name: arguments[option.name] for option in dataclasses.fields(cls)})

    def _fields_from(self, *forms: str) -> dict[str, str]:
        return {
            n: _MEMBER.sub("", where) for n, where in self.fields.items() if _form(where) in forms
        }

    @property
    def members(self) -> dict[str, str]:
        """For each field that is one of a file's arrays or keys, that one's name."""
        return {n: found[1] for n, where in self.fields.items() if (found := _MEMBER.search(where))}

    @property
    def json_keys(self) -> dict[str, str]:
        """The members that are keys of JSON files."""
        in_json = [name for name, where in self.partners.items() if where.lower().endswith(".json")]
        return {name: key for name, key in self.members.items() if name in in_json}

    @property
    def columns(self) -> dict[str, str]:
        return self._fields_from("column")

    @property
    def partners(self) -> dict[str, str]:
        """The fields that are files of their own, found by a pattern or an extension."""
        return self._fields_from("pattern", "extension")

    @property
    def halves(self) -> dict[str, str]:
        """Unless it is given, `image` is the half that the other field leaves."""
        halves = self._fields_from("half")
        return halves and {"image": "right" if "left" in halves.values() else "left"} | halves

    @property
    def named_columns(self) -> set[str]:
        """The columns that an option asks for by name."""
        file_column = [self.file_column] if self.file_column else []
        return {*self.columns.values(), *self.label_column, *file_column}

    def adding(
        self, fields: Mapping[str, str], kinds: Mapping[str, str], images: Sequence[str] = ()
    ) -> "Options":
        """As if the user had given these too."""
        new = copy.copy(self)
        vars(new).update(fields={**self.fields, **fields}, kinds={**kinds, **self.kinds})
        vars(new).update(images=(*self.images, *images))
        return new

    def skipping(self) -> "Options":
        vars(new := copy.copy(self)).update(on_error="skip")
        return new

    def with_tables(self, change: Callable[[str], str]) -> "Options":
        """The same options, with another path for each table and each list of a split."""
        new = copy.copy(self)
        splits = tuple((split, change(path)) for split, path in self.splits)
        vars(new).update(labels=tuple(map(change, self.labels)), splits=splits)
        return new

    def _check_together(self) -> None:
        if self.fit != "crop" and not self.size:
            raise UsageError(f"{flags(fit=self.fit)} needs {flag('size')}.")
        if self.fit in ("shrink", "adm") and self.size and self.size[0] != self.size[1]:
            raise UsageError(
                f"{flags(fit=self.fit)} takes one number as {flag('size')}, not a width "
                "and a height."
            )
        if self.encoding == "jpeg" and self.channels == 4:
            raise UsageError(
                f"JPEG has no alpha channel. Use {flags(encoding='png')}, or {flags(channels=3)}."
            )
        if where := self.partners.get("image"):
            raise UsageError(f"Name the examples' own files with {flags(images=where)}.")
        kinds_of_halves = {self.kinds.get(name, "image") for name in self.halves}
        if "label" in self.halves or kinds_of_halves - {"image", "mask"}:
            raise UsageError("Half of an image can only be a field of kind image or mask.")
        if self.quality != DEFAULT_QUALITY and self.encoding != "jpeg":
            warn(f"{flag('quality')} has no effect without {flags(encoding='jpeg')}.")

    def refuse(self, kind: str, *names: str) -> None:
        """An option that a source can't honour is an error, never ignored."""
        for name in names or ("labels", "file_column", "label_column"):
            if getattr(self, name):
                raise UsageError(f"{flag(name)} does not apply to {kind}.")
