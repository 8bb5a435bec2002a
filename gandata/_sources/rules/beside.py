"""Rules about the files beside the images: captions, labels, arrays and JSON."""

import json
import re
from dataclasses import replace

from gandata._base.console import counted, decided
from gandata._base.wording import flags
from gandata._format.kinds import ArrayField
from gandata._sources.intake import field_for
from gandata._sources.rules.ruling import Ruling
from gandata._sources.rules.summary import Summary

_NUMBER = re.compile(rb"[-+]?[0-9.]+([eE][-+]?[0-9]+)?")


def json_keys_have_kinds(summary: Summary, ruling: Ruling) -> Ruling:
    """A key's kind follows from its first few values."""
    options, fields = ruling.options, {}
    for name in options.json_keys:
        values = [value for _, value in summary.values.get(name, ())]
        fields[name] = field_for(name, values, options.kinds.get(name))
        if isinstance(fields[name], ArrayField) and not re.search(r"\d[.e]", json.dumps(values)):
            fields[name] = replace(fields[name], dtype="int64")
    return replace(ruling, fields=fields)


def captions_are_stored(summary: Summary, ruling: Ruling) -> Ruling | None:
    """Files of numbers, such as YOLO's boxes, are no captions."""
    for extension in ("txt", "caption"):
        texts = [text for _, text in summary.values.get(f".{extension}", ())]
        has_words = 2 * sum(map(_has_words, texts)) > len(texts)
        if has_words and _is_usual(summary, ruling, "caption", extension):
            _say_stored(summary, "caption", extension)
            return ruling.storing("caption", f".{extension}")
    return None


def class_files_are_labels(summary: Summary, ruling: Ruling) -> Ruling | None:
    is_in_pattern = any("{label}" in pattern for pattern in ruling.options.images)
    if ruling.has_labels or is_in_pattern or not _is_usual(summary, ruling, "label", "cls"):
        return None
    _say_stored(summary, "label", "cls")
    return ruling.storing("label", ".cls")


def arrays_are_offered(summary: Summary, ruling: Ruling) -> None:
    """They can be large, and nothing says what they are."""
    for extension in ("npy", "npz", "safetensors"):
        if _is_usual(summary, ruling, "latent", extension):
            files = counted(summary.beside[extension], f".{extension} file")
            fix = flags(fields={"latent": f".{extension}"})
            decided(f"Left out {files} beside the images. To store them, add {fix}")


def _has_words(text: bytes) -> bool:
    tokens = re.split(rb"[\s,;]+", text.replace(b"\0", b"").strip(b"\xef\xbb\xbf\xff\xfe \r\n"))
    return 2 * sum(bool(_NUMBER.fullmatch(token)) for token in tokens) <= len(tokens)


def _is_usual(summary: Summary, ruling: Ruling, name: str, extension: str) -> bool:
    """Whether more than a stray image has such a file, and no option speaks of it."""
    options, count, total = ruling.options, summary.beside[extension], summary.total
    is_used = any(where.lower().endswith(f".{extension}") for where in options.partners.values())
    if is_used or name in {*options.fields, *options.unwanted} or not count:
        return False
    return 2 * count >= total or (count > 1 and 10 * count >= total)


def _say_stored(summary: Summary, name: str, extension: str) -> None:
    decided(
        f"Stored the .{extension} file beside {counted(summary.beside[extension], 'image')} as "
        f"{name}. To undo, add {flags(fields={name: ''})}"
    )
