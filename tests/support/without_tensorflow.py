"""Run it in an install made with GANDATA_WITHOUT_TENSORFLOW=1, as CI does."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gandata
from gandata import augment

SAMPLE = Path(__file__).resolve().parents[2] / "examples" / "fashion-mnist-sample"


def command(*arguments, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "gandata", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def refusal(function):
    try:
        function()
    except ImportError as error:
        return str(error)


assert not importlib.util.find_spec("tensorflow")
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    assert "gandata.Loader(" in command("convert", SAMPLE, "data")
    command("verify", "data")
    command("inspect", "data", "--report", "r.html", "--preview", "p.png", "--aspect-buckets", 64)
    command("export", "data", "exported")
    gandata.derive("data", "means", lambda batch: {"mean": batch["image"].mean((1, 2, 3))})
    steps = [augment.random_crop(16), augment.flip(), augment.latents(3)]
    batch = next(iter(gandata.Loader(gandata.join("data", "means"), batch_size=4, augment=steps)))
    assert batch["image"].shape == (4, 16, 16, 1) and batch["mean"].shape == (4,)
    assert augment.flip()(batch, [0, 1])["image"].shape == (4, 16, 16, 1)
    assert "pip install 'tensorflow" in refusal(lambda: gandata.load("data", batch_size=4))
    assert "pip install 'tensorflow" in refusal(
        lambda: augment.diff_augment(batch["image"], [0, 1])
    )
    Path("logs").mkdir()
    for name in ("model.index", "model.data-00000-of-00001"):
        Path("logs", name).write_bytes(bytes(100))
    assert "pip install 'tensorflow" in command("doctor", "logs", status=1)
