"""doctor, on files that TensorFlow itself writes."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import gandata
from gandata._tools.doctor import diagnosis
from tests.support.helpers import cli, noise, write

v1 = tf.compat.v1
IMAGES = noise(100, 32, 32, 3).astype(np.float32)


def findings(*paths, status):
    return json.loads(cli("doctor", *paths, "--json", status=status).stdout)["files"]


def save_v1(folder, build):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        build()
        v1.train.get_or_create_global_step()
        session.run(v1.global_variables_initializer())
        for _ in range(2):
            v1.summary.FileWriter(str(folder), graph, filename_suffix=str(_)).close()
        tf.io.write_graph(graph, str(folder), "graph.pbtxt")
        tf.io.write_graph(graph, str(folder), "frozen.pb", as_text=False)
        v1.train.Saver().save(session, f"{folder}/model")
    return folder


@pytest.fixture(scope="module")
def bloated(tmp_path_factory):
    return save_v1(
        tmp_path_factory.mktemp("bloated"), lambda: tf.constant(IMAGES, name="input/all_images")
    )


@pytest.mark.parametrize("pattern", ["graph.pbtxt", "frozen.pb", "model.meta", "events*0"])
def test_a_constant_is_named_in_every_kind_of_file(bloated, pattern):
    [file] = findings(*bloated.glob(pattern), status=1)
    [tensor] = file["tensors"]
    assert (tensor["name"], tensor["shape"], tensor["dtype"]) == (
        "input/all_images",
        [100, 32, 32, 3],
        "float32",
    )
    assert tensor["kind"] == "data" and tensor["bytes"] >= IMAGES.nbytes
    assert tensor["share"] == tensor["bytes"] / file["bytes"] > 0.99


def test_the_advice_shows_lines_that_work(bloated, tmp_path, monkeypatch):
    printed = cli("doctor", bloated, status=1).stdout
    assert "input/all_images looks like a dataset: 100 examples" in printed
    monkeypatch.chdir(tmp_path)
    names = {"gandata": gandata, "images": IMAGES, "labels": np.arange(100)}
    exec("\n".join(line.strip() for line in printed.splitlines() if "gandata." in line), names)
    assert next(iter(names["batches"]))["image"].shape == (128, 32, 32, 3)


def test_from_tensor_slices_is_data_whatever_its_shape(tmp_path):
    def build():
        v1.data.make_one_shot_iterator(
            tf.data.Dataset.from_tensor_slices(IMAGES.reshape(2, -1))
        ).get_next()
        tf.data.Dataset.from_tensor_slices([f"/data/{n:040d}.jpg" for n in range(30_000)])

    for file in findings(save_v1(tmp_path, build), status=1):
        shapes = {tuple(t["shape"]) for t in file["tensors"] if t["kind"] == "data"}
        assert shapes == (set() if file["kind"] == "checkpoint" else {(2, 153_600), (30_000,)})


def test_a_few_flat_rows_are_data_if_batches_are_taken_from_them(tmp_path):
    def build():
        tf.gather(tf.constant(np.ones((500, 784), np.float32), name="rows"), [1])
        v1.Variable(np.ones((500, 784), np.float32), name="start")

    [file] = findings(save_v1(tmp_path, build) / "frozen.pb", status=1)
    assert [t["name"] for t in file["tensors"] if t["kind"] == "data"] == ["rows"]


def test_a_saved_model_a_traced_function_and_a_variable(tmp_path):
    module = tf.Module()
    module.pick = tf.function(
        lambda i: tf.gather(IMAGES, i), input_signature=[tf.TensorSpec([], tf.int32)]
    )
    tf.saved_model.save(module, str(tmp_path / "saved"))
    with (writer := tf.summary.create_file_writer(str(tmp_path / "traced"))).as_default():
        tf.summary.trace_on()
        tf.function(lambda i: tf.gather(IMAGES, i))(tf.constant(1))
        tf.summary.trace_export("trace", step=0)
    writer.close()
    tf.train.Checkpoint(everything=tf.Variable(IMAGES)).save(str(tmp_path / "variable/model"))
    for folder in ("saved", "traced", "variable"):
        assert findings(tmp_path / folder, status=1)[0]["tensors"][0]["shape"] == [100, 32, 32, 3]


def test_frozen_weights_and_repeated_values_are_not_data(tmp_path):
    def build():
        x = v1.placeholder(tf.float32, [None, 5000])
        tf.matmul(x, tf.identity(tf.constant(np.ones((5000, 784), np.float32))))
        tf.nn.conv2d(tf.zeros([1, 9, 9, 256]), np.ones((3, 3, 256, 256), np.float32), 1, "SAME")
        tf.constant(0.0, shape=[5000, 32, 32, 3])

    kinds = [
        t["kind"] for file in findings(save_v1(tmp_path, build), status=0) for t in file["tensors"]
    ]
    assert kinds == ["weights"] * 10


@pytest.mark.parametrize("style", ["v1", "keras"])
def test_weights_are_grouped_with_their_slots_from_the_index_alone(tmp_path, style, monkeypatch):
    monkeypatch.setattr(diagnosis, "_HEAVY", 10**6)
    if style == "v1":

        def build():
            up, down = (
                v1.get_variable("g/dense/kernel", [64, 4096]),
                v1.get_variable("d/dense/kernel", [4096, 64]),
            )
            v1.train.AdamOptimizer().minimize(tf.reduce_sum(up @ down))

        save_v1(tmp_path, build)
    else:
        parts = {}
        for name, (inputs, outputs) in {"generator": (64, 4096), "critic": (4096, 64)}.items():
            parts[name] = keras.Sequential([keras.Input([inputs]), keras.layers.Dense(outputs)])
            parts[f"{name}_adam"] = keras.optimizers.Adam()
            parts[f"{name}_adam"].build(parts[name].trainable_variables)
        tf.train.Checkpoint(**parts).write(str(tmp_path / "model"))
    (tmp_path / "model.data-00000-of-00001").unlink()
    [file] = findings(tmp_path / "model", status=0)
    assert sorted((t["shape"], t["slots"], t["bytes"]) for t in file["tensors"]) == [
        ([64, 4096], 2, 3 * 2**20),
        ([4096, 64], 2, 3 * 2**20),
    ]
    printed = cli("doctor", tmp_path).stdout
    assert "with 2 optimizer slots" in printed and "Converting data won't help" in printed
    assert any(
        f"The layer {name}" in printed for name in ("d/dense ", "g/dense ", "critic", "generator")
    )


def test_a_healthy_folder_gets_one_line(tmp_path, numbered):
    save_v1(
        tmp_path,
        lambda: v1.data.make_one_shot_iterator(gandata.load(numbered(7, shards=1), batch_size=2)),
    )
    [line] = cli("doctor", tmp_path).stdout.splitlines()
    assert line.startswith("All clear") and "6 files" in line


def test_a_cut_off_event_file_is_read_as_far_as_it_goes(bloated, tmp_path):
    whole = next(bloated.glob("events*")).read_bytes()
    write(tmp_path, {"events.out.tfevents.1": whole + whole + whole[:5000]})
    [file] = findings(tmp_path, status=1)
    assert file["cut_off"] and file["tensors"][0]["copies"] >= 2


def test_heavy_summaries_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(diagnosis, "_HEAVY", 10**6)
    with (writer := tf.summary.create_file_writer(str(tmp_path))).as_default():
        for step in range(3):
            tf.summary.image("samples", noise(1, 400, 400, 3), step)
    writer.close()
    printed = cli("doctor", tmp_path).stdout
    assert "written 3 times" in printed and "The summary samples takes 1.4 MB" in printed


@pytest.mark.parametrize(
    "name", ["missing", "empty", "notes.txt", "a.pb", "a.pbtxt", "a.index", "a.tfevents"]
)
def test_what_cannot_be_read_is_named_and_never_all_clear(tmp_path, name):
    write(tmp_path, {"empty/": b""} | ({name: b"\xff not what it seems"} if "." in name else {}))
    output = cli("doctor", tmp_path / name, status=1).output
    assert str(tmp_path / name) in output and "All clear" not in output


@pytest.mark.parametrize("pattern", ["graph.pbtxt", "frozen.pb", "events*0"])
@given(st.integers(-400, 400), st.binary(min_size=1, max_size=3))
def test_a_mangled_file_never_crashes_it(bloated, tmp_path, pattern, position, patch):
    path = next(bloated.glob(pattern))
    whole = path.read_bytes()
    write(tmp_path, {path.name: whole[:position] + patch + whole[position:][len(patch) :]})
    facts = diagnosis.examine([tmp_path])
    assert len(facts["files"] + facts["unreadable"]) == 1 and diagnosis.text(facts)
