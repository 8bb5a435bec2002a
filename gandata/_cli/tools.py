"""`gandata inspect`, `verify`, `export` and `doctor`."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import click

from gandata._base.console import counted, printable, say
from gandata._base.errors import UsageError
from gandata._cli.flags import count, value

_json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object, for scripts."
)


def _ending(*endings: str) -> Callable[..., str | None]:
    def check(_: click.Context, flag: click.Parameter, path: str | None) -> str | None:
        if path is not None and not path.lower().endswith(endings):
            problem = f"the file's name must end in {endings[0]}."
            raise click.BadParameter(problem, param_hint=flag.opts[0])
        return path

    return check


def _print(as_json: bool, facts: dict[str, Any], text: str) -> None:
    click.echo(json.dumps(facts, indent=2) if as_json else text)


@click.command()
@click.argument("dataset")
@_json_option
@value("--preview FILE.png", "Draw a labelled grid of samples.", callback=_ending(".png"))
@value(
    "--report FILE.html",
    "Read every image, and write one page: samples, balance, sizes, duplicates, leaks, blanks.",
    callback=_ending(".html", ".htm"),
)
@value(
    "--findings FILE.csv",
    "Read every image, and list the copies, leaks, label conflicts and blanks, for --exclude.",
    callback=_ending(".csv"),
)
@click.option(
    "--aspect-buckets",
    type=click.IntRange(1),
    multiple=True,
    metavar="N",
    help="Show the shapes of about NxN pixels that the images take, and what they lose.",
)
@count("--batch-size", "For --aspect-buckets: give up the shapes that have fewer images.")
def inspect(
    dataset: str,
    as_json: bool,
    preview: str | None,
    report: str | None,
    findings: str | None,
    aspect_buckets: tuple[int, ...],
    batch_size: int | None,
) -> None:
    """Show what DATASET holds, and how it was made.

    \b
    Example:
      gandata inspect data/faces --preview faces.png --report faces.html
    """
    from gandata._format.manifest import read_manifest, read_skipped
    from gandata._storage.location import Location
    from gandata._tools import describe

    folder = Location.of(dataset)
    manifest = read_manifest(folder)
    facts = describe.facts(folder, manifest)
    if batch_size and not aspect_buckets:
        raise UsageError("--batch-size needs --aspect-buckets.")
    buckets = None
    if aspect_buckets:
        from gandata._order.buckets import AspectBuckets
        from gandata._tools.buckets import bucketing

        buckets = bucketing(folder, manifest, AspectBuckets(*aspect_buckets), batch_size or 1)
        facts["aspect_buckets"] = buckets.facts
    if report or findings:
        from gandata._tools.survey import survey

        found = survey(folder, manifest)
        facts["findings"] = found.findings.counts
    _print(
        as_json,
        facts,
        describe.text(folder, manifest, facts) + (f"\n{buckets.text}" if buckets else ""),
    )
    if preview:
        from gandata._tools.preview import draw_preview

        drawn = draw_preview(folder, manifest)
        with _saving(preview) as file:
            file.write(drawn)
    if findings:
        with _saving(findings) as file:
            found.findings.write_table(file, read_skipped(folder))
    if report:
        from gandata._tools.report import write_report

        with _saving(report) as file:
            file.write(
                write_report(folder, manifest, found, findings or "findings.csv", report, buckets)
            )


@contextmanager
def _saving(path: str) -> Iterator[IO[bytes]]:
    from gandata._storage.location import Location

    with Location.of(path).absolute().create() as file:
        yield file
    say(f"Wrote {path}")


@click.command()
@click.argument("dataset")
@_json_option
def verify(dataset: str, as_json: bool) -> None:
    """Check every byte of DATASET: sizes, counts, CRCs, checksums and indexes.

    The exit status is 1 if any file is damaged or missing.

    \b
    Example:
      gandata verify gs://bucket/faces
    """
    from gandata._tools import verify as tool

    facts = tool.verify(dataset)
    _print(as_json, facts, tool.text(dataset, facts))
    if not facts["ok"]:
        raise SystemExit(1)


@click.command()
@click.argument("dataset")
@click.argument("dest")
@value("--split NAME", "Only this split. Default: all, or train for a zip.")
@count("--limit", "Only an unbiased sample of N per split.")
def export(dataset: str, dest: str, split: str | None, limit: int | None) -> None:
    """Write DATASET as image files, for FID tools, PyTorch or StyleGAN.

    DEST is a new or empty folder, which gets SPLIT/CLASS/ folders; or a name ending in .zip, which
    gets one split in StyleGAN3's layout. Pixels stay exact, and no file is overwritten.

    \b
    Examples:
      gandata export data/faces real --split train --limit 50000
      gandata export data/faces faces.zip
    """
    from gandata._tools.export import export as run

    click.echo(f"Wrote {counted(run(dataset, dest, split, limit), 'image')} to {printable(dest)}")


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@_json_option
def doctor(paths: tuple[str, ...], as_json: bool) -> None:
    """Find out why a log or model folder is huge.

    Reads graph.pbtxt, .pb and .meta files, SavedModels, event files and checkpoints, alone or in
    folders. The exit status is 1 if a dataset is embedded in one of them.

    \b
    Example:
      gandata doctor runs/cifar
    """
    from gandata._tools.doctor import diagnosis

    facts = diagnosis.examine(paths)
    _print(as_json, facts, diagnosis.text(facts))
    if facts["embedded_data"] or facts["unreadable"]:
        raise SystemExit(1)
