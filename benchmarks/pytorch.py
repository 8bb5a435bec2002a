"""The benchmarks of `DataLoader`, `Loader`, aspect buckets and `derive`."""

from benchmarks.bench import JOBS, TORCH_LOADERS, Bench, table
from benchmarks.inputs import CIFAR_FOLDER
from benchmarks.measure import Command, compare


def loader_photos(bench: Bench) -> None:
    source = bench.inputs.linked_photos(count := bench.count(12_000))
    records = bench.dataset("records-originals", source)
    loaders = {"Loader": ("crops", records), "Loader, area": ("crops:area", records)}
    if "TORCH" in bench.peers:
        loaders["ImageFolder"] = "folder", source
        loaders["litdata"] = "litdata", bench.written("litdata", source)
        loaders["WebDataset"] = "tars", bench.inputs.tars(count)
    if "DALI" in bench.peers:
        loaders["DALI"] = "crops:CHW", records
    bench.loading("Loader on original photos: random crop to 224, flip, float NCHW", loaders)


def data_loader(bench: Bench) -> None:
    """Both sides run in the peers' environment, since the transforms are torchvision's."""
    if "TORCH" not in bench.peers:
        return
    source = bench.inputs.linked_photos(bench.count(12_000))
    records = bench.dataset("records-originals", source)
    program = bench.peers["TORCH"], "-m", "benchmarks.recipes"
    for title, ours, theirs in (
        ("crop, flip and normalize", "built_in", "folder"),
        ("crop and flip, then RandAugment", "then_rand_augment", "folder:rand_augment"),
        ("all of it as the transform", "as_transform", "folder"),
    ):
        loaders = {"DataLoader": (ours, records), "ImageFolder": (theirs, source)}
        loaders |= {"DataLoader, area": (f"{ours}:area", records)} if ours == "built_in" else {}
        bench.loading(f"DataLoader on original photos: {title}", loaders, program)


def loader_cifar(bench: Bench) -> None:
    source = bench.inputs.cifar(bench.count(60_000)) / CIFAR_FOLDER
    loaders = {"Loader": ("cifar", bench.cifar(60_000)), **bench.ffcv("cifar", source)}
    loaders["DataLoader"] = "cifar_in_data_loader", bench.cifar(60_000)
    loaders["Loader, ten times as many"] = "cifar", bench.cifar(600_000)
    bench.loading("Loader on CIFAR-10: pad, crop, flip, float NCHW", loaders)


def loader_raw(bench: Bench) -> None:
    source = bench.inputs.linked_photos(bench.count(12_000))
    records = bench.dataset("records-raw", source, "--size", 256, "--encoding", "raw")
    loaders = {"Loader": ("raw", records), **bench.ffcv("raw", source)}
    bench.loading("Loader on raw 256x256 records: flip, uint8 NCHW", loaders)


def loader_lock(bench: Bench) -> None:
    records = bench.dataset("records-originals", bench.inputs.linked_photos(bench.count(12_000)))
    table(
        "The interpreter's lock, for each original photo",
        compare({"Loader": [*TORCH_LOADERS, "lock", records, 20 * bench.scale]}, bench.repeats),
        lambda f: (
            f"{f['held'] * 1e6:5.0f} us of {f['cpu'] * 1e6:,.0f} us ({f['held'] / f['cpu']:.1%}), "
            f"which allows {min(1 / f['held'], 16 / f['cpu']):,.0f} a second on 16 cores"
        ),
    )
    table(
        "Seconds per step, for one thread and a loop that is all Python",
        compare({"Loader": [*TORCH_LOADERS, "busy", records, 5 * bench.scale]}, bench.repeats),
        lambda f: (
            "loader {loader:.2f}, loop {loop:.2f}, both {both:.2f}, "
            "with a switch interval of 10 us {switching:.2f}".format(**f)
        ),
    )


def buckets(bench: Bench) -> None:
    source = bench.inputs.shaped_photos(bench.count(240))
    commands: dict[str, Command] = {
        "Loader": [*JOBS, "buckets", bench.dataset("records-shaped", source)],
        "Pillow pool": [*JOBS, "pillow_buckets", source],
    }
    found = compare(commands, bench.repeats)
    table(
        "Load 1024-pixel buckets from larger JPEGs", found, lambda f: f"{f['rate']:6.1f} images/s"
    )
    shard = bench.dataset("records-one-shard", bench.inputs.linked_photos(1000), "--shards", 1)
    records = bench.inputs.made_up_sizes(shard, shards := bench.count(10_000))
    table(
        f"The first batch in buckets, at step 10^9 of {1000 * shards:,} examples",
        compare({"Loader": [*JOBS, "first_bucket", records]}, bench.repeats),
        lambda f: f"{f['first']:6.2f} s",
    )


def derive(bench: Bench) -> None:
    records = bench.dataset("records-3000", bench.inputs.linked_photos(bench.count(3000)))
    found = compare({"derive": [*JOBS, "derive", records, bench.out]}, bench.repeats, bench.out)
    table("Derive with a function of 5 ms an image", found, lambda f: f"{f['busy']:6.1%} busy")
