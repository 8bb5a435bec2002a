"""`DataLoader`."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from gandata._base.errors import UsageError
from gandata._dataset.arguments import check_arguments, optional, switch
from gandata._dataset.cache import Cache
from gandata._dataset.mixture import Mixture, Paths
from gandata._dataset.naming import Fields
from gandata._loader import states
from gandata._loader.examples import fits_memory
from gandata._loader.output import Normalize, Output, Size
from gandata._loader.ranks import find_host, likely_host, usual_threads
from gandata._loader.selection import Classes, Select, evaluated, select_groups
from gandata._loader.shapes import by_shape, training
from gandata._loader.steps import Step
from gandata._order.epochs import Epochs
from gandata._order.hosts import Hosts
from gandata._storage.location import PathLike
from gandata._torch.dataset import Examples, Recipe, collate
from gandata._torch.sampler import BatchSampler, EpochSampler
from gandata._torch.workers import unguarded_context

_OF_WORKERS = ("persistent_workers", "prefetch_factor", "multiprocessing_context", "timeout")
_OF_TORCH = inspect.signature(torch.utils.data.DataLoader).parameters.keys()


class DataLoader(torch.utils.data.DataLoader):  # type: ignore[misc]
    """A PyTorch `DataLoader` over a gandata dataset, for any trainer or for none.

    A pass is an epoch, which without weights or shapes has each example once. It divides itself
    among the ranks that it finds, or under Accelerate leaves that to `prepare`. Every random draw
    follows from an example's position in the stream, so none depends on the workers, the ranks or a
    restart.

    Args:
        batch_size: For each process, as in PyTorch.
        shuffle: The default is true if the split's name starts with `train`.
        transform: A function of one example, as `Reader` gives it after `size` and the steps. The
            global generators are seeded for each call. What it returns is collated as it is.
        num_workers: The default is this process's share of the cores, or 0 for small examples.
        collate_fn: A function of a list of examples, as in PyTorch.
        options_of_torch: Such as `pin_memory` and `persistent_workers`.

    The other arguments are those of `load`.
    """

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        """To predict or overfit, Lightning calls the class again with a sampler of its own."""
        if not isinstance(dataset := options.get("dataset"), Examples):
            return super().__new__(cls)
        kept = {name: value for name, value in options.items() if name in _OF_TORCH}
        kept |= {"dataset": dataset, "collate_fn": collate, "generator": torch.Generator()}
        if isinstance(ours := kept.get("batch_sampler"), BatchSampler):
            kept["batch_sampler"] = torch.utils.data.BatchSampler(
                ours.sampler, ours.batch_size, ours.drop_last
            )
        kept["num_workers"] = kept.get("num_workers") or int(any(map(kept.get, _OF_WORKERS)))
        return torch.utils.data.DataLoader(**kept)

    def __init__(
        self,
        path: Paths,
        split: str = "train",
        *,
        batch_size: int,
        shuffle: bool | None = None,
        seed: int = 0,
        drop_last: bool = False,
        size: Size = None,
        augment: Iterable[Step] = (),
        unmoved: Sequence[str] = (),
        transform: Callable[[dict[str, Any]], Any] | None = None,
        value_range: tuple[float, float] | None = None,
        normalize: Normalize = None,
        channels_first: bool = True,
        one_hot: bool = False,
        fields: Fields = None,
        classes: Classes = None,
        balance: bool = False,
        select: Select = None,
        cache: PathLike | None = None,
        cache_limit: int | None = None,
        host_index: int | None = None,
        host_count: int | None = None,
        num_workers: int | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        **options_of_torch: Any,
    ) -> None:
        check_arguments(locals(), shuffle=optional(switch))
        options_of_torch = {n: value for n, value in options_of_torch.items() if value is not None}
        _check(options_of_torch, transform, value_range is not None or normalize is not None)
        # A generator decides the order in PyTorch. Without one, a pass draws from the trainer's.
        own = torch.Generator().manual_seed(int(seed) % 2**64)
        generator = options_of_torch.setdefault("generator", own)
        batch_size, seed = int(batch_size), int(seed) or generator.initial_seed()
        if (host := (host_index, host_count)) != (None, None):
            index, count = find_host(*host)
            Hosts.of(count, index, count)  # it refuses an index beyond the count
        data = Mixture(path, split, Cache.of(cache, cache_limit))
        shows_key = fields is None or "key" in fields
        output = Output(
            data,
            fields=_with_key(data, fields) if transform else fields,
            size=size,
            augment=augment,
            unmoved=unmoved,
            value_range=value_range,
            normalize=normalize,
            one_hot=one_hot,
            channels_first=channels_first and not transform,
            keeps_texts=bool(transform),
        )
        if batch_size > 1 and not (transform or collate_fn):
            output.check_batchable()
        data.check(output.schema)
        is_training = split.startswith("train") if shuffle is None else shuffle
        if is_training:
            groups = select_groups(data, classes, balance, select)
            stream = training(data, output, groups, batch_size, seed)
            epochs, selection = Epochs(stream.shapes, batch_size, stream), stream.digest
        elif balance or data.weights or isinstance(classes, Mapping):
            raise UsageError(
                "Weights and balance decide a random order, so they need shuffle=True."
            )
        else:
            groups, selection = evaluated(data, classes, select, None), "in the stored order"
            epochs = Epochs(by_shape(data, output, groups), batch_size, None)
        order = states.described(data, seed, batch_size, selection)
        sampler = EpochSampler(epochs, host, order, states.class_lists(data))
        recipe = Recipe(data, output, groups, seed, is_training, transform, collate_fn, shows_key)
        sampler.dataset = Examples(recipe, sampler)

        wants_workers = any(map(options_of_torch.get, _OF_WORKERS)) or not _is_light(recipe)
        shares_cores = num_workers is None and wants_workers
        if shares_cores and "worker_init_fn" not in options_of_torch:  # it may need the script
            options_of_torch.setdefault("multiprocessing_context", unguarded_context())
        super().__init__(
            sampler.dataset,
            batch_sampler=BatchSampler(sampler, batch_size, drop_last),
            num_workers=int(wants_workers) if num_workers is None else num_workers,
            collate_fn=collate,
            **options_of_torch,
        )
        self._shares_cores = shares_cores
        # PyTorch refuses to set the first three, and Fabric's wrapper copies only attributes.
        self.__dict__.update(
            sampler=sampler,
            batch_size=batch_size,
            drop_last=drop_last,
            path=path,
            set_epoch=sampler.set_epoch,
            state_dict=sampler.state_dict,
            load_state_dict=sampler.load_state_dict,
        )

    @property
    def num_workers(self) -> int:
        """A default is worked out late, since a trainer may start its ranks after the loader."""
        if not getattr(self, "_shares_cores", False):
            return int(vars(self)["num_workers"])
        return max(1, min(usual_threads(likely_host((None, None))[1]), len(self)))

    @num_workers.setter
    def num_workers(self, count: int) -> None:
        self.__dict__.update(num_workers=count, _shares_cores=False)

    def __iter__(self) -> Iterator[Any]:
        """It starts at the first batch, since Lightning sets the epoch after it calls this."""
        self.batch_sampler.begun, progress = self.sampler.begin(self.drop_last)
        try:
            batches = super().__iter__()
        finally:
            self.batch_sampler.begun = None
        try:
            for batch in batches:
                next(progress, None)
                yield batch
            next(progress, None)
        finally:
            if self.num_workers and not self.persistent_workers:
                batches._shutdown_workers()  # an error's traceback would keep them alive


def _check(options_of_torch: Mapping[str, Any], transform: Any, scale: Any) -> None:
    if transform and scale:
        raise UsageError(
            "What a transform returns is collated as it is, so value_range and normalize would "
            "have no effect. Scale the pixels in the transform."
        )
    for name in options_of_torch.keys() & {"sampler", "batch_sampler", "dataset"}:
        raise UsageError(
            f"gandata.DataLoader has a {name} of its own, which divides the examples among the "
            "ranks. Leave it out; select, classes and balance choose the examples."
        )
    if not options_of_torch.get("in_order", True):
        raise UsageError("in_order=False would make the batches' order depend on the workers.")


def _with_key(data: Mixture, fields: Fields) -> Fields:
    if isinstance(fields, Mapping):
        return {"key": "key", **fields}
    names = list(data.schema if fields is None else [fields] if isinstance(fields, str) else fields)
    return [*names, "key"]


def _is_light(recipe: Recipe) -> bool:
    """Whether making a batch takes less time than receiving it from a worker."""
    data, output = recipe.data, recipe.output
    if recipe.transform or output.has_users_steps or output.has_cuts:
        return False
    is_local = not any(records.is_remote for records in data.records(output.schema))
    fits = fits_memory(output, len(recipe.groups), data.record_bytes(output.schema))
    return output.is_small and is_local and fits
