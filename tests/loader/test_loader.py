"""Loader and EvalLoader: the batches of load and load_eval, in NumPy and without TensorFlow."""

import itertools
import os
import pickle
import random
import shutil
import signal
import statistics
import subprocess
import threading
import tracemalloc

import numpy as np
import pytest

import gandata
from gandata import DatasetError, augment
from gandata._loader.draws import ExampleDraws
from gandata._loader.ranks import usual_threads
from tests.support import every_kind, servers
from tests.support.batches import assert_same_batches, labels, take, unchanged
from tests.support.helpers import convert, encoded, flip_byte, needs, noise, photo, python, write


def own_threads():
    return [thread for thread in threading.enumerate() if thread.name == "gandata"]


STEPS = [
    augment.flip(),
    augment.pad_crop(2, mask_fill=255),
    augment.rotate90(),
    augment.color_jitter(),
    augment.dequantize(),
    augment.latents(3, "uniform"),
    augment.latents(9),
    augment.crop(8),
    augment.random_crop(8, aspect=(0.7, 1.4)),
    augment.random_crop(10, filter="area"),
    unchanged,
]


@pytest.mark.parametrize("case", range(len(STEPS)))
def test_random_arguments_give_the_batches_of_the_global_order(mixed, monkeypatch, case):
    choose, (a, b) = random.Random(case), mixed
    steps = [STEPS[case % len(STEPS)], *choose.sample(STEPS, choose.randrange(3))]
    choose.shuffle(steps)
    path, hosts = choose.choice([a, [a, b], {a: 1, b: 2}]), choose.choice([1, 2])
    scale = (-1, 1) if STEPS[4] in steps else choose.choice([None, (-1, 1), (0.1, 0.7)])
    options = {
        "batch_size": 6,
        "seed": case,
        "host_index": hosts - 1,
        "host_count": hosts,
        "start_step": choose.choice([0, 7, 10**9]),
        "size": choose.choice([None, 12]),
        "augment": steps,
        "unmoved": ["latent"],
        "value_range": scale,
        "one_hot": choose.random() < 0.5,
        "fields": choose.choice([None, None, ["low", "key", "said", "label"]]),
        "channels_first": choose.random() < 0.5,
        "select": choose.choice([None, np.arange(11 if path == a else 17) % 4 > 0]),
    } | choose.choice(
        [{}, {"balance": True}, {"classes": ["b", "c"]}, {"classes": {"b": 3, "c": 1}}]
    )
    theirs = gandata.load(path, **options)
    ours = take(gandata.Loader(path, threads=1, **options), 4)
    assert_same_batches(ours, theirs)
    # Large pictures take another way through NumPy, and are not held in memory.
    monkeypatch.setattr("gandata._loader.output._SMALL", 0)
    monkeypatch.setattr("gandata._loader.examples.MEMORY_BYTES", 0)
    np.testing.assert_equal(take(gandata.Loader(path, threads=3, **options), 4), ours)


def test_large_pictures_get_the_same_steps_in_load_with_or_without_a_users_step(out):
    convert(np.stack([photo(96, 96, n) for n in range(5)]), out, encoding="jpeg")
    options = {"batch_size": 4, "value_range": (-1, 1), "channels_first": True}
    ours = take(gandata.Loader(out, augment=[*STEPS[:5], STEPS[6]], **options), 2)
    for last in ([], [unchanged]):
        steps = [*STEPS[:5], STEPS[6], *last]
        assert_same_batches(ours, gandata.load(out, shuffle="global", augment=steps, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"pad": True, "host_index": 1, "host_count": 2, "one_hot": True, "value_range": (-1, 1)},
        {"limit": 7, "fields": ["key", "said", "ids"], "channels_first": True},
    ],
)
def test_evaluation_gives_the_batches_of_load_eval(mixed, options):
    ours = gandata.EvalLoader(mixed[0], "train", batch_size=4, **options)
    theirs = gandata.load_eval(mixed[0], "train", batch_size=4, **options)  # pure TensorFlow
    assert len(ours) == len(theirs)
    assert_same_batches(list(ours), theirs)
    assert all(text[-2:] in ("", ".0") for batch in ours for text in batch["said"])


def test_training_draws_each_of_an_examples_texts_in_every_order(mixed):
    right = {text for example in gandata.Reader(mixed[0]) for text in example["said"]}
    options = {"batch_size": 440, "fields": ["said"]}
    assert set(take(gandata.Loader(mixed[0], **options), 1)[0]["said"]) == right
    assert set(next(iter(gandata.load(mixed[0], **options)))["said"].numpy().astype(str)) == right


def test_pictures_stay_aligned_and_a_masks_border_gets_its_fill(with_fields):
    steps = [augment.crop((8, 8)), augment.rotate90(), augment.pad_crop(2, 7), augment.flip()]
    for batch in take(
        gandata.Loader(with_fields(mixed=True), batch_size=5, augment=steps, unmoved=["latent"]), 6
    ):
        image, is_border = batch["image"], batch["image"][..., :1] == 0
        np.testing.assert_array_equal(every_kind.enlarged(batch["low"], 2), image)
        ids = np.where(is_border, 7, image[..., :1].astype(int) * 200)
        np.testing.assert_array_equal(batch["segmentation"], ids)
    assert is_border.any()


@pytest.mark.parametrize(
    "options", [{"subsampling": 2}, {"progressive": True}, {"restart_marker_rows": 1}]
)
def test_a_jpeg_that_is_decoded_only_down_to_its_crop_has_the_same_pixels(tmp_path, out, options):
    convert(write(tmp_path / "in", {"a.jpg": encoded(photo(40, 203), "JPEG", **options)}), out)
    convert(gandata.Reader(out)[0]["image"][None], tmp_path / "raw")
    crops = {"batch_size": 300, "augment": augment.crop(23)}
    np.testing.assert_equal(*(take(gandata.Loader(p, **crops), 1) for p in (out, tmp_path / "raw")))


def test_normal_draws_are_the_quantiles_of_the_uniform_ones():
    draws = ExampleDraws.from_seed([1, 2], 40)
    right = list(map(statistics.NormalDist().inv_cdf, draws.uniform([40, 500]).ravel().tolist()))
    np.testing.assert_allclose(draws.normal([40, 500]).ravel(), right, atol=1e-6)


def test_a_pass_continues_the_stream_and_a_state_resumes_it(numbered):
    path, options = numbered(19, shards=5), {"batch_size": 4, "augment": STEPS[:2]}
    loader = gandata.Loader(path, **options)
    passes = [list(loader) for _ in range(3)]
    assert (len(loader), list(map(len, passes)), loader.step) == (4, [4, 4, 4], 12)
    whole = list(itertools.chain(*passes))
    assert sorted(np.ravel(labels(whole))[:19]) == list(range(19))
    loader = gandata.Loader(path, **options)
    take(loader, 6)
    resumed = gandata.Loader(path, **options)
    resumed.load_state_dict(loader.state_dict())
    for again in (resumed, pickle.loads(pickle.dumps(loader))):
        np.testing.assert_equal(list(again), whole[6:8])
    batches = iter(loader)
    next(batches), loader.load_state_dict(loader.state_dict() | {"step": 5})
    np.testing.assert_equal(list(batches), whole[5:8])
    for other in ({"seed": 1}, {"batch_size": 2}):
        with pytest.raises(ValueError, match=f"saved with {next(iter(other))}="):
            gandata.Loader(path, **options | other).load_state_dict(loader.state_dict())
    for other, more in ((numbered(19, shards=2), {}), (path, {"balance": True})):
        with pytest.warns(gandata.DataWarning, match="another dataset"):
            gandata.Loader(other, **options, **more).load_state_dict(loader.state_dict())


def test_hosts_are_found_when_iteration_starts(numbered, monkeypatch):
    path = numbered(19, shards=5)
    whole, late = labels(gandata.Loader(path, batch_size=4)), gandata.Loader(path, batch_size=4)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="which host this is"):
        list(late)
    monkeypatch.setenv("RANK", "1")
    assert labels(late) == [batch[2:] for batch in whole]
    with pytest.raises(ValueError, match="19 examples do not divide.*pad=True"):
        list(gandata.EvalLoader(path, "train", batch_size=4))
    with pytest.raises(ValueError, match="both host_index and host_count"):
        gandata.Loader(path, batch_size=4, host_count=2)
    reader = gandata.Reader(path)
    assert labels(gandata.load(path, batch_size=4, epochs=1).as_numpy_iterator()) == labels(
        gandata.Loader(path, batch_size=4)
    )
    assert [reader[n]["label"] for n in next(iter(gandata.Sampler(reader, batch_size=4)))] == whole[
        0
    ][2:]


def test_a_sampler_goes_on_with_each_pass_or_with_set_epoch(numbered):
    reader = gandata.Reader(numbered(19, shards=5))
    whole = list(gandata.Sampler(reader, batch_size=4, epochs=3))
    sampler = gandata.Sampler(reader, batch_size=4, epochs=1)
    assert next(iter(sampler)) == whole[0]
    assert [*sampler, *sampler, *sampler] == whole[:12]
    sampler.set_epoch(0)
    sampler.sampler.set_epoch(2)
    assert (list(sampler), sampler.batch_size) == (whole[8:12], 4)
    fresh = gandata.Sampler(reader, batch_size=4, epochs=1)
    fresh.set_epoch(1)
    assert list(fresh) == whole[4:8]
    for start, ahead in ((0, 0), (1, 2)):  # as Lightning resumes, without and with workers
        resumed = gandata.Sampler(reader, batch_size=4, epochs=1, start_step=start)
        taken = list(itertools.islice(lists := iter(resumed), ahead))
        resumed.sampler.set_epoch(3)
        assert [*taken, *lists] == whole[start:4]
        resumed.sampler.set_epoch(4)
        assert list(resumed) == whole[4:8]


@pytest.mark.parametrize(
    ("own", "launchers", "ranks", "threads"),
    [(16, 16, 4, 4), (4, 16, 4, 4), (2, 2, 8, 1), (6, 6, 1, 6)],
)
def test_threads_are_a_share_of_the_cores(monkeypatch, own, launchers, ranks, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(launchers if pid else own))
    monkeypatch.setattr("gandata._loader.ranks.usable_cores", lambda: own)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    assert usual_threads(64) == threads


def test_select_column_and_index(mixed):
    reader = gandata.Reader(list(mixed))
    for name in ("key", "label", "said", "latent", "weight", "topics", "style"):
        np.testing.assert_equal(list(reader.column(name)), [example[name] for example in reader])
    one = gandata.Reader(mixed[0])
    assert list(map(one.index, one.column("key"))) == list(range(11))
    with pytest.raises(ValueError, match="no key 'train/11'"):
        one.index("train/11")
    with pytest.raises(ValueError, match="is a picture"):
        one.column("low")
    heavy = np.flatnonzero(is_heavy := reader.column("weight") > 2)
    for select in (is_heavy, is_heavy.tolist(), heavy[::-1].tolist()):
        [step] = gandata.Sampler(reader, batch_size=len(heavy), epochs=1, select=select)
        assert sorted(step) == heavy.tolist()
    [batch] = gandata.EvalLoader(list(mixed), "train", batch_size=99, select=heavy, classes=["b"])
    assert sorted(4 * batch["weight"]) == [10, 21, 24]
    wrong = {"has 3 booleans": [True] * 3, "index 17": [17], "repeats": [0, 1, 1], "float": [0.5]}
    for words, select in (wrong | {"Nothing is selected": []}).items():
        with pytest.raises(ValueError, match=words):
            gandata.Loader(list(mixed), batch_size=2, select=select)


def test_a_users_step_gets_arrays_a_seed_and_one_thread(mixed):
    seen = set()

    def noisy(batch, seed):
        seen.add((threading.get_ident(), batch["image"].dtype.name, type(batch["caption"])))
        batch = augment.flip()(batch, seed)
        np.testing.assert_array_equal(batch["ids"], batch["image"][..., :1] // 40)
        return batch | {"u": np.random.default_rng(seed).random(2), "caption": ["x"]}

    batches = list(
        gandata.Loader(mixed[0], batch_size=2, augment=noisy, unmoved=["latent"], threads=4)
    )
    assert [kinds for _, *kinds in seen] == [["float32", list]]
    assert len({batch["u"][0] for batch in batches}) == 5 and batches[0]["image"].dtype == np.uint8
    np.testing.assert_equal(
        list(
            gandata.Loader(mixed[0], batch_size=2, augment=noisy, unmoved=["latent"], start_step=3)
        ),
        batches[3:],
    )


def test_a_users_step_that_spoils_the_batch_is_named(mixed):
    def twice(batch, seed):
        return {name: np.concatenate([values] * 2) for name, values in batch.items()}

    def grey(batch, seed):
        return batch | {"image": batch["image"].mean(3)}

    for steps, words in (
        ([twice, STEPS[6]], "latents follows a step that changed"),
        ([grey], "grey must"),
    ):
        with pytest.raises(ValueError, match=words):
            take(gandata.Loader(mixed[0], batch_size=2, augment=steps), 1)


def test_errors_reach_the_trainer_and_no_thread_is_left(numbered, out):
    def failing(batch, seed):
        raise KeyError("mine") from OSError("cause")

    loader = gandata.Loader(numbered(19, shards=5), batch_size=2, augment=failing)
    with pytest.raises(KeyError, match="mine") as raised:
        next(iter(loader))
    assert isinstance(raised.value.__cause__, OSError) and loader.step == 0 and not own_threads()
    for _ in gandata.Loader(numbered(19, shards=5), batch_size=2):
        assert own_threads()
        break
    assert not own_threads()
    shutil.copytree(numbered(19, shards=5), out)
    flip_byte(out / "train.tfrecord-00003-of-00005", 50)
    with pytest.raises(DatasetError, match="00003-of-00005.*CRC"):
        list(gandata.EvalLoader(out, "train", batch_size=2))


def test_memory_is_flat_and_no_batch_is_overwritten(out):
    convert((noise(60, 96, 96, 3), range(60)), out)
    loader, images = gandata.Loader(out, batch_size=10, threads=2), noise(60, 96, 96, 3)
    for batch in take(loader, 30):
        np.testing.assert_array_equal(batch["image"], images[batch["label"]])
    tracemalloc.start()
    for _ in itertools.chain(*[loader] * 20):
        pass
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * images[:10].nbytes


LIVE = """
import sys, time, gandata
from gandata import augment
def slow(batch, seed):
    time.sleep(0.05)
    return augment.flip()(batch, seed)
batches = iter(gandata.Loader(sys.argv[1], batch_size=2, augment=[augment.random_crop(4), slow]))
next(batches), next(iter(gandata.EvalLoader(sys.argv[1], "train", batch_size=2)))
print(sorted({"tensorflow", "apache_beam", "torch"} & set(sys.modules)), flush=True)
while sys.argv[2:]:
    list(gandata.Loader(sys.argv[1], batch_size=1, augment=slow))
"""


def test_a_process_imports_no_tensorflow_and_ends_with_a_live_iterator_or_on_ctrl_c(numbered):
    result = python("-c", LIVE, numbered(19, shards=5))
    assert (result.stdout, result.stderr) == ("[]\n", "")
    with servers.running(
        "-c", LIVE, numbered(19, shards=5), "on", stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT


@needs("torch")
def test_tensors_devices_and_a_dataloader(mixed):
    import torch

    options = {"batch_size": 4, "channels_first": True, "value_range": (0, 1)}
    [arrays], [tensors] = (
        take(gandata.Loader(mixed[0], tensors=k, **options), 1) for k in ("numpy", "torch")
    )
    assert tensors["latent"].dtype == torch.bfloat16 and tensors["image"].is_contiguous()
    for name, values in arrays.items():
        assert (tensors[name] if type(values) is list else tensors[name].tolist()) == np.asarray(
            values
        ).tolist()
    loader = gandata.Loader(mixed[0], tensors="torch", device="meta", **options)
    assert take(pickle.loads(pickle.dumps(loader)), 1)[0]["label"].is_meta
    with pytest.raises(TypeError, match="Iterate it directly"):
        next(iter(torch.utils.data.DataLoader(loader, batch_size=None)))
    with pytest.raises(ValueError, match="for TensorFlow's tensors"):
        augment.diff_augment(tensors["image"], [0, 1])
