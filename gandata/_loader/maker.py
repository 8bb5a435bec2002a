"""From a job to its batch. Threads make its parts, and a user's steps then get it whole."""

import contextvars
import math
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gandata._base.errors import UsageError
from gandata._dataset.mixture import Mixture
from gandata._dataset.pictures import Pictures
from gandata._format.schema import pictures_of
from gandata._loader import arithmetic, cutting
from gandata._loader.canvas import Canvas, Form, Memory
from gandata._loader.cutting import Batch
from gandata._loader.draws import ExampleDraws
from gandata._loader.examples import Examples
from gandata._loader.output import Output, checked_result, name_of
from gandata._loader.steps import BuiltIn, Step, calling
from gandata._loader.stream import Job

# In a batch that is not finished yet. No stored field's name has a space.
SCALED_WIDTHS = "scaled widths"

_PART_BYTES, _SMALL_RECORD = 4 << 20, 16 << 10


class Maker:
    """With `only_cuts`, it stops after `size` and a first crop, and keeps the pictures' types."""

    def __init__(
        self, data: Mixture, examples: Examples, output: Output, only_cuts: bool = False
    ) -> None:
        self.examples, self.output, self._data = examples, output, data
        self.memory = Memory()
        self._done = int(bool(output.crop)) if only_cuts else output.built_in
        self._is_final = not only_cuts and self._done == len(output.steps)
        self._only_cuts, self._is_small = only_cuts, output.is_small
        pictures, scale = output.pictures, output.value_range
        layout = Form(channels_first=output.channels_first)
        image = Form(
            np.float32 if scale else np.uint8, layout.channels_first, scale, self._is_final
        )
        self._final_forms = {n: image if n in pictures.images else layout for n in pictures.fields}
        self._part_forms = self._final_forms
        if not self._is_final:
            floats = () if only_cuts else pictures.images
            self._part_forms = {
                n: Form(np.float32 if n in floats else None) for n in pictures.fields
            }
        weight = max(examples.record_bytes, output.samples)
        self._part_rows = max(1, min(1024, int(_PART_BYTES / weight)))
        self._is_raw = all(field.encoding == "raw" for field in pictures.fields.values())
        # Small records are all Python's work, and threads that read them at once only contend.
        self._reading = (
            threading.Lock()
            if examples.record_bytes < _SMALL_RECORD and self._is_raw
            else nullcontext()
        )

    def is_light(self, job: Job) -> bool:
        """Whether sharing out its batch would cost more than it gains."""
        is_decoded = self._is_raw or self.examples.holds(job.indices)
        return self._is_small and is_decoded and not self.output.has_cuts

    def start(
        self, job: Job, workers: Executor, threads: int, fetched: Future[Batch] | None = None
    ) -> Callable[[], Batch]:
        """Hand the parts to the workers. The result waits for them, and finishes the batch."""
        count = len(job.indices)
        parts = max(
            math.ceil(count / self._part_rows), 1 if self.is_light(job) else min(threads, count)
        )
        canvas = Canvas(count, self._part_forms, self.memory)
        slices = (slice(count * n // parts, count * (n + 1) // parts) for n in range(parts))
        futures = [workers.submit(self._fill, canvas, job, rows, fetched) for rows in slices]
        return partial(self._finish, canvas, job, futures)

    def make(self, job: Job) -> Batch:
        """In the calling thread, and as one part."""
        self._fill(
            canvas := Canvas(len(job.indices), self._part_forms, self.memory),
            job,
            slice(None),
            None,
        )
        return self._finish(canvas, job, [])

    def _fill(self, canvas: Canvas, job: Job, rows: slice, fetched: Future[Batch] | None) -> None:
        job, output = job.part(rows), self.output
        if fetched is None:
            with nullcontext() if self.examples.remote else self._reading:
                batch = self.examples.read(job.indices)
        else:
            batch = {name: values[rows] for name, values in fetched.result().items()}
        batch = self._cut(batch, job)
        pictures = self._pictures(batch)
        for name in output.texts:
            batch[name] = _one_text(batch[name], self._draws(job, name))
        if job.mask is not None:
            batch = {name: _blanked(v, job.mask) for name, v in batch.items()} | {"mask": job.mask}
        for name in output.one_hot:  # before the steps, so that one of them can mix labels
            classes = np.arange(len(output.schema[name].names))
            batch[name] = np.equal(batch[name][:, None], classes).astype(np.float32)
        for number, step in enumerate(output.steps[: self._done]):
            batch = self._run(step, batch, job, number, pictures)
            if self._is_small:
                batch |= {name: np.asarray(batch[name]) for name in pictures.fields}
        canvas.put(rows, batch)

    def _cut(self, batch: Batch, job: Job) -> Batch:
        """Decode, and bring to `size`. If a crop comes next, decoding is left to that."""
        output, pictures = self.output, self.output.pictures
        if job.bucket:
            draws = self._draws(job, "in bucket")
            drawn = draws and draws.uniform([len(job.indices), 2])
            sizes = self._stored_sizes(batch, job)
            cut, corners, scaled = cutting.bucket_cut(sizes, job.bucket, drawn, pictures.cell)
            batch = cutting.apply_cut(batch, cut, pictures)
            batch |= {"original_size": sizes, "crop_top_left": corners, SCALED_WIDTHS: scaled[:, 1]}
        elif output.centered and pictures.fields:
            cut = cutting.center_cut(cutting.whole_sides(batch, pictures), output.centered)
            batch = cutting.apply_cut(batch, cut, pictures)
        for name, field in () if output.crop else pictures.fields.items():
            if not self._is_small:
                batch[name] = [cutting.decoded(value, field) for value in batch[name]]
            elif isinstance(batch[name][0], np.ndarray):
                batch[name] = np.asarray(batch[name])
            else:
                batch[name] = field.stacked(batch[name])
        return batch

    def _stored_sizes(self, batch: Batch, job: Job) -> Any:
        if not (pictures := self.output.pictures).fields:
            schema = {"image": pictures_of(self._data.schema)["image"]}
            batch, pictures = (
                self._data.columns(job.indices, schema),
                replace(pictures, fields=schema),
            )
        return cutting.whole_sides(batch, pictures) * pictures.cell

    def _pictures(self, batch: Batch) -> Pictures:
        if SCALED_WIDTHS not in batch:
            return self.output.pictures
        return replace(self.output.pictures, scaled_widths=batch[SCALED_WIDTHS])

    def _draws(self, job: Job, use: int | str) -> ExampleDraws | None:
        """None in evaluation."""
        if job.keys is None or use not in self.output.uses:
            return None
        return ExampleDraws(job.keys[self.output.uses.index(use)])

    def _run(self, step: Step, batch: Batch, job: Job, number: int, pictures: Pictures) -> Batch:
        assert job.keys is not None
        draws = ExampleDraws(job.keys[number])
        if isinstance(step, BuiltIn):
            if any(len(batch[name]) != len(draws.keys) for name in pictures.fields):
                raise UsageError(f"{step.name} follows a step that changed the number of examples.")
            return arithmetic.run(step, batch, draws, pictures)
        context = contextvars.copy_context()
        context.run(calling.set, ("_loader", pictures))
        try:
            result = context.run(step, arithmetic.as_floats(batch, pictures), draws.seed)
        except Exception as error:
            error.add_note(f"This happened in the augmentation step {name_of(step)}.")
            raise
        batch = arithmetic.as_floats(checked_result(step, result, pictures), pictures)
        for name in (name for name in pictures.fields if batch[name].ndim != 4):
            shape = batch[name].shape
            raise UsageError(f"The step {name_of(step)} must return {name} as NHWC, not {shape}.")
        return batch

    def _finish(self, canvas: Canvas, job: Job, parts: list[Future[None]]) -> Batch:
        for part in parts:
            part.result()
        batch, pictures = canvas.batch, self._pictures(canvas.batch)
        if self._only_cuts:
            return batch
        batch.pop(SCALED_WIDTHS, None)
        batch = {name: v.tolist() if v.dtype == object else v for name, v in batch.items()}
        if self._is_final:
            return batch
        for number in range(self._done, len(self.output.steps)):
            batch = self._run(self.output.steps[number], batch, job, number, pictures)
        for name in pictures.fields:
            canvas = Canvas(len(batch[name]), self._final_forms, self.memory)
            canvas.put(slice(None), {name: batch[name] if self._is_small else list(batch[name])})
            batch |= canvas.batch
        return batch


def _one_text(texts: Any, draws: ExampleDraws | None) -> Any:
    counts = np.fromiter(map(len, texts), np.float32)
    places = (counts * (draws.uniform([len(texts)]) if draws else 0)).astype(int).tolist()
    return np.fromiter(map(list.__getitem__, texts, places), object, len(texts))


def _blanked(values: Any, is_real: Any) -> Any:
    if is_real.all():
        return values
    blanked = np.array(values)
    blanked[~is_real] = "" if blanked.dtype == object else 0
    return blanked
