"""What the policy of reuse asks about stored values, answered from samples.

Keys are stored in a random order, so the first examples of a split are a fair sample of it.
"""

import bisect
import itertools
import struct
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from gandata._derive import trials
from gandata._derive.derivation import Derivation, Span
from gandata._derive.inputs import Originals
from gandata._derive.matching import Work, is_new, matches, paired, stored_fields
from gandata._derive.results import DIGEST
from gandata._derive.trials import Known, Recompute
from gandata._write.reuse.earlier import Earlier, keys_and_facts
from gandata._write.reuse.policy import Survival

CHECKED = 256  # the fewest examples that are computed again, to notice a changed function
_CHECKED_IN_A_SPLIT = 32
_LOOKED_UP = 100  # stored examples of a split that are looked for in the source


@dataclass(frozen=True)
class Samples:
    derivation: Derivation
    spans: Sequence[Span]
    recompute: Recompute

    @property
    def source(self) -> str:
        return self.derivation.source.info().fingerprint

    @property
    def kept(self) -> Collection[str]:
        return self.derivation.kept

    def survival(self, earlier: list[Earlier]) -> Survival:
        current, total = {span.task.inputs for span in self.spans}, 0
        by_split: dict[str, list[Earlier]] = {}
        for one in earlier:
            total += one.shard.count
            if one.shard.inputs not in current:
                by_split.setdefault(one.shard.name.partition(".")[0], []).append(one)
        absent = changed = 0.0
        job, source = self.derivation.job, self.derivation.source.parts[0].folder
        for split, shards in by_split.items():
            rows = (row for one in shards for row in keys_and_facts(job, one, DIGEST))
            sample = list(itertools.islice(rows, _LOOKED_UP))
            found = list(source.each(partial(self._is_unchanged, split), sample))
            weight = sum(one.shard.count for one in shards) / max(1, len(sample)) / total
            absent += weight * found.count(None)
            changed += weight * (len(found) - found.count(True))
        return Survival(1 - absent, 1 - changed)

    def _is_unchanged(self, split: str, stored: tuple[str, Any]) -> bool | None:
        """None if the source lacks the example."""
        spans = [span for span in self.spans if span.task.split == split and span.task.count]
        if not spans:
            return None
        [records] = self.derivation.data(split).records({})
        if (position := records.position_of(stored[0])) is None:
            return None
        span = spans[bisect.bisect_right(spans, position, key=lambda span: span.start) - 1]
        original = Originals(self.derivation, split).one(span, position - span.start)
        return bool(stored[1] == struct.unpack("<4I", original.digest))

    def difference(self, earlier: list[Earlier], may_sample: bool = False) -> str | None:
        work, known = paired(self.spans, earlier), list[Known]()
        by_split = itertools.groupby(work, lambda pair: pair[0].task.split)
        splits = [list(pairs) for _, pairs in by_split]
        for pairs in sorted(splits, key=lambda pairs: -sum(span.task.count for span, _ in pairs)):
            missing = CHECKED - sum(len(part.rows) for part in known)
            known += self._known(pairs, max(missing, _CHECKED_IN_A_SPLIT))
        return trials.difference(known, stored_fields(work) or {}, self.recompute, may_sample)

    def _known(self, work: Work, wanted: int) -> Iterator[Known]:
        """Unchanged shards come first and batches are filled, which repeats the earlier batches."""
        size = self.derivation.batch_size
        for span, shards in sorted(work, key=is_new):
            known, shapes, taken = Known(span, [], [], []), span.numbers.tolist(), Counter[int]()
            for row, original, values in matches(self.derivation, span, shards):
                if wanted > 0 or taken[shapes[row]] % size:
                    known.rows.append(row)
                    known.keys.append(original.key)
                    known.values.append(values)
                    taken[shapes[row]] += 1
                    wanted -= 1
                elif not any(count % size for count in taken.values()):
                    break
            yield from [known] if known.rows else []
            if wanted <= 0:
                return
