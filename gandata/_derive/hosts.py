"""Deriving on the hosts that call `derive`: one alone, or a leader and those who follow it."""

import pickle
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from gandata._base.console import collecting, counted, pass_on, progress, say, warn
from gandata._base.errors import UsageError
from gandata._base.parallel import overlapped
from gandata._base.wording import flags
from gandata._derive import probe, steps
from gandata._derive.compute import Computer, instance_of
from gandata._derive.derivation import Derivation
from gandata._derive.evidence import Samples
from gandata._derive.matching import Work, is_new
from gandata._derive.team import Role, Team
from gandata._format.manifest import Info, find_manifest
from gandata._loader.ranks import usual_threads
from gandata._order.hosts import Hosts
from gandata._write import destination
from gandata._write.job import taken_over
from gandata._write.receipts import Receipt, read_receipt
from gandata._write.reuse import policy

Computers = Callable[[Derivation], Computer]


def run(derivation: Derivation, function: Any, hosts: Hosts) -> Info:
    instance = cache(partial(instance_of, function))  # a host that has no work loads no model

    def computer(derivation: Derivation) -> Computer:
        return Computer(derivation, instance(), usual_threads(hosts.hosts))

    if hosts.hosts == 1:
        with destination.reserved(derivation.job.dest):
            work = steps.plan(derivation, alone := computer(derivation))
            return steps.finish(derivation, [span for span, _ in work], _derive(alone, work))
    team = Team(derivation.job.work, hosts.host, hosts.hosts)
    with team.joined():
        role = team.gather(partial(_is_done, derivation, computer, team))
        if role is Role.LEADER:
            return _lead(derivation, computer, team)
        if role is Role.FOLLOWER:
            _follow(derivation, computer, team)
    return steps.committed(derivation)


def _derive(computer: Computer, work: Work, team: Team | None = None) -> list[Receipt]:
    verb = "Updating" if any(earlier for _, earlier in work) else "Deriving"
    with progress(verb, sum(span.task.count for span, _ in work), "examples") as advance:

        def checked(count: int) -> None:
            advance(count)
            if team:
                team.check()

        return computer.derive(work, checked)


def _share(work: Work, host: int, hosts: int) -> Work:
    """Shards that an earlier run finished are dealt apart, so that each host gets as much to do."""
    dealt = sorted(range(len(work)), key=lambda n: (not is_new(work[n]), -work[n][0].task.count))
    return [work[n] for n in sorted(dealt[host::hosts])]


def _lead(derivation: Derivation, computers: Computers, team: Team) -> Info:
    job = derivation.job
    with destination.reserved(job.dest):
        team.call_the_roll()
        work = steps.plan(derivation, computer := computers(derivation))
        if len(work) < team.hosts:
            warn(
                f"{derivation.source} has {counted(len(work), 'shard')} for {team.hosts} hosts, "
                f"so some hosts have nothing to do. Convert it with {flags(shards=team.hosts)} "
                "or more."
            )
        probe.publish(derivation, computer, work)
        job.plan_file("work").write(pickle.dumps(work), via=job.work)
        team.tell(job=job.id, arguments=_arguments(derivation, team))
        _derive(computer, _share(work, team.host, team.hosts), team)
        while (absent := team.give_up_on_one()) is not None:
            if share := _share(work, absent, team.hosts):
                say(f"Host {absent} has not called derive, so host {team.host} does its share.")
                _derive(computer, share, team)
        team.wait(lambda status: status.get("is_last"))
        spans = [span for span, _ in work]
        receipts = list(overlapped(read_receipt, (job.receipt_file(s.task.inputs) for s in spans)))
        if not all(receipts):
            raise taken_over(job, "A shard")
        with collecting() as said:  # a warning that is made an error must not fail the other hosts
            info = steps.finish(derivation, spans, list(filter(None, receipts)))
        team.leave(_note(derivation, team, info))
    pass_on(said)
    return info


def _follow(derivation: Derivation, computers: Computers, team: Team) -> None:
    [leader] = team.wait(lambda status: "job" in status)
    for name, value in _arguments(derivation, team).items():
        if value != (other := leader["arguments"][name]):
            raise UsageError(
                f"{name} is {value!r} on host {team.host}, and {other!r} on host {leader['host']}."
            )
    derivation = replace(derivation, job=(job := replace(derivation.job, id=leader["job"])))
    if share := _share(pickle.loads(job.plan_file("work").read()), team.host, team.hosts):
        computer = computers(derivation)
        computer.fields = probe.check(derivation, computer, f"host {team.host}")
        _derive(computer, share, team)
    team.tell(is_last=True)
    team.wait(lambda _: not job.outline_file.stamp())  # the commit removes it


def _is_done(derivation: Derivation, computers: Computers, team: Team, note: Any) -> bool:
    """Whether the note that a leader left for this host is about this very call."""
    manifest = find_manifest(derivation.job.dest)
    if manifest is None or note != _note(derivation, team, manifest.info()):
        return False
    if derivation.version is not None:
        return True
    samples = Samples(derivation, derivation.spans(), computers(derivation).recompute)
    return not samples.difference(policy.derived_shards(manifest), may_sample=True)


def _note(derivation: Derivation, team: Team, made: Info) -> dict[str, Any]:
    return {"arguments": _arguments(derivation, team), "fingerprint": made.fingerprint}


def _arguments(derivation: Derivation, team: Team) -> dict[str, Any]:
    """What the hosts must agree on."""
    return derivation.options | {
        "source": derivation.source.info().fingerprint,
        "keep": sorted(derivation.kept),
        "overwrite": bool(derivation.overwrite),
        "host_count": team.hosts,
    }
