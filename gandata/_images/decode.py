"""Decoding a file fully, or saying why that can't be done. Nothing here reads from a disk."""

import io
import math
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageFile, JpegImagePlugin, TiffImagePlugin, UnidentifiedImageError

from gandata._base.errors import DatasetError, import_extra
from gandata._format.pixels import JPEG, Pixels, contiguous, to_array
from gandata._images import color, jpeg, png, sniff, tiff
from gandata._images.errors import BadImage
from gandata._images.notes import Note

MAX_PIXELS = 256_000_000

# The most pixels that one byte of each codec can stand for.
_PIXELS_A_BYTE = {"raw": 8, "zip": 8 * 1032, "jpeg": 1024, "gif": 4096}
# Formats that Pillow hands to another program, or only recognises.
_NOT_DECODED = ("EPS", "WMF", "BUFR", "GRIB", "HDF5", "MPEG")
_JPEG_DAMAGE = re.compile("premature end|bad huffman|bad arithmetic|instead of RST", re.IGNORECASE)
_UNSUPPORTED = re.compile("unsupported|not available", re.IGNORECASE)
# The EXIF orientations that swap the axes; and those that then mirror x, and y.
SWAPPED, MIRRORED_X, MIRRORED_Y = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)


class Wanted(NamedTuple):
    at_least: int | None = None  # a JPEG may shrink, as long as each side keeps this many pixels
    metadata: bool = True  # whether the orientation and the colour profile count
    pixel_range: tuple[float, float] | None = None
    channels: int = 3


class Decoded(NamedTuple):
    """An upright image, perhaps decoded at a fraction of its size."""

    pixels: Pixels  # grey or RGB, and perhaps alpha
    size: tuple[int, int]  # width and height at full scale
    profile: bytes | None = None  # one that is not sRGB, and is still to be applied
    scale: int = 1
    origin: tuple[float, float] = (0.0, 0.0)  # where the full image's corner lies in `pixels`
    portable: bool = False  # every reader decodes the file to just these pixels
    note: Note | None = None
    orientation: int = 1  # the EXIF orientation by which it was turned
    is_lossy: bool = False  # so its file is far smaller than a PNG of it would be

    @classmethod
    def of(cls, pixels: NDArray[Any]) -> "Decoded":
        return cls(pixels, (pixels.shape[1], pixels.shape[0]))


_strict_lock = threading.Lock()
_strict_users = 0
_strict_undo = ExitStack()


@contextmanager
def strict_pillow() -> Iterator[None]:
    """Hold Pillow's process-wide settings at gandata's, and give the caller's back afterwards."""
    global _strict_users
    with _strict_lock:
        if not _strict_users:
            _strict_undo.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", module="PIL")
            for module, name, value in (
                (Image, "MAX_IMAGE_PIXELS", MAX_PIXELS),
                (ImageFile, "LOAD_TRUNCATED_IMAGES", False),
            ):
                _strict_undo.callback(setattr, module, name, getattr(module, name))
                setattr(module, name, value)
        _strict_users += 1
    try:
        yield
    finally:
        with _strict_lock:
            _strict_users -= 1
            if not _strict_users:
                _strict_undo.close()


def decode(data: bytes, wanted: Wanted) -> Decoded:
    """Decode the first frame."""
    return _plain_jpeg(data, wanted) or forgiving(partial(_decode, wanted=wanted), data)


def _plain_jpeg(data: bytes, wanted: Wanted) -> Decoded | None:
    """Most JPEGs need nothing of Pillow. Whatever is amiss is left to it, to be named."""
    if not data.startswith(JPEG) or not (header := jpeg.plain_header(data)):
        return None
    if not 0 < math.prod(header.size) <= min(MAX_PIXELS, _PIXELS_A_BYTE["jpeg"] * len(data)):
        return None
    try:
        pixels, scale = _jpeg_pixels(data, header.size, header.mode, wanted.at_least)
    except ValueError:
        return None
    profile = color.if_needed(header.profile if wanted.metadata else None, header.mode)
    return Decoded(pixels, header.size, profile, scale, portable=True, is_lossy=True)


def forgiving(function: Callable[[bytes], Decoded], data: bytes) -> Decoded:
    """Browsers ignore a PNG's optional chunk if it is damaged or huge, and Pillow refuses it."""
    try:
        return function(data)
    except BadImage:
        if not data.startswith(b"\x89PNG"):
            raise
        for keep in ((b"tRNS", b"eXIf", b"iCCP"), (b"tRNS",)):
            with suppress(BadImage):
                return function(png.without_optional_chunks(data, keep))._replace(portable=False)
        raise


def _decode(data: bytes, wanted: Wanted) -> Decoded:
    given, data = data, tiff.with_fourth_band(data) if wanted.channels == 4 else data
    with opened(data) as image:
        profile = image.info.get("icc_profile") if wanted.metadata else None
        if image.format in ("JPEG", "MPO"):
            decoded = _decode_jpeg(image, data, wanted.at_least, profile)
        else:
            decoded = _decode_other(image, data, profile, wanted, has_band=data is not given)
        decoded = decoded._replace(is_lossy=_is_lossy(image, data))
        return oriented(decoded, _orientation(image) if wanted.metadata else 1)


def _is_lossy(image: Image.Image, data: bytes) -> bool:
    if image.format == "WEBP":  # an extended file has a profile or alpha before its pixels
        return b"VP8 " in data
    return image.format in ("JPEG", "MPO", "AVIF", "HEIF")


def from_pillow(image: Image.Image, pixel_range: tuple[float, float] | None) -> Decoded:
    """A user's PIL image as its file would be read: upright, in sRGB, with 1, 3 or 4 channels."""
    pixels, profile = color.to_pixels(image, image.info.get("icc_profile"), pixel_range)
    is_deep = image.mode.startswith("I") and not pixel_range
    pixels = color.apply_profile(pixels, profile)
    pixels = color.to_channels(pixels, 4) if pixels.shape[2] == 2 else pixels
    note = _depth_note(image, pixels) if is_deep else None
    return turned(Decoded.of(pixels)._replace(note=note), image)


def turned(decoded: Decoded, image: Image.Image) -> Decoded:
    """What was taken from `image`, turned as its EXIF says."""
    upright = oriented(decoded, _orientation(image))
    return upright if upright is decoded else upright._replace(pixels=contiguous(upright.pixels))


def upright_size(image: Image.Image) -> tuple[int, int]:
    is_swapped = image.format != "TIFF" and _orientation(image) in SWAPPED  # Pillow swaps a TIFF's
    return image.size[::-1] if is_swapped else image.size


@contextmanager
def opened(data: bytes) -> Iterator[ImageFile.ImageFile]:
    """Whatever goes wrong within the block becomes a reason."""
    if not data:
        raise BadImage("empty file")
    kind = "image"
    try:
        image = _open(data)
        kind = "JPEG" if image.format == "MPO" else str(image.format)
        _check_promise(image, len(data), kind)
        yield image
    except (BadImage, DatasetError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise BadImage(f"over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except Exception as error:  # Pillow's decoders raise a dozen types
        if re.search("truncated|premature end", str(error), re.IGNORECASE):
            raise BadImage(f"truncated {kind}") from None
        if isinstance(error, NotImplementedError) or _UNSUPPORTED.search(str(error)):
            raise BadImage(f"a kind of {kind} that is not supported ({error})") from None
        raise BadImage(f"damaged {kind} ({error})") from None


def _open(data: bytes) -> ImageFile.ImageFile:
    if sniff.is_heic(data):
        import_extra("pillow_heif", "heic", "Reading HEIC").register_heif_opener()
    if data.startswith((b"\xff\xd8\xff", b"\x89PNG")):
        formats = ["JPEG", "PNG"]  # spares the import of every other plugin
    else:
        Image.init()
        formats = [name for name in Image.ID if name not in _NOT_DECODED]
    try:
        return Image.open(io.BytesIO(data), formats=formats)
    except UnidentifiedImageError:
        if kind := sniff.unsupported(data) or _unsupported_variant(data):
            raise BadImage(f"{kind} is not supported") from None
        if sniff.is_image(data):
            raise BadImage("its header is damaged or cut off") from None
        raise BadImage(f"not an image{sniff.lookalike(data)}") from None


def _unsupported_variant(data: bytes) -> str | None:
    """Pillow's plugins know why they refuse a sound file, and `Image.open` drops the reason."""
    for plugin in (TiffImagePlugin.TiffImageFile, JpegImagePlugin.JpegImageFile):
        try:
            plugin(io.BytesIO(data))
        except Exception as error:
            if re.search("unknown pixel mode|cannot handle|Invalid value for samples", str(error)):
                return f"this kind of {plugin.format}, with its depth or number of bands,"
    return None


def _check_promise(image: ImageFile.ImageFile, length: int, kind: str) -> None:
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise BadImage(f"{width}x{height} is over the limit of {MAX_PIXELS // 10**6} megapixels")
    most = _PIXELS_A_BYTE.get(image.tile[0][0]) if image.tile else None
    if most and width * height > most * length:
        raise BadImage(f"truncated {kind}: {length:,} bytes can't hold {width}x{height} pixels")


def _decode_jpeg(
    image: Image.Image, data: bytes, at_least: int | None, profile: bytes | None
) -> Decoded:
    try:
        pixels, scale = _jpeg_pixels(data, image.size, image.mode, at_least)
    except ValueError as error:
        if _JPEG_DAMAGE.search(str(error)):
            raise
    else:
        if image.mode != "CMYK":
            profile = color.if_needed(profile, image.mode)
            return Decoded(pixels, image.size, profile, scale, portable=jpeg.is_huffman_coded(data))
    return _decode_other(image, data, profile, Wanted())


def _jpeg_pixels(
    data: bytes, size: tuple[int, int], mode: str, at_least: int | None
) -> tuple[Pixels, int]:
    """With their scale. Unlike Pillow, this reports damaged data, which libjpeg paints grey."""
    width, height = size
    scale = next((s for s in (8, 4, 2) if at_least and min(width, height) >= s * at_least), 1)
    scaled = -(-height // scale), -(-width // scale)
    least = {"min_height": scaled[0], "min_width": scaled[1]} if scale > 1 else {}
    pixels = simplejpeg.decode_jpeg(data, {"L": "GRAY", "RGB": "RGB"}.get(mode, "CMYK"), **least)
    if pixels.shape[:2] != scaled:
        raise ValueError("the decoder gave another size than the header")
    return pixels, scale


def _decode_other(
    image: Any, data: bytes, profile: bytes | None, wanted: Wanted, has_band: bool = False
) -> Decoded:
    """With `has_band`, what is declared as alpha is a band like the colours."""
    portable, note = False, None
    if image.format == "PNG":
        portable = png.is_plain(data)
        png.scale_color_key(image, depth=data[24])
    if image.format == "TIFF":
        has_band |= tiff.has_no_alpha(image)
        note = tiff.lost_bands(image, wanted.channels)
    elif image.format != "MPO" and getattr(image, "is_animated", False):
        note = Note.FRAMES
    has_16_bits = ";16" in str(image.tile[0].args if image.tile else "") and image.format != "BMP"
    image.load()
    has_pages = image.format == "TIFF" and image.is_animated and tiff.has_more_pages(_open(data))
    if has_16_bits and wanted.pixel_range and image.mode in ("RGB", "RGBA"):
        image = _with_low_bytes(image, data, wanted.pixel_range, 4 if has_band else 3)
    if note is Note.BAND:
        image = image.convert("RGB")
    pixels, profile = color.to_pixels(image, profile, wanted.pixel_range)
    if (has_16_bits or image.mode == "I") and not wanted.pixel_range:
        depth = _depth_note(image, pixels)
        note = depth if depth is Note.DARK else note or depth
    note = Note.PAGES if has_pages else note
    return Decoded(pixels, image.size, profile, portable=portable, note=note)


def _depth_note(image: Image.Image, pixels: Pixels) -> Note | None:
    """Eight bits that were widened to 16 lose nothing. Pillow hides the low byte of colours."""
    values = np.asarray(image)
    if pixels[..., :3].max() <= 64 and values.any():
        return Note.DARK
    uses_low_byte = values.itemsize == 1 or ((values % 257).any() and (values % 256).any())
    return Note.DEEP if uses_low_byte else None


def _with_low_bytes(
    high: Image.Image, data: bytes, given: tuple[float, float], bands: int
) -> Image.Image:
    """Pillow keeps the high byte of 16-bit colour. With the order swapped, it keeps the low."""
    swapped = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B"}

    def swap(mode: Any) -> Any:
        return re.sub(";16[BLN]", lambda m: swapped[m[0]], mode) if isinstance(mode, str) else mode

    low = _open(data)
    low.tile = [
        t._replace(args=tuple(map(swap, t.args)) if isinstance(t.args, tuple) else swap(t.args))
        for t in low.tile
    ]
    pixels = np.array(high)
    whole = pixels.astype(np.uint16) << 8 | to_array(low)
    pixels[..., :bands] = color.scaled(whole[..., :bands], *given)
    return Image.fromarray(pixels)


def _orientation(image: Image.Image) -> int:
    """Call it after loading: Pillow turns a TIFF as it loads, and then drops the tag."""
    try:
        value = image.getexif().get(0x0112)
    except Exception:  # damaged metadata does not make the pixels bad
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def oriented(decoded: Decoded, orientation: int) -> Decoded:
    """Its pixels are a view, since they are cheaper to move after they have been shrunk."""
    if orientation == 1:
        return decoded
    pixels, (width, height), left, top = decoded.pixels, decoded.size, 0.0, 0.0
    if orientation in SWAPPED:
        pixels, width, height = pixels.swapaxes(0, 1), height, width
    # A scaled image's last row and column are partial, and a mirror brings them to the front.
    if orientation in MIRRORED_X:
        pixels, left = pixels[:, ::-1], pixels.shape[1] - width / decoded.scale
    if orientation in MIRRORED_Y:
        pixels, top = pixels[::-1], pixels.shape[0] - height / decoded.scale
    return decoded._replace(
        pixels=pixels,
        size=(width, height),
        origin=(left, top),
        portable=False,
        orientation=orientation,
    )
