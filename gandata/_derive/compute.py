"""Deriving shards. The function runs in the calling thread, while others read and write."""

import itertools
import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gandata._base.parallel import ordered_map
from gandata._base.threads import Crew, pause
from gandata._convert.job import Receipt, issue_receipt, read_receipt
from gandata._convert.plan.census import unlisted
from gandata._convert.render.write import store_shard
from gandata._derive import earlier, inputs, results
from gandata._derive.derivation import Derivation, Span
from gandata._derive.earlier import Stored
from gandata._derive.inputs import Original
from gandata._derive.results import Encoder, Values
from gandata._format import shards
from gandata._format.kinds import field_to_json
from gandata._format.rows import parse_rows
from gandata._format.schema import Schema
from gandata._images.errors import BadImage
from gandata._loader.output import BUCKET_FIELDS

Function = Callable[[dict[str, Any]], Any]
Advance = Callable[[int], None]

_WRITES_BEHIND = 4  # batches


class Draft:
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
            advice = f". To allow that, add {reason.advice}" if "--kind" in reason.advice else ""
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
        with self._file:
            receipt = store_shard(self._derivation.job, self.span.task, chunks())
        fields, seen = (self._encoder.fields, self._encoder.seen) if self._encoder else ({}, {})
        return _issue(self._derivation, receipt, fields, seen)


def _issue(
    derivation: Derivation, receipt: Receipt, fields: Schema, seen: dict[str, Any]
) -> Receipt:
    derived = {
        "recipe": derivation.recipe,
        "overwrites": derivation.overwrite,
        "fields": {name: field_to_json(field) for name, field in fields.items()},
        "seen": {name: list(values) for name, values in seen.items()},
    }
    return issue_receipt(derivation.job, replace(receipt, derived=derived))


class Computer:
    def __init__(self, derivation: Derivation, function: Function, threads: int) -> None:
        self._derivation, self._function, self._threads = derivation, function, threads
        self._fields: Schema | None = None  # as the first values show them

    def recompute(self, span: Span, rows: list[int]) -> dict[int, Values]:
        jobs = ((None, span, own) for own in self._batches_of(span, np.array(rows)))
        with closing(self._results(span.task.split, jobs)) as computed:
            return {
                row: v for _, own, _, values in computed for row, v in zip(own, values, strict=True)
            }

    def derive(self, work: Sequence[tuple[Span, list[Stored]]], advance: Advance) -> list[Receipt]:
        """Each span comes with the earlier shards whose values it may use."""
        receipts: list[Future[Receipt] | Receipt] = []
        writes = deque[Future[Any]]()

        def write(*call: Any) -> Future[Any]:
            while writes and (len(writes) > _WRITES_BEHIND or writes[0].done()):
                writes.popleft().result()
            writes.append(writer.submit(*call))
            return writes[-1]

        def jobs(own: Iterable[tuple[Span, list[Stored]]]) -> Iterator[tuple[Any, Span, Any]]:
            for draft in ordered_map(planner, lambda pair: self._prepare(*pair, advance), own, 2):
                if isinstance(draft, Receipt):
                    receipts.append(draft)
                    continue
                *others, last = self._batches_of(draft.span, draft.missing)
                yield from (((draft, False), draft.span, rows) for rows in others)
                yield (draft, True), draft.span, last

        with Crew(1) as writer, Crew(1) as planner:
            try:
                for split, own in itertools.groupby(work, lambda pair: pair[0].task.split):
                    with closing(self._results(split, jobs(own))) as computed:
                        for (draft, is_last), *batch in computed:
                            write(self._store, draft, *batch, advance)
                            if is_last:
                                receipts.append(write(draft.finish))
            finally:
                wait(writes)  # also after an error, so that a finished shard is kept
        for future in writes:
            future.result()
        return [own if isinstance(own, Receipt) else own.result() for own in receipts]

    def _prepare(self, span: Span, stored: list[Stored], advance: Advance) -> Draft | Receipt:
        """A receipt, if nothing is left to compute."""
        if receipt := self._kept(span, stored):
            advance(span.task.count)
            return receipt
        draft = Draft(self._derivation, span)
        for row, original, values, fields in earlier.matches(self._derivation, span, stored):
            pause(0)
            self._fields = self._fields or unlisted(fields)
            draft.add(row, original, values, self._fields)
            advance(1)
        return draft if len(draft.missing) else draft.finish()

    def _kept(self, span: Span, stored: list[Stored]) -> Receipt | None:
        job = self._derivation.job
        for one in (one for one in stored if one.shard.inputs == span.task.inputs):
            with suppress(shards.DamagedFile):
                index = shards.check_shard(one.file(job, 0), one.shard, {})
                has_rows = parse_rows(one.file(job, 3).read_optional(), one.shard)
                has_labels = (
                    not shards.has_unsound_labels(job.dest, one.shard)
                    or one.file(job, 0) != job.dest / one.shard.name
                )
                if has_rows and has_labels and one.file(job, 1).read_if_there() == index:
                    self._fields = self._fields or one.fields
                    issued = None if one.is_committed else read_receipt(job, span.task)
                    for file in job.waiting_files(span.task.inputs) if one.is_committed else ():
                        file.delete()
                    return issued or _issue(
                        self._derivation, Receipt(one.shard, [], {}), one.fields, {}
                    )
        return None

    def _batches_of(self, span: Span, rows: Any) -> Iterator[Any]:
        numbers, size = span.numbers[rows], self._derivation.batch_size
        for own in (rows[numbers == number] for number in np.unique(numbers)):
            yield from (own[start : start + size] for start in range(0, len(own), size))

    def _results(self, split: str, jobs: Iterable[tuple[Any, Span, Any]]) -> Any:
        """For each (tag, span, rows): the tag, the rows, their originals and their values."""
        with closing(inputs.batches(self._derivation, split, jobs, self._threads)) as batches:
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
        draft: Draft,
        rows: list[int],
        originals: list[Original],
        values: list[Values],
        advance: Advance,
    ) -> None:
        keys = [original.key for original in originals]
        self._fields = self._fields or results.fields_of(self._derivation, values, keys)
        for own in zip(rows, originals, values, strict=True):
            draft.add(*own, self._fields)
        advance(len(rows))
