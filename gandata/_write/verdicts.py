"""What the notes on single examples mean for a whole dataset: a stop, or a line in the summary.

One dark frame or one TIFF with a second page is ordinary. A set of them would be spoiled.
"""

from gandata._base.console import Tally, counted, decided, some
from gandata._base.errors import DatasetError
from gandata._base.wording import Message, flag, flags
from gandata._images.notes import Note
from gandata._sources.settings import Settings

OF_A_DATASET, OF_A_SAMPLE = 0.25, 0.75  # the share of the examples above which a note stops a run

_SPOILING = {Note.DARK, Note.DEPTH, Note.PAGES, Note.BAND, Note.GLYPH, Note.MASK, Note.PAINTED}
_ABOUT_KINDS = {Note.DEPTH, Note.MASK, Note.PAINTED}
_UNTOLD = {Note.MASK, Note.PAINTED, Note.GROWN}  # these matter only if they are common
_LEAST_DARK = 8  # so many dark images are a set of their own, unless brighter ones outnumber them


def judge(notes: Tally, total: int, settings: Settings, share: float) -> None:
    """Raises `DatasetError` if what many of `total` examples have in common would spoil them."""
    for (note, name), (count, keys) in notes.items():
        brighter = notes.get((Note.DEEP, name), (0,))[0]
        is_common = count > share * total or (note is Note.DARK and count >= _LEAST_DARK > brighter)
        if note in _SPOILING and is_common and not _is_accepted(note, name, settings):
            tried = " in a sample" if share == OF_A_SAMPLE else ""
            raise DatasetError(
                f"In {count:,} of {counted(total, 'example')}{tried}, such as {keys[0]}, "
                f"{_about(note, name)}"
            )


def tell(notes: Tally, settings: Settings, noun: str) -> None:
    for (note, name), (count, keys) in sorted(notes.items(), key=lambda item: item[1][1]):
        if note not in _UNTOLD and not _is_accepted(note, name, settings):
            decided(f"In {counted(count, noun)}, such as {some(keys)}, {_about(note, name)}")


def _is_accepted(note: Note, name: str, settings: Settings) -> bool:
    """An option can settle the matter and leave the pixels as they were, and so the notes too."""
    if note is Note.BAND:
        return settings.channels is not None
    return note in _ABOUT_KINDS and name in settings.asked_for


def _about(note: Note, name: str) -> str:
    mask, image, texts = (flags(kinds={name: kind}) for kind in ("mask", "image", "texts"))
    twelve, sixteen = (
        Message(f"--pixel-range 0:{top}", f"pixel_range=(0, {top})") for top in (4095, 65535)
    )
    return {
        Note.DARK: f"{name} uses few of its 16 bits, so it comes out dark. Give the range of the "
        f"values, as in {twelve} for 12 bits, or keep it dark with {sixteen}",
        Note.DEEP: f"{name} is reduced from 16 bits to 8. {flag('pixel_range')} chooses the range.",
        Note.DEPTH: f"{name} has 16 bits, and an image has 8. Keep them all with {mask}, or "
        f"reduce them with {sixteen}{Message(' ', ', ')}{image}",
        Note.PAGES: f"{name} is a TIFF with further pages or bands, and a picture holds only the "
        "first. To store each page as an example, convert an iterable:\n"
        "  pages = (page.copy() for p in paths for page in ImageSequence.Iterator(Image.open(p)))\n"
        "  gandata.convert(pages, 'DEST')\n"
        "For the first pages alone, convert map(Image.open, paths). To keep a whole file, give "
        "it as an array.",
        Note.BAND: f"{name} has a fourth band that is not alpha, such as infrared. Keep it with "
        f"{flags(channels=4)}, or only the colours with {flags(channels=3)}",
        Note.ALPHA: f"{name} has one colour, so its alpha channel is taken for its ids.",
        Note.UNLISTED: f"{name} has pixels that its table of ids lacks, and they got the default.",
        Note.FRAMES: f"{name} is an animation, and its first frame is kept.",
        Note.LINES: f"{name} has several lines, kept as one text. For a caption each, add {texts}",
        Note.EMPTY: f"{name} is missing or empty, and is stored as an empty text. For another, "
        f"add {flags(defaults={name: 'TEXT'})}",
        Note.GLYPH: f"{name} has its shape only in its alpha channel, and is blank without that. "
        f"Keep it with {flags(channels=4)}",
        Note.MASK: f"{name} looks like a mask, whose ids resizing would blend. Keep them exact "
        f"with {mask}, or store it as a picture with {image}",
        Note.PAINTED: f"{name} looks like a mask in colours, which resizing would blend. Map them "
        f"to ids with {flags(mask_ids={name: 'COLOURS.csv'})}, or keep the picture with {image}",
    }[note]
