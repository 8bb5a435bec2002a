"""Real trainers: distribution strategies, Keras, and the examples."""

import json
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner

import gandata
from examples import cifar_resnet, mnist_gan, pix2pix, stream
from tests.support import servers
from tests.support.forks import forked
from tests.support.helpers import ROOT, SAMPLE, convert, noise

TRAINER = ROOT / "tests/support/trainer.py"


def host_batches(path, **options):
    return [
        b["label"].numpy().tolist()
        for b in gandata.load(path, batch_size=6, epochs=6, seed=2, **options)
    ]


def test_mirrored_strategy_splits_each_batch_among_its_replicas(numbered):
    path = numbered(13, shards=2)
    steps = json.loads(forked(TRAINER, path)[0])
    assert steps == [[[batch[:3], batch[3:]], sum(batch)] for batch in host_batches(path)]


def two_workers(*arguments):
    cluster = {"worker": [f"127.0.0.1:{servers.free_port()}" for _ in range(2)]}
    configs = [
        json.dumps({"cluster": cluster, "task": {"type": "worker", "index": n}}) for n in range(2)
    ]
    environments = [{"TF_CONFIG": config} for config in configs]
    return list(map(json.loads, forked(TRAINER, *arguments, environments=environments)))


def test_two_workers_in_the_global_order_are_resumed_as_one(numbered):
    path, steps = numbered(13, shards=2), [gandata.augment.pad_crop(2), gandata.augment.latents(2)]
    batches = [part for step in zip(*two_workers(path, "global"), strict=True) for part in step]
    options = {"shuffle": "global", "augment": steps}
    batches.append(next(iter(gandata.load(path, batch_size=9, start_step=2, **options))))
    for name, values in next(iter(gandata.load(path, batch_size=27, **options))).items():
        np.testing.assert_array_equal(np.concatenate([batch[name] for batch in batches]), values)


def test_the_recipe_for_backup_and_restore_goes_on_with_the_stream(numbered, tmp_path):
    recipe = {}
    exec(
        re.search(r"import json\n.*?else 0\n", (ROOT / "docs/loading.md").read_text(), re.DOTALL)[
            0
        ],
        recipe,
    )

    def train(backup, last_epoch=3):
        def stop(epoch, _):
            if epoch == last_epoch:
                raise InterruptedError

        keras.utils.set_random_seed(0)
        model = keras.Sequential(
            [keras.Input([8, 8, 3]), keras.layers.Flatten(), keras.layers.Dense(1)]
        )
        model.compile(keras.optimizers.SGD(1e-3), "mse")
        options = {"start_step": 2 * recipe["finished_epochs"](backup), "value_range": (0, 1)}
        batches = gandata.load(numbered(19, shards=5), batch_size=4, as_supervised=True, **options)
        callbacks = [keras.callbacks.BackupAndRestore(backup), keras.callbacks.LambdaCallback(stop)]
        model.fit(
            batches, steps_per_epoch=2, epochs=3, shuffle=False, callbacks=callbacks, verbose=0
        )
        return model.get_weights()

    with pytest.raises(InterruptedError):
        train(tmp_path / "twice", last_epoch=2)
    np.testing.assert_equal(train(tmp_path / "twice"), train(tmp_path / "once"))


def test_two_workers_get_their_own_shares_and_no_second_sharding(numbered):
    results = two_workers(path := numbered(13, shards=2))
    shares = [host_batches(path, host_index=n, host_count=2) for n in range(2)]
    sums = np.sum(shares, (0, 2))
    assert results == [
        [[[batch], total] for batch, total in zip(share, sums, strict=True)] for share in shares
    ]
    assert np.bincount(np.ravel(shares)).tolist() == [6] * 13


def test_keras_sees_new_data_each_epoch_and_weighs_eval_by_the_mask(numbered):
    path, seen = numbered(19, shards=5), []

    class Recording(keras.Sequential):
        def train_step(self, data):
            seen.append(data[1].numpy().tolist())
            return super().train_step(data)

    model = Recording([keras.layers.Flatten(), keras.layers.Dense(19, "softmax")])
    metric = keras.metrics.SparseCategoricalCrossentropy()
    model.compile(
        "sgd", "sparse_categorical_crossentropy", weighted_metrics=[metric], run_eagerly=True
    )
    options = {"batch_size": 4, "value_range": (0, 1), "as_supervised": True}
    train = gandata.load(path, **options)
    model.fit(train, epochs=3, steps_per_epoch=2, verbose=0, shuffle=False)
    assert seen == [labels.numpy().tolist() for _, labels in train.take(6)]
    scores = [
        model.evaluate(gandata.load_eval(path, "train", pad=pad, **options), verbose=0)[1]
        for pad in (False, True)
    ]
    assert scores[0] == pytest.approx(scores[1])


@pytest.fixture(scope="module")
def fashion(tmp_path_factory):
    convert(SAMPLE, path := tmp_path_factory.mktemp("fashion"))
    return path


def invoke(command, *arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False).stdout


QUICK = ("--batch-size", 8, "--samples", 64, "--speed-steps")


def test_the_gan_resumes_to_the_same_weights(fashion, tmp_path):
    invoke(mnist_gan.main, fashion, tmp_path / "once", "--eager", "--steps", 3, *QUICK, 0)
    for steps in (1, 3):
        invoke(mnist_gan.main, fashion, tmp_path / "twice", "--eager", "--steps", steps, *QUICK, 0)
    once, twice = (tf.train.load_checkpoint(str(tmp_path / name)) for name in ("once", "twice"))
    weights = [name for name, shape in once.get_variable_to_shape_map().items() if shape]
    assert len(weights) == 36
    for name in weights:
        np.testing.assert_allclose(once.get_tensor(name), twice.get_tensor(name), atol=1e-6)
    events = tf.compat.v1.train.summary_iterator(str(next((tmp_path / "once").glob("events*"))))
    assert {"samples", "mmd", "generator_loss"} <= {
        v.tag for event in events for v in event.summary.value
    }


def test_the_gan_in_graph_mode_on_two_replicas_reports_its_speed(fashion, tmp_path):
    options = ("--replicas", 2, "--steps", 2, *QUICK, 1)
    [printed] = forked(mnist_gan.__file__, fashion, tmp_path, *options)
    assert "step 2: generator_loss" in printed
    assert re.findall(r"batch (\d+): [\d,]+ images a second, [\d.]+% waiting", printed) == [
        "64",
        "128",
        "256",
    ]


def test_pix2pix_resumes_exactly_and_trains_on_two_replicas(tmp_path, out):
    convert(noise(12, 12, 24, 3), out, fields={"target": "right"})
    small = ("--crop", 8, "--width", 2, "--batch-size", 4)
    invoke(pix2pix.main, out, tmp_path / "once", "--steps", 4, *small)
    for steps in (1, 4):
        invoke(pix2pix.main, out, tmp_path / "twice", "--steps", steps, *small)
    forked(pix2pix.__file__, out, tmp_path / "mirrored", "--steps", 4, "--replicas", 2, *small)
    once = tf.train.load_checkpoint(str(tmp_path / "once"))
    weights = [name for name, shape in once.get_variable_to_shape_map().items() if len(shape) == 4]
    assert len(weights) == 30 and (tmp_path / "once/samples.png").exists()
    for other, tolerance in (("twice", 0), ("mirrored", 1e-3)):
        found = tf.train.load_checkpoint(str(tmp_path / other))
        for name in weights:
            np.testing.assert_allclose(
                found.get_tensor(name), once.get_tensor(name), atol=tolerance
            )


def test_mmd_in_blocks_equals_the_whole_matrix():
    a, b = noise(23, 9) / 25, noise(17, 9, seed=1) / 20

    def kernel(x, y):
        return np.exp(-((x[:, None] - y) ** 2).sum(2) / 200)

    within = sum(kernel(x, x)[~np.eye(len(x), dtype=bool)].mean() for x in (a, b))
    assert mnist_gan.mmd(tf.constant(a), tf.constant(b), block=5) == pytest.approx(
        within - 2 * kernel(a, b).mean()
    )


def test_the_resnet_trains_and_prints_its_log_size(tmp_path, out):
    pair = noise(20, 32, 32, 3), np.arange(20) % 10
    convert({"train": pair, "test": pair}, out)
    printed = invoke(
        cifar_resnet.main, out, tmp_path / "logs", "--depth", 8, "--epochs", 1, "--batch-size", 10
    )
    assert "val_accuracy" in printed and float(re.search(r"holds ([\d.]+) MB", printed)[1]) < 2
    convolutions = [
        layer
        for layer in cifar_resnet.resnet((32, 32, 3), 10, 56).layers
        if getattr(layer, "kernel_size", 0) == (3, 3)
    ]
    assert len(convolutions) == 55


def test_the_demo_streams(fashion, capsys):
    stream.main(str(fashion))
    assert "step 2: float32 (64, 28, 28, 1), -1.0 to 1.0" in capsys.readouterr().out


@pytest.mark.parametrize("shuffle", ["global", "windows"])
def test_a_finite_stream_goes_on_in_each_of_keras_epochs(numbered, shuffle):
    seen, options = [], {"batch_size": 4, "as_supervised": True, "shuffle": shuffle}

    class Recording(keras.Model):
        def call(self, images):
            return images

        def train_step(self, batch):
            tf.numpy_function(
                lambda labels: seen.append(labels.tolist()) or 0, [batch[1]], tf.int64
            )
            return {"loss": tf.constant(0.0)}

    batches = gandata.load(numbered(19, shards=5), epochs=1, **options)
    next(iter(batches))  # an abandoned pass changes nothing
    (model := Recording()).compile(jit_compile=False)
    model.fit(batches, epochs=3, verbose=0, shuffle=False)
    endless = gandata.load(numbered(19, shards=5), **options)
    assert seen == [labels.numpy().tolist() for _, labels in endless.take(12)]
