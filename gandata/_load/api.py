"""`load`, `load_eval` and `distribute`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar, cast

import tensorflow as tf

from gandata._errors import whole_number
from gandata._load import scattered, streams
from gandata._load.batches import Batcher
from gandata._load.draws import Draws, ExampleDraws, step_seeds
from gandata._load.order import Order
from gandata._load.output import Output
from gandata._load.split import Split
from gandata._load.step_types import Step
from gandata._read.hosts import Hosts, share_of
from gandata._read.mixture import Mixture, Paths, is_several
from gandata._read.order import GlobalOrder
from gandata._read.selection import Classes, fair_sample, select_groups
from gandata._storage.location import Location, PathLike

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _plain_python(function: _Function) -> _Function:
    """Keep AutoGraph out, also under a caller's `tf.function`: it would add seconds of tracing."""
    wrapped: _Function = tf.autograph.experimental.do_not_convert(function)
    return wrapped


def _needs_global(path: Paths, classes: Classes, balance: bool) -> str | None:
    """The argument that only reading in Python can serve, if there is one."""
    if is_several(path):
        return "several datasets"
    if (
        Location.of(cast(PathLike, path)).scheme == "s3"
        and "s3" not in tf.io.gfile.get_registered_schemes()
    ):
        return "s3://"
    return "classes" if classes is not None else "balance" if balance else None


def _open(path: Paths, split: str, in_python: bool) -> Split | Mixture:
    if not in_python:
        return Split.open(cast(PathLike, path), split)
    data = Mixture(path, split)
    for part in data.parts:
        part.check()
    return data


def _record_bytes(data: Split | Mixture) -> float:
    return sum(shard.bytes for shard in data.shards) / len(data)


def _declared(dataset: tf.data.Dataset, steps: int, hosts: int, ahead: int) -> tf.data.Dataset:
    options = tf.data.Options()
    # A host's share must not be sharded again; a whole stream can be, but never by file.
    policy = tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policy.OFF if hosts > 1 else policy.DATA
    options.experimental_optimization.map_parallelization = ahead > 1
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(steps))
    return dataset.prefetch(ahead).with_options(options)


@_plain_python
def load(
    path: Paths,
    split: str = "train",
    *,
    batch_size: int,
    seed: int = 0,
    host_index: int = 0,
    host_count: int = 1,
    start_step: int = 0,
    epochs: int | None = None,
    size: int | Sequence[int] | None = None,
    augment: Iterable[Step] = (),
    value_range: tuple[float, float] | None = None,
    one_hot: bool = False,
    as_supervised: bool = False,
    fields: Sequence[str] | None = None,
    shuffle: str | None = None,
    classes: Classes = None,
    balance: bool = False,
    channels_first: bool = False,
) -> tf.data.Dataset:
    """Stream shuffled training batches. The stream depends only on the dataset and the arguments.

    Args:
        path: A dataset; a list of them, as one; or a dict of them with their weights.
        split: One of its splits.
        batch_size: Global: each host gets `batch_size / host_count`.
        seed: The same on every host.
        host_index: This host, from 0.
        host_count: Each epoch, the hosts together see every example exactly once.
        start_step: Resume here: the result is exactly the rest of the stream.
        epochs: End after step `examples * epochs // batch_size`. The default is never.
        size: Centre-crop and resize to a number or (height, width).
        augment: Steps from `gandata.augment`, or functions `(batch, seed) -> batch`.
        value_range: Give float32 images, with 0..255 mapped onto (low, high), and not uint8.
        one_hot: Give class labels as float32 rows.
        as_supervised: Give `(image, label)`, or the two `fields`, and not a dict.
        fields: Only these fields, which may include `key`. The others are not decoded.
        shuffle: `windows`, which is pure TensorFlow; or `global`, a true shuffle that resumes on
            any number of hosts. The default is `windows`, unless the call needs the other.
        classes: The names of the classes to keep, or a dict of them with their weights.
        balance: Draw every class equally often.
        channels_first: Give the pictures as NCHW.
    """
    host, hosts, share = layout = Hosts.of(batch_size, host_index, host_count)
    seed, start_step = whole_number("seed", seed, None), whole_number("start_step", start_step, 0)
    reason = _needs_global(path, classes, balance)
    if shuffle not in (None, "windows", "global"):
        raise ValueError(f"shuffle must be 'windows' or 'global', not {shuffle!r}.")
    if reason and shuffle == "windows":
        raise ValueError(f"shuffle='windows' can't serve {reason}. Use shuffle='global'.")
    data = _open(path, split, bool(reason) or shuffle == "global")
    output = Output(
        data,
        share,
        fields=fields,
        size=size,
        augment=augment,
        value_range=value_range,
        one_hot=one_hot,
        as_supervised=as_supervised,
        channels_first=channels_first,
    )

    def batcher(keys: Callable[[], tf.data.Dataset], draws: Callable[[Any], Draws]) -> Batcher:
        return Batcher(
            output, _record_bytes(data), keys, lambda own: [*map(draws, tf.unstack(own))]
        )

    seeds = partial(step_seeds, (seed, split, "augment", host), output.uses, start_step)
    if isinstance(data, Split):
        steps = layout.steps_left(len(data), epochs, start_step)
        windows = Order(data.shards, split, seed, host, hosts, epochs)
        dataset = streams.windowed(data, windows, start_step, batcher(seeds, Draws))
    else:
        order = GlobalOrder(select_groups(data, classes, balance), split, seed, layout)
        steps = layout.steps_left(len(order.groups), epochs, start_step)
        keys = (
            partial(scattered.example_keys, order, start_step, output.uses)
            if output.uses
            else seeds
        )
        dataset = scattered.shuffled(data, order, start_step, steps, batcher(keys, ExampleDraws.of))
    if steps is None:
        return _declared(dataset, tf.data.INFINITE_CARDINALITY, hosts, output.ahead)
    return _declared(dataset.take(steps), steps, hosts, output.ahead)


@_plain_python
def load_eval(
    path: Paths,
    split: str,
    *,
    batch_size: int,
    host_index: int = 0,
    host_count: int = 1,
    limit: int | None = None,
    pad: bool = False,
    size: int | Sequence[int] | None = None,
    value_range: tuple[float, float] | None = None,
    one_hot: bool = False,
    as_supervised: bool = False,
    fields: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    channels_first: bool = False,
) -> tf.data.Dataset:
    """One pass in a fixed order. The hosts together get every example once; none is dropped.

    Args:
        limit: Only this many examples: an unbiased sample, and the same one each time.
        pad: Fill every host's batches to the same full size with zeros, and add `mask`, which is
            true for real examples. Without it the last batch may be short.

    The other arguments are those of `load`.
    """
    host, hosts, share = Hosts.of(batch_size, host_index, host_count)
    if isinstance(path, Mapping) or isinstance(classes, Mapping):
        raise ValueError("load_eval gives each example once, so it takes lists, and no weights.")
    data = _open(path, split, bool(_needs_global(path, classes, False)))
    most = len(data) if limit is None else whole_number("limit", limit)
    if isinstance(data, Mixture):
        groups = select_groups(data, classes, False)
        groups = fair_sample(data, groups, most) if limit else groups
        total = len(groups)
    else:
        total = min(len(data), most)
    output = Output(
        data,
        share,
        fields=fields,
        size=size,
        value_range=value_range,
        one_hot=one_hot,
        as_supervised=as_supervised,
        channels_first=channels_first,
        mixed_sizes=share == 1,
    )
    if total % hosts and not pad:
        raise ValueError(
            f"{total:,} examples do not divide among {hosts} hosts, so one could wait for another "
            "for ever. Pass pad=True, and weigh the results by the batch's mask."
        )
    # Records are stored in the order of their keys' hashes, so the first ones are a fair sample.
    start, end = total * host // hosts, total * (host + 1) // hosts
    steps = -(-total // (share * hosts))

    def mask(step: tf.Tensor) -> tf.Tensor:
        return tf.range(share, dtype=tf.int64) < end - start - step * share

    numbers = partial(tf.data.Dataset.range, steps)
    batcher = Batcher(output, _record_bytes(data), numbers, mask=mask if pad else None)
    if isinstance(data, Split):
        stored = partial(streams.stored, data)
    else:
        stored = partial(scattered.stored, data, groups, batcher)
    records = stored(start, end)
    if pad and (missing := steps * share - (end - start)):
        records = records.concatenate(stored(0, 1).map(lambda record: tf.tile(record, [missing])))
    is_full = pad or (end - start) % share == 0
    return _declared(batcher.from_pieces(records, is_full), steps, hosts, output.ahead)


def distribute(
    strategy: tf.distribute.Strategy,
    path: Paths,
    split: str = "train",
    *,
    batch_size: int,
    seed: int = 0,
    start_step: int = 0,
    epochs: int | None = None,
    size: int | Sequence[int] | None = None,
    augment: Iterable[Step] = (),
    value_range: tuple[float, float] | None = None,
    one_hot: bool = False,
    as_supervised: bool = False,
    fields: Sequence[str] | None = None,
    shuffle: str | None = None,
    classes: Classes = None,
    balance: bool = False,
    channels_first: bool = False,
) -> tf.distribute.DistributedDataset:
    """`load` for a strategy: each worker reads its own share, and splits it among its replicas."""
    per_replica = share_of(batch_size, strategy.num_replicas_in_sync, "replicas")
    steps = augment if callable(augment) else tuple(augment)

    def for_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
        dataset = load(
            path,
            split,
            batch_size=batch_size,
            seed=seed,
            host_index=context.input_pipeline_id,
            host_count=context.num_input_pipelines,
            start_step=start_step,
            epochs=epochs,
            size=size,
            augment=steps,
            value_range=value_range,
            one_hot=one_hot,
            as_supervised=as_supervised,
            fields=fields,
            shuffle=shuffle,
            classes=classes,
            balance=balance,
            channels_first=channels_first,
        )
        if per_replica * context.num_input_pipelines == batch_size:
            return dataset
        return dataset.rebatch(per_replica, drop_remainder=True)

    return strategy.distribute_datasets_from_function(for_worker)
