"""One key of the JSON file beside an image."""

import json
from typing import Any

import numpy as np

from gandata._base.text import decoded, undecodable
from gandata._base.wording import flag
from gandata._format.kinds import ArrayField
from gandata._sources.files.tree import File, Tree
from gandata._sources.intake.base import Intake
from gandata._sources.intake.texts import MAX_TEXT, TOO_LONG
from gandata._sources.values import Missing


def value_in(tree: Tree, file: File, key: str) -> Any:
    """The value, or `Missing`. Dots reach nested keys, and numbers a list's items."""
    if file.size > MAX_TEXT:
        return Missing(f"{file.name} is {TOO_LONG}")
    try:
        value, rest = json.loads(decoded(tree.read(file), tree.text_encoding)), key
    except UnicodeDecodeError as error:
        where = f"{file.name}: {undecodable(error)}"
        return Missing(f"{where}: name its encoding with " + flag("text_encoding"))
    except (ValueError, RecursionError) as error:
        return Missing(f"{file.name} is not JSON ({error})")
    while rest and value is not None:
        step, _, rest = (
            (rest, "", "") if isinstance(value, dict) and rest in value else rest.partition(".")
        )
        if isinstance(value, list) and step.isdecimal():
            value = value[int(step)] if int(step) < len(value) else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    if value is None:
        return Missing.absent(f"{file.name} has no value for {key}")
    is_nested = isinstance(value, dict) or (
        isinstance(value, list) and any(isinstance(v, dict) for v in value)
    )
    return json.dumps(value, ensure_ascii=False) if is_nested else value


def prepared(taken: Intake, value: Any) -> Any:
    """JSON writes 1.0 as 1, so whole numbers become floats where the field's others are."""
    if isinstance(field := taken.field, ArrayField) and field.dtype == "float32":
        try:
            value = value if isinstance(value, Missing) else np.array(value, np.float32)
        except (ValueError, TypeError):
            return Missing(f"{repr(value)[:60]} is not an array of numbers")
    return taken.prepared(value)
