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


def global_stream(sizes, weights, length, *, seed=0, split="train", scope=()):
    """The first (group, place within it) of the global order."""

    def key(purpose, group, number):
        digest = hashlib.blake2b(json.dumps([seed, split, purpose, *scope]).encode(), digest_size=8)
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


def shaped_stream(members, weights, batch_size, steps, *, seed=0, split="train"):
    """The first steps' examples. `members[shape][group]` lists them, and `weights` is by group."""
    totals = [sum(len(shape[group]) for shape in members) for group in range(len(weights))]
    own = [
        [(g, weight * len(g) / n) for g, weight, n in zip(shape, weights, totals, strict=True) if g]
        for shape in members
    ]
    shares = [math.fsum(weight for _, weight in groups) for groups in own]
    options = {"seed": seed, "split": split}
    shapes = [
        s for s, _ in global_stream([1] * len(own), shares, steps, scope=["shapes"], **options)
    ]
    streams = []
    for number, groups in enumerate(own):
        sizes, length = [len(g) for g, _ in groups], shapes.count(number) * batch_size
        order = global_stream(sizes, [w for _, w in groups], length, scope=[number], **options)
        streams.append(iter([groups[group][0][x] for group, x in order]))
    return [list(itertools.islice(streams[shape], batch_size)) for shape in shapes]


def bucket_of(height, width, levels):
    """`levels` lists the shapes of each size, from the smallest size to the largest."""
    nearest = [
        min(level, key=lambda s: abs(math.log(s[1] / s[0] * height / width))) for level in levels
    ]
    return next((s for s in nearest[::-1] if s[0] <= height and s[1] <= width), nearest[0])


def buckets_of(sizes, levels, min_count):
    chosen = [bucket_of(*size, levels) for size in sizes]
    while len(left := sorted(set(chosen))) > 1:
        emptiest = min(left, key=chosen.count)
        if chosen.count(emptiest) >= min_count:
            break
        levels = [
            own for level in levels if (own := [s for s in level if s in left and s != emptiest])
        ]
        chosen = [
            bucket_of(*z, levels) if s == emptiest else s
            for z, s in zip(sizes, chosen, strict=True)
        ]
    return chosen
