"""Reading one split in the graph. File names are computed there, so it stays small."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from gandata._base.errors import DatasetError
from gandata._base.parallel import overlapped
from gandata._dataset.joins import Dataset, JoinPart
from gandata._dataset.views import Views
from gandata._format.manifest import MANIFEST, Info, Manifest, Shard, read_manifest
from gandata._format.schema import Schema
from gandata._format.shards import OVERWRITTEN, REPAIR, check_first_shard, check_size
from gandata._storage.location import Location, PathLike
from gandata._tf.windows.order import Runs


def _read(path: Location) -> bytes | None:
    if not path.is_remote:
        return path.read_if_there()
    try:
        with tf.io.gfile.GFile(path.path, "rb") as file:
            return bytes(file.read())
    except tf.errors.NotFoundError:
        return None
    except tf.errors.OpError as error:
        raise DatasetError(f"TensorFlow could not read {path}: {error.message}") from None


def _size(path: Location) -> int | None:
    try:
        return int(tf.io.gfile.stat(path.path).length)
    except tf.errors.NotFoundError:
        return None


def _attempt(function: Callable[[tf.Tensor], tf.Tensor], path: tf.Tensor | str) -> tf.data.Dataset:
    """The function's result, or no element if it fails.

    The path arrives as an element, because TensorFlow would read a constant path only once.
    """
    return tf.data.Dataset.from_tensors(path).map(function).ignore_errors(log_warning=True)


def _digest(data: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(data, 2**62)


@dataclass(frozen=True)
class Split:
    folder: Location
    name: str
    manifest: Manifest
    manifest_digest: int  # by which a running loader notices that the dataset was overwritten

    @classmethod
    def open(cls, path: PathLike, name: str) -> "Split":
        folder = Location.of(path)
        read = cache(_read)
        manifest = read_manifest(folder, read)
        with context.eager_mode():  # the manifest must not enter a TensorFlow 1 graph
            split = cls(folder.absolute(), name, manifest, int(_digest(read(folder / MANIFEST))))
        return split

    def check(self, schema: Schema) -> None:
        """Before training starts: each shard is there at its full size."""
        paths = [self.folder / shard.name for shard in self.shards]
        sizes = overlapped(_size, paths)
        for shard_path, shard, size in zip(paths, self.shards, sizes, strict=True):
            check_size(shard_path, shard, size)
        if not len(self):
            raise DatasetError(
                f"The split {self.name!r} of {self} is empty: all of it was skipped."
            )
        if not self.folder.is_remote:  # which TensorFlow alone may be able to read
            check_first_shard(self.folder, self.manifest, self.name)

    def info(self) -> Info:
        return self.manifest.info()

    @property
    def views(self) -> list[Views]:
        return Dataset([JoinPart(self.folder, self.manifest)]).views

    @property
    def shards(self) -> tuple[Shard, ...]:
        return self.manifest.split(self.name)

    @property
    def schema(self) -> Schema:
        return self.manifest.schema

    def __len__(self) -> int:
        return sum(shard.count for shard in self.shards)

    def __str__(self) -> str:
        return str(self.folder)

    @property
    def record_bytes(self) -> float:
        return sum(shard.bytes for shard in self.shards) / len(self)

    @property
    def counts(self) -> tf.Tensor:
        return tf.constant([shard.count for shard in self.shards], tf.int64)

    def window(self, runs: Runs) -> tf.data.Dataset:
        """One element: the records of all the runs."""
        return self.pieces(runs, runs.length).unbatch().batch(tf.reduce_sum(runs.length))

    def pieces(self, runs: Runs, piece: int | tf.Tensor) -> tf.data.Dataset:
        """The records of the runs in turn, with each file opened once and the next two begun.

        More readers would take more memory, since the allocator keeps some for each thread.
        """
        each = tf.data.Dataset.from_tensor_slices((*runs, tf.ones_like(runs.length) * piece))
        return each.interleave(self._run, 1, num_parallel_calls=1, deterministic=True)

    def _run(
        self, shard: tf.Tensor, first: tf.Tensor, length: tf.Tensor, piece: tf.Tensor
    ) -> tf.data.Dataset:
        """TensorFlow's own errors name no file, and a cut between two records raises none. So every
        failure here only shortens the run, and the check of its length gives the message.

        Nothing here uses `Dataset.reduce`, which optimises its functions anew on every call.
        """
        number = tf.strings.as_string(shard, width=5, fill="0")
        name = f"{self.name}.tfrecord-" + number + f"-of-{len(self.shards):05d}"
        path, index = f"{self.folder}/" + name, f"{self.folder}/index/" + name + ".idx"

        def lows() -> tf.data.Dataset:
            """Where each piece starts within the run."""
            return tf.data.Dataset.range(0, length, piece)

        def start(index: tf.Tensor) -> tf.Tensor:
            return tf.cond(first > 0, lambda: self._offset(index, shard, first), lambda: first)

        def read(offset: tf.Tensor) -> tf.data.Dataset:
            variant = tf.raw_ops.TFRecordDatasetV2(
                filenames=path,
                compression_type="",
                buffer_size=np.int64(2**20),
                byte_offsets=offset,
            )
            stream = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
            # Alone, `ignore_errors` would try for ever to open a file that has gone.
            counted = tf.data.Dataset.zip(lows(), stream.take(length).batch(piece))
            return counted.ignore_errors(log_warning=True).map(lambda _, records: records)

        def checked(low: tf.Tensor, records: tf.Tensor, digest: tf.Tensor) -> tf.Tensor:
            is_ours = tf.equal(digest, self.manifest_digest)
            is_whole = tf.equal(tf.size(records, tf.int64), tf.minimum(piece, length - low))
            damaged = path + " is missing, cut off or corrupt, or " + index + f" is. {REPAIR}"
            message = tf.where(is_ours, damaged, f"{self.folder} {OVERWRITTEN}")
            with tf.control_dependencies([tf.Assert(is_ours & is_whole, [message])]):
                return tf.identity(records)

        nothing = tf.data.Dataset.from_tensors(tf.zeros([0], tf.string)).repeat()
        found = _attempt(start, index).flat_map(read).concatenate(nothing)
        # The manifest is read again after each piece.
        digest = _attempt(lambda file: _digest(tf.io.read_file(file)), f"{self.folder}/{MANIFEST}")
        digests = digest.concatenate(tf.data.Dataset.range(1)).take(1).repeat()
        return tf.data.Dataset.zip(lows(), found, digests).map(checked)

    def _offset(self, path: tf.Tensor, shard: tf.Tensor, record: tf.Tensor) -> tf.Tensor:
        """Where a record starts, by the index. The line before it must end just there."""
        text = tf.io.read_file(path)
        words = tf.raw_ops.StringSplitV2(input=[text], sep="").values
        sound = tf.equal(tf.size(words, tf.int64), 2 * self.counts[shard])
        around = tf.concat([words[2 * record - 2 :], ["", "", ""]], 0)[:3]
        sound &= tf.reduce_all(tf.strings.regex_full_match(around, "[0-9]{1,18}"))
        numbers = tf.strings.to_number(tf.where(sound, around, "1"), tf.int64)
        before, length, offset = tf.unstack(numbers, 3)
        with tf.control_dependencies([tf.Assert(tf.equal(before + length, offset), [path])]):
            return tf.identity(offset)
