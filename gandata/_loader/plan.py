"""All that decides a batch besides its records: the examples, and every random draw."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._dataset.pictures import Pictures
from gandata._loader.draws import ExampleDraws
from gandata._loader.output import Output
from gandata._loader.steps import BuiltIn, Step
from gandata._order.global_order import Integers, Keys, fold, root_key
from gandata._order.streams import Slots

# A step's draws, with a row for each example: its flip, its shift, or its box as fractions of the
# picture. For noise, and for a user's step, it is the example's random key.
Drawn = NDArray[Any]


@dataclass(frozen=True)
class BatchPlan:
    """Each draw follows from an example's position in the stream, whichever batch it is in."""

    indices: Integers
    pictures: Pictures
    is_real: NDArray[np.bool_] | None = None  # false where an example only stands in for padding
    positions: Integers | None = None
    steps: tuple[Drawn, ...] = ()
    texts: dict[str, Drawn] = field(default_factory=dict)  # without a draw, it is the first text
    corners: Drawn | None = None  # of the crops to the aspect bucket; without them, the centre

    @classmethod
    def of(
        cls,
        output: Output,
        slots: Slots,
        stream: tuple[int, str] = (0, ""),
        is_training: bool = True,
    ) -> "BatchPlan":
        """`stream` is the seed and the split. Slots without positions get no draws."""
        indices, bucket, positions, is_real = slots
        pictures = replace(output.pictures, bucket=bucket) if bucket else output.pictures
        if positions is None:
            return cls(indices, pictures, is_real)

        def keys(purpose: int | str) -> Keys:
            return keys_at(positions, stream, purpose)

        steps = tuple(drawn_for(step, keys(n), pictures) for n, step in enumerate(output.steps))
        if not is_training:
            return cls(indices, pictures, is_real, positions, steps)
        texts = {name: ExampleDraws(keys(name)).uniform([len(indices)]) for name in output.texts}
        is_random = output.buckets and output.buckets.crop == "random"
        corners = ExampleDraws(keys("in bucket")).uniform([len(indices), 2]) if is_random else None
        return cls(indices, pictures, is_real, positions, steps, texts, corners)

    def __len__(self) -> int:
        return len(self.indices)

    def part(self, rows: slice) -> "BatchPlan":
        def cut(values: Any) -> Any:
            return None if values is None else values[rows]

        return BatchPlan(
            self.indices[rows],
            self.pictures,
            cut(self.is_real),
            cut(self.positions),
            tuple(map(cut, self.steps)),
            {name: drawn[rows] for name, drawn in self.texts.items()},
            cut(self.corners),
        )


def keys_at(positions: Integers, stream: tuple[int, str], purpose: int | str) -> Keys:
    """A random key for each position. A purpose is a step's number, a field's name, or a phrase."""
    return fold(_root(stream, purpose), positions)


@lru_cache(maxsize=256)
def _root(stream: tuple[int, str], purpose: int | str) -> np.uint64:
    return root_key(*stream, "draws", purpose)


def drawn_for(step: Step, keys: Keys, pictures: Pictures) -> Drawn:
    if not isinstance(step, BuiltIn) or step.draws_noise:
        return keys
    drawn: Drawn = step.draw(ExampleDraws(keys), [len(keys)], pictures.cell)
    return drawn
