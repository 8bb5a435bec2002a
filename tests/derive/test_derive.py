"""derive and join: new fields from a function, computed once and never mixed."""

import json
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf

import gandata
from gandata import AspectBuckets, DatasetError, DataWarning
from gandata._derive import evidence
from tests.support.batches import assert_same_batches, take
from tests.support.helpers import cli, contents, convert, examples, flip_byte, needs, photo, python

CHECKED = 4


@pytest.fixture(autouse=True)
def few_checked(monkeypatch):
    """So that a small dataset shows which examples are computed."""
    monkeypatch.setattr(evidence, "CHECKED", 1)
    monkeypatch.setattr(evidence, "_CHECKED_IN_A_SPLIT", 0)


def rows(numbers, caption="a"):
    for n in numbers:
        image, split = photo(16 + 8 * (n % 3), 24, n), "test" if n % 10 == 9 else "train"
        yield {
            "key": str(n),
            "split": split,
            "image": image,
            "caption": f"{caption} {n}",
            "label": n % 2,
        }


class Encode:
    """A function that treats each example by itself, and notes which it has seen."""

    def __init__(self, factor=1.0, fails_after=None):
        self.seen, self.threads, self.factor, self.fails_after = [], set(), factor, fails_after

    def __call__(self, batch):
        if self.fails_after is not None and len(self.seen) >= self.fails_after:
            raise RuntimeError("out of memory")
        self.seen += batch["key"]
        self.threads.add(threading.get_ident())
        return {"latent": self.factor * np.sqrt(batch["image"][:, ::8, ::8].astype(np.float32))}


OPTIONS = {"size": AspectBuckets(16, step=8), "batch_size": 4, "fields": ["image"]}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("derive")
    convert(rows(range(40)), folder / "photos", shards=4)
    gandata.derive(folder / "photos", folder / "latents", Encode(), **OPTIONS)
    return folder


@pytest.fixture
def photos(shared, tmp_path):
    return shutil.copytree(shared / "photos", tmp_path / "photos")


def test_every_example_is_computed_once_and_stored_in_the_sources_order(photos, out, tfds):
    info = gandata.derive(photos, out, encode := Encode(), keep=["caption", "label"], **OPTIONS)
    assert sorted(map(int, encode.seen)) == list(range(40)) and encode.threads == {
        threading.get_ident()
    }
    assert (info, info.shape, info.classes) == (gandata.info(out), None, ("0", "1"))
    assert info.fields["latent"].kind == "ragged"
    for split in info.splits:
        stored = examples(out, split)
        assert list(stored) == list(examples(photos, split))
        for batch in gandata.EvalLoader(
            photos, split, batch_size=1, size=OPTIONS["size"], fields=["image", "key"]
        ):
            own = stored[batch["key"][0]]
            np.testing.assert_array_equal(own["latent"], Encode()(batch)["latent"][0])
            assert own["caption"] == f"a {own['key']}"
            np.testing.assert_equal(
                *([b[n].ravel() for n in ("original_size", "crop_top_left")] for b in (own, batch))
            )
    facts = json.loads(cli("inspect", out, "--json").stdout)
    assert facts["derived_from"] == gandata.info(photos).fingerprint
    cli("verify", out)
    assert len(list(tfds.builder_from_directory(str(out)).as_dataset(split="test"))) == 4
    shutil.rmtree(photos)
    assert take(gandata.Loader(out, batch_size=4), 1)[0]["latent"].ndim == 4


def test_values_of_every_kind_and_library(photos, out):
    def function(batch):
        numbers = np.array(batch["key"], int)
        calls.extend(numbers)
        return {
            "score": jnp.asarray(numbers) / 2,
            "features": tf.constant(numbers[:, None] * [1, 2]),
            "half": jnp.ones((len(numbers), 2), jnp.bfloat16),
            "text": tf.constant(batch["caption"]),
            "said": [[f"{n}", "b"] for n in numbers],
            "tokens": [list(range(n % 3)) for n in numbers],
            "label": ["even" if n % 2 == 0 else "odd" for n in numbers],
            "cluster": numbers % 3,
            "topics": [["x", "y"][: n % 3] for n in numbers],
        }

    options = {
        "kinds": {"said": "texts", "tokens": "ragged", "cluster": "class"},
        "size": 8,
        "keep": "image",
    }
    calls, info = [], None
    info = gandata.derive(photos, out, function, **options)
    assert (info.classes, info.fields["topics"].names) == (("even", "odd"), ("x", "y"))
    for key, e in examples(out).items():
        n = int(key)
        right = [
            n / 2,
            [n, 2 * n],
            f"a {n}",
            [key, "b"],
            list(range(n % 3)),
            n % 2,
            n % 3,
            [n % 3 > 0, n % 3 > 1],
        ]
        names = "score", "features", "text", "said", "tokens", "label", "cluster", "topics"
        assert [np.asarray(e[name]).tolist() for name in names] == right
        assert e["half"].dtype.name == "bfloat16" and e["image"].shape == (24, 16 + 8 * (n % 3), 3)
    before, calls = contents(out), []
    gandata.derive(photos, out, function, **options)
    assert contents(out) == before and len(calls) < 20


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (lambda n: {"x": np.ones(n + 1)}, "values for x, and the batch has"),
        (lambda n: {"x": 3.0}, "a single value for x"),
        (lambda n: np.ones(n), "must return a dict"),
        (lambda n: {"x": np.ones((n, n))}, r"x: it is float64 .*kinds={'x': 'sequence'}"),
        (lambda n: {"x": np.full((n, 2), np.inf, np.float16)}, "x: it holds NaN or infinity"),
        (lambda n: {"x": [float("nan")] * n}, "x: it holds NaN"),
        (lambda n: {"x": [1.0, *["1"] * (n - 1)]}, "x: '1' does not fit the kind number"),
        (lambda n: {"x": ["a", *[1] * (n - 1)]}, "x: 1 is not text"),
        (lambda n: {f"x{n}": np.ones(n)}, "it has the fields x"),
        (lambda n: {"key": ["a"] * n}, "a field named 'key'"),
        (lambda n: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_bad_result_stops_the_run_with_the_field_and_the_keys(shared, out, result, words):
    with pytest.raises(DatasetError, match=rf"{words}.*The keys were: \d+"):
        gandata.derive(
            shared / "photos", out, lambda batch: result(len(batch["key"])), size=8, batch_size=4
        )
    assert not (out / "gandata.json").exists()


def test_a_second_run_computes_only_what_changed_and_gives_a_fresh_runs_bytes(
    shared, photos, out, tmp_path, capsys
):
    shutil.copytree(shared / "latents", out)
    gandata.derive(photos, out, encode := Encode(), **OPTIONS)
    assert len(encode.seen) <= CHECKED and contents(out) == contents(shared / "latents")
    assert "Updating 40 examples" in capsys.readouterr().err
    changed = [
        *rows(range(3, 50), caption="b"),
        *({**r, "image": 255 - r["image"]} for r in rows([0])),
    ]
    convert(changed, photos, shards=7, overwrite=True)
    with pytest.raises(DatasetError, match="another state of .*Run gandata.derive again"):
        gandata.join(photos, out)
    gandata.derive(photos, out, encode := Encode(), **OPTIONS)
    new = [0, *range(40, 50)]
    assert sorted(map(int, encode.seen[-len(new) :])) == new and len(encode.seen) <= 11 + CHECKED
    gandata.derive(photos, tmp_path / "fresh", Encode(), **OPTIONS)
    assert contents(out) == contents(tmp_path / "fresh")
    flip_byte(damaged := out / "train.tfrecord-00002-of-00007", damaged.stat().st_size - 9)
    gandata.derive(photos, out, encode := Encode(), **OPTIONS)
    assert len(encode.seen) <= CHECKED + 1 and contents(out) == contents(tmp_path / "fresh")


@pytest.mark.parametrize("is_finished", [True, False])
def test_old_and_new_values_are_never_mixed(shared, out, tmp_path, is_finished):
    photos = shared / "photos"
    if is_finished:
        shutil.copytree(shared / "latents", out)
    else:
        with pytest.raises(DatasetError, match="out of memory"):
            gandata.derive(photos, out, Encode(fails_after=25), **OPTIONS)
    for function, options, words in [
        (Encode(1.01), {}, "another function: latent of .*version=.*overwrite=True"),
        (Encode(), {"size": 16}, "size='aspect buckets', not"),
        (Encode(), {"value_range": (0, 1)}, "value_range=None, not"),
    ]:
        with pytest.raises(DatasetError, match=words):
            gandata.derive(photos, out, function, **OPTIONS | options)
    shutil.copytree(out, tmp_path / "rounded")
    gandata.derive(photos, tmp_path / "rounded", encode := Encode(1 + 1e-5), **OPTIONS)
    assert len(encode.seen) < 30
    for dest in (out, tmp_path / "fresh"):
        gandata.derive(photos, dest, Encode(2), overwrite=True, **OPTIONS)
    assert contents(out) == contents(tmp_path / "fresh")


def test_a_version_is_compared_in_place_of_the_values(shared, out):
    gandata.derive(shared / "photos", out, Encode(), version="1", **OPTIONS)
    gandata.derive(shared / "photos", out, encode := Encode(2), version="1", **OPTIONS)
    assert not encode.seen
    with pytest.raises(DatasetError, match="version='1', not '2'.*overwrite=True"):
        gandata.derive(shared / "photos", out, Encode(), version="2", **OPTIONS)
    with pytest.raises(DatasetError, match="not made by gandata.derive"):
        gandata.derive(out, shared / "photos", lambda batch: {}, fields=["key"])


class Killed(BaseException):
    pass


def test_a_run_that_dies_at_any_change_to_the_disk_is_finished_by_the_next(
    shared, photos, tmp_path, monkeypatch
):
    convert(rows(range(4, 32)), photos, shards=2, overwrite=True)
    gandata.derive(photos, tmp_path / "fresh", Encode(), **OPTIONS)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for moment in range(1000):
        out, left = shutil.copytree(shared / "latents", tmp_path / str(moment)), [moment]

        def dying(real, left=left):
            def call(*arguments, **options):
                left[0] -= 1
                if left[0] < 0:
                    raise Killed
                return real(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            for name in ("replace", "remove"):
                patch.setattr(os, name, dying(getattr(os, name)))
            try:
                gandata.derive(photos, out, Encode(), **OPTIONS)
                break
            except Killed:
                pass
        gandata.derive(photos, out, encode := Encode(), **OPTIONS)
        assert contents(out) == contents(tmp_path / "fresh"), moment
        assert len(encode.seen) <= 2 * CHECKED, moment
    assert moment > 20


KILLED = """
import os, sys, gandata, numpy as np
def encode(batch, seen=[]):
    seen += batch["key"]
    if len(seen) > 30:
        while len([n for n in os.listdir(sys.argv[2] + "/.gandata-work") if len(n) == 69]) < 2: pass
        os.kill(os.getpid(), 9)
    return {"latent": np.sqrt(batch["image"][:, ::8, ::8].astype(np.float32))}
size = gandata.AspectBuckets(16, step=8)
gandata.derive(*sys.argv[1:], encode, size=size, batch_size=4, fields=["image"])
"""


def test_a_killed_process_keeps_its_finished_shards(shared, out):
    python("-c", KILLED, shared / "photos", out, status=-signal.SIGKILL)
    gandata.derive(shared / "photos", out, encode := Encode(), **OPTIONS)
    assert len(encode.seen) < 34 and contents(out) == contents(shared / "latents")


def test_hosts_divide_the_shards_and_share_a_failure(shared, out):
    def run(functions, **options):
        def one(host):
            hosts = {"host_index": host, "host_count": len(functions)}
            return gandata.derive(
                shared / "photos", out, functions[host], **hosts, **OPTIONS, **options
            )

        with ThreadPoolExecutor(len(functions)) as threads:
            futures = [threads.submit(one, host) for host in reversed(range(len(functions)))]
        return [str(future.exception() or future.result()) for future in futures]

    assert all("out of memory" in outcome for outcome in run([Encode(), Encode(fails_after=0)]))
    with pytest.warns(DataWarning, match="8 shards for 9 hosts.*shards=9"):
        assert run([Encode() for _ in range(9)]) == [str(gandata.info(shared / "latents"))] * 9
    assert all("another function" in outcome for outcome in run([Encode(2), Encode(2)]))
    run(functions := [Encode(), Encode()], overwrite=True)
    computed = [set(function.seen[40:]) for function in functions]  # after all have been compared
    assert all(computed) and sum(map(len, computed)) == len(computed[0] | computed[1]) == 40
    assert contents(out) == contents(shared / "latents")


def test_a_beam_runner_gives_the_same_bytes_and_plain_errors(shared, out):
    flags = ["--runner=FnApiRunner", "--direct_runner_bundle_repeat=1"]
    gandata.derive(shared / "photos", out, Encode, beam_options=flags, **OPTIONS)
    assert contents(out) == contents(shared / "latents")
    with pytest.raises(DatasetError, match=r"^\S+ was derived by another function"):
        gandata.derive(shared / "photos", out, Encode(2), beam_options=flags, **OPTIONS)


def test_a_join_serves_wherever_a_path_does(shared, photos, out, tmp_path):
    def caption(batch):
        return {
            "caption": [text.upper() for text in batch["caption"]],
            "score": list(map(int, batch["key"])),
        }

    gandata.derive(photos, out, caption, fields=["caption"])
    joined = gandata.join(photos, out, shared / "latents")
    assert list(gandata.info(joined).fields)[:4] == ["image", "label", "caption", "score"]
    for key, example in examples(joined).items():
        assert (example["caption"], example["score"]) == (f"A {key}", int(key))
    options = {"batch_size": 4, "size": 8, "fields": ["image", "caption", "label"], "balance": True}
    assert_same_batches(
        take(gandata.Loader({joined: 1}, **options), 3), gandata.load(joined, **options)
    )
    convert(joined, tmp_path / "whole")
    np.testing.assert_equal(examples(tmp_path / "whole"), examples(joined))

    gandata.derive(
        gandata.join(photos, out), tmp_path / "lengths", lambda b: {"n": b["score"] + 1}, size=8
    )
    assert gandata.Reader(gandata.join(photos, tmp_path / "lengths"))[0]["n"] > 0
    for shard in photos.glob("*.tfrecord*"):
        shard.unlink()
    assert (
        len(take(gandata.Loader(joined, batch_size=4, fields=["latent", "caption", "key"]), 2)) == 2
    )
    gandata.derive(
        shared / "photos",
        out,
        lambda b: caption(b) | {"score": [0] * len(b["key"])},
        fields=["caption"],
        overwrite=True,
    )
    with pytest.raises(DatasetError, match=f"lengths was derived from .*another state of {out}"):
        gandata.join(photos, out, tmp_path / "lengths")
    with pytest.raises(ValueError, match="not made by gandata.derive"):
        gandata.join(out, photos)


@needs("torch")
def test_a_closure_over_a_model_that_reuses_its_memory(shared, out):
    import torch

    model, memory = torch.nn.Conv2d(3, 2, 8, 8), torch.zeros(4, 2)

    def encode(batch):
        latents = model(batch["image"])
        memory[: len(latents)] = batch["image"][:, :2, 0, 0]
        return {"latent": latents.bfloat16(), "corner": memory[: len(latents)]}

    options = {"size": 16, "value_range": (0, 255), "channels_first": True, "batch_size": 4}
    info = gandata.derive(shared / "photos", out, encode, tensors="torch", **options)
    assert (info.fields["latent"].dtype, info.fields["latent"].shape) == ("bfloat16", (2, 2, 2))
    for example in gandata.Reader(gandata.join(shared / "photos", out), size=16):
        np.testing.assert_array_equal(example["corner"], example["image"][0, 0, :2])


def constant(value, name="x", fails_after=None):
    calls = []

    def function(batch):
        calls.extend(batch["key"])
        assert fails_after is None or len(calls) <= fails_after
        return {name: [value] * len(batch["key"])}

    return function


def test_an_interrupted_run_never_passes_for_another(shared, out, tmp_path):
    def run(function, dest=out, **options):
        gandata.derive(shared / "photos", dest, function, fields=["key"], **options)
        return set(gandata.Reader(dest).column("x"))

    run(constant(1))
    with pytest.raises(DatasetError, match="AssertionError"):
        run(constant(2, fails_after=20), overwrite=True)
    with pytest.raises(DatasetError, match="another function"):
        run(constant(2))
    assert run(constant(2), overwrite=True) == {2}
    with pytest.raises(DatasetError, match="AssertionError"):
        run(constant(1, fails_after=20), tmp_path / "other", version="1")
    assert run(constant(2), tmp_path / "other", version="1", overwrite=True) == {2}
    assert run(constant(5.25), overwrite=True) == run(constant(5.28125))  # one step of bfloat16


def test_no_mistake_replaces_derived_values(shared, out, tmp_path):
    gandata.derive(shared / "photos", out, constant("new", "caption"), fields=["key"])
    before = contents(out)
    convert(rows(range(100, 105)), tmp_path / "other")
    with pytest.raises(DatasetError, match="derived from other examples.*overwrite=True"):
        gandata.derive(tmp_path / "other", out, constant("a", "caption"), fields=["key"])
    with pytest.raises(ValueError, match="caption, which keep names too"):
        gandata.derive(
            shared / "photos", out, constant("new", "caption"), fields=["key"], keep=["caption"]
        )
    assert before.items() <= contents(out).items()


def test_a_join_refuses_a_part_whose_source_has_changed_in_any_order(shared, tmp_path):
    photos, a, b, c = shared / "photos", tmp_path / "a", tmp_path / "b", tmp_path / "c"
    gandata.derive(photos, a, constant(1), fields=["key"])
    for dest in (b, c):
        gandata.derive(a, dest, constant(2, dest.name), keep=["x"])
    gandata.join(photos, b, c)
    gandata.derive(
        photos, a, lambda v: constant(5)(v) | constant(0, "w")(v), fields=["key"], overwrite=True
    )
    for parts in ((a, b), (b, a)):
        with pytest.raises(DatasetError, match=f"{b} was derived from .*another state of {a}"):
            gandata.join(photos, *parts)


def test_hosts_with_other_arguments_are_refused(shared, out):
    def one(host):
        options = {"size": 8, "value_range": (-host, 1), "host_index": host, "host_count": 2}
        with pytest.raises((DatasetError, ValueError), match="value_range is .* on host 1"):
            gandata.derive(shared / "photos", out, Encode(), **options)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(one, (0, 1)))
