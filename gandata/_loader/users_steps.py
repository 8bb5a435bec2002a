"""Running a user's step, and refusing what it returns if that would spoil the batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._base.console import some
from gandata._base.errors import UsageError
from gandata._dataset.cutting import Batch
from gandata._dataset.pictures import Pictures
from gandata._loader import arithmetic
from gandata._loader.plan import Drawn
from gandata._loader.step_batch import StepBatch
from gandata._loader.steps import BuiltIn, Step, name_of

MOST_NORMALIZED = 4.0  # the usual means and deviations give values within 3 of zero
NORMALIZED = (
    "Your augmentation step has normalized the pictures, and they would now be rounded or scaled "
    "as if they were from 0 to 255. Leave them on that scale, and pass normalize=(mean, std). To "
    "get your step's values as they are, pass value_range=(0, 255)."
)


def run_step(step: Step, batch: Batch, drawn: Drawn, pictures: Pictures) -> Batch:
    """A user's step, or a built-in one that follows it."""
    if isinstance(step, BuiltIn):
        if any(len(batch[name]) != len(drawn) for name in pictures.fields):
            raise UsageError(f"{step.name} follows a step that changed the number of examples.")
        return arithmetic.run(step, batch, drawn, pictures)
    try:
        result = step(StepBatch(arithmetic.as_floats(batch, pictures), pictures), drawn[[0, -1]])
    except Exception as error:
        error.add_note(f"This happened in the augmentation step {name_of(step)}.")
        raise
    batch = arithmetic.as_floats(checked_result(step, result, pictures), pictures)
    for name in (name for name in pictures.fields if batch[name].ndim != 4):
        shape = batch[name].shape
        raise UsageError(f"The step {name_of(step)} must return {name} as NHWC, not {shape}.")
    return batch


def checked_result(step: Step, result: Any, pictures: Pictures) -> dict[str, Any]:
    """What a user's step has returned."""
    if not isinstance(result, Mapping) or pictures.fields.keys() - result.keys():
        raise UsageError(
            f"The augmentation step {name_of(step)} must return the batch: a dict with "
            f"{some(list(pictures.fields)) or 'its fields'}."
        )
    return dict(result)


def looks_normalized(images: NDArray[np.float32]) -> bool:
    """Fractions that are all near zero, or several images whose values centre on zero."""
    if abs(images).max(initial=0) <= MOST_NORMALIZED:
        return bool((images % 1).any())
    return len(images) >= 4 and bool(
        abs(images.mean()) < images.std() / 4 and (images < 0).mean() > 0.25
    )
