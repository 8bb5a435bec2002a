"""`Loader` and `EvalLoader`."""

import sys
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any, NoReturn

from gandata._base.console import warn
from gandata._base.errors import UsageError, whole_number
from gandata._dataset.cache import Cache
from gandata._dataset.cutting import Batch
from gandata._dataset.mixture import Mixture, Paths
from gandata._loader import pipeline
from gandata._loader.examples import Examples, examples_for
from gandata._loader.lightning import EpochListener
from gandata._loader.maker import Maker
from gandata._loader.output import Output, Size
from gandata._loader.plan import BatchPlan
from gandata._loader.ranks import find_host, usual_threads
from gandata._loader.selection import Classes, Select, evaluated, select_groups
from gandata._loader.shapes import by_shape, training
from gandata._loader.steps import Step
from gandata._loader.tensors import Tensors
from gandata._order.global_order import Groups
from gandata._order.hosts import Hosts
from gandata._order.streams import Evaluation
from gandata._storage.location import PathLike

_NO_DATALOADER = (
    "gandata.{} gives whole batches, from threads of its ours. Iterate it directly, or hand it to "
    "your trainer in place of the DataLoader. For a DataLoader, use gandata.Reader."
)


class _Batches:
    """What the two loaders share. It has no thread or open file between passes."""

    _trained_on: Groups | None = None

    def __init__(
        self,
        data: Mixture,
        output: Output,
        batch_size: int,
        host: tuple[int | None, int | None],
        tensors: Tensors,
        threads: int | None,
    ) -> None:
        self._data, self._output, self._host, self._tensors = data, output, host, tensors
        self._batch_size = whole_number("batch_size", batch_size)
        self._threads = None if threads is None else whole_number("threads", threads)
        if host != (None, None):
            self._hosts()
        data.check(output.schema)

    def _hosts(self) -> Hosts:
        return Hosts.of(self._batch_size, *find_host(*self._host))

    @cached_property
    def _examples(self) -> Examples:
        return examples_for(self._data, self._output, self._trained_on)

    def _made(self, plans: Iterable[BatchPlan], hosts: Hosts) -> Generator[Batch, None, None]:
        torch_data = sys.modules.get("torch.utils.data")
        if torch_data and torch_data.get_worker_info():
            raise UsageError(_NO_DATALOADER.format(type(self).__name__))
        threads = self._threads or usual_threads(hosts)
        maker = Maker(self._examples, self._output)
        return pipeline.batches(maker, plans, hosts.share, threads, self._tensors)

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(_NO_DATALOADER.format(type(self).__name__))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_examples"}


class Loader(_Batches):
    """Shuffled training batches as NumPy arrays or PyTorch tensors, without TensorFlow.

    They are those of `load`. Each pass continues the stream: it starts at
    `step`, and stops at the next multiple of `len(loader)`.

    Args:
        host_index: This host, from 0. Without it and `host_count`, they come from
            `torch.distributed`, JAX, or `RANK` and `WORLD_SIZE`, when iteration starts.
        augment: Steps from `gandata.augment`, or functions `(batch, seed) -> batch` on NumPy
            arrays. `np.random.default_rng(seed)` takes the seed.
        tensors: `numpy` or `torch`. Text is a list of str either way.
        device: Where to move the tensors, through pinned memory.
        threads: The default is this process's share of the cores. It never changes the result.

    The other arguments are those of `load`.

    Attributes:
        step: How many batches have been handed out, counting from `start_step`.
    """

    def __init__(
        self,
        path: Paths,
        split: str = "train",
        *,
        batch_size: int,
        seed: int = 0,
        host_index: int | None = None,
        host_count: int | None = None,
        start_step: int = 0,
        size: Size = None,
        augment: Iterable[Step] = (),
        value_range: tuple[float, float] | None = None,
        one_hot: bool = False,
        fields: Sequence[str] | None = None,
        classes: Classes = None,
        balance: bool = False,
        select: Select = None,
        channels_first: bool = False,
        tensors: str = "numpy",
        device: Any = None,
        threads: int | None = None,
        cache: PathLike | None = None,
        cache_limit: int | None = None,
    ) -> None:
        data = Mixture(path, split, Cache.of(cache, cache_limit))
        output = Output(
            data,
            fields=fields,
            size=size,
            augment=augment,
            value_range=value_range,
            one_hot=one_hot,
            channels_first=channels_first,
        )
        output.check_batchable()
        host = host_index, host_count
        super().__init__(data, output, batch_size, host, Tensors(tensors, device), threads)
        self.step = whole_number("start_step", start_step, 0)
        self._is_placed = False  # by a state, or by having been iterated
        self._seed = seed = whole_number("seed", seed, None)
        self._trained_on = groups = select_groups(data, classes, balance, select)
        self._stream = training(data, output, groups, batch_size, seed)

    def __len__(self) -> int:
        return max(1, len(self._stream.groups) // self._batch_size)

    def __iter__(self) -> Iterator[Batch]:
        hosts, first, self._is_placed = self._hosts(), self.step // len(self) * len(self), True
        while first <= (step := self.step) < first + len(self):
            steps = range(step, first + len(self))
            plans = (self._plan(number, hosts) for number in steps)
            with closing(self._made(plans, hosts)) as batches:
                for number, batch in zip(steps, batches, strict=True):
                    self.step = number + 1
                    yield batch
                    if self.step != number + 1:  # a state was loaded, so what is ready is wrong
                        break

    def _plan(self, step: int, hosts: Hosts) -> BatchPlan:
        slots = self._stream.slots(step, hosts)
        return BatchPlan.of(self._output, slots, (self._seed, self._data.split))

    @property
    def sampler(self) -> EpochListener:
        """For Lightning. Its `set_epoch` moves a new loader on to the epoch that a run resumes."""
        return EpochListener(self, self._place)

    def _place(self, epoch: int, state: Mapping[str, Any] | None) -> None:
        if state is not None:
            self.load_state_dict(state)
        elif not self._is_placed:
            self.step = max(self.step, epoch * len(self))

    def state_dict(self) -> dict[str, Any]:
        """It is the same on every host, and can be loaded on any number of them."""
        return {
            "step": self.step,
            "seed": self._seed,
            "batch_size": self._batch_size,
            "split": self._data.split,
            "fingerprint": self._data.info().fingerprint,
            "selection": self._stream.digest,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        ours = self.state_dict()
        if not isinstance(state, Mapping) or ours.keys() - state.keys():
            raise UsageError("This is not what a gandata.Loader's state_dict() returns.")
        for name in ("seed", "batch_size"):
            if state[name] != ours[name]:
                raise UsageError(
                    f"The state was saved with {name}={state[name]}, and this loader has "
                    f"{name}={ours[name]}, so it would not continue that stream. Use the same "
                    f"{name}, or pass start_step instead of loading the state."
                )
        if any(state[name] != ours[name] for name in ("split", "fingerprint", "selection")):
            warn(
                f"The state was saved for another dataset than {self._data}, or for another "
                "split, selection, weights or shapes. The loader goes on at step "
                f"{state['step']}, with other examples."
            )
        self.step = whole_number("The state's step", state["step"], 0)
        self._is_placed = True


class EvalLoader(_Batches):
    """One pass in a fixed order, as `load_eval` gives it. The hosts together get each example once.

    The arguments are those of `load_eval` and `Loader`.
    """

    def __init__(
        self,
        path: Paths,
        split: str,
        *,
        batch_size: int,
        host_index: int | None = None,
        host_count: int | None = None,
        limit: int | None = None,
        pad: bool = False,
        size: Size = None,
        value_range: tuple[float, float] | None = None,
        one_hot: bool = False,
        fields: Sequence[str] | None = None,
        classes: Sequence[str] | None = None,
        select: Select = None,
        channels_first: bool = False,
        tensors: str = "numpy",
        device: Any = None,
        threads: int | None = None,
        cache: PathLike | None = None,
        cache_limit: int | None = None,
    ) -> None:
        data = Mixture(path, split, Cache.of(cache, cache_limit))
        output = Output(
            data,
            fields=fields,
            size=size,
            value_range=value_range,
            one_hot=one_hot,
            channels_first=channels_first,
        )
        host = host_index, host_count
        super().__init__(data, output, batch_size, host, Tensors(tensors, device), threads)
        groups = evaluated(data, classes, select, limit)
        self._pass = Evaluation(
            by_shape(data, output.schema, groups, output.buckets), batch_size, pad
        )
        if host != (None, None):
            self._check(self._hosts())

    def _check(self, hosts: Hosts) -> None:
        self._pass.check(hosts)
        if hosts.share > 1:
            self._output.check_batchable()

    def __len__(self) -> int:
        return len(self._pass)

    def __iter__(self) -> Iterator[Batch]:
        self._check(hosts := self._hosts())
        slots = (self._pass.slots(step, hosts) for step in range(len(self)))
        return self._made((BatchPlan.of(self._output, chosen) for chosen in slots), hosts)
