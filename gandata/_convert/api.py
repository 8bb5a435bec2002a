"""`gandata.convert`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gandata._base.console import say
from gandata._beam.process import beam_process
from gandata._convert.launch import launch
from gandata._convert.plan.dry_run import expected_info, preview
from gandata._convert.plan.planner import Plan
from gandata._convert.prepare import Remote
from gandata._format.manifest import Info
from gandata._sources.options import DEFAULT_QUALITY, Options
from gandata._storage.location import PathLike


def convert(
    source: Any,
    dest: PathLike,
    *,
    size: int | Sequence[int] | None = None,
    fit: str = "crop",
    channels: int | None = None,
    encoding: str = "auto",
    quality: int = DEFAULT_QUALITY,
    labels: PathLike | Sequence[PathLike] | None = None,
    file_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    images: str | Sequence[str] | None = None,
    fields: Mapping[str, str | None] | None = None,
    kinds: Mapping[str, str] | None = None,
    defaults: Mapping[str, Any] | None = None,
    mask_ids: Mapping[str, PathLike | Mapping[Any, int] | Sequence[int]] | None = None,
    mask_orientation: str | None = None,
    splits: PathLike | Mapping[str, PathLike] | None = None,
    text_encoding: str | None = None,
    pixel_range: tuple[float, float] | None = None,
    holdout: float | None = None,
    limit: int | None = None,
    min_size: int | None = None,
    exclude: PathLike | Iterable[str] | None = None,
    on_error: str = "stop",
    shards: int | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
    beam_options: Any = None,
) -> Info:
    """Turn `source` into a dataset in the folder `dest`, and describe the result.

    Args:
        source: A folder, archive or file; `mnist`, `fashion-mnist`, `cifar10` or `cifar100`;
            arrays: `images` or `(images, labels)`; an iterable of examples, each a dict of fields,
            `(image, label)` or an image; a dict of arrays or iterables by split name; or a
            `Reader`, or a list of datasets, whose classes, splits and stored bytes are kept.
        dest: A local folder, or one on `gs://` or `s3://`.
        size: The output size, a number or (height, width). Without it images keep theirs.
        fit: How to get there: `crop`, `pad`, `stretch`, `shrink`, `stylegan` or `adm`.
        channels: 1, 3 or 4. Arrays keep theirs, and image files become RGB.
        encoding: `auto`, which loses nothing; `raw`, `png` or `jpeg`.
        quality: For `jpeg`.
        labels: A label table, or several.
        file_column: The table's column of file names, if it can't be inferred.
        label_column: Its column of labels; several make a vector label.
        images: Patterns that say which files are the examples, and what their paths mean.
        fields: Where each further field comes from: a pattern, an extension, a column or a half.
            None leaves out a field that would be stored unasked.
        kinds: The kind of each field whose default is not the one meant.
        defaults: For a field, the value that examples get whose file or cell is missing or empty.
        mask_ids: For a mask, the values that it may hold, or a table or a dict that maps its
            colours or values to ids.
        mask_orientation: `upright` if masks were drawn on a photo as EXIF turns it, or `stored`.
        splits: A table of files and their splits, or a list of files for each split's name.
        text_encoding: The encoding of tables, captions and archives' names that are not Unicode.
        pixel_range: The values that become 0 and 255, in images of more than 8 bits.
        holdout: The fraction of `train` to move to `validation`.
        limit: Keep an unbiased sample of this many examples per split.
        min_size: Leave out images whose short side is smaller.
        exclude: Keys to leave out, or a file of them, such as `inspect --findings` writes.
        on_error: `stop` names every bad file and commits nothing; `skip` leaves them out.
        shards: Shards per split.
        workers: Local processes. The default is the cores that this process may use.
        overwrite: Replace a finished dataset.
        dry_run: Only say how the source would be read. The `Info` has no fingerprint.
        beam_options: Flags such as `["--runner=DaskRunner"]`, a dict, or a `PipelineOptions`.

    Raises:
        DatasetError: The source is bad, or `dest` is taken.
        ValueError: An argument is invalid.
        OSError: A file could not be read or written.
    """
    options = Options.among(locals())
    if dry_run:
        text, info = preview(source, dest, options)
        say(text)
        return info
    with beam_process(beam_options) as in_beam:
        outcome = launch(source, dest, options, workers, beam_options, in_beam)
    if outcome.manifest is None:
        say("The job was built and not run, so no dataset was written.")
        return _planned(outcome.work)
    return outcome.manifest.info()


def _planned(work: Plan | Remote) -> Info:
    """What the dataset would hold, with no fingerprint."""
    if isinstance(work, Remote):  # only the workers could have counted
        return expected_info(work.reading.schema, {})
    splits = Counter[str]()
    for task in work.outline.tasks:
        splits[task.split] += task.count
    info = expected_info(work.outline.gate.schema, splits)
    return replace(info, shape=info.shape and (None, None, work.outline.gate.rendering.channels))
