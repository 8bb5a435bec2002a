"""`gandata convert`."""

import re
import time
from typing import TYPE_CHECKING, Any

import click

from gandata._base.console import (
    columns,
    counted,
    keeping_decisions,
    printable,
    printable_lines,
    some,
)
from gandata._beam.process import beam_process
from gandata._cli.flags import choice, count, repeatable, value

if TYPE_CHECKING:
    from gandata._convert.launch import Outcome
    from gandata._format.manifest import Manifest


class _WithBeamOptions(click.Command):
    """Everything after `--` is Beam's, and nothing before it is."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta["beam_options"] = args[cut + 1 :]
        return super().parse_args(ctx, args[:cut])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["SOURCE", "DEST", "[OPTIONS]", "[-- BEAM_OPTIONS]"]


def _size(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"0*([1-9]\d*)(?:[xX]0*([1-9]\d*))?", text)):
        raise click.BadParameter(f"{text!r} is not a size. Give N or WxH, such as 256 or 640x480.")
    return int(match[2] or match[1]), int(match[1])


@click.command(cls=_WithBeamOptions)
@click.argument("source")
@click.argument("dest")
@value("--size N|WxH", "Output size. Without it images keep theirs.", callback=_size)
@choice(
    "--fit",
    ["crop", "pad", "stretch", "shrink", "stylegan", "adm"],
    "crop (default) keeps the centre. pad shrinks to fit, and adds black. stretch changes the "
    "aspect ratio. shrink limits the short side to N. stylegan and adm follow those projects.",
)
@choice("--channels", [1, 3, 4], "By default, arrays keep theirs and files become RGB.")
@choice(
    "--encoding",
    ["auto", "raw", "png", "jpeg"],
    "auto (default) is lossless. It stores raw pixels for arrays and for sizes up to 128x128, "
    "keeps a file's own bytes if they need no change, and stores the rest as PNG. jpeg keeps such "
    "JPEGs too, unless a --quality below 95 makes them smaller.",
)
@count("--quality", "The quality for --encoding jpeg. The default is 95.", most=100)
@repeatable("--labels FILE", "A label table: CSV, TSV, JSON Lines, xlsx or dataset.json.")
@value("--file-column NAME", "The table's column of file names, by name or number.")
@value(
    "--label-column NAME",
    "The table's column of labels. Repeat it for a vector label. For CIFAR-100: fine or coarse.",
    multiple=True,
)
@repeatable("--images PATTERN", "Which files are the examples, such as '{split}/{label}/*.jpg'.")
@repeatable(
    "--field NAME=WHERE",
    "Store another field. WHERE is a pattern, an ending such as .txt or .json:KEY, a column, left "
    "or right. With nothing after the =, the field is not stored.",
)
@repeatable(
    "--kind NAME=KIND",
    "A field's kind: image, mask, text, texts, class, number, array, ragged, sequence or tags.",
)
@repeatable("--default NAME=VALUE", "The value of a field whose file or cell is missing or empty.")
@repeatable(
    "--mask-ids NAME=IDS",
    "The values that a mask may hold, such as 0,255, or a table that maps its colours to ids.",
)
@choice(
    "--mask-orientation",
    ["upright", "stored"],
    "Whether masks were drawn on a photo as EXIF turns it, or on its stored pixels.",
)
@repeatable("--splits [NAME=]FILE", "A table of files and splits, or a list of one split's files.")
@value("--text-encoding NAME", "The encoding of texts that are not Unicode, such as cp932.")
@value(
    "--pixel-range LOW:HIGH",
    "The values that become 0 and 255, in 16-bit, 32-bit and float images.",
)
@value("--holdout F", "Move about this fraction of train to validation.", type=float)
@count("--limit", "Keep an unbiased sample of N per split.")
@count("--min-size", "Leave out images whose short side is smaller.")
@value("--exclude FILE", "Leave out the keys in a list, or what a findings file marks to drop.")
@choice(
    "--on-error",
    ["stop", "skip"],
    "stop (default) names every bad file and commits nothing. skip lists them in skipped.jsonl.",
)
@count("--shards", "The number of shards per split. By default, each has up to 128 MB.")
@count("--workers", "The number of local processes. The default is one per usable core.")
@click.option("--overwrite", is_flag=True, help="Replace a finished dataset.")
@click.option("--dry-run", is_flag=True, help="Say how SOURCE would be read, and write nothing.")
def convert(source: str, dest: str, workers: int | None, dry_run: bool, **flags: Any) -> None:
    """Turn SOURCE into a dataset in the folder DEST.

    SOURCE is detected by its content: a folder, zip or tar of images (flat, CLASS/ or
    SPLIT/CLASS/), CIFAR, MNIST-style idx files, NumPy files, Parquet, SVHN, LSUN, TFRecords or
    another gandata dataset. The names mnist, fashion-mnist, cifar10 and cifar100 are downloaded.
    Both paths may be on gs:// or s3://. If a run stops, the same command finishes it.

    \b
    Examples:
      gandata convert cifar10 data/cifar10
      gandata convert faces.zip data/faces --size 256 --holdout 0.05
      gandata convert pairs data/pairs --images 'A/{id}' --field target='B/{id}'
      gandata convert gs://in gs://out -- --runner=DataflowRunner \\
          --project=P --region=R --temp_location=gs://out-tmp/t
    """
    flags |= {f"{name}s": flags.pop(name) for name in ("field", "kind", "default")}
    # A flag that was not given leaves the default to Options.
    options = {name: given for name, given in flags.items() if given is not None}
    if dry_run:
        from gandata._convert.plan.dry_run import preview
        from gandata._sources.options import Options

        click.echo(printable_lines(preview(source, dest, Options(**options))[0]))
        return
    started, beam_options = time.monotonic(), click.get_current_context().meta["beam_options"]
    # The process starts first, so that Beam's import overlaps ours.
    with beam_process(beam_options) as in_beam, keeping_decisions() as decisions:
        from gandata._convert.launch import launch
        from gandata._sources.options import Options

        outcome = launch(source, dest, Options(**options), workers, beam_options, in_beam)
    if outcome.manifest is None:
        click.echo("The job was built and not run, so no dataset was written.")
        return
    took = f"{time.monotonic() - started:.1f} s"
    shown = printable(dest)
    if outcome.mended is None:
        click.echo(f"Wrote {shown} in {took}.")
    elif outcome.mended:
        click.echo(f"Mended {shown} in {took}. Wrote {some(outcome.mended)} again.")
    else:
        click.echo(f"{shown} is up to date.")
    click.echo(columns(_summary(outcome, outcome.manifest) + [("decided", d) for d in decisions]))
    click.echo(f"Load it with:\n{_load_lines(dest, outcome.manifest)}")


def _summary(outcome: "Outcome", manifest: "Manifest") -> list[tuple[str, str]]:
    from gandata._tools.describe import overview

    rows, census = overview(manifest), getattr(outcome.work, "census", None)
    has_default = any("label" in shard.defaults for shard in manifest.shards)
    if unlabelled := census and not has_default and census.unlabelled:
        rows.append(("unlabelled", f"{counted(unlabelled, 'image')} in the source, given label -1"))
    if manifest.skipped:
        rows.append(("skipped", f"{manifest.skipped:,}, listed in skipped.jsonl"))
    if census and census.unused:
        rows.append(("passed over", census.other_files))
    return rows


def _load_lines(dest: str, manifest: "Manifest") -> str:
    from gandata._sources.intake import intake

    counts = manifest.info().splits
    split = next(name for name, count in counts.items() if count)
    size = ", size=256" if manifest.image and None in manifest.image.shape else ""
    arguments = f"{dest!r}, {split!r}, batch_size=64{size}"
    numeric = [name for name, field in manifest.schema.items() if not intake(field).holds_text]
    for_jax = f", fields={numeric}" if 0 < len(numeric) < len(manifest.schema) else ""
    return (
        f"  gandata.DataLoader({arguments})  # for PyTorch\n"
        f"  gandata.Loader({arguments}{for_jax})  # for JAX\n"
        f"  gandata.load({arguments})  # for tf.data"
    )
