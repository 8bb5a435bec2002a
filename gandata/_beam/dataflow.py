"""What Dataflow needs before a job is submitted, and following the job afterwards."""

import logging
import re
from collections.abc import Sequence
from typing import Any

from gandata._base.console import say, some
from gandata._base.errors import DatasetError, UsageError, import_extra
from gandata._storage.location import Location

_RETRIES = 5  # of polling, after it has died


def check(options: Any, dest: Location) -> None:
    """Refuse what would fail minutes later."""
    import_extra("google.cloud.storage", "gcp", "Dataflow")
    from apache_beam.options.pipeline_options import GoogleCloudOptions

    cloud = options.view_as(GoogleCloudOptions)
    # Without the last two, Beam would call gcloud and create a bucket.
    needed = ("project", "region", "temp_location")
    if missing := [f"--{name}" for name in needed if not getattr(cloud, name)]:
        raise UsageError(f"Dataflow needs {some(missing)} among the options after --.")
    paths = {
        "DEST": dest.path,
        "--temp_location": cloud.temp_location,
        "--staging_location": cloud.staging_location,
    }
    for name, path in paths.items():
        if path and not path.startswith("gs://"):
            raise UsageError(f"Dataflow's workers can't reach {path}. {name} must be on gs://.")


def one_process_for_a_gpu(flags: Sequence[str]) -> list[str]:
    """The flag that keeps a worker from loading one model for each vCPU, where it has a GPU.

    Dataflow refuses it beside MPS, which is for sharing a GPU among processes.
    """
    given = " ".join(flags)
    is_settled = "use_nvidia_mps" in given or "use_multiple_sdk_containers" in given
    has_gpu = re.search(r"\b(worker_)?accelerator\W+type:", given)
    return ["--experiments=no_use_multiple_sdk_containers"] if has_gpu and not is_settled else []


class StillRunning(DatasetError):
    """The job's end was not seen, so running the command again would start a second job."""


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        lines = record.getMessage().strip().splitlines() or [""]
        say("Dataflow: " + (lines[0] if len(lines) == 1 else f"{lines[0]} ... {lines[-1]}")[:1000])


def wait(result: Any, options: Any) -> None:
    """Show the job's warnings and errors, which arrive only through the runner's logger."""
    values = options.get_all_options()
    page = f"{values['region']}/{result.job_id()}?project={values['project']}"
    page = f"https://console.cloud.google.com/dataflow/jobs/{page}"
    say(f"Dataflow job: {page}\nIt goes on if you stop this command. Cancel it from that page.")
    logger, handler = logging.getLogger("apache_beam.runners.dataflow.dataflow_runner"), _Warnings()
    level, cause = logger.level, ""
    logger.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        for _ in range(_RETRIES):
            try:
                # Beam's own wait polls on a thread, and loses the error when that thread dies.
                result._runner.poll_for_job_completion(result._runner, result, None)
            except Exception as error:
                cause = f" ({str(error)[:200]})"
            if result.is_in_terminal_state():
                break
        else:
            raise StillRunning(
                f"Lost touch with the Dataflow job{cause}, which may still be running. Don't start "
                f"another until it has ended: {page}"
            )
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    if result.state != "DONE":
        last = (getattr(result._runner, "last_error_msg", None) or "").strip().splitlines()[-1:]
        raise RuntimeError(": ".join([f"Dataflow reports it as {result.state}", *last]))
