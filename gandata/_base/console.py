"""Words and progress for people. All that this module prints goes to standard error."""

import sys
import threading
import time
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from gandata._base.errors import DataWarning, fit_to_show
from gandata._base.wording import uses_flags

_SECONDS_BETWEEN_LINES = 5.0
_OURS = ("gandata.", "contextlib")  # the modules that a warning looks past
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


class Tally(dict[Any, tuple[int, list[str]]]):
    """For each topic, how often it came up, and the first three texts about it by their order."""

    def add(self, topic: Any, *texts: str, count: int = 1) -> None:
        before, known = self.get(topic, (0, []))
        self[topic] = before + count, sorted({*known, *texts})[:3]

    def merge(self, other: Mapping[Any, Any]) -> None:
        for topic, (count, texts) in other.items():
            self.add(topic, *texts, count=count)


_collected: ContextVar[Tally | None] = ContextVar("collected", default=None)
_decisions: ContextVar[list[str] | None] = ContextVar("decisions", default=None)


class Remark(NamedTuple):
    """A status line, a warning, or a decision that was made unasked."""

    text: str
    is_warning: bool
    is_decision: bool = False

    def make(self, topic: str = "") -> None:
        text = printable_lines(fit_to_show(self.text))
        if (collected := _collected.get()) is not None:
            collected.add(self._replace(text=topic or self.text), self.text)
        elif self.is_decision and (decisions := _decisions.get()) is not None:
            decisions.append(text)
        elif self.is_warning and not uses_flags():
            frame, level = sys._getframe(), 1
            while frame.f_back and frame.f_globals.get("__name__", "").startswith(_OURS):
                frame, level = frame.f_back, level + 1
            warnings.warn(text, DataWarning, stacklevel=level)
        else:
            print(text, file=sys.stderr, flush=True)


def say(message: str) -> None:
    Remark(message, is_warning=False).make()


def warn(message: str, topic: str = "") -> None:
    """A `DataWarning` that points at the caller's own line. The command prints it plainly.

    Give a `topic` to a warning that each of a source's many parts may cause.
    """
    Remark(message, is_warning=True).make(topic)


def decided(message: str, topic: str = "") -> None:
    """Say what was decided unasked, and how to undo it. The command puts it in its summary."""
    Remark(message, is_warning=False, is_decision=True).make(topic)


@contextmanager
def keeping_decisions() -> Iterator[list[str]]:
    """Hold them back for a summary. If the block fails they are printed, as they may say why."""
    token = _decisions.set(kept := list[str]())
    try:
        yield kept
    except Exception:
        for text in kept:
            say(text)
        raise
    finally:
        _decisions.reset(token)


@contextmanager
def collecting() -> Iterator[Tally]:
    """Keep what this thread says, where nobody would see it printed, as on a cluster's worker."""
    token = _collected.set(collected := Tally())
    try:
        yield collected
    finally:
        _collected.reset(token)


def remarks_of(collected: Mapping[Remark, Any]) -> list[Remark]:
    remarks = []
    for topic, (count, texts) in collected.items():
        remarks += [topic._replace(text=text) for text in texts]
        if topic.text not in texts and count > len(texts):
            parts = counted(count - len(texts), "more part")
            remarks.append(topic._replace(text=f"The same goes for {parts} of the source."))
    return remarks


def pass_on(collected: Mapping[Remark, Any]) -> None:
    for remark in remarks_of(collected):
        remark.make()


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


@contextmanager
def following(
    verb: str, total: int | None, count: Callable[[], int], seconds: float, unit: str = "images"
) -> Iterator[None]:
    """Show the progress that `count` reports, from a thread."""
    done = threading.Event()

    def follow() -> None:
        shown, is_last = 0, False
        while not is_last:
            is_last = done.wait(seconds)
            with suppress(OSError):
                advance(max(0, (now := count()) - shown))
                shown = max(shown, now)

    with progress(verb, total, unit) as advance:
        (thread := threading.Thread(target=follow, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join(1)
