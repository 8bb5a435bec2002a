"""Taking in images and masks."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from gandata._base.wording import flag
from gandata._format.kinds import ImageField
from gandata._format.pixels import Raw, to_array
from gandata._images import color, encode
from gandata._images.decode import Decoded, from_pillow, turned
from gandata._images.errors import BadImage
from gandata._images.masks import MAX_ID, as_ids, decode_mask, without_noise
from gandata._images.notes import Note
from gandata._images.render import FromPillow, Rendered, without_metadata
from gandata._sources.files.array_files import load_array
from gandata._sources.intake.arrays import Array
from gandata._sources.intake.base import Intake
from gandata._sources.values import Fill, Missing


class Picture(Intake):
    """The renderer makes its stored value, together with the example's other pictures."""

    field: ImageField
    forms: ClassVar[tuple[type, ...]] = bytes, Raw, Rendered
    names_files = is_measured = True

    def _prepared(self, value: Any) -> bytes | Raw:
        if isinstance(value, bytes):
            return value
        if isinstance(value, Image.Image):
            return self._of_pillow(value)
        is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "buif"
        if self.pixel_range and is_numbers and value.dtype != np.uint8:
            value = color.scaled(value, *self.pixel_range)
        pixels = np.atleast_3d(value)
        if not is_pixels(pixels) or not pixels.size:
            raise BadImage(
                "an image must be uint8 and HWC, or have "
                + flag("pixel_range")
                + f", and this is {pixels.dtype} {np.shape(value)}"
            )
        return Raw(pixels.shape, pixels.tobytes())

    def _of_pillow(self, image: Image.Image) -> Raw:
        found = from_pillow(image, self.pixel_range)
        if not found.pixels.size:
            raise BadImage("it has no pixels")
        if not found.note and found.orientation == 1:
            return Raw(found.pixels.shape, found.pixels.tobytes())
        raw = FromPillow(found.pixels.shape, found.pixels.tobytes())
        raw.note, raw.orientation = found.note, found.orientation
        return raw

    def of_stored(self, stored: bytes) -> bytes | Raw:
        shape: Any = self.field.shape
        return Raw(shape, stored) if self.field.encoding == "raw" else stored

    def public(self, value: bytes | Raw) -> Any:
        return value.pixels.copy() if isinstance(value, Raw) else value

    def exported(self, stored: bytes) -> bytes:
        if self.field.encoding == "raw":
            return encode.png(self.field.decode(stored))
        return without_metadata(stored)  # earlier releases stored files whole


class Mask(Picture):
    forms, default_hint = (bytes, Rendered, Fill), "ID"

    def _prepared(self, value: Any) -> bytes:
        by_color = self.mask_ids and self.mask_ids.by_color
        if isinstance(value, Image.Image):
            pixels = to_array(value.convert("RGB") if by_color else value)
            pixels = without_noise(pixels, self.mask_ids) if value.format == "JPEG" else pixels
            value = turned(Decoded.of(pixels), value).pixels
        if self.mask_ids or isinstance(value, bytes):
            return Array(self.field)._prepared(value)
        return encode.png(as_ids(np.asarray(value)))

    def is_absent(self, value: Any) -> bool:
        return value == b"" or super().is_absent(value)

    @cached_property
    def stand_in(self) -> Fill | Missing:
        is_id = str(self.default).isdecimal() and int(self.default) <= MAX_ID
        return Fill(int(self.default)) if is_id else Missing(f"an id is from 0 to {MAX_ID:,}")

    def decoded(self, data: bytes) -> Decoded:
        if data.startswith((np.lib.format.MAGIC_PREFIX, b"PK")) or data[8:9] == b"{":
            return self.with_ids(Decoded.of(np.atleast_3d(load_array(data, self.member))))
        return self.with_ids(decode_mask(data, bool(self.mask_ids and self.mask_ids.by_color)))

    def with_ids(self, decoded: Decoded) -> Decoded:
        if decoded.note is Note.LOSSY:
            pixels = without_noise(decoded.pixels, self.mask_ids)
            decoded = decoded._replace(pixels=pixels, note=None)
        if self.mask_ids:
            return self.mask_ids.applied(
                decoded, None if self.default is None else int(self.default)
            )
        return decoded._replace(pixels=as_ids(decoded.pixels))

    def public(self, value: Any) -> Any:
        is_mapped = (self.mask_ids or self.member) and isinstance(value, bytes)
        return encode.png(self.decoded(value).pixels) if is_mapped else value


def is_pixels(value: Any) -> bool:
    is_bytes = isinstance(value, np.ndarray) and value.dtype == np.uint8
    return is_bytes and value.shape[2:] in ((1,), (3,), (4,))
