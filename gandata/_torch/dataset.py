"""`DataLoader`'s dataset and its collating, which is where a worker makes a batch."""

import io
import itertools
import operator
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any

import cloudpickle
import numpy as np
import torch
from torch.utils.data import Dataset, default_collate, get_worker_info

from gandata._base.errors import UsageError
from gandata._dataset.cutting import Batch
from gandata._dataset.mixture import Mixture
from gandata._loader.canvas import Memory
from gandata._loader.examples import examples_for
from gandata._loader.maker import Maker
from gandata._loader.output import Output
from gandata._loader.plan import BatchPlan, keys_at
from gandata._loader.tensors import as_tensor
from gandata._order.global_order import Groups
from gandata._order.streams import Slots
from gandata._torch.sampler import EpochSampler, Index
from gandata._torch.shared_memory import SharedMemory, naming_the_remedy

_ROWS_AT_ONCE = 16


@dataclass(frozen=True)
class Recipe:
    """How examples are made. It is pickled by value, so that a lambda reaches a spawned worker."""

    data: Mixture
    output: Output
    groups: Groups
    seed: int
    is_training: bool
    transform: Callable[[dict[str, Any]], Any] | None
    collate_fn: Callable[[list[Any]], Any] | None
    shows_key: bool  # a transform's errors need the key, whether or not its examples have it
    _processes: dict[int, tuple[Maker, Any]] = field(default_factory=dict, repr=False)
    _of_script: dict[str, type] = field(default_factory=dict, repr=False)  # the classes it brought

    def __reduce__(self) -> tuple[Any, ...]:
        pickler = _Pickler(stream := io.BytesIO())
        pickler.dump({**vars(self), "_processes": {}})
        pickler.dump(pickler.of_script)
        return _unpickled, (stream.getvalue(),)

    @property
    def _of_process(self) -> tuple[Maker, Any]:
        """This process's own. A worker keeps no examples, since each would have its own copy."""
        if os.getpid() not in self._processes:
            in_worker = get_worker_info() is not None
            if in_worker:  # a batch of such a class goes back by the class's name
                vars(sys.modules["__main__"]).update(self._of_script)
            examples = examples_for(self.data, self.output, None if in_worker else self.groups)
            self._processes.clear()
            self._processes[os.getpid()] = (
                Maker(examples, self.output),
                in_worker and SharedMemory(),
            )
        return self._processes[os.getpid()]

    @property
    def maker(self) -> Maker:
        return self._of_process[0]

    @property
    def shared_memory(self) -> SharedMemory | None:
        """None outside a worker."""
        return self._of_process[1] or None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.of_script: dict[str, type] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__ == "__main__":
            self.of_script[value.__qualname__] = value
        return super().reducer_override(value)


def _unpickled(data: bytes) -> Recipe:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    return Recipe(**unpickler.load() | {"_of_script": unpickler.load()})


class Examples(Dataset):  # type: ignore[misc]
    """The selected examples. A plain number is a place among them."""

    def __init__(self, recipe: Recipe, sampler: EpochSampler) -> None:
        self._recipe, self.sampler = recipe, sampler

    def __getstate__(self) -> dict[str, Any]:
        return {"_recipe": self._recipe}  # a worker needs no order

    def __len__(self) -> int:
        return len(self._recipe.groups)

    @property
    def total_dataset_length(self) -> int:
        """What Accelerate trims its padding by."""
        return self.sampler.epochs.length

    @property
    def classes(self) -> list[str]:
        """As `ImageFolder` has them."""
        return list(self._recipe.data.info().classes)

    @property
    def transform(self) -> Callable[[dict[str, Any]], Any] | None:
        """It can't be set, which would otherwise pass and do nothing."""
        return self._recipe.transform

    def set_epoch(self, epoch: int) -> None:
        """After `skip_first_batches`, Accelerate reaches only the dataset."""
        self.sampler.set_epoch(epoch)

    def __getitem__(self, index: Any) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[Any]) -> "Pending":
        if not isinstance(indices[0], tuple):
            indices = list(map(self._of_number, indices))
        return Pending(self._recipe, indices)

    def _of_number(self, number: Any) -> Index:
        """Another loader's number has no position, so one is drawn, as PyTorch's datasets draw."""
        recipe, output = self._recipe, self._recipe.output
        if output.buckets:
            raise UsageError("An example's aspect bucket depends on its batch. Iterate the loader.")
        position = place = range(len(self))[operator.index(number)]
        if recipe.is_training and (recipe.transform or output.steps or output.texts):
            position = int(torch.randint(2**62, ()))
        return int(recipe.groups.indices(np.array(place))), position, 0, 0


class Pending(Sequence[Any]):
    """A batch's examples, made only when they are asked for: `collate` may want the batch whole."""

    def __init__(self, recipe: Recipe, indices: Sequence[Index]) -> None:
        rows = np.fromiter(itertools.chain.from_iterable(indices), np.int64).reshape(-1, 4)
        slots = Slots(rows[:, 0], indices[0][2:] if indices[0][2] else None, rows[:, 1])
        self.recipe, self._positions = recipe, rows[:, 1]
        self._stream = recipe.seed, recipe.data.split
        self._plan = BatchPlan.of(recipe.output, slots, self._stream, recipe.is_training)

    def __len__(self) -> int:
        return len(self._plan)

    def __getitem__(self, place: Any) -> Any:
        return self._examples[place]

    def _keys(self, purpose: str) -> list[int]:
        return list(keys_at(self._positions, self._stream, purpose).tolist())

    def collated(self, memory: SharedMemory | None) -> Any:
        recipe, maker = self.recipe, self.recipe.maker
        if not (recipe.transform or recipe.collate_fn):
            batch = self._made(self._plan, None, memory)
            return {name: as_tensor(value) for name, value in batch.items()}
        if not recipe.collate_fn:
            return (memory.collated if memory else default_collate)(self._examples)
        examples = self._examples
        with maker.generators.borrowed() as seed:  # for mixup, which draws as it collates
            seed(self._keys("collate fn")[0])
            return recipe.collate_fn(examples)

    def _made(self, plan: BatchPlan, stored: Batch | None, memory: Memory | None = None) -> Batch:
        maker = self.recipe.maker
        batch = maker.make(plan, stored, None if self.recipe.output.has_users_steps else memory)
        return maker.finished(maker.stepped(batch, plan), memory)

    @cached_property
    def _examples(self) -> list[Any]:
        if not (transform := self.recipe.transform):
            return [{n: as_tensor(value) for n, value in row.items()} for row in self._rows()]
        results = []
        with self.recipe.maker.generators.borrowed() as seed:
            for key, row in zip(self._keys("the transform"), self._rows(), strict=True):
                name = row.get("key") if self.recipe.shows_key else row.pop("key", None)
                seed(key)
                try:
                    results.append(transform(row))
                except Exception as error:
                    cause = f"{type(error).__name__}: {error}"
                    raise RuntimeError(f"The transform failed on {name!r} with {cause}") from error
                _check_applied(transform, row, results[-1])
        return results

    def _rows(self) -> Iterator[dict[str, Any]]:
        """Made a few at a time, or one by one if their sizes differ."""
        plan, output = self._plan, self.recipe.output
        is_whole = output.has_users_steps or output.is_small
        size = 1 if not output.has_one_size else len(plan) if is_whole else _ROWS_AT_ONCE
        sequences = output.naming.applied(dict.fromkeys(output.sequences))  # rows need no padding
        stored = self.recipe.maker.examples.read(plan.indices)
        for rows in (slice(start, start + size) for start in range(0, len(plan), size)):
            batch = self._made(plan.part(rows), {n: values[rows] for n, values in stored.items()})
            for name in sequences:
                pairs = zip(batch[name], batch.pop(f"{name}_length"), strict=True)
                batch[name] = [padded[:length] for padded, length in pairs]
            columns = map(_as_in_examples, batch.values())
            yield from (dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True))


def _check_applied(transform: Any, example: dict[str, Any], result: Any) -> None:
    """torchvision's steps take a dict, and pass its NumPy arrays on untouched."""
    is_torchvisions = type(transform).__module__.startswith("torchvision.")
    if (
        is_torchvisions
        and isinstance(result, dict)
        and result.get("image", 0) is example.get("image")
    ):
        raise UsageError(
            "The transform has left the image as it was, because it is a NumPy array. Make "
            "torchvision's v2.ToImage() its first step."
        )


def _as_in_examples(values: Any) -> Any:
    """A class id is a plain int, as in `Reader`."""
    is_ids = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype == np.int64
    return values.tolist() if is_ids else values


def collate(pending: Sequence[Any]) -> Any:
    if not isinstance(pending, Pending):  # a script has taken the examples one by one
        return default_collate(pending)
    # Only what goes straight to the trainer may be a parcel, and a script may wrap this function.
    is_last = sys._getframe(1).f_code.co_qualname == "_MapDatasetFetcher.fetch"
    if not (is_last and (memory := pending.recipe.shared_memory)):
        return pending.collated(None)
    with naming_the_remedy():
        return memory.parcel(pending.collated(memory))
