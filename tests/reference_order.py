"""The orders of docs/format.md in plain Python, to hold the loader against."""

import hashlib
import itertools
import json
import math

MASK = 2**64 - 1


def mix(x):
    x = (x + 0x9E3779B97F4A7C15) & MASK
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def fold(key, number):
    return mix(key ^ mix(number))


def signed(x):
    return x - (x >> 63 << 64)


def permuted(key, values):
    return [values[i] for i in sorted(range(len(values)), key=lambda i: -signed(fold(key, i)))]


def epoch_share(counts, window, seed, split, epoch, host, hosts):
    """The stored positions that one host sees in one epoch, in order."""

    def key(*purpose):
        digest = hashlib.blake2b(json.dumps([seed, split, *purpose]).encode(), digest_size=8)
        return fold(int.from_bytes(digest.digest()), epoch)

    total = sum(counts)
    shards = list(itertools.starmap(range, itertools.pairwise([0, *itertools.accumulate(counts)])))
    ring = list(itertools.chain(*permuted(key("shards"), shards))) * 2
    owners = [position % hosts for position in range(epoch * total, (epoch + 1) * total)]
    start = (signed(key("cut")) + sum(owner < host for owner in owners)) % total
    mine = ring[start : start + owners.count(host)]
    windows = -(-len(mine) // window)
    return [
        position
        for n in range(windows)
        for position in permuted(
            fold(key("window", host), n),
            mine[n * len(mine) // windows : (n + 1) * len(mine) // windows],
        )
    ]


def stream(counts, window, *, seed=0, split="train", host=0, hosts=1, position=0):
    total = sum(counts)
    first = (position * hosts + host) // total
    shares = (
        epoch_share(counts, window, seed, split, e, host, hosts) for e in itertools.count(first)
    )
    before = len(range(host, first * total, hosts))
    return itertools.islice(itertools.chain.from_iterable(shares), position - before, None)


def global_stream(sizes, weights, length, *, seed=0, split="train"):
    """The first (group, place within it) of the global order."""

    def key(purpose, group, number):
        digest = hashlib.blake2b(json.dumps([seed, split, purpose]).encode(), digest_size=8)
        return fold(fold(int.from_bytes(digest.digest()), group), number)

    def example(group, turn):
        epoch, x = divmod(turn, sizes[group])
        for salt in (fold(key("global", group, epoch), number) for number in range(40)):
            partner = (salt - x) % sizes[group]
            x = partner if mix(max(x, partner) ^ salt) >> 63 else x
        return group, x

    times = [
        (
            (turn + (key("turn", group, turn) >> 40) / 2**24) / (weight / math.fsum(weights)),
            group,
            turn,
        )
        for group, weight in enumerate(weights)
        for turn in range(length)
    ]
    return [example(group, turn) for _, group, turn in sorted(times)[:length]]
