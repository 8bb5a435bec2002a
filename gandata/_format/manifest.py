"""The manifest: what a dataset holds. A folder without one is not a dataset."""

import enum
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from gandata._base.console import some
from gandata._base.errors import DatasetError, UsageError
from gandata._format import kinds
from gandata._format.kinds import ClassField, Field, ImageField, NumberField, TagsField
from gandata._format.pixels import Shape, common_forms
from gandata._format.schema import FIELD_NAME, Schema, cells, pictures_of
from gandata._storage.location import Location

FORMAT_VERSION = 3
MANIFEST = "gandata.json"
SKIPPED = "skipped.jsonl"
WORK = ".gandata-work"
SPLIT_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}")

_Read = Callable[[Location], bytes | None]


def shard_name(split: str, number: int, total: int) -> str:
    return f"{split}.tfrecord-{number:05d}-of-{total:05d}"


def index_name(shard: str) -> str:
    return f"index/{shard}.idx"


def labels_name(shard: str) -> str:
    return f"index/{shard}.labels"


def rows_name(shard: str) -> str:
    return f"index/{shard.replace('.tfrecord-', '-')}.rows"


def shard_files(shard: str) -> tuple[str, str, str, str]:
    return shard, index_name(shard), labels_name(shard), rows_name(shard)


def in_usual_order(splits: Iterable[str]) -> list[str]:
    rank = {"train": 0, "validation": 1, "test": 3}
    return sorted(splits, key=lambda split: (rank.get(re.sub("[A-Z]$", "", split), 4), split))


class Cause(enum.StrEnum):
    BAD = "bad"  # stops the run, unless --on-error is skip
    UNWANTED = "unwanted"  # left out on request, as by --min-size


class Reject(NamedTuple):
    """Something that was left out, and why."""

    key: str
    reason: str
    split: str = ""
    cause: Cause = Cause.BAD
    field: str = ""  # the one at fault, unless that is the example's own image
    advice: str = ""  # a flag that would keep the example


@dataclass(frozen=True)
class Shard:
    name: str
    count: int
    bytes: int
    sha256: str
    inputs: str
    # What follows lets a later run keep this shard without decoding it.
    shape: Shape | None = None
    encoding: str | None = None
    skipped: int = 0
    pictures: dict[str, tuple[Shape, str]] = field(default_factory=dict)  # besides `image`
    defaults: dict[str, int] = field(default_factory=dict)  # how many got each field's default

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "name" and value != {}}

    @classmethod
    def from_json(cls, name: str, entry: Mapping[str, Any]) -> "Shard":
        shape = entry.get("shape")
        return cls(
            name,
            _count(entry["count"]),
            _count(entry["bytes"]),
            str(entry["sha256"]),
            str(entry["inputs"]),
            None if shape is None else _shape(shape),
            entry.get("encoding"),
            _count(entry.get("skipped", 0)),
            {n: (_shape(sides), str(e)) for n, (sides, e) in entry.get("pictures", {}).items()},
            {name: _count(count) for name, count in entry.get("defaults", {}).items()},
        )


def stored_forms(shards: Sequence[Shard]) -> dict[str, tuple[Shape, str]]:
    """The shape and the encoding that each picture has over all these shards."""
    images = [("image", s.shape, s.encoding) for s in shards if s.shape and s.encoding]
    return common_forms(images + [(n, *form) for s in shards for n, form in s.pictures.items()])


@dataclass(frozen=True)
class Info:
    """What a dataset holds.

    Attributes:
        splits: The number of examples, by split name.
        shape: (height, width, channels), with None where it varies. It is None without images.
        classes: The class names by id; empty without class labels.
        fingerprint: A digest of the classes and the shards' checksums.
        fields: Each field's kind, shape, dtype and names, by its name.
    """

    splits: dict[str, int]
    shape: Shape | None
    classes: tuple[str, ...]
    fingerprint: str
    fields: dict[str, Field] = field(default_factory=dict, compare=False, repr=False)


class Origin(NamedTuple):
    """What a derived dataset was computed from."""

    fingerprint: str  # of its source
    root: str  # that of the converted dataset whose examples all of these describe
    parts: dict[str, list[str]]  # the fields of each of the source's parts, by its fingerprint


@dataclass(frozen=True)
class Manifest:
    schema: Schema
    recipe: dict[str, Any]
    splits: dict[str, tuple[Shard, ...]]
    skipped: int = 0
    origin: Origin | None = None

    @property
    def other_fields(self) -> dict[str, Field]:
        return {name: f for name, f in self.schema.items() if name not in ("image", "label")}

    @property
    def version(self) -> int:
        return max((f.version for f in self.other_fields.values()), default=1) if self.image else 3

    @property
    def shards(self) -> list[Shard]:
        return [shard for shards in self.splits.values() for shard in shards]

    @property
    def classes(self) -> tuple[str, ...]:
        label = self.schema.get("label")
        return label.names if isinstance(label, ClassField) else ()

    @property
    def image(self) -> ImageField | None:
        return cast(ImageField | None, self.schema.get("image"))

    def needs_image(self, purpose: str) -> ImageField:
        if self.image is None:
            fields = some(list(self.schema))
            raise DatasetError(f"{purpose} needs pictures, and this dataset has only {fields}.")
        return self.image

    @property
    def label_kind(self) -> str:
        """What version 1 of the format calls the label's kind."""
        label = self.schema.get("label")
        return "none" if label is None else "class" if label.kind == "class" else "vector"

    def split(self, name: str, shown: str = "This dataset") -> tuple[Shard, ...]:
        if name not in self.splits:
            known = ", ".join(map(repr, self.splits))
            raise UsageError(f"There is no split {name!r}. {shown} has {known}.")
        return self.splits[name]

    def info(self) -> Info:
        checksums = sorted((shard.name, shard.sha256) for shard in self.shards)
        names = sorted((name, other.names) for name, other in self.other_fields.items())
        digest = hashlib.sha256(json.dumps([self.classes, checksums, *names]).encode())
        counts = {name: sum(s.count for s in shards) for name, shards in self.splits.items()}
        return Info(
            counts,
            self.image.shape if self.image else None,
            self.classes,
            digest.hexdigest(),
            dict(self.schema),
        )

    def to_bytes(self) -> bytes:
        splits = {
            name: {"shards": [shard.to_json() for shard in shards]}
            for name, shards in self.splits.items()
        }
        label = self.schema.get("label", Field())
        tags = {"tags": True} if isinstance(label, TagsField) else {}
        fields = {name: kinds.field_to_json(described) for name, described in self.schema.items()}
        document = {
            "format_version": self.version,
            "shape": self.image and self.image.shape,
            "encoding": self.image and self.image.encoding,
            "label": {"kind": self.label_kind, "names": label.names, **tags},
            **({"fields": fields} if self.version > 1 else {}),
            "recipe": self.recipe,
            **({"derived_from": self.origin._asdict()} if self.origin else {}),
            "skipped": self.skipped,
            "splits": splits,
        }
        return json.dumps(document, indent=1).encode() + b"\n"


def _count(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError(f"{value!r} is not a count")
    return value


def _shape(sides: Sequence[Any]) -> Shape:
    height, width, channels = sides
    if _count(channels) not in (1, 3, 4):
        raise ValueError(f"{channels} channels")
    height, width = (None if side is None else _count(side) for side in (height, width))
    return height, width, channels


def _from_json(document: Mapping[str, Any]) -> Manifest:
    splits = {}
    for split, body in document["splits"].items():
        if not SPLIT_NAME.fullmatch(split):
            raise ValueError(f"{split!r} is not a split name")
        entries = body["shards"]
        splits[split] = tuple(
            Shard.from_json(shard_name(split, number, len(entries)), entry)
            for number, entry in enumerate(entries)
        )
    shape, encoding, schema = document["shape"], document["encoding"], dict[str, Field]()
    if shape is not None or document["format_version"] < 3:
        schema["image"] = ImageField(shape=_shape(shape), encoding=encoding)
        if not schema["image"].is_sound:
            raise ValueError(f"encoding {encoding!r} with shape {shape}")
    kind, names = document["label"]["kind"], tuple(map(str, document["label"].get("names", ())))
    if kind not in ("class", "vector", "none"):
        raise ValueError(f"unknown label kind {kind!r}")
    if kind != "none":
        vector = TagsField if document["label"].get("tags") else NumberField
        schema["label"] = ClassField(names) if kind == "class" else vector(names)
    for name, described in document["fields"].items() if document["format_version"] > 1 else ():
        if not FIELD_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not a field's name")
        if schema.setdefault(name, field := kinds.field_from_json(described)) != field:
            raise ValueError(f"it describes {name} in two ways")
    skipped = _count(document.get("skipped", 0))
    recipe = dict(document["recipe"])
    if recipe.get("size") is not None:
        _shape([*recipe["size"], 3])
    if any(type(recipe.get(name, {})) is not dict for name in ("libraries", "fields", "halves")):
        raise ValueError("its recipe has a value of the wrong type")
    source = document.get("derived_from")
    origin = source and Origin(source["fingerprint"], source["root"], dict(source["parts"]))
    _check_pictures(manifest := Manifest(schema, recipe, splits, skipped, origin))
    return manifest


def _check_pictures(manifest: Manifest) -> None:
    """The pictures' shapes must agree with their scales, and with those that the shards list."""
    listed, grid = stored_forms(manifest.shards), cells(manifest.schema)
    for name, picture in pictures_of(manifest.schema).items():
        shape, encoding = listed.get(name, (picture.shape, picture.encoding))
        in_grid = [side and side * grid["image"] for side in shape[:2]]
        if (shape, encoding) != (picture.shape, picture.encoding):
            raise ValueError(f"its shards have another shape or encoding for {name}")
        if in_grid != [side and side * grid[name] for side in manifest.schema["image"].shape[:2]]:
            raise ValueError(f"the scale of {name} does not fit its shape")


def find_manifest(folder: Location, read: _Read = Location.read_if_there) -> Manifest | None:
    path = folder / MANIFEST
    if (data := read(path)) is None:
        return None
    try:
        document = json.loads(data)
        if (version := _count(document["format_version"])) > FORMAT_VERSION:
            raise DatasetError(
                f"{folder} has format version {version}, and this gandata reads up to "
                f"version {FORMAT_VERSION}. Upgrade gandata."
            )
        return _from_json(document)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"no field {error}" if isinstance(error, KeyError) else error
        raise DatasetError(
            f"{path} is damaged ({cause}). Restore it, or convert again into a new folder."
        ) from None


def read_manifest(folder: Location, read: _Read = Location.read_if_there) -> Manifest:
    if manifest := find_manifest(folder, read):
        return manifest
    with suppress(PermissionError):
        if read(folder / WORK / "owned.json") is not None:
            raise DatasetError(
                f"{folder} is an unfinished dataset. Run the same convert or derive to finish it."
            )
    raise DatasetError(
        f"There is no dataset at {folder}: {MANIFEST} was not found. "
        "Make one with: gandata convert SOURCE DEST"
    )


def read_skipped(folder: Location) -> list[Reject]:
    """The rows of `skipped.jsonl`; none if it is missing or damaged, which `verify` reports."""
    try:
        rows = map(json.loads, ((folder / SKIPPED).read_optional() or b"").splitlines())
        return [Reject(str(row["key"]), str(row["reason"]), row.get("split", "")) for row in rows]
    except (ValueError, KeyError, TypeError):
        return []


def skipped_text(rejects: Iterable[Reject]) -> bytes:
    rows = ({"key": r.key, "reason": r.reason, "split": r.split} for r in rejects)
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return "".join(lines).encode(errors="backslashreplace")
