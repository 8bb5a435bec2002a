"""Taking in captions, one or several for each example."""

import json
import re
from collections.abc import Collection
from functools import cached_property
from typing import Any, ClassVar, cast

import numpy as np

from gandata._base.text import decoded, undecodable
from gandata._base.wording import Advice, flag
from gandata._images.errors import BadImage
from gandata._images.notes import Note
from gandata._sources import list_cells
from gandata._sources.files.tree import File
from gandata._sources.intake.base import Intake
from gandata._sources.values import Missing, Texts

MAX_TEXT = 4 << 20
TOO_LONG = "over the limit of 4 MiB for a text"


class Text(Intake):
    forms: ClassVar[tuple[type, ...]] = (str, bytes)
    holds_text, default_hint, blank = True, "", cast(Any, "")

    def _prepared(self, value: Any) -> str | bytes:
        if not isinstance(value, (str, bytes, int, float)):
            value = json.dumps(value, ensure_ascii=False, default=np.ndarray.tolist)
        if isinstance(value, (str, bytes)) and len(value) > MAX_TEXT:
            raise BadImage(f"it is {TOO_LONG}")
        if isinstance(value, bytes):
            return value
        return str(value).encode(errors="backslashreplace").decode()

    def of_file(self, file: File, read: Any) -> Any:
        return Missing(f"it is {TOO_LONG}") if file.size > MAX_TEXT else file

    def is_absent(self, value: Any) -> bool:
        if isinstance(value, Missing):
            return value.is_absent
        return isinstance(value, self.forms) and not "".join(self.public(value)).strip()

    def of_stored(self, stored: Any) -> Any:
        return self.prepared(self.field.decode(stored))

    def exported(self, stored: Any) -> Any:
        return self.field.decode(stored)

    def stored(self, value: Any) -> Any:
        return str.encode(self.public(value))

    def note(self, stored: Any) -> Note | None:
        if not (stored or self.is_asked_for) and self.default is None:
            return Note.EMPTY
        if self.is_asked_for or b"\n" not in stored or stored.startswith((b"{", b"[")):
            return None
        return Note.LINES if all(map(is_sentence, stored.decode().split("\n"))) else None

    def public(self, value: Any) -> Any:
        return text_of_file(value, self.text_encoding) if isinstance(value, bytes) else value


class SeveralTexts(Text):
    forms, blank = (Texts, bytes), Intake.blank

    def _prepared(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return value
        if isinstance(value, str):
            if value == "[]" or (value[-1:] in "])}" and list_cells.kind_of({value}) == "tags"):
                value = list_cells.tags(value)
            else:
                return Texts([str(super()._prepared(value))]) if value.strip() else self.blank
        items = value if isinstance(value, (list, tuple, np.ndarray)) else [value]
        one = Text(self.field, self.text_encoding)
        given = [
            one.public(one._prepared(item)) for item in items if item is not None and item == item
        ]
        return Texts([text for text in given if text.strip()] or given[:1]) or self.blank

    @cached_property
    def stand_in(self) -> Any:
        return self.prepared(self.default or [""])

    def stored(self, value: Any) -> list[bytes]:
        if not (texts := self.public(value)):
            raise BadImage("it has no text", Advice("defaults", ""))
        return list(map(str.encode, texts))

    def note(self, stored: Any) -> None:
        return None

    def public(self, value: Any) -> list[str]:
        if isinstance(value, Texts):
            return list(value)
        lines = re.split(r"[\r\n]", text_of_file(value, self.text_encoding))
        return list(filter(None, map(str.strip, lines)))


def is_sentence(text: str) -> bool:
    return len(text.split(maxsplit=3)) > 3


def are_sentences(texts: Collection[str]) -> bool:
    return 2 * sum(map(is_sentence, texts)) > len(texts)


def text_of_file(data: bytes, encoding: str | None) -> str:
    """A caption, or a class's name."""
    try:
        return decoded(data, encoding).removeprefix("\ufeff").replace("\r\n", "\n").strip()
    except UnicodeDecodeError as error:
        problem = f"its file's {undecodable(error)}: name its encoding with "
        raise BadImage(problem + flag("text_encoding")) from None
