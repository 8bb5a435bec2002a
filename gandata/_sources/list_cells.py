"""A list in one cell of a table, as JSON, Python, NumPy or a database prints it."""

import ast
import json
import math
import re
from collections import Counter, defaultdict
from typing import Any

SEPARATORS = re.compile(r"\s*[|;,]\s*")
_DEEPEST = 32
_EMPTY = {"[]", "()", "{}", "set()"}
_WORDS: dict[str, float] = {"True": True, "False": False, "true": True, "false": False}
_WORDS |= dict.fromkeys(("nan", "NaN", "None", "null"), math.nan)
_NAME = r""" "(?:[^"\\]|\\.)*+" | '(?:[^'\\]|\\.)*+' """
_NUMBER = r"[-+]? (?: (?:[0-9]++\.?+[0-9]*+|\.[0-9]++) (?:[eE][-+]?[0-9]++)?+ | inf | Infinity )"
_LITERAL = "|".join([_NAME, _NUMBER, *_WORDS])
# NumPy writes no commas, and within a Python list its values are written as np.int64(1).
_TOKEN = re.compile(
    rf"(?x) [\s,]*+ (?: ([][(){{}}]) | (np\.\w++\()? ({_LITERAL}) (?(2)\)) (?=[][\s,)}}]) )"
)
# The first value, in a list that may be cut short or otherwise unreadable. (1) is a number.
_OPENING = re.compile(
    rf"(?x) (?:array\(|tensor\(|[\[({{]\s*+)++ (?:np\.\w++\()? ({_LITERAL})"
    rf"(?: \)?[,\s] | \)?[]}}][])]*+ (?:,|\s*+\[|\Z) )"
)


def items(cell: str) -> list[Any] | None:
    """The names, numbers or lists that the cell has in brackets, or None if it is no such list."""
    if cell in _EMPTY:
        return []
    if not cell.startswith(("[", "(", "{")):
        return None
    unclosed: list[list[Any]] = [[]]
    position = 0
    while (token := _TOKEN.match(cell, position)) and len(unclosed) <= _DEEPEST:
        position = token.end()
        if token[3]:
            try:
                unclosed[-1].append(_value(token[3]))
            except (ValueError, SyntaxError):
                return None
        elif token[1] in "[({":
            unclosed.append([])
        elif len(unclosed) > 2:
            unclosed[-2].append(unclosed.pop())
        else:
            return unclosed[1] if position == len(cell) else None
    return None


def kind_of(cells: set[str]) -> str | None:
    """`tags` if most cells look like lists of names, and `array` if like lists of numbers."""
    filled = cells - _EMPTY
    firsts = (_OPENING.match(cell) for cell in filled if cell.endswith(("]", ")", "}")))
    kinds = Counter("tags" if first[1][0] in "'\"" else "array" for first in firsts if first)
    return next((kind for kind, count in kinds.items() if 2 * count > len(filled)), None)


def are_lists(cells: set[str]) -> bool:
    """Whether a column's cells are lists of names.

    A name may hold a comma, as in `Paris, France`. So most cells with commas must have a part
    that also stands alone or in another place.
    """
    if kind_of(cells) == "tags" or any(re.search(r"[^|]\|[^|]", cell) for cell in cells):
        return True
    divided = [SEPARATORS.split(cell) for cell in cells]
    places = defaultdict(set)
    for parts in divided:
        for place, part in enumerate(parts):
            places[part].add(place if parts[1:] else -1)
    moving = [any(len(places[p]) > 1 for p in parts if p) for parts in divided if parts[1:]]
    return 2 * sum(moving) > len(moving)


def tags(cell: str) -> list[Any]:
    """A list, or names between separators. Spark and PostgreSQL bracket those without quotes."""
    if (found := items(cell)) is not None:
        return found
    if re.match(r"""[\[{(]\s*['"\[]|\{.*".*\}\Z|\[.* \.\.\. """, cell):  # unreadable, or cut short
        raise ValueError
    is_bracketed = re.fullmatch(r"\[[^][]*\]|\{[^{}]*\}", cell)
    return SEPARATORS.split(cell[1:-1].strip() if is_bracketed else cell)


def _value(text: str) -> Any:
    if text[0] == '"':
        return json.loads(text, strict=False)
    if text[0] == "'":
        return ast.literal_eval(text)
    if text in _WORDS:
        return _WORDS[text]
    return int(text) if text.lstrip("+-").isdecimal() else float(text)
