"""Making inputs, running gandata and reading its output."""

import contextlib
import functools
import importlib.util
import io
import os
import pickle
import re
import shlex
import subprocess
import sys
import tempfile
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import gandata
from gandata._cli import main
from gandata._format.manifest import Reject
from gandata._format.schema import Example
from gandata._sources.detect import open_source
from gandata._sources.options import Options
from gandata._sources.source import one_by_one
from gandata._storage.location import Location
from tests.support import awkward

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "examples" / "fashion-mnist-sample"


def needs(module):
    """CI installs these, and must not skip their tests."""
    is_absent = not importlib.util.find_spec(module) and not os.environ.get("CI")
    return pytest.mark.skipif(is_absent, reason=f"{module} is not installed")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def photo(width, height, seed=0):
    """Detail at every scale, as in a photograph."""
    layers = [
        np.asarray(
            Image.fromarray(noise(height // n + 2, width // n + 2, 3, seed=seed + n)).resize(
                (width, height)
            ),
            float,
        )
        for n in (2, 8, 32, 64)
    ]
    return np.clip(np.average(layers, axis=0, weights=(1, 2, 3, 4)) * 1.6 - 77, 0, 255).astype(
        np.uint8
    )


def encoded(pixels, kind="PNG", **options):
    return awkward.encode(pixels, kind, **options)


def decoded(data):
    return np.atleast_3d(Image.open(io.BytesIO(data)))


def picture(name, side=8):
    return encoded(noise(side, side, 3, seed=zlib.crc32(name.encode(errors="surrogateescape"))))


def named(*names):
    return {name: picture(name) for name in names}


def pictures(prefix, count):
    return named(*(f"{prefix}{n}.png" for n in range(count)))


def write(folder, files):
    awkward.write(folder, {k: v.encode() if isinstance(v, str) else v for k, v in files.items()})
    return folder


def convert(source, dest, **options):
    """With one worker unless the test asks for more, which spares it the start of a pool."""
    return gandata.convert(source, dest, **{"workers": 1} | options)


class _PicklingThreads(ThreadPoolExecutor):
    """Like a process pool, it gives each call copies and returns a copy. It starts at once."""

    def submit(self, function, /, *arguments):
        call = pickle.dumps(functools.partial(function, *arguments))
        return super().submit(lambda: pickle.loads(pickle.dumps(pickle.loads(call)())))


def cli(*arguments, status=0):
    """The writers are real processes only if the test gives --workers."""
    threads = mock.patch("gandata._write.pool.process_pool", _PicklingThreads)
    with contextlib.nullcontext() if "--workers" in arguments else threads:
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert status in (None, result.exit_code), result.output
    return result


def offered(message):
    """Each set of flags that a message offers: a line of its own, or a flag with its value."""
    one = r"--[a-z-]+ (?:\S*'[^']*'|\S*=\S*?(?=[,.]?(?:\s|$))|\d[\d:]*|upright|stored|skip)"
    lines = re.findall(r"(?m)^  [A-Z][\w ]+: (--.*)", message)
    found = lines or re.findall(rf"{one}(?: {one})*", message)
    return [shlex.split(flags) for flags in dict.fromkeys(found)]


def python(*arguments, status=0, env=None, cwd=ROOT, interpreter=sys.executable):
    result = subprocess.run(
        [interpreter, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | (env or {}),
        timeout=600,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def examples(path, split="train"):
    return {example["key"]: example for example in gandata.Reader(path, split)}


def rows(path, split="train"):
    """An array source's images and labels, back in their first order."""
    found = sorted(gandata.Reader(path, split), key=lambda e: int(e["key"].rpartition("/")[2]))
    return np.stack([e["image"] for e in found]), np.array([e.get("label") for e in found]).tolist()


def class_names(path):
    """{split: {key: class name, or None}}."""
    info = gandata.info(path)
    return {
        split: {
            k: (*info.classes, None)[e.get("label", -1)] for k, e in examples(path, split).items()
        }
        for split in info.splits
    }


def contents(folder):
    return {
        str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()
    }


def identities(folder, pattern="**/*"):
    """What changes when a file is written again, even with the same bytes."""
    return {
        p.name: (p.stat().st_ino, p.stat().st_mtime_ns) for p in folder.glob(pattern) if p.is_file()
    }


def flip_byte(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return found


def opened(source, **options):
    """A source with its examples read, which is quicker than converting it."""
    with tempfile.TemporaryDirectory() as scratch:
        found = open_source(source, Location("/none"), Options(**options), Location(scratch))
        items = list(one_by_one(found.items))
    of_type = {kind: [item for item in items if type(item) is kind] for kind in (Example, Reject)}
    return SimpleNamespace(schema=found.schema, examples=of_type[Example], rejects=of_type[Reject])


def upload(folder, files):
    for name, data in files.items():
        with (Location(folder) / name).create() as file:
            file.write(data)


def download(folder):
    return {name: (Location(folder) / name).read() for name, _ in Location(folder).listing()}
