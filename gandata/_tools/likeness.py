"""Near duplicates: a perceptual hash finds candidates, and small sketches confirm them."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

from gandata._order.global_order import fold

SIDE = 32
SKETCH_BYTES = SIDE * SIDE + 4 * 4 * 3  # grey, and coarse colours

_WAVES = np.cos(np.pi * np.outer(np.arange(1, 9), np.arange(SIDE) + 0.5) / SIDE)
_ORDERS, _NEIGHBOURS, _MOST_BITS = 24, 3, 10
# A crop falls on whole pixels, so a shrunk copy's crop lies a little beside the original's.
_RAMP = np.linspace(-1, 1, SIDE, dtype=np.float32)
_MOST_SHIFT = 0.6  # in a sketch's pixels
# Once aligned, two sketches may differ by this much, as a root mean square in levels of 255: a
# share of their detail, and a little more for rounding.
_SHARE_OF_DETAIL, _ROUNDING, _MOST_DIFFERENCE, _MOST_IN_COLOR = 0.12, 0.5, 5.0, 8.0
_MOST_MOVED = 0.25  # of an id's pixels in a mask, each by one pixel


def sketch(image: Image.Image) -> bytes:
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=3)
    return small.convert("L").tobytes() + small.reduce(SIDE // 4).convert("RGB").tobytes()


def summarize(sketched: bytes) -> bytes:
    """What stays in memory: the hash, which is the signs of 64 slow waves, and an 8x8 grey copy."""
    grey = np.frombuffer(sketched, np.uint8, SIDE * SIDE).reshape(SIDE, SIDE)
    coarse = Image.frombytes("L", (SIDE, SIDE), sketched).reduce(SIDE // 8)
    return np.packbits(_WAVES @ grey @ _WAVES.T > 0).tobytes() + coarse.tobytes()


def mirrored(sketched: bytes) -> bytes:
    """The sketch of the mirror image of each of an example's pictures."""
    each = np.frombuffer(sketched, np.uint8).reshape(-1, SKETCH_BYTES)
    grey = each[:, : SIDE * SIDE].reshape(-1, SIDE, SIDE)[:, :, ::-1]
    colors = each[:, SIDE * SIDE :].reshape(-1, 4, 4, 3)[:, :, ::-1]
    return np.hstack([part.reshape(len(each), -1) for part in (grey, colors)]).tobytes()


def mirror_pairs(summaries: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Pairs of rows, of which one may be like the other's mirror image."""
    count, coarse = len(summaries), summaries[:, 8:].reshape(-1, 8, 8)[:, :, ::-1]
    # Mirroring changes the sign of every second wave.
    mirrors = np.hstack([summaries[:, :8] ^ 0b10101010, coarse.reshape(count, 64)])
    pairs = candidates(np.vstack([summaries, mirrors]))
    pairs = np.sort(pairs[(pairs < count).sum(axis=1) == 1] % max(1, count), axis=1)
    return np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0)


def candidates(summaries: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Pairs of rows that may be alike, in time near linear however many are.

    The hashes are sorted again and again with their bits in another order. Two that differ in few
    bits come out as neighbours whenever those bits are late in the order.
    """
    hashes, coarse = summaries[:, :8].copy().view(np.uint64)[:, 0], summaries[:, 8:]
    found = np.zeros(0, np.int64)
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.uint64)
    for number in range(_ORDERS):
        places = np.argsort(fold(np.uint64(number), np.arange(64))).astype(np.uint64)
        tables = (bits << places.reshape(8, 1, 8)).sum(axis=2)
        shuffled = sum(table[summaries[:, n]] for n, table in enumerate(tables))
        order = np.argsort(shuffled, kind="stable")
        pairs = [found]
        for gap in range(1, _NEIGHBOURS + 1):
            a, b = order[:-gap], order[gap:]
            near = np.flatnonzero(np.bitwise_count(hashes[a] ^ hashes[b]) <= _MOST_BITS)
            for block in np.array_split(near, len(near) // 50_000 + 1):
                difference = coarse[a[block]].astype(np.float32) - coarse[b[block]]
                block = block[(difference**2).mean(axis=1) <= _MOST_DIFFERENCE**2 * 0.75]
                low, high = np.sort([a[block], b[block]], axis=0)
                pairs.append(low * len(order) + high)
        found = np.unique(np.concatenate(pairs))
    return np.stack(np.divmod(found, max(1, len(summaries))), axis=1)


def are_alike(a: bytes, b: bytes) -> bool:
    """Whether two examples' sketches show the same, in every one of their pictures."""
    both = np.frombuffer(a + b, np.uint8).reshape(2, -1, SKETCH_BYTES).astype(np.float32)
    grey, colors = both[..., : SIDE * SIDE].reshape(2, -1, SIDE, SIDE), both[..., SIDE * SIDE :]
    detail = np.sqrt(sum((np.diff(grey, axis=axis) ** 2).mean(axis=(2, 3)) for axis in (2, 3)) / 2)
    allowed = np.minimum(_ROUNDING + _SHARE_OF_DETAIL * detail.min(axis=0), _MOST_DIFFERENCE)
    difference = grey[0] - grey[1]
    down, across = np.gradient(grey.mean(axis=0), axis=(1, 2))
    for _ in range(2):  # what a small shift or a small change of scale would explain
        for slope in (down, across, down * _RAMP[:, None], across * _RAMP):
            shift = (difference * slope).sum(axis=(1, 2)) / ((slope**2).sum(axis=(1, 2)) + 1)
            difference -= np.clip(shift, -_MOST_SHIFT / 2, _MOST_SHIFT / 2)[:, None, None] * slope
    is_close = np.sqrt((difference**2).mean(axis=(1, 2))) <= allowed
    return bool(is_close.all() and np.abs(colors[0] - colors[1]).max() <= _MOST_IN_COLOR)


def leaders(
    summaries: NDArray[np.uint8], ranks: NDArray[Any], is_copy: Callable[[int, int], bool]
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
