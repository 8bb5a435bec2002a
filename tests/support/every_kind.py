"""A small source with a field of every kind, and what each example should hold."""

import io
import json

import numpy as np
from PIL import Image

from tests.support.helpers import encoded, write

FLAGS = [
    "--images",
    "images/{id}",
    "--field",
    "target=targets/{id}",
    "--field",
    "low=low/{id}",
    "--field",
    "segmentation=masks/{id}",
    "--kind",
    "segmentation=mask",
    "--field",
    "latent=latents/{id}.npy",
    "--field",
    "caption=text",
    "--field",
    "style=font",
    "--kind",
    "style=class",
    "--field",
    "weight=weight",
    "--field",
    "topics=topics",
    "--kind",
    "topics=tags",
    "--label-column",
    "animal",
]


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def palette_png(ids, **options):
    image = Image.fromarray(ids.astype(np.uint8), "P")
    image.putpalette(bytes((37 * n + 90) % 256 for n in range(768)))
    image.save(buffer := io.BytesIO(), "PNG", **options)
    return buffer.getvalue()


def enlarged(pixels, factor):
    return pixels.repeat(factor, -3).repeat(factor, -2)


def expected(n, height=8, width=12):
    """`image` is `low` enlarged, `target` is its negative, and the mask follows its red."""
    count = height * width * 3 // 4
    low = ((np.arange(count) * 23 + 41 * n) % 255 + 1).astype(np.uint8).reshape(height // 2, -1, 3)
    image = enlarged(low, 2)
    return {
        "image": image,
        "label": n % 2,
        "target": 255 - image,
        "low": low,
        "segmentation": image[..., :1].astype(np.int32) * 200,
        "latent": np.arange(6, dtype=np.float16).reshape(2, 3) + n,
        "caption": f"Picture n\u00ba {n}, <b>bold</b>",
        "style": n % 3,
        "weight": n / 4,
        "topics": [1, n % 2, n > 2],
        "key": f"images/{n}.png",
    }


def source(folder, count=5, sides=lambda n: (8, 12)):
    files, rows = {}, []
    for n in range(count):
        e = expected(n, *sides(n))
        for name, field in (("images", "image"), ("targets", "target"), ("low", "low")):
            files[f"{name}/{n}.png"] = encoded(e[field])
        files[f"masks/{n}.png"] = encoded(e["segmentation"][..., 0].astype(np.uint16))
        files[f"latents/{n}.npy"] = npy(e["latent"])
        row = {"file_name": e["key"], "animal": ("cat", "dog")[n % 2], "text": e["caption"]}
        topics = [name for name, hot in zip("abc", e["topics"], strict=True) if hot]
        rows.append(row | {"font": f"font{n % 3}", "weight": n / 4, "topics": topics})
    return write(folder, files | {"metadata.jsonl": "\n".join(map(json.dumps, rows))})
