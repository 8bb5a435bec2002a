"""Convert image datasets to sharded TFRecords, and stream them back.

Each name is imported on first use, so `import gandata` loads neither Beam nor a framework.
"""

import importlib.util
from typing import TYPE_CHECKING

from gandata._base.errors import DatasetError, DataWarning

if TYPE_CHECKING:
    from gandata import augment as augment
    from gandata import beam as beam
    from gandata._convert.api import convert
    from gandata._dataset.joins import join
    from gandata._dataset.mixture import info
    from gandata._dataset.pictures import CenterCrop
    from gandata._dataset.reader import Reader
    from gandata._derive.api import derive
    from gandata._format.manifest import Info
    from gandata._loader.loader import EvalLoader, Loader
    from gandata._loader.sampler import Sampler
    from gandata._order.buckets import AspectBuckets
    from gandata._tf.api import distribute, load, load_eval
    from gandata._torch.loader import DataLoader
else:
    _HOMES = {
        "AspectBuckets": "_order.buckets",
        "CenterCrop": "_dataset.pictures",
        "DataLoader": "_torch.loader",
        "EvalLoader": "_loader.loader",
        "Info": "_format.manifest",
        "Loader": "_loader.loader",
        "Reader": "_dataset.reader",
        "Sampler": "_loader.sampler",
        "convert": "_convert.api",
        "derive": "_derive.api",
        "distribute": "_tf.api",
        "info": "_dataset.mixture",
        "join": "_dataset.joins",
        "load": "_tf.api",
        "load_eval": "_tf.api",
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
    "CenterCrop",
    "DataLoader",
    "DataWarning",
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

if not TYPE_CHECKING and not importlib.util.find_spec("torch"):
    __all__.remove("DataLoader")  # or `help(gandata)` and `from gandata import *` would fail
