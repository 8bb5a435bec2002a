"""Measurements that are one function each: `python -m benchmarks.jobs NAME ARGUMENT...`."""

import json
import math
import multiprocessing
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import gandata

_SHAPES = [(height, 1024**2 // height // 64 * 64) for height in range(512, 2049, 64)]


def first_bucket(path: str) -> dict[str, float]:
    started = time.perf_counter()
    loader = gandata.Loader(path, batch_size=8, size=gandata.AspectBuckets(1024), start_step=10**9)
    next(iter(loader))
    return {"first": time.perf_counter() - started}


def buckets(path: str) -> dict[str, float]:
    started = time.perf_counter()
    size = gandata.AspectBuckets(1024)
    count = sum(len(batch["image"]) for batch in gandata.Loader(path, batch_size=8, size=size))
    return {"rate": count / (time.perf_counter() - started)}


def _pillow_bucket(path: Path) -> Any:
    image = Image.open(path).convert("RGB")
    height, width = min(
        _SHAPES, key=lambda s: abs(math.log(s[1] / s[0] * image.height / image.width))
    )
    factor = max(height / image.height, width / image.width)
    scaled = round(image.width * factor), round(image.height * factor)
    left, top = (scaled[0] - width) // 2, (scaled[1] - height) // 2
    image = image.resize(scaled, Image.Resampling.LANCZOS)
    return np.asarray(image.crop((left, top, left + width, top + height))).shape


def pillow_buckets(folder: str) -> dict[str, float]:
    """It is spared sending the pixels back to the trainer."""
    started = time.perf_counter()
    with multiprocessing.Pool() as pool:
        count = len(pool.map(_pillow_bucket, sorted(Path(folder).iterdir()), 8))
    return {"rate": count / (time.perf_counter() - started)}


def derive(source: str, dest: str) -> dict[str, float]:
    """The function waits 5 ms an image, as it would for a GPU."""
    spans = []

    def function(batch: dict[str, Any]) -> dict[str, Any]:
        started = time.perf_counter()
        time.sleep(0.005 * len(batch["key"]))
        spans.append(time.perf_counter() - started)
        return {"latent": np.ones((len(batch["key"]), 4, 32, 32), np.float16)}

    started = time.perf_counter()
    gandata.derive(source, dest, function, size=256, value_range=(-1, 1), channels_first=True)
    return {"busy": sum(spans) / (time.perf_counter() - started)}


def request_cost(path: str, file: str) -> dict[str, float]:
    """CPU seconds for a small record and for a bare request of boto3's: alone, and 64 at once."""
    import boto3
    from botocore.config import Config

    reader, client = (
        gandata.Reader(path),
        boto3.client("s3", config=Config(max_pool_connections=64)),
    )
    bucket, _, key = f"{path}/{file}".removeprefix("s3://").partition("/")
    indices = np.random.default_rng(0).permutation(len(reader))[:2048].tolist()
    batches = [indices[start : start + 128] for start in range(0, len(indices), 128)]

    def get(at: int) -> None:
        client.get_object(Bucket=bucket, Key=key, Range=f"bytes={at}-{at + 3100}")["Body"].read()

    def cost(function: Any, arguments: list[Any]) -> float:
        function(arguments[0])
        used = time.process_time()
        for argument in arguments:
            function(argument)
        return (time.process_time() - used) / len(indices)

    with ThreadPoolExecutor(64) as threads:
        return {
            "ours_together": cost(reader.__getitems__, batches),
            "boto3_together": cost(lambda batch: list(threads.map(get, batch)), batches),
            "ours": cost(reader.__getitem__, indices),
            "boto3": cost(get, indices),
        }


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
