"""Naming an option in a message: as a flag on the command line, and as an argument in Python."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

_REPEATED = {"fields": "field", "kinds": "kind", "defaults": "default"}  # one flag for each item
_uses_flags = False


def uses_flags() -> bool:
    return _uses_flags


def use_flags(wanted: bool) -> None:
    """The command sets it, and a worker takes it from whoever started the job."""
    global _uses_flags
    _uses_flags = wanted


@dataclass(frozen=True)
class Message:
    """A text that names options, in both wordings.

    `str` and f-strings give the wording for this process's user. A text that is stored, and so may
    be shown to another user, is joined with `+`, which keeps both.
    """

    command: str
    python: str

    def __str__(self) -> str:
        return self.command if _uses_flags else self.python

    def __add__(self, text: "str | Message") -> "Message":
        more = text if isinstance(text, Message) else Message(text, text)
        return Message(self.command + more.command, self.python + more.python)

    def __radd__(self, text: str) -> "Message":
        return Message(text + self.command, text + self.python)


def for_files(text: str | Message) -> str:
    """A dataset's files say the same, whoever wrote them."""
    return text.command if isinstance(text, Message) else text


def flag(option: str, value: Any = None) -> Message:
    """An option, by its name in Python. Without a value it is only named."""
    name = "--" + _REPEATED.get(option, option).replace("_", "-")
    if isinstance(value, Mapping):
        given = [f"{name} {key}={_quoted(item)}" for key, item in value.items()]
    elif isinstance(value, list):
        given = [f"{name} {_quoted(item)}" for item in value]
    else:
        given = [name if value is None or value is True else f"{name} {_quoted(value)}"]
    return Message(" ".join(given), f"{option}={'' if value is None else repr(value)}")


def _quoted(value: Any) -> str:
    return "" if value == "" else shlex.quote(str(value))


def field_flag(name: str) -> Message:
    """The option that says where one field comes from."""
    return Message(f"--field {name}", f"fields[{name!r}]")


def flags(**options: Any) -> str:
    """Several options that are given together. Empty ones are left out."""
    named = (str(flag(option, value)) for option, value in options.items() if value)
    return (" " if _uses_flags else ", ").join(named)


class Advice(NamedTuple):
    """The option, and its value for one field, that would keep a bad example."""

    option: str
    value: str
    field: str = "image"


def advised(advice: Iterable[Advice]) -> str:
    options: dict[str, dict[str, str]] = {}
    for option, value, field in advice:
        options.setdefault(option, {})[field] = value
    return flags(**options)
