"""The promises of load and load_eval, on the in-memory and the streaming path."""

import contextlib
import functools
import itertools
import json
import shutil
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

import gandata
from gandata import DatasetError, augment
from gandata._format.manifest import Shard, read_manifest
from gandata._storage.location import Location
from gandata._tf.windows import order
from tests.support import reference_order
from tests.support.helpers import convert, encoded, flip_byte, noise, photo, write

WINDOW = 4
in_windows = functools.partial(gandata.load, shuffle="windows")


@pytest.fixture(params=["memory", "disk"])
def path_kind(request, monkeypatch):
    monkeypatch.setattr(
        "gandata._loader.examples.fits_memory", lambda *_: request.param == "memory"
    )


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(order, "window_records", lambda _: WINDOW)


def take(dataset, count):
    return list(itertools.islice(dataset.as_numpy_iterator(), count))


def labels(dataset, count=None):
    return [int(label) for batch in take(dataset, count) for label in batch["label"]]


def expected_labels(path, count, window=WINDOW, **options):
    stored = [example["label"] for example in gandata.Reader(path)]
    counts = [shard.count for shard in read_manifest(Location.of(path)).shards]
    return [
        stored[i]
        for i in itertools.islice(reference_order.stream(counts, window, **options), count)
    ]


@pytest.mark.parametrize("hosts", [1, 2, 5])
def test_the_order_gives_each_example_once_an_epoch_and_each_host_its_positions(
    hosts, small_windows
):
    """On the loader's own order, without files, so that many sizes can be tried."""
    for total, shards in zip(
        (1, 2, 5, 19) if hosts > 2 else (1, 2, 3, 8, 13), itertools.cycle((1, 5, 2))
    ):
        counts = np.bincount(noise(total, seed=total) % shards, minlength=shards).tolist()
        described, starts = [Shard("", n, n, "", "") for n in counts], np.cumsum([0, *counts])
        merged = np.zeros((3 * total, hosts), int)
        for host in range(hosts):
            mine, windows = [], order.Order(described, "train", 0, host, hosts).windows(0)
            for (shard, first, length), picks in take(windows, 3 * total):
                spans = zip(starts[shard] + first, length, strict=True)
                mine += np.concatenate([np.arange(s, s + n) for s, n in spans])[picks].tolist()
            merged[:, host] = mine[: 3 * total]
        assert (np.sort(merged.reshape(-1, total)) == np.arange(total)).all(), counts


@pytest.mark.parametrize(
    ("total", "shards", "hosts"), [(1, 1, 1), (2, 3, 3), (7, 1, 2), (13, 2, 3), (19, 5, 1)]
)
def test_load_follows_the_order(numbered, path_kind, small_windows, total, shards, hosts):
    path, seen = numbered(total, shards=shards), Counter()
    pixels = noise(total, 8, 8, 3)
    for host in range(hosts):
        dataset = in_windows(
            path, batch_size=3 * hosts, host_index=host, host_count=hosts, seed=5, epochs=3 * hosts
        )
        assert dataset.element_spec["image"] == tf.TensorSpec([3, 8, 8, 3], tf.uint8)
        assert dataset.element_spec["label"] == tf.TensorSpec([3], tf.int64)
        batches = take(dataset, None)
        assert len(batches) == len(dataset) == total
        got = [label for batch in batches for label in batch["label"]]
        assert got == expected_labels(path, 3 * total, seed=5, host=host, hosts=hosts)
        np.testing.assert_array_equal(np.concatenate([b["image"] for b in batches]), pixels[got])
        seen.update(got)
    assert seen == dict.fromkeys(range(total), 3 * hosts)


def test_the_order_is_frozen_and_ignores_global_state(numbered, path_kind):
    tf.random.set_seed(np.random.randint(2**31))
    dataset = in_windows(numbered(10, shards=3), batch_size=5, seed=1)
    assert dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    frozen = [0, 2, 4, 9, 3, 1, 6, 5, 8, 7, 5, 7, 4, 9, 1, 6, 2, 3, 0, 8]
    assert labels(dataset, 4) == labels(dataset, 4) == frozen
    assert labels(in_windows(numbered(10, shards=3), batch_size=5, seed=2), 4) != frozen


def test_the_window_is_frozen():
    shards = [Shard("", 300, 10**9, "", "")] * 2
    windows = take(order.Order(shards, "train", 0, 0, 1).windows(0), 8)
    assert [len(picks) for _, picks in windows] == [75] * 8  # 76 would fit in 256 MB
    assert order.window_records(shards) == 76


def test_the_stream_does_not_depend_on_the_core_count(numbered, monkeypatch):
    options = {"batch_size": 4, "augment": [augment.flip(), augment.latents(2)]}
    usual = take(in_windows(numbered(19, shards=5), **options), 12)
    monkeypatch.setattr("os.cpu_count", lambda: 24)
    threads = tf.data.Options()
    threads.threading.private_threadpool_size = 24
    np.testing.assert_equal(
        take(in_windows(numbered(19, shards=5), **options).with_options(threads), 12), usual
    )


def test_a_class_sorted_source_is_well_mixed_from_the_start(out, path_kind, monkeypatch):
    monkeypatch.setattr(order, "window_records", lambda _: 200)
    convert((noise(4000, 1, 1, 1), np.arange(4000) // 400), out, shards=8)
    assert np.bincount(labels(in_windows(out, batch_size=100), 2), minlength=10).min() >= 8


@pytest.mark.parametrize("encoding", ["raw", "png"])
def test_resuming_gives_the_rest_with_its_augmentation(
    numbered, path_kind, small_windows, encoding
):
    steps = [augment.pad_crop(2), augment.flip(), augment.latents(3)]
    options = {"batch_size": 6, "host_index": 1, "host_count": 2, "augment": steps, "epochs": 4}
    path = numbered(19, shards=5, encoding=encoding)
    whole = take(in_windows(path, **options), None)
    assert len(whole) == 12
    for step in (1, 7) if encoding == "raw" else (12,):
        np.testing.assert_equal(
            take(in_windows(path, start_step=step, **options), None), whole[step:]
        )


def test_resuming_at_step_a_billion_replays_nothing(numbered, path_kind, small_windows):
    path = numbered(19, shards=5)
    dataset = in_windows(path, batch_size=6, host_index=2, host_count=3, start_step=10**9)
    assert labels(dataset, 9) == expected_labels(path, 18, host=2, hosts=3, position=2 * 10**9)


def test_each_seed_host_step_and_example_has_its_own_draws(numbered, path_kind):
    def again(batch, seed):
        return batch | {"more": tf.random.stateless_normal([4, 2], seed)}

    rows = [
        tuple(row)
        for seed, host in ((0, 0), (0, 1), (1, 0))
        for batch in take(
            in_windows(
                numbered(2, shards=3),
                batch_size=8,
                seed=seed,
                host_index=host,
                host_count=2,
                augment=[augment.latents(2), again],
            ),
            5,
        )
        for row in (*batch["z"], *batch["more"])
    ]
    assert len(set(rows)) == len(rows) == 120


def test_two_splits_zipped_shuffle_independently(out):
    pair = noise(40, 1, 1, 1), range(40)
    convert({"trainA": pair, "trainB": pair}, out)
    [(a, b)] = take(
        tf.data.Dataset.zip(*(in_windows(out, s, batch_size=40) for s in ("trainA", "trainB"))), 1
    )
    stored = [[e["label"] for e in gandata.Reader(out, s)] for s in ("trainA", "trainB")]
    places = [
        list(map(found.index, batch["label"])) for found, batch in zip(stored, (a, b), strict=True)
    ]
    assert np.equal(*places).sum() < 6 and (a["label"] == b["label"]).sum() < 6


def folder_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def cifar_shaped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cifar")
    for count in (500, 5000):
        convert((noise(count, 32, 32, 3), np.arange(count) % 10), folder / str(count), shards=8)
    return folder


@pytest.mark.parametrize("mode", ["eager", "function", "v1"])
@pytest.mark.parametrize("load_in", [gandata.load, in_windows])
def test_no_example_data_enters_a_graph_event_file_or_checkpoint(
    cifar_shaped, path_kind, mode, tmp_path, load_in
):
    def load():
        steps = [augment.pad_crop(), augment.flip()]
        return load_in(cifar_shaped / count, batch_size=128, augment=steps, value_range=(-1, 1))

    sizes = []
    for count in ("500", "5000"):
        logs = tmp_path / count
        if mode == "v1":
            with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
                batch = tf.compat.v1.data.make_one_shot_iterator(load()).get_next()
                step = tf.compat.v1.train.get_or_create_global_step()
                session.run([step.initializer, batch])
                tf.compat.v1.summary.FileWriter(str(logs), graph).close()
                tf.compat.v1.train.Saver().save(session, f"{logs}/model")
            assert next(logs.glob("events*")).stat().st_size < 500_000
        else:
            if mode == "function":
                first = tf.function(lambda: next(iter(load()))).get_concrete_function()
                assert first()["image"].shape == (128, 32, 32, 3)
                graph = first.graph.as_graph_def()
            else:
                graph = tf.compat.v1.GraphDef.FromString(
                    tf.raw_ops.DatasetToGraphV2(
                        input_dataset=tf.data.experimental.to_variant(load())
                    ).numpy()
                )
            with (writer := tf.summary.create_file_writer(str(logs))).as_default():
                tf.summary.graph(graph)
            writer.close()
            assert folder_bytes(logs) < 500_000
        sizes.append(folder_bytes(logs))
    assert sizes[1] < 1.05 * sizes[0] < 10**6


@pytest.mark.parametrize("load_in", [gandata.load, in_windows])
def test_a_v1_graph_gives_the_same_batches(load_in, numbered, path_kind, small_windows):
    def load():
        steps = [augment.random_crop(6), augment.flip(), augment.latents(2)]
        return load_in(path, batch_size=4, size=7, augment=steps, value_range=(-1, 1), start_step=3)

    path = numbered(19, shards=5, encoding="png")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        batch = tf.compat.v1.data.make_one_shot_iterator(load()).get_next()
        batches = [session.run(batch) for _ in range(6)]
    np.testing.assert_equal(batches, take(load(), 6))


@pytest.mark.parametrize("shuffle", ["windows", "global"])
@pytest.mark.parametrize("fits", [True, False])
def test_only_a_split_that_fits_is_held_in_memory(numbered, out, monkeypatch, shuffle, fits):
    shutil.copytree(numbered(19, shards=5), out)
    monkeypatch.setattr("gandata._loader.examples.MEMORY_BYTES", 19 * (8 * 8 * 3 + 8) - (not fits))
    batches = iter(
        gandata.load(out, batch_size=19 if shuffle == "windows" else 1900, shuffle=shuffle)
    )
    next(batches)
    shutil.rmtree(out)
    with contextlib.nullcontext() if fits else pytest.raises(tf.errors.OpError, match="or removed"):
        take_more = [next(batches) for _ in range(60)]
        assert len(take_more) == 60


def cut_between_records(path):
    offset = int((path.parent / f"index/{path.name}.idx").read_text().split()[2])
    path.write_bytes(path.read_bytes()[:offset])


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "cut between records": cut_between_records,
    "corrupt": lambda path: flip_byte(path, 300),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_shard_is_named_before_or_during_training(numbered, out, path_kind, damage):
    shutil.copytree(numbered(13, shards=2), out)
    started = in_windows(out, batch_size=4)
    name = "train.tfrecord-00001-of-00002"
    DAMAGE[damage](out / name)
    with pytest.raises(tf.errors.OpError, match=name):
        take(started, 8)
    if damage != "corrupt":
        with pytest.raises(DatasetError, match=name):
            gandata.load(out, batch_size=4)


def test_a_damaged_index_is_named(numbered, out, small_windows):
    shutil.copytree(numbered(7, shards=1), out)
    index = out / "index/train.tfrecord-00000-of-00001.idx"
    index.write_text("".join(index.read_text().splitlines(True)[1:]))
    with pytest.raises(tf.errors.OpError, match=index.name):
        take(gandata.load_eval(out, "train", batch_size=7, host_index=3, host_count=7), 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"split": "val"}, "no split 'val'. .* has 'train'"),
        ({"host_index": 0, "host_count": 3, "batch_size": 128}, "among 3 hosts. Use 126 or 129"),
        ({"host_index": 0, "host_count": 8, "batch_size": 4}, "Use 8"),
        ({"host_index": 1}, "host_index"),
        ({"batch_size": 0}, "batch_size"),
        ({"start_step": -1}, "start_step"),
        ({"seed": None}, "seed"),
        ({"epochs": 1, "batch_size": 8}, "does not fill one batch"),
        ({"value_range": 1}, "value_range"),
        ({"augment": [augment.dequantize()]}, "needs value_range"),
        ({"augment": [augment.flip]}, r"flip\(\)"),
        ({"augment": ["flip"]}, "takes functions"),
        ({"augment": [tf.image.random_flip_left_right]}, r"\(batch, seed\)"),
        ({"augment": [lambda batch, seed: batch["image"]]}, "must return the batch"),
        ({"augment": [augment.latents(2)], "as_supervised": True}, "would drop z"),
        ({"augment": [augment.rotate90()], "size": (4, 6)}, "square"),
    ],
)
def test_bad_arguments(numbered, options, words):
    with pytest.raises(ValueError, match=words):
        gandata.load(numbered(7, shards=1), **{"batch_size": 2} | options)


def test_unlabelled_sets_and_missing_ones(out):
    with pytest.raises(DatasetError, match="no dataset at"):
        gandata.load(out, batch_size=1)
    with pytest.raises(ValueError, match="can't serve s3://"):
        gandata.load("s3://bucket/data", batch_size=1, shuffle="windows")
    convert(noise(2, 2, 2, 1), out)
    assert gandata.load(out, batch_size=1).element_spec.keys() == {"image"}
    for option in ("one_hot", "as_supervised"):
        with pytest.raises(ValueError, match=option):
            gandata.load(out, batch_size=1, **{option: True})


def test_a_folder_with_glob_characters_on_one_of_tensorflows_file_systems(
    numbered, path_kind, small_windows
):
    """ram:// takes the route that gs:// does."""
    path = numbered(7, shards=1)
    for file in filter(lambda p: p.is_file(), path.rglob("*")):
        tf.io.write_file(f"ram://photos [2020]/{file.relative_to(path)}", file.read_bytes())
    assert labels(in_windows("ram://photos [2020]", batch_size=7), 2) == expected_labels(path, 14)


def test_value_range_one_hot_and_as_supervised(out):
    convert((np.arange(256, dtype=np.uint8).reshape(2, 8, 16), [1, -1]), out)
    for low, high in ((-1, 1), (0, 1), (-0.3, 0.9)):
        [(images, hot)] = take(
            gandata.load_eval(
                out,
                "train",
                batch_size=2,
                value_range=(low, high),
                one_hot=True,
                as_supervised=True,
            ),
            1,
        )
        assert (images.min(), images.max()) == (np.float32(low), np.float32(high))
        np.testing.assert_allclose(np.sort(images.ravel()), np.linspace(low, high, 256), atol=1e-6)
        assert sorted(hot.tolist()) == [[0, 0], [0, 1]] and hot.dtype == np.float32


def test_mixed_sizes_load_through_size_or_a_leading_random_crop(tmp_path, out):
    sizes = ((90, 60), (41, 70), (24, 16))
    source = write(tmp_path / "in", {f"{w}.png": encoded(photo(w, h)) for w, h in sizes})
    convert(source, out)
    with pytest.raises(ValueError, match="differ in size.*size=.*random_crop"):
        gandata.load(out, batch_size=3, augment=[augment.flip(), augment.random_crop(8)])
    convert(source, tmp_path / "resized", size=(16, 24))
    [batch] = take(gandata.load_eval(out, "train", batch_size=3, size=(16, 24)), 1)
    expected = np.array([e["image"] for e in gandata.Reader(tmp_path / "resized")], int)
    assert np.abs(batch["image"] - expected).mean() < 0.6
    cropped = take(gandata.load(out, batch_size=3, augment=[augment.random_crop(8)]), 2)
    assert cropped[0]["image"].shape == (3, 8, 8, 3)
    assert len({image.tobytes() for b in cropped for image in b["image"]}) == 6


@pytest.mark.parametrize(
    ("total", "shards", "hosts"), [(2, 3, 3), (7, 1, 1), (13, 2, 3), (19, 5, 2)]
)
def test_padded_eval_gives_every_example_once_in_equal_full_batches(
    numbered, small_windows, total, shards, hosts
):
    path, seen = numbered(total, shards=shards), []
    for host in range(hosts):
        dataset = gandata.load_eval(
            path, "train", batch_size=2 * hosts, host_index=host, host_count=hosts, pad=True
        )
        assert dataset.element_spec["mask"] == tf.TensorSpec([2], tf.bool)
        batches = take(dataset, None)
        assert len(batches) == len(dataset) == -(-total // (2 * hosts))
        for batch in batches:
            assert not batch["image"][~batch["mask"]].any()
            seen += batch["label"][batch["mask"]].tolist()
    assert seen == [example["label"] for example in gandata.Reader(path)]


def test_eval_without_padding(numbered):
    path = numbered(19, shards=5)
    stored = [example["label"] for example in gandata.Reader(path)]
    whole = gandata.load_eval(path, "train", batch_size=8, limit=99)
    assert labels(whole) == labels(whole) == stored and len(whole) == 3
    with pytest.raises(ValueError, match="pad=True"):
        gandata.load_eval(path, "train", batch_size=8, host_index=0, host_count=2)
    halves = [
        gandata.load_eval(path, "train", batch_size=8, host_index=h, host_count=2, limit=10)
        for h in (0, 1)
    ]
    assert labels(halves[0]) + labels(halves[1]) == stored[:10]


def test_evals_limit_is_unbiased_and_survives_resharding(tmp_path):
    source, found = (noise(2000, 1, 1, 1), range(2000)), []
    for shards in (1, 7):
        convert(source, tmp_path / str(shards), shards=shards)
        found.append(
            labels(gandata.load_eval(tmp_path / str(shards), "train", batch_size=200, limit=200))
        )
    assert found[0] == found[1] and np.bincount(np.array(found[0]) // 500).min() > 30


def test_a_later_releases_fields_are_ignored(numbered, out):
    shutil.copytree(numbered(7, shards=1), out)
    manifest = json.loads((out / "gandata.json").read_text())
    manifest["new"] = manifest["label"]["new"] = manifest["splits"]["train"]["shards"][0]["new"] = 1
    (out / "gandata.json").write_text(json.dumps(manifest))
    assert sorted(labels(gandata.load(out, batch_size=7, epochs=1))) == list(range(7))
