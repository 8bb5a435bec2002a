"""Photos that EXIF turns or that have a wide profile, and `--encoding jpeg` at their own size."""

import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from gandata._images import color
from gandata._images.matrix_profile import tables_of
from gandata._images.render import Rendering, finish, open_picture
from tests.support import awkward
from tests.support.helpers import decoded, encoded, noise, photo

SRGB = ImageCms.createProfile("sRGB")


def stored(data, encoding="jpeg", quality=95, size=None):
    rendering = Rendering(size, "crop", 3, encoding, quality if encoding == "jpeg" else None)
    return finish(open_picture(data, rendering), data, rendering).data


def turned(pixels, orientation, **options):
    return encoded(pixels, "JPEG", exif=b"Exif\0\0" + awkward.exif(orientation), **options)


def as_a_viewer_shows(data):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if profile := image.info.get("icc_profile"):
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), SRGB)
    return np.atleast_3d(image).astype(int)


def test_an_ordinary_jpeg_is_compressed_again_only_to_make_it_smaller():
    fine, coarse = (encoded(photo(33, 21), "JPEG", quality=q) for q in (99, 40))
    assert stored(fine) == fine and stored(coarse) == stored(coarse, quality=80) == coarse
    assert len(stored(fine, quality=80)) < len(fine)
    assert decoded(stored(fine, size=(8, 8))).shape == (8, 8, 3)
    assert stored(encoded(photo(33, 21))).startswith(b"\xff\xd8")
    assert stored(fine, "png").startswith(b"\x89PNG")


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("sampling", ["4:2:0", "4:4:4", "grey"])
def test_a_jpeg_turned_on_its_own_grid_keeps_its_size_and_nearly_its_pixels(orientation, sampling):
    pixels = photo(96, 64) // 2 + 64
    options = {} if sampling == "grey" else {"subsampling": sampling}
    data = turned(pixels if options else pixels[..., 0], orientation, quality=90, **options)
    result = stored(data)
    assert np.abs(decoded(result) - as_a_viewer_shows(data)).mean() < 0.2
    assert len(result) < 1.1 * len(data) and b"Exif" not in result
    np.testing.assert_array_equal(
        decoded(stored(data, "auto")), as_a_viewer_shows(data) * np.ones(3)
    )


@pytest.mark.parametrize(
    ("sides", "kind", "orientation", "options"),
    [
        ((97, 64), "JPEG", 6, {}),  # the partial blocks stay at an end
        ((96, 72), "JPEG", 6, {}),  # they would come first
        ((96, 64), "JPEG", 8, {"subsampling": "4:2:2"}),
        ((96, 64), "JPEG", 8, {"progressive": True}),
        ((96, 64), "JPEG", 6, {"keep_rgb": True}),
        ((96, 64), "JPEG", 6, {"icc_profile": awkward.p3_profile()}),
        ((97, 61), "JPEG", 1, {"icc_profile": awkward.p3_profile()}),
        ((97, 61), "WEBP", 6, {}),
        ((1, 40), "JPEG", 7, {}),
    ],
)
def test_any_photo_becomes_a_jpeg_that_needs_no_metadata(sides, kind, orientation, options):
    exif = b"Exif\0\0" + awkward.exif(orientation)
    data = encoded(photo(*sides), kind, quality=60, exif=exif, **options)
    result = Image.open(io.BytesIO(stored(data)))
    assert result.format == "JPEG" and not {"exif", "icc_profile"} & result.info.keys()
    assert np.abs(np.asarray(result) - as_a_viewer_shows(data)).mean() < 1.6
    assert decoded(stored(data, size=(5, 7))).shape == (5, 7, 3)


def with_curve(curve):
    """The P3 profile, with this as its three curves."""
    data = bytearray(awkward.p3_profile())
    for name in (b"rTRC", b"gTRC", b"bTRC"):
        struct.pack_into(">II", data, data.index(name) + 4, len(data), len(curve))
    return struct.pack(">I", len(data) + len(curve)) + data[4:] + curve


def parametric(kind, *numbers):
    fixed = (round(number * 65536) for number in numbers)
    return with_curve(struct.pack(f">4s4xH2x{len(numbers)}i", b"para", kind, *fixed))


def by_littlecms(pixels, profile):
    return np.asarray(ImageCms.profileToProfile(Image.fromarray(pixels), io.BytesIO(profile), SRGB))


@pytest.mark.parametrize(
    "profile",
    [
        awkward.p3_profile(),
        with_curve(struct.pack(">4s4xI", b"curv", 0)),
        with_curve(struct.pack(">4s4xIH2x", b"curv", 1, 563)),  # Adobe RGB's
        parametric(0, 1.8),
        parametric(1, 2.2, 1.1, -0.1),
        parametric(3, 2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045),  # an iPhone's
        parametric(4, 2.2, 0.95, 0.04, 0.08, 0.04, 0.001, 0),
    ],
    ids=range(7),
)
def test_the_tables_of_a_matrix_profile_give_littlecms_colours(profile):
    pixels = noise(300, 230, 3)
    tables = tables_of(profile, ImageCms.ImageCmsProfile(io.BytesIO(profile)).profile)
    assert np.abs(tables.applied(pixels).astype(int) - by_littlecms(pixels, profile)).max() <= 1
    np.testing.assert_array_equal(color.apply_profile(pixels, profile), tables.applied(pixels))


def test_littlecms_takes_a_profile_that_the_tables_get_wrong():
    profile, pixels = parametric(2, 2.2, 0.95, 0, 0.1), noise(20, 20, 3)  # it darkens this black
    np.testing.assert_array_equal(
        color.apply_profile(pixels, profile), by_littlecms(pixels, profile)
    )


@pytest.mark.parametrize("size", [None, (9, 9)])
def test_a_jpeg_that_needs_nothing_of_pillow_is_read_the_same_without_it(size, monkeypatch):
    pixels, profile = photo(520, 513), awkward.p3_profile()
    plain = [
        encoded(pixels, "JPEG", icc_profile=profile, comment="c"),
        encoded(pixels[..., 0], "JPEG", progressive=True),
    ]
    others = [
        encoded(pixels, "JPEG", icc_profile=profile + bytes(70_000)),  # in two parts
        encoded(pixels, "JPEG", xmp=b'<x tiff:Orientation="3"/>'),
    ]
    found = [stored(data, size=size) for data in others]
    with monkeypatch.context() as patch:
        patch.setattr(Image, "open", None)
        found += [stored(data, size=size) for data in plain]
    monkeypatch.setattr("gandata._images.jpeg.plain_header", lambda _: None)
    assert found == [stored(data, size=size) for data in others + plain]
