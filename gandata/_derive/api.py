"""`gandata.derive`."""

import inspect
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from gandata._base.errors import UsageError, whole_number
from gandata._dataset.joins import Dataset, Join, JoinPart
from gandata._dataset.mixture import is_several
from gandata._derive import cluster, hosts
from gandata._derive.derivation import Derivation
from gandata._format.kinds import KINDS, ImageField
from gandata._format.manifest import Info
from gandata._loader.output import Normalize, Size
from gandata._loader.ranks import find_host
from gandata._loader.tensors import Tensors
from gandata._order.hosts import Hosts
from gandata._storage.location import Location, PathLike
from gandata._write import destination
from gandata._write.job import Job


def derive(
    source: PathLike | Join,
    dest: PathLike,
    function: Callable[..., Any],
    *,
    batch_size: int = 64,
    fields: Sequence[str] | Mapping[str, str] | None = None,
    keep: Sequence[str] = (),
    kinds: Mapping[str, str] | None = None,
    size: Size = None,
    value_range: tuple[float, float] | None = None,
    normalize: Normalize = None,
    channels_first: bool = False,
    tensors: str = "numpy",
    device: Any = None,
    version: str | None = None,
    host_index: int | None = None,
    host_count: int | None = None,
    overwrite: bool = False,
    beam_options: Any = None,
) -> Info:
    """Run a function on every split of a dataset, and store what it returns as a new dataset.

    A second run computes only what is missing or changed.

    Args:
        source: A dataset, or a `join`.
        dest: A local folder, or one on `gs://` or `s3://`.
        function: From a batch, as `EvalLoader` gives it with `key`, to a dict with one value per
            example for each new field. A class is instantiated once by each host or worker.
        batch_size: The most examples for one call.
        fields: The source's fields that the function gets. The default is all.
        keep: The source's fields to copy.
        kinds: The kind of each new field whose default is not the one meant.
        version: Names the function. It is compared in place of 256 recomputed examples.
        host_index: As for `Loader`. The hosts that call it divide the shards.
        overwrite: Compute everything again, and replace `dest`.
        beam_options: Run on a Beam cluster, with these options, as `convert` does.

    The other arguments are those of `EvalLoader`.

    Raises:
        DatasetError: The function failed, returned a bad value, or is not the one that made `dest`.
    """
    if is_several(source):
        raise UsageError("derive takes one dataset or a join. Derive each of several by itself.")
    _check_function(function)
    kinds = _checked_kinds(kinds)
    opened = Dataset(
        [JoinPart(f.absolute(), manifest) for f, manifest in Dataset.open(source).parts]
    )
    for part in opened.parts:
        folder = destination.resolve(part.folder.path, dest)
    chosen = None if fields is None else _names("fields", fields)
    derivation = Derivation(
        Job(uuid.uuid4().hex, folder, Location(""), replaces=True),
        opened,
        whole_number("batch_size", batch_size),
        dict(fields) if isinstance(fields, Mapping) else chosen,
        _names("keep", keep),
        kinds,
        size,
        value_range,
        normalize,
        channels_first,
        Tensors(tensors, device),
        None if version is None else str(version),
        overwrite,
    )
    _ = derivation.kept, derivation.output  # which refuse bad arguments
    if batch_size > 1:
        derivation.output.check_batchable()
    if beam_options:
        return cluster.launch(derivation, function, beam_options)
    host, count = find_host(host_index, host_count)
    return hosts.run(derivation, function, Hosts.of(whole_number("host_count", count), host, count))


def _check_function(function: Any) -> None:
    if not callable(function):
        raise UsageError(f"function must be callable, not {type(function).__name__}.")
    if inspect.isclass(function):
        try:
            with suppress(ValueError):  # a built-in class may have no signature
                inspect.signature(function).bind()
        except TypeError as error:
            raise UsageError(
                f"derive calls {function.__name__}() without arguments ({error}). Pass an "
                "instance, or give the arguments defaults."
            ) from None


def _checked_kinds(kinds: Any) -> dict[str, str]:
    if not (kinds is None or isinstance(kinds, Mapping)):
        raise UsageError(f"kinds must be a dict such as {{'boxes': 'sequence'}}, not {kinds!r}.")
    allowed = [kind for kind, field in KINDS.items() if not issubclass(field, ImageField)]
    for name, kind in (kinds or {}).items():
        if kind not in allowed:
            raise UsageError(
                f"The kind of {name} must be one of {', '.join(allowed)}, not {kind!r}."
            )
    return dict(kinds or {})


def _names(argument: str, given: Any) -> tuple[str, ...]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    names = tuple(given) if is_list else () if given is None else (given,)
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"{argument} must be a list of the fields' names, not {given!r}.")
    return names
