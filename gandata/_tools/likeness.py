"""Near duplicates: a perceptual hash finds candidates, and small sketches confirm them."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

from gandata._order.global_order import fold
from gandata._tools import sketches
from gandata._tools.sketches import SIDE

SUMMARY = np.dtype(
    [("hash", "u1", 8), ("coarse", "u1", (8, 8)), ("resolution", "u1"), ("is_photo", "?")]
)

_WAVES = np.cos(np.pi * np.outer(np.arange(1, 9), np.arange(SIDE) + 0.5) / SIDE)
_ORDERS, _NEIGHBOURS, _MOST_BITS = 24, 3, 10
_LEAST_CORRELATION = 0.95
_MOST_MOVED = 0.25  # of an id's pixels in a mask, each by one pixel


def summarize(sketched: bytes) -> bytes:
    """What stays in memory: the hash, which is the signs of 64 slow waves, and an 8x8 grey copy."""
    first = np.frombuffer(sketched, sketches.SKETCH)[0]
    signs = np.packbits(_WAVES @ first["grey"] @ _WAVES.T > 0)
    coarse = Image.frombytes("L", (SIDE, SIDE), sketched).reduce(SIDE // 8)
    return (
        signs.tobytes() + coarse.tobytes() + bytes([first["resolution"], bool(first["is_photo"])])
    )


def mirror_pairs(summaries: NDArray[np.void]) -> NDArray[np.int64]:
    """Pairs of rows, of which one may be like the other's mirror image."""
    count, both = len(summaries), np.concatenate([summaries, summaries])
    both["hash"][count:] ^= 0b10101010  # mirroring changes the sign of every second wave
    both["coarse"][count:] = summaries["coarse"][:, :, ::-1]
    pairs = candidates(both)
    pairs = np.sort(pairs[(pairs < count).sum(axis=1) == 1] % max(1, count), axis=1)
    return np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0)


def candidates(summaries: NDArray[np.void]) -> NDArray[np.int64]:
    """Pairs of rows that may be alike, in time near linear however many are.

    The hashes are sorted again and again with their bits in another order. Two that differ in few
    bits come out as neighbours whenever those bits are late in the order.
    """
    hashes = summaries["hash"].copy().view(np.uint64)[:, 0]
    found = np.zeros(0, np.int64)
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.uint64)
    for number in range(_ORDERS):
        places = np.argsort(fold(np.uint64(number), np.arange(64))).astype(np.uint64)
        tables = (bits << places.reshape(8, 1, 8)).sum(axis=2)
        shuffled = sum(table[summaries["hash"][:, n]] for n, table in enumerate(tables))
        order = np.argsort(shuffled, kind="stable")
        pairs = [found]
        for gap in range(1, _NEIGHBOURS + 1):
            a, b = order[:-gap], order[gap:]
            near = np.flatnonzero(np.bitwise_count(hashes[a] ^ hashes[b]) <= _MOST_BITS)
            for block in np.array_split(near, len(near) // 20_000 + 1):
                block = block[_may_be_alike(summaries.take(a[block]), summaries.take(b[block]))]
                low, high = np.sort([a[block], b[block]], axis=0)
                pairs.append(low * len(order) + high)
        found = np.unique(np.concatenate(pairs))
    return np.stack(np.divmod(found, max(1, len(summaries))), axis=1)


def _may_be_alike(a: NDArray[np.void], b: NDArray[np.void]) -> NDArray[np.bool_]:
    """For each pair, whether its sketches are worth reading."""
    first, second = (side["coarse"].reshape(-1, 64) for side in (a, b))
    squares = ((first.astype(np.float32) - second) ** 2).mean(axis=1)
    is_near: NDArray[np.bool_] = squares <= sketches.MOST_DIFFERENCE**2 * 0.75
    # A lost profile or a few wide pixels change the levels, and leave their pattern.
    excused = np.flatnonzero(np.logical_or(*sketches.causes(a, b)) & ~is_near)
    x, y = (side[excused].astype(np.float32) for side in (first, second))
    for side in (x, y):
        side -= side.mean(axis=1, keepdims=True)
    lengths = np.sqrt(np.vecdot(x, x) * np.vecdot(y, y))
    is_near[excused] = np.vecdot(x, y) > _LEAST_CORRELATION * lengths
    return is_near


def leaders(
    summaries: NDArray[np.void], ranks: NDArray[Any], is_copy: Callable[[int, int], bool]
) -> NDArray[np.int64]:
    """For each row, the row that it is a copy of, or itself. A row of lower rank leads.

    A leader takes only the rows that are like itself, so chains of similar images don't merge.
    The search is repeated among the leaders until it finds nothing, as a later one would.
    """
    leader = np.arange(len(summaries))
    while True:
        left = np.flatnonzero(leader == np.arange(len(leader)))
        pairs = left[candidates(summaries[left])]
        pairs = np.take_along_axis(pairs, np.argsort(ranks[pairs], axis=1), axis=1)
        pairs, taken = pairs[np.argsort(ranks[pairs[:, 0]], kind="stable")], set()
        blocks = (block.tolist() for block in np.array_split(pairs, 64))
        for first, second in itertools.chain.from_iterable(blocks):
            if first not in taken and second not in taken and is_copy(first, second):
                taken.add(second)
                leader[second] = first
        if not taken:
            return leader
        leader = leader[leader]


def masks_agree(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """Whether two masks have the same ids in the same places, but for what resizing changes.

    A sketch is too coarse to tell, since an object may be a few pixels wide.
    """
    if not np.array_equal(ids := np.unique(a), np.unique(b)):
        return False
    small, large = sorted((a[..., 0], b[..., 0]), key=np.size)
    large = np.asarray(Image.fromarray(large).resize(small.shape[::-1], Image.Resampling.NEAREST))
    for mask, other in ((small, large), (large, small)):
        around = sliding_window_view(np.pad(other, 1, "edge"), (3, 3))
        moved = mask != other
        if not (around[moved] == mask[moved][:, None, None]).any(axis=(1, 2)).all():
            return False
        counts = [
            np.bincount(pixels, minlength=ids[-1] + 1) for pixels in (mask[moved], mask.ravel())
        ]
        if (counts[0] > _MOST_MOVED * counts[1]).any():
            return False
    return True
