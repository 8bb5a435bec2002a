"""What a TIFF holds besides its first page's colours."""

import re
import struct
from typing import Any

from gandata._images.notes import Note

_SUBFILE_TYPE, _SAMPLES_PER_PIXEL, _EXTRA_SAMPLES = 254, 277, 338
_REDUCED_OR_MASK = 0b101
_SHORT, _ALPHA = 3, 2  # a tag's type, and an extra sample's meaning
_LONGEST_DIRECTORY = 2048  # bytes
_MOST_PAGES_SEEN = 8


def has_more_pages(image: Any) -> bool:
    """Thumbnails and a pyramid's levels only repeat the first page, and don't count."""
    if not image.is_animated:
        return False
    size = image.size
    try:
        for page in range(1, _MOST_PAGES_SEEN):
            image.seek(page)
            is_smaller = 1.5 * image.width <= size[0] and 1.5 * image.height <= size[1]
            if not (is_smaller or image.tag_v2.get(_SUBFILE_TYPE, 0) & _REDUCED_OR_MASK):
                return True
    except Exception:  # there are no more pages, or none that can be read
        return False
    return False


def has_no_alpha(image: Any) -> bool:
    return not any(image.tag_v2.get(_EXTRA_SAMPLES, ()))


def with_fourth_band(data: bytes) -> bytes:
    """Pillow skips a band whose meaning is not declared. This file declares it as alpha."""
    if not (found := re.match(rb"(?s)II([*+])\0|MM\0([*+])", data)) or len(data) < 16:
        return data
    order, is_big = "<" if found[1] else ">", b"+" in found[0]
    [directory] = struct.unpack_from(order + ("8xQ" if is_big else "4xI"), data)
    for count in (1, 2):  # the values of a longer list lie elsewhere
        entry = struct.pack(order + ("HHQ" if is_big else "HHI"), _EXTRA_SAMPLES, _SHORT, count)
        if (at := data.find(entry + b"\0\0", directory, directory + _LONGEST_DIRECTORY)) >= 0:
            at += len(entry)
            return data[:at] + struct.pack(order + "H", _ALPHA) + data[at + 2 :]
    return data


def lost_bands(image: Any, channels: int) -> Note | None:
    bands = image.tag_v2.get(_SAMPLES_PER_PIXEL, 1)
    has_fourth = image.mode in ("RGB", "RGBA") and bands > 3
    if has_fourth and channels != 4 and has_no_alpha(image):
        return Note.BAND
    return Note.PAGES if bands > len(image.getbands()) else None
