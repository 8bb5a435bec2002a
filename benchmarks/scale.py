"""The benchmarks of large sources in an S3 server: their requests, bytes and memory."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import boto3
import click

import gandata
from benchmarks.bench import AS_JPEG, GANDATA, Bench, table
from benchmarks.latency import Relay, delayed
from benchmarks.measure import Command, Figures, run
from benchmarks.seaweed import SECRET, WRITER, seaweed

SOURCE, DEST = "s3://bucket/source", "s3://bucket/dest"


def on_dask(*arguments: object, kill_after: float = 0) -> Command:
    return ["-m", "benchmarks.cluster", os.cpu_count(), kill_after, *arguments]


@contextmanager
def _served(bench: Bench, sources: dict[str, Path]) -> Iterator[Relay]:
    shutil.rmtree(folder := bench.inputs.folder / "server", ignore_errors=True)
    keys = {"AWS_ACCESS_KEY_ID": WRITER, "AWS_SECRET_ACCESS_KEY": SECRET}
    with (
        seaweed(bench.peers["WEED"], folder) as address,
        delayed(address, 0, watched=b"source") as relay,
        mock.patch.dict(os.environ, keys, AWS_DEFAULT_REGION="us-east-1", AWS_ENDPOINT_URL=address),
    ):
        client = boto3.session.Session().client("s3")
        files = {f"source/{n}/{f.name}": f for n, path in sources.items() for f in path.iterdir()}
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda key: client.upload_file(str(files[key]), "bucket", key), files))
        os.environ["AWS_ENDPOINT_URL"] = relay.address
        yield relay
    shutil.rmtree(folder)


def _counted(relay: Relay, command: Command, source: Path, count: int) -> Figures:
    relay.requests = relay.sent = relay.other_requests = relay.other_bytes = 0
    size, figures = sum(file.stat().st_size for file in source.iterdir()), run(command)
    traffic = {"requests": relay.requests / count, "sent": relay.sent / size}
    return figures | traffic | {"dest": relay.other_requests, "dest_bytes": relay.other_bytes}


def _traffic(f: Figures) -> str:
    return (
        f"{f['seconds']:6.1f} s, {f['requests']:.4f} requests an image, {f['sent']:.2f}x its bytes"
    )


def _check_same(first: object, second: object) -> None:
    if gandata.info(str(first)).fingerprint != gandata.info(str(second)).fingerprint:
        raise RuntimeError(f"{first} and {second} have different fingerprints.")


def store_sources(bench: Bench) -> None:
    if "WEED" not in bench.peers:
        click.echo("\nThe benchmark of sources in a store needs --weed.")
        return
    count, inputs, found = bench.count(2000), bench.inputs, {}
    sources = {
        "tars": inputs.tars(count),
        "tar": inputs.tars(count, count),
        "zips": inputs.zips(count),
        "parquet": inputs.parquet(count),
    }
    with _served(bench, sources) as relay:
        for name, folder in sources.items():
            right = bench.dataset(f"records-{name}-{count}", folder, *AS_JPEG)
            arguments = f"{SOURCE}/{name}", bench.out, *AS_JPEG
            commands = {"local": [*GANDATA, "convert", *arguments], "Dask": on_dask(*arguments)}
            for runner, command in commands.items():
                shutil.rmtree(bench.out, ignore_errors=True)
                found[f"{name}, {runner}"] = _counted(relay, command, folder, count)
                _check_same(bench.out, right)
    table(f"Convert {count:,} photos from S3 to 256, JPEG", found, _traffic)


def launcher(bench: Bench) -> None:
    found = {}
    for count in (bench.count(40_000), bench.count(400_000)):
        shutil.rmtree(bench.out, ignore_errors=True)
        found[f"{count:,}"] = run(on_dask(bench.inputs.small_files(count), bench.out))
    table("Convert small files in one folder on Dask", found, _memory)


def _memory(f: Figures) -> str:
    megabytes = (f[name] / 1e6 for name in ("launcher", "with_beam", "worker"))
    sizes = "launcher {:.0f} MB, with Beam's process {:.0f} MB, a worker {:.0f} MB"
    return (
        f"{f['seconds']:6.1f} s, {f['cpu']:.0f} s of the workers' CPU, {sizes.format(*megabytes)}"
    )


def million(bench: Bench) -> None:
    """A worker is killed halfway, by the CPU time that a tenth of the images took."""
    if "WEED" not in bench.peers:
        click.echo("\nThe benchmark of a million images needs --weed.")
        return
    counts, found, kill_after = (bench.count(100_000), bench.count(1_000_000)), {}, 0.0
    sources = {str(count): bench.inputs.tiny_tars(count) for count in counts}
    with _served(bench, sources) as relay:
        for count, (name, folder) in zip(counts, sources.items(), strict=True):
            command = on_dask(f"{SOURCE}/{name}", f"{DEST}/{name}", kill_after=kill_after)
            found[f"{count:,}"] = figures = _counted(relay, command, folder, count)
            _check_same(f"{DEST}/{name}", bench.dataset(f"records-tiny-{count}", folder))
            kill_after = 4 * figures["cpu"]
    table(
        "Convert tiny images from tars in S3 into S3, on Dask",
        found,
        lambda f: (
            f"{_memory(f)}, {f['killed']:.0f} killed\n{'':32}{_traffic(f)}; "
            f"DEST {f['dest']:,.0f} requests and {f['dest_bytes'] / 1e6:,.0f} MB"
        ),
    )
