"""Convert image datasets to sharded TFRecords, and stream them back.

Each name is imported on first use, so `import gandata` loads neither Beam nor TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING

from gandata._errors import DatasetError

if TYPE_CHECKING:
    from gandata import augment as augment
    from gandata import beam as beam
    from gandata._batch.loader import EvalLoader, Loader
    from gandata._convert.api import convert
    from gandata._derive.api import derive
    from gandata._format.manifest import Info
    from gandata._load.api import distribute, load, load_eval
    from gandata._read.buckets import AspectBuckets
    from gandata._read.joins import join
    from gandata._read.mixture import info
    from gandata._read.reader import Reader
    from gandata._read.sampler import Sampler
else:
    _HOMES = {
        "AspectBuckets": "_read.buckets",
        "EvalLoader": "_batch.loader",
        "Info": "_format.manifest",
        "Loader": "_batch.loader",
        "Reader": "_read.reader",
        "Sampler": "_read.sampler",
        "convert": "_convert.api",
        "derive": "_derive.api",
        "distribute": "_load.api",
        "info": "_read.mixture",
        "join": "_read.joins",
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
    "AspectBuckets",
    "DatasetError",
    "EvalLoader",
    "Info",
    "Loader",
    "Reader",
    "Sampler",
    "convert",
    "derive",
    "distribute",
    "info",
    "join",
    "load",
    "load_eval",
]
