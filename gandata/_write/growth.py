"""Saying when a dataset is much larger than its source, because lossy files became PNGs."""

from gandata._base.console import Tally, byte_size, some
from gandata._base.wording import flags
from gandata._format.manifest import Manifest
from gandata._images.notes import Note
from gandata._images.render import Rendering
from gandata._write.job import Outline

_LEAST_GROWTH = 1.5
_LEAST_SHARE = 0.05  # fewer pictures than this are not the reason for it


def can_be_jpeg(rendering: Rendering) -> bool:
    return rendering.encoding != "jpeg" and rendering.channels != 4


def reason(notes: Tally, total: float, growth: float) -> str | None:
    """Why `total` examples grew by this factor, if that is worth saying."""
    count, keys = max((v for (note, _), v in notes.items() if note is Note.GROWN), default=(0, []))
    if growth < _LEAST_GROWTH or count < _LEAST_SHARE * total:
        return None
    return (
        f"{growth:.1f} times its source. To lose nothing, {count / total:.0%} of the images became "
        f"PNGs, such as {some(keys)}: they were turned by EXIF, had a colour profile, or were in a "
        "format such as WebP, and other readers would get that wrong."
    )


def of_dataset(outline: Outline, manifest: Manifest, notes: Tally) -> str | None:
    means, rendering = outline.mean_source_bytes, outline.gate.rendering
    counts = manifest.info().splits
    source = sum(means.get(split, 0) * count for split, count in counts.items())
    size = sum(shard.bytes for shard in manifest.shards)
    if not source or not (why := reason(notes, sum(counts.values()), size / source)):
        return None
    way = f" For smaller records at a slight loss, add {flags(encoding='jpeg', overwrite=True)}"
    return f"The dataset takes {byte_size(size)}, {why}{way if can_be_jpeg(rendering) else ''}"
