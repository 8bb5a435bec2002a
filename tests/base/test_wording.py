"""Options are named as their caller gives them, and warnings reach that caller, from anywhere."""

import os
import warnings

import numpy as np
import pytest

import gandata
from gandata import DatasetError, DataWarning
from gandata._base import wording
from gandata._base.console import warn
from gandata._base.pool import process_pool
from gandata._base.wording import Advice, advised, flag
from tests.support.awkward import tar, tarred
from tests.support.helpers import (
    cli,
    contents,
    convert,
    encoded,
    named,
    pictures,
    python,
    write,
)

DEEP = {"deep.png": encoded(np.full((8, 8), 40_000, np.uint16))}
CLUSTER = ["--runner=FnApiRunner", "--direct_running_mode=multi_processing"]


@pytest.mark.parametrize(
    ("option", "command", "argument"),
    [
        (("min_size",), "--min-size", "min_size="),
        (("overwrite", True), "--overwrite", "overwrite=True"),
        (("images", "{label}/*"), "--images '{label}/*'", "images='{label}/*'"),
        (("defaults", {"a": ""}), "--default a=", "defaults={'a': ''}"),
        (("fields", {"a": "it's b"}), "--field a='it'\"'\"'s b'", """fields={'a': "it's b"}"""),
    ],
)
def test_an_option_has_two_wordings(option, command, argument):
    message = "Add " + flag(*option) + "."
    assert (wording.for_files(message), f"{message}") == (f"Add {command}.", f"Add {argument}.")


def test_advice_for_several_fields_is_one_argument():
    advice = [Advice("defaults", "", "a"), Advice("defaults", "ID", "b"), Advice("kinds", "x", "c")]
    assert advised(advice) == "defaults={'a': '', 'b': 'ID'}, kinds={'c': 'x'}"


def test_a_name_that_looks_like_a_flag_is_left_alone(tmp_path, out):
    source = write(tmp_path / "in", named("a.png") | {"b --size 4 .png": b"?"})
    with pytest.raises(DatasetError, match=r"(?s)b --size 4 \.png.*on_error='skip'"):
        convert(source, out)


def test_a_stored_reason_is_worded_for_whoever_resumes(tmp_path, out):
    source = write(tmp_path / "in", named("a.png", "b.png") | {"a.txt": "a", "b.txt": b"\xff"})
    said = cli("convert", source, out, "--field", "text=.txt", "--workers", 1, status=1).stderr
    assert "with --text-encoding" in said and "--on-error skip" in said
    with pytest.raises(DatasetError, match="with text_encoding="):
        convert(source, out, fields={"text": ".txt"})
    convert(source, out, fields={"text": ".txt"}, on_error="skip")
    assert "with --text-encoding" in (out / "skipped.jsonl").read_text()


def test_a_warning_points_at_the_callers_line_and_the_command_prints_it(tmp_path, out):
    source = write(tmp_path / "in", named("a.png"))
    with pytest.warns(DataWarning, match="holdout=1e-09 moves none") as caught:
        gandata.convert(source, out, workers=1, holdout=1e-9)
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error", category=DataWarning):
        said = cli("convert", source, tmp_path / "again", "--workers", 1, "--holdout", 1e-9).stderr
    assert "--holdout 1e-09 moves none" in said and "Warning" not in said


STRICT = """
import sys, warnings, gandata
warnings.simplefilter("error", gandata.DataWarning)
try:
    gandata.convert(sys.argv[1], sys.argv[2], workers=2, holdout=1e-9, beam_options=sys.argv[3:])
except gandata.DataWarning as warning:
    print(warning)
"""


def test_a_workers_warning_can_be_an_error_and_costs_no_work(tmp_path, out):
    source = write(tmp_path / "in", {"0.tar": tarred(DEEP), "1.tar": tarred(named("a.png"))})
    result = python("-c", STRICT, source, out, *CLUSTER)
    assert "holdout=1e-09 moves" in result.stdout and "moves" not in result.stderr
    assert gandata.info(out).splits == {"train": 2} and ".gandata-work" not in os.listdir(out)


def test_a_workers_decision_is_worded_for_the_caller(tmp_path, out):
    source = write(tmp_path / "in", DEEP | named("a.png"))
    said = python("-c", STRICT.replace("holdout=1e-9, ", ""), source, out).stderr
    assert "16 bits to 8. pixel_range= chooses" in said


def test_a_pools_warnings_are_issued_after_its_work():
    strict = warnings.catch_warnings(action="error", category=DataWarning)
    with pytest.raises(DataWarning, match=r"^odd$"), strict, process_pool(1) as pool:
        pool.submit(warn, "odd").result()
        result = pool.submit(abs, -3).result()
    assert result == 3


def test_a_warning_of_a_jobs_workers_reaches_the_caller(tmp_path, out):
    write(tmp_path / "in", {f"{n}.tar": tar(pictures(f"{n}-", 2)) for n in range(2)})
    cluster = ["--runner=BundleBasedDirectRunner"]
    with pytest.warns(DataWarning, match=r"holdout=0.001 moves none") as caught:
        gandata.convert(tmp_path / "in", out, holdout=0.001, beam_options=cluster)
    assert [w.filename for w in caught if w.category is DataWarning] == [__file__]
    assert not any(name.startswith(".gandata-work") for name in contents(out))
