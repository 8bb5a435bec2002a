"""One run of a conversion, as it was asked for. It is the same wherever the run is planned."""

import uuid
from typing import NamedTuple

from gandata._sources.options import Options
from gandata._sources.settings import Settings
from gandata._sources.tables.exclusion import Excluded, read_excluded
from gandata._storage.location import Location


class Conversion(NamedTuple):
    id: str
    dest: Location
    options: Options
    shown: str  # what messages call the source
    excluded: Excluded
    settings: Settings

    @classmethod
    def of(cls, dest: Location, options: Options, shown: str) -> "Conversion":
        excluded, settings = read_excluded(options, dest), Settings.of(options, dest)
        return cls(uuid.uuid4().hex, dest, options, shown, excluded, settings)
