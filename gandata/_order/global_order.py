"""The global order (docs/format.md). It is computed per position, and frozen across releases."""

import hashlib
import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Keys = NDArray[np.uint64]

_ROUNDS = 40  # each halves the chance that two neighbours are still neighbours


def root_key(*parts: int | str) -> np.uint64:
    """A key for one purpose. Parts are hashed: seed 1 on host 0 is not seed 0 on host 1."""
    digest = hashlib.blake2b(json.dumps(parts).encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest))


def _mix(x: Keys) -> Keys:
    """SplitMix64's step, a bijection on 64 bits."""
    x = _scrambled(x)
    x ^= x >> 31
    return x


def _scrambled(x: Keys) -> Keys:
    """All of that step but its last part, which leaves the top bit as it is."""
    x = x + 0x9E3779B97F4A7C15
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x ^= x >> shift
        x *= factor
    return x


def fold(key: Any, numbers: NDArray[Any]) -> Keys:
    return _mix(key ^ _mix(numbers.astype(np.uint64)))


def _permuted(places: Integers, sizes: Integers, keys: Keys, which: Integers) -> Integers:
    """The swap-or-not shuffle. `which` picks each place's permutation, by its size and key."""
    pick: Any = 0 if len(keys) == 1 else which
    x, size = places.copy(), sizes[pick]
    salts = fold(keys, np.arange(_ROUNDS)[:, None])
    for salt, pivot in zip(salts, (salts % sizes.astype(np.uint64)).astype(np.int64), strict=True):
        partner = pivot[pick] - x
        partner += partner >> 63 & size  # modulo the size
        swaps = _scrambled(np.maximum(x, partner).view(np.uint64) ^ salt[pick]).view(np.int64)
        partner ^= x
        x ^= partner & swaps >> 63
    return x


@dataclass(frozen=True)
class Groups:
    """The examples to draw from, in groups that each have a weight and an order of their own."""

    sizes: Integers
    weights: NDArray[np.float64]
    members: Integers | None = None  # their indices, group by group; None if those are 0, 1, 2...

    def __len__(self) -> int:
        return int(self.sizes.sum())

    def indices(self, ranks: Integers) -> Integers:
        """From places in the list of members to the examples' indices."""
        return ranks if self.members is None else self.members[ranks]


@dataclass(frozen=True)
class GlobalOrder:
    """An endless stream of the groups' members."""

    groups: Groups
    split: str
    seed: int
    scope: tuple[int | str, ...] = ()  # tells apart the orders that one stream is made of

    def indices(self, positions: Integers) -> Integers:
        """The example at each of these nearby positions."""
        sizes = self.groups.sizes
        groups, turns = self.turns(positions.ravel())
        epochs, places = np.divmod(turns, sizes[groups])
        pairs, which = np.unique((epochs - epochs.min()) * len(sizes) + groups, return_inverse=True)
        later, group = np.divmod(pairs, len(sizes))
        keys = fold(fold(self._key("global"), group), later + epochs.min())
        ranks = (sizes.cumsum() - sizes)[groups] + _permuted(places, sizes[group], keys, which)
        return np.reshape(self.groups.indices(ranks), positions.shape)

    def _key(self, purpose: str) -> np.uint64:
        return root_key(self.seed, self.split, purpose, *self.scope)

    def turns(self, positions: Integers) -> tuple[Integers, Integers]:
        """Each position's group, and how many earlier positions that group has had.

        A group's turn k comes at the time (k + u) / share, with u random in 0..1, and the stream
        is all turns by time. So a turn's position is within one per group of its time.
        """
        count = len(self.groups.sizes)
        if count == 1:
            return np.zeros_like(positions), positions
        shares = self.groups.weights / math.fsum(self.groups.weights)
        first = np.maximum(((positions.min() - count - 1) * shares).astype(np.int64) - 1, 0)
        lengths = ((positions.max() + count + 1) * shares).astype(np.int64) + 2 - first
        groups = np.repeat(np.arange(count), lengths)
        turns = np.arange(len(groups)) + np.repeat(first - (lengths.cumsum() - lengths), lengths)
        draws = fold(fold(self._key("turn"), groups), turns)
        by_time = np.argsort((turns + (draws >> 40) / 2**24) / shares[groups], kind="stable")
        chosen = by_time[positions - first.sum()]
        return groups[chosen], turns[chosen]
