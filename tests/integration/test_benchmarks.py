"""The benchmarks still run. What they measure is not tested."""

import re

from click.testing import CliRunner

from benchmarks.__main__ import main
from tests.support.helpers import encoded, photo, write


def test_a_dry_run_prints_ratios_and_memory(tmp_path):
    write(tmp_path, {"a.jpg": encoded(photo(300, 280), "JPEG")})
    arguments = [str(tmp_path), "--only", "convert-jpeg", "--scale", "0", "--repeats", "1"]
    printed = CliRunner().invoke(main, arguments, catch_exceptions=False).stdout
    assert re.findall(r"  (\w[\w :]+?) +[\d.]+ s +[\d.]+x the time .*, peak +\d+ MB", printed) == [
        "gandata",
        "Pillow pool",
        "floor: decoding",
    ]
