"""A few values from whoever planned the run. Each other host or worker must get the same."""

import pickle

from gandata._base.errors import DatasetError
from gandata._derive import trials
from gandata._derive.compute import Computer
from gandata._derive.derivation import Derivation
from gandata._derive.fields import FirstValues
from gandata._derive.matching import Work, stored_fields
from gandata._derive.trials import Known
from gandata._format.schema import Schema
from gandata._write.job import taken_over

_EXAMPLES = 64


def publish(derivation: Derivation, computer: Computer, work: Work) -> None:
    """It also settles the fields, so that all agree on those."""
    first, known, fields = FirstValues(derivation), list[Known](), stored_fields(work)
    for span, _ in work:
        for start in range(0, span.task.count, _EXAMPLES):
            is_wanted = sum(len(part.rows) for part in known) < _EXAMPLES
            if not is_wanted and (fields or first.are_enough):
                break
            rows = range(start, min(start + _EXAMPLES, span.task.count))
            part = Known(span, *map(list, zip(*computer.computed(span, rows), strict=True)))
            first.add(part.values, part.keys)
            known += [part] if is_wanted else []
    computer.fields = fields or first.fields()
    job = derivation.job
    job.plan_file("probe").write(pickle.dumps((known, computer.fields)), via=job.work)


def check(derivation: Derivation, computer: Computer, here: str) -> Schema:
    """The fields, if the function is the same here."""
    if (data := derivation.job.plan_file("probe").read_if_there()) is None:
        raise taken_over(derivation.job, "The job")
    known, fields = pickle.loads(data)
    if found := trials.difference(known, fields, computer.recompute, may_sample=True):
        raise DatasetError(
            f"The function on {here} is not the one that began the run: {found} differs. Give "
            "every copy the same weights and the same seed."
        )
    return dict(fields)
