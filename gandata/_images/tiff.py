"""What a TIFF holds besides its first page's colours."""

from typing import Any

from gandata._images.notes import Note

_SUBFILE_TYPE, _SAMPLES_PER_PIXEL, _EXTRA_SAMPLES = 254, 277, 338
_REDUCED_OR_MASK = 0b101
_ALPHA = 2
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


def keep_fourth_band(image: Any) -> None:
    """Pillow skips a band whose meaning is not declared, so declare it as alpha before loading."""
    extra = image.tag_v2.get(_EXTRA_SAMPLES, ())
    if image.mode == "RGB" and extra and has_no_alpha(image):
        image.tag_v2[_EXTRA_SAMPLES] = (_ALPHA, *extra[1:])
        image._setup()


def lost_bands(image: Any, channels: int) -> Note | None:
    bands = image.tag_v2.get(_SAMPLES_PER_PIXEL, 1)
    has_fourth = image.mode in ("RGB", "RGBA") and bands > 3
    if has_fourth and channels != 4 and has_no_alpha(image):
        return Note.BAND
    return Note.PAGES if bands > len(image.getbands()) else None
