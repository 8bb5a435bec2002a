"""The options of convert, and what it prints."""

import contextlib
import dataclasses
import inspect
import json
import os
import pty
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import gandata
from gandata import DatasetError, DataWarning
from gandata._format import placement
from gandata._sources.options import Options
from tests.support.helpers import (
    SAMPLE,
    class_names,
    cli,
    contents,
    convert,
    encoded,
    examples,
    identities,
    named,
    noise,
    photo,
    pictures,
    python,
    write,
)


def manifest(path):
    return json.loads((path / "gandata.json").read_text())


def test_the_summary_and_its_line_of_python(out):
    result = cli("convert", SAMPLE, out)
    for fact in ("train 1,600, test 400", "10: T-shirt/top, Trouser", "28x28, 1 channel", "1.7 MB"):
        assert fact in result.stdout
    assert result.stderr == "Found Fashion-MNIST: 2,000 images\nWriting 2,000 images\n"
    batches = eval(result.stdout.splitlines()[-1].strip())
    assert next(iter(batches))["image"].shape == (64, 28, 28, 1)


def test_any_worker_count_gives_the_same_bytes_quietly_with_no_tensorflow_or_socket(tmp_path):
    files = {f"{n % 3}/{n}.jpg": encoded(photo(90, 70, n), "JPEG") for n in range(40)}
    source = write(tmp_path / "in", files)
    convert(source, tmp_path / "one", size=200, shards=3)
    script = tmp_path / "no_main_guard.py"
    script.write_text(
        "import sys, gandata\n"
        "used = []\n"
        "sys.addaudithook(lambda e, a: e in ('socket.connect', 'socket.bind') and used.append(a))\n"
        "gandata.convert(sys.argv[1], sys.argv[2], size=200, shards=3, workers=3)\n"
        "assert not {'tensorflow', 'apache_beam'} & set(sys.modules)\n"
        "assert not used\n"
    )
    result = python(script, source, tmp_path / "three")
    assert contents(tmp_path / "one") == contents(tmp_path / "three")
    assert result.stderr.startswith("Found image files: 40 images\nWriting 40 images\n")
    assert all(line.startswith("Writing") for line in result.stderr.splitlines()[1:])


def test_a_terminal_gets_a_bar_with_rate_and_time_left(pets, out):
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command = [sys.executable, "-m", "gandata", "convert", pets, out]
    environment, output = os.environ | {"TQDM_MININTERVAL": "0"}, b""
    with subprocess.Popen(command, stderr=theirs, env=environment) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # Linux's way to say that the terminal has closed
            while part := os.read(ours, 4096):
                output += part
    os.close(ours)
    shown = output.decode()
    assert process.returncode == 0
    assert "100%|" in shown and "12/12 [" in shown and "<00:00" in shown and "images" in shown


def test_plain_progress_lines_have_rate_and_time_left(pets, out, monkeypatch):
    monkeypatch.setattr("gandata._base.console._SECONDS_BETWEEN_LINES", 0)
    last = cli("convert", pets, out, "--workers", 1).stderr.splitlines()[-1]
    assert last.startswith("Writing: 12 of 12, ") and last.endswith(" a second, 0 s left")


def test_size_is_width_by_height_on_the_command_line_only(pets, tmp_path):
    cli("convert", pets, tmp_path / "a", "--size", "6x4", "--workers", 1)
    assert gandata.info(tmp_path / "a") == convert(pets, tmp_path / "b", size=(4, 6))
    assert gandata.info(tmp_path / "a").shape == (4, 6, 3)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "mixed"),
        ({"size": 128}, "raw"),
        ({"size": 129}, "png"),
        ({"size": 4, "fit": "shrink"}, "png"),
        ({"encoding": "png"}, "png"),
        ({"encoding": "jpeg"}, "jpeg"),
        ({"encoding": "raw"}, "raw"),
    ],
)
def test_encodings(tmp_path, out, options, expected):
    source = write(tmp_path / "in", named("a.png") | {"b.jpg": encoded(noise(8, 8, 3), "JPEG")})
    convert(source, out, **options)
    assert manifest(out)["encoding"] == expected


def test_quality(tmp_path):
    pixels = photo(64, 64)[None]
    errors = []
    for quality in (30, 95):
        convert(pixels, tmp_path / str(quality), encoding="jpeg", quality=quality)
        errors.append(
            np.abs(gandata.Reader(tmp_path / str(quality))[0]["image"] - pixels.astype(int)).mean()
        )
    assert errors[1] < 3 < errors[0]


def test_raw_refuses_mixed_sizes_and_names_two(tmp_path, out):
    source = write(
        tmp_path / "in", {"a.png": encoded(noise(4, 5, 3)), "b.png": encoded(noise(4, 6, 3))}
    )
    with pytest.raises(DatasetError, match=r"(?=.*a\.png \(5x4\))(?=.*b\.png \(6x4\)).*size="):
        convert(source, out, encoding="raw", shards=4)
    assert convert(source, out).shape == (4, None, 3)


def test_holdout_stays_put_as_examples_are_added_and_limit_comes_after(tmp_path):
    images = noise(2000, 2, 2, 1)
    small = convert(images[:1000], tmp_path / "small", holdout=0.2)
    convert(images, tmp_path / "large", holdout=0.2)
    assert 160 < small.splits["validation"] < 240 and sum(small.splits.values()) == 1000
    limited = convert(images, tmp_path / "limited", holdout=0.2, limit=100)
    assert limited.splits == {"train": 100, "validation": 100}
    for split in small.splits:
        whole = examples(tmp_path / "large", split).keys()
        assert examples(tmp_path / "small", split).keys() <= whole
        assert examples(tmp_path / "limited", split).keys() <= whole


def test_a_holdout_that_moves_nothing_says_so(pets, out):
    with pytest.warns(DataWarning, match="holdout=0.001 moves none to validation"):
        assert convert(pets, out, holdout=0.001).splits == {"train": 12}


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        (noise(2, 8, 8), {"labels": [0, 1]}, r"make the source \(images, labels\)"),
        ({"images": noise(2, 8, 8), "labels": [0, 1]}, {}, "keys name splits"),
        (noise(2, 8, 8), {"size": "64x32"}, r"\(height, width\)"),
    ],
)
def test_a_likely_slip_in_python_gets_the_right_form(out, source, options, words):
    with pytest.raises(ValueError, match=words):
        convert(source, out, **options)


def test_limit_is_unbiased_on_a_class_sorted_source(out):
    convert((noise(4000, 2, 2, 1), np.arange(4000) // 1000), out, limit=400, shards=4)
    assert np.bincount([e["label"] for e in gandata.Reader(out)]).min() > 70
    assert min(shard["count"] for shard in manifest(out)["splits"]["train"]["shards"]) > 70


@pytest.mark.parametrize(
    ("count", "size", "shards"),
    [(1, 1e9, 1), (200, 6e5, 1), (50_000, 154e6, 8), (50_000, 45e6, 8), (1_281_167, 140e9, 2048)],
)
def test_shard_counts(count, size, shards):
    assert placement.shard_count(count, size) == shards


def test_min_size_lists_what_it_leaves_out_and_does_not_stop(tmp_path, out):
    source = write(tmp_path / "in", named("big.png") | {"thin.png": encoded(noise(30, 7, 3))})
    assert convert(source, out, min_size=8).splits == {"train": 1}
    row = json.loads((out / "skipped.jsonl").read_text())
    assert (row["key"], row["reason"]) == ("thin.png", "smaller than --min-size 8: 7x30")
    with pytest.raises(DatasetError, match="No image is left"):
        convert(source, out, min_size=9, overwrite=True)


def test_one_run_names_every_bad_file_and_skip_then_only_commits(pets, out):
    write(pets, {f"dog/bad{n}.jpg": b"<html>" for n in range(30)})
    error = cli("convert", pets, out, "--shards", 4, "--workers", 1, status=1).stderr
    assert "30 of 42 images could not be read" in error and "it looks like HTML" in error
    assert all(f"dog/bad{n}.jpg " in error for n in range(30))
    with pytest.raises(DatasetError, match="unfinished"):
        gandata.info(out)
    written = identities(out, "train*")
    assert convert(pets, out, shards=4, on_error="skip").splits == {"train": 12}
    assert identities(out, "train*") == written and len(written) == 4
    assert len((out / "skipped.jsonl").read_text().splitlines()) == 30
    before = identities(out)
    assert "up to date" in cli("convert", pets, out, "--shards", 4, "--on-error", "skip").stdout
    assert identities(out) == before


def test_an_io_failure_is_never_a_bad_image(pets, out):
    (pets / "cat/gone.png").symlink_to("nowhere.png")
    error = cli("convert", pets, out, "--on-error", "skip", "--workers", 2, status=1).stderr
    assert "cat/gone.png: No such file" in error and not (out / "gandata.json").exists()


def test_a_permission_failure_is_never_a_bad_image(pets, out, monkeypatch):
    def refuse(path, *arguments, opener, **options):  # root ignores a file's mode bits
        if str(path).endswith("cat/3.png"):
            raise PermissionError(13, "Permission denied", path)
        return opener(path, *arguments, **options)

    monkeypatch.setattr("builtins.open", partial(refuse, opener=open))
    monkeypatch.setattr(os, "open", partial(refuse, opener=os.open))
    with pytest.raises(PermissionError):
        convert(pets, out, on_error="skip")


@pytest.mark.parametrize(
    ("files", "source", "words"),
    [
        ({}, "nothing", "does not exist"),
        ({"folder/": b""}, "folder", "is empty"),
        ({"file": b""}, "file", "is empty"),
        ({"notes.txt": b"hello"}, "notes.txt", "is not an image, an archive or a dataset"),
        ({"a.zip": b"<html>Not found"}, "a.zip", "it looks like HTML"),
        ({"a.rar": b"Rar!\x1a\x07"}, "a.rar", "Unpack it first"),
        ({"in/a.zip": b"PK"}, "in", "cut off, damaged or not an archive"),
        ({"in/a.7z": b"7z"}, "in", "unpack the others"),
    ],
)
def test_a_bad_source_gets_one_line_and_leaves_nothing(tmp_path, files, source, words):
    write(tmp_path, files)
    [line] = cli("convert", tmp_path / source, tmp_path / "new/out", status=1).stderr.splitlines()
    assert words in line and str(tmp_path / source) in line
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        "--size 0",
        "--size 3x",
        "--fit pad",
        "--fit adm --size 4x5",
        "--channels 2",
        "--channels 4 --encoding jpeg",
        "--quality 101",
        "--holdout 1",
        "--holdout nan",
        "--shards 100000",
        "--label-column x",
        "--runner=DaskRunner",
        "-- --runner=NoSuchRunner",
        "-- --num_workers=many",
    ],
)
def test_bad_usage_exits_with_2(pets, out, arguments):
    assert "Error: " in cli("convert", pets, out, *arguments.split(), status=2).stderr
    assert not out.exists()


@pytest.mark.parametrize(
    "options",
    [
        {"size": 1.5},
        {"size": (1, 2, 3)},
        {"fit": "x"},
        {"workers": 0},
        {"limit": True},
        {"beam_options": "--x"},
    ],
)
def test_bad_arguments_raise_value_error(pets, out, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        convert(pets, out, **options)


def test_a_value_error_from_a_bug_is_not_bad_usage(pets, out, monkeypatch):
    monkeypatch.setattr(np, "argsort", lambda *_, **__: int("a bug"))
    with pytest.raises(ValueError, match="a bug"):
        cli("convert", pets, out)


@pytest.mark.parametrize("entry", [gandata.convert, gandata.beam.Convert])
def test_every_option_is_in_each_signature_and_is_checked(entry, pets, out):
    for option in dataclasses.fields(Options):
        assert (
            option.name
            in inspect.signature(
                entry.__init__ if entry is gandata.beam.Convert else entry
            ).parameters
        )
        if option.name not in ("overwrite", "file_column"):  # these take any value
            with pytest.raises((ValueError, TypeError)):
                entry(pets, out, **{option.name: -1.5})


def test_other_peoples_files_survive(pets, out):
    theirs = {"notes.txt": b"1", "index/mine.idx": b"2", "train.tfrecord-00000-of-00009": b"3"}
    write(out, theirs)
    assert "is not empty (index, notes.txt" in cli("convert", pets, out, "--shards", 2).stderr
    convert(pets, out, shards=3, overwrite=True)
    assert theirs.items() <= contents(out).items()
    assert len(list(out.glob("train*"))) == 4
    before = contents(out)
    with pytest.raises(DatasetError, match="train.tfrecord-00000-of-00009"):
        convert(pets, out, shards=9, overwrite=True)
    assert contents(out) == before


@pytest.mark.parametrize("name", ["dataset_info.json", "skipped.jsonl", "gandata.json"])
def test_a_foreign_file_under_one_of_our_names_is_refused(pets, out, name):
    write(out, {name: b"{}"})
    with pytest.raises(DatasetError, match=name):
        convert(pets, out, overwrite=True)
    assert contents(out) == {name: b"{}"}


def test_a_file_that_appears_between_two_runs_is_not_taken_for_ours(pets, out):
    write(pets, {"cat/bad.png": b"?"})
    with pytest.raises(DatasetError, match="bad.png"):
        convert(pets, out)
    write(out, {"skipped.jsonl": b"mine"})
    (pets / "cat/bad.png").unlink()
    with pytest.raises(DatasetError, match="skipped.jsonl"):
        convert(pets, out)
    assert (out / "skipped.jsonl").read_bytes() == b"mine"


def test_dest_is_not_the_source_nor_a_file(pets, tmp_path):
    (tmp_path / "link").symlink_to(pets)
    assert "SOURCE and DEST are both" in cli("convert", pets, tmp_path / "link", status=2).stderr
    assert "is a file" in cli("convert", pets, pets / "cat/0.png", status=1).stderr


def test_a_finished_dataset_is_left_alone(pets, out):
    convert(pets, out)
    before = identities(out)
    assert "is up to date" in cli("convert", pets, out).stdout
    error = cli("convert", pets, out, "--size", 4, status=1).stderr
    assert "made with size null, not 4x4" in error and "--overwrite" in error
    write(pets, pictures("cow/", 1))
    assert "have changed" in cli("convert", pets, out, status=1).stderr
    assert identities(out) == before and not (out / ".gandata-work").exists()
    convert(pets, out, overwrite=True)
    assert class_names(out)["train"]["cow/0.png"] == "cow"


def test_a_failed_overwrite_keeps_the_old_dataset_whole(pets, out):
    old = convert(pets, out)
    write(pets, {"cat/bad.png": b"?"})
    with pytest.raises(DatasetError, match="bad.png"):
        convert(pets, out, size=4, overwrite=True)
    assert gandata.info(out) == old
    cli("verify", out)


def test_no_stale_shard_survives_a_change(pets, out, tmp_path):
    write(pets, {"cat/bad.png": b"?"})
    for options in ({"shards": 3, "size": 4}, {"shards": 4, "size": 4}, {"shards": 4}):
        with pytest.raises(DatasetError):
            convert(pets, out, **options)
    before = identities(out, "train*of-00004")
    (pets / "cat/bad.png").unlink()
    convert(pets, out, shards=4)
    assert len(before.items() - identities(out, "train*").items()) == 1

    before = identities(out, "train*")
    write(pets, {"dog/0.png": encoded(noise(8, 8, 3, seed=99))})
    convert(pets, out, shards=4, overwrite=True)
    assert len(before.items() - identities(out, "train*").items()) == 1
    convert(pets, tmp_path / "fresh", shards=4)
    assert contents(out) == contents(tmp_path / "fresh")


def test_a_callers_pillow_settings_neither_count_nor_change(tmp_path, out, monkeypatch):
    from PIL import Image, ImageFile

    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    source = write(tmp_path / "in", named("a.png") | {"cut.png": encoded(noise(64, 64, 3))[:5000]})
    with pytest.raises(DatasetError, match="1 of 2 images.*\n.*cut.png +truncated PNG"):
        convert(source, out)
    assert (ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS) == (True, 10)


def test_the_summarys_line_for_jax_gives_batches_that_jax_takes(tmp_path, out):
    import jax

    files = {f"{n}.png": encoded(noise(8, 8, 3)) for n in range(2)} | {"0.txt": "a", "1.txt": "b"}
    printed = cli("convert", write(tmp_path / "in", files), out).stdout.splitlines()
    [line] = [line for line in printed if line.endswith("# for JAX")]
    assert jax.device_put(next(iter(eval(line))))["image"].shape == (64, 8, 8, 3)


def test_a_table_of_mask_ids_is_not_called_unused(tmp_path, out):
    files = {f"{kind}/1.png": encoded(np.zeros((8, 8, 3), np.uint8)) for kind in "ab"}
    source = write(tmp_path / "in", files | {"ids.csv": "r,g,b\n0,0,0\n", "notes.md": "none"})
    flags = "--images", "a/{id}", "--field", "s=b/{id}", "--mask-ids", f"s={source}/ids.csv"
    assert "1 other file, such as notes.md" in cli("convert", source, out, *flags).stdout
