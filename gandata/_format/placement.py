"""Where an example goes. It follows from its key and its content, so no runner can change it."""

import hashlib
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

SHARD_BYTES = 128 * 10**6
_SPREAD = 8  # shards for a split of CIFAR's size, so that as many workers can share it


def _hasher(salt: bytes) -> Callable[[str], int]:
    salted = hashlib.blake2b(digest_size=8, person=salt)

    def hash_key(key: str) -> int:
        state = salted.copy()
        state.update(key.encode())
        return int.from_bytes(state.digest())

    return hash_key


place_hash = _hasher(b"place")
limit_hash = _hasher(b"limit")
_holdout_hash = _hasher(b"holdout")


def is_held_out(size: int, crc: int, fraction: float) -> bool:
    """By a file's size and CRC-32, which a zip gives without the file being read."""
    return _holdout_hash(f"{size} {crc}") < fraction * 2**64


def shard_count(examples: int, estimated_bytes: float) -> int:
    shards = 1
    while estimated_bytes > shards * SHARD_BYTES and shards < 2**16:
        shards *= 2
    while shards < _SPREAD and max(estimated_bytes / 16e6, examples / 5000) >= 2 * shards:
        shards *= 2
    return min(shards, 1 << max(0, examples.bit_length() - 1))


def first_hash(shard: int, shards: int) -> int:
    """A shard is a range of place hashes, which ends where the next shard's begins."""
    return -(-(shard << 64) // shards)


def deal(hashes: NDArray[np.uint64], shards: int) -> list[NDArray[np.intp]]:
    """The positions in `hashes` of each shard's records, in their stored order."""
    order = np.argsort(hashes, kind="stable")
    bounds = np.array([first_hash(number, shards) for number in range(1, shards)], np.uint64)
    return np.split(order, np.searchsorted(hashes[order], bounds))


def hashes_of(number: int, total: int) -> tuple[int, int]:
    """The first and the last place hash that a shard takes."""
    return first_hash(number, total), first_hash(number + 1, total) - 1
