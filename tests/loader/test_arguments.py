"""Every argument of every loader is checked when the loader is made, before a record is read."""

import importlib.util
import inspect

import numpy as np
import pytest
import tensorflow as tf

import gandata
from gandata import augment

SWITCH, COUNT = ["no", None, 2, {"cat": 9}], [0, -1, 1.5, "2", True]
WRONG = {
    "path": [3, None, [], [3], {"a": "b"}.items()],
    "reader": ["data", None],
    "strategy": [None, "mirrored"],
    "split": [0, None, ["train"], "absent"],
    **dict.fromkeys(["one_hot", "as_supervised", "balance", "channels_first"], SWITCH),
    **dict.fromkeys(["pad", "drop_last"], SWITCH),
    **dict.fromkeys(["batch_size", "host_count", "epochs", "limit", "threads"], COUNT),
    **dict.fromkeys(["host_index", "start_step", "num_workers", "cache_limit"], (-1, 1.5, "2")),
    **dict.fromkeys(["transform", "collate_fn"], (3, "flip", [dict], lambda a, b: a)),
    "seed": [None, 1.5, "1"],
    "shuffle": ["yes", 3],
    "size": [0, "64", 1.5, (1, 2, 3), {}],
    "augment": [3, "flip", [None], [augment.flip], lambda batch: batch, [lambda a, b, c: a]],
    "unmoved": [3, None, [3], ["absent"]],
    "value_range": [1, "01", (0, 0), (0, np.inf), (0, 1, 2)],
    "normalize": [True, "01", (0.5,), (0.5, 0), (127.5, 127.5), ((0.5, 0.5), (0.5, 0.5))],
    "fields": [3, [], [3], ["absent"], {"new": "absent"}, {3: "image"}],
    "classes": [3, [3], {3: 1}, True],
    "select": [3, "abc", {1: 2}, lambda example: True],
    "tensors": ["jax", None],
    "device": ["cpu"],  # without tensors="torch"
    "cache": [3, True, "gs://bucket"],
}
LOADERS = ["Loader", "EvalLoader", "Reader", "Sampler", "load", "load_eval", "distribute"]
LOADERS += ["DataLoader"] if importlib.util.find_spec("torch") else []


@pytest.mark.parametrize("name", LOADERS)
def test_a_wrong_value_of_any_argument_is_named(numbered, monkeypatch, name):
    path, loader = numbered(7, shards=1), getattr(gandata, name)
    parameters = inspect.signature(
        loader.__init__ if inspect.isclass(loader) else loader
    ).parameters
    usual = {"path": path, "split": "train", "batch_size": 2, "reader": gandata.Reader(path)}
    usual = {
        n: v
        for n, v in (usual | {"strategy": tf.distribute.get_strategy()}).items()
        if n in parameters
    }
    loader(**usual)
    for reading in ("_format.shards.read_shard", "_dataset.records.Records.payloads"):
        monkeypatch.setattr(f"gandata.{reading}", lambda *_: pytest.fail("a record was read"))
    for argument in parameters.keys() - {"self", "options_of_torch"}:
        for value in WRONG[argument]:
            with pytest.raises((TypeError, ValueError), match=argument):
                loader(**usual | {argument: value})
                pytest.fail(f"{argument}={value!r} was taken")


@pytest.mark.parametrize("name", ["load", "Sampler"])
def test_a_start_past_the_end_is_refused_and_one_at_the_end_gives_nothing(numbered, name):
    data = numbered(7, shards=1) if name == "load" else gandata.Reader(numbered(7, shards=1))
    assert not list(getattr(gandata, name)(data, batch_size=2, epochs=1, start_step=3))
    with pytest.raises(ValueError, match="start_step must be at most 3"):
        getattr(gandata, name)(data, batch_size=2, epochs=1, start_step=4)
