"""From a plan to its batch. Threads make its parts, and a user's steps then get it whole."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import nullcontext
from typing import Any

import numpy as np

from gandata._base.errors import UsageError
from gandata._base.threads import result_of
from gandata._dataset import cutting
from gandata._dataset.cutting import Batch
from gandata._dataset.pictures import Pictures
from gandata._loader import arithmetic
from gandata._loader.boxes import bucket_cut
from gandata._loader.canvas import Canvas, Form, Memory
from gandata._loader.examples import Examples
from gandata._loader.output import UNSCALED, Output
from gandata._loader.plan import BatchPlan
from gandata._loader.seeding import Generators
from gandata._loader.steps import BuiltIn
from gandata._loader.users_steps import NORMALIZED, looks_normalized, run_step

_PART_BYTES, _SMALL_RECORD = 4 << 20, 16 << 10
_DECODED_PART_BYTES = 1 << 20  # so that whole pictures are still in the cache when they are written


class Maker:
    """`make` or `start` goes as far as a user's first step. `stepped` and `finished` follow."""

    def __init__(self, examples: Examples, output: Output) -> None:
        self.examples, self.output, self._memory = examples, output, Memory()
        self.generators, self._has_looked = Generators(), output.scale == UNSCALED
        self._built_in, self._is_small = output.steps[: output.built_in], output.is_small
        self._is_final = not output.has_users_steps
        pictures, scale, is_first = output.pictures, output.scale, output.channels_first
        image = Form(np.float32 if scale else np.uint8, is_first, scale, self._is_final)
        self._final_forms = dict.fromkeys(pictures.fields, Form(channels_first=is_first))
        self._final_forms |= dict.fromkeys(pictures.images, image)
        for_steps = dict.fromkeys(pictures.fields, Form())
        for_steps |= dict.fromkeys(pictures.images, Form(np.float32))
        self._part_forms = self._final_forms if self._is_final else for_steps
        weight = max(examples.record_bytes, output.samples)
        self._is_raw = all(field.encoding == "raw" for field in pictures.fields.values())
        decodes_whole = not (self._is_raw or self._is_small or output.has_cuts or examples.remote)
        part_bytes = _DECODED_PART_BYTES if decodes_whole else _PART_BYTES
        self._part_rows = max(1, min(1024, int(part_bytes / weight)))
        # Reading small records is all Python's work, so threads that do it at once only contend.
        takes_turns = examples.record_bytes < _SMALL_RECORD and self._is_raw and not examples.remote
        self._reading = threading.Lock() if takes_turns else nullcontext()

    def is_light(self, plan: BatchPlan) -> bool:
        """Whether sharing out its batch would cost more than it gains."""
        is_decoded = self._is_raw or self.examples.holds(plan.indices)
        return self._is_small and is_decoded and not self.output.has_cuts

    def start(
        self, plan: BatchPlan, workers: Executor, threads: int, fetched: Future[Batch] | None = None
    ) -> Callable[[], Batch]:
        """Hand the parts to the workers. The result waits for them, and gives the batch."""
        count, canvas = len(plan), Canvas(len(plan), self._part_forms, self._memory)
        parts = max(
            math.ceil(count / self._part_rows), 1 if self.is_light(plan) else min(threads, count)
        )
        slices = (slice(count * n // parts, count * (n + 1) // parts) for n in range(parts))
        futures = [
            workers.submit(self._fill, canvas, plan, rows, fetched and fetched.result)
            for rows in slices
        ]

        def result() -> Batch:
            for future in futures:
                result_of(future)
            return _padded(canvas.batch, self.output.sequences, plan)

        return result

    def make(
        self, plan: BatchPlan, stored: Batch | None = None, memory: Memory | None = None
    ) -> Batch:
        """The same in the calling thread, from the examples if they have been read."""
        canvas, rows = Canvas(len(plan), self._part_forms, memory or self._memory), self._part_rows
        if stored is None and self.examples.remote:  # so that all the requests overlap
            stored = self.examples.read(plan.indices)
        for start in range(0, len(plan), rows):
            self._fill(canvas, plan, slice(start, start + rows), stored and stored.copy)
        return _padded(canvas.batch, self.output.sequences, plan)

    def _fill(self, canvas: Canvas, plan: BatchPlan, rows: slice, get_stored: Any) -> None:
        plan, output = plan.part(rows), self.output
        if get_stored:
            batch = {name: values[rows] for name, values in get_stored().items()}
        else:
            with self._reading:
                batch = self.examples.read(plan.indices)
        batch = self._sized(batch, plan)
        for name in output.texts:
            batch[name] = _one_text(batch[name], plan.texts.get(name, 0))
        for name in output.one_hot:  # before the steps, so that one of them can mix labels
            classes = np.arange(len(output.schema[name].names))
            batch[name] = np.equal(batch[name][:, None], classes).astype(np.float32)
        if plan.is_real is not None:
            batch = {
                name: values if name in output.sequences else _blanked(values, plan.is_real)
                for name, values in batch.items()
            }
            batch["mask"] = plan.is_real
        for step, drawn in zip(self._built_in, plan.steps, strict=False):
            batch = arithmetic.run(step, batch, drawn, plan.pictures)  # type: ignore[arg-type]
            if self._is_small:
                batch |= {name: np.asarray(batch[name]) for name in plan.pictures.fields}
        canvas.put(rows, batch)

    def _sized(self, batch: Batch, plan: BatchPlan) -> Batch:
        """Decode, and bring to `size`. If a crop comes next, decoding is left to that."""
        output, pictures = self.output, plan.pictures
        if pictures.bucket:
            sizes = self._stored_sizes(batch, plan)
            cut, corners = bucket_cut(sizes, pictures.bucket, plan.corners, pictures.cell)
            batch = cutting.apply_cut(batch, cut, pictures)
            batch |= {"original_size": sizes, "crop_top_left": corners}
        elif output.centered and pictures.fields:
            batch = cutting.resized(batch, output.centered, pictures)
        for name, field in () if output.crop else pictures.fields.items():
            if self._is_small:
                batch[name] = cutting.stacked(batch[name], field)
            else:
                batch[name] = [cutting.decoded(value, field) for value in batch[name]]
        return batch

    def _stored_sizes(self, batch: Batch, plan: BatchPlan) -> Any:
        if not (pictures := plan.pictures).fields:
            data = self.examples.data
            pictures = Pictures.of({"image": data.schema["image"]}, data.schema)
            batch = data.columns(plan.indices, pictures.fields)
        return cutting.whole_sides(batch, pictures) * pictures.cell

    def stepped(self, batch: Batch, plan: BatchPlan) -> Batch:
        """From the first of a user's steps on. It seeds the global generators, and restores them.

        So no other thread may draw from those meanwhile.
        """
        batch = {name: v.tolist() if v.dtype == object else v for name, v in batch.items()}
        if self._is_final:
            return batch
        with self.generators.borrowed() as seed:
            for number in range(len(self._built_in), len(self.output.steps)):
                step, drawn = self.output.steps[number], plan.steps[number]
                if not isinstance(step, BuiltIn):
                    seed(int(drawn[0]))
                batch = run_step(step, batch, drawn, plan.pictures)
        return batch

    def finished(self, batch: Batch, memory: Memory | None = None) -> Batch:
        return self.output.naming.applied(batch if self._is_final else self.scaled(batch, memory))

    def scaled(self, batch: Batch, memory: Memory | None = None) -> Batch:
        """After a user's steps: the pictures in their final type, range and layout."""
        if not self._has_looked:  # a step that normalizes does so from its first batch on
            if any(looks_normalized(np.asarray(batch[n])) for n in self.output.pictures.images):
                raise UsageError(NORMALIZED)
            self._has_looked = True
        for name in self.output.pictures.fields:
            canvas = Canvas(len(batch[name]), self._final_forms, memory or self._memory)
            canvas.put(slice(None), {name: batch[name] if self._is_small else list(batch[name])})
            batch = batch | canvas.batch
        return batch


def _one_text(texts: Any, drawn: Any) -> Any:
    places = (np.fromiter(map(len, texts), np.float32) * drawn).astype(int).tolist()
    return np.fromiter(map(list.__getitem__, texts, places), object, len(texts))


def _blanked(values: Any, is_real: Any) -> Any:
    if is_real.all():
        return values
    blanked = np.array(values)
    blanked[~is_real] = "" if blanked.dtype == object else 0
    return blanked


def _padded(batch: Batch, sequences: list[str], plan: BatchPlan) -> Batch:
    """Each of these fields as one array, padded with zeros to its longest, and its lengths."""
    for name in sequences:
        arrays = batch[name]
        lengths = np.fromiter(map(len, arrays), np.int64) * (
            1 if plan.is_real is None else plan.is_real
        )
        batch[name] = np.zeros((len(arrays), lengths.max(), *arrays[0].shape[1:]), arrays[0].dtype)
        for row, array, length in zip(batch[name], arrays, lengths.tolist(), strict=True):
            row[:length] = array[:length]
        batch[f"{name}_length"] = lengths
    return batch
