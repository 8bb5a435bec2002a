"""Patterns such as `A/{split}/{id}.png`: which paths they match, and what those paths mean."""

import difflib
import re
from collections.abc import Iterator, Sequence

from gandata._base.console import some
from gandata._base.errors import UsageError
from gandata._base.wording import Message
from gandata._images import sniff
from gandata._sources.files import layout, names
from gandata._sources.files.tree import File

SPELLED_SPLIT = "split on disk"  # a key that no pattern's variable can have

_TOKEN = re.compile(r"\*\*/?|\*|\{\w+\}|/|[^*{}/]+|.", re.DOTALL)
_EXTENSION = re.compile(r"\.[A-Za-z0-9*]+$")
_ANY_IMAGE = rf"(?i:\.(?:{'|'.join(sorted(sniff.EXTENSIONS))}))?"
_MOST_COMPARED = 20_000


class Pattern:
    def __init__(self, text: str, option: str | Message) -> None:
        self.text, self._option = text.removeprefix("./"), option
        self._tokens = _TOKEN.findall(self.text)
        self.variables = [t[1:-1] for t in dict.fromkeys(self._tokens) if t[0] == "{" and t[1:]]
        if {"{", "}"} & {*self._tokens} or not all(map(str.isidentifier, self.variables)):
            raise UsageError(f"{option}: {text!r} has a brace that is not part of a {{name}}.")
        self.has_extension = bool(_EXTENSION.search(self.text))
        self.match = re.compile(self._regex(self._tokens, True), re.DOTALL).fullmatch

    def _regex(self, tokens: list[str], is_whole: bool) -> str:
        parts = []
        for place, token in enumerate(tokens):
            if token[0] != "{":
                wild = {"**/": "(?:[^/]+/)*", "**": ".*", "*": "[^/]*"}
                parts.append(wild.get(token, re.escape(token)))
            elif token in tokens[:place]:
                parts.append(f"(?P={token[1:-1]})")
            else:
                value = names.ANY_SPLIT if token == "{split}" else ".+?"
                parts.append(f"(?P<{token[1:-1]}>{value})")
        if is_whole and self.has_extension:  # its case doesn't matter
            return re.sub(r"(\\\.[A-Za-z0-9]+)$", r"(?i:\1)", "".join(parts))
        return "".join(parts) + (_ANY_IMAGE if is_whole else "")

    def takes_any_image(self, path: str, root: str) -> bool:
        """Whether it would match this file, if only that were in a format that can be read."""
        is_below = path.startswith(root) and not self.has_extension
        return is_below and bool(self.match(f"{names.stem(path)}.png", len(root)))

    def unmatched(self, files: Sequence[File], roots: Sequence[str], shown: str) -> UsageError:
        """The error for a pattern that matches nothing, with the path that comes nearest."""
        paths = [file.name for file in files[:: len(files) // _MOST_COMPARED + 1]]
        for length in reversed(range(len(self._tokens) + 1)):
            start = re.compile(self._regex(self._tokens[:length], False), re.DOTALL).match
            fitting = [p for p in paths if any(p.startswith(r) and start(p, len(r)) for r in roots)]
            if fitting:
                break
        nearest = difflib.get_close_matches(self.text, fitting[:: len(fitting) // 200 + 1], 1, 0)
        so_far = f", which fits as far as {''.join(self._tokens[:length])!r}" if length else ""
        return UsageError(
            f"{self._option} {self.text!r} matches no file in {shown}. "
            f"The nearest is {some(nearest)}{so_far}."
        )


def roots_of(files: Sequence[File]) -> list[str]:
    """What a pattern may be relative to: the folders that wrap everything, the innermost first."""
    shared = layout.shared_start([files[0].name, files[-1].name]).split("/")[:-1]
    return ["".join(f"{name}/" for name in shared[:depth]) for depth in range(len(shared), -1, -1)]


def matches(
    patterns: Sequence[Pattern], files: Sequence[File], roots: Sequence[str]
) -> Iterator[tuple[File, str, dict[str, str]]]:
    """Each file that a pattern matches, with its path below the root and the variables' values."""
    for root in roots:
        is_found = False
        for file in files:
            for pattern in patterns if file.name.startswith(root) else ():
                if match := pattern.match(file.name, len(root)):
                    is_found, values = True, match.groupdict()
                    if "split" in values:
                        values[SPELLED_SPLIT] = values["split"]
                        values["split"] = names.split_of_value(values["split"]) or values["split"]
                    yield file, file.name[len(root) :], values
                    break
        if is_found:
            return
