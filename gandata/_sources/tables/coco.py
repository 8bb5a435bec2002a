"""COCO's JSON as a table with one row for each annotation."""

import itertools
from typing import Any

from gandata._sources.files import names
from gandata._sources.tables.grid import Grid, cell_text

_OUTLINES = (
    "segmentation",
    "keypoints",
    "segments_info",
)  # most of a file, and of no use as a cell


def is_coco(document: dict[str, Any]) -> bool:
    return all(isinstance(document.get(name), list) for name in ("images", "annotations"))


def grid_of(document: dict[str, Any]) -> Grid:
    """A row has its image's columns, the annotation's own, and its category's name."""
    images, annotations = document["images"], document["annotations"]
    of_image = [name for name in _keys(images) if name not in ("id", "file_name")]
    keys = [name for name in _keys(annotations) if name not in _OUTLINES]
    categories = {str(c["id"]): _cell(c.get("name")) for c in document.get("categories") or ()}
    has_categories = bool(categories) and "category_id" in keys and "category" not in keys
    header = ["file_name", *of_image]
    header += [f"annotation_{name}" if name in header else name for name in keys]
    described = {}
    for image in images:
        name = image.get("file_name") or names.base_name(image.get("coco_url", ""))
        described[str(image["id"])] = [_cell(name), *(_cell(image.get(n)) for n in of_image)]
    rows = []
    for number, annotation in enumerate(annotations):
        annotations[number] = None  # so that its memory serves the rows
        image_id = str(annotation["image_id"])
        start = described.get(image_id) or [f"image_id {image_id}", *[""] * len(of_image)]
        cells = start + [_cell(annotation.get(name)) for name in keys]
        if has_categories:
            category = annotation.get("category_id")
            cells.append(categories.get(str(category), _cell(category)))
        rows.append((number + 1, cells))
    return Grid(rows, header + ["category"] * has_categories, is_coco=True)


def _keys(records: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(itertools.chain.from_iterable(records)))


def _cell(value: Any) -> str:
    return names.clean((str(value) if type(value) in (str, int) else cell_text(value)).strip())
