"""The manual's DALI recipe. DALI_PYTHON names the Python of an environment that has DALI."""

import json
import os

import numpy as np
import pytest

from tests.integration.test_docs import BLOCK
from tests.support.helpers import ROOT, SAMPLE, convert, encoded, python, write

pytestmark = pytest.mark.skipif("DALI_PYTHON" not in os.environ, reason="DALI_PYTHON is not set")

PRINT_BATCHES = """
import sys
for folder in sys.argv[1:]:
    hosts = [dali_pipeline(folder, "train", 6, 8, rank, 2).run() for rank in (0, 1)]
    pairs = [(images.at(n), labels.at(n)) for images, labels in hosts for n in range(6)]
    print(json.dumps(sorted([int(label), float(image.mean())] for image, label in pairs)))
"""


def test_dali_reads_both_versions_with_their_labels(tmp_path):
    files = {}
    for n in range(12):  # each class has a grey of its own, so any crop shows its label
        pixels = np.full((20, 30, 3), 20 * n, np.uint8)
        name = f"{n:02d}/a.jpg" if n % 2 else f"{n:02d}/a.png"
        files[name] = encoded(pixels, "JPEG" if n % 2 else "PNG")
        files[f"{n:02d}/a.txt"] = "a caption"
    source, folders = write(tmp_path / "in", files), []
    for name, fields in (("plain", None), ("captioned", {"caption": ".txt"})):
        for size in (None, 16):  # the files' own bytes, and raw pixels
            folders.append(tmp_path / f"{name}-{size}")
            convert(source, folders[-1], fields=fields, size=size, shards=3)
            manifest = json.loads((folders[-1] / "gandata.json").read_text())
            assert (manifest["encoding"] == "raw") == bool(size)
    convert(SAMPLE, tmp_path / "data/fashion")
    blocks = BLOCK.findall((ROOT / "docs/loading.md").read_text())
    [recipe] = [code for mark, _, code in blocks if mark == "needs DALI"]
    dali = os.path.abspath(os.environ["DALI_PYTHON"])
    printed = python("-c", recipe + PRINT_BATCHES, *folders, interpreter=dali, cwd=tmp_path).stdout
    found = [json.loads(line) for line in printed.splitlines()]
    np.testing.assert_allclose(found, [[[n, 20 * n] for n in range(12)]] * 4, atol=0.5)
