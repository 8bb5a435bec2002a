"""How a job's end reaches its launcher: through a file, since runners wrap errors beyond use."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from gandata._base import wording
from gandata._base.console import Remark, Tally, pass_on, remarks_of
from gandata._base.errors import DatasetError, UsageError
from gandata._format.manifest import Manifest, find_manifest
from gandata._write.job import Job

RESUME = "Finished shards are kept: run the same command again."


@dataclass(frozen=True)
class Caller:
    """Who started a job, as its workers need to know."""

    job: Job | None = None  # None if no launcher waits for it, as in a user's own pipeline
    uses_flags: bool = field(default_factory=wording.uses_flags)

    @contextmanager
    def served(self) -> Iterator[None]:
        """Messages name options as the caller gave them, and a plain error is left for it."""
        wording.use_flags(self.uses_flags)
        try:
            yield
        except (DatasetError, UsageError) as error:
            with suppress(OSError):
                self._leave(error=str(error), is_usage=isinstance(error, UsageError))
            raise

    def tell(self, said: Tally) -> None:
        """The job has committed. A repeated commit has nothing to say, and must not unsay this."""
        if self.job is None:
            pass_on(said)
        elif said or "remarks" not in _read(self.job):
            self._leave(remarks=remarks_of(said))

    def _leave(self, **outcome: Any) -> None:
        if self.job:
            self.job.outcome_file.write(json.dumps(outcome).encode(), via=self.job.work)


def _read(job: Job) -> dict[str, Any]:
    return dict(json.loads(job.outcome_file.read_if_there() or b"{}"))


def job_failed(reason: str) -> DatasetError:
    return DatasetError(f"The job ended without a dataset: {reason}\n{RESUME}")


def attempt(run: Callable[[], None]) -> Exception:
    """Run a job, and return the error to raise if it turns out to have left no dataset."""
    try:
        run()
    except OSError as error:
        error.add_note(RESUME)
        return error
    except (DatasetError, UsageError) as error:
        return error
    return job_failed("the runner gave no reason")


def committed(
    job: Job, failure: Exception, is_planned: Callable[[Manifest], bool] = lambda _: False
) -> Manifest:
    """The job's dataset, whatever the runner said. Its warnings come last, so they cost no work.

    `is_planned` recognises the manifest, in case the commit's worker died before it could tell.
    """
    outcome, manifest = _read(job), find_manifest(job.dest)
    if manifest and ("remarks" in outcome or is_planned(manifest)):
        job.work.delete_folder()
        for remark in outcome.get("remarks", ()):
            Remark(*remark).make()
        return manifest
    job.outcome_file.delete()
    if "error" in outcome:
        raise (UsageError if outcome["is_usage"] else DatasetError)(outcome["error"])
    raise failure
