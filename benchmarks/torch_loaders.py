"""`gandata.Loader` with PyTorch: `python -m benchmarks.torch_loaders NAME PATH SECONDS`."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch  # noqa: F401  so that its import is no part of the first batch

import gandata
from benchmarks.rate import BATCH, report, report_epoch
from gandata import augment

_SAMPLES_A_SECOND = 200


def _loader(path: str, **options: Any) -> Any:
    usual: Any = {"batch_size": BATCH, "value_range": (-1, 1), "channels_first": True}
    return gandata.Loader(path, tensors="torch", **usual | options)


def _endless(loader: Iterable[Any]) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(loader))


def _crop(filter: str = "lanczos") -> list[Any]:
    return [augment.random_crop(224, (0.05, 1), (0.75, 1.33), filter), augment.flip()]


def crops(path: str, filter: str = "lanczos") -> Iterator[Any]:
    return _endless(_loader(path, augment=_crop(filter)))


def cifar_in_data_loader(path: str) -> Iterator[Any]:
    steps = [augment.pad_crop(4), augment.flip()]
    loader = gandata.DataLoader(path, batch_size=BATCH, augment=steps, value_range=(-1, 1))
    return _endless(loader)


def cifar(path: str) -> Iterator[Any]:
    return _endless(_loader(path, augment=[augment.pad_crop(4), augment.flip()]))


def raw(path: str) -> Iterator[Any]:
    return _endless(_loader(path, augment=[augment.flip()], value_range=None))


def sized(path: str) -> Iterator[Any]:
    return _endless(_loader(path, size=256))


def lock(path: str, seconds: float) -> dict[str, float]:
    """py-spy samples from outside whether a thread holds the interpreter's lock."""
    batches, count = _endless(_loader(path, augment=_crop(), threads=1)), 0  # py-spy needs a core
    next(batches)
    with tempfile.NamedTemporaryFile("r") as samples:
        spy = [str(Path(sys.executable).with_name("py-spy")), "record", "--gil", "--nonblocking"]
        spy += f"-p {os.getpid()} -d {round(seconds)} -r {_SAMPLES_A_SECOND} -f raw -o".split()
        started, used = time.perf_counter(), time.process_time()
        with subprocess.Popen([*spy, samples.name], stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                count += len(next(batches)["image"])
        elapsed, used = time.perf_counter() - started, time.process_time() - used
        held = sum(int(line.split()[-1]) for line in samples) / _SAMPLES_A_SECOND / round(seconds)
    return {"held": held * elapsed / count, "cpu": used / count}


def busy(path: str, seconds: float) -> dict[str, float]:
    """Seconds per step of a loop that is all Python, of the loader, and of both together."""

    def step(rounds: int) -> int:
        return sum(1 for _ in range(rounds))

    def timed(work: Any) -> float:
        started, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < seconds or not count:
            work()
            count += 1
        return elapsed / count

    next(batches := _endless(_loader(path, augment=_crop(), threads=1)))
    figures = {"loader": timed(lambda: next(batches))}
    time.sleep(4 * figures["loader"])  # until it has finished the batches that it makes ahead
    rounds = round(figures["loader"] / timed(lambda: step(10**6)) * 10**6)
    figures["loop"] = timed(lambda: step(rounds))
    for name, interval in (("both", sys.getswitchinterval()), ("switching", 1e-5)):
        sys.setswitchinterval(interval)
        for _ in range(3):
            next(batches)
        figures[name] = timed(lambda: (next(batches), step(rounds)))
    return figures


if __name__ == "__main__":
    if sys.argv[1] == "epoch":
        report_epoch(lambda: _loader(sys.argv[2], augment=_crop(), cache=sys.argv[3] or None))
    elif sys.argv[1] in ("lock", "busy"):
        print(json.dumps(globals()[sys.argv[1]](sys.argv[2], max(1.0, float(sys.argv[3])))))
    else:
        report(globals())
