"""Reading one split in the graph. File names are computed there, so it stays small."""

from dataclasses import dataclass

import tensorflow as tf

from gandata._errors import DatasetError
from gandata._format.manifest import Manifest, Shard, read_manifest
from gandata._format.shards import REPAIR, check_size
from gandata._load.order import Runs
from gandata._parallel import overlapped
from gandata._storage.location import Location, PathLike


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


def _checked(value: tf.Tensor, condition: tf.Tensor, path: tf.Tensor, problem: str) -> tf.Tensor:
    """`value`, or at run time an error that names the file."""
    message = tf.strings.join([path, f" {problem}. {REPAIR}"])
    with tf.control_dependencies([tf.Assert(condition, [message])]):
        return tf.identity(value)


@dataclass(frozen=True)
class Split:
    folder: Location
    name: str
    manifest: Manifest

    @classmethod
    def open(cls, path: PathLike, name: str) -> "Split":
        """Check, before training starts, that each shard is there at its full size."""
        folder = Location.of(path)
        if folder.scheme == "s3" and "s3" not in tf.io.gfile.get_registered_schemes():
            raise ValueError(
                f"TensorFlow can't read s3://, so neither can the loaders. Copy {folder} to a "
                "local disk or to gs://, or read it with gandata.Reader."
            )
        split = cls(folder.absolute(), name, read_manifest(folder, _read))
        paths = [split.folder / shard.name for shard in split.shards]
        sizes = overlapped(_size, paths)
        for shard_path, shard, size in zip(paths, split.shards, sizes, strict=True):
            check_size(shard_path, shard, size)
        if not split.examples:
            raise DatasetError(f"The split {name!r} of {folder} is empty: all of it was skipped.")
        return split

    @property
    def shards(self) -> tuple[Shard, ...]:
        return self.manifest.split(self.name)

    @property
    def examples(self) -> int:
        return sum(shard.count for shard in self.shards)

    @property
    def counts(self) -> tf.Tensor:
        return tf.constant([shard.count for shard in self.shards], tf.int64)

    def records(self, runs: Runs) -> tf.data.Dataset:
        """One element: the records of all the runs."""
        pieces = tf.data.Dataset.from_tensor_slices(tuple(runs)).flat_map(self._run)
        return pieces.unbatch().batch(tf.reduce_sum(runs.length))

    def _run(self, shard: tf.Tensor, first: tf.Tensor, length: tf.Tensor) -> tf.data.Dataset:
        number = tf.strings.as_string(shard, width=5, fill="0")
        name = tf.strings.join([f"{self.name}.tfrecord-", number, f"-of-{len(self.shards):05d}"])
        path = tf.strings.join([f"{self.folder}/", name])
        offset = tf.cond(first > 0, lambda: self._offset(name, shard, first), lambda: first)
        buffer_size = 2**24 if self.folder.is_remote else 2**20

        def read(_: tf.Tensor) -> tf.data.Dataset:
            variant = tf.raw_ops.TFRecordDatasetV2(
                filenames=path,
                compression_type="",
                buffer_size=tf.constant(buffer_size, tf.int64),
                byte_offsets=offset,
            )
            stream = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
            # TensorFlow's own error names no file, and a cut between records raises none.
            return stream.take(length).batch(length).ignore_errors(log_warning=True)

        def whole(records: tf.Tensor) -> tf.Tensor:
            is_whole = tf.equal(tf.size(records, tf.int64), length)
            return _checked(records, is_whole, path, "is cut off, corrupt or unreadable")

        # Opening the file first lets a missing one fail by name: `ignore_errors` would retry it.
        opened = tf.data.FixedLengthRecordDataset(path, 1, buffer_size=1).take(1)
        nothing = tf.data.Dataset.from_tensors(tf.zeros([0], tf.string))
        return opened.flat_map(read).concatenate(nothing).take(1).map(whole)

    def _offset(self, name: tf.Tensor, shard: tf.Tensor, record: tf.Tensor) -> tf.Tensor:
        """Where a record starts, by the index. The line before it must end just there."""
        path = tf.strings.join([f"{self.folder}/index/", name, ".idx"])
        text = tf.io.read_file(path)
        words = tf.raw_ops.StringSplitV2(input=[text], sep="").values
        sound = tf.equal(tf.size(words, tf.int64), 2 * self.counts[shard])
        around = tf.concat([words[2 * record - 2 :], ["", "", ""]], 0)[:3]
        sound &= tf.reduce_all(tf.strings.regex_full_match(around, "[0-9]{1,18}"))
        before, length, offset = tf.unstack(
            tf.strings.to_number(tf.where(sound, around, "1"), tf.int64), 3
        )
        return _checked(offset, tf.equal(before + length, offset), path, "does not match its shard")
