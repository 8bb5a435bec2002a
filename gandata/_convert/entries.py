"""Examples that are not rendered yet, as the entries of a spool or a plan file.

An entry is a header and a body. A shard's `inputs` digests each entry's length and its body's
checksum, so both must stay as every release has made them. The offset of an archive's member is
in the header, so that a member that merely moves does not make its shard stale.
"""

import marshal
import struct
from collections.abc import Iterator
from typing import IO, Any

from google_crc32c import value as crc32c

from gandata._convert.renderer import Done
from gandata._format.schema import Example, Missing
from gandata._sources.files.tree import File

_HEADER = struct.Struct("<Qq")  # the body's length, the image's offset
_MARSHAL_VERSION = 2  # the last that gives equal bytes for equal values


def encode_entry(example: Example) -> tuple[bytes, int]:
    """The entry, and its body's checksum."""
    key, _, fields = example
    image, offset = fields["image"], -1
    if type(image) is File:
        offset = image.offset
        image = [image.path, image.size, image.stamp, image.packed, image.method]
    label = fields.get("label")
    values = [
        key,
        _plain(label) if type(label) is Missing else label,
        _plain(image) if type(image) in (Missing, Done) else image,
    ]
    if len(fields) > 1 + (label is not None):
        others = sorted(fields.keys() - {"image", "label"})
        values.append({name: _plain(fields[name]) for name in others})
    body = marshal.dumps(tuple(values), _MARSHAL_VERSION)
    return _HEADER.pack(len(body), offset) + body, crc32c(body)


def split_entries(file: IO[bytes]) -> Iterator[bytes]:
    while header := file.read(_HEADER.size):
        yield header + file.read(_HEADER.unpack(header)[0])


def decode_entry(entry: bytes, split: str) -> Example:
    key, label, image, *others = marshal.loads(memoryview(entry)[_HEADER.size :])
    if type(image) is list:
        image.insert(3, _HEADER.unpack_from(entry)[1])
    fields = {"image": image} if label is None else {"image": image, "label": label}
    fields.update(*others)
    for name, value in fields.items():
        if type(value) in (list, dict):
            fields[name] = (
                File(key, *value)
                if type(value) is list
                else (Done if "data" in value else Missing)(**value)
            )
    return Example(key, split, fields)


def _plain(value: Any) -> Any:
    """marshal takes only the built-in types. No other value is a list or a dict."""
    return (
        list(value[1:])
        if type(value) is File
        else value._asdict()
        if type(value) in (Missing, Done)
        else value
    )
