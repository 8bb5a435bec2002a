"""Inputs of kinds that users have reported against other tools."""

from collections import Counter

import numpy as np
import pytest

import gandata
from tests.support import awkward, real_world
from tests.support.helpers import cli, examples

CASES = 59 + 30


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    root = tmp_path_factory.mktemp("awkward")
    cases = awkward.generate(root) + real_world.generate(root)
    assert len(cases) == CASES
    return root, cases


@pytest.mark.parametrize("number", range(CASES))
def test_case(suite, number, out, monkeypatch):
    root, cases = suite
    case, expect = cases[number], cases[number]["expect"]
    monkeypatch.chdir(root)
    arguments = ["convert", case["source"], out, "--workers", 1, *case["args"]]
    result = cli(*arguments, status=int("refused" in expect))
    if "says" in expect:
        assert expect["says"] in result.stdout, case["name"]
        assert sum(gandata.info(out).splits.values())
    elif "vectors" in expect:
        found = [e for split in gandata.info(out).splits for e in gandata.Reader(out, split)]
        assert {e["key"].rpartition("/")[2]: e["label"].tolist() for e in found} == expect[
            "vectors"
        ]
    elif "refused" in expect:
        assert expect["refused"] in result.stderr, case["name"]
        assert not (out / "gandata.json").exists()
    elif "reference" in expect:
        [example] = examples(out).values()
        reference = np.load(expect["reference"])
        assert example["image"].shape == reference.shape, case["name"]
        assert np.abs(example["image"] - reference.astype(int)).mean() <= expect["tolerance"], case[
            "name"
        ]
    else:
        info = gandata.info(out)
        named = {name for counts in expect["counts"].values() for name in counts} - {""}
        assert list(info.classes) == expect.get("class_order", sorted(named)), case["name"]
        counts = {split: Counter() for split in info.splits}
        for split in info.splits:
            for example in gandata.Reader(out, split):
                name = (*info.classes, "")[example.get("label", -1)]
                counts[split][name] += 1
                assert np.abs(example["image"].mean((0, 1)) - expect["colors"][name]).max() <= 6
        assert counts == expect["counts"], case["name"]


def test_load_gives_the_same_pixels_as_the_reader(tmp_path, out):
    awkward.generate(root := tmp_path / "in")
    cli("convert", root / "pixel", out, "--workers", 1)
    [batch] = gandata.load_eval(out, "train", batch_size=100)
    np.testing.assert_array_equal(batch["image"], [e["image"] for e in gandata.Reader(out)])
