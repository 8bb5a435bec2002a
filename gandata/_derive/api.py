"""`gandata.derive`."""

import inspect
import pickle
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gandata._base.console import collecting, counted, pass_on, progress, warn
from gandata._base.errors import UsageError, whole_number
from gandata._base.parallel import overlapped
from gandata._base.wording import flags
from gandata._dataset.joins import Dataset, Join, JoinPart
from gandata._dataset.mixture import is_several
from gandata._derive import cluster, steps
from gandata._derive.compute import Computer
from gandata._derive.derivation import Derivation
from gandata._derive.matching import Work
from gandata._derive.team import Team
from gandata._format.kinds import KINDS, ImageField
from gandata._format.manifest import Info
from gandata._loader.output import Normalize, Size
from gandata._loader.ranks import find_host, usual_threads
from gandata._loader.tensors import Tensors
from gandata._order.hosts import Hosts
from gandata._storage.location import Location, PathLike
from gandata._write import destination
from gandata._write.job import Job, taken_over
from gandata._write.receipts import Receipt, read_receipt


def derive(
    source: PathLike | Join,
    dest: PathLike,
    function: Callable[..., Any],
    *,
    batch_size: int = 64,
    fields: Sequence[str] | Mapping[str, str] | None = None,
    keep: Sequence[str] = (),
    kinds: Mapping[str, str] | None = None,
    size: Size = None,
    value_range: tuple[float, float] | None = None,
    normalize: Normalize = None,
    channels_first: bool = False,
    tensors: str = "numpy",
    device: Any = None,
    version: str | None = None,
    host_index: int | None = None,
    host_count: int | None = None,
    overwrite: bool = False,
    beam_options: Any = None,
) -> Info:
    """Run a function on every split of a dataset, and store what it returns as a new dataset.

    A second run computes only what is missing or changed.

    Args:
        source: A dataset, or a `join`.
        dest: A local folder, or one on `gs://` or `s3://`.
        function: From a batch, as `EvalLoader` gives it with `key`, to a dict with one value per
            example for each new field. A class is instantiated once by each host or worker.
        batch_size: The most examples for one call.
        fields: The source's fields that the function gets. The default is all.
        keep: The source's fields to copy.
        kinds: The kind of each new field whose default is not the one meant.
        version: Names the function. It is compared in place of a few recomputed examples.
        host_index: As for `Loader`. The hosts divide the shards, and all return after the commit.
        overwrite: Compute everything again, and replace `dest`.
        beam_options: Run on a Beam cluster, with these options, as `convert` does.

    The other arguments are those of `EvalLoader`.

    Raises:
        DatasetError: The function failed, returned a bad value, or is not the one that made `dest`.
    """
    if is_several(source):
        raise UsageError("derive takes one dataset or a join. Derive each of several by itself.")
    if not callable(function):
        raise UsageError(f"function must be callable, not {type(function).__name__}.")
    allowed = [kind for kind, field in KINDS.items() if not issubclass(field, ImageField)]
    for name, kind in (kinds or {}).items():
        if kind not in allowed:
            raise UsageError(
                f"The kind of {name} must be one of {', '.join(allowed)}, not {kind!r}."
            )
    opened = Dataset(
        [JoinPart(f.absolute(), manifest) for f, manifest in Dataset.open(source).parts]
    )
    for part in opened.parts:
        folder = destination.resolve(part.folder.path, dest)
    derivation = Derivation(
        Job(uuid.uuid4().hex, folder, Location(""), replaces=True),
        opened,
        whole_number("batch_size", batch_size),
        dict(fields) if isinstance(fields, Mapping) else None if fields is None else _names(fields),
        _names(keep),
        dict(kinds or {}),
        size,
        value_range,
        normalize,
        channels_first,
        Tensors(tensors, device),
        None if version is None else str(version),
        overwrite,
    )
    _ = derivation.kept, derivation.output  # which refuse bad arguments
    if batch_size > 1:
        derivation.output.check_batchable()
    if beam_options:
        return cluster.launch(derivation, function, beam_options)
    host, count = find_host(host_index, host_count)
    hosts = Hosts.of(whole_number("host_count", count), host, count)
    if hosts.hosts > 1:
        return (_follow if host else _lead)(derivation, function, hosts)
    with destination.reserved(folder):
        work = steps.plan(derivation, computer := _computer(derivation, function, hosts))
        return steps.finish(derivation, [span for span, _ in work], _derive(computer, work))


def _names(given: Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _computer(derivation: Derivation, function: Any, hosts: Hosts) -> Computer:
    made: Any = function() if inspect.isclass(function) else function
    return Computer(derivation, made, usual_threads(hosts.hosts))


def _derive(computer: Computer, work: Work, team: Team | None = None) -> list[Receipt]:
    with progress("Deriving", sum(span.task.count for span, _ in work), "examples") as advance:

        def checked(count: int) -> None:
            advance(count)
            if team:
                team.check()

        return computer.derive(work, checked)


def _share(work: Work, hosts: Hosts) -> Work:
    """Shards that an earlier run finished are dealt apart, so that each host gets as much to do."""
    is_new = [all(one.shard.inputs != span.task.inputs for one in stored) for span, stored in work]
    dealt = sorted(range(len(work)), key=lambda n: (not is_new[n], -work[n][0].task.count))
    return [work[n] for n in sorted(dealt[hosts.host :: hosts.hosts])]


def _lead(derivation: Derivation, function: Any, hosts: Hosts) -> Info:
    job, team = derivation.job, Team(derivation.job.work, 0, hosts.hosts)
    with destination.reserved(job.dest), team.joined():
        names = [status["name"] for status in team.wait(bool)]
        team.tell(names=names)
        work = steps.plan(derivation, computer := _computer(derivation, function, hosts))
        if len(work) < hosts.hosts:
            warn(
                f"{derivation.source} has {counted(len(work), 'shard')} for {hosts.hosts} hosts, "
                f"so some hosts have nothing to do. Convert it with {flags(shards=hosts.hosts)} "
                "or more."
            )
        job.plan_file("work").write(pickle.dumps(work), via=job.work)
        team.tell(job=job.id, arguments=_arguments(derivation, hosts))
        _derive(computer, _share(work, hosts), team)
        team.wait(lambda status: status.get("is_last"))
        spans = [span for span, _ in work]
        receipts = list(overlapped(read_receipt, (job.receipt_file(s.task.inputs) for s in spans)))
        if not all(receipts):
            raise taken_over(job, "A shard")
        team.tell(is_last=True)
        with collecting() as said:  # a warning that is made an error must not fail the other hosts
            info = steps.finish(derivation, spans, list(filter(None, receipts)))
    pass_on(said)
    return info


def _follow(derivation: Derivation, function: Any, hosts: Hosts) -> Info:
    team = Team(derivation.job.work, hosts.host, hosts.hosts)
    with team.joined():
        [leader] = team.wait(lambda status: "job" in status)
        for name, value in _arguments(derivation, hosts).items():
            if value != (other := leader["arguments"][name]):
                raise UsageError(
                    f"{name} is {value!r} on host {hosts.host}, and {other!r} on host 0."
                )
        derivation = replace(derivation, job=(job := replace(derivation.job, id=leader["job"])))
        work = pickle.loads(job.plan_file("work").read())
        _derive(_computer(derivation, function, hosts), _share(work, hosts), team)
        team.tell(is_last=True)
        team.wait(lambda _: not job.outline_file.stamp())  # the commit removes it
    return steps.committed(derivation)


def _arguments(derivation: Derivation, hosts: Hosts) -> dict[str, Any]:
    """What the hosts must agree on."""
    more = {"source": derivation.source.info().fingerprint, "keep": sorted(derivation.kept)}
    return (
        derivation.options
        | more
        | {"buckets": repr(derivation.output.buckets), "host_count": hosts.hosts}
    )
