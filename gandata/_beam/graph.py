"""A job's graph as plain data and plain functions, so that describing one needs no Beam."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from gandata._format.manifest import Info
from gandata._write.job import Job, Task
from gandata._write.receipts import Receipt


class Step(NamedTuple):
    """A function from one element to any number of them.

    After it, `group` brings the pairs of one key together, and `spread` deals the results to
    all the workers. Without either, the next step takes each result as soon as it is there.
    """

    label: str
    function: Callable[[Any], Iterable[Any]]
    then: Literal["group", "spread"] | None = None


class Chain(NamedTuple):
    steps: list[Step]
    start: Sequence[Any] = (None,)  # the first step's elements
    source_bytes: int = 0


class PlannedHere(NamedTuple):
    """A job whose launcher has planned its shards."""

    job: Job
    tasks: list[Task]


class PlannedByWorkers(NamedTuple):
    """A job whose `planning` ends with one element for each shard."""

    job: Job
    planning: Chain
    write: Callable[[Any], tuple[Any, Receipt]]  # besides the receipt, whatever `commit` needs
    commit: Callable[[list[tuple[Any, Receipt]]], Info]


Graph = PlannedHere | PlannedByWorkers
