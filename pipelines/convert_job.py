"""The conversion as a plain Beam job, and the entry point of the Dataflow Flex Template.

Flags that are not listed here are Beam's.
"""

import argparse
from collections.abc import Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from gandata.beam import Convert


def size(text: str) -> tuple[int, int]:
    width, _, height = text.partition("x")
    return int(height or width), int(width)


def several(text: str) -> list[str]:
    return text.split(";")


def boolean(text: str) -> bool:
    """A template's parameters always have a value."""
    return bool(("false", "true").index(text))


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, allow_abbrev=False, argument_default=argparse.SUPPRESS
    )
    for name in ("source", "dest"):
        parser.add_argument(f"--{name}", required=True)
    for name in ("file_column", "label_column", "text_encoding", "exclude"):
        parser.add_argument(f"--{name}")
    for name in ("fit", "encoding", "pixel_range", "mask_orientation", "on_error"):
        parser.add_argument(f"--{name}")
    for name in ("channels", "quality", "limit", "min_size", "shards"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--label_table", dest="labels", type=several)  # --labels is Dataflow's own
    # A template's parameter can't be repeated.
    for name in ("images", "fields", "kinds", "defaults", "mask_ids", "splits"):
        parser.add_argument(f"--{name}", type=several)
    parser.add_argument("--size", type=size)
    parser.add_argument("--holdout", type=float)
    parser.add_argument("--overwrite", type=boolean)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    ours, flags = make_parser().parse_known_args(arguments)
    options = PipelineOptions(flags)
    standard = options.view_as(StandardOptions)
    standard.runner = standard.runner or "FnApiRunner"
    pipeline = beam.Pipeline(options=options)
    _ = pipeline | Convert(**vars(ours))
    result = pipeline.run()
    # A template's launcher must exit for its job to start.
    if "dataflow" not in standard.runner.lower():
        result.wait_until_finish()


if __name__ == "__main__":
    main()
