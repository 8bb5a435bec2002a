"""What a dataset holds, from its manifest alone."""

from collections import Counter
from typing import Any

from gandata._base.console import byte_size, columns, counted, printable
from gandata._base.wording import flag
from gandata._format.kinds import fields_to_json
from gandata._format.manifest import Manifest, read_skipped
from gandata._storage.location import Location

_SKIPPED_SHOWN = 10


def facts(folder: Location, manifest: Manifest) -> dict[str, Any]:
    """The fields of `inspect --json`. They may be added to, never changed."""
    info, skipped = manifest.info(), read_skipped(folder) if manifest.skipped else []
    splits = {
        name: {
            "count": info.splits[name],
            "shards": len(shards),
            "bytes": sum(s.bytes for s in shards),
        }
        for name, shards in manifest.splits.items()
    }
    recipe = {"derive": manifest.options}
    if manifest.renderer:
        recipe = manifest.options | {"libraries": manifest.renderer.libraries}
    return {
        "format_version": manifest.version,
        "splits": splits,
        "shape": info.shape,
        "encoding": manifest.image and manifest.image.encoding,
        "label": manifest.label_kind,
        "classes": info.classes,
        "columns": manifest.schema["label"].names if manifest.label_kind == "vector" else (),
        "fields": fields_to_json(manifest.schema),
        "bytes": sum(shard.bytes for shard in manifest.shards),
        "recipe": recipe,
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
    given = {name: value for name, value in manifest.options.items() if value}
    if manifest.origin:
        arguments = ", ".join(f"{name}={v!r}" for name, v in given.items() if name != "returned")
        return f"derived from {manifest.origin.fingerprint[:12]} with {arguments}"
    by_field = {"fields": given.pop("halves", {}), "defaults": given.pop("defaults", {})}
    hidden = ["fields", "kinds", "members", "mask_ids", *(() if "size" in given else ["fit"])]
    hidden += () if manifest.image else ("channels", "encoding")
    if "pixel_range" in given:
        given["pixel_range"] = "{}:{}".format(*given["pixel_range"])
    if "size" in given:
        given["size"] = "{1}x{0}".format(*given["size"])
    shown = {name: value for name, value in given.items() if name not in hidden} | by_field
    flags = " ".join(flag(name, value).command for name, value in shown.items() if value)
    libraries = manifest.renderer.libraries if manifest.renderer else {}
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
