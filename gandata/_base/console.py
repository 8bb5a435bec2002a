"""Words and progress for people. All that this module prints goes to standard error."""

import sys
import threading
import time
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from gandata._base.errors import DataWarning
from gandata._base.wording import worded

_SECONDS_BETWEEN_LINES = 5.0
_DIRECTION_OVERRIDES = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def printable(name: str) -> str:
    """A user's name with every character that could drive a terminal spelled out."""
    return "".join(
        ascii(c)[1:-1]
        if unicodedata.category(c) in ("Cc", "Cs") or c in _DIRECTION_OVERRIDES
        else c
        for c in name
    )


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


class Tally(dict[str, tuple[int, list[str]]]):
    """For each topic, how often it came up, and the first three texts about it by their order."""

    def add(self, topic: str, *texts: str, count: int = 1) -> None:
        before, known = self.get(topic, (0, []))
        self[topic] = before + count, sorted({*known, *texts})[:3]

    def merge(self, other: Mapping[str, Any]) -> None:
        for topic, (count, texts) in other.items():
            self.add(topic, *texts, count=count)


_collected: ContextVar[Tally | None] = ContextVar("collected", default=None)


def say(message: str, topic: str = "") -> None:
    """Give a `topic` to a warning that each of a source's many parts may cause."""
    if (collected := _collected.get()) is None:
        print(printable_lines(worded(message)), file=sys.stderr, flush=True)
    else:
        collected.add(topic or message, message)


say_once = cache(say)


def warn(message: str) -> None:
    """Issue a `DataWarning` that points at the caller's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("gandata."):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable_lines(worded(message)), DataWarning, stacklevel=level)


@contextmanager
def collecting() -> Iterator[Tally]:
    """Keep what this thread says, where nobody would see it printed, as on a cluster's worker."""
    token = _collected.set(collected := Tally())
    try:
        yield collected
    finally:
        _collected.reset(token)


def say_collected(collected: Mapping[str, Any]) -> None:
    for topic, (count, messages) in collected.items():
        for message in messages:
            say(message)
        if topic not in messages and count > len(messages):
            say(f"The same goes for {counted(count - len(messages), 'more part')} of the source.")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def byte_size(size: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if size < 999.95:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return (
        ", ".join(printable(n if len(n) <= 200 else n[:200] + "...") for n in names[:most]) + rest
    )


def columns(rows: Sequence[Sequence[str]], indent: str = "  ") -> str:
    """Rows of cells, aligned. One very long cell does not push all the others out."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(60, max(map(len, column))) for column in zip(*cells, strict=True)]
    return "\n".join(
        (indent + "   ".join(c.ljust(w) for c, w in zip(row, widths, strict=True))).rstrip()
        for row in cells
    )


@contextmanager
def progress(verb: str, total: int | None, unit: str = "images") -> Iterator[Callable[[int], None]]:
    """Yield a thread-safe `advance(n)`: a bar on a terminal, a line now and then elsewhere."""
    lock = threading.Lock()
    bar = None
    if _collected.get() is not None:
        yield lambda _: None
        return
    if sys.stderr.isatty():
        from tqdm import tqdm

        bar = tqdm(desc=verb, total=total, unit=f" {unit}", leave=False, dynamic_ncols=True)
    elif total is not None:
        say(f"{verb} {counted(total, unit.removesuffix('s'))}")
    done, started = 0, time.monotonic()
    reported = started

    def advance(count: int) -> None:
        nonlocal done, reported
        with lock:
            done += count
            now = time.monotonic()
            if bar is not None:
                bar.update(count)
            elif done and now - reported >= _SECONDS_BETWEEN_LINES:
                reported, rate = now, done / (now - started)
                if total is None:
                    say(f"{verb}: {done:,} {unit}, {rate:,.0f} a second")
                else:
                    left = (total - done) / rate
                    say(f"{verb}: {done:,} of {total:,}, {rate:,.0f} a second, {left:,.0f} s left")

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()
