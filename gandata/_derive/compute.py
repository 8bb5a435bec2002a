"""Deriving shards. The function runs in the calling thread, while others read and write."""

import inspect
import itertools
import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import closing
from dataclasses import replace
from typing import Any, cast

import numpy as np

from gandata._base.errors import DatasetError
from gandata._base.parallel import ordered_map
from gandata._base.threads import Crew, pause
from gandata._base.wording import advised
from gandata._derive import inputs
from gandata._derive.derivation import Derivation, Span
from gandata._derive.fields import FirstValues
from gandata._derive.inputs import Original
from gandata._derive.matching import Work, matches, stored_fields
from gandata._derive.results import Encoder
from gandata._derive.returned import Values, failure, rows_of
from gandata._format.kinds import fields_to_json
from gandata._format.schema import Schema
from gandata._images.errors import BadImage
from gandata._loader.output import BUCKET_FIELDS
from gandata._write.receipts import Derived, Receipt, issue_receipt
from gandata._write.reuse.earlier import Earlier, keep_shard
from gandata._write.shards import store_shard

Function = Callable[[dict[str, Any]], Any]
Advance = Callable[[int], None]

_WRITES_BEHIND = 4  # batches


def instance_of(function: Any) -> Function:
    """A class is instantiated, so that each host or worker loads its own model."""
    try:
        return cast(Function, function() if inspect.isclass(function) else function)
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        raise DatasetError(f"{function.__name__}() raised {problem}") from error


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
            raise failure(f"returned a bad value: {reason}{advice}", [original.key]) from None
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
        self.fields: Schema | None = None  # as earlier runs, or else the first values, show them

    def computed(self, span: Span, rows: Any) -> Generator[tuple[int, str, Values], None, None]:
        """Each example's row, key and values, batch by batch."""
        wanted = ((None, span, batch) for batch in self._batches_of(span, np.array(rows)))
        with closing(self._results(span.task.split, wanted)) as results:
            for _, batch, originals, values in results:
                yield from zip(batch, (one.key for one in originals), values, strict=True)

    def recompute(self, span: Span, rows: list[int]) -> dict[int, Values]:
        return {row: values for row, _, values in self.computed(span, rows)}

    def derive(self, work: Work, advance: Advance) -> list[Receipt]:
        receipts: list[Future[Receipt] | Receipt] = []
        writes = deque[Future[Any]]()
        self.fields = self.fields or stored_fields(work)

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

        def batches() -> Generator[Any, None, None]:
            for split, pairs in itertools.groupby(work, lambda pair: pair[0].task.split):
                yield from self._results(split, wanted(pairs))

        with Crew(1) as writer, Crew(1) as planner:
            try:
                with closing(batches()) as computed:
                    for (pending, is_last), *batch in self._with_fields(computed):
                        write(self._store, pending, *batch, advance)
                        if is_last:
                            receipts.append(write(pending.finish))
            finally:
                wait(writes)  # also after an error, so that a finished shard is kept
        for future in writes:
            future.result()
        return [one if isinstance(one, Receipt) else one.result() for one in receipts]

    def _with_fields(self, batches: Iterator[Any]) -> Iterator[Any]:
        """The same batches, of which the first are held back until they have shown the fields."""
        first, held = FirstValues(self._derivation), deque[Any]()
        while not (self.fields or first.are_enough) and (batch := next(batches, None)):
            first.add(batch[3], [original.key for original in batch[2]])
            held.append(batch)
        if held:
            self.fields = first.fields()
        while held:
            yield held.popleft()
        yield from batches

    def _prepare(
        self, span: Span, earlier: list[Earlier], advance: Advance
    ) -> PendingShard | Receipt:
        """A receipt, if nothing is left to compute."""
        for one in (one for one in earlier if one.shard.inputs == span.task.inputs):
            if receipt := keep_shard(self._derivation.job, one):
                advance(span.task.count)
                return receipt
        pending = PendingShard(self._derivation, span)
        for row, original, values in matches(self._derivation, span, earlier):
            pause(0)
            pending.add(row, original, values, self.fields or {})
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
            raise failure(f"raised {type(error).__name__}: {error}", keys) from error
        rows = rows_of(result, keys)
        return [{name: cuts[name][n] for name in cuts} | row for n, row in enumerate(rows)]

    def _store(
        self,
        pending: PendingShard,
        rows: list[int],
        originals: list[Original],
        values: list[Values],
        advance: Advance,
    ) -> None:
        for example in zip(rows, originals, values, strict=True):
            pending.add(*example, self.fields or {})
        advance(len(rows))
