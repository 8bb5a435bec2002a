"""derive keeps no value that the function would not give, and discards none unasked."""

import json
import shutil

import numpy as np
import pytest

import gandata
from gandata import AspectBuckets, DatasetError
from gandata._derive.comparison import are_close
from gandata._write import commit
from tests.derive.test_derive import Encode, Killed, constant, rows
from tests.support.helpers import contents, convert, noise, write


def captioned(numbers, words=lambda n: 1 + n * 7 % 23):
    for n in numbers:
        split = "test" if n % 100 == 99 else "train"
        yield {"key": str(n), "split": split, "caption": " ".join([f"w{n}"] * words(n)), "n": n}


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    convert(captioned(range(600)), path := tmp_path_factory.mktemp("many") / "data", shards=3)
    return path


def by_number(function):
    return lambda batch: {"x": function(batch["n"].astype(int))}


def classifier(seed):
    """Retraining moves a few examples in a hundred to another class."""
    features, weights = noise(600, 16) - 128.0, noise(16, 10, seed=1) - 128.0
    weights = weights + np.random.default_rng(seed).normal(0, 3, (16, 10))
    return by_number(lambda n: (features[n] @ weights).argmax(1))


def table(n, small=0.01):
    return np.stack([1e6 + n, small * (1 + n % 7), 5e5 * n], 1).astype(np.float32)


CHANGES = {
    "a tenth": (lambda n: n * 0.0 + 1, lambda n: np.where(n % 10 == 3, 0.0, 1.0)),
    "the test split": (lambda n: n / 7, lambda n: np.where(n % 100 == 99, 0, n / 7)),
    "a small column": (table, lambda n: table(n, 0.0102)),
    "large whole numbers": (lambda n: (n + 10**6).tolist(), lambda n: (n + 10**6 + 1).tolist()),
    "hashes": (lambda n: n + 2**62, lambda n: n + 2**62 + 1),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_function_is_noticed(many, out, change):
    old, new = map(by_number, CHANGES[change])
    gandata.derive(many, out, old)
    before = contents(out)
    with pytest.raises(DatasetError, match="another function: x of .*overwrite=True"):
        gandata.derive(many, out, new)
    assert contents(out) == before


def test_every_retrained_classifier_is_noticed(many, out):
    gandata.derive(many, out, classifier(0))
    for seed in range(1, 21):
        with pytest.raises(DatasetError, match="another function"):
            gandata.derive(many, out, classifier(seed))


def test_at_least_256_examples_of_all_splits_are_checked(many, out):
    seen = []
    for _ in range(2):
        seen.clear()
        gandata.derive(many, out, by_number(lambda n: seen.extend(n) or n), batch_size=10)
    assert 256 <= len(set(seen)) < 300 and {99, 599} <= set(seen)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-4), ("bfloat16", 1e-2)])
@pytest.mark.parametrize("count", [1, 8, 256])
def test_the_rounding_of_another_machine_is_no_change(dtype, error, count):
    random = np.random.default_rng(0)
    sums = random.normal(size=(count, 2048)) - 3 * random.random(2048)
    runs = [np.maximum(sums + random.normal(0, error / 3, sums.shape), 0) for _ in range(2)]
    old, new = (list(run.astype(dtype)) for run in runs)
    assert are_close(old, new) and not are_close(old, list((1.1 * runs[1]).astype(dtype)))


def padding(side="right", most=99, unit=1):
    def function(batch):
        ids = [[len(w) + k for k, w in enumerate(c.split()[:most])] for c in batch["caption"]]
        pads = [[7777] * (max(map(len, ids)) - len(row)) for row in ids]
        both = zip(ids, pads, strict=True) if side == "right" else zip(pads, ids, strict=True)
        array = np.array([a + b for a, b in both])
        return {"ids": array * unit, "states": np.sqrt(array[..., None] * [1, 2], dtype="f4")}

    return function


@pytest.mark.parametrize(("side", "kind"), [("right", "sequence"), ("left", "ragged")])
def test_a_function_that_pads_to_its_batchs_longest_is_unchanged(tmp_path, out, side, kind):
    source, options = tmp_path / "in", {"kinds": {"ids": kind, "states": kind}}
    for numbers, size in [(range(30), 4), (range(30), 4), (range(3, 40), 4), (range(3, 40), 7)]:
        convert(captioned(numbers), source, overwrite=True)
        gandata.derive(source, out, padding(side), batch_size=size, **options)
    for changed in (padding(side, unit=2), padding(side, most=5)):
        with pytest.raises(DatasetError, match="another function"):
            gandata.derive(source, out, changed, batch_size=7, **options)


def test_a_new_version_certifies_no_old_values(many, out):
    gandata.derive(many, out, constant(1))
    with pytest.raises(DatasetError, match="version=None, not '2'.*overwrite=True"):
        gandata.derive(many, out, constant(1), version="2")


def test_a_failed_overwrite_leaves_nothing_behind_that_counts(many, out):
    def hidden(value, fails_after=None):
        """It differs only in an example of a finished shard that no sample takes."""
        ones = constant(1, fails_after=fails_after)
        return lambda batch: ones(batch) | {"x": np.where(batch["n"] == unseen, value, 1)}

    unseen = gandata.Reader(many).column("n")[320]
    gandata.derive(many, out, hidden(1))
    right = contents(out)
    for failing, overwrite in ((hidden(2, 560), True), (constant(5, fails_after=560), False)):
        with pytest.raises(DatasetError, match="AssertionError"):
            gandata.derive(many, out, failing, overwrite=True)
        gandata.derive(many, out, hidden(1), overwrite=overwrite)
        assert contents(out) == right


def test_a_failed_overwrite_with_a_version_goes_on(many, out):
    with pytest.raises(DatasetError, match="AssertionError"):
        gandata.derive(many, out, constant(2, fails_after=560), overwrite=True, version="1")
    gandata.derive(many, out, constant(2, fails_after=560), overwrite=True, version="1")


def test_examples_with_the_same_inputs_keep_their_own_values(tmp_path, out):
    def sample(batch):
        seen.extend(batch["key"])
        return {"label": [f"{key} {len(seen)}" for key in batch["key"]]}

    seen = []
    for count in (30, 33):
        convert(captioned(range(count)), tmp_path / "in", overwrite=True)
        gandata.derive(tmp_path / "in", out, sample, fields=["key"], version="1")
    assert sorted(map(int, seen)) == list(range(33))


OPTIONS = {"size": AspectBuckets(16, step=8), "fields": ["image"], "keep": ["caption"]}


@pytest.mark.parametrize("version", [None, "1"])
@pytest.mark.parametrize(
    ("examples", "options", "words"),
    [
        (lambda: rows(range(100, 120)), {}, "lacks about 100%"),
        (lambda: rows(range(3)), {}, "lacks about 85%"),
        (lambda: (r | {"image": ~r["image"]} for r in rows(range(20))), {}, "100% of them differ"),
        (lambda: rows(range(20)), {"size": AspectBuckets((16, 16), (8, 16))}, "with buckets="),
        (lambda: rows(range(20)), {"keep": None}, "keep naming caption"),
    ],
)
def test_no_finished_work_is_destroyed_unasked(tmp_path, out, version, examples, options, words):
    convert(rows(range(20)), tmp_path / "first")
    gandata.derive(tmp_path / "first", out, Encode(), version=version, **OPTIONS)
    convert(examples(), tmp_path / "other")
    before, options = contents(out), OPTIONS | options | {"version": version}
    with pytest.raises(DatasetError, match=f"{words}.*overwrite=True"):
        gandata.derive(tmp_path / "other", out, Encode(), **options)
    assert contents(out) == before
    gandata.derive(tmp_path / "other", out, Encode(), overwrite=True, **options)


def test_other_buckets_are_refused_where_they_were_not_recorded(tmp_path, out):
    convert(rows(range(20)), source := tmp_path / "in")
    gandata.derive(source, out, Encode(), size=AspectBuckets((16, 16), (8, 16)))
    manifest = json.loads((out / "gandata.json").read_text())
    del manifest["options"]["buckets"]
    write(out, {"gandata.json": json.dumps(manifest)})
    with pytest.raises(DatasetError, match="other aspect buckets"):
        gandata.derive(source, out, Encode(), size=AspectBuckets((16, 16), (16, 24)))
    gandata.derive(source, out, Encode(), size=AspectBuckets((16, 16), (8, 16)))


def test_no_unfinished_work_is_destroyed_by_another_command(many, pets, out, monkeypatch):
    with pytest.raises(DatasetError, match="AssertionError"):
        gandata.derive(many, out, constant(1, fails_after=450))
    before = contents(out)
    for runner in (None, ["--runner=FnApiRunner"]):
        with pytest.raises(DatasetError, match="unfinished derivation. Add overwrite=True"):
            convert(pets, out, beam_options=runner)
    convert(captioned(range(700, 720)), other := out.with_name("other"))
    with pytest.raises(DatasetError, match="from other examples"):
        gandata.derive(other, out, constant(1))
    assert contents(out) == before
    convert(pets, out, overwrite=True)
    shutil.rmtree(out)

    def dying(*_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises((Killed, DatasetError)):
        patch.setattr(commit, "_publish", dying)
        convert(pets, out)
    with pytest.raises(DatasetError, match="unfinished conversion. Add overwrite=True"):
        gandata.derive(many, out, constant(1))


def test_a_join_refuses_a_column_whose_ancestor_has_changed(many, tmp_path):
    a, b, c = (tmp_path / name for name in "abc")
    gandata.derive(many, a, constant(1))
    gandata.derive(a, b, lambda batch: {"y": batch["x"] + 1})
    gandata.derive(b, c, lambda batch: {"w": batch["y"] + 1})
    gandata.join(many, a, c)
    gandata.derive(many, a, constant(5), overwrite=True)
    for parts in ((many, a, c), (many, c, a), (c, a)):
        with pytest.raises(DatasetError, match=f"{c} was derived from .*another state of {a}"):
            gandata.join(*parts)
    gandata.derive(a, b, lambda batch: {"y": batch["x"] + 1}, overwrite=True)
    gandata.derive(b, c, lambda batch: {"w": batch["y"] + 1}, overwrite=True)
    assert gandata.Reader(gandata.join(many, a, c))[0]["w"] == 7
