"""`Loader` and `EvalLoader`."""

import itertools
import sys
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any, NoReturn

from gandata._base.errors import UsageError, whole_number
from gandata._dataset.arguments import check_arguments
from gandata._dataset.cache import Cache
from gandata._dataset.cutting import Batch
from gandata._dataset.mixture import Mixture, Paths
from gandata._dataset.naming import Fields
from gandata._loader import lightning, pipeline, states
from gandata._loader.agreement import Agreement
from gandata._loader.examples import Examples, examples_for
from gandata._loader.lightning import EpochListener
from gandata._loader.maker import Maker
from gandata._loader.output import Normalize, Output, Size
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
    "gandata.{} gives whole batches, from threads of its own. Iterate it directly, or hand it to "
    "your trainer in place of the DataLoader. For one with workers, use gandata.DataLoader."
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
        self._batch_size, self._threads = int(batch_size), threads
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
        threads = self._threads or usual_threads(hosts.hosts)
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
        host_index: This host, from 0. Without it and `host_count`, they come from the trainer,
            `torch.distributed` or JAX, or `RANK` and `WORLD_SIZE`, when iteration starts.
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
        unmoved: Sequence[str] = (),
        value_range: tuple[float, float] | None = None,
        normalize: Normalize = None,
        one_hot: bool = False,
        fields: Fields = None,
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
        check_arguments(locals())
        data = Mixture(path, split, Cache.of(cache, cache_limit))
        output = Output(
            data,
            fields=fields,
            size=size,
            augment=augment,
            unmoved=unmoved,
            value_range=value_range,
            normalize=normalize,
            one_hot=one_hot,
            channels_first=channels_first,
        )
        output.check_batchable()
        host = host_index, host_count
        super().__init__(data, output, batch_size, host, Tensors(tensors, device), threads)
        self.step = int(start_step)
        self._is_placed = False  # by a state, or by having been iterated
        self._seed = seed = int(seed)
        self._trained_on = groups = select_groups(data, classes, balance, select)
        self._stream = training(data, output, groups, batch_size, seed)
        self._order = states.described(data, seed, self._batch_size, self._stream.digest)
        self._agreement = Agreement(host, self._order)

    def __len__(self) -> int:
        return max(1, len(self._stream.groups) // self._batch_size)

    def __iter__(self) -> Iterator[Batch]:
        hosts, self._is_placed = self._hosts(), True
        self._agreement.compare(hosts[:2])
        self._agreement.compare_pass(hosts[:2], "step", self.step)
        # Lightning ends an epoch by its own count, which a limit may set apart from the stream's.
        first = self.step if lightning.fit_loop() else self.step // len(self) * len(self)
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
        return EpochListener(self._place)

    def _place(self, epoch: int) -> None:
        if (state := lightning.skipped_state(lambda loader: loader is self)) is not None:
            self.load_state_dict(state)
        elif not self._is_placed:
            self.step = max(self.step, epoch * len(self))

    def state_dict(self) -> dict[str, Any]:
        """It is the same on every host, and can be loaded on any number of them."""
        step = self.step - lightning.is_saving_inside_a_step()
        return {"step": step} | self._order | states.class_lists(self._data)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        states.check(state, self.state_dict(), ("seed", "batch_size"), "Loader")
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
        unmoved: Sequence[str] = (),
        value_range: tuple[float, float] | None = None,
        normalize: Normalize = None,
        one_hot: bool = False,
        fields: Fields = None,
        classes: Sequence[str] | None = None,
        select: Select = None,
        channels_first: bool = False,
        tensors: str = "numpy",
        device: Any = None,
        threads: int | None = None,
        cache: PathLike | None = None,
        cache_limit: int | None = None,
    ) -> None:
        check_arguments(locals())
        data = Mixture(path, split, Cache.of(cache, cache_limit))
        output = Output(
            data,
            fields=fields,
            size=size,
            unmoved=unmoved,
            value_range=value_range,
            normalize=normalize,
            one_hot=one_hot,
            channels_first=channels_first,
        )
        host = host_index, host_count
        super().__init__(data, output, batch_size, host, Tensors(tensors, device), threads)
        groups = evaluated(data, classes, select, limit)
        self._pass = Evaluation(by_shape(data, output, groups), batch_size, pad)
        self._agreement = Agreement(
            host, states.described(data, 0, self._batch_size, str(len(groups)))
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
        self._agreement.compare(hosts[:2])
        self._agreement.check_group(hosts[:2])
        return self._batches(hosts)

    def _batches(self, hosts: Hosts) -> Iterator[Batch]:
        slots = (self._pass.slots(step, hosts) for step in range(len(self)))
        plans = (BatchPlan.of(self._output, chosen) for chosen in slots)
        with closing(self._made(plans, hosts)) as batches:
            yield from itertools.islice(batches, min(1, len(self) - 1))
            self._agreement.begin_evaluation(hosts[:2])
            yield from itertools.islice(batches, max(0, len(self) - 2))
            self._agreement.end_evaluation(hosts[:2])
            yield from batches
