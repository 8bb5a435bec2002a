"""The launcher's part of a conversion: to plan it all, or to leave the reading to the workers."""

import os
import uuid
from typing import Any, NamedTuple

from gandata._convert import destination
from gandata._convert.parts import Reading
from gandata._convert.plan import Plan, plan
from gandata._convert.regroup import Regrouping, bucket_count
from gandata._format.manifest import WORK
from gandata._options import Options
from gandata._sources import detect
from gandata._sources.tables.exclusion import read_excluded
from gandata._storage.location import Location, normalize


class Remote(NamedTuple):
    """A conversion that the workers read, regroup and plan."""

    reading: Reading
    job: Regrouping
    kind: str


def prepare(
    source: Any, dest: Location, options: Options, runner: str, has_launcher: bool
) -> Plan | Remote:
    """`runner` is `local` or a cluster's name. Dataflow's workers reach only `gs://`."""
    is_path = isinstance(source, (str, os.PathLike))
    shown = normalize(source) if is_path else "The source"
    apart = is_path and runner != "local" and (runner != "dataflow" or shown.startswith("gs://"))
    _make_room(dest, options)
    with destination.scratch_folder(dest) as scratch:
        opened = detect.open_source(source, dest, options, scratch, apart)
        if not (apart and (opened.parts or opened.is_bulky)):
            planned = plan(opened, dest, options, scratch, shown, cloud=runner == "dataflow")
            (dest / WORK / "rendering").write(_rendering(options), via=dest / WORK)
            return planned
    destination.check_free(dest)
    reading = Reading.of(source, dest, options, opened)
    job = Regrouping(
        uuid.uuid4().hex,
        dest,
        options,
        shown,
        bucket_count(reading.size),
        read_excluded(options, dest),
        has_launcher,
    )
    return Remote(reading, job, opened.kind)


def _rendering(options: Options) -> bytes:
    return repr(
        [options.size, options.fit, options.channels, options.encoding, options.quality]
    ).encode()


def _make_room(dest: Location, options: Options) -> None:
    """After a full disk, planning needs room too. Shards of another size or encoding can go."""
    if (dest / WORK / "rendering").read_if_there() not in (None, _rendering(options)):
        destination.remove_abandoned(dest, inputs=())
