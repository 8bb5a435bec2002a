"""Three training recipes, in `gandata.DataLoader` and in torchvision's `ImageFolder`."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

import torch
import torchvision
from torchvision.io import decode_image
from torchvision.transforms import v2

import gandata
from benchmarks.rate import BATCH, report
from gandata import augment

_STATISTICS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_AREA, _ASPECT = (0.08, 1), (3 / 4, 4 / 3)
_THEIRS = [v2.RandomResizedCrop(224, _AREA, _ASPECT), v2.RandomHorizontalFlip()]
_NORMALIZE = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(*_STATISTICS)]
_OPTIONS: dict[str, Any] = {"batch_size": BATCH, "drop_last": True, "persistent_workers": True}


def _endless(loader: Any) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(loader))


def _ours(filter: str = "lanczos") -> list[Any]:
    return [augment.random_crop(224, _AREA, _ASPECT, filter), augment.flip()]


def _transformed(path: str, steps: list[Any], **options: Any) -> Iterator[Any]:
    composed = v2.Compose(steps)

    def transform(example: dict[str, Any]) -> Any:
        return composed(torch.from_numpy(example["image"]).permute(2, 0, 1))

    return _endless(gandata.DataLoader(path, transform=transform, **options, **_OPTIONS))


def built_in(path: str, *filter: str) -> Iterator[Any]:
    return _endless(
        gandata.DataLoader(path, augment=_ours(*filter), normalize=_STATISTICS, **_OPTIONS)
    )


def then_rand_augment(path: str) -> Iterator[Any]:
    return _transformed(path, [v2.RandAugment(), *_NORMALIZE], augment=_ours())


def as_transform(path: str) -> Iterator[Any]:
    return _transformed(path, [*_THEIRS, *_NORMALIZE])


class _Folder(torchvision.datasets.ImageFolder):  # type: ignore[misc]
    def find_classes(self, folder: str) -> tuple[list[str], dict[str, int]]:
        return [""], {"": 0}


def folder(path: str, rand_augment: str = "") -> Iterator[Any]:
    steps = v2.Compose([*_THEIRS, *([v2.RandAugment()] if rand_augment else []), *_NORMALIZE])
    photos = _Folder(path, steps, loader=lambda file: decode_image(file, "RGB"))
    options = {"shuffle": True, "num_workers": os.cpu_count()} | _OPTIONS
    return _endless(torch.utils.data.DataLoader(photos, **options))


if __name__ == "__main__":
    report(globals())
