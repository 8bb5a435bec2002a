"""What a pass over the source finds, and the choices that follow from it."""

import importlib.metadata
import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from gandata._convert import placement
from gandata._errors import DatasetError, UsageError
from gandata._format.kinds import UNLABELLED
from gandata._format.schema import Example
from gandata._images.render import LIBRARIES, Dimensions, Rendering
from gandata._options import Options
from gandata._sources.files.tree import File

_LARGEST_RAW = 128 * 128
_BYTES_PER_SAMPLE = {"raw": 1.0, "png": 0.65, "auto": 0.65, "jpeg": 0.22}  # of typical photos


@dataclass
class Census:
    counts: dict[str, int] = field(default_factory=partial(defaultdict, int))  # by split
    source_bytes: dict[str, int] = field(default_factory=partial(defaultdict, int))  # by split
    shapes: set[Dimensions | None] = field(default_factory=set)  # None for encoded images
    has_files: bool = False
    unlabelled: int = 0

    def add(self, example: Example, split: str, entry_length: int) -> None:
        image = example.fields["image"]
        if isinstance(image, File):
            self.has_files, entry_length = True, image.size
        self.shapes.add(image[0] if type(image) is tuple else None)
        self.counts[split] += 1
        self.source_bytes[split] += entry_length
        self.unlabelled += example.fields.get("label") == UNLABELLED

    def rendering(self, options: Options, default_channels: int, shown: str) -> Rendering:
        found = {shape[2] if shape else default_channels for shape in self.shapes}
        if not options.channels and len(found) > 1:
            raise DatasetError(
                f"{shown} mixes images of {sorted(found)} channels. Choose with --channels."
            )
        channels, size, encoding = options.channels or found.pop(), options.size, options.encoding
        if encoding == "jpeg" and channels == 4:
            raise UsageError(f"{shown} has an alpha channel, and JPEG has none. Add --channels 3.")
        is_fixed = size is not None and options.fit != "shrink"
        if encoding == "auto":
            if None in self.shapes:
                is_raw = size is not None and is_fixed and size[0] * size[1] <= _LARGEST_RAW
            else:
                is_raw = is_fixed or len({shape[:2] for shape in self.shapes if shape}) == 1
            encoding = "raw" if is_raw else "auto"
        quality = options.quality if encoding == "jpeg" else None
        return Rendering(size, options.fit, channels, encoding, quality, options.min_size)

    def copies_only(self, rendering: Rendering) -> bool:
        """Whether no example needs decoding or resizing."""
        return all(map(rendering.copies, self.shapes))

    def recipe(self, rendering: Rendering, options: Options) -> dict[str, Any]:
        """The manifest's record of how the dataset is made. `inputs` digests it."""
        used = () if self.copies_only(rendering) else LIBRARIES
        libraries = {name: importlib.metadata.version(name) for name in used}
        selection = {"holdout": options.holdout, "limit": options.limit, "libraries": libraries}
        return dict(json.loads(json.dumps(asdict(rendering) | selection)))

    def shard_count(self, split: str, rendering: Rendering, options: Options) -> int:
        kept = min(self.counts[split], options.limit or self.counts[split])
        source = self.source_bytes[split] / self.counts[split]
        factor = _BYTES_PER_SAMPLE[rendering.encoding]
        if rendering.size:
            record = rendering.size[0] * rendering.size[1] * rendering.channels * factor
            record = record * 4 / 3 if rendering.fit == "shrink" else record
        elif None not in self.shapes:
            record = source * factor
        elif rendering.encoding == "auto":
            record = source
        else:
            record = source / _BYTES_PER_SAMPLE["jpeg"] * factor
        return options.shards or placement.shard_count(kept, kept * record)
