"""Messages are written with the command's flags. A Python caller gets them with its arguments."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_LONGEST_LINE = 1000
_WORD = r"""(?:'[^']*'|[^\s'])*?(?=[.,:;]?(?:\s|$))"""
_DICTS = {"field": "fields", "kind": "kinds", "default": "defaults", "mask-ids": "mask_ids"}
# Each flag, with the values that a message may give it.
_VALUES = {
    **dict.fromkeys((*_DICTS, "splits"), rf"\w+={_WORD}"),
    **dict.fromkeys(("size", "min-size", "channels", "quality", "limit", "shards"), r"\d+"),
    **dict.fromkeys(("labels", "file-column", "label-column", "text-encoding", "images"), "'.*?'"),
    **dict.fromkeys(("exclude", "workers", "overwrite", "dry-run"), "(?!)"),
    "holdout": r"0\.\d+",
    "pixel-range": r"\d+:\d+",
    "fit": "crop|pad|stretch|shrink|stylegan|adm",
    "encoding": "auto|raw|png|jpeg",
    "on-error": "skip|stop",
}
_FLAG = "|".join(rf"--{flag}(?![\w-])(?: (?:{values}))?" for flag, values in _VALUES.items())
_uses_flags = False


@contextmanager
def using_flags() -> Iterator[None]:
    """For the command, and for a worker whose parent chooses the wording."""
    global _uses_flags
    before, _uses_flags = _uses_flags, True
    try:
        yield
    finally:
        _uses_flags = before


def worded(message: str) -> str:
    """The message for this process's user. No line quotes a whole file."""
    message = re.sub(rf"(?m)^(.{{{_LONGEST_LINE}}}).{{5,}}(.{{200}})$", r"\1 ... \2", message)
    if _uses_flags or "--" not in message:
        return message
    return re.sub(rf"(?<![\w/-])(?:{_FLAG})(?: (?:{_FLAG}))*", _as_arguments, message)


def _as_arguments(flags: re.Match[str]) -> str:
    arguments: dict[str, Any] = {}
    for found in re.finditer(_FLAG, flags[0]):
        flag, _, text = found[0].removeprefix("--").partition(" ")
        name, value = _DICTS.get(flag, flag.replace("-", "_")), text.replace("'", "")
        if flag in ("overwrite", "dry-run"):
            arguments[name] = True
        elif value and flag in (*_DICTS, "splits"):
            arguments[name] = (arguments.get(name) or {}) | dict([value.split("=", 1)])
        elif value and flag == "pixel-range":
            arguments[name] = tuple(map(int, value.split(":")))
        else:
            is_number = text[:1].isdigit()
            arguments[name] = (float if "." in text else int)(text) if is_number else value or None
    return ", ".join(f"{name}={'' if v is None else repr(v)}" for name, v in arguments.items())
