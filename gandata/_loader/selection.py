"""From `select`, `classes`, `balance` and weights to the groups that an order takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gandata._base.console import some
from gandata._base.errors import UsageError, whole_number
from gandata._dataset.mixture import Mixture, weights_of
from gandata._format.kinds import ClassField
from gandata._order.global_order import Groups, Integers

Classes = Sequence[str] | Mapping[str, float] | None
Select = Sequence[bool] | Sequence[int] | NDArray[Any] | None


def select_groups(data: Mixture, classes: Classes, balance: bool, select: Select = None) -> Groups:
    """With weights for both, each dataset keeps its share, and its classes divide that."""
    weighs_classes = balance or isinstance(classes, Mapping)
    dataset_weights = np.array(data.weights or [1.0])
    starts = data.starts if data.weights else np.array([0, len(data)])
    if classes is None and not balance and select is None:
        _check_none_is_empty(data, np.diff(starts))
        return Groups(np.diff(starts), dataset_weights)
    chosen = np.ones(len(data), bool) if select is None else _as_mask(select, data)
    if classes is not None or balance:
        labels, weights = _labels_and_weights(data, classes, balance, chosen)
        chosen &= np.append(weights > 0, False)[labels]  # the unlabelled get the appended one
    members = np.flatnonzero(chosen)
    owners = np.searchsorted(starts, members, "right") - 1
    _check_none_is_empty(data, np.bincount(owners, minlength=len(dataset_weights)))
    if not weighs_classes:
        return Groups(np.bincount(owners), dataset_weights, members)
    groups = owners * len(weights) + labels[members]
    found, sizes = np.unique(groups, return_counts=True)
    datasets, ids = np.divmod(found, len(weights))
    totals = np.bincount(datasets, weights[ids])
    shares = weights[ids] / totals[datasets] * dataset_weights[datasets]
    return Groups(sizes, shares, members[np.argsort(groups, kind="stable")])


def evaluated(data: Mixture, classes: Classes, select: Select, limit: int | None) -> Groups:
    if data.weights or isinstance(classes, Mapping):
        raise UsageError("Evaluation gives each example once, so it takes lists, and no weights.")
    groups = select_groups(data, classes, False, select)
    return groups if limit is None else _fair_sample(data, groups, whole_number("limit", limit))


def _fair_sample(data: Mixture, groups: Groups, limit: int) -> Groups:
    """The one group's first `limit` examples, taken from each dataset in proportion to its size."""
    edges = data.starts if groups.members is None else np.searchsorted(groups.members, data.starts)
    quotas = np.diff([edge * min(limit, len(groups)) // len(groups) for edge in edges.tolist()])
    ranks = np.concatenate([edge + np.arange(n) for edge, n in zip(edges, quotas, strict=False)])
    return Groups(np.array([len(ranks)]), np.ones(1), groups.indices(ranks))


def _as_mask(select: Any, data: Mixture) -> NDArray[np.bool_]:
    given, count = np.asarray(select), len(data)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "biu"):
        raise UsageError(
            "select must be a boolean for each example, or a list of indices, "
            f"not {type(select).__name__} of {given.dtype} {given.shape}."
        )
    whole = f"the split {data.split!r} of {data} has {count:,} examples"
    if given.dtype == bool:
        if len(given) != count:
            raise UsageError(f"select has {len(given):,} booleans, and {whole}.")
        return given.copy()
    if len(outside := given[(given < 0) | (given >= count)]):
        raise UsageError(f"select has the index {outside[0]}, and {whole}.")
    (mask := np.zeros(count, bool))[given.astype(np.int64)] = True
    if mask.sum() < len(given):
        raise UsageError(
            "select repeats an index. To draw examples more often, give their classes or datasets "
            "weights. If it is a 0 or 1 for each example, make it boolean."
        )
    return mask


def _labels_and_weights(
    data: Mixture, classes: Classes, balance: bool, chosen: NDArray[np.bool_]
) -> tuple[Integers, NDArray[np.float64]]:
    """Each example's class, and each class's weight, which is 0 unless it is selected."""
    label = data.schema.get("label")
    if not isinstance(label, ClassField):
        raise UsageError(f"classes and balance need class labels, and {data} has none.")
    if classes is None:
        return data.labels(), np.ones(len(label.names))
    if isinstance(classes, Mapping):
        if balance:
            raise UsageError("Give balance=True or weights in classes, not both.")
        wanted = dict(zip(classes, weights_of(classes), strict=True))
    else:
        wanted = dict.fromkeys([classes] if isinstance(classes, str) else classes, 1.0)
    known = set(label.names)
    if unknown := [repr(name) for name in wanted if name not in known]:
        raise UsageError(
            f"{data} has no class named {some(unknown)}. "
            f"It has {some(list(map(repr, label.names)), 10)}."
        )
    labels = data.labels()
    present = {label.names[number] for number in np.unique(labels[chosen]) if number >= 0}
    if empty := [name for name in wanted if name not in present]:
        among = "" if chosen.all() else " that select keeps"
        raise UsageError(
            f"The split {data.split!r} of {data} has no example of {some(empty)}{among}."
        )
    return labels, np.array([wanted.get(name, 0) for name in label.names])


def _check_none_is_empty(data: Mixture, sizes: Integers) -> None:
    for number in np.flatnonzero(sizes == 0):
        shown = data.datasets[number] if data.weights else data
        raise UsageError(f"Nothing is selected from the split {data.split!r} of {shown}.")
