"""What Pillow doesn't check or get right in a PNG file."""

import zlib
from collections.abc import Collection

from PIL import Image

from gandata._images.errors import BadImage


def is_plain(data: bytes) -> bool:
    """Check the chunks' CRCs, as Pillow doesn't; say whether it is whole, still and 8-bit."""
    view, position = memoryview(data), 8
    plain = data[12:16] == b"IHDR" and data[24] == 8 and data[25] != 3
    previous, seen_data = b"", False
    while position + 12 <= len(data):
        end = position + 8 + int.from_bytes(view[position : position + 4])
        tag = data[position + 4 : position + 8]
        if end + 4 > len(data):
            break
        if zlib.crc32(view[position + 4 : end]) != int.from_bytes(view[end : end + 4]):
            if tag == b"IDAT":
                raise BadImage("damaged PNG (its pixels fail their checksum)")
            plain = False
        if tag == b"IEND":
            return plain
        if tag == b"IDAT":
            plain &= previous == b"IDAT" or not seen_data
            seen_data = True
        elif tag in (b"tRNS", b"acTL") or (tag[:1].isupper() and position > 8):
            plain = False
        previous, position = tag, end + 4
    return False


def scale_color_key(image: Image.Image, depth: int) -> None:
    """Pillow brings a PNG's samples to 8 bits, and leaves its transparent colour as it was."""
    key = image.info.get("transparency")
    if image.mode == "L" and isinstance(key, int) and depth < 8 and key < 2**depth:
        image.info["transparency"] = key * 255 // (2**depth - 1)
    elif image.mode == "RGB" and isinstance(key, tuple) and depth == 16:
        image.info["transparency"] = tuple(sample >> 8 for sample in key)


def without_optional_chunks(data: bytes, keep: Collection[bytes] = ()) -> bytes:
    """The chunks that the pixels need, and those in `keep` unless they are damaged."""
    parts, position = [data[:8]], 8
    while position + 12 <= len(data):
        end = position + 12 + int.from_bytes(data[position : position + 4])
        chunk, position = data[position:end], end
        is_wanted = chunk[4:8] in keep and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        if is_wanted or chunk[4:5].isupper():
            parts.append(chunk)
        if chunk[4:8] == b"IEND":
            break
    return b"".join(parts)
