"""`load`, `load_eval` and `distribute`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar, cast

import tensorflow as tf

from gandata._base.errors import whole_number
from gandata._dataset.cache import Cache
from gandata._dataset.joins import Join
from gandata._dataset.mixture import Mixture, Paths, is_several
from gandata._format.schema import select as select_fields
from gandata._loader.examples import Examples, HeldExamples
from gandata._loader.output import Output, Size
from gandata._loader.ranks import FIRST_HOST, ONE_HOST, warn_of_other_ranks
from gandata._loader.selection import Classes, Select, select_groups
from gandata._loader.steps import Step
from gandata._loader.stream import Evaluation, Training, check_even
from gandata._order.buckets import AspectBuckets
from gandata._order.hosts import Hosts, share_of
from gandata._storage.location import Location, PathLike
from gandata._tf import adapter as wrapped
from gandata._tf import gathered
from gandata._tf.windows import batches, streams
from gandata._tf.windows.batches import Batcher
from gandata._tf.windows.draws import Draws, step_seeds
from gandata._tf.windows.order import Order
from gandata._tf.windows.split import Split

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _plain_python(function: _Function) -> _Function:
    """Keep AutoGraph out, also under a caller's `tf.function`: it would add seconds of tracing."""
    wrapped: _Function = tf.autograph.experimental.do_not_convert(function)
    return wrapped


def _open(
    path: Paths,
    split: str,
    fields: Sequence[str] | None,
    cache: Cache | None,
    shuffle: str | None,
    asked: Mapping[str, bool],
) -> Split | Mixture:
    """A `Split`, unless one of the things that are `asked` for needs reading in Python."""
    if shuffle not in (None, "windows", "global"):
        raise ValueError(f"shuffle must be 'windows' or 'global', not {shuffle!r}.")
    is_one = not (is_several(path) or isinstance(path, Join))
    scheme = Location.of(cast(PathLike, path)).scheme if is_one else ""
    is_foreign = scheme == "s3" and scheme not in tf.io.gfile.get_registered_schemes()
    needs = {"several datasets": not is_one, "s3://": is_foreign, "cache": bool(cache), **asked}
    reason = next((name for name, is_asked in needs.items() if is_asked), None)
    if not reason and shuffle != "global":
        data = Split.open(cast(PathLike, path), split)
        if all(field.kind != "ragged" for field in select_fields(data.schema, fields).values()):
            return data
        reason = "a ragged field"
    if shuffle == "windows":
        raise ValueError(f"shuffle='windows' can't serve {reason}. Use shuffle='global'.")
    return Mixture(path, split, cache)


def _asked(size: Size, classes: Classes, select: Select, balance: bool = False) -> dict[str, bool]:
    given = {"classes": classes is not None, "balance": balance, "select": select is not None}
    return given | {"aspect buckets": isinstance(size, AspectBuckets)}


def _examples(data: Mixture, output: Output) -> Examples:
    for records in data.records(output.schema):
        records.check()
    return Examples(data, output.schema)


def _as_pairs(dataset: tf.data.Dataset, pair: list[str], data: Split | Mixture) -> tf.data.Dataset:
    if len(pair) != 2 or set(pair) - dataset.element_spec.keys():
        raise ValueError(
            f"as_supervised needs an image and a label, or two fields=. "
            f"{data} has {', '.join(data.schema)}."
        )
    if extra := sorted(dataset.element_spec.keys() - {*pair, "mask"}):
        raise ValueError(
            f"as_supervised would drop {', '.join(extra)}. "
            "Take the batch as a dict, or choose two fields=."
        )
    return dataset.map(lambda batch: tuple(batch[n] for n in (*pair, "mask") if n in batch))


def _declared(
    dataset: tf.data.Dataset, steps: int, hosts: Hosts, output: Output
) -> tf.data.Dataset:
    ahead = batches.batches_ahead(output, hosts.share)
    options = tf.data.Options()
    # A host's share must not be sharded again; a whole stream can be, but never by file.
    policy = tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = (
        policy.OFF if hosts.hosts > 1 else policy.DATA
    )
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
    host_index: int = FIRST_HOST,
    host_count: int = ONE_HOST,
    start_step: int = 0,
    epochs: int | None = None,
    size: Size = None,
    augment: Iterable[Step] = (),
    value_range: tuple[float, float] | None = None,
    one_hot: bool = False,
    as_supervised: bool = False,
    fields: Sequence[str] | None = None,
    shuffle: str | None = None,
    classes: Classes = None,
    balance: bool = False,
    channels_first: bool = False,
    select: Select = None,
    cache: PathLike | None = None,
    cache_limit: int | None = None,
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
        size: Centre-crop and resize to a number or (height, width), or use `AspectBuckets`.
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
        select: Only these examples: a boolean for each, or a list of `Reader`'s indices.
        cache: A local folder for the records of a remote dataset.
        cache_limit: The most bytes to keep there.
    """
    hosts = Hosts.of(batch_size, host_index, host_count)
    seed, start_step = whole_number("seed", seed, None), whole_number("start_step", start_step, 0)
    asked = _asked(size, classes, select, balance)
    data = _open(path, split, fields, Cache.of(cache, cache_limit), shuffle, asked)
    warn_of_other_ranks(f"load of {data}", host_index, host_count)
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
    if isinstance(data, Split):
        steps = hosts.steps_left(len(data), epochs, start_step)
        seeds = partial(step_seeds, (seed, split, "augment", hosts.host), output.uses, start_step)
        batcher = Batcher(
            output, hosts.share, data.record_bytes, seeds, lambda s: [*map(Draws, tf.unstack(s))]
        )
        windows = Order(data.shards, split, seed, hosts.host, hosts.hosts, epochs)
        dataset = streams.windowed(data, windows, start_step, batcher)
        dataset = dataset if steps is None else dataset.take(steps)
    else:
        examples, groups = _examples(data, output), select_groups(data, classes, balance, select)
        steps = hosts.steps_left(len(groups), epochs, start_step)
        fits = batches.fits_memory(output.schema, len(groups), examples.record_bytes)
        if fits and (data.cache or not examples.remote):
            examples = HeldExamples(data, output.schema, groups)
        stream = Training(data, output.schema, groups, output.buckets, batch_size, seed)
        job = partial(stream.job, hosts=hosts, uses=output.uses)
        numbers = range(start_step, 2**62 if steps is None else start_step + steps)
        if fits and not examples.remote and gathered.can_serve(output):
            dataset = gathered.batches(data, groups, output, job, numbers, hosts)
        else:
            dataset = wrapped.batches(data, examples, output, job, numbers, hosts.share)
    if as_supervised:
        dataset = _as_pairs(dataset, list(output.schema) if fields else ["image", "label"], data)
    return _declared(
        dataset, tf.data.INFINITE_CARDINALITY if steps is None else steps, hosts, output
    )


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
    size: Size = None,
    value_range: tuple[float, float] | None = None,
    one_hot: bool = False,
    as_supervised: bool = False,
    fields: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    channels_first: bool = False,
    select: Select = None,
    cache: PathLike | None = None,
    cache_limit: int | None = None,
) -> tf.data.Dataset:
    """One pass in a fixed order. The hosts together get every example once; none is dropped.

    Args:
        limit: Only this many examples: an unbiased sample, and the same one each time.
        pad: Fill every host's batches to the same full size with zeros, and add `mask`, which is
            true for real examples. Without it the last batch may be short.

    The other arguments are those of `load`.
    """
    hosts = Hosts.of(batch_size, host_index, host_count)
    asked = _asked(size, classes, select)
    data = _open(path, split, fields, Cache.of(cache, cache_limit), None, asked)
    output = Output(
        data,
        fields=fields,
        size=size,
        value_range=value_range,
        one_hot=one_hot,
        channels_first=channels_first,
    )
    if hosts.share > 1:
        output.check_batchable()
    if isinstance(data, Split):
        total = len(data) if limit is None else min(len(data), whole_number("limit", limit))
        check_even(total, hosts, pad)
        steps = -(-total // batch_size)
        dataset = streams.one_pass(data, total, hosts, pad, output)
    else:
        examples = _examples(data, output)
        chosen = Evaluation(
            data,
            output.schema,
            output.buckets,
            batch_size,
            classes=classes,
            select=select,
            limit=limit,
            pad=pad,
        )
        chosen.check(hosts)
        steps, job = len(chosen), partial(chosen.job, hosts=hosts)
        dataset = wrapped.batches(
            data, examples, output, job, range(steps), hosts.share, chosen.is_full(hosts)
        )
    if as_supervised:
        dataset = _as_pairs(dataset, list(output.schema) if fields else ["image", "label"], data)
    return _declared(dataset, steps, hosts, output)


def distribute(
    strategy: tf.distribute.Strategy,
    path: Paths,
    split: str = "train",
    *,
    batch_size: int,
    seed: int = 0,
    start_step: int = 0,
    epochs: int | None = None,
    size: Size = None,
    augment: Iterable[Step] = (),
    value_range: tuple[float, float] | None = None,
    one_hot: bool = False,
    as_supervised: bool = False,
    fields: Sequence[str] | None = None,
    shuffle: str | None = None,
    classes: Classes = None,
    balance: bool = False,
    channels_first: bool = False,
    select: Select = None,
    cache: PathLike | None = None,
    cache_limit: int | None = None,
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
            select=select,
            cache=cache,
            cache_limit=cache_limit,
        )
        if per_replica * context.num_input_pipelines == batch_size:
            return dataset
        return dataset.rebatch(per_replica, drop_remainder=True)

    return strategy.distribute_datasets_from_function(for_worker)
