"""Timing a loader. It runs in the peers' environments too, so it needs psutil and nothing else."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import psutil

BATCH = 128


def report(loaders: Mapping[str, Callable[..., Iterable[Any]]]) -> None:
    """Time the loader that the command line names, as `NAME[:ARGUMENT] PATH SECONDS`."""
    (name, *more), path, seconds = sys.argv[1].split(":"), sys.argv[2], float(sys.argv[3])
    baseline, started = psutil.Process().memory_info().rss, time.perf_counter()
    batches = iter(loaders[name](path, *more))
    next(batches)
    first = time.perf_counter() - started
    for length in (seconds / 2, seconds):  # caches fill and autotuning settles in the first
        started, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < length:
            next(batches)
            count += BATCH
    print(json.dumps({"rate": count / elapsed, "first": first, "baseline": baseline}), flush=True)


def report_epoch(make: Callable[[], Iterable[Any]]) -> None:
    """Time one whole pass, from making the loader on. A batch is a dict with `image`."""
    started, times, count = time.perf_counter(), [], 0
    for batch in make():
        times.append(time.perf_counter() - started)
        count += len(batch["image"])
    print(json.dumps({"rate": count / times[-1], "first": times[0]}), flush=True)
