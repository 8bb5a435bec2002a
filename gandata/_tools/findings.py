"""Groups of copies, which image of each to keep, and the table that lists them."""

import csv
import io
import itertools
import os
import re
import struct
import zlib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, cast

import numpy as np
from numpy.typing import NDArray

from gandata._format.kinds import UNLABELLED
from gandata._tools import likeness

Place = tuple[str, int]  # split, position
PROBLEMS = ("duplicate", "near duplicate", "leak", "label conflict", "blank")

_ROW = np.dtype(
    [
        ("digest", "V16"),
        ("label", "i8"),
        ("area", "i8"),
        ("sharpness", "i8"),
        ("is_blank", "?"),
        ("summary", "u1", 72),
        ("key_end", "i8"),
    ]
)


class Collector:
    """Takes each example once. Its sketch and key go to temporary files, and 121 bytes stay."""

    def __init__(self, sketches: IO[bytes], keys: IO[bytes]) -> None:
        self._sketches, self._keys, self._rows = sketches, keys, bytearray()
        self.counts: Counter[str] = Counter()

    def add(self, split: str, key: str, sketch: bytes, row: bytes) -> None:
        self._sketches.write(sketch)
        self._keys.write(key.encode())
        self._rows += row + struct.pack("=q", self._keys.tell())
        self.counts[split] += 1

    @staticmethod
    def row(
        digest: bytes, label: Any, area: int, sharpness: int, is_blank: bool, sketch: bytes
    ) -> bytes:
        # An unlabelled copy contradicts no label.
        coded = -1 if label in (None, UNLABELLED) else zlib.crc32(repr(label).encode())
        return struct.pack(
            "=16sqqq?", digest, coded, area, sharpness, is_blank
        ) + likeness.summarize(sketch)

    def findings(self) -> "Findings":
        self._sketches.flush()
        rows, names = np.frombuffer(self._rows, _ROW), list(self.counts)
        splits = np.repeat(np.arange(len(names)), list(self.counts.values()))
        # The image to keep is in an evaluation split if any is, and else the largest.
        # After --size all are as large, and the sharpest is the one that was not enlarged.
        preference = np.array(
            [name.startswith("train") + (not name.startswith("test")) for name in names], int
        )
        best_first = np.lexsort((-rows["sharpness"], -rows["area"], preference[splits]))
        ranks = np.argsort(best_first)
        _, firsts, kinds = np.unique(
            rows["digest"][best_first], return_index=True, return_inverse=True
        )
        twin = best_first[firsts][kinds][ranks]  # the best of the identical ones
        distinct = np.flatnonzero((twin == np.arange(len(rows))) & ~rows["is_blank"])
        size, leader = self._sketches.tell() // max(1, len(rows)), np.arange(len(rows))

        def read(number: int) -> bytes:
            return os.pread(self._sketches.fileno(), size, size * int(distinct[number]))

        leader[distinct] = distinct[
            likeness.leaders(rows["summary"][distinct], ranks[distinct], read)
        ]
        leader = leader[twin]
        involved = np.flatnonzero((np.bincount(leader)[leader] > 1) | rows["is_blank"])
        involved = involved[np.lexsort((ranks[involved], leader[involved]))]
        groups = (
            np.split(involved, np.flatnonzero(np.diff(leader[involved])) + 1)
            if len(involved)
            else []
        )
        starts = np.cumsum([0, *self.counts.values()])
        ends = np.append(0, rows["key_end"])
        self._keys.seek(0)
        return Findings(
            sorted(groups, key=len, reverse=True),
            rows,
            twin,
            splits,
            names,
            starts,
            ends,
            self._keys.read(),
        )


@dataclass(frozen=True)
class Findings:
    groups: list[NDArray[np.int64]]  # the largest first, each with the image to keep at its head
    rows: NDArray[Any]
    twin: NDArray[np.int64]
    splits: NDArray[np.int64]
    names: list[str]
    starts: NDArray[np.int64]
    key_ends: NDArray[np.int64]
    keys: bytes

    def place(self, example: int) -> Place:
        return self.names[self.splits[example]], int(example - self.starts[self.splits[example]])

    def problems(self, group: NDArray[np.int64]) -> dict[str, list[int]]:
        """The examples of a group that have each problem."""
        members, twins = group.tolist(), self.twin[group].tolist()
        copies = Counter(twins)
        applies = {
            "near duplicate": len(copies) > 1,
            "leak": self.splits[group].min() < self.splits[group].max(),
            "label conflict": len(set(self.rows["label"][group].tolist()) - {-1}) > 1,
            "blank": self.rows["is_blank"][members[0]],
        }
        exact = [member for member, twin in zip(members, twins, strict=True) if copies[twin] > 1]
        return ({"duplicate": exact} if exact else {}) | {
            name: members for name, it in applies.items() if it
        }

    @cached_property
    def counts(self) -> dict[str, Any]:
        """The `findings` of `inspect --json`."""
        counts: dict[str, Any] = {name: {"groups": 0, "images": 0} for name in PROBLEMS} | {
            "drop": 0
        }
        for group in self.groups:
            for name, members in (problems := self.problems(group)).items():
                counts[name]["groups"] += 1
                counts[name]["images"] += len(members)
            counts["drop"] += len(group) - ("blank" not in problems)
        return counts

    def first(self, problem: str, most: int) -> list[list[Place]]:
        found = (members for group in self.groups if (members := self.problems(group).get(problem)))
        return [list(map(self.place, members)) for members in itertools.islice(found, most)]

    def write_table(self, file: IO[bytes]) -> None:
        text = io.TextIOWrapper(cast(Any, file), "utf-8-sig", newline="")  # Excel needs the mark
        table = csv.writer(text, quoting=csv.QUOTE_ALL)
        table.writerow(["problem", "group", "split", "key", "drop"])
        for number, group in enumerate(self.groups, 1):
            for name, members in (problems := self.problems(group)).items():
                for member in members:
                    key = self.keys[self.key_ends[member] : self.key_ends[member + 1]].decode()
                    drop = "yes" if member != group[0] or "blank" in problems else "no"
                    table.writerow(
                        [name, number, as_text(self.place(member)[0]), as_text(key), drop]
                    )
        text.detach()


def as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from taking a cell for a formula, a number or a date."""
    is_safe = re.fullmatch(r"(train|validation|test).*|[^\W\d].*\.[a-zA-Z]\w*", cell, re.DOTALL)
    return cell if is_safe else "'" + cell
