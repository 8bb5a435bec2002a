"""Positions, names, paths, secrets and permissions don't travel further than they did."""

import os
import stat

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import gandata
from gandata import DatasetError
from gandata._images.render import without_metadata
from tests.support import awkward
from tests.support.helpers import (
    cli,
    contents,
    convert,
    decoded,
    encoded,
    noise,
    photo,
    upload,
    write,
)

SECRET = b"A private name"


def exif():
    tags = Image.Exif()
    tags[0x013B], tags[0x8825] = SECRET.decode(), {1: "N", 2: (48.0, 51.0, 29.0)}
    return tags


def segment(marker, body):
    return bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}, {"keep_rgb": True}]
)
def test_a_jpeg_loses_every_segment_that_its_pixels_do_not_need(options):
    plain = encoded(pixels := noise(300, 300, 3), "JPEG", quality=95, **options)
    full = encoded(pixels, "JPEG", quality=95, exif=exif(), comment=SECRET, xmp=SECRET, **options)
    last_scan = full.rindex(b"\xff\xda")
    full = full[:last_scan] + segment(0xED, SECRET) + full[last_scan:-2] + segment(0xFE, SECRET)
    assert without_metadata(full + b"\xff\xd9" + encoded(pixels[:8], "JPEG", exif=exif())) == plain


def test_neither_the_shards_nor_an_export_hold_a_files_metadata(tmp_path, out):
    (text := PngImagePlugin.PngInfo()).add_text("Author", SECRET.decode())
    files = {"a.jpg": encoded(photo(16, 16), "JPEG", exif=exif())}
    files["b.png"] = encoded(photo(16, 16), exif=exif(), pnginfo=text) + SECRET
    convert(write(tmp_path / "in", files), out)
    cli("export", out, tmp_path / "files")
    assert SECRET not in b"".join([*contents(out).values(), *contents(tmp_path / "files").values()])
    for example in gandata.Reader(out):
        np.testing.assert_array_equal(example["image"], decoded(files[example["key"]]))


def test_the_report_holds_no_absolute_path(pets, tmp_path, out):
    convert([*sorted(pets.rglob("*.png")), pets / "gone.png"], out, on_error="skip")
    cli("inspect", out, "--report", page := tmp_path / "r.html", "--findings", tmp_path / "f.csv")
    assert tmp_path.name not in page.read_text() and ".../cat/0.png" in page.read_text()


def test_errors_echo_no_secret(pets, out):
    beam = "--s3_secret_access_key=hush", "--s3_access_key_id", "hush", "--num_workers=two"
    error = cli("convert", pets, out, "--", *beam, status=2).stderr
    assert "num_workers" in error and "hush" not in error
    assert str(DatasetError("No https://me:SECRET@host/a.")) == "No https://...@host/a."


def shared_bits(folder):
    """The permissions that the group and the others have on any file."""
    files = [folder] if folder.is_file() else [path for path in folder.rglob("*") if path.is_file()]
    return {stat.S_IMODE(file.stat().st_mode) & 0o077 for file in files}


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize(
    ("closed", "mode", "bits"),
    [
        ("home", 0o755, 0o044),
        ("home", 0o700, 0),
        ("home/in", 0o750, 0o040),
        ("home/in/0.png", 0o600, 0),
    ],
)
def test_a_dataset_is_no_more_readable_than_its_source(tmp_path, out, closed, mode, bits):
    source = write(tmp_path / "home/in", {f"{n}.png": encoded(noise(4, 4, 3)) for n in range(4)})
    convert(source, out, shards=2)
    (tmp_path / closed).chmod(mode)
    (source / "3.png").unlink()
    convert(source, out, shards=2, overwrite=True)  # which keeps a shard
    assert shared_bits(out) == {bits}


@pytest.mark.usefixtures("usual_umask")
def test_whatever_is_made_from_a_private_dataset_is_private(tmp_path, out):
    write(tmp_path, {"a.zip": awkward.zipped({"a.png": encoded(noise(4, 4, 3))})})
    (tmp_path / "a.zip").chmod(0o600)
    convert(tmp_path / "a.zip", out)
    cli("export", out, tmp_path / "files"), cli("export", out, tmp_path / "b.zip")
    convert(gandata.Reader(out), tmp_path / "read")
    convert([tmp_path / "files/train/a.png"], tmp_path / "listed")
    gandata.derive(out, tmp_path / "derived", lambda batch: {"one": [1.0]})
    assert shared_bits(tmp_path) == {0}


@pytest.mark.usefixtures("usual_umask")
def test_what_comes_from_a_bucket_is_private(numbered, s3, tmp_path, out):
    upload(remote := f"{s3}/private", contents(numbered(6)))
    assert len(list(gandata.Reader(remote, cache=tmp_path / "cache"))) == 6
    convert(remote, out)
    assert shared_bits(tmp_path / "cache") == shared_bits(out) == {0}
