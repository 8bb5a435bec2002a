"""`load`, `load_eval` and `distribute`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from gandata._errors import whole_number
from gandata._load import streams
from gandata._load.draws import Draws, step_seeds
from gandata._load.order import Order
from gandata._load.output import Output
from gandata._load.parse import Batch, parse
from gandata._load.seeds import root_key
from gandata._load.split import Split
from gandata._load.step_types import Step
from gandata._storage.location import PathLike

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _plain_python(function: _Function) -> _Function:
    """Keep AutoGraph out, also under a caller's `tf.function`: it would add seconds of tracing."""
    wrapped: _Function = tf.autograph.experimental.do_not_convert(function)
    return wrapped


def _share(batch_size: int, parts: int, what: str) -> int:
    """Each part's share of the global batch."""
    share, rest = divmod(whole_number("batch_size", batch_size), parts)
    if rest:
        nearest = " or ".join(str(n * parts) for n in (share, share + 1) if n)
        raise ValueError(
            f"batch_size is global, and {batch_size} does not divide among {parts} {what}. "
            f"Use {nearest}."
        )
    return share


def _hosts(host_index: int, host_count: int) -> tuple[int, int]:
    host, hosts = whole_number("host_index", host_index, 0), whole_number("host_count", host_count)
    if host >= hosts:
        raise ValueError(f"host_index must be below host_count ({hosts}), not {host}.")
    return host, hosts


def _declared(dataset: tf.data.Dataset, batches: int, hosts: int, ahead: int) -> tf.data.Dataset:
    options = tf.data.Options()
    # A host's share must not be sharded again; a whole stream can be, but never by file.
    policy = tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policy.OFF if hosts > 1 else policy.DATA
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(batches))
    return dataset.prefetch(ahead).with_options(options)


@_plain_python
def load(
    path: PathLike,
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
    channels_first: bool = False,
) -> tf.data.Dataset:
    """Stream shuffled training batches. The stream depends only on the dataset and the arguments.

    Args:
        path: A dataset, local or on `gs://`.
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
        channels_first: Give the pictures as NCHW.
    """
    host, hosts = _hosts(host_index, host_count)
    share = _share(batch_size, hosts, "hosts")
    seed, start_step = whole_number("seed", seed, None), whole_number("start_step", start_step, 0)
    opened = Split.open(path, split)
    output = Output(
        opened.manifest.schema,
        str(opened.folder),
        fields=fields,
        size=size,
        augment=augment,
        value_range=value_range,
        one_hot=one_hot,
        as_supervised=as_supervised,
        channels_first=channels_first,
    )
    batches = tf.data.INFINITE_CARDINALITY
    if epochs is not None:
        steps = opened.examples * whole_number("epochs", epochs) // (share * hosts)
        if not steps:
            raise ValueError(
                f"epochs={epochs} of {opened.examples:,} examples does not fill one batch of "
                f"{batch_size}. Lower batch_size, or use load_eval."
            )
        batches = max(0, steps - start_step)
    ahead = output.batches_ahead(share)

    keys = [
        [root_key(seed, split, "augment", host, number, half) for half in (0, 1)]
        for number in range(len(output.steps))
    ]

    def finish(inputs: tf.data.Dataset, parsed: Callable[[tf.Tensor], Batch]) -> tf.data.Dataset:
        def run(value: tf.Tensor, seeds: tf.Tensor) -> Any:
            return output(parsed(value), list(map(Draws, tf.unstack(seeds))))

        seeded = tf.data.Dataset.zip(inputs, step_seeds(keys, start_step))
        return seeded.map(run, ahead, deterministic=True)

    order = Order(opened.shards, split, seed, host, hosts)
    stream = streams.from_memory if streams.fits_memory(opened) else streams.from_disk
    dataset = stream(opened, order, start_step * share, share, output, finish)
    return _declared(dataset if epochs is None else dataset.take(batches), batches, hosts, ahead)


@_plain_python
def load_eval(
    path: PathLike,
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
    channels_first: bool = False,
) -> tf.data.Dataset:
    """One pass in a fixed order. The hosts together get every example once; none is dropped.

    Args:
        limit: Only this many examples: an unbiased sample, and the same one each time.
        pad: Fill every host's batches to the same full size with zeros, and add `mask`, which is
            true for real examples. Without it the last batch may be short.

    The other arguments are those of `load`.
    """
    host, hosts = _hosts(host_index, host_count)
    share = _share(batch_size, hosts, "hosts")
    opened = Split.open(path, split)
    output = Output(
        opened.manifest.schema,
        str(opened.folder),
        fields=fields,
        size=size,
        value_range=value_range,
        one_hot=one_hot,
        as_supervised=as_supervised,
        channels_first=channels_first,
        mixed_sizes=share == 1,
    )
    total = opened.examples if limit is None else min(opened.examples, whole_number("limit", limit))
    if total % hosts and not pad:
        raise ValueError(
            f"{total:,} examples do not divide among {hosts} hosts, so one could wait for another "
            "for ever. Pass pad=True, and weigh the results by the batch's mask."
        )
    # Records are stored in the order of their keys' hashes, so the first ones are a fair sample.
    start, end = total * host // hosts, total * (host + 1) // hosts
    batches = -(-total // (share * hosts))
    records = streams.stored(opened, start, end)
    if pad and (missing := batches * share - (end - start)):
        filler = streams.stored(opened, 0, 1).map(lambda record: tf.tile(record, [missing]))
        records = records.concatenate(filler)

    def finish(number: tf.Tensor, batch: tf.Tensor) -> Any:
        mask = tf.range(share, dtype=tf.int64) < end - start - number * share
        return output(parse(batch, output.schema), mask=mask if pad else None)

    is_full = pad or (end - start) % share == 0
    dataset = records.prefetch(1).rebatch(share, drop_remainder=is_full).enumerate()
    ahead = output.batches_ahead(share)
    return _declared(dataset.map(finish, ahead, deterministic=True), batches, hosts, ahead)


def distribute(
    strategy: tf.distribute.Strategy,
    path: PathLike,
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
    channels_first: bool = False,
) -> tf.distribute.DistributedDataset:
    """`load` for a strategy: each worker reads its own share, and splits it among its replicas."""
    per_replica = _share(batch_size, strategy.num_replicas_in_sync, "replicas")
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
            channels_first=channels_first,
        )
        if per_replica * context.num_input_pipelines == batch_size:
            return dataset
        return dataset.rebatch(per_replica, drop_remainder=True)

    return strategy.distribute_datasets_from_function(for_worker)
