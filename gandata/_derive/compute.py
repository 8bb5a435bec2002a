"""Deriving shards. The function runs in the calling thread, while others read and write."""

import itertools
import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from gandata._base.parallel import ordered_map
from gandata._base.threads import Crew, pause
from gandata._base.wording import advised
from gandata._derive import inputs, results
from gandata._derive.derivation import Derivation, Span
from gandata._derive.inputs import Original
from gandata._derive.matching import Work, matches
from gandata._derive.results import Encoder, Values
from gandata._format.kinds import fields_to_json
from gandata._format.schema import Schema, unlisted
from gandata._images.errors import BadImage
from gandata._loader.output import BUCKET_FIELDS
from gandata._write.receipts import Derived, Receipt, issue_receipt
from gandata._write.reuse.earlier import Earlier, keep_shard
from gandata._write.shards import store_shard

Function = Callable[[dict[str, Any]], Any]
Advance = Callable[[int], None]

_WRITES_BEHIND = 4  # batches


class PendingShard:
    """A shard whose records come in any order. They wait in a temporary file."""

    def __init__(self, derivation: Derivation, span: Span) -> None:
        self.span, self._derivation = span, derivation
        self._places = np.zeros((span.task.count, 2), np.int64)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  `finish` closes it
        self._encoder: Encoder | None = None

    @property
    def missing(self) -> Any:
        return np.flatnonzero(self._places[:, 1] == 0)

    def add(self, row: int, original: Original, values: Values, fields: Schema) -> None:
        self._encoder = self._encoder or Encoder(self._derivation, fields)
        try:
            data = pickle.dumps(self._encoder.encoded(original, values))
        except BadImage as reason:
            advice = ""
            if reason.advice and reason.advice.option == "kinds":  # derive has none of the others
                advice = f". To allow that, add {advised([reason.advice])}"
            raise results.failure(
                f"returned a bad value: {reason}{advice}", [original.key]
            ) from None
        self._places[row] = self._file.tell(), len(data)
        self._file.write(data)

    def finish(self) -> Receipt:
        def chunks() -> Iterator[Any]:
            for offset, length in self._places.tolist():
                self._file.seek(offset)
                yield pickle.loads(self._file.read(length))

        if len(self.missing):
            raise CancelledError  # after an error in one of its batches, which is raised first
        derivation = self._derivation
        with self._file:
            receipt = store_shard(derivation.job, self.span.task, chunks())
        fields, seen = (self._encoder.fields, self._encoder.seen) if self._encoder else ({}, {})
        listed = {name: list(values) for name, values in seen.items()}
        made = Derived(derivation.options, fields_to_json(fields), listed, derivation.overwrite)
        return issue_receipt(derivation.job, replace(receipt, derived=made))


class Computer:
    def __init__(self, derivation: Derivation, function: Function, threads: int) -> None:
        self._derivation, self._function, self._threads = derivation, function, threads
        self._fields: Schema | None = None  # as the first values show them

    def recompute(self, span: Span, rows: list[int]) -> dict[int, Values]:
        wanted = ((None, span, batch) for batch in self._batches_of(span, np.array(rows)))
        found: dict[int, Values] = {}
        with closing(self._results(span.task.split, wanted)) as computed:
            for _, batch, _, values in computed:
                found.update(zip(batch, values, strict=True))
        return found

    def derive(self, work: Work, advance: Advance) -> list[Receipt]:
        receipts: list[Future[Receipt] | Receipt] = []
        writes = deque[Future[Any]]()

        def write(*call: Any) -> Future[Any]:
            while writes and (len(writes) > _WRITES_BEHIND or writes[0].done()):
                writes.popleft().result()
            writes.append(writer.submit(*call))
            return writes[-1]

        def wanted(pairs: Iterable[tuple[Span, list[Earlier]]]) -> Iterator[tuple[Any, Span, Any]]:
            for pending in ordered_map(
                planner, lambda pair: self._prepare(*pair, advance), pairs, 2
            ):
                if isinstance(pending, Receipt):
                    receipts.append(pending)
                    continue
                *others, last = self._batches_of(pending.span, pending.missing)
                yield from (((pending, False), pending.span, rows) for rows in others)
                yield (pending, True), pending.span, last

        with Crew(1) as writer, Crew(1) as planner:
            try:
                for split, pairs in itertools.groupby(work, lambda pair: pair[0].task.split):
                    with closing(self._results(split, wanted(pairs))) as computed:
                        for (pending, is_last), *batch in computed:
                            write(self._store, pending, *batch, advance)
                            if is_last:
                                receipts.append(write(pending.finish))
            finally:
                wait(writes)  # also after an error, so that a finished shard is kept
        for future in writes:
            future.result()
        return [one if isinstance(one, Receipt) else one.result() for one in receipts]

    def _prepare(
        self, span: Span, earlier: list[Earlier], advance: Advance
    ) -> PendingShard | Receipt:
        """A receipt, if nothing is left to compute."""
        for one in (one for one in earlier if one.shard.inputs == span.task.inputs):
            if receipt := keep_shard(self._derivation.job, one):
                self._fields = self._fields or one.fields
                advance(span.task.count)
                return receipt
        pending = PendingShard(self._derivation, span)
        for row, original, values, fields in matches(self._derivation, span, earlier):
            pause(0)
            self._fields = self._fields or unlisted(fields)
            pending.add(row, original, values, self._fields)
            advance(1)
        return pending if len(pending.missing) else pending.finish()

    def _batches_of(self, span: Span, rows: Any) -> Iterator[Any]:
        numbers, size = span.numbers[rows], self._derivation.batch_size
        for alike in (rows[numbers == number] for number in np.unique(numbers)):
            yield from (alike[start : start + size] for start in range(0, len(alike), size))

    def _results(self, split: str, wanted: Iterable[tuple[Any, Span, Any]]) -> Any:
        """For each (tag, span, rows): the tag, the rows, their originals and their values."""
        with closing(inputs.batches(self._derivation, split, wanted, self._threads)) as batches:
            for tag, rows, originals, batch in batches:
                yield tag, rows, originals, self._call(batch, [one.key for one in originals])

    def _call(self, batch: dict[str, Any], keys: list[str]) -> list[Values]:
        added = BUCKET_FIELDS if self._derivation.output.buckets else ()
        cuts = {name: np.array(batch[name].tolist()) for name in added}
        try:
            result = self._function(batch)
        except Exception as error:
            raise results.failure(f"raised {type(error).__name__}: {error}", keys) from error
        rows = results.rows_of(result, keys)
        return [{name: cuts[name][n] for name in cuts} | row for n, row in enumerate(rows)]

    def _store(
        self,
        pending: PendingShard,
        rows: list[int],
        originals: list[Original],
        values: list[Values],
        advance: Advance,
    ) -> None:
        keys = [original.key for original in originals]
        self._fields = self._fields or results.fields_of(self._derivation, values, keys)
        for example in zip(rows, originals, values, strict=True):
            pending.add(*example, self._fields)
        advance(len(rows))
