"""The benchmarks: what is compared with what, and the tables."""

import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import click

from benchmarks import phones, pytorch, scale, stores
from benchmarks.bench import AS_JPEG, CONVERTERS, GANDATA, LOADERS, Bench, table
from benchmarks.inputs import CIFAR_FOLDER, Inputs, jpeg_files
from benchmarks.measure import Command, compare, run

PROGRAM = click.Path(exists=True, dir_okay=False, path_type=Path)


def convert_tiny(bench: Bench) -> None:
    source = bench.inputs.small_files(count := bench.count(100_000))
    command = [*GANDATA, "convert", source, bench.out]
    # `python -m` takes the package from the working folder first.
    earlier = [Path("/usr/bin/env"), "-C", bench.inputs.earlier_gandata("78ef8a5"), sys.executable]
    commands: dict[str, Command] = {"gandata": command, "gandata at 78ef8a5": earlier + command}
    bench.converting(f"Convert {count:,} tiny files", commands)


def convert_cifar(bench: Bench) -> None:
    folder = bench.inputs.cifar(count := bench.count(60_000))
    commands: dict[str, Command] = {
        "gandata": [*GANDATA, "convert", folder / "cifar.tar.gz", bench.out],
        "TFDS": [*CONVERTERS, "tfds_cifar", folder, bench.out],
        "floor: inflating": [*CONVERTERS, "inflate_only", folder / "cifar.tar.gz"],
        "floor: 12 images": [*GANDATA, "convert", bench.inputs.cifar(12) / CIFAR_FOLDER, bench.out],
    }
    bench.converting(f"Convert CIFAR-10's binary archive, {count:,} images", commands)


def _convert_photos(
    bench: Bench, title: str, source: Path, options: Command, peers: Mapping[str, str]
) -> None:
    commands: dict[str, Command] = {"gandata": [*GANDATA, "convert", source, bench.out, *options]}
    for name, kind in peers.items():
        commands[name] = [*CONVERTERS, "pillow_pool", source, bench.out, kind]
    commands["floor: decoding"] = [*CONVERTERS, "decode_only", source]
    bench.converting(title, commands)


def convert_jpeg(bench: Bench) -> None:
    source = bench.inputs.linked_photos(count := bench.count(12_000))
    _convert_photos(
        bench, f"Convert {count:,} photos to 256, JPEG", source, AS_JPEG, {"Pillow pool": "jpeg"}
    )


def convert_lossless(bench: Bench) -> None:
    source = bench.inputs.linked_photos(count := bench.count(12_000))
    _convert_photos(
        bench, f"Convert {count:,} photos to 256, PNG", source, AS_JPEG[:2], {"Pillow pool": "png"}
    )


def convert_large(bench: Bench) -> None:
    source = bench.inputs.large_photos(count := bench.count(600))
    peers = {"Pillow pool": "jpeg", "Pillow pool with draft": "draft"}
    _convert_photos(
        bench, f"Convert {count:,} 12-megapixel photos to 256, JPEG", source, AS_JPEG, peers
    )


def convert_again(bench: Bench) -> None:
    count, inputs = bench.count(10_000), bench.inputs
    for options in (AS_JPEG[:2], AS_JPEG):
        flags = [*options, "--field", "caption=caption", "--overwrite", "--labels"]
        first = [*GANDATA, "convert", inputs.linked_photos(count), bench.out, *flags]
        more = [*GANDATA, "convert", inputs.linked_photos(count + count // 100), bench.out, *flags]
        shutil.rmtree(bench.out, ignore_errors=True)
        run([*first, inputs.captioned(count, "a photo")])
        os.sync()
        found = {
            "again": run(command := [*more, inputs.captioned(count + count // 100, "a picture")])
        }
        found |= compare({"a clean run": command}, 1, bench.out)
        title = f"Convert {count:,} photos, 1% more and new captions: {' '.join(map(str, options))}"
        table(title, found, lambda f: f"{f['seconds']:9.2f} s")


def _both_orders(loader: str, records: Path, name: str = "gandata") -> dict[str, tuple[str, Path]]:
    return {name: (loader, records), f"{name}, windows": (f"{loader}:windows", records)}


def load_cifar(bench: Bench) -> None:
    records, prepared = bench.cifar(60_000), bench.inputs.folder / "tfds"
    source = bench.inputs.cifar(bench.count(60_000))
    run([*CONVERTERS, "tfds_cifar", source, prepared])
    loaders = {
        **_both_orders("gandata_cifar", records),
        "from_tensor_slices": ("tensor_slices", records),
        "TFDS, cached": ("tfds_cached", prepared),
        **bench.ffcv("cifar", source / CIFAR_FOLDER),
    }
    bench.loading("Load CIFAR-10: batch 128, pad, crop, flip, float", loaders)


def load_streamed(bench: Bench) -> None:
    records = bench.cifar(600_000)
    loaders = {
        **_both_orders("gandata_cifar", records),
        "TFDS": ("tfds_streamed", records),
    }
    bench.loading("The same from ten times the examples", loaders)


def load_jpeg(bench: Bench) -> None:
    records = bench.dataset(
        "records-jpeg", bench.inputs.linked_photos(bench.count(12_000)), *AS_JPEG
    )
    loaders = {
        **_both_orders("gandata_photos", records),
        "plain tf.data": ("plain_photos", records),
        "floor: decoding": ("decode_only", records),
    }
    bench.loading("Load 256x256 JPEG records: batch 128, flip, float", loaders)


def load_png(bench: Bench) -> None:
    source = bench.inputs.linked_photos(bench.count(12_000))
    records = bench.dataset("records-png", source, *AS_JPEG[:2])
    loaders = {
        **_both_orders("gandata_photos", records),
        "plain tf.data": ("plain_photos", records),
    }
    bench.loading("Load 256x256 PNG records: batch 128, flip, float", loaders)


def load_raw(bench: Bench) -> None:
    source = bench.inputs.linked_photos(bench.count(12_000))
    records = bench.dataset("records-raw", source, "--size", 256, "--encoding", "raw")
    loaders = {
        **_both_orders("gandata_raw", records),
        **bench.ffcv("raw", source),
        **_both_orders("gandata_photos", records, "gandata, float"),
    }
    bench.loading("Load raw 256x256 records: batch 128, flip, uint8", loaders)


def load_originals(bench: Bench) -> None:
    source = bench.inputs.linked_photos(bench.count(12_000))
    records = bench.dataset("records-originals", source)
    loaders = _both_orders("gandata_crops:lanczos", records)
    loaders |= _both_orders("gandata_crops:area", records, "gandata, area")
    if "DALI" in bench.peers:
        loaders["DALI"] = "crops", records
    loaders |= bench.ffcv("crops", source)
    bench.loading("Load original photos: batch 128, random crop to 224, flip, float", loaders)


def load_large(bench: Bench) -> None:
    records = bench.dataset("records-large", bench.inputs.large_photos(bench.count(600)))
    loaders = {
        **_both_orders("gandata_sized", records),
        "Loader": ("sized", records),
        "a full decode": ("full_decode", records),
    }
    bench.loading("Load 12-megapixel photos at size=256", loaders)


def findings(bench: Bench) -> None:
    commands: dict[str, Command] = {}
    for count in (bench.count(100_000), bench.count(1_000_000)):
        records = bench.dataset(f"copies-{count}", bench.inputs.with_copies(count))
        commands[f"{count:,}"] = [*GANDATA, "inspect", records, "--findings", f"{records}.csv"]
    found = compare(commands, bench.repeats, warm=False)
    table("Find the copies among small images", found, lambda f: f"{f['seconds']:9.2f} s")


def growth(bench: Bench) -> None:
    sources: dict[str, tuple[int, Callable[[int], Path]]] = {
        "CIFAR-sized images in an archive": (
            60_000,
            lambda n: bench.inputs.cifar(n) / "cifar.tar.gz",
        ),
        "small files in one folder": (100_000, bench.inputs.small_files),
    }
    for title, (count, source) in sources.items():
        counts = bench.count(count), bench.count(10 * count)
        bench.converting(
            f"Convert {title}",
            {f"{n:,}": [*GANDATA, "convert", source(n), bench.out] for n in counts},
            warm=False,
        )


def cluster(bench: Bench) -> None:
    count, workers = bench.count(12_000), os.cpu_count()
    for name, source in (
        ("one tar", bench.inputs.tars(count, count)),
        ("tars of 500", bench.inputs.tars(count)),
    ):
        commands: dict[str, Command] = {
            "local": [*GANDATA, "convert", source, bench.out, *AS_JPEG],
            f"Dask, {workers} workers": scale.on_dask(source, bench.out, *AS_JPEG),
        }
        bench.converting(f"Convert {count:,} photos in {name} to 256, JPEG", commands, warm=False)


def start_up(bench: Bench) -> None:
    commands: dict[str, Command] = {
        "--help": [*GANDATA, "--help"],
        "inspect": [*GANDATA, "inspect", bench.cifar(60_000)],
    }
    table("Time to answer", compare(commands, bench.repeats), lambda f: f"{f['seconds']:9.2f} s")


def graphs(bench: Bench) -> None:
    records, sizes = bench.cifar(60_000), [*LOADERS, "graph_sizes"]
    commands: dict[str, Command] = {
        "gandata": [*sizes, "gandata", records],
        "gandata, ten times the examples": [*sizes, "gandata", bench.cifar(600_000)],
        "tf.constant, float32": [*sizes, "constant", records],
    }
    table(
        "Graph and event file for CIFAR-10",
        compare(commands, 1),
        lambda f: f" graph {f['graph']:13,.0f} B, event file {f['events']:13,.0f} B",
    )


CASES = {
    case.__name__.replace("_", "-"): case
    for case in (
        *(convert_tiny, convert_cifar, convert_jpeg, convert_lossless, convert_large),
        *(load_cifar, load_streamed, load_jpeg, load_png, load_raw, load_originals, load_large),
        *(pytorch.loader_photos, pytorch.loader_cifar, pytorch.loader_raw, pytorch.loader_lock),
        *(pytorch.data_loader, pytorch.buckets, pytorch.derive, stores.store, convert_again),
        *(scale.store_sources, scale.launcher, scale.million, phones.phone_photos),
        *(findings, growth, cluster, start_up, graphs),
    )
}


@click.command()
@click.argument("photos", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", type=click.Choice(list(CASES)), multiple=True, help="Default: all.")
@click.option("--repeats", default=3, show_default=True, help="Runs that a median is taken over.")
@click.option(
    "--scale", "factor", default=1.0, show_default=True, help="Shrinks the inputs, for a dry run."
)
@click.option("--work", type=click.Path(path_type=Path), help="Keep the inputs here, for reuse.")
@click.option("--dali", type=PROGRAM, help="The Python of an environment that has DALI.")
@click.option("--ffcv", type=PROGRAM, help="The Python of an environment that has FFCV.")
@click.option("--torch", type=PROGRAM, help="That of one with torchvision and its streaming peers.")
@click.option("--weed", type=PROGRAM, help="SeaweedFS, for the benchmarks of an object store.")
def main(
    photos: Path,
    only: tuple[str, ...],
    repeats: int,
    factor: float,
    work: Path | None,
    **pythons: Path | None,
) -> None:
    """Measure gandata and its peers on inputs made from PHOTOS, a folder of JPEG photos.

    Each optional peer has an environment of its own, with psutil and these packages:

    \b
    --dali   nvidia-dali-cuda120 numpy; it needs no GPU
    --ffcv   torch ffcv numba pillow opencv-python-headless, which build against
             Debian's libopencv-dev and libturbojpeg0-dev
    --torch  torch torchvision litdata webdataset mosaicml-streaming boto3,
             and gandata
    """
    peers = {name.upper(): python.absolute() for name, python in pythons.items() if python}
    if not (files := jpeg_files(photos)):
        raise click.BadParameter(f"{photos} holds no JPEG files.")
    click.echo(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Inputs(files, (work or Path(scratch)).resolve()), repeats, factor, peers)
        for name in only or CASES:
            CASES[name](bench)


if __name__ == "__main__":
    main()
