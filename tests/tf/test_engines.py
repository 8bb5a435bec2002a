"""The Python engine against the pure TensorFlow one, and what tells a user to choose the latter."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

import gandata
from gandata import augment
from gandata._dataset.mixture import Mixture
from gandata._loader import arithmetic, examples
from gandata._loader.draws import ExampleDraws
from gandata._loader.output import Output
from gandata._loader.plan import drawn_for
from gandata._tf.windows import arithmetic as tf_arithmetic
from tests.support import servers
from tests.support.batches import assert_same_batches, take
from tests.support.forks import forked
from tests.support.helpers import convert, encoded, noise, photo, write


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    sizes = enumerate([(300, 280), (70, 150), (41, 37), (600, 530), (64, 64)])
    files = {f"{n % 2}/{n}.jpg": encoded(photo(*size, n), "JPEG") for n, size in sizes}
    convert(write(folder / "in", files | {"1/5.png": encoded(photo(99, 80))}), folder / "data")
    return folder / "data"


@pytest.mark.parametrize("case", range(10))
def test_evaluation_agrees_over_random_arguments(mixed, photos, case):
    choose, hosts = random.Random(case), 1 + case // 2 % 2
    path = photos if case % 2 else mixed[case // 4 % 2]
    options = {
        "batch_size": 4,
        "host_index": hosts - 1,
        "host_count": hosts,
        "pad": hosts > 1 or choose.random() < 0.5,
        "limit": choose.choice([None, 5]),
        "size": choose.choice([64, (24, 40)] if case % 2 else [None, 12, (8, 20)]),
        "value_range": choose.choice([None, (0, 255), (255, 0)]),
        "one_hot": choose.random() < 0.5,
        "channels_first": choose.random() < 0.5,
        "fields": None if case % 2 else choose.choice([None, ["low", "key", "said", "label"]]),
    }
    ours = list(gandata.EvalLoader(path, "train", **options))
    theirs = gandata.load_eval(path, "train", **options)
    assert_same_batches(ours, theirs, 0.5 if options["size"] else 0)


STEPS = [
    augment.flip(),
    augment.pad_crop(2, mask_fill=255),
    augment.rotate90(),
    augment.color_jitter(),
    augment.dequantize(),
    augment.crop(8),
    augment.random_crop(8, aspect=(0.7, 1.4)),
    augment.random_crop(4, filter="area"),
    augment.random_crop(24, filter="area"),
]


@pytest.mark.parametrize("step", STEPS, ids=repr)
def test_each_step_agrees_given_the_same_draws(mixed, step):
    output = Output(Mixture(mixed[0], "train"), fields=["image", "low", "ids"])
    [batch] = gandata.EvalLoader(mixed[0], "train", batch_size=11, fields=list(output.schema))
    batch, draws = arithmetic.as_floats(batch, output.pictures), ExampleDraws.from_seed(1, 11)
    ours = arithmetic.run(
        step, batch, drawn_for(step, draws.keys, output.pictures), output.pictures
    )

    def same(draw):
        return lambda shape, *more: tf.constant(draw(list(map(int, shape)), *more))

    theirs = tf_arithmetic.run(
        step,
        {name: tf.constant(values) for name, values in batch.items()},
        SimpleNamespace(uniform=same(draws.uniform), below=same(draws.below)),
        output.pictures,
    )
    for name, values in ours.items():
        np.testing.assert_allclose(values, theirs[name], atol=0.51 * (name != "ids"), err_msg=name)


def test_a_reader_gives_the_pixels_of_the_loaders(photos):
    [batch] = gandata.EvalLoader(photos, "train", batch_size=6, size=64)
    images = [example["image"] for example in gandata.Reader(photos, size=64)]
    np.testing.assert_array_equal(images, batch["image"])
    assert all(image.flags.writeable and image.flags.c_contiguous for image in images)


@pytest.mark.parametrize("loader", [gandata.EvalLoader, gandata.load_eval])
def test_a_padded_row_has_no_class(numbered, loader):
    [batch] = loader(numbered(7, shards=1), "train", batch_size=9, pad=True, one_hot=True)
    assert np.sum(batch["label"], 1).tolist() == [1] * 7 + [0] * 2


def test_a_mix_of_raw_shapes_encodes_nothing(tmp_path, monkeypatch):
    images = [noise(3, side, side, 3) for side in (8, 12)]
    paths = [tmp_path / "a", tmp_path / "b"]
    list(map(convert, images, paths))
    monkeypatch.setattr("gandata._images.encode.png", None)
    monkeypatch.setattr("gandata._format.pixels.decode_png", None)
    found = {example["image"].tobytes() for example in gandata.Reader(paths)}
    assert found == {image.tobytes() for some in images for image in some}
    assert take(gandata.Loader(paths, batch_size=6, size=8), 1)[0]["image"].shape == (6, 8, 8, 3)


def test_a_label_of_many_tags_counts_towards_memory(out):
    rows = [{"image": noise(2, 2, 1), "label": [f"tag{n}", "all"]} for n in range(99)]
    convert(rows, out, kinds={"label": "tags"})
    output, most = Output(Mixture(out, "train")), examples.MEMORY_BYTES // (4 + 4 * 100)
    assert [examples.fits_memory(output, n, 1) for n in (most, most + 1)] == [True, False]


@pytest.mark.parametrize("as_tensor", [np.asarray, tf.constant])
def test_a_step_that_is_called_directly_moves_the_mask_too(mixed, as_tensor):
    def check(batch):
        np.testing.assert_array_equal(batch["ids"], np.array(batch["image"])[..., :1] // 40)
        return batch

    def elsewhere(batch, seed):
        with ThreadPoolExecutor(1) as thread:
            return check(thread.submit(augment.flip(), batch | {}, seed).result())

    take(gandata.Loader(mixed[0], batch_size=11, augment=elsewhere, unmoved=["latent"]), 1)
    fields = ["image", "ids", "low", "latent"]
    [batch] = gandata.EvalLoader(mixed[0], "train", batch_size=11, fields=fields)
    batch = {name: as_tensor(values) for name, values in batch.items()}
    with pytest.raises(ValueError, match="can't tell how to move latent"):
        augment.flip()(batch, [1, 2])
    del batch["latent"]
    for step in (augment.flip(), augment.crop(6)):
        moved = check(step(batch, [1, 2]))
        assert type(moved["image"]) is type(batch["image"])
        assert not np.array_equal(moved["low"], batch["low"])
    np.testing.assert_array_equal(moved["low"], moved["image"][:, ::2, ::2])


def test_the_default_order_resumes_on_another_number_of_hosts(numbered):
    def seen(hosts, start):
        options = {"batch_size": 4, "host_count": hosts, "start_step": start}
        shares = (gandata.load(numbered(16), host_index=n, **options) for n in range(hosts))
        return [n for share in shares for batch in share.take(2) for n in batch["label"].numpy()]

    assert sorted(seen(2, 0) + seen(4, 2)) == list(range(16))


WORKER = """
import sys, tensorflow as tf
service = tf.data.experimental.service
service.WorkerServer(service.WorkerConfig(sys.argv[1], worker_address="localhost:%port%")).join()
"""


def test_a_data_service_worker_serves_the_windowed_order_and_names_it_otherwise(numbered):
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    served = service.distribute(service.ShardingPolicy.OFF, dispatcher.target)
    options = {"path": numbered(13, shards=2), "batch_size": 6, "epochs": 2}
    with servers.running(
        "-c", WORKER, dispatcher.target.partition("://")[2], stderr=subprocess.DEVNULL
    ):
        windows = gandata.load(shuffle="windows", **options)
        assert_same_batches(list(windows.as_numpy_iterator()), windows.apply(served))
        with pytest.raises(tf.errors.OpError, match="needs_shuffle_windows"):
            next(iter(gandata.load(**options).apply(served)))
    dispatcher.stop()


IMPORTING = """
import sys, tensorflow as tf
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    tf.import_graph_def(tf.compat.v1.GraphDef.FromString(open(sys.argv[1], "rb").read()), name="")
    try:
        session.run("labels:0")
    except tf.errors.OpError as error:
        print(error)
"""


def test_an_imported_graph_names_the_windowed_order(numbered, tmp_path):
    with tf.Graph().as_default() as graph:
        dataset = gandata.load(numbered(13, shards=2), batch_size=6)
        tf.identity(tf.compat.v1.data.make_one_shot_iterator(dataset).get_next()["label"], "labels")
    write(tmp_path, {"graph.pb": graph.as_graph_def().SerializeToString(), "run.py": IMPORTING})
    assert "needs_shuffle_windows" in forked(tmp_path / "run.py", tmp_path / "graph.pb")[0]


PARAMETER_SERVER = """
import sys, tensorflow as tf, gandata
jobs = {job: [f"127.0.0.1:{port}"] for job, port in zip(("worker", "ps"), sys.argv[2:])}
cluster = tf.train.ClusterSpec(jobs)
running = [tf.distribute.Server(cluster, job, 0, "grpc") for job in jobs]
resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, rpc_layer="grpc")
strategy = tf.distribute.ParameterServerStrategy(resolver)
try:
    gandata.distribute(strategy, sys.argv[1], batch_size=2)
except ValueError as error:
    print(error)
"""


def test_distribute_names_the_windowed_order_where_python_cannot_run(numbered, tmp_path):
    script = write(tmp_path, {"run.py": PARAMETER_SERVER}) / "run.py"
    [printed] = forked(script, numbered(13, shards=2), servers.free_port(), servers.free_port())
    assert "parameter server" in printed and "shuffle='windows'" in printed
    pod = object.__new__(tf.distribute.TPUStrategy)  # only a TPU can make a real one
    pod._extended = SimpleNamespace(worker_devices=["/job:worker/task:1/device:TPU:0"])
    with pytest.raises(ValueError, match="TPU pod.*shuffle='windows'"):
        gandata.distribute(pod, numbered(13, shards=2), batch_size=2)


def test_gs_without_the_extra_names_both_remedies(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.cloud.storage", None)
    with pytest.raises(gandata.DatasetError, match=r"(?s)\[gcp\].*shuffle='windows'"):
        gandata.load("gs://bucket/data", batch_size=2)
