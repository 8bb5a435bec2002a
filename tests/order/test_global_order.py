"""The promises of the global order: in Sampler, in load, and in PyTorch."""

import itertools
import json
import shutil
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

import gandata
from gandata import DatasetError, augment
from tests.support import reference_order
from tests.support.helpers import (
    ROOT,
    cli,
    contents,
    convert,
    flip_byte,
    needs,
    noise,
    photo,
    python,
)


@pytest.fixture(params=["memory", "disk"])
def path_kind(request, monkeypatch):
    monkeypatch.setattr(
        "gandata._loader.examples.fits_memory", lambda *_: request.param == "memory"
    )


def take(dataset, count):
    return list(itertools.islice(dataset.as_numpy_iterator(), count))


def stream(path, count, batch_size=1, **options):
    sampler = gandata.Sampler(gandata.Reader(path), batch_size=batch_size, **options)
    return list(itertools.islice(itertools.chain.from_iterable(sampler), count))


@pytest.fixture(scope="module")
def claimed(tmp_path_factory):
    """`claimed(n)`: only a manifest, which is all that a Sampler without classes reads."""

    def make(count):
        manifest = json.loads((ROOT / "tests/frozen/v1/unlabelled/gandata.json").read_text())
        manifest["splits"]["train"]["shards"][0]["count"] = count
        (folder := tmp_path_factory.mktemp("claimed")).joinpath("gandata.json").write_text(
            json.dumps(manifest)
        )
        return folder

    return make


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """Classes a, b and c of 30, 9 and 2 examples, and 3 without a class."""
    path = tmp_path_factory.mktemp("skewed") / "data"
    convert((noise(44, 4, 4, 1), ["a"] * 30 + ["b"] * 9 + ["c"] * 2 + [""] * 3), path, shards=3)
    return path


def test_every_epoch_is_a_permutation_for_any_hosts_batch_size_and_start(claimed):
    for total in range(1, 20):
        whole = stream(path := claimed(total), 12 * total, seed=total)
        assert (np.sort(np.reshape(whole, (12, total))) == np.arange(total)).all()
        assert whole == [
            x for _, x in reference_order.global_stream([total], [1], 12 * total, seed=total)
        ]
        for hosts, share in ((2, 3), (3, 1), (4, 3)):
            options = {
                "batch_size": hosts * share,
                "host_count": hosts,
                "seed": total,
                "epochs": 12,
            }
            samplers = [
                gandata.Sampler(
                    gandata.Reader(path), host_index=h, start_step=12 // (hosts * share), **options
                )
                for h in range(hosts)
            ]
            assert len(samplers[0]) == 12 * (total - 1) // (hosts * share)
            assert [
                i for step in zip(*samplers, strict=True) for part in step for i in part
            ] == whole[12:]


def test_the_order_is_frozen(claimed, skewed):
    assert stream(claimed(10), 20, seed=1) == [
        7,
        5,
        3,
        2,
        9,
        6,
        8,
        4,
        1,
        0,
        7,
        5,
        6,
        1,
        9,
        0,
        3,
        2,
        8,
        4,
    ]
    assert stream(claimed(10**9), 3, batch_size=1024, start_step=10**9) == [
        714784487,
        886577837,
        676049180,
    ]
    assert stream(skewed, 12, classes={"a": 1, "b": 2, "c": 0.5}) == [
        15,
        32,
        42,
        19,
        40,
        14,
        38,
        16,
        20,
        23,
        13,
        3,
    ]


def test_it_is_statistically_a_true_shuffle(claimed):
    small = Counter(map(tuple, np.reshape(stream(claimed(4), 96_000, 96), (-1, 4))))
    assert (
        len(small) == 24 and sum((n - 1000) ** 2 / 1000 for n in small.values()) < 50
    )  # chi-squared, 23 degrees
    total, size = 20_000, 100
    first, second = np.reshape(stream(claimed(total), 2 * total, size), (2, total))
    batch_of = np.argsort(second) // size
    met_again = sum(
        (n * (n - 1) // 2).sum() for n in map(np.bincount, batch_of[first].reshape(-1, size))
    )
    assert met_again == pytest.approx(total * (size - 1) / 2 * (size - 1) / (total - 1), rel=0.05)
    assert (
        abs(np.corrcoef(first, second)[0, 1]) < 0.03 > abs(np.corrcoef(first[1:], first[:-1])[0, 1])
    )


def test_the_weighted_order_follows_its_specification(skewed):
    labels = np.array([example["label"] for example in gandata.Reader(skewed)])
    members = [np.flatnonzero(labels == n) for n in range(3)]
    right = reference_order.global_stream([30, 9, 2], [1 / 3.5, 2 / 3.5, 0.5 / 3.5], 300)
    options = {"classes": {"a": 1, "b": 2, "c": 0.5}}
    assert stream(skewed, 300, **options) == [members[group][x] for group, x in right]
    assert stream(skewed, 90, 7, start_step=30, **options) == stream(skewed, 300, **options)[210:]


@pytest.mark.parametrize("start_step", [0, 10**9])
def test_weights_hold_and_no_class_repeats_early_with_a_thousand_classes(out, start_step):
    labels = np.concatenate([np.arange(1000), np.arange(3000) % 37])
    convert((noise(4000, 1, 1, 1), labels), out)
    stored = np.array([example["label"] for example in gandata.Reader(out)])
    drawn = np.array(stream(out, 20_000, 100, balance=True, start_step=start_step))
    for start in range(0, 17_000, 777):
        assert (
            np.abs(np.bincount(stored[drawn[start : start + 3000]], minlength=1000) - 3).max() <= 2
        )
    weights = {str(n): 999 if n == 0 else 1 for n in range(1000)}
    drawn = np.array(stream(out, 20_000, 100, classes=weights, start_step=start_step))
    counts = np.convolve(stored[drawn] == 0, np.ones(3000, int), "valid")
    assert np.abs(counts - 1500).max() <= 30  # within 2%, counted so that no rounding decides it
    own, size = drawn[stored[drawn] == 0], (stored == 0).sum()
    if not start_step:
        assert all(
            len(set(epoch)) == size for epoch in own[: len(own) // size * size].reshape(-1, size)
        )


STEPS = [
    augment.random_crop(6),
    augment.pad_crop(2),
    augment.flip(),
    augment.rotate90(),
    augment.dequantize(),
    augment.latents(3),
]


def test_load_gives_the_samplers_examples_and_the_same_draws_for_any_hosts_and_batch_size(
    numbered, path_kind
):
    path = numbered(19, shards=5)
    options = {"shuffle": "global", "seed": 4, "augment": STEPS, "value_range": (0, 1), "epochs": 2}

    def joined(hosts, **more):
        each = [
            take(gandata.load(path, host_index=h, host_count=hosts, **options, **more), None)
            for h in range(hosts)
        ]
        batches = [batch for step in zip(*each, strict=True) for batch in step]
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    whole, reader = joined(1, batch_size=12), gandata.Reader(path)
    assert whole["label"].tolist() == [reader[i]["label"] for i in stream(path, 36, seed=4)]
    assert len({z.tobytes() for z in whole["z"]}) == 36
    np.testing.assert_equal(
        joined(2, batch_size=6, start_step=2), {k: v[12:] for k, v in whole.items()}
    )


def test_the_draws_have_their_distributions(numbered):
    steps = [augment.flip(), augment.latents(50)]
    [batch] = take(
        gandata.load(numbered(1, shards=1), batch_size=2000, shuffle="global", augment=steps), 1
    )
    assert (batch["z"].mean(), batch["z"].std()) == pytest.approx((0, 1), abs=0.01)
    assert np.abs(np.corrcoef(batch["z"].T) - np.eye(50)).max() < 0.11
    assert 900 < (batch["image"] == batch["image"][0]).all((1, 2, 3)).sum() < 1100


def test_classes_keep_their_ids_and_other_records_are_not_read(skewed, out, path_kind):
    shutil.copytree(skewed, out)
    for shard in out.glob("train*"):
        index = np.loadtxt(out / f"index/{shard.name}.idx", int)
        for (offset, _), label in zip(
            index, np.fromfile(out / f"index/{shard.name}.labels", "<i4")[19:-1], strict=True
        ):
            if label < 1:
                flip_byte(shard, offset + 20)
    dataset = gandata.load(out, batch_size=11, classes=["c", "b"], epochs=2)
    assert [Counter(batch["label"]) for batch in take(dataset, None)] == [{1: 9, 2: 2}] * 2
    [batch] = take(gandata.load_eval(out, "train", batch_size=4, classes=["c"], pad=True), None)
    assert batch["label"][batch["mask"]].tolist() == [2, 2]
    with pytest.raises(tf.errors.OpError, match=r"train.tfrecord-0000\d-of-00003.*CRC"):
        take(gandata.load(out, batch_size=11, balance=True), 1)


@pytest.mark.parametrize("damage", ["missing", "stale"])
def test_a_dataset_without_sound_label_files_is_scanned_once(skewed, out, damage):
    shutil.copytree(skewed, out)
    first, second, _ = sorted(out.glob("index/*.labels"))
    first.unlink() if damage == "missing" else shutil.copy(second, first)
    with pytest.warns(gandata.DataWarning, match="no label file for 1 shard, so their") as said:
        assert stream(out, 50, balance=True) == stream(skewed, 50, balance=True)
    assert len(said) == 1
    cli("verify", out, status=int(damage == "stale"))
    convert((noise(44, 4, 4, 1), ["a"] * 30 + ["b"] * 9 + ["c"] * 2 + [""] * 3), out, shards=3)
    assert (contents(out) == contents(skewed)) == (damage == "stale")


@pytest.fixture
def two(tmp_path):
    convert((np.full((6, 4, 4, 1), 10, np.uint8), ["dog", "fox"] * 3), tmp_path / "a")
    convert(
        (np.full((9, 4, 4, 1), 20, np.uint8), ["cat", "dog", ""] * 3),
        tmp_path / "b",
        encoding="png",
    )
    return tmp_path / "a", tmp_path / "b"


def test_several_datasets_unite_their_classes_and_follow_their_weights(two, path_kind):
    a, b = two
    info = gandata.info([a, b])
    assert (info.classes, info.splits, info.shape) == (
        ("dog", "fox", "cat"),
        {"train": 15},
        (4, 4, 1),
    )
    right = {(10, 0): 3, (10, 1): 3, (20, 2): 3, (20, 0): 3, (20, -1): 3}

    def seen(dataset):
        [batch] = take(dataset, 1)
        return Counter(
            zip(batch["image"][:, 0, 0, 0].tolist(), batch["label"].tolist(), strict=True)
        )

    assert Counter((int(e["image"].max()), e["label"]) for e in gandata.Reader([a, b])) == right
    assert (
        seen(gandata.load([a, b], batch_size=15))
        == seen(gandata.load_eval([a, b], "train", batch_size=15))
        == right
    )
    assert (
        sum(
            n
            for (shade, _), n in seen(
                gandata.load_eval([a, b], "train", batch_size=9, limit=5)
            ).items()
            if shade == 10
        )
        == 2
    )
    found = seen(gandata.load({a: 3, b: 1}, batch_size=800, balance=True))
    assert found == pytest.approx({(10, 0): 300, (10, 1): 300, (20, 2): 100, (20, 0): 100}, abs=3)
    from_a = [i for i in stream({a: 3, b: 1}, 80) if i < 6]
    assert abs(len(from_a) - 60) <= 1 and all(
        len(set(from_a[n : n + 6])) == 6 for n in range(0, 54, 6)
    )


def test_what_cannot_be_mixed_or_selected_is_refused_by_name(two, tmp_path, skewed):
    a, b = two
    others = {
        "grey": noise(2, 4, 4, 1),
        "rgb": (noise(2, 4, 4, 3), [0, 1]),
        "large": (noise(2, 8, 8, 1), [0, 1]),
    }
    for name, source in others.items():
        convert(source, tmp_path / name)
    for path, options, words in [
        ([a, tmp_path / "grey"], {}, r"a and .*grey can't be mixed: label is .*\(missing\)"),
        ([a, tmp_path / "rgb"], {}, "image is .*1 channel.*3 channels"),
        ([a, tmp_path / "large"], {}, r"a \(4x4\) and .*large \(8x8\) differ in size"),
        ([a, a], {}, "each dataset once"),
        ({a: 1, b: -1}, {}, f"weight of {b} must be a number above 0"),
        (a, {"classes": ["dgo"]}, "no class named 'dgo'. It has 'dog', 'fox'"),
        (a, {"classes": {"dog": float("nan")}}, "weight of dog"),
        (a, {"classes": []}, "Nothing is selected"),
        ({a: 1, b: 1}, {"classes": ["fox"]}, f"Nothing is selected .* of {b}"),
        (a, {"balance": True, "shuffle": "windows"}, "can't serve balance"),
        (a, {"shuffle": True}, "'windows' or 'global'"),
        (tmp_path / "grey", {"balance": True}, "need class labels"),
    ]:
        with pytest.raises(ValueError, match=words):
            gandata.load(path, batch_size=2, **options)
    assert take(gandata.load([a, tmp_path / "large"], batch_size=8, size=4), 1)[0][
        "image"
    ].shape == (8, 4, 4, 1)


def test_no_example_and_no_list_of_them_enters_a_graph(tmp_path, path_kind):
    sizes = []
    for count in (100, 20_000):
        convert((noise(count, 4, 4, 1), np.arange(count) % 10), tmp_path / str(count), shards=2)
        with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
            dataset = gandata.load(
                tmp_path / str(count), batch_size=8, balance=True, augment=[augment.flip()]
            )
            batch = session.run(tf.compat.v1.data.make_one_shot_iterator(dataset).get_next())
            assert batch["image"].shape == (8, 4, 4, 1)
            sizes.append(graph.as_graph_def().ByteSize())
    assert sizes[1] < 1.05 * sizes[0] < 200_000


@pytest.mark.parametrize("shuffle", ["windows", "global"])
@pytest.mark.parametrize("shards", [2, 3])
def test_a_dataset_that_is_overwritten_under_a_loader_raises(out, monkeypatch, shuffle, shards):
    monkeypatch.setattr("gandata._loader.examples.fits_memory", lambda *_: False)
    images = noise(20, 64, 64, 3)
    convert((images, ["cat", "dog"] * 10), out, shards=2)
    batches, reader = iter(gandata.load(out, batch_size=20, shuffle=shuffle)), gandata.Reader(out)
    first, _ = next(batches), reader[0]
    convert((images, ["dog", "cat"] * 10), out, shards=shards, overwrite=True)
    with pytest.raises(tf.errors.OpError, match="was overwritten"):
        for batch in itertools.islice(batches, 500):
            assert tf.tensordot(
                batch["label"], tf.cast(batch["image"][:, 0, 0, 0], tf.int64), 1
            ) == tf.tensordot(first["label"], tf.cast(first["image"][:, 0, 0, 0], tf.int64), 1)
    with pytest.raises(DatasetError, match="was overwritten"):
        reader[0]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    path = tmp_path_factory.mktemp("photos") / "data"
    convert(
        (np.stack([photo(96, 64, n) for n in range(24)]), np.arange(24) // 7), path, encoding="jpeg"
    )
    return path


def test_the_process_exits_cleanly_with_live_iterators(photos):
    script = """
import sys, gandata, tensorflow as tf
options = dict(batch_size=256, shuffle="global", augment=[gandata.augment.random_crop(128)])
spread = gandata.distribute(tf.distribute.MirroredStrategy(), sys.argv[1], **options)
iterators = iter(gandata.load(sys.argv[1], **options)), iter(spread)
print(len(list(map(next, iterators))))
"""
    result = python("-c", script, photos)
    assert result.stdout == "2\n" and "Traceback" not in result.stderr


PYTORCH = """
import operator, sys, numpy as np, torch, gandata
if __name__ == "__main__":
    reader = gandata.Reader(sys.argv[1], size=40, transform=operator.itemgetter("image", "label"))
    for start in ("fork", "spawn"):
        sampler = gandata.Sampler(
            reader, batch_size=8, host_index=1, host_count=2, start_step=2, epochs=2, balance=True
        )
        loader = torch.utils.data.DataLoader(
            reader, batch_sampler=sampler, num_workers=2, multiprocessing_context=start
        )
        assert len(loader) == 4
        np.savez(f"{sys.argv[2]}/{start}", *map(torch.cat, zip(*loader)))
    assert "tensorflow" not in sys.modules
"""


@needs("torch")
def test_pytorch_gets_the_same_examples(photos, tmp_path):
    (tmp_path / "train.py").write_text(PYTORCH)
    python(tmp_path / "train.py", photos, tmp_path)
    options = {"batch_size": 8, "host_index": 1, "host_count": 2, "start_step": 2, "epochs": 2}
    batches = take(gandata.load(photos, size=40, balance=True, as_supervised=True, **options), None)
    right = list(map(np.concatenate, zip(*batches, strict=True)))
    for start in ("fork", "spawn"):
        np.testing.assert_equal(list(np.load(tmp_path / f"{start}.npz").values()), right)
