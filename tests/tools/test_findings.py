"""`inspect --findings` and `convert --exclude`."""

import csv
import io
import json
import tarfile

import numpy as np
import pandas
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFont

import gandata
from benchmarks.profiles import SPACES, in_space, profile
from gandata import DatasetError
from tests.support import awkward
from tests.support.helpers import (
    SAMPLE,
    cli,
    convert,
    encoded,
    examples,
    named,
    noise,
    photo,
    picture,
    pictures,
    write,
)


def findings(dataset, table):
    """The counts, and the table's rows."""
    counts = json.loads(cli("inspect", dataset, "--findings", table, "--json").stdout)["findings"]
    with open(table, encoding="utf-8-sig", newline="") as file:
        return counts, list(csv.DictReader(file))


def dropped(rows):
    return {row["key"] for row in rows if row["drop"] == "yes"}


def keys(dataset):
    return {key for split in gandata.info(dataset).splits for key in examples(dataset, split)}


def shrunk(pixels):
    image = Image.fromarray(pixels)
    return np.asarray(image.resize((image.width // 3, image.height // 3), Image.Resampling.LANCZOS))


@pytest.fixture
def scraped():
    photos = [photo(300, 240, seed=100 * n) for n in range(8)]
    return {f"train/a/{n}.png": encoded(pixels) for n, pixels in enumerate(photos)} | {
        "train/a/small.png": encoded(shrunk(photos[0])),
        "test/a/leak.jpg": encoded(photos[1], "JPEG", quality=50),
        "train/b/torn.png": encoded(photos[2], "BMP"),
        "train/b/blank.png": encoded(np.zeros((9, 9, 3), np.uint8)),
        "test/b/fine.png": encoded(photo(300, 240, seed=5000)),
    }


@pytest.mark.parametrize("size", [None, 128])
def test_the_loop_closes(scraped, tmp_path, out, size):
    source, table = write(tmp_path / "in", scraped), tmp_path / "f.csv"
    convert(source, out, size=size)
    counts, rows = findings(out, table)
    assert counts["near duplicate"] == {"groups": 2, "images": 4}
    assert [
        counts[name]["groups"] for name in ("duplicate", "leak", "label conflict", "blank")
    ] == [1] * 4
    assert {(r["key"], r["drop"]) for r in rows if r["problem"] == "leak"} == {
        ("test/a/leak.jpg", "no"),
        ("train/a/1.png", "yes"),
    }
    assert counts["drop"] == len(dropped(rows)) == 4 and "train/b/blank.png" in dropped(rows)
    assert "train/a/small.png" in dropped(rows)
    convert(source, out, size=size, exclude=table, overwrite=True)
    assert keys(out) == scraped.keys() - dropped(rows)
    assert {
        json.loads(line)["key"] for line in (out / "skipped.jsonl").read_text().splitlines()
    } == dropped(rows)
    counts, again = findings(out, table)
    assert counts["drop"] == 0 and {row["problem"] for row in again} == {"excluded"}
    convert(source, out, size=size, exclude=table, overwrite=True)
    assert keys(out) == scraped.keys() - dropped(rows)


@pytest.mark.filterwarnings("error::gandata.DataWarning")
def test_what_was_excluded_need_not_be_in_the_next_source(tmp_path, out):
    files = {"a.png": encoded(photo(40, 40)), "a.bmp": encoded(photo(40, 40, seed=99), "BMP")}
    convert(write(tmp_path / "in", files), out, images="*", exclude=["a.bmp"])
    assert dropped(findings(out, tmp_path / "f.csv")[1]) == {"a.bmp"}
    convert(out, tmp_path / "copy", exclude=tmp_path / "f.csv")
    assert keys(tmp_path / "copy") == {"a.png"}


@pytest.mark.parametrize("kind", ["zip", "tar", "dataset", "holdout", "cluster"])
def test_exclude_on_each_source(scraped, tmp_path, out, kind):
    source, options = write(tmp_path / "in", scraped), {}
    if kind == "zip":
        source = write(tmp_path, {"in.zip": awkward.zipped(scraped)}) / "in.zip"
    elif kind in ("tar", "cluster"):
        with tarfile.open(source := tmp_path / "in.tar.gz", "w:gz") as archive:
            archive.add(tmp_path / "in", ".")
    elif kind == "dataset":
        source = convert(source, tmp_path / "first") and tmp_path / "first"
    else:
        options = {"holdout": 0.6}
    convert(source, out, **options)
    _, rows = findings(out, tmp_path / "f.csv")
    if kind == "cluster":
        import apache_beam as beam

        from gandata.beam import Read, Write

        with beam.Pipeline("FnApiRunner") as pipeline:
            pipeline | Read(source, exclude=tmp_path / "f.csv") | Write(tmp_path / "clean")
    else:
        convert(source, tmp_path / "clean", exclude=tmp_path / "f.csv", **options)
    assert len(dropped(rows)) == 4 and keys(tmp_path / "clean") == scraped.keys() - dropped(rows)
    again = findings(tmp_path / "clean", tmp_path / "again.csv")[1]
    recorded = () if kind == "cluster" else dropped(rows)  # `Write` never sees what `Read` left out
    assert {(r["problem"], r["key"]) for r in again} == {("excluded", key) for key in recorded}


@pytest.mark.parametrize("form", ["arrays", "iterable"])
def test_exclude_on_rows(tmp_path, out, form):
    images = noise(9, 8, 8, 3)
    images[7] = images[2]

    def source():
        return images if form == "arrays" else iter(images)

    convert(source(), out)
    _, rows = findings(out, tmp_path / "f.csv")
    convert(source(), tmp_path / "clean", exclude=tmp_path / "f.csv")
    assert gandata.info(tmp_path / "clean").splits == {"train": 8} and len(rows) == 2
    [row] = findings(tmp_path / "clean", tmp_path / "f.csv")[1]
    convert(source(), tmp_path / "again", exclude=tmp_path / "f.csv")
    assert row["problem"] == "excluded" and keys(tmp_path / "again") == keys(tmp_path / "clean")


def test_lists_of_keys_and_keys_that_match_nothing(pets, tmp_path, out):
    write(tmp_path, {"list.txt": "\ufeff./cat/1.png\r\n\r\ndog\\2.png\r\nemu/1.png\r\n"})
    said = cli("convert", pets, out, "--exclude", tmp_path / "list.txt").stderr
    assert "1 key that the source lacks: emu/1.png" in said
    convert(pets, tmp_path / "python", exclude=["cat/1.png", "dog/2.png"])
    assert (
        keys(out)
        == keys(tmp_path / "python")
        == (pictures("cat/", 7) | pictures("dog/", 5)).keys() - {"cat/1.png", "dog/2.png"}
    )
    write(tmp_path, {"f.csv": "key,drop\ncat/1.png,maybe\n"})
    with pytest.raises(DatasetError, match="line 2: drop is 'maybe'"):
        convert(pets, tmp_path / "never", exclude=tmp_path / "f.csv")


@pytest.mark.parametrize("saved", ["as written", "semicolons", "workbook"])
def test_keys_stay_text_and_survive_a_spreadsheet(tmp_path, out, saved):
    odd = ["=1+1", "@SUM(A1)", "-2", "+3", "007", "1e5", "MARCH1", "1/2", "'quoted", 'é,"x"']

    def source():
        return ({"key": key, "image": np.zeros((4, 4, 1), np.uint8)} for key in odd)

    good = [{"key": "good", "image": noise(4, 4, 1)}]
    convert(iter([*source(), *good]), out)
    _, rows = findings(out, table := tmp_path / "f.csv")
    assert {row["key"] for row in rows} == {"'" + key for key in odd}
    frame = pandas.read_csv(table, encoding="utf-8-sig").sort_values("key")
    frame.loc[frame.key == "'007", "drop"] = "No"
    if saved == "semicolons":
        frame.to_csv(table, sep=";", index=False, lineterminator="\r\n")
    elif saved == "workbook":
        frame.to_excel(table := tmp_path / "f.xlsx", index=False)
    convert(iter([*source(), *good]), tmp_path / "clean", exclude=table)
    assert keys(tmp_path / "clean") == ({"good"} if saved == "as written" else {"good", "007"})


def test_pairs_are_copies_only_if_all_their_pictures_are(tmp_path, out):
    files = {f"a/{n}.png": picture("same") for n in range(3)} | named("b/0.png")
    files |= dict.fromkeys(("b/1.png", "b/2.png"), picture("target"))
    source = write(tmp_path / "in", files)
    cli("convert", source, out, "--images", "a/{id}.png", "--field", "target=b/{id}.png")
    counts, rows = findings(out, tmp_path / "f.csv")
    assert counts["drop"] == 1 and len(rows) == 2 and all("0" not in row["key"] for row in rows)


def test_a_slow_fade_does_not_become_one_group(tmp_path, out):
    start, end = photo(64, 64).astype(float), photo(64, 64, seed=500)
    convert(
        np.stack([start + (end - start) * t for t in np.linspace(0, 1, 300)]).astype(np.uint8), out
    )
    counts, rows = findings(out, tmp_path / "f.csv")
    assert counts["near duplicate"]["groups"] > 15
    assert np.bincount([int(row["group"]) for row in rows]).max() < 30
    convert(out, tmp_path / "clean", exclude=tmp_path / "f.csv")
    again = findings(tmp_path / "clean", tmp_path / "f.csv")[1]
    assert {row["problem"] for row in again} == {"excluded"}


def test_small_alike_images_are_not_flagged(tmp_path, out):
    convert(SAMPLE, out)
    assert findings(out, tmp_path / "f.csv")[0]["drop"] == 0


def saved(image, kind="JPEG", factor=1, **options):
    size = image.width // factor, image.height // factor
    image.resize(size, Image.Resampling.BICUBIC).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def groups(files, tmp_path, **options):
    """The keys in each group, with the one to keep first."""
    convert(write(tmp_path / "in", files), tmp_path / "data", **options)
    found = {}
    for row in findings(tmp_path / "data", tmp_path / "f.csv")[1]:
        found.setdefault(row["group"], {})[row["key"].lstrip("'")] = None
    return sorted(map(list, found.values()))


@pytest.mark.parametrize("size", [None, 64])
def test_copies_that_lost_their_profile(tmp_path, size):
    files = {}
    for n, space in enumerate(SPACES):
        wide = in_space(Image.fromarray(photo(240, 180, seed=100 * n)), space)
        files[f"{n}.png"] = saved(wide, "PNG", icc_profile=profile(space))
        files[f"{n}-web.jpg"] = saved(wide, factor=2, icc_profile=None)
    wanted = [[f"{n}.png", f"{n}-web.jpg"] for n in range(len(SPACES))]
    assert groups(files, tmp_path, size=size) == wanted


@pytest.mark.parametrize("size", [None, 256])
def test_copies_at_a_third_of_a_small_photo(tmp_path, size):
    files = {}
    for n, sides in enumerate([(200, 150), (131, 101), (89, 122), (95, 71), (110, 110)]):
        image = Image.fromarray(photo(400, 300, seed=100 * n)).resize(sides)
        image = ImageEnhance.Color(image).enhance(0.5)  # a camera's colours vary less
        files |= {
            f"{n}.png": saved(image, "PNG"),
            f"{n}-web.jpg": saved(image, "JPEG", 3, quality=50),
        }
    assert groups(files, tmp_path, size=size) == [[f"{n}.png", f"{n}-web.jpg"] for n in range(5)]


@pytest.mark.parametrize("ground", ["white", "grey photo", "photo"])
def test_a_shape_in_another_colour_is_no_copy_though_a_profile_would_give_it(tmp_path, ground):
    pixels = (photo(128, 128) * 0.4 + 120).astype(np.uint8)
    grounds = {
        "white": 255 + 0 * pixels,
        "grey photo": pixels[..., [0, 0, 0]],
        "photo": pixels,
    }
    # Display P3 turns the first colour into the second.
    files = {}
    for color in [(210, 60, 50), (228, 40, 38)]:
        image = Image.fromarray(grounds[ground])
        ImageDraw.Draw(image).ellipse((25, 25, 100, 100), color)
        files[f"{color[0]}.png"] = saved(image, "PNG")
    assert groups(files, tmp_path) == []


def test_a_shrunk_picture_with_another_digit_is_no_copy(tmp_path):
    files = {}
    for number in range(100, 110):
        image = Image.new("RGB", (512, 512), "white")
        ImageDraw.Draw(image).text((60, 160), str(number), "black", ImageFont.load_default(200))
        files |= {
            f"{number}.png": saved(image, "PNG", 4),
            f"{number}s.png": saved(image, "PNG", 12),
        }
    assert groups(files, tmp_path, size=128) == [[f"{n}.png", f"{n}s.png"] for n in range(100, 110)]


def test_tiny_pictures_are_not_excused_another_brightness_even_when_enlarged(tmp_path):
    image = Image.fromarray(photo(112, 112)[::4, ::4, [0, 0, 0]])
    files = {"a.png": saved(image, "PNG")}
    files["b.png"] = saved(in_space(image, "Generic RGB"), "PNG", icc_profile=None)
    assert groups(files, tmp_path, size=64) == []


def test_masks_must_agree_by_their_ids(tmp_path, out):
    image, masks = photo(512, 512), np.zeros((4, 512, 512), np.uint8)
    masks[:, 100:300, 100:300] = 1
    masks[0, 20:26, 20:26] = masks[1, 400:406, 20:26] = masks[3, 20:26, 20:26] = 1
    masks[2, 20:26, 20:26] = 2
    files = {f"images/{n}.png": encoded(image) for n in range(3)}
    files["images/3.png"] = encoded(np.asarray(Image.fromarray(image).reduce(2)))
    files |= {f"masks/{n}.png": encoded(m[::2, ::2] if n == 3 else m) for n, m in enumerate(masks)}
    parts = {"fields": {"parts": "masks/{id}"}, "kinds": {"parts": "mask"}}
    convert(write(tmp_path / "in", files), out, images="images/{id}", **parts)
    assert dropped(findings(out, tmp_path / "findings.csv")[1]) == {"images/3.png"}


@pytest.mark.parametrize("key", ["a\rb", "\ufeffa", "a\ufeffb", "\x1b[31mred", "a\nb", "a\\rb"])
def test_any_key_is_excluded_by_its_row_which_holds_no_control_character(tmp_path, out, key):
    rows = [{"key": k, "image": noise(8, 8, 3) * (k == "ab")} for k in (key, "ab")]
    convert(rows, out)
    findings(out, table := tmp_path / "findings.csv")
    assert table.read_text("utf-8-sig").replace("\n", "").isprintable()
    convert(rows, tmp_path / "clean", exclude=table)
    assert keys(tmp_path / "clean") == {"ab"}


def test_a_dry_run_counts_what_exclude_and_limit_leave(pets, out):
    options = {"exclude": [f"cat/{n}.png" for n in range(7)], "limit": 6}
    assert (
        convert(pets, out, dry_run=True, **options).splits == convert(pets, out, **options).splits
    )


def test_mirrored_copies_are_dropped_only_if_they_leak(tmp_path, out):
    a, b, c = (photo(300, 240, seed=100 * n) for n in range(3))
    files = {"train/x/a.png": a, "train/x/b.png": b[:, ::-1], "test/x/b.png": b}
    files |= {
        "train/x/a-small.png": shrunk(a[:, ::-1]),
        "train/x/c.png": c,
        "train/y/c.png": c[:, ::-1],
    }
    convert(write(tmp_path / "in", {name: encoded(pixels) for name, pixels in files.items()}), out)
    counts, rows = findings(out, tmp_path / "f.csv")
    assert counts["mirrored"] == {"groups": 2, "images": 4} and counts["leak"]["images"] == 2
    assert dropped(rows) == {"train/x/b.png"} and not any("c.png" in row["key"] for row in rows)
