"""What decoding or storing one value can show. Only the whole dataset says if that matters."""

import enum


class Note(enum.Enum):
    """Receipts and files of rows hold these numbers."""

    DARK = 1  # it has 16 bits, and uses at most a quarter of their range
    DEEP = 2  # it has 16 bits, and keeps 8
    DEPTH = 3  # the same, of a grey field
    PAGES = 4  # a TIFF has further pages, or bands that no option keeps
    BAND = 5  # a TIFF has a fourth band that is not alpha
    LOSSY = 6  # a mask was compressed with loss
    ALPHA = 7  # a mask's ids were in its alpha channel
    UNLISTED = 8  # a mask has pixels that its table of ids lacks
    FRAMES = 9  # it is an animation
    LINES = 10  # a text has several sentences, each on a line
    EMPTY = 11  # a text is empty
    GLYPH = 12  # without its alpha channel it is blank
    MASK = 13  # a field of kind image looks like a mask
    PAINTED = 14  # the same, in colours
    GROWN = 15  # it is a PNG of a lossy file that could not be kept, and so is far larger
