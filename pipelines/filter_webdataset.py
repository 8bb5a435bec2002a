"""Convert the examples of a WebDataset that have a fitting caption and are large enough.

    python pipelines/filter_webdataset.py --source=shards --dest=data/dogs --caption='dogs?'

Flags that are not listed here are Beam's.
"""

import argparse
import io
import re
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from PIL import Image

from gandata.beam import Read, Write


def is_wanted(example: dict[str, Any], caption: str, least: int) -> bool:
    if not re.search(caption, example["caption"], re.IGNORECASE):
        return False
    try:
        return min(Image.open(io.BytesIO(example["image"])).size) >= least  # reads only the header
    except OSError:
        return True  # Write lists it in skipped.jsonl, with the reason


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--source", required=True, help="A folder of tars, with .txt captions.")
    parser.add_argument("--dest", required=True)
    parser.add_argument("--caption", default=".", help="A regular expression to search for.")
    parser.add_argument("--size", type=int, default=256, help="Smaller images are left out.")
    ours, flags = parser.parse_known_args(arguments)
    options = PipelineOptions(flags)
    standard = options.view_as(StandardOptions)
    standard.runner = standard.runner or "FnApiRunner"
    with beam.Pipeline(options=options) as pipeline:
        _ = (
            pipeline
            | Read(ours.source, fields={"caption": ".txt"}, on_error="skip")
            | beam.Filter(is_wanted, ours.caption, ours.size)
            | Write(ours.dest, size=ours.size, encoding="jpeg", on_error="skip")
        )


if __name__ == "__main__":
    main()
