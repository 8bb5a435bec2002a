"""Run it where torchvision, timm and albumentations are installed, as CI does.

Their unchanged transforms must give the same pixels for any workers, and after a resume.
"""

import importlib.util
import os
import tempfile

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import albumentations
import numpy as np
import timm.data
import torch
from PIL import Image
from torchvision.transforms import v2

import gandata

VISION = v2.Compose([v2.RandomResizedCrop(16), v2.RandAugment(), v2.PILToTensor()])
TIMM = timm.data.create_transform(16, True, auto_augment="rand-m9", re_prob=0.5, re_mode="pixel")
NOISE = albumentations.OneOf([albumentations.GaussNoise(), albumentations.RandomGamma()], p=1)
ALBUMENTATIONS = albumentations.Compose([albumentations.RandomCrop(16, 16), NOISE])


def pixels(path, state=None, **options):
    def transform(example):
        image = Image.fromarray(example["image"])
        results = VISION(image), TIMM(image), ALBUMENTATIONS(image=example["image"])["image"]
        return torch.cat([torch.as_tensor(result).float().flatten() for result in results])

    loader = gandata.DataLoader(path, batch_size=4, transform=transform, **options)
    loader.load_state_dict(loader.state_dict() | (state or {}))
    return torch.cat([batch for _ in range(loader.state_dict()["epoch"], 2) for batch in loader])


def main(path):
    assert not importlib.util.find_spec("tensorflow")
    image = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    gandata.convert(np.stack([image] * 41), path)
    before = ALBUMENTATIONS.py_random.getstate()
    right = pixels(path, num_workers=0)
    assert ALBUMENTATIONS.py_random.getstate() == before
    assert all(len(part.unique(dim=0)) > 75 for part in right.chunk(3, 1))
    assert pixels(path, num_workers=2).equal(right)
    spawning = {"multiprocessing_context": "spawn", "persistent_workers": True}
    assert pixels(path, num_workers=1, **spawning).equal(right)
    assert pixels(path, {"epoch": 1, "examples": 10}, num_workers=1).equal(right[51:])

    try:
        list(gandata.DataLoader(path, batch_size=4, transform=v2.Resize(8), num_workers=0))
    except ValueError as error:
        assert "v2.ToImage()" in str(error)
    else:
        raise AssertionError("A transform that does nothing went unnoticed.")

    smooth = Image.fromarray(image[:6, :8]).resize((500, 375), Image.Resampling.BICUBIC)
    gandata.convert(np.asarray(smooth)[None], path, overwrite=True)
    statistics = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    [ours] = gandata.DataLoader(
        path, batch_size=1, size=gandata.CenterCrop(224), normalize=statistics
    )
    steps = v2.Resize(256), v2.CenterCrop(224), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)
    theirs = v2.Compose([*steps, v2.Normalize(*statistics)])(smooth)
    assert (ours["image"][0] - theirs).abs().mean() < 0.03


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
