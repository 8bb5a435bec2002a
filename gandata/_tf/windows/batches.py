"""In pure TensorFlow, from records to finished batches, in bounded memory."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from gandata._loader.output import Output
from gandata._tf.windows.arithmetic import step_cut
from gandata._tf.windows.cutting import apply_cuts, center_cut
from gandata._tf.windows.draws import Draws
from gandata._tf.windows.finish import finish
from gandata._tf.windows.parse import Batch, one_text, parse

# Batches in the making may take about this much, however many cores there are.
_BYTES_AHEAD = 128 * 10**6
_HUGE_BATCH = 512 * 10**6  # as float32. Such batches are made one at a time.
_DECODE_AT_ONCE = 256
_PIECE_BYTES = 40 * 10**6  # glibc gives blocks above 32 MiB straight back to the system
_SHRUNK_PIECE_BYTES = 4 * 10**6

Cutter = Callable[[Any, Sequence[Draws]], Batch]  # from one step's input to its cut pictures


def batches_ahead(output: Output, share: int) -> int:
    """How many batches to make at once, and how many finished ones to keep ready."""
    size = 4 * share * output.samples + 1
    return (
        1
        if size > _HUGE_BATCH
        else max(2, min((os.cpu_count() or 1) + 2, 32, _BYTES_AHEAD // size))
    )


@dataclass(frozen=True)
class Batcher:
    output: Output
    share: int
    record_bytes: float
    # One element for each training step, from which the next two follow.
    steps: Callable[[], tf.data.Dataset]
    draws: Callable[[tf.Tensor], Sequence[Draws]] = lambda _: ()
    mask: Callable[[tf.Tensor], tf.Tensor] | None = None

    @property
    def ahead(self) -> int:
        return batches_ahead(self.output, self.share)

    @property
    def shrinks_early(self) -> bool:
        """Whether a batch of records is so large that they are cut to size before they form one."""
        return self.output.has_cuts and self.share * self.record_bytes > _PIECE_BYTES

    @property
    def piece(self) -> int:
        """How many records to handle at once."""
        most = _SHRUNK_PIECE_BYTES if self.shrinks_early else _PIECE_BYTES
        return max(1, int(most / self.record_bytes))

    def from_memory(
        self, records: tf.data.Dataset, count: int, rows: Callable[[], tf.data.Dataset]
    ) -> tf.data.Dataset:
        """All records are decoded when iteration starts, so that none of them is in the graph."""

        def decode(piece: tf.Tensor) -> Batch:
            return apply_cuts(self._parsed(piece), (), self.output.pictures)

        decoded = records.rebatch(_DECODE_AT_ONCE).map(decode, tf.data.AUTOTUNE, deterministic=True)

        def serve(everything: Batch) -> tf.data.Dataset:
            return self._finish(rows(), self._cutting(partial(_gather, everything)))

        return decoded.rebatch(count).flat_map(serve)

    def from_pieces(self, pieces: tf.data.Dataset, is_full: bool = True) -> tf.data.Dataset:
        """Parsing copies each record twice, so large ones are parsed before they form a batch."""
        if self.shrinks_early:
            crops = self.steps().map(lambda step: self._crop_draws(self.draws(step))).unbatch()
            pairs = tf.data.Dataset.zip(pieces.unbatch(), crops).batch(self.piece)
            pieces = pairs.map(
                lambda piece, drawn: self._cut(self._parsed(piece), drawn),
                tf.data.AUTOTUNE,
                deterministic=True,
            )
            return self._finish(pieces.unbatch().batch(self.share, is_full), lambda cut, _: cut)
        if self.ahead == 1:
            batches = pieces.map(lambda piece: self._parsed(piece)).rebatch(self.share, is_full)
            return self._finish(batches, self._cutting(lambda batch: batch))
        return self._finish(pieces.rebatch(self.share, is_full), self._cutting(self._parsed))

    def _parsed(self, records: tf.Tensor) -> Batch:
        return parse(records, self.output.schema)

    def _crop_draws(self, draws: Sequence[Draws]) -> tf.Tensor:
        """The draws that `_cut` needs, with a row for each example of a batch."""
        crop = self.output.crop
        return crop.draw(draws[0], [self.share], 1) if crop else tf.zeros([self.share, 0])

    def _cut(self, batch: Batch, crop_draws: tf.Tensor) -> Batch:
        """Decode, bring to `size`, and crop if that is the first step. It takes part of a batch."""
        output = self.output
        cuts = [center_cut(output.centered, output.pictures)] if output.centered else []
        cuts += [step_cut(output.crop, crop_draws, output.pictures)] if output.crop else []
        return apply_cuts(batch, cuts, output.pictures)

    def _cutting(self, to_batch: Callable[[Any], Batch]) -> Cutter:
        return lambda value, draws: self._cut(to_batch(value), self._crop_draws(draws))

    def _finish(self, inputs: tf.data.Dataset, cut: Cutter) -> tf.data.Dataset:
        output = self.output

        def run(value: Any, step: tf.Tensor) -> Any:
            batch = cut(value, draws := self.draws(step))
            for number, name in enumerate(output.texts, len(output.steps)):
                drawn = draws[number].uniform([self.share]) if draws else 0.0
                batch[name] = one_text(batch[name], drawn)
            for name in output.one_hot:  # before the steps, so that one of them can mix labels
                batch[name] = tf.one_hot(batch[name], len(output.schema[name].names))
            if self.mask:
                mask = self.mask(step)
                batch = {name: _blanked(v, mask) for name, v in batch.items()} | {"mask": mask}
            return output.naming.applied(finish(output, batch, draws))

        pairs = tf.data.Dataset.zip(inputs, self.steps())
        if self.ahead == 1:  # a parallel map holds a batch of its own
            return pairs.map(run)
        return pairs.map(run, self.ahead, deterministic=True)


def _gather(everything: Batch, rows: tf.Tensor) -> Batch:
    return {name: tf.gather(values, rows) for name, values in everything.items()}


def _blanked(value: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    is_real = tf.reshape(mask, [-1] + [1] * (value.shape.rank - 1))
    return tf.where(is_real, value, tf.zeros_like(value))
