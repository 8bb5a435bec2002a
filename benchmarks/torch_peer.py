"""PyTorch's usual loaders, and writing their files. It runs in an environment of its own."""

import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import litdata
import torch
import torchvision
import webdataset
from torch.utils.data import DataLoader
from torchvision.io import decode_image
from torchvision.transforms import v2

from benchmarks.rate import BATCH, report, report_epoch

litdata.streaming.dataset._check_version_and_prompt_upgrade = lambda *_: None  # it would ask PyPI
litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # for a local server

_STEPS = v2.Compose([v2.RandomResizedCrop(224, (0.05, 1), (0.75, 1.33)), v2.RandomHorizontalFlip()])
_WORKERS = {"batch_size": BATCH, "num_workers": os.cpu_count()}


def _prepared(jpeg: bytes) -> dict[str, Any]:
    image = _STEPS(decode_image(torch.frombuffer(bytearray(jpeg), dtype=torch.uint8), "RGB"))
    return {"image": image.float().div_(127.5).sub_(1)}


def _endless(loader: Any) -> Iterator[Any]:
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    return (batch for batch in batches if len(batch["image"]) == BATCH)


class _Folder(torchvision.datasets.ImageFolder):  # type: ignore[misc]
    def find_classes(self, folder: str) -> tuple[list[str], dict[str, int]]:
        return [""], {"": 0}

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {
            "image": _STEPS(decode_image(self.samples[index][0], "RGB")).float().div_(127.5).sub_(1)
        }


def folder(path: str) -> Iterator[Any]:
    return _endless(DataLoader(_Folder(path), shuffle=True, persistent_workers=True, **_WORKERS))


def tars(path: str) -> Iterator[Any]:
    shards = sorted(map(str, Path(path).glob("*.tar")))
    examples = webdataset.WebDataset(shards, shardshuffle=100, empty_check=False).shuffle(1000)
    return _endless(DataLoader(examples.map(lambda e: _prepared(e["jpg"])), **_WORKERS))


def _litdata(path: str, cache: str | None = None) -> Any:
    examples = litdata.StreamingDataset(path, cache, shuffle=True, transform=_prepared)
    return litdata.StreamingDataLoader(examples, **_WORKERS)


def _mosaic(path: str, cache: str) -> Any:
    import streaming

    class Photos(streaming.StreamingDataset):  # type: ignore[misc]
        def __getitem__(self, index: int) -> dict[str, Any]:
            return _prepared(super().__getitem__(index)["jpeg"])

    streaming.base.util.clean_stale_shared_memory()
    photos = Photos(remote=path, local=cache, shuffle=True, batch_size=BATCH)
    photos.streams[0]._downloader.clean_up()  # or the forked workers would share its connection
    return DataLoader(photos, **_WORKERS)


def write(kind: str, source: str, dest: str) -> None:
    """The photos' own bytes, in shards of each library's usual 64 MB."""
    photos = (path.read_bytes() for path in sorted(Path(source).iterdir()))
    if kind == "mosaic":
        import streaming

        with streaming.MDSWriter(out=dest, columns={"jpeg": "bytes"}) as writer:
            for photo in photos:
                writer.write({"jpeg": photo})
        return
    os.makedirs(dest)
    chunks = litdata.streaming.Cache(dest, chunk_bytes="64MB")
    for number, photo in enumerate(photos):
        chunks[number] = photo
    chunks.done()
    chunks.merge()


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(*sys.argv[2:])
    elif sys.argv[1] == "epoch":
        report_epoch(lambda: {"litdata": _litdata, "mosaic": _mosaic}[sys.argv[2]](*sys.argv[3:]))
    else:
        report({"folder": folder, "tars": tars, "litdata": lambda path: _endless(_litdata(path))})
