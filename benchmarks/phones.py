"""The benchmark of photos whose own bytes can't be stored: their growth, and what JPEG loses."""

import numpy as np

import gandata
from benchmarks.bench import Bench, table
from benchmarks.inputs import PHONE_KINDS


def phone_photos(bench: Bench) -> None:
    for kind in PHONE_KINDS:
        source = bench.inputs.phone_photos(kind)
        datasets = {
            encoding: bench.dataset(f"records-{source.name}-{encoding}", source, *options)
            for encoding, options in (("auto", ()), ("jpeg", ("--encoding", "jpeg")))
        }
        found, size = {}, sum(file.stat().st_size for file in source.iterdir())
        for encoding, folder in datasets.items():
            pairs = zip(gandata.Reader(folder), gandata.Reader(datasets["auto"]), strict=True)
            errors = [np.abs(a["image"].astype(int) - b["image"]).mean() for a, b in pairs]
            stored = sum(file.stat().st_size for file in folder.iterdir())
            found[encoding] = {"growth": stored / size, "error": float(np.mean(errors))}
        table(f"Store photos: {kind}", found, "{growth:.1f}x, {error:.2f} levels off".format_map)
        loaders = {f"Loader, {name}": ("sized", folder) for name, folder in datasets.items()}
        bench.loading("Load them at size=256", loaders)
