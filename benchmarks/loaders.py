"""gandata's loader and its peers: `python -m benchmarks.loaders NAME[:ARGUMENT] PATH SECONDS`."""

import glob
import json
import os
import sys
import tempfile
from typing import Any

import numpy as np
import tensorflow as tf

import gandata
from benchmarks.converters import import_tfds
from benchmarks.rate import BATCH, report

AUTO = tf.data.AUTOTUNE


def _scaled(images: tf.Tensor) -> tf.Tensor:
    return tf.cast(images, tf.float32) / 127.5 - 1


def _cifar_training(examples: tf.data.Dataset) -> tf.data.Dataset:
    def augment(image: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        image = tf.image.random_crop(tf.pad(image, [[4, 4], [4, 4], [0, 0]]), [32, 32, 3])
        return tf.image.random_flip_left_right(image), label

    batches = (
        examples.repeat().map(augment, AUTO, deterministic=False).batch(BATCH, drop_remainder=True)
    )
    return batches.map(lambda images, labels: (_scaled(images), labels), AUTO).prefetch(AUTO)


def _arrays(path: str) -> tuple[Any, Any]:
    examples = list(gandata.Reader(path))
    return np.stack([e["image"] for e in examples]), np.array([e["label"] for e in examples])


def _shuffle(order: tuple[str, ...]) -> dict[str, Any]:
    """No argument at all, unless the command line names an order."""
    return {"shuffle": order[0]} if order else {}


def gandata_cifar(path: str, *order: str) -> tf.data.Dataset:
    steps = [gandata.augment.pad_crop(4), gandata.augment.flip()]
    return gandata.load(
        path, batch_size=BATCH, augment=steps, value_range=(-1, 1), **_shuffle(order)
    )


def tensor_slices(path: str) -> tf.data.Dataset:
    return _cifar_training(tf.data.Dataset.from_tensor_slices(_arrays(path)).shuffle(50_000))


def tfds_cached(path: str) -> tf.data.Dataset:
    examples = import_tfds().load(
        "cifar10", split="train", data_dir=path, download=False, as_supervised=True
    )
    return _cifar_training(examples.cache().shuffle(50_000))


def tfds_streamed(path: str) -> tf.data.Dataset:
    """On gandata's raw shards, which spare TFDS the PNG decoding of its own."""
    builder = import_tfds().builder_from_directory(path)
    examples = builder.as_dataset(split="train", shuffle_files=True, as_supervised=True)
    return _cifar_training(examples.shuffle(10_000))


def gandata_photos(path: str, *order: str) -> tf.data.Dataset:
    return gandata.load(
        path,
        batch_size=BATCH,
        augment=[gandata.augment.flip()],
        value_range=(-1, 1),
        **_shuffle(order),
    )


def gandata_raw(path: str, *order: str) -> tf.data.Dataset:
    return gandata.load(path, batch_size=BATCH, augment=[gandata.augment.flip()], **_shuffle(order))


def gandata_crops(path: str, filter: str, *order: str) -> tf.data.Dataset:
    crop = gandata.augment.random_crop(224, (0.05, 1), (0.75, 1.33), filter)
    steps = [crop, gandata.augment.flip()]
    return gandata.load(
        path, batch_size=BATCH, augment=steps, value_range=(-1, 1), **_shuffle(order)
    )


def gandata_sized(path: str, *order: str) -> tf.data.Dataset:
    return gandata.load(path, batch_size=BATCH, size=256, value_range=(-1, 1), **_shuffle(order))


def _records(path: str) -> tf.data.Dataset:
    shards = sorted(glob.glob(f"{glob.escape(path)}/train.*"))
    return tf.data.TFRecordDataset(shards, num_parallel_reads=AUTO).repeat()


def _decode(record: tf.Tensor, method: str) -> tf.Tensor:
    example = tf.io.parse_single_example(record, {"image": tf.io.FixedLenFeature([], tf.string)})
    return tf.io.decode_jpeg(example["image"], 3, dct_method=method)


def _decoded(path: str, method: str = "") -> tf.data.Dataset:
    def decode(record: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(_decode(record, method), [256, 256, 3])

    return _records(path).shuffle(2000).map(decode, AUTO, deterministic=False)


def full_decode(path: str) -> tf.data.Dataset:
    """`size=256` as gandata 0.1.0 did it: the whole photo is decoded, and then resized."""

    def sized(record: tf.Tensor) -> tf.Tensor:
        image = _decode(record, "INTEGER_ACCURATE")
        side = tf.reduce_min(tf.shape(image)[:2])
        square = tf.image.resize_with_crop_or_pad(image, side, side)
        return _scaled(tf.image.resize(square, [256, 256], "lanczos3", antialias=True))

    return _records(path).map(sized, AUTO, deterministic=False).batch(BATCH).prefetch(1)


def plain_photos(path: str) -> tf.data.Dataset:
    images = _decoded(path).map(lambda image: _scaled(tf.image.random_flip_left_right(image)), AUTO)
    return images.batch(BATCH, drop_remainder=True).prefetch(AUTO)


def decode_only(path: str) -> tf.data.Dataset:
    return _decoded(path, "INTEGER_ACCURATE").batch(BATCH).prefetch(AUTO)


def graph_sizes(name: str, path: str) -> dict[str, float]:
    """What a TensorFlow 1 trainer writes at each start."""
    with tf.Graph().as_default() as graph, tempfile.TemporaryDirectory() as logs:
        if name == "constant":
            tf.gather(tf.constant(_arrays(path)[0].astype(np.float32)), tf.range(BATCH))
        else:
            tf.compat.v1.data.make_one_shot_iterator(gandata_cifar(path)).get_next()
        writer = tf.compat.v1.summary.FileWriter(logs, graph)
        writer.close()
        events = sum(entry.stat().st_size for entry in os.scandir(logs))
        return {"graph": graph.as_graph_def().ByteSize(), "events": events}


if __name__ == "__main__":
    if sys.argv[1] == "graph_sizes":
        print(json.dumps(graph_sizes(*sys.argv[2:])))
    else:
        tf.constant(0) + 1  # the runtime's own start is no loader's
        report(globals())
