"""The order of examples: arithmetic, with no state to save. It is frozen across releases.

With N examples and H hosts, position p of the stream belongs to epoch p // N and host p % H,
which gives each host its quota of each epoch. Each epoch, the shards are permuted and joined in
a ring, which is cut at a random record. The hosts take their quotas from there, one after the
other. A host splits its range into equal windows, and permutes the records within each.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from gandata._format.manifest import Shard
from gandata._order.global_order import root_key
from gandata._tf.windows import seeds

WINDOW_BYTES = 256 * 10**6


class Runs(NamedTuple):
    """Runs of consecutive records: for each, the shard, the first record and the count."""

    shard: tf.Tensor
    first: tf.Tensor
    length: tf.Tensor


def window_records(shards: Sequence[Shard]) -> int:
    examples, size = sum(s.count for s in shards), sum(s.bytes for s in shards)
    return max(1, WINDOW_BYTES * examples // size)


def runs_of(counts: tf.Tensor, sequence: tf.Tensor, start: tf.Tensor, length: tf.Tensor) -> Runs:
    """Where a range of records lies, when the shards are laid out in this sequence."""
    sizes = tf.gather(counts, sequence)
    begins = tf.cumsum(sizes, exclusive=True)
    first = tf.maximum(start - begins, 0)
    taken = tf.minimum(start + length - begins, sizes) - first
    touched = tf.where(taken > 0)[:, 0]
    return Runs(*(tf.gather(column, touched) for column in (sequence, first, taken)))


@dataclass(frozen=True)
class Order:
    """One host's stream."""

    shards: Sequence[Shard]
    split: str
    seed: int
    host: int
    hosts: int

    @property
    def examples(self) -> int:
        return sum(shard.count for shard in self.shards)

    def windows(self, position: Any, end: Any = 2**48) -> tf.data.Dataset:
        """(runs, picks), from this host's example number `position` on, and up to `end`.

        `picks` are the places, among the runs' records, to serve in turn.
        """
        first, last = ((n * self.hosts + self.host) // self.examples for n in (position, end - 1))
        epochs = tf.data.Dataset.range(first, last + 1)
        return epochs.flat_map(lambda epoch: self._epoch(epoch, position))

    def _given(self, end: tf.Tensor, hosts: int) -> tf.Tensor:
        """How many of the positions below `end` belong to the first `hosts` hosts."""
        return end // self.hosts * hosts + tf.minimum(end % self.hosts, hosts)

    def _key(self, purpose: str, epoch: tf.Tensor, *more: int) -> tf.Tensor:
        return seeds.fold(root_key(self.seed, self.split, purpose, *more), epoch)

    def _epoch(self, epoch: tf.Tensor, position: Any) -> tf.data.Dataset:
        begin, end = epoch * self.examples, (epoch + 1) * self.examples
        start = self._given(end, self.host) - self._given(begin, self.host)
        quota = self._given(end, self.host + 1) - self._given(begin, self.host + 1) - start
        served = position - (self._given(begin, self.host + 1) - self._given(begin, self.host))
        start = (start + seeds.below(self._key("cut", epoch), self.examples)) % self.examples
        ring = tf.tile(seeds.permutation(self._key("shards", epoch), len(self.shards)), [2])
        size = window_records(self.shards)
        total = (quota + size - 1) // size
        numbers = tf.range(total)
        edges = tf.range(total + 1) * quota // tf.maximum(total, 1)

        def window(number: tf.Tensor) -> tuple[Runs, tf.Tensor]:
            low, high = edges[number], edges[number + 1]
            counts = tf.constant([shard.count for shard in self.shards], tf.int64)
            key = seeds.fold(self._key("window", epoch, self.host), number)
            picks = seeds.permutation(key, high - low)[tf.maximum(served - low, 0) :]
            return runs_of(counts, ring, start + low, high - low), picks

        unserved = tf.gather(numbers, tf.where(edges[1:] > served)[:, 0])
        return tf.data.Dataset.from_tensor_slices(unserved).map(window)
