"""Pixels that can't be stored as they are: a few get a line in the summary, and a set stops."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageSequence

import gandata
from gandata import DatasetError
from tests.support import awkward
from tests.support.helpers import (
    cli,
    convert,
    encoded,
    examples,
    noise,
    offered,
    picture,
    pictures,
    write,
)

RAMP = np.linspace(0, 4095, 256).reshape(16, 16).astype(np.uint16)
IDS = np.roll(np.uint8([[0, 90], [200, 200]]).repeat(8, 0).repeat(8, 1), 3, (0, 1))
BANDS = noise(8, 8, 4)
GLYPH = np.dstack([np.full((8, 8, 3), 255, np.uint8), noise(8, 8)])
PAIRED = "--images", "a/{id}", "--field"


def tiff(*pages, **options):
    with tifffile.TiffWriter(buffer := io.BytesIO()) as file:
        for page in pages:
            file.write(page, **options)
    return buffer.getvalue()


def run(source, out, *flags, status=0):
    return cli("convert", source, out, "--workers", 1, "--overwrite", *flags, status=status)


def rgb(grey):
    return np.dstack([np.rint(grey)] * 3)


INFRARED = {"photometric": "rgb", "extrasamples": ["unspecified"]}
PLANES = tiff(BANDS.transpose(2, 0, 1), planarconfig="separate", compression="zlib", **INFRARED)


@pytest.mark.parametrize(
    ("data", "results"),
    [
        (encoded(RAMP), [rgb(RAMP / 4095 * 255), rgb(RAMP / 257)]),
        (tiff(BANDS, **INFRARED), [BANDS, BANDS[..., :3]]),
        (PLANES, [BANDS, BANDS[..., :3]]),
        (encoded(GLYPH), [GLYPH]),
    ],
    ids=["12 bits", "infrared", "infrared planes", "glyphs"],
)
def test_a_set_stops_before_any_work_and_each_flag_works(tmp_path, out, data, results):
    source = write(tmp_path / "in", {f"{n}.tif": data for n in range(9)})
    error = run(source, out, status=1).stderr
    assert not out.exists()
    for flags, right in zip(offered(error), results, strict=True):
        run(source, out, *flags)
        np.testing.assert_array_equal(gandata.Reader(out)[0]["image"], right)


def test_a_stack_stops_with_code_that_stores_its_pages(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"in/a.tif": tiff(*noise(5, 8, 8, 3))}))
    lines = run("in", "out", status=1).stderr.splitlines()
    names = {"Image": Image, "ImageSequence": ImageSequence, "gandata": gandata}
    exec("\n".join(line[2:] for line in lines if line[:2] == "  "), names | {"paths": ["in/a.tif"]})
    assert gandata.info("DEST").splits == {"train": 5}


def test_a_share_that_the_sample_misses_stops_the_commit(tmp_path, out):
    files = pictures("", 6) | {f"dark{n}.png": encoded(RAMP) for n in range(4)}
    with pytest.raises(DatasetError, match="In 4 of 10 examples, such as dark0.png"):
        convert(write(tmp_path / "in", files), out)
    with pytest.raises(DatasetError, match="few of its 16 bits"):
        convert([Image.fromarray(RAMP)] * 2, tmp_path / "pillow")


def test_a_few_odd_pictures_are_ordinary(tmp_path, out):
    frames = {"save_all": True, "append_images": [Image.fromarray(noise(8, 8, 3, seed=1))]}
    odd = {"dark.png": encoded(RAMP), "moving.gif": encoded(noise(8, 8, 3), "GIF", **frames)}
    odd |= {f"thumb{n}.tif": tiff(noise(8, 8, 3), noise(4, 4, 3)) for n in range(3)}
    odd |= {f"ink{n}.png": encoded(GLYPH * np.uint8([0, 0, 0, 1])) for n in range(3)}
    result = run(write(tmp_path / "in", odd), out)
    assert gandata.info(out).splits == {"train": 8}
    assert result.stdout.count("decided") == 2 and "dark.png" in result.stdout
    assert all(line.startswith(("Found", "Writing")) for line in result.stderr.splitlines())


@pytest.mark.parametrize(
    ("name", "values"), [("seg", IDS), ("depth", RAMP), ("seg", IDS // 200 * 255)]
)
def test_a_field_that_is_named_and_looks_like_a_mask_keeps_its_values(tmp_path, out, name, values):
    source = write(tmp_path / "in", {"a/0.png": picture("", 16), "b/0.png": encoded(values)})
    summary = run(source, out, *PAIRED, name + "=b/{id}", "--size", 32).stdout
    np.testing.assert_array_equal(gandata.Reader(out)[0][name][::2, ::2, 0], values)
    [undo] = offered(summary)
    run(source, out, *PAIRED, name + "=b/{id}", *undo, "--pixel-range", "0:4095")
    assert gandata.info(out).fields[name].kind == "image"


def test_a_deep_field_of_another_name_needs_a_flag(tmp_path, out):
    source = write(tmp_path / "in", {"a/0.png": picture("", 16), "b/0.png": encoded(RAMP)})
    choices = offered(run(source, out, *PAIRED, "other=b/{id}", status=1).stderr)
    for flags, kind in zip(choices, ("mask", "image"), strict=True):
        run(source, out, *PAIRED, "other=b/{id}", *flags)
        assert gandata.info(out).fields["other"].kind == kind


def test_a_jpeg_mask_needs_its_ids_and_gains_none(tmp_path, out):
    binary = IDS // 200 * 255
    files = {f"images/{n}.png": picture("", 16) for n in range(9)}
    files |= {f"masks/{n}.jpg": encoded(binary, "JPEG", quality=90) for n in range(9)}
    error = run(source := write(tmp_path / "in", files), out, status=1).stderr.partition("Error")[2]
    assert "--mask-ids segmentation=0,255" in error and not out.exists()
    run(source, out, "--mask-ids", "segmentation=0,255")
    np.testing.assert_array_equal(gandata.Reader(out)[0]["segmentation"][..., 0], binary)


@pytest.mark.parametrize("opened", [bytes, lambda data: Image.open(io.BytesIO(data))])
def test_a_lossy_mask_takes_the_nearest_value_or_colour(out, opened):
    colours = np.uint8([[0, 0, 0], [250, 0, 0], [0, 0, 250]])[IDS // 90]
    grey, painted = (opened(encoded(m, "JPEG", quality=95, subsampling=0)) for m in (IDS, colours))
    ids = {"grey": [0, 90, 200], "painted": "#000000,#FA0000,#0000FA"}
    convert([{"image": noise(16, 16, 3), "grey": grey, "painted": painted}], out, mask_ids=ids)
    [example] = gandata.Reader(out)
    np.testing.assert_equal([example[name][..., 0] for name in ids], [IDS, IDS // 90])


def turned(orientation, upright):
    stored = awkward.as_stored(np.dstack([upright] * 3), orientation)
    return encoded(stored, exif=b"Exif\0\0" + awkward.exif(orientation))


def fits(out):
    return [np.array_equal(e["image"][..., :1], e["seg"]) for e in examples(out).values()]


def test_a_masks_shape_tells_how_it_was_drawn(tmp_path, out):
    upright = IDS[:12]
    masks = {"b/0.png": encoded(upright), "b/1.png": encoded(awkward.as_stored(upright, 6))}
    source = write(tmp_path / "in", masks | {f"a/{n}.png": turned(6, upright) for n in range(2)})
    run(source, out, *PAIRED, "seg=b/{id}", "--kind", "seg=mask")
    assert fits(out) == [True, True]


def test_where_the_shapes_agree_a_flag_must_tell(tmp_path, out):
    files = {"a/0.png": turned(3, IDS), "b/0.png": encoded(awkward.as_stored(IDS, 3))}
    command = write(tmp_path / "in", files), out, *PAIRED, "seg=b/{id}", "--kind", "seg=mask"
    choices = offered(run(*command, status=1).stderr)
    assert choices == [["--mask-orientation", "upright"], ["--mask-orientation", "stored"]]
    for flags, right in zip(choices, (False, True), strict=True):
        run(*command, *flags)
        assert fits(out) == [right]
    row = {"image": Image.open(tmp_path / "in/a/0.png"), "seg": awkward.as_stored(IDS, 3)}
    convert([row], tmp_path / "pillow", kinds={"seg": "mask"}, mask_orientation="stored")
    assert fits(tmp_path / "pillow") == [True]
