"""One run of a conversion, as it was asked for. It is the same wherever the run is planned."""

import os
import uuid
from collections.abc import Collection
from typing import Any, NamedTuple

from gandata._sources.options import Options
from gandata._sources.settings import Settings
from gandata._sources.tables.exclusion import Excluded, read_excluded
from gandata._storage.location import Location, normalize


class Conversion(NamedTuple):
    id: str
    dest: Location
    options: Options
    shown: str  # what messages call the source
    excluded: Excluded
    settings: Settings

    @classmethod
    def of(
        cls, dest: Location, options: Options, source: Any, declared: Collection[str] = ()
    ) -> "Conversion":
        """`declared` has the fields whose kinds the source itself gives."""
        path = normalize(source) if isinstance(source, (str, os.PathLike)) else None
        excluded, settings = (
            read_excluded(options, dest, path),
            Settings.of(options, dest, declared),
        )
        return cls(uuid.uuid4().hex, dest, options, path or "The source", excluded, settings)
