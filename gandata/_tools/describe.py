"""What a dataset holds, from its manifest alone."""

import shlex
from collections import Counter
from typing import Any

from gandata._base.console import byte_size, columns, counted, printable
from gandata._format.kinds import field_to_json
from gandata._format.manifest import Manifest, read_skipped
from gandata._storage.location import Location

_SKIPPED_SHOWN = 10


def facts(folder: Location, manifest: Manifest) -> dict[str, Any]:
    """The fields of `inspect --json`. They may be added to, never changed."""
    info, skipped = manifest.info(), read_skipped(folder) if manifest.skipped else []
    splits = {
        name: {"count": info.splits[name], "shards": len(own), "bytes": sum(s.bytes for s in own)}
        for name, own in manifest.splits.items()
    }
    return {
        "format_version": manifest.version,
        "splits": splits,
        "shape": info.shape,
        "encoding": manifest.image and manifest.image.encoding,
        "label": manifest.label_kind,
        "classes": info.classes,
        "columns": manifest.schema["label"].names if manifest.label_kind == "vector" else (),
        "fields": {name: field_to_json(field) for name, field in manifest.schema.items()},
        "bytes": sum(shard.bytes for shard in manifest.shards),
        "recipe": manifest.recipe,
        "skipped": [{"key": reject.key, "reason": reject.reason} for reject in skipped],
        "fingerprint": info.fingerprint,
    } | ({"derived_from": manifest.origin.fingerprint} if manifest.origin else {})


def overview(manifest: Manifest) -> list[tuple[str, str]]:
    label, image = manifest.schema.get("label"), manifest.image
    defaults = sum((Counter(shard.defaults) for shard in manifest.shards), Counter[str]())
    heading = "labels" if manifest.label_kind == "vector" else "classes"
    size = byte_size(sum(shard.bytes for shard in manifest.shards))
    shards = counted(len(manifest.shards), "shard")
    splits = ", ".join(f"{name} {count:,}" for name, count in manifest.info().splits.items())
    return [
        ("splits", splits),
        (heading, label.describe() if label else "none"),
        ("shape", image.describe() if image else "no pictures"),
        *((name, f"{f.kind}, {f.describe()}") for name, f in manifest.other_fields.items()),
        *(
            ("default", f"{counted(n, 'example')} got it for {name}")
            for name, n in defaults.items()
        ),
        ("size", f"{size} in {shards}" + (f", as {image.stored_as}" if image else "")),
    ]


def recipe_flags(manifest: Manifest) -> str:
    """The options that would make it again."""
    if manifest.origin:
        own = manifest.recipe["derive"].items()
        arguments = ", ".join(f"{name}={v!r}" for name, v in own if v and name != "returned")
        return f"derived from {manifest.origin.fingerprint[:12]} with {arguments}"
    given = {name: value for name, value in manifest.recipe.items() if value is not None}
    libraries, halves = given.pop("libraries", {}), given.pop("halves", {})
    defaults = given.pop("defaults", {})
    for name in (
        "fields",
        "members",
        "mask_ids",
        *(() if manifest.image else ("channels", "encoding")),
    ):
        given.pop(name, None)
    if isinstance(given.get("pixel_range"), list):
        given["pixel_range"] = ":".join(map(str, given["pixel_range"]))
    if "size" in given:
        given["size"] = "{1}x{0}".format(*given["size"])
    else:
        given.pop("fit", None)
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in given.items())
    flags += "".join(f" --field {name}={side}" for name, side in halves.items())
    flags += "".join(f" --default {shlex.quote(f'{n}={value}')}" for n, value in defaults.items())
    versions = ", ".join(f"{name} {version}" for name, version in libraries.items())
    return flags + (f" ({versions})" if versions else "")


def text(folder: Location, manifest: Manifest, known: dict[str, Any]) -> str:
    count = manifest.skipped
    rows = [
        *overview(manifest),
        ("recipe", recipe_flags(manifest)),
        ("fingerprint", known["fingerprint"]),
        ("skipped", f"{count:,}, listed in skipped.jsonl" if count else "nothing"),
    ]
    for name, tally in known.get("findings", {}).items():
        if name == "drop":
            rows.append(("to drop", counted(tally, "image")))
        else:
            groups = f" in {counted(tally['groups'], 'group')}" if name != "blank" else ""
            images = counted(tally["images"], "image") + groups
            rows.append(
                (name if name == "mirrored" else f"{name}s", images if tally["images"] else "none")
            )
    lines = [printable(folder.path), columns(rows)]
    if skipped := known["skipped"][:_SKIPPED_SHOWN]:
        lines.append(columns([(row["key"], row["reason"]) for row in skipped], indent="    "))
    return "\n".join(lines)
