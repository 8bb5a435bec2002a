"""inspect, its preview and report, and export."""

import html.parser
import json
import os
import re
import shutil
import subprocess
import zipfile

import numpy as np
import pytest
from PIL import Image

import gandata
from gandata._cli import main
from gandata._format.manifest import read_manifest
from gandata._storage.location import Location
from gandata._tools.findings import PROBLEMS
from gandata._tools.survey import survey
from tests.support.helpers import (
    SAMPLE,
    cli,
    contents,
    convert,
    decoded,
    encoded,
    named,
    noise,
    photo,
    picture,
    pictures,
    write,
)

HOSTILE = '<img src=x onerror="document.title=1">\x1b[31m'


@pytest.fixture(scope="module")
def flawed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flawed")
    files = pictures("train/cat/", 4) | pictures(f"train/{HOSTILE}/", 2) | pictures("test/cat/", 2)
    files |= dict.fromkeys(("train/cat/twin-a.png", "train/cat/twin-b.png"), picture("twin"))
    files |= {
        "train/cat/leak.png": picture("leak"),
        "test/cat/leak.bmp": encoded(decoded(picture("leak")), "BMP"),
    }
    files |= dict.fromkeys(("train/cat/torn.png", f"train/{HOSTILE}/torn.png"), picture("torn"))
    files |= {"train/cat/blank.jpg": encoded(np.full((20, 30, 3), (200, 9, 9), np.uint8), "JPEG")}
    files |= {f"train/cat/{HOSTILE}.png": b"<html>"}
    convert(write(folder / "in", files), folder / "data", on_error="skip")
    return folder / "data"


@pytest.mark.parametrize("command", ["", *main.commands])
def test_each_help_has_an_example(command):
    assert re.search(rf"Examples?:\n +gandata {command}", cli(*command.split(), "--help").stdout)


def test_inspect(flawed):
    printed = cli("inspect", flawed).stdout
    for fact in (
        "train 12, test 3",
        "mixed sizes, 3 channels",
        "PNG and JPEG",
        "--encoding auto",
        "looks like HTML",
    ):
        assert fact in printed
    assert "\x1b" not in printed and "\\x1b[31m" in printed
    facts = json.loads(cli("inspect", flawed, "--json").stdout)
    assert facts.keys() == {
        "fields",
        *("format_version", "splits", "shape", "encoding", "label", "classes", "columns"),
        *("bytes", "recipe", "skipped", "fingerprint"),
    }
    assert facts["splits"]["test"] == {
        "count": 3,
        "shards": 1,
        "bytes": (flawed / "test.tfrecord-00000-of-00001").stat().st_size,
    }
    assert (facts["classes"], facts["shape"]) == ([HOSTILE, "cat"], [None, None, 3])
    assert facts["skipped"][0]["key"] == f"train/cat/{HOSTILE}.png"


def test_inspect_refuses_what_is_no_dataset_and_an_odd_file_name(flawed, tmp_path):
    assert "no dataset at" in cli("inspect", tmp_path, status=1).stderr
    assert ".png" in cli("inspect", flawed, "--preview", flawed / "gandata.json", status=2).stderr


@pytest.mark.parametrize("side", [28, 1024])
def test_the_preview_has_large_tiles_and_captions_at_any_size(tmp_path, out, side):
    colors = np.array([[255, 0, 0], [0, 0, 255]], np.uint8)
    convert((np.broadcast_to(colors[:, None, None], (2, side, side, 3)), ["red", "blue"]), out)
    cli("inspect", out, "--preview", tmp_path / "grid.png")
    page = np.asarray(Image.open(tmp_path / "grid.png"))
    for color in colors:
        rows, columns = np.nonzero((page == color).all(2))
        assert 100**2 <= len(rows) <= 256**2
        assert page[rows.max() + 1 :, columns.min() : columns.max()].min() < 100


def test_the_survey_finds_each_flaw(flawed):
    found = survey(Location.of(flawed), read_manifest(Location.of(flawed)))

    def keys(places):
        return sorted(gandata.Reader(flawed, split)[position]["key"] for split, position in places)

    leak, torn = (
        ["test/cat/leak.bmp", "train/cat/leak.png"],
        [f"train/{HOSTILE}/torn.png", "train/cat/torn.png"],
    )
    groups = {name: sorted(map(keys, found.findings.first(name, 9))) for name in PROBLEMS}
    assert groups == {
        "duplicate": [leak, torn, ["train/cat/twin-a.png", "train/cat/twin-b.png"]],
        "near duplicate": [],
        "leak": [leak],
        "label conflict": [torn],
        "blank": [["train/cat/blank.jpg"]],
        "mirrored": [],
    }
    assert (found.class_counts, found.sizes) == (
        {"train": {0: 3, 1: 9}, "test": {1: 3}},
        {(8, 8): 14, (30, 20): 1},
    )
    pixels = np.concatenate([example["image"].reshape(-1, 3) for example in gandata.Reader(flawed)])
    np.testing.assert_allclose(found.moments["train"], [pixels.mean(0), pixels.std(0)])


def test_the_survey_is_the_same_on_all_cores(out, monkeypatch):
    images = noise(1500, 32, 32, 3)
    images[700] = images[3]
    convert(images, out)
    pooled = survey(Location.of(out), read_manifest(Location.of(out)))
    monkeypatch.setattr("gandata._tools.scan.usable_cores", lambda: 1)
    alone = survey(Location.of(out), read_manifest(Location.of(out)))
    assert pooled.moments == alone.moments and pooled.samples == alone.samples
    assert pooled.findings.first("duplicate", 9) == alone.findings.first("duplicate", 9)
    assert pooled.findings.counts["duplicate"] == {"groups": 1, "images": 2}


class Page(html.parser.HTMLParser):
    """A report as Chromium has built and drawn it."""

    def __init__(self, dataset, folder):
        super().__init__()
        browser = shutil.which("chromium") or shutil.which("chromium-browser")
        if not browser and not os.environ.get("CI"):
            pytest.skip("Chromium is not on PATH")
        cli("inspect", dataset, "--report", report := folder / "report.html")
        flags = [
            *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
            *("--disable-background-networking", "--disable-component-update"),
            *("--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder / 'profile'}"),
            *("--window-size=1200,2400", f"--screenshot={folder / 'shot.png'}", "--dump-dom"),
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
        ]
        done = subprocess.run(
            [browser, *flags, report.as_uri()],
            capture_output=True,
            text=True,
            check=True,
            timeout=300,
        )
        self.size, self.text, self.tags = report.stat().st_size, "", []
        self.feed(done.stdout)
        self.shot = np.asarray(Image.open(folder / "shot.png").convert("RGB"), int)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_in_a_browser(flawed, tmp_path):
    page = Page(flawed, tmp_path)
    for words in (
        "1image leaked across splits",
        "3exact duplicates",
        "test/cat/leak.bmp",
        "blank.jpg",
        "looks like HTML",
    ):
        assert words in page.text
    assert '<img src=x onerror="document.title=1">\\x1b[31m' in page.text
    assert "gandata convert data data-clean --exclude findings.csv" in page.text
    assert str(flawed.parent) not in page.text
    assert all(tag not in ("script", "link") and "onerror" not in found for tag, found in page.tags)
    assert all(found["src"].startswith("data:image/") for tag, found in page.tags if tag == "img")
    assert (np.abs(page.shot - (200, 9, 9)).max(2) < 6).sum() > 96 * 60  # the blank image, drawn


def test_the_report_stays_readable_with_a_thousand_classes(tmp_path, out):
    convert((noise(1000, 8, 8, 3), range(1000)), out)
    page = Page(out, tmp_path)
    assert page.size < 3e6 and sum(found.get("class") == "name" for _, found in page.tags) == 1000
    assert (page.shot[-200:] == 255).all()  # the whole page fits the window


@pytest.mark.parametrize("labels", [None, np.arange(6).reshape(3, 2) / 4])
def test_the_report_without_classes(tmp_path, out, labels):
    convert((noise(3, 8, 8, 4), labels), out)
    cli("inspect", out, "--report", tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text()
    assert text.count("<figure>") == 3 and "<h2>Classes" not in text and "alpha" in text


def pixels_and_labels(path):
    info = gandata.info(path)
    found = {
        s: sorted((e["image"].tobytes(), repr(e.get("label"))) for e in gandata.Reader(path, s))
        for s in info.splits
    }
    return info.shape, read_manifest(Location.of(path)).schema.get("label"), found


AWKWARD_CLASSES = [
    "T-shirt/top",
    "T-shirt_top",
    "..",
    "/etc",
    "CON",
    "cat",
    "Cat",
    ".git",
    "train",
    "unlabelled",
    "x" * 400,
]
SOURCES = {
    "awkward classes": {
        "train": (noise(11, 4, 4, 1), AWKWARD_CLASSES),
        "odd-one": noise(2, 4, 4, 1, seed=1),
    },
    "one class": (noise(2, 4, 4, 3), ["only"] * 2),
    "vectors": (noise(3, 4, 4, 4), np.arange(6).reshape(3, 2) / 7),
    "whole-number vectors": (noise(2, 4, 4, 3), np.array([[2, 3], [4, 5]])),
    "unlabelled": {"faces": noise(3, 4, 4, 1)},
}


@pytest.mark.parametrize("kind", SOURCES)
def test_an_export_converts_back_to_the_same(tmp_path, out, kind):
    convert(SOURCES[kind], out, kinds={"label": "class"} if "classes" in kind else {})
    cli("export", out, tmp_path / "deep/files")
    assert {path.name for path in tmp_path.iterdir()} == {"deep", "out"} and len(
        os.listdir(tmp_path / "deep")
    ) == 1
    names = [name.casefold() for name in contents(tmp_path / "deep/files")]
    assert len(set(names)) == len(names) == sum(gandata.info(out).splits.values()) + 1
    convert(tmp_path / "deep/files", tmp_path / "back")
    assert pixels_and_labels(tmp_path / "back") == pixels_and_labels(out)


def test_files_keep_their_bytes_and_equal_names_do_not_collide(tmp_path, out):
    files = named("a/x/1.png", "a/y/1.png", "a/1-2.png", "b/1.png") | {
        "b/2.jpg": encoded(photo(9, 9), "JPEG")
    }
    convert(write(tmp_path / "in", files), out)
    cli("export", out, tmp_path / "files")
    exported = contents(tmp_path / "files/train")
    assert sorted(exported.values()) == sorted(files.values()) and "b/2.jpg" in exported


def test_a_zip_has_stylegans_layout(tmp_path, out):
    convert(SAMPLE, out)
    assert "a folder or a .zip" in cli("export", out, tmp_path / "set.tar.gz", status=2).stderr
    assert "no split ''" in cli("export", out, tmp_path / "set.zip", "--split", "", status=2).stderr
    warnings = cli("export", out, tmp_path / "set.zip").stderr
    assert "A zip holds one split" in warnings and "a power of two. These are not" in warnings
    with zipfile.ZipFile(tmp_path / "set.zip") as archive:
        assert archive.namelist()[999:1001] == ["00000/img00000999.png", "00001/img00001000.png"]
        assert {entry.compress_type for entry in archive.infolist()} == {zipfile.ZIP_STORED}
        name, label = json.loads(archive.read("dataset.json"))["labels"][7]
        np.testing.assert_equal(
            (decoded(archive.read(name)), label),
            [gandata.Reader(out)[7][k] for k in ("image", "label")],
        )
    convert(tmp_path / "set.zip", tmp_path / "back")
    shape, label, found = pixels_and_labels(out)
    assert pixels_and_labels(tmp_path / "back") == (shape, label, {"train": found["train"]})


def test_export_takes_a_split_and_a_limit_and_overwrites_nothing(flawed, tmp_path):
    assert (
        "2 images" in cli("export", flawed, tmp_path / "a", "--split", "test", "--limit", 2).stdout
    )
    write(tmp_path, {"b.zip": b"mine"})
    before = contents(tmp_path)
    for dest in ("a", "b.zip"):
        assert "exists already" in cli("export", flawed, tmp_path / dest, status=1).stderr
    assert (
        "'train', 'test'" in cli("export", flawed, tmp_path / "c", "--split", "x", status=2).stderr
    )
    assert contents(tmp_path) == before
