"""Deriving on a Beam cluster: the launcher's part, and the plain functions of the job's steps."""

import os
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import cloudpickle

from gandata._base.console import following, say
from gandata._base.errors import UsageError
from gandata._beam import dataflow, runners, users_code
from gandata._beam.graph import Chain, PlannedByWorkers, Step
from gandata._beam.outcome import attempt, committed
from gandata._beam.process import beam_process
from gandata._dataset.joins import Dataset, JoinPart
from gandata._derive import probe, steps
from gandata._derive.compute import Computer, instance_of
from gandata._derive.derivation import Derivation, Span
from gandata._derive.matching import Work
from gandata._format.manifest import Info
from gandata._format.schema import Schema
from gandata._write import destination
from gandata._write.receipts import Receipt, receipt_files

_one_at_a_time = threading.Lock()  # a worker runs several bundles at once, on threads
_checked: dict[str, Schema] = {}  # the fields of each job whose function this worker has tried


def launch(derivation: Derivation, function: Any, beam_options: Any) -> Info:
    try:
        pickled = cloudpickle.dumps(function)
    except Exception as error:
        raise UsageError(
            f"The function can't be sent to the workers ({error}). Make it a class that loads its "
            "model in __init__."
        ) from error
    job = derivation.job
    with beam_process(beam_options) as in_beam, tempfile.TemporaryDirectory() as staged:
        runner = runners.chosen(beam_options, job.dest, in_beam)
        if runner.name == "dataflow":
            more = dataflow.one_process_for_a_gpu(runner.flags) + users_code.stage(function, staged)
            runner = runner._replace(flags=(*runner.flags, *more))
        parts = [
            JoinPart(replace(f, settings=runner.settings), m) for f, m in derivation.source.parts
        ]
        for folder, _ in parts if runner.name == "dataflow" else ():
            if folder.scheme != "gs":
                raise UsageError(
                    f"Dataflow's workers can't reach {folder}. Copy it to gs:// first."
                )
        job = replace(job, dest=replace(job.dest, settings=runner.settings))
        derivation = replace(derivation, job=job, source=Dataset(parts))
        planning = Chain([Step("Plan", partial(_plan, derivation, pickled), "spread")])
        write, commit = partial(_write, derivation, pickled), partial(_commit, derivation)
        run = partial(in_beam, runners.run, runner, PlannedByWorkers(job, planning, write, commit))
        with destination.reserved(job.dest):
            if runner.only_builds:
                run()
                say("The job was built and not run, so no dataset was written.")
                return Info(derivation.source.info().splits, None, (), "")
            total = len(derivation.source.first.shards)
            with following("Deriving", total, lambda: len(receipt_files(job)), 2, "shards"):
                failure = attempt(run)
            return committed(job, failure).info()


@lru_cache(maxsize=1)
def _function(job_id: str, pickled: bytes) -> Any:
    return instance_of(cloudpickle.loads(pickled))


def _computer(derivation: Derivation, pickled: bytes) -> Computer:
    def call(batch: Any) -> Any:
        return _function(derivation.job.id, pickled)(batch)

    return Computer(derivation, call, os.cpu_count() or 1)


def _plan(derivation: Derivation, pickled: bytes, _: None) -> Work:
    with _one_at_a_time:
        work = steps.plan(derivation, computer := _computer(derivation, pickled))
        probe.publish(derivation, computer, work)
        return work


def _write(derivation: Derivation, pickled: bytes, pair: Any) -> tuple[Span, Receipt]:
    with _one_at_a_time:
        computer, job = _computer(derivation, pickled), derivation.job
        if job.id not in _checked:
            _checked[job.id] = probe.check(derivation, computer, "one worker")
        computer.fields = _checked[job.id]
        [receipt] = computer.derive([pair], lambda _: None)
    return pair[0], receipt


def _commit(derivation: Derivation, written: Sequence[tuple[Span, Receipt]]) -> Info:
    places = {shard.name: n for n, shard in enumerate(derivation.source.first.shards)}
    spans, receipts = zip(*sorted(written, key=lambda w: places[w[0].task.name]), strict=True)
    return steps.finish(derivation, spans, receipts)
