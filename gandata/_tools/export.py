"""A dataset as image files. Pixels and labels survive a round trip; no name can escape DEST."""

import json
import os
import re
import tempfile
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from gandata._base.console import some, warn
from gandata._base.errors import DatasetError, UsageError
from gandata._dataset.joins import Dataset, JoinPart
from gandata._format.kinds import UNLABELLED, TagsField, fields_to_json
from gandata._format.manifest import Manifest, read_manifest
from gandata._format.schema import Example, Schema
from gandata._images import encode
from gandata._sources.files import names
from gandata._sources.formats import exported
from gandata._sources.intake import intake
from gandata._storage.audience import Audience
from gandata._storage.location import Location, normalize
from gandata._tools.scan import map_examples

_TABLE = "dataset.json"
_MAX_NAME_BYTES = 120
_RESERVED = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?")  # on Windows
_UNLABELLED_FOLDER = "unlabelled"

Save = Callable[[str, bytes], None]


class _Names:
    """Safe names that stay distinct on any file system, also one that ignores case."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def new(self, folder: str, wanted: str) -> str:
        name = unicodedata.normalize("NFC", re.sub(r'[\x00-\x1f\x7f-\x9f/\\:*?"<>|]', "_", wanted))
        name = name.encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore").rstrip(". ")
        if not name or names.is_junk(name) or _RESERVED.fullmatch(name):
            name = f"_{name}_"
        first = path = f"{folder}/{name}"
        while path.casefold() in self._uses:
            self._uses[first.casefold()] += 1
            path = f"{first}-{self._uses[first.casefold()]}"
        self._uses[path.casefold()] = 1
        return path


def export(path: str, dest: str, split: str | None, limit: int | None) -> int:
    """Write a folder, or StyleGAN3's zip. Returns the number of images."""
    folder, dest = Location.of(path), normalize(dest)
    manifest = read_manifest(folder)
    is_zip = dest.lower().endswith(".zip")
    if Location(dest).is_remote:
        raise UsageError(f"export writes to a local disk, not to {dest}.")
    if re.search(r"(?i)\.(tar(\.\w+)?|tgz|7z|rar)$", dest):
        raise UsageError(f"export writes a folder or a .zip, and {dest} is named like neither.")
    if is_zip:
        split = _zip_split(manifest, split)
    splits = list(manifest.splits) if split is None else [split]
    for name in splits:
        manifest.split(name)
    has_fields = not is_zip and bool(manifest.other_fields or not manifest.image)
    to_files = partial(_as_files, is_zip)
    examples = map_examples(to_files, folder, manifest, splits, limit, "Exporting")
    place = _folder_places(manifest)
    rows, described = list[tuple[Any, Any]](), []
    audience = Audience.of(Dataset([JoinPart(folder, manifest)]).files, Location(dest))
    with (_new_zip if is_zip else _new_folder)(dest, audience) as save:
        for name, (key, _, fields) in examples:
            label, number = fields.get("label"), len(rows)
            stem = f"{number // 1000:05d}/img{number:08d}" if is_zip else place(name, key, label)
            for field, data in fields.items():
                if isinstance(data, bytes) and (has_fields or field == "image"):
                    above = "" if field == "image" else f"fields/{field}/"
                    fields[field] = above + stem + _extension(data)
                    save(fields[field], data)
            rows.append((fields.get("image"), label))
            if has_fields:
                described.append((key, name, fields))
        if has_fields:
            schema = fields_to_json(manifest.schema)
            save(exported.TABLE, json.dumps({"fields": schema, "examples": described}).encode())
        if manifest.image:
            save(_TABLE, _table(manifest, rows, splits, is_zip))
    return len(rows)


def _zip_split(manifest: Manifest, asked: str | None) -> str:
    height, width, _ = manifest.needs_image("StyleGAN's zip").shape
    if not height or height != width or height.bit_count() != 1:
        warn("StyleGAN itself needs square images of one size, a power of two. These are not.")
    if manifest.other_fields:
        others = some(list(manifest.other_fields))
        warn(f"StyleGAN's zip holds only images and labels. Export to a folder to keep {others}.")
    if asked is not None:
        return asked
    if len(manifest.splits) > 1:
        warn("A zip holds one split: train, unless --split names another.")
        return "train"
    return next(iter(manifest.splits))


def _as_files(png_only: bool, schema: Schema, example: Example) -> Example:
    """Pictures and arrays as files' bytes, and the rest as values for JSON.

    Stored files are copied, except for StyleGAN, which takes the channel count from the file.
    """
    for name, field in schema.items():
        stored = example.fields[name]
        if png_only and field.kind == "image":
            example.fields[name] = encode.png(field.decode(stored))
        elif name != "label":
            example.fields[name] = intake(field).exported(stored)
    return example


def _extension(data: bytes) -> str:
    return {0x89: ".png", 0x93: ".npy"}.get(data[0], ".jpg")


def _folder_places(manifest: Manifest) -> Callable[[str, str, Any], str]:
    safe = _Names()
    # The same class has the same folder in every split.
    folders = [safe.new("", name) for name in (*manifest.classes, _UNLABELLED_FOLDER)]

    def place(split: str, key: str, label: Any) -> str:
        wanted = names.base_name(names.stem(key) if names.is_image(key) else key)
        return safe.new(split + (folders[label] if manifest.classes else ""), wanted)

    return place


def _table(
    manifest: Manifest, rows: list[tuple[str, Any]], splits: list[str], is_zip: bool
) -> bytes:
    """StyleGAN's label table, with what folder names and PNG files can't say beside it."""
    hints: dict[str, Any] = {"channels": manifest.schema["image"].shape[2]}
    if label := manifest.schema.get("label"):
        hints["classes" if manifest.classes else "columns"] = label.names
    if isinstance(label, TagsField):
        hints["tags"] = True
    if not is_zip:
        hints["splits"] = splits
    unlabelled = sum(value in (None, UNLABELLED) for _, value in rows)
    if is_zip and 0 < unlabelled < len(rows):
        raise DatasetError(
            f"{unlabelled:,} examples have no label, which StyleGAN's zip can't say. "
            "Export to a folder."
        )
    is_null = not label or (is_zip and unlabelled)
    return json.dumps({"labels": None if is_null else rows, "gandata": hints}).encode()


@contextmanager
def _staging(dest: str) -> Iterator[str]:
    """A place beside DEST, so that an export that fails leaves nothing that looks finished."""
    holder = dest if os.path.isdir(dest) else os.path.dirname(os.path.abspath(dest))
    os.makedirs(holder, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".gandata-export-", dir=holder) as scratch:
        yield f"{scratch}/export"


def _refuse_taken(dest: str) -> None:
    if os.path.lexists(dest):
        raise DatasetError(f"{dest} exists already, and export overwrites nothing. Choose another.")


@contextmanager
def _new_zip(dest: str, audience: Audience) -> Iterator[Save]:
    _refuse_taken(dest)
    with _staging(dest) as staged:
        with zipfile.ZipFile(staged, "x") as archive:

            def save(name: str, data: bytes) -> None:
                entry = zipfile.ZipInfo(name)
                entry.external_attr = 0o644 << 16
                archive.writestr(entry, data)

            yield save
        audience.narrow(staged)
        _refuse_taken(dest)
        os.rename(staged, dest)


@contextmanager
def _new_folder(dest: str, audience: Audience) -> Iterator[Save]:
    if not os.path.isdir(dest) or not all(map(names.is_junk, os.listdir(dest))):
        _refuse_taken(dest)
    with _staging(dest) as staged:

        def save(name: str, data: bytes) -> None:
            os.makedirs(os.path.dirname(f"{staged}/{name}"), exist_ok=True)
            with open(f"{staged}/{name}", "xb") as file:
                file.write(data)
            audience.narrow(file.name)

        yield save
        os.makedirs(dest, exist_ok=True)
        for name in os.listdir(staged):
            audience.narrow(f"{staged}/{name}")
            _refuse_taken(f"{dest}/{name}")
            os.rename(f"{staged}/{name}", f"{dest}/{name}")
