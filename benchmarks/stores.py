"""The benchmark of training from an S3 server that is 50 ms away."""

import os
import shutil
import statistics
from pathlib import Path
from unittest import mock

import boto3
import click

from benchmarks.bench import JOBS, TORCH_LOADERS, Bench, table
from benchmarks.latency import Relay, delayed
from benchmarks.measure import Command, Figures, run
from benchmarks.seaweed import SECRET, WRITER, seaweed


def store(bench: Bench) -> None:
    if "WEED" not in bench.peers:
        click.echo("\nThe benchmark of an object store needs --weed.")
        return
    source, cache = bench.inputs.linked_photos(count := bench.count(6000)), bench.out
    datasets = {
        "gandata": bench.dataset(f"records-photos-{count}", source),
        "small": bench.cifar(60_000),
    }
    commands: dict[str, Command] = {
        "gandata": [*TORCH_LOADERS, "epoch", "s3://bucket/gandata", cache]
    }
    for kind in ("litdata", "mosaic") if "TORCH" in bench.peers else ():
        datasets[kind] = bench.written(kind, source)
        commands[kind] = [*bench.program("litdata"), "epoch", kind, f"s3://bucket/{kind}", cache]
    shutil.rmtree(folder := bench.inputs.folder / "server", ignore_errors=True)
    keys = {"AWS_ACCESS_KEY_ID": WRITER, "AWS_SECRET_ACCESS_KEY": SECRET}
    with (
        seaweed(bench.peers["WEED"], folder) as address,
        delayed(address) as relay,
        mock.patch.dict(os.environ, keys, AWS_DEFAULT_REGION="us-east-1", AWS_ENDPOINT_URL=address),
    ):
        _upload(datasets)
        cost = run([*JOBS, "request_cost", "s3://bucket/small", "train.tfrecord-00000-of-00008"])
        table(
            "CPU for a small record",
            {
                name: cost | {who: cost[who + ending] for who in ("ours", "boto3")}
                for name, ending in (("one at a time", ""), ("64 at once", "_together"))
            },
            lambda f: f"{f['ours'] * 1e3:.2f} ms, and boto3 {f['boto3'] * 1e3:.2f} ms",
        )
        os.environ |= dict.fromkeys(("AWS_ENDPOINT_URL", "S3_ENDPOINT_URL"), relay.address)
        rounds: dict[str, list[Figures]] = {}
        for _ in range(bench.repeats):
            for name, figures in _round(commands, relay, cache, datasets["gandata"]).items():
                rounds.setdefault(name, []).append(figures)
    found = {
        n: {k: statistics.median(f[k] for f in own) for k in own[0]} for n, own in rounds.items()
    }
    table(
        f"One epoch of {count:,} photos from S3, 50 ms away: random crop to 224, flip, float",
        found,
        lambda f: (
            f"{f['rate']:6,.0f} images/s, first batch {f['first']:4.1f} s, "
            f"{f['requests']:6,.0f} requests, {f['sent'] / 1e6:5,.0f} MB"
        ),
    )


def _upload(datasets: dict[str, Path]) -> None:
    client = boto3.session.Session().client("s3")
    for name, folder in datasets.items():
        for file in filter(Path.is_file, folder.rglob("*")):
            client.upload_file(str(file), "bucket", f"{name}/{file.relative_to(folder)}")


def _round(
    commands: dict[str, Command], relay: Relay, cache: Path, local: Path
) -> dict[str, Figures]:
    def counted(command: Command, has_stragglers: bool = False) -> Figures:
        relay.requests, relay.sent, relay.has_stragglers = 0, 0, has_stragglers
        return run(command) | {"requests": relay.requests, "sent": relay.sent}

    found: dict[str, Figures] = {}
    for name, command in commands.items():
        shutil.rmtree(cache, ignore_errors=True)
        found |= {f"{name}, {state}": counted(command) for state in ("cold", "warm")}
    found["gandata, local"] = counted([*TORCH_LOADERS, "epoch", local, ""])
    uncached = [*commands["gandata"][:-1], ""]
    found["gandata, no cache"] = counted(uncached)
    return found | {"the same, 1% taking 2 s": counted(uncached, has_stragglers=True)}
