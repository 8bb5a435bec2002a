"""`load`, `load_eval` and `distribute`."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

import tensorflow as tf

from gandata._base.errors import DatasetError, UsageError, import_extra
from gandata._dataset.arguments import check_arguments, taking
from gandata._dataset.cache import Cache
from gandata._dataset.joins import Join
from gandata._dataset.mixture import Mixture, Paths, is_several
from gandata._dataset.naming import Fields, Naming
from gandata._format.schema import select as select_fields
from gandata._loader.agreement import Agreement
from gandata._loader.examples import examples_for
from gandata._loader.maker import Maker
from gandata._loader.output import Normalize, Output, Size
from gandata._loader.ranks import find_host
from gandata._loader.selection import Classes, Select, evaluated, select_groups
from gandata._loader.shapes import by_shape, training
from gandata._loader.steps import Step, checked_steps
from gandata._order.buckets import AspectBuckets
from gandata._order.hosts import Hosts, share_of
from gandata._order.streams import Evaluation, check_even
from gandata._storage.location import Location, PathLike
from gandata._tf import adapter
from gandata._tf.passes import Passes
from gandata._tf.windows import batches, streams
from gandata._tf.windows.batches import Batcher
from gandata._tf.windows.draws import Draws, step_seeds
from gandata._tf.windows.order import Order
from gandata._tf.windows.split import Split

_Function = TypeVar("_Function", bound=Callable[..., Any])
_STRATEGY = taking("a tf.distribute.Strategy", lambda v: isinstance(v, tf.distribute.Strategy))
_ORDER = taking("'windows' or 'global'", lambda value: value in (None, "windows", "global"))


def _plain_python(function: _Function) -> _Function:
    """Keep AutoGraph out, also under a caller's `tf.function`: it would add seconds of tracing."""
    wrapped: _Function = tf.autograph.experimental.do_not_convert(function)
    return wrapped


def _beyond_tensorflow(
    path: Paths, size: Size, cache: Any, classes: Classes, select: Select, balance: bool = False
) -> str | None:
    """What the call asks for that only the Python engine can give."""
    is_one = not (is_several(path) or isinstance(path, Join))
    is_s3 = is_one and Location.of(cast(PathLike, path)).scheme == "s3"
    needs = {
        "several datasets": not is_one,
        "s3://": is_s3 and "s3" not in tf.io.gfile.get_registered_schemes(),
        "cache": cache,
        "classes": classes is not None,
        "balance": balance,
        "select": select is not None,
        "aspect buckets": isinstance(size, AspectBuckets),
    }
    return next((name for name, is_asked in needs.items() if is_asked), None)


def _varying_kind(data: Split, fields: Fields) -> str | None:
    """That of a field whose arrays differ in shape, which only the Python engine can batch."""
    stored = Naming.of(fields, ["z"]).stored
    kinds = {field.kind for field in select_fields(data.schema, stored).values()}
    return next((f"a {kind} field" for kind in ("ragged", "sequence") if kind in kinds), None)


def _in_windows(path: Paths, split: str, fields: Fields, reason: str | None) -> Split:
    if not reason:
        data = Split.open(cast(PathLike, path), split)
        if not (reason := _varying_kind(data, fields)):
            return data
    raise UsageError(f"shuffle='windows' can't serve {reason}. Use shuffle='global'.")


def _hosts(batch_size: int, given: tuple[int | None, int | None]) -> Hosts:
    """Under TF_CONFIG, a strategy divides the data itself."""
    is_tensorflows = given == (None, None) and "cluster" in os.environ.get("TF_CONFIG", "")
    return Hosts.of(batch_size, *((0, 1) if is_tensorflows else find_host(*given)))


def _agreement(
    data: Split | Mixture, given: tuple[int | None, int | None], hosts: Hosts, **order: Any
) -> Agreement:
    agreement = Agreement(given, order | {"fingerprint": data.info().fingerprint})
    agreement.compare(hosts[:2])
    return agreement


def _check_gcs_client(path: Paths) -> None:
    if isinstance(path, str) and path.startswith("gs://"):
        try:
            import_extra("google.cloud.storage", "gcp", "gs://")
        except DatasetError as error:
            raise DatasetError(
                f"{error}\nOr pass shuffle='windows', which reads gs:// through TensorFlow."
            ) from None


def _as_pairs(dataset: tf.data.Dataset, output: Output, data: Split | Mixture) -> tf.data.Dataset:
    pair = list(output.naming.renames or output.naming.stored or ["image", "label"])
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
    host_index: int | None = None,
    host_count: int | None = None,
    start_step: int = 0,
    epochs: int | None = None,
    size: Size = None,
    augment: Iterable[Step] = (),
    unmoved: Sequence[str] = (),
    value_range: tuple[float, float] | None = None,
    normalize: Normalize = None,
    one_hot: bool = False,
    as_supervised: bool = False,
    fields: Fields = None,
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
        host_index: This host, from 0. Without it and `host_count`, they are found as by `Loader`.
        host_count: Each epoch, the hosts together see every example exactly once.
        start_step: Resume here: the result is exactly the rest of the stream.
        epochs: End after step `examples * epochs // batch_size`. The default is never. Another
            pass goes on from there.
        size: Centre-crop and resize to a number or (height, width); or a `CenterCrop`, or
            `AspectBuckets`.
        augment: Steps from `gandata.augment`, or functions `(batch, seed) -> batch`.
        unmoved: Arrays that don't depend on where the pixels are, so that a step may move those.
        value_range: Give float32 images, with 0..255 mapped onto (low, high), and not uint8.
        normalize: `(mean, std)`. Give float32 `(pixel / 255 - mean) / std`, by channel.
        one_hot: Give class labels as float32 rows.
        as_supervised: Give `(image, label)`, or the two `fields`, and not a dict.
        fields: Only these fields, which may include `key`. A dict `{new: stored}` renames.
        shuffle: `global`, the default, is `Loader`'s true shuffle, which resumes on any number of
            hosts. `windows` is pure TensorFlow, for where Python can't run beside the pipeline.
        classes: The names of the classes to keep, or a dict of them with their weights.
        balance: Draw every class equally often.
        channels_first: Give the pictures as NCHW.
        select: Only these examples: a boolean for each, or a list of `Reader`'s indices.
        cache: A local folder for the records of a remote dataset.
        cache_limit: The most bytes to keep there.
    """
    check_arguments(locals(), shuffle=_ORDER)
    hosts, seed = _hosts(batch_size, given := (host_index, host_count)), int(seed)
    kept = Cache.of(cache, cache_limit)
    data: Split | Mixture
    if shuffle == "windows":
        reason = _beyond_tensorflow(path, size, kept, classes, select, balance)
        data = _in_windows(path, split, fields, reason)
    else:
        _check_gcs_client(path)
        data = Mixture(path, split, kept)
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
    data.check(output.schema)
    _agreement(data, given, hosts, seed=seed, batch_size=int(batch_size), split=split)
    if isinstance(data, Split):
        passes = Passes(start_step, hosts.steps_left(len(data), epochs, start_step))
        uses = *range(len(output.steps)), *output.texts
        seeds = partial(step_seeds, (seed, split, "augment", hosts.host), uses, passes)
        batcher = Batcher(
            output, hosts.share, data.record_bytes, seeds, lambda s: [*map(Draws, tf.unstack(s))]
        )
        windows = Order(data.shards, split, seed, hosts.host, hosts.hosts)
        dataset = streams.windowed(data, windows, passes, batcher)
    else:
        groups = select_groups(data, classes, balance, select)
        passes = Passes(start_step, hosts.steps_left(len(groups), epochs, start_step))
        slots = partial(training(data, output, groups, batch_size, seed).slots, hosts=hosts)
        maker = Maker(examples_for(data, output, groups), output)
        dataset = adapter.batches(maker, slots, passes, hosts.share, (seed, split))
    if as_supervised:
        dataset = _as_pairs(dataset, output, data)
    steps = tf.data.INFINITE_CARDINALITY if passes.length is None else passes.length
    return passes.counted(_declared(dataset, steps, hosts, output))


@_plain_python
def load_eval(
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
    as_supervised: bool = False,
    fields: Fields = None,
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
    check_arguments(locals())
    hosts = _hosts(batch_size, given := (host_index, host_count))
    kept, data = Cache.of(cache, cache_limit), cast(Split | Mixture | None, None)
    if not _beyond_tensorflow(path, size, kept, classes, select):
        data = Split.open(cast(PathLike, path), split)
    if not isinstance(data, Split) or _varying_kind(data, fields):
        data = Mixture(path, split, kept)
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
    if hosts.share > 1:
        output.check_batchable()
    data.check(output.schema)
    if isinstance(data, Split):
        total = len(data) if limit is None else min(len(data), limit)
        check_even(total, hosts, pad)
        steps = -(-total // batch_size)
        dataset = streams.one_pass(data, total, hosts, pad, output)
    else:
        shapes = by_shape(data, output, evaluated(data, classes, select, limit))
        (chosen := Evaluation(shapes, batch_size, pad)).check(hosts)
        steps, slots = len(chosen), partial(chosen.slots, hosts=hosts)
        maker, is_full = Maker(examples_for(data, output), output), chosen.is_full(hosts)
        dataset = adapter.batches(
            maker, slots, Passes(0, steps, False), hosts.share, is_full=is_full
        )
    if as_supervised:
        dataset = _as_pairs(dataset, output, data)
    # tf.data doesn't tell when it is iterated, so the ranks meet as they make their datasets.
    agreement = _agreement(data, given, hosts, batch_size=int(batch_size), split=split)
    agreement.check_group(hosts[:2])
    agreement.begin_evaluation(hosts[:2])
    agreement.end_evaluation(hosts[:2])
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
    unmoved: Sequence[str] = (),
    value_range: tuple[float, float] | None = None,
    normalize: Normalize = None,
    one_hot: bool = False,
    as_supervised: bool = False,
    fields: Fields = None,
    shuffle: str | None = None,
    classes: Classes = None,
    balance: bool = False,
    channels_first: bool = False,
    select: Select = None,
    cache: PathLike | None = None,
    cache_limit: int | None = None,
) -> tf.distribute.DistributedDataset:
    """`load` for a strategy: each worker reads its own share, and splits it among its replicas."""
    check_arguments(locals(), strategy=_STRATEGY, shuffle=_ORDER)
    if shuffle != "windows" and (kind := _remote_kind(strategy)):
        raise UsageError(
            f"{kind} runs the input pipeline in other processes, where gandata's Python code "
            "can't run. Pass shuffle='windows', which is pure TensorFlow."
        )
    per_replica = share_of(batch_size, strategy.num_replicas_in_sync, "replicas")
    steps = checked_steps(augment)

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
            unmoved=unmoved,
            value_range=value_range,
            normalize=normalize,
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


def _remote_kind(strategy: tf.distribute.Strategy) -> str | None:
    if isinstance(strategy, tf.distribute.ParameterServerStrategy):
        return "A parameter server's strategy"
    if isinstance(strategy, (tf.distribute.TPUStrategy, tf.distribute.experimental.TPUStrategy)):
        jobs = {tf.DeviceSpec.from_string(name).job for name in strategy.extended.worker_devices}
        return "A TPU pod's strategy" if jobs - {None, "localhost"} else None
    return None
