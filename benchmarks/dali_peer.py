"""DALI on the CPU, reading gandata's shards. It runs in an environment of its own."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nvidia.dali import Pipeline, fn, tfrecord, types

from benchmarks.rate import BATCH, report


def crops(path: str, layout: str = "HWC") -> Iterator[Any]:
    shards = sorted(Path(path).glob("train.tfrecord-*"))
    with Pipeline(BATCH, os.cpu_count(), device_id=None) as pipeline:
        example = fn.readers.tfrecord(
            path=[str(shard) for shard in shards],
            index_path=[f"{path}/index/{shard.name}.idx" for shard in shards],
            features={"image": tfrecord.FixedLenFeature((), tfrecord.string, "")},
            random_shuffle=True,
        )
        images = fn.decoders.image_random_crop(
            example["image"], random_area=[0.05, 1], random_aspect_ratio=[0.75, 1.33]
        )
        images = fn.resize(images, size=[224, 224], interp_type=types.INTERP_TRIANGULAR)
        pipeline.set_outputs(
            fn.crop_mirror_normalize(
                images, mirror=fn.random.coin_flip(), mean=127.5, std=127.5, output_layout=layout
            )
        )
    while True:
        yield pipeline.run()


if __name__ == "__main__":
    report({"crops": crops})
