"""Running contenders in turn, each in a process of its own."""

import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

Command = Sequence[object]  # Python's arguments, after a Path if it is to be another Python
Figures = dict[str, float]

# In a run of fewer seconds a cold disk cache would dominate, so it is repeated at once.
_SHORT = 7
# A virtual machine hands freed memory back to its host within seconds, and pays to get it again.
_SECONDS_TO_COOL = 5

# TFDS and the cloud clients would look for a metadata server.
_OFFLINE = {
    "NO_GCE_CHECK": "true",
    "GCE_METADATA_HOST": "127.0.0.1:9",
    "GCE_METADATA_IP": "127.0.0.1:9",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def run(command: Command) -> Figures:
    """`seconds` for the whole process, `peak` bytes of its largest one, and what it printed."""
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        started, peak = time.perf_counter(), 0
        python = [] if isinstance(command[0], Path) else [sys.executable]
        arguments = [*python, *map(str, command)]
        process = psutil.Popen(arguments, stdout=out, stderr=errors, env=environment | _OFFLINE)
        family, ticks = [process], 0
        while process.poll() is None:
            with suppress(psutil.Error):
                if ticks % 25 == 0:
                    family = [process, *process.children(recursive=True)]
                peak = max(peak, *(member.memory_info().rss for member in family))
            ticks += 1
            time.sleep(0.02)
        figures: Figures = {"seconds": time.perf_counter() - started, "peak": peak}
        out.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{' '.join(arguments)} failed:\n{errors.read()}")
        for line in out:
            if line.startswith('{"'):
                figures |= json.loads(line)
        return figures


def compare(
    commands: Mapping[str, Command], repeats: int, output: Path | None = None, warm: bool = True
) -> dict[str, Figures]:
    """Medians over rounds in which each contender runs in turn, so that all share any drift.

    Only a short run can start warm. Without `warm` none does, so that short and long compare.
    `lowest` is the lowest ratio, in any round, of a contender's time to the first one's.
    """

    def fresh(command: Command) -> Figures:
        if output:
            shutil.rmtree(output, ignore_errors=True)
            os.sync()  # one run's unwritten files must not slow the next
        if not warm:
            time.sleep(_SECONDS_TO_COOL)
        return run(command)

    rounds: dict[str, list[Figures]] = {name: [] for name in commands}
    for _ in range(repeats):
        for name, command in commands.items():
            figures = fresh(command)
            is_short = figures["seconds"] < _SHORT
            rounds[name].append(fresh(command) if warm and is_short else figures)
    first = [figures["seconds"] for figures in next(iter(rounds.values()))]
    return {
        name: {field: statistics.median(figures[field] for figures in found) for field in found[0]}
        | {"lowest": min(f["seconds"] / ours for f, ours in zip(found, first, strict=True))}
        for name, found in rounds.items()
    }
