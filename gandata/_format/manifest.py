"""The manifest: what a dataset holds. A folder without one is not a dataset."""

import enum
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, cast

import msgspec

from gandata._base.console import some
from gandata._base.errors import DatasetError, UsageError
from gandata._base.wording import Advice, Message, for_files
from gandata._format import kinds
from gandata._format.kinds import ClassField, Field, ImageField, NumberField, TagsField
from gandata._format.pixels import Shape, common_forms
from gandata._format.schema import FIELD_NAME, Schema, cells, pictures_of
from gandata._storage.location import Location

FORMAT_VERSION = 4
MANIFEST = "gandata.json"
SKIPPED = "skipped.jsonl"
WORK = ".gandata-work"
SPLIT_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}")

Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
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
    reason: str | Message
    split: str = ""
    cause: Cause = Cause.BAD
    field: str = ""  # the field at fault; empty if that is `image`
    advice: Advice | None = None

    @property
    def row(self) -> tuple[str, str, str]:
        """What `skipped.jsonl` says of it, which also gives the order there."""
        return self.key, for_files(self.reason), self.split


@dataclass(frozen=True)
class Shard:
    name: str
    count: Count
    bytes: Count
    sha256: str
    inputs: str  # a digest of the examples that it was made from, and of no option
    # What follows lets a later run keep this shard without decoding it.
    shape: Shape | None = None
    encoding: str | None = None
    skipped: Count = 0
    pictures: dict[str, tuple[Shape, str]] = field(default_factory=dict)  # besides `image`
    defaults: dict[str, Count] = field(default_factory=dict)  # how many got each field's default

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "name" and value != {}}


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


@dataclass(frozen=True)
class View:
    """What `derive` showed its function of the pictures, directly or through other fields."""

    of: Literal["nothing", "whole", "crop", "buckets", "unknown"]
    sizes: tuple[int | tuple[int, int], ...] = ()  # with Count in this union, msgspec 0.23 crashes
    fraction: float = 1
    step: Count = 64
    max_ratio: float = 4
    min_count: Count | None = None


@dataclass(frozen=True)
class Origin:
    """What a derived dataset was computed from."""

    fingerprint: str  # of its source
    root: str  # that of the converted dataset whose examples all of these describe
    parts: dict[str, list[str]]  # the fields of each dataset it descends from, by fingerprint
    views: dict[str, View] = field(default_factory=dict)  # by field


@dataclass(frozen=True)
class RendererVersion:
    """What, besides the options and the inputs, decides a picture's stored bytes."""

    number: int  # of gandata's rendering, and 0 before format version 4
    libraries: dict[str, str]


@dataclass(frozen=True)
class Manifest:
    schema: Schema
    options: dict[str, Any]  # of `convert` or `derive`, as JSON gives them back
    splits: dict[str, tuple[Shard, ...]]
    skipped: int = 0
    origin: Origin | None = None
    renderer: RendererVersion | None = None  # None if it was derived
    version: int = FORMAT_VERSION

    @property
    def other_fields(self) -> dict[str, Field]:
        return {name: f for name, f in self.schema.items() if name not in ("image", "label")}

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
        """The kind that the manifest's top-level `label` has."""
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

    @property
    def digest(self) -> str:
        """Of all that decides how the shards' bytes are read. docs/format.md defines it."""
        splits = {n: [(s.count, s.bytes, s.sha256) for s in self.splits[n]] for n in self.splits}
        covered = {"fields": kinds.fields_to_json(self.schema), "splits": splits}
        text = json.dumps(covered, sort_keys=True, separators=(",", ":"))
        return hashlib.sha256(text.encode()).hexdigest()

    def to_bytes(self) -> bytes:
        label = self.schema.get("label", Field())
        tags = {"tags": True} if isinstance(label, TagsField) else {}
        document = {
            "format_version": FORMAT_VERSION,
            "shape": self.image and self.image.shape,
            "encoding": self.image and self.image.encoding,
            "label": {"kind": self.label_kind, "names": label.names, **tags},
            "fields": kinds.fields_to_json(self.schema),
            "options": self.options,
            "renderer": self.renderer and asdict(self.renderer),
            "derived_from": self.origin and asdict(self.origin),
            "skipped": self.skipped,
            "splits": {n: {"shards": list(map(Shard.to_json, s))} for n, s in self.splits.items()},
            "digest": self.digest,
        }
        return json.dumps(document, indent=1).encode() + b"\n"


class _Label(msgspec.Struct):
    kind: Literal["class", "vector", "none"]
    names: tuple[str, ...] = ()
    tags: bool = False


class _Split(msgspec.Struct):
    shards: list[dict[str, Any]]


class _Options(TypedDict, total=False):
    """Those that gandata reads. The others are only compared and shown."""

    size: tuple[Count, Count] | Literal["aspect buckets"] | None
    pixel_range: tuple[float, float] | None
    halves: dict[str, str]
    defaults: dict[str, Any]
    returned: list[str]


class _Document(msgspec.Struct):
    """A manifest as its file has it. Entries that are not listed here are ignored."""

    format_version: int
    shape: Shape | None
    encoding: str | None
    label: _Label
    splits: dict[str, _Split]
    options: dict[str, Any]
    renderer: RendererVersion | None
    fields: dict[str, dict[str, Any]] = {}
    derived_from: Origin | None = None
    skipped: Count = 0
    digest: str = ""


def _from_json(given: dict[str, Any]) -> Manifest:
    if given["format_version"] < 4:  # one entry held both the options and the libraries
        recipe = dict(given["recipe"])
        renderer = {"number": 0, "libraries": recipe.pop("libraries", {})}
        given["options"] = recipe.get("derive", recipe)
        given["renderer"] = None if "derive" in recipe else renderer
    document, splits = msgspec.convert(given, _Document), {}
    msgspec.convert(document.options, _Options)
    for split, body in document.splits.items():
        if not SPLIT_NAME.fullmatch(split):
            raise ValueError(f"{split!r} is not a split name")
        total = len(body.shards)
        named = [e | {"name": shard_name(split, n, total)} for n, e in enumerate(body.shards)]
        splits[split] = msgspec.convert(named, tuple[Shard, ...])
    schema, origin, version = _schema(document), document.derived_from, document.format_version
    if origin and not schema.keys() >= set(document.options["returned"]):
        raise ValueError("it lacks a field that its function returned")
    manifest = Manifest(
        schema, document.options, splits, document.skipped, origin, document.renderer, version
    )
    _check_pictures(manifest)
    if version >= 4 and document.digest != manifest.digest:
        raise ValueError("its fields or shards are not those that its digest was made from")
    return manifest


def _schema(document: _Document) -> dict[str, Field]:
    """The top level describes `image` and `label`. From version 2 on, `fields` describes all."""
    schema, label = dict[str, Field](), document.label
    if document.shape is not None or document.format_version < 3:
        image = {"shape": document.shape, "encoding": document.encoding}
        schema["image"] = kinds.field_from_json(kinds.field_to_json(ImageField()) | image)
    if label.kind != "none":
        vector = TagsField if label.tags else NumberField
        schema["label"] = (ClassField if label.kind == "class" else vector)(label.names)
    if document.format_version == 1:
        return schema
    fields = {name: kinds.field_from_json(entry) for name, entry in document.fields.items()}
    for name in ("image", "label", *fields):
        if not FIELD_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not a field's name")
        if name in ("image", "label") and schema.get(name) != fields.get(name):
            raise ValueError(f"it describes {name} in two ways")
    return schema | fields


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
        if (version := msgspec.convert(document["format_version"], Count)) > FORMAT_VERSION:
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
    rows = (dict(zip(("key", "reason", "split"), r.row, strict=True)) for r in rejects)
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return "".join(lines).encode(errors="backslashreplace")
