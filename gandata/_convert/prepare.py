"""The launcher's part of a conversion: to plan it all, or to leave the reading to the workers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from gandata._base.console import collecting
from gandata._beam.graph import PlannedByWorkers
from gandata._convert.cluster import listing
from gandata._convert.cluster.parts import Reading
from gandata._convert.cluster.regroup import Regrouping
from gandata._convert.conversion import Conversion
from gandata._convert.plan.planner import Plan, plan
from gandata._format.manifest import WORK
from gandata._sources import detect, loose
from gandata._sources.files.mirrors import Mirrors
from gandata._sources.options import Options
from gandata._storage.audience import Audience
from gandata._storage.location import Location, normalize
from gandata._write import destination
from gandata._write.job import Job
from gandata._write.reuse import policy


class Remote(NamedTuple):
    """A conversion that the workers read, regroup and plan."""

    reading: Reading
    graph: PlannedByWorkers
    kind: str


def prepare(
    source: Any, dest: Location, options: Options, runner: str, mirrors: Location
) -> Plan | Remote:
    """`runner` is `local` or a cluster's name. Dataflow's workers reach only `gs://`.

    The local folder `mirrors` must last until the job has ended.
    """
    is_path = isinstance(source, (str, os.PathLike))
    shown = normalize(source) if is_path else "The source"
    is_cloud = runner == "dataflow"
    for_workers = is_path and runner != "local" and (shown.startswith("gs://") or not is_cloud)
    given = [shown] * is_path + [*options.labels]
    destination.keep_private(dest, Audience.of(map(dest.elsewhere, given), dest))
    with destination.scratch_folder(dest, "scratch") as scratch:
        opened = None
        if for_workers:
            with collecting():  # the workers will meet the same, and say it
                empty = detect.empty_tree(shown, dest, options, scratch)
                opened = loose.unlisted(empty, dest, options)
        copies = Mirrors(mirrors, is_for_a_sample=bool(options.limit))
        opened = opened or detect.open_source(source, dest, options, scratch, for_workers, copies)
        destination.keep_private(dest, opened.audience)
        conversion = Conversion.of(dest, options, source, opened.declared)
        if not (for_workers and (opened.parts or opened.is_bulky)):
            with _making_room(dest, options):
                return plan(opened, conversion, scratch, is_cloud)
    reading = Reading.of(source, dest, options, opened, is_cloud)
    destination.check_free(dest)
    regrouping = Regrouping(conversion, reading.root, reading.size)
    chain = listing.chain(reading, opened.share) if opened.share else reading.chain()
    return Remote(reading, regrouping.graph(chain), opened.kind)


@contextmanager
def _making_room(dest: Location, options: Options) -> Iterator[None]:
    """After a full disk, planning needs room too. Shards of another size or encoding can go."""
    settings = [options.size, options.fit, options.channels, options.encoding, options.quality]
    last_rendering, rendering = dest / WORK / "rendering", repr(settings).encode()
    if last_rendering.read_if_there() not in (None, rendering):
        policy.check_no_derivation(Job("", dest, dest), options.overwrite)
        destination.remove_abandoned(dest, stems=())
    yield
    last_rendering.write(rendering, via=dest / WORK)
