"""Small captioned, masked and paired inputs, in the forms that users have reported.

`expect.examples` has, for every key, what `Reader` gives. A picture is given by its shape.
"""

from __future__ import annotations

import io
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from tests.support.real_world import Array, Case, Files, encode, images, layout, lines, under

CASES: list[Callable[[], Case]] = []
IDS = np.arange(256).reshape(16, 16) // 3 % 3
CAPTIONS = {
    "1.jpg": ["A dog runs on wet sand .", "A brown dog , by the sea .", "Someone's dog plays ."],
    "2.jpg": ["Two boats in a harbour .", "Boats at dusk ."],
}


def case(build: Callable[[], Case]) -> Callable[[], Case]:
    CASES.append(build)
    return build


def photos(*names: str) -> Files:
    return images(dict.fromkeys(names, ""))


def noise(height: int, width: int) -> bytes:
    return encode(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8), "PNG")


def npz(**arrays: Array) -> bytes:
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def each(field: str, values: dict[str, Any]) -> Case:
    return {"examples": {key: {field: value} for key, value in values.items()}}


def coco(annotations: list[dict[str, Any]], **more: Any) -> bytes:
    listed = [{"id": 70 + int(n[0]), "file_name": n, "height": 16, "width": 16} for n in CAPTIONS]
    numbered = [row | {"id": 900 + n} for n, row in enumerate(annotations)]
    document = {"info": {"year": 2017}, "licenses": [], "images": listed, "annotations": numbered}
    return json.dumps(document | more).encode()


@case
def some_captions_missing() -> Case:
    """An image with no caption file is kept, with the default."""
    files = photos("a.jpg", "b.jpg", "c.jpg") | {"a.txt": b"a red kite", "c.txt": b"a tower"}
    expect = each("caption", {"a.jpg": "a red kite", "b.jpg": "", "c.jpg": "a tower"})
    return layout(files, expect, "--field", "caption=.txt", "--default", "caption=")


@case
def missing_caption_names_the_default() -> Case:
    """Without a default the run stops, and the error names the flag that keeps the image."""
    files = photos("a.jpg", "b.jpg") | {"a.txt": b"a red kite"}
    return layout(files, {"refused": "--default"}, "--field", "caption=.txt")


@case
def caption_rows() -> Case:
    """A table with several rows for each image gives all of its captions, in the rows' order."""
    rows = [f'{name},"{text}"' for name, texts in CAPTIONS.items() for text in texts]
    files = under("Images", photos(*CAPTIONS)) | {"captions.txt": lines("image,caption", *rows)}
    flags = "--labels", "captions.txt", "--field", "caption=caption", "--kind", "caption=texts"
    return layout(files, each("caption", CAPTIONS), *flags, source="Images")


@case
def caption_lists_are_not_tags() -> Case:
    """Lists of sentences are several captions."""
    rows = [json.dumps({"file_name": name, "text": texts}) for name, texts in CAPTIONS.items()]
    files = photos(*CAPTIONS) | {"metadata.jsonl": lines(*rows)}
    return layout(files, each("caption", CAPTIONS), "--field", "caption=text")


@case
def coco_captions() -> Case:
    """COCO's annotations are joined to its images by id."""
    rows = [{"image_id": 70 + int(n[0]), "caption": t} for n, ts in CAPTIONS.items() for t in ts]
    files = under("val2017", photos(*CAPTIONS)) | {"captions_val2017.json": coco(rows)}
    flags = "--field", "caption=caption", "--kind", "caption=texts"
    table = "--labels", "captions_val2017.json"
    return layout(files, each("caption", CAPTIONS), *table, *flags, source="val2017")


@case
def mask_in_colours() -> Case:
    """A table of colours turns a painted mask into ids, which count its rows from 0."""
    colours = np.array([[64, 128, 64], [192, 0, 128], [0, 0, 0]], np.uint8)
    table = lines("name,r,g,b", "Animal,64,128,64", "Archway,192,0,128", "Void,0,0,0")
    files = photos("train/1.png") | {"train_labels/1_L.png": encode(colours[IDS], "PNG")}
    expect = each("ids", {"train/1.png": IDS[..., None].tolist()})
    flags = "--images", "train/{id}.png", "--field", "ids=train_labels/{id}_L.png"
    return layout(files | {"colours.csv": table}, expect, *flags, "--mask-ids", "ids=colours.csv")


@case
def mask_values_mapped() -> Case:
    """A table of values and ids renumbers a grey mask."""
    mask = encode(np.array([0, 7, 26], np.uint8)[IDS], "PNG")
    files = photos("img/1.png") | {"ann/1.png": mask}
    files["ids.csv"] = lines("value,id", "0,255", "7,0", "26,13")
    expect = each("ids", {"img/1.png": np.array([255, 0, 13])[IDS][..., None].tolist()})
    flags = "--images", "img/{id}", "--field", "ids=ann/{id}", "--mask-ids", "ids=ids.csv"
    return layout(files, expect, *flags)


@case
def depth_16_bits() -> Case:
    """A 16-bit depth map keeps its low byte."""
    depth = (np.arange(256).reshape(16, 16) * 199 + 3).astype(np.uint16)
    files = photos("rgb/1.png") | {"depth/1.png": encode(depth, "PNG")}
    flags = "--images", "rgb/{id}", "--field", "depth=depth/{id}"
    return layout(files, each("depth", {"rgb/1.png": depth[..., None].tolist()}), *flags)


@case
def sr_remainder() -> Case:
    """The large picture loses its last rows and columns, as super-resolution papers crop it."""
    files = {"HR/1.png": noise(34, 47), "LR/1.png": noise(8, 11)}
    files |= {"HR/2.png": noise(32, 32), "LR/2.png": noise(8, 8)}
    expect = each("image", {"HR/1.png": [32, 44, 3], "HR/2.png": [32, 32, 3]})
    return layout(files, expect, "--images", "HR/{id}", "--field", "low=LR/{id}")


@case
def npz_member() -> Case:
    """One array of an .npz file is picked by its name."""
    latent = np.arange(16, dtype=np.float16).reshape(4, 2, 2)
    files = photos("a.png") | {"a.npz": npz(latents=latent, original_size=np.array([16, 16]))}
    expect = each("latent", {"a.png": latent.tolist()})
    return layout(files, expect, "--field", "latent=.npz:latents")


@case
def numbered_shard_folders() -> Case:
    """A downloader's folders of numbered files are no classes, and the summary says so."""
    names = [f"{shard:05d}/{shard:05d}{n:04d}" for shard in range(3) for n in range(2)]
    files = photos(*(f"{name}.jpg" for name in names))
    return layout(files, {"says": "are not classes"})


@case
def missing_file_real_path() -> Case:
    """The error spells the missing file's path as it would be on disk."""
    files = photos("images/val/1.png", "images/val/2.png", "masks/val/1.png")
    flags = "--images", "images/{split}/{id}.png", "--field", "target=masks/{split}/{id}.png"
    return layout(files, {"refused": "masks/val/2.png"}, *flags)
