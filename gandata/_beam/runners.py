"""What each runner needs, so that its options work as typed. Beam is imported on first use."""

import io
import logging
import os
import pickle
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from gandata._base.console import some, warn
from gandata._base.errors import DatasetError, UsageError, import_extra
from gandata._beam import dataflow, staging
from gandata._beam.graph import Graph
from gandata._beam.outcome import Caller, job_failed
from gandata._storage.beam_systems import import_beam
from gandata._storage.location import Location
from gandata._storage.remote import Settings
from gandata._write.pool import Local

_DASK = "apache_beam.runners.dask.dask_runner.DaskRunner"
_STORAGE_OPTION = re.compile(
    r"(aws|s3|hdfs|azure|blob)_.*|project|gcp_oauth_scopes|gcs_custom_audit_entries"
    r"|impersonate_service_account"
)


class Runner(NamedTuple):
    """What the launcher needs to know of Beam's options, without importing Beam."""

    flags: tuple[str, ...] = ("--runner=FnApiRunner",)  # DirectRunner would download a program
    name: str = "local"  # or a cluster's
    only_builds: bool = False  # the job is checked or saved, and not run
    settings: Settings = ()
    unknown: tuple[str, ...] = ()  # the options that Beam does not know


def chosen(beam_options: Any, dest: Location, in_beam: Callable[..., Runner]) -> Runner:
    """`in_beam` calls a function in the process that has Beam."""
    runner = in_beam(_choose, _plain_options(beam_options), dest)
    if runner.unknown and runner.name != "portable":  # a job server has options of its own
        warn(f"Beam does not know these options, and may ignore them: {some(runner.unknown)}")
    return runner


def _plain_options(given: Any) -> dict[str, Any] | list[str]:
    """Flags or a dict, which can be sent to another process."""
    if hasattr(given, "get_all_options"):
        return dict(given.get_all_options(drop_default=True, retain_unknown_options=True))
    if isinstance(given, str) or not isinstance(given, (Mapping, Sequence)):
        raise UsageError('beam_options must be a list of flags, such as ["--runner=DaskRunner"].')
    return dict(given) if isinstance(given, Mapping) else list(map(str, given))


def _choose(given: dict[str, Any] | list[str], dest: Location) -> Runner:
    """Add gandata's defaults to the options, and refuse those that Beam would refuse later."""
    options_type = import_beam().options.pipeline_options.PipelineOptions
    flags = list(options_type.from_dictionary(given)._flags if isinstance(given, dict) else given)
    try:
        with _quiet():  # Beam would warn of Dask's options, which it learns only below
            runner = options_type(flags).get_all_options()["runner"] or ""
        if "dask" in runner.lower():
            import_extra("distributed", "dask", "The Dask runner")
            import_extra(_DASK.rpartition(".")[0], "dask", "The Dask runner")
            runner = _DASK
            # The default gives the first 128 shards to one worker.
            if not any(re.match("--dask_(npartitions|partition_size)", flag) for flag in flags):
                flags.append("--dask_partition_size=1")
        options = options_type(flags := [*flags, f"--runner={runner or 'FnApiRunner'}"])
        values, name = options.get_all_options(), classify(runner or "FnApiRunner", options)
        unknown = sorted(options.get_all_options(retain_unknown_options=True).keys() - values)
        if name == "dataflow":
            dataflow.check(options, dest)
        with _quiet():
            _new_pipeline(options)
    except SystemExit:  # argparse, which has said what is wrong
        named = [flag.partition("=")[0] for flag in flags if flag.startswith("--")]  # no secrets
        raise UsageError(f"Beam could not read its options: {' '.join(named)}") from None
    except ValueError as error:
        raise UsageError(str(error)) from None
    only_builds = bool(values["dry_run"] or values["template_location"])
    return Runner(tuple(flags), name, only_builds, storage_settings(options), tuple(unknown))


def classify(runner_class: str, options: Any) -> str:
    """`local` if the steps run in this process, where a pool serves them; or a cluster's name."""
    name = runner_class.rpartition(".")[2].lower().removesuffix("runner")
    is_direct = name in ("fnapi", "direct", "switchingdirect", "testdirect")
    if is_direct and options.get_all_options()["direct_running_mode"] != "multi_processing":
        return "local"
    return "dataflow" if "dataflow" in name else name


def _new_pipeline(options: Any) -> Any:
    pipeline = import_beam().Pipeline(options=options)
    # Only other languages' transforms use this folder, and Beam removes it only after a whole run.
    os.rmdir(pipeline.local_tempdir)
    return pipeline


def storage_settings(options: Any) -> Settings:
    """The options that the stores' clients need: not every runner hands them to its workers."""

    def hashable(value: Any) -> Any:
        value = list(value.items()) if isinstance(value, dict) else value
        return tuple(value) if isinstance(value, list) else value

    given = options.get_all_options(drop_default=True).items()
    return tuple((name, hashable(v)) for name, v in given if _STORAGE_OPTION.fullmatch(name))


def run(runner: Runner, graph: Graph, local: Local | None = None) -> None:
    """Run the job to its end. Raises the error that a step raised, where the runner keeps that."""
    from gandata._beam.transforms import write_and_commit

    options = import_beam().options.pipeline_options.PipelineOptions(list(runner.flags))
    try:
        with _quiet(), ExitStack() as stack:
            if runner.name == "dataflow":
                staging.stage_gandata(options, stack.enter_context(tempfile.TemporaryDirectory()))
            pipeline = _new_pipeline(options)
            graph = for_workers(graph, runner.name)
            caller = Caller(None if runner.only_builds else graph.job)
            write_and_commit(pipeline, graph, caller, local)
            result = pipeline.run()
            if runner.only_builds:
                return
            if runner.name == "dask":
                stack.callback(result.client.close)
            if runner.name == "dataflow":
                dataflow.wait(result, options)
            else:
                result.wait_until_finish()
    except Exception as failure:
        raise _unwrapped(failure) from failure


def for_workers(work: Any, runner: str) -> Any:
    """On Dataflow, `--impersonate_service_account` is only for submitting the job."""

    class Stripping(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if type(value) is not Location:
                return NotImplemented
            kept = tuple(s for s in value.settings if s[0] != "impersonate_service_account")
            return Location, (value.path, kept)

    if runner != "dataflow":
        return work
    Stripping(buffer := io.BytesIO()).dump(work)
    return pickle.loads(buffer.getvalue())


def _unwrapped(failure: Exception) -> BaseException:
    cause: BaseException | None = failure
    while cause is not None:
        if isinstance(cause, KeyboardInterrupt):  # Beam wraps even this
            return KeyboardInterrupt()
        is_plain = isinstance(cause, (DatasetError, UsageError, OSError))
        if is_plain and "[while running" not in str(cause):
            cause.__notes__ = []
            return cause
        cause = cause.__cause__ or cause.__context__
    lines = [line for line in str(failure).splitlines() if line.strip()]
    return job_failed(lines[-1][:500] if lines else repr(failure))


@contextmanager
def _quiet() -> Iterator[None]:
    """Beam logs each step's failure with a traceback, and sets up the root logger for it."""
    root, beam = logging.getLogger(), logging.getLogger("apache_beam")
    handler, root_level, beam_level = logging.NullHandler(), root.level, beam.level
    root.addHandler(handler)
    beam.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        root.removeHandler(handler)
        root.setLevel(root_level)
        beam.setLevel(beam_level)
