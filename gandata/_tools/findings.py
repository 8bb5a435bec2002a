"""Groups of copies, which image of each to keep, and the table that lists them."""

import csv
import heapq
import io
import itertools
import os
import re
import struct
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import IO, Any, cast

import numpy as np
from numpy.typing import NDArray

from gandata._base.wording import for_files
from gandata._format.kinds import UNLABELLED
from gandata._format.manifest import Reject
from gandata._sources.tables.exclusion import EARLIER, REASON, spelled
from gandata._tools import likeness
from gandata._tools.sketches import are_alike, mirrored

Array = NDArray[Any]
Place = tuple[str, int]  # split, position
PROBLEMS = ("duplicate", "near duplicate", "leak", "label conflict", "blank", "mirrored")

_ROW = np.dtype(
    {
        "names": ["digest", "label", "area", "sharpness", "is_blank", "summary", "key_end"],
        "formats": ["V16", "i8", "i4", "i8", "?", likeness.SUMMARY, "i8"],
    }
)


def row(digest: bytes, label: Any, area: int, sharpness: int, blank: bool, sketch: bytes) -> bytes:
    """What is kept of one example. `Collector.add` appends where its key ends."""
    # An unlabelled copy contradicts no label.
    coded = -1 if label in (None, UNLABELLED) else zlib.crc32(repr(label).encode())
    packed = struct.pack("=16sqiq?", digest, coded, area, sharpness, blank)
    return packed + likeness.summarize(sketch)


class Collector:
    """Takes each example once. Its sketch and key go to temporary files, and 119 bytes stay."""

    def __init__(self, sketches: IO[bytes], keys: IO[bytes]) -> None:
        self._sketches, self._keys, self._rows = sketches, keys, bytearray()
        self.counts: Counter[str] = Counter()

    def add(self, split: str, key: str, sketch: bytes, row: bytes) -> None:
        self._sketches.write(sketch)
        self._keys.write(key.encode())
        self._rows += row + struct.pack("=q", self._keys.tell())
        self.counts[split] += 1

    def findings(self, confirms: Callable[[Place, Place, bool], bool]) -> "Findings":
        """`confirms` decides whether two examples with alike or mirrored sketches are copies."""
        self._sketches.flush()
        rows, names = np.frombuffer(self._rows, _ROW), list(self.counts)
        splits = np.repeat(np.arange(len(names)), list(self.counts.values()))
        # The image to keep is in an evaluation split if any is, and else the largest.
        # After --size all are as large, and the sharpest is the one that was not enlarged.
        preference = np.array([n.startswith("train") + (not n.startswith("test")) for n in names])
        best_first = np.lexsort((-rows["sharpness"], -rows["area"], preference[splits]))
        ranks, digests = np.argsort(best_first), rows["digest"][best_first]
        _, firsts, kinds = np.unique(digests, return_index=True, return_inverse=True)
        twin = best_first[firsts][kinds][ranks]  # the best of the identical ones
        size, itself = self._sketches.tell() // max(1, len(rows)), np.arange(len(rows))
        distinct, leader = np.flatnonzero((twin == itself) & ~rows["is_blank"]), itself.copy()

        def is_copy(both: Array, is_mirrored: bool = False) -> bool:
            a, b = (os.pread(self._sketches.fileno(), size, size * n) for n in both.tolist())
            first, second = (_place(n, splits, names) for n in both.tolist())
            is_alike = are_alike(a, mirrored(b) if is_mirrored else b)
            return is_alike and confirms(first, second, is_mirrored)

        leading = likeness.leaders(
            rows["summary"][distinct], ranks[distinct], lambda a, b: is_copy(distinct[[a, b]])
        )
        leader[distinct] = distinct[leading]
        leader = leader[twin]
        head = _heads(rows, distinct[leader[distinct] == distinct], ranks, is_copy)[leader]
        order = np.lexsort((ranks, head, -np.bincount(head)[head]))
        problems = _problems(rows, splits, twin, leader, head)
        order = order[np.any(problems, axis=0)[order]]
        groups = np.zeros(len(rows), int)
        groups[order] = np.cumsum(head[order] == order)
        examples = {name: order[has[order]] for name, has in zip(PROBLEMS, problems, strict=True)}
        drops = (leader != itself) | (splits != splits[head]) | rows["is_blank"]
        key_ends = np.append(0, rows["key_end"])
        self._keys.seek(0)
        return Findings(examples, groups, drops, splits, names, key_ends, self._keys.read())


def _place(example: int, splits: Array, names: list[str]) -> Place:
    split = splits[example]
    return names[split], int(example - np.searchsorted(splits, split))


def _heads(
    rows: Array, leaders: Array, ranks: Array, is_copy: Callable[[Array, bool], bool]
) -> Array:
    """For each example, the better one that it mirrors, or itself. Only leaders are compared."""
    head, pairs = np.arange(len(rows)), leaders[likeness.mirror_pairs(rows["summary"][leaders])]
    labels = rows["label"][pairs]
    # Under another label, as with b and d, a mirror image is another image.
    pairs = pairs[(labels[:, 0] == labels[:, 1]) | (labels == -1).any(axis=1)]
    pairs = np.take_along_axis(pairs, np.argsort(ranks[pairs], axis=1), axis=1)
    for pair in pairs[np.argsort(ranks[pairs[:, 0]], kind="stable")]:
        if (head[pair] == pair).all() and is_copy(pair, True):
            head[pair[1]] = pair[0]
    return head


def _problems(rows: Array, splits: Array, twin: Array, leader: Array, head: Array) -> list[Array]:
    """For each of PROBLEMS, which examples have it.

    The copies of an image have one leader. With the copies of its mirror image they have one head.
    """

    def beside(is_odd: Array, by: Array = leader) -> Array:
        return np.isin(by, by[is_odd])

    labels, highest = rows["label"], np.full(len(rows), -1)
    np.maximum.at(highest, leader, labels)
    return [
        np.bincount(twin)[twin] > 1,
        beside(twin != leader),
        beside(splits != splits[head], head),
        beside((labels != -1) & (labels != highest[leader])),
        rows["is_blank"],
        beside(leader != head, head),
    ]


@dataclass(frozen=True)
class Findings:
    # By problem. The largest group comes first, and each group begins with the image to keep.
    examples: dict[str, Array]
    groups: Array  # each example's, from 1
    drops: Array
    splits: Array  # each example's place in `names`, in rising order
    names: list[str]
    key_ends: Array
    keys: bytes

    @property
    def counts(self) -> dict[str, Any]:
        """The `findings` of `inspect --json`."""
        counts: dict[str, Any] = {
            problem: {"groups": len(np.unique(self.groups[examples])), "images": len(examples)}
            for problem, examples in self.examples.items()
        }
        return counts | {"drop": int(self.drops.sum())}

    def first(self, problem: str, most: int) -> list[list[Place]]:
        groups = itertools.groupby(self.examples[problem], self.groups.__getitem__)
        first = itertools.islice(groups, most)
        return [[_place(n, self.splits, self.names) for n in members] for _, members in first]

    def write_table(self, file: IO[bytes], skipped: Iterable[Reject]) -> None:
        """It lists again what the dataset excludes, or using it would bring that back."""
        text = io.TextIOWrapper(cast(Any, file), "utf-8-sig", newline="")  # Excel needs the mark
        table = csv.writer(text, quoting=csv.QUOTE_ALL)
        table.writerow(["problem", "group", "split", "key", "drop"])
        rows = (zip(itertools.repeat(problem), found) for problem, found in self.examples.items())
        for problem, n in heapq.merge(*rows, key=lambda row: self.groups[row[1]]):
            key = self.keys[self.key_ends[n] : self.key_ends[n + 1]].decode()
            split, drop = self.names[self.splits[n]], "yes" if self.drops[n] else "no"
            table.writerow([problem, self.groups[n], _as_text(split), _as_text(spelled(key)), drop])
        for key, reason, split, *_ in skipped:
            if reason == for_files(REASON):
                table.writerow([EARLIER, "", _as_text(split), _as_text(spelled(key)), "yes"])
        text.detach()


def _as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from taking a cell for a formula, a number or a date."""
    is_safe = re.fullmatch(r"(train|validation|test).*|[^\W\d].*\.[a-zA-Z]\w*", cell, re.DOTALL)
    return cell if is_safe else "'" + cell
