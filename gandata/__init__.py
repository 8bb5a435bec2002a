"""Convert image datasets to sharded TFRecords, and stream them back.

Each name is imported on first use, so `import gandata` loads neither Beam nor TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING

from gandata._errors import DatasetError

if TYPE_CHECKING:
    from gandata import augment as augment
    from gandata import beam as beam
    from gandata._convert.api import convert
    from gandata._format.manifest import Info
    from gandata._load.api import distribute, load, load_eval
    from gandata._read.mixture import info
    from gandata._read.reader import Reader, Sampler
else:
    _HOMES = {
        "Info": "_format.manifest",
        "Reader": "_read.reader",
        "Sampler": "_read.reader",
        "convert": "_convert.api",
        "distribute": "_load.api",
        "info": "_read.mixture",
        "load": "_load.api",
        "load_eval": "_load.api",
    }

    def __getattr__(name: str) -> object:
        if name in ("augment", "beam"):
            return importlib.import_module(f"gandata.{name}")
        if name in _HOMES:
            return getattr(importlib.import_module(f"gandata.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'gandata' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "augment", "beam"]


__all__ = [
    "DatasetError",
    "Info",
    "Reader",
    "Sampler",
    "convert",
    "distribute",
    "info",
    "load",
    "load_eval",
]
