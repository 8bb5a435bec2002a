"""Decoding, colour and every fit, each against a plain Pillow or NumPy version."""

import io
import itertools
import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

import gandata
from gandata._format.pixels import decode as decode_stored
from gandata._images import encode, resample
from gandata._images.decode import strict_pillow
from gandata._images.errors import BadImage
from gandata._images.render import Rendering, finish, open_picture
from tests.support import awkward
from tests.support.helpers import convert, decoded, encoded, noise, photo, write

LANCZOS = Image.Resampling.LANCZOS


def render(data, rendering):
    return finish(open_picture(data, rendering), data, rendering)[:3]


def rendered(data, size=None, fit="crop", channels=3):
    with strict_pillow():
        pixels, shape, _ = render(data, Rendering(size, fit, channels, "raw"))
    return np.frombuffer(pixels, np.uint8).reshape(shape).astype(int)


def is_kept(data, channels=3, size=None, fit="crop"):
    return render(data, Rendering(size, fit, channels, "auto"))[0] == data


def chunk(tag, body):
    return struct.pack(">I", len(body)) + tag + body + struct.pack(">I", zlib.crc32(tag + body))


def png(samples, color_type, depth, size=None, **chunks):
    height, width = samples.shape[:2]
    bits = (samples.reshape(height, -1, 1) >> np.arange(depth)[::-1]) & 1
    rows = np.packbits(bits.reshape(height, -1).astype(np.uint8), axis=1)
    parts = {
        "IHDR": struct.pack(">IIBBBBB", *(size or (width, height)), depth, color_type, 0, 0, 0),
        **chunks,
        "IDAT": zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)),
        "IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(tag.encode(), body) for tag, body in parts.items())


@pytest.mark.parametrize(
    ("size", "fit", "box", "resized"),
    [
        ((40, 40), "crop", (25, 0, 125, 100), (40, 40)),
        ((20, 60), "crop", (0, 25, 151, 75), (60, 20)),
        ((200, 200), "crop", (25, 0, 125, 100), (200, 200)),
        ((40, 30), "stretch", (0, 0, 151, 100), (30, 40)),
        ((50, 50), "shrink", (0, 0, 151, 100), (76, 50)),
        ((500, 500), "shrink", (0, 0, 151, 100), (151, 100)),
    ],
)
@pytest.mark.parametrize("library", sorted({resample.LIBRARY, "pic-scale"}))
def test_fits_stay_within_half_a_level_of_pillows_lanczos(
    size, fit, box, resized, library, monkeypatch
):
    monkeypatch.setattr(resample, "LIBRARY", library)
    pixels = photo(151, 100)
    expected = np.asarray(Image.fromarray(pixels).crop(box).resize(resized, LANCZOS))
    assert np.abs(rendered(encoded(pixels), size, fit) - expected).mean() <= 0.5


def test_pad_shrinks_never_enlarges_and_fills_with_black():
    white = encoded(np.full((10, 20, 3), 255, np.uint8))
    for side, (top, bottom, left, right) in {10: (2, 7, 0, 10), 30: (10, 20, 5, 25)}.items():
        expected = np.zeros((side, side, 3), int)
        expected[top:bottom, left:right] = 255
        np.testing.assert_array_equal(rendered(white, (side, side), "pad"), expected)


def test_shrinking_is_antialiased():
    stripes = np.tile(np.array([0, 255], np.uint8), (300, 150))
    assert np.abs(rendered(encoded(stripes), (37, 37))[2:-2, 2:-2] - 127.5).max() <= 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_scaled_jpeg_decoding_keeps_the_crop_in_place(orientation):
    data = encoded(
        photo(1203, 797), "JPEG", quality=92, exif=b"Exif\0\0" + awkward.exif(orientation)
    )
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    left, top = (upright.width - 797) // 2, (upright.height - 797) // 2
    expected = upright.crop((left, top, left + 797, top + 797)).resize((48, 48), LANCZOS)
    assert np.abs(rendered(data, (48, 48)) - np.asarray(expected)).mean() <= 0.5


@pytest.mark.parametrize(("width", "height"), [(301, 200), (140, 333), (40, 31)])
def test_published_recipes_are_bit_exact_and_ignore_metadata(width, height):
    metadata = {"exif": b"Exif\0\0" + awkward.exif(6), "icc_profile": awkward.p3_profile()}
    data = encoded(photo(width, height), "JPEG", **metadata)
    pixels, c = decoded(data), min(width, height)
    square = pixels[(height - c) // 2 : (height + c) // 2, (width - c) // 2 : (width + c) // 2]
    expected = Image.fromarray(square).resize((32, 32), LANCZOS)
    np.testing.assert_array_equal(rendered(data, (32, 32), "stylegan"), expected)

    image = Image.fromarray(pixels)
    while min(image.size) >= 64:
        image = image.resize([side // 2 for side in image.size], Image.Resampling.BOX)
    scaled = np.asarray(
        image.resize(
            [round(side * (32 / min(image.size))) for side in image.size], Image.Resampling.BICUBIC
        )
    )
    top, left = (scaled.shape[0] - 32) // 2, (scaled.shape[1] - 32) // 2
    np.testing.assert_array_equal(
        rendered(data, (32, 32), "adm"), scaled[top : top + 32, left : left + 32]
    )


PNG_KINDS = [(0, d) for d in (1, 2, 4, 8, 16)] + [(3, d) for d in (1, 2, 4, 8)]
PNG_KINDS += list(itertools.product((2, 4, 6), (8, 16)))


@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize(("color_type", "depth"), PNG_KINDS)
def test_every_png_colour_type_and_depth(color_type, depth, keyed):
    planes = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[color_type]
    samples = np.random.default_rng(depth).integers(0, 2**depth, (5, 7, planes))
    samples[0, 0] = np.maximum(samples[0, 0], 1)
    values, chunks = samples * 255 / (2**depth - 1), {}
    colors = values[..., : 3 if planes > 2 else 1] * np.ones(3)
    alpha = values[..., -1] if planes in (2, 4) else np.full((5, 7), 255)
    if color_type == 3:
        palette = noise(2**depth, 4)
        colors, chunks = palette[samples[..., 0], :3], {"PLTE": palette[:, :3].tobytes()}
        if keyed:
            alpha, chunks["tRNS"] = palette[samples[..., 0], 3], palette[:, 3].tobytes()
    elif keyed and planes in (1, 3):
        chunks["tRNS"] = samples[0, 0].astype(">u2").tobytes()
        alpha = 255 * (samples != samples[0, 0]).any(-1)
    data = png(samples, color_type, depth, **chunks)
    assert np.abs(rendered(data, channels=4) - np.dstack([colors, alpha])).max() <= 1
    assert np.abs(rendered(data) - awkward.over_white(colors, alpha)).max() <= 2


@pytest.mark.parametrize("kind", ["WEBP", "AVIF", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "HEIF"])
def test_formats_are_found_by_content(tmp_path, out, kind):
    pillow_heif.register_heif_opener()
    pixels = awkward.to_uint8(awkward.picture())
    convert(write(tmp_path / "in", {"download": encoded(pixels, kind)}), out)
    assert np.abs(gandata.Reader(out)[0]["image"] - pixels.astype(int)).mean() < 7


@pytest.mark.parametrize("orientation", [2, 6, 7])
@pytest.mark.parametrize("kind", ["WEBP", "AVIF", "TIFF", "HEIF"])
def test_orientation_is_applied_once_in_every_format(kind, orientation):
    pillow_heif.register_heif_opener()
    pixels, exif = awkward.to_uint8(awkward.picture()), Image.Exif()
    exif[0x0112] = orientation
    data = encoded(
        awkward.as_stored(pixels, orientation),
        kind,
        exif=exif.tobytes() if kind == "HEIF" else exif,
    )
    assert np.abs(rendered(data) - pixels).mean() < 5


def test_heic_without_its_extra_stops_even_a_skipping_run(tmp_path, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    source = write(tmp_path / "in", {"a.heic": b"\0\0\0\x18ftypheic" + bytes(50)})
    with pytest.raises(gandata.DatasetError, match=r"a\.heic.*'heic' extra"):
        convert(source, out, on_error="skip")


def test_channels():
    rgba = noise(6, 6, 4)
    np.testing.assert_array_equal(rendered(encoded(rgba), channels=4), rgba)
    np.testing.assert_array_equal(rendered(encoded(rgba[..., :3]), channels=4)[..., 3], 255)
    grey = rendered(encoded(rgba[..., :3]), channels=1)[..., 0]
    assert np.abs(grey - rgba[..., :3] @ [0.299, 0.587, 0.114]).max() <= 1


def test_colour_hidden_under_transparency_does_not_bleed():
    pixels = np.zeros((64, 64, 4), np.uint8)
    pixels[:, :32], pixels[:, 32:] = (255, 0, 0, 0), (255, 255, 255, 255)
    assert rendered(encoded(pixels), (15, 15)).min() >= 250


def test_a_profile_applies_after_resizing_and_beside_alpha():
    unit = awkward.picture()
    stored = np.dstack(
        [awkward.to_uint8(awkward.srgb_to_p3(unit)), np.full(unit.shape[:2], 255, np.uint8)]
    )
    result = rendered(encoded(stored, icc_profile=awkward.p3_profile()), (16, 24), channels=4)
    expected = Image.fromarray(awkward.to_uint8(unit)).resize((24, 16), LANCZOS).convert("RGBA")
    assert np.abs(result - np.asarray(expected)).mean() < 1


def test_deep_tiffs_are_scaled_or_refused():
    ramp = np.linspace(0, 1, 64, dtype=np.float32).reshape(8, 8)
    np.testing.assert_array_equal(
        rendered(encoded(ramp, "TIFF"), channels=1)[..., 0], np.rint(ramp * 255)
    )
    with pytest.raises(BadImage, match="outside 0 to 1"):
        rendered(encoded(ramp * 900, "TIFF"))


def test_a_deep_tiff_whose_zero_is_white():
    data = encoded(np.array([[0, 65535]], "<u2"), "TIFF", tiffinfo={262: 0})
    assert rendered(data, channels=1).ravel().tolist() == [255, 0]


def test_own_bytes_are_kept_only_when_every_reader_gets_them_right():
    rgb = photo(24, 16)
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    jpeg = encoded(rgb, "JPEG")
    for data in (jpeg, encoded(rgb), encoded(rgb[..., 0])):
        assert is_kept(data)
    with_profile = encoded(rgb, "JPEG", icc_profile=srgb)
    assert render(with_profile, Rendering(None, "crop", 3, "auto"))[0] == jpeg
    assert is_kept(jpeg, size=(16, 24)) and is_kept(jpeg, size=(99, 99), fit="shrink")
    assert is_kept(encoded(noise(4, 4, 4)), channels=4)
    assert not is_kept(jpeg, channels=1) and not is_kept(jpeg, channels=4)
    for data in (
        encoded(rgb, "JPEG", icc_profile=awkward.p3_profile()),
        encoded(rgb, "JPEG", exif=b"Exif\0\0" + awkward.exif(3)),
        encoded(Image.fromarray(rgb).convert("CMYK"), "JPEG"),
        encoded(rgb, save_all=True, append_images=[Image.fromarray(255 - rgb)]),
        encoded(rgb)[:-12],
        encoded(rgb, "WEBP"),
    ):
        assert not is_kept(data)


def test_damage_inside_a_file_is_found():
    jpeg, whole = encoded(photo(200, 200), "JPEG"), encoded(noise(30, 30, 3), compress_level=0)
    with pytest.raises(BadImage, match="truncated JPEG"):  # Pillow would paint the rest grey
        rendered(jpeg[: len(jpeg) // 2] + b"\xff\xd9")
    with pytest.raises(BadImage, match="checksum"):
        rendered(whole[:500] + bytes([whole[500] ^ 1]) + whole[501:])


@pytest.mark.parametrize(
    ("size", "reason"),
    [
        ((15_000, 15_000), "can't hold 15000x15000"),
        ((20_000, 20_000), "256 megapixels"),
        ((2**30, 2**30), "256 megapixels"),
    ],
)
def test_a_header_that_promises_too_much_is_refused_before_decoding(size, reason, monkeypatch):
    monkeypatch.setattr(Image.core, "new", lambda *_: pytest.fail("pixels were allocated"))
    with pytest.raises(BadImage, match=reason):
        rendered(png(noise(2, 2, 3), 2, 8, size))


def test_a_panorama_past_pillows_own_limit_converts():
    data = encoded(Image.new("L", (20_000, 10_000), 90), "JPEG")
    np.testing.assert_array_equal(rendered(data, (8, 8)), 90)


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 3, 4]), st.integers(0, 99))
def test_pillow_reads_our_pngs_back(height, width, channels, seed):
    pixels = noise(height, width, channels, seed=seed)
    np.testing.assert_array_equal(decoded(encode.png(pixels)), pixels)


@given(
    st.sampled_from(["PNG", "JPEG", "GIF", "BMP", "WEBP"]),
    st.integers(0, 10**4),
    st.integers(0, 255),
    st.booleans(),
)
def test_a_mangled_file_is_rejected_or_readable_by_tensorflow(kind, position, value, cut):
    import tensorflow as tf

    data = bytearray(encoded(photo(20, 20), kind))
    data[position % len(data)] = value
    try:
        with strict_pillow():
            stored, shape, _ = render(
                bytes(data[: position % len(data)] if cut else data),
                Rendering(None, "crop", 3, "auto"),
            )
    except BadImage as reason:
        assert str(reason)
    else:
        assert tf.io.decode_jpeg(stored, 3).shape == shape


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("sides", [(1, 1), (2, 3), (7, 5), (700, 260), (3, 270_000)])
def test_the_quick_way_through_a_png_gives_pillows_pixels(channels, sides, monkeypatch):
    for right in (noise(*sides, channels), np.full((*sides, channels), 9, np.uint8)):
        ours, theirs = encode.png(right), encoded(np.squeeze(right, 2) if channels == 1 else right)
        np.testing.assert_array_equal(decoded(ours), right)
        results = [decode_stored(theirs, "png", (None, None, channels))]
        with monkeypatch.context() as patch:
            patch.setattr("gandata._format.pixels.Image", None)
            patch.setattr("gandata._format.pixels.PngImagePlugin", None)
            results.append(decode_stored(ours, "png", (None, None, channels)))
        for found in results:
            np.testing.assert_array_equal(found, right)
            assert found.flags.writeable and found.flags.c_contiguous


def with_stream(file, change):
    """One of our PNGs with other compressed pixels, under a sound CRC."""
    return file[:33] + chunk(b"IDAT", change(file[41:-16])) + file[-12:]


@pytest.mark.parametrize("other", [0, 1, 3, 4])
def test_a_png_with_one_row_of_another_filter_is_not_taken_for_ours(other):
    def refiltered(stream):
        rows = bytearray(zlib.decompress(stream))
        rows[-(1 + 5 * 3)] = other
        return zlib.compress(rows)

    data = with_stream(encode.png(noise(7, 5, 3)), refiltered)
    np.testing.assert_array_equal(decode_stored(data, "png", (7, 5, 3)), decoded(data))


@pytest.mark.parametrize(
    "damage",
    [
        lambda stream: stream[: len(stream) // 2],
        lambda stream: stream[:999] + bytes([stream[999] ^ 1]) + stream[1000:],
        lambda stream: stream[:-1] + bytes([stream[-1] ^ 1]),
    ],
)
def test_damage_in_a_stored_png_is_noticed(damage):
    with pytest.raises(OSError):
        decode_stored(with_stream(encode.png(noise(30, 30, 3)), damage), "png", (30, 30, 3))
