"""TFRecord framing and `tf.train.Example`, without TensorFlow. Every read checks both CRCs."""

import itertools
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import IO, Any

import numpy as np
from google_crc32c import value as crc32c

Stored = bytes | int | tuple[float, ...] | list[bytes] | list[int]

HEADER, FOOTER = 12, 4
_VIEWED = 32 << 10
MAX_RECORD = 2**31  # a protocol buffer's limit

_VARINT = rb"[\x80-\xff]*[\0-\x7f]"
# Features > entry > its name, and Feature > list > value: each has a tag and a length.
_IMAGE_START = re.compile(rb"\n%b\n%b\n\x05image\x12%b\n%b\n(%b)" % ((_VARINT,) * 5))
_BYTES, _FLOATS, _INTEGERS = 1, 2, 3  # the fields of tf.train.Feature
# tf.train.Example and its parts. Each message's fields are numbered from 1.
_MESSAGES = {
    "Example": [("features", "Features", "OPTIONAL")],
    "Features": [("entries", "Entry", "REPEATED")],
    "Entry": [("name", "STRING", "OPTIONAL"), ("feature", "Feature", "OPTIONAL")],
    "Feature": [(name.lower(), name, "OPTIONAL") for name in ("Bytes", "Floats", "Ints")],
    "Bytes": [("value", "BYTES", "REPEATED")],
    "Floats": [("value", "FLOAT", "REPEATED")],
    "Ints": [("value", "INT64", "REPEATED")],
    # Read as this, many Examples in a row merge into one list of names and one of each type.
    "Merged": [("features", "MergedFeatures", "OPTIONAL")],
    "MergedFeatures": [("entry", "MergedEntry", "OPTIONAL")],
    "MergedEntry": [("names", "STRING", "REPEATED"), ("feature", "Feature", "OPTIONAL")],
}


class RecordError(ValueError):
    """A record is cut off, corrupt, or not an Example."""


def _checksum(data: bytes, salt: int = 0) -> bytes:
    crc: int = crc32c(data) ^ salt
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


@lru_cache(maxsize=4096)
def _header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + _checksum(packed)


def frame(payload: bytes, salt: int = 0) -> bytes:
    return b"".join((_header(len(payload)), payload, _checksum(payload, salt)))


def has_checksum(payload: bytes, checksums: bytes, row: int) -> bool:
    """Whether the record's last bytes are those that a shard lists for this row."""
    return _checksum(payload) == checksums[FOOTER * row : FOOTER * (row + 1)]


def sound_payload(record: bytes, salt: int = 0) -> Any:
    """None if it is damaged. A large one is a view: copying would hold the interpreter's lock."""
    length = len(record) - HEADER - FOOTER
    if length < 0 or record[:HEADER] != _header(length):
        return None
    if length < _VIEWED:
        payload: Any = record[HEADER:-FOOTER]
        return payload if record[-FOOTER:] == _checksum(payload, salt) else None
    payload = np.frombuffer(record, np.uint8, length, HEADER)  # crc32c takes no memoryview
    return payload.data if record[-FOOTER:] == _checksum(payload, salt) else None


def payload_length(header: bytes) -> int:
    if len(header) < HEADER:
        raise RecordError("it is cut off")
    if header[8:HEADER] != _checksum(header[:8]):
        raise RecordError("its length fails the CRC check")
    return int.from_bytes(header[:8], "little")


def unframe(record: bytes) -> bytes:
    payload = record[HEADER:-FOOTER]
    if record[:HEADER] != _header(len(payload)):
        payload_length(record[:HEADER])
        raise RecordError("it is cut off")
    if record[-FOOTER:] != _checksum(payload):
        raise RecordError("it fails the CRC check")
    return payload


def _checked(payload: bytes, footer: bytes) -> bytes:
    if len(footer) < FOOTER:
        raise RecordError("it is cut off")
    if footer != _checksum(payload):
        raise RecordError("it fails the CRC check")
    return payload


def payloads(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Each record of a file of `size` bytes."""
    offset = 0
    while offset < size:
        try:
            length = payload_length(file.read(HEADER))
            if length > min(MAX_RECORD, size - offset):
                raise RecordError("it is cut off")
            yield _checked(file.read(length), file.read(FOOTER))
        except RecordError as error:
            raise RecordError(f"the record at byte {offset:,} is damaged: {error}") from None
        offset += HEADER + length + FOOTER


def salvaged(file: IO[bytes]) -> Iterator[bytes | None]:
    """Each record, or None for a damaged one, for as long as their lengths are sound."""
    with suppress(RecordError):
        while (length := payload_length(file.read(HEADER))) <= MAX_RECORD:
            payload = file.read(length)
            yield payload if file.read(FOOTER) == _checksum(payload) else None


def index_text(lengths: list[int]) -> bytes:
    """The index file of a shard whose framed records have these lengths."""
    offsets = itertools.accumulate(lengths, initial=0)
    return b"".join(b"%d %d\n" % span for span in zip(offsets, lengths, strict=False))


def _varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


@lru_cache(maxsize=4096)
def _sized(number: int, length: int) -> bytes:
    """What precedes the content of a length-delimited field of a protocol buffer."""
    return _varint(number << 3 | 2) + _varint(length)


@lru_cache(maxsize=4096)
def _feature_header(name: str, kind: int, length: int) -> bytes:
    """What precedes one feature's content: map entry > Feature > list > value."""
    header = _sized(1, length) if length or kind == _BYTES else b""
    header = _sized(kind, len(header) + length) + header
    header = _sized(2, len(header) + length) + header
    header = _sized(1, len(name.encode())) + name.encode() + header
    return _sized(1, len(header) + length) + header


@lru_cache(maxsize=4096)
def _integer_feature(name: str, value: int) -> bytes:
    return _feature_header(name, _INTEGERS, len(_varint(value))) + _varint(value)


def _list_feature(name: str, values: list[Any]) -> bytes:
    if isinstance(values[0], int):
        packed = b"".join(map(_varint, values))
        return _feature_header(name, _INTEGERS, len(packed)) + packed
    body = b"".join(_sized(1, len(value)) + value for value in values)
    for number in (_BYTES, 2):
        body = _sized(number, len(body)) + body
    body = _sized(1, len(name.encode())) + name.encode() + body
    return _sized(1, len(body)) + body


def encode_example(features: Mapping[str, Stored]) -> bytes:
    """An Example's bytes, with its features in the given order, which protobuf doesn't promise."""
    parts: list[bytes] = []
    for name, value in features.items():
        if isinstance(value, bytes):
            parts += _feature_header(name, _BYTES, len(value)), value
        elif isinstance(value, int):
            parts.append(_integer_feature(name, value))
        elif isinstance(value, list):
            parts.append(_list_feature(name, value))
        else:
            packed = struct.pack(f"<{len(value)}f", *value)
            parts += _feature_header(name, _FLOATS, len(packed)), packed
    return b"".join([_sized(1, sum(map(len, parts))), *parts])


def frame_image(image: bytes, key: str, label: int | None) -> bytes:
    """The commonest record, framed, in half the time that `encode_example` would take."""
    rest = _feature_header("key", _BYTES, len(name := key.encode())) + name
    rest += b"" if label is None else _integer_feature("label", label)
    start = _feature_header("image", _BYTES, len(image))
    return frame(b"".join((_sized(1, len(start) + len(image) + len(rest)), start, image, rest)))


def split_image(payload: bytes) -> tuple[memoryview, bytes]:
    """The bytes of `image`, uncopied, and an Example of the other features, which follow it."""
    start, length = image_span(payload)
    rest = payload[start + length :]
    return memoryview(payload)[start : start + length], _sized(1, len(rest)) + rest


def image_span(payload: bytes) -> tuple[int, int]:
    """Where the bytes of `image` start, and their length. The start of an Example will do."""
    if (found := _IMAGE_START.match(payload)) is None:
        raise RecordError("it does not begin with its image")
    return found.end(), sum((byte & 0x7F) << 7 * n for n, byte in enumerate(found[1]))


@cache
def _message_type(message_name: str) -> Any:
    """In a pool of our own, so that it can't clash with TensorFlow's."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for message, members in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for number, (name, kind, label) in enumerate(members, 1):
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind}"}
            described.field.add(name=name, number=number, label=f"LABEL_{label}", **typed)
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(message_name))


def decode_example(payload: bytes) -> dict[str, Sequence[Any]]:
    """Any Example's features: sequences of bytes, floats or ints."""
    from google.protobuf.message import DecodeError

    try:
        entries = _message_type("Example").FromString(payload).features.entries
    except DecodeError as error:
        raise RecordError(f"it is not a tf.train.Example ({error})") from None
    return {
        entry.name: (lists := entry.feature).bytes.value or lists.ints.value or lists.floats.value
        for entry in entries
    }


def decode_alike(payloads: Sequence[bytes]) -> list[dict[str, Sequence[Any]]]:
    """`decode_example` for many small ones in one go, if each feature has a fixed length."""
    from google.protobuf.message import DecodeError

    first, count = decode_example(payloads[0]), len(payloads)
    with suppress(DecodeError):
        entry = _message_type("Merged").FromString(b"".join(payloads)).features.entry
        lists, features = entry.feature, {}
        merged = {
            bytes: lists.bytes.value[:],
            float: lists.floats.value[:],
            int: lists.ints.value[:],
        }
        for kind, values in merged.items():
            typed = [name for name, some in first.items() if some and isinstance(some[0], kind)]
            places = [name for name in typed for _ in first[name]]
            for name in typed if len(values) == count * len(places) else ():
                at = places.index(name)
                columns = (values[at + n :: len(places)] for n in range(len(first[name])))
                features[name] = zip(*columns, strict=True)
        if features.keys() == first.keys() and entry.names[:] == list(first) * count:
            return list(
                map(
                    dict, map(zip, itertools.repeat(features), zip(*features.values(), strict=True))
                )
            )
    return list(map(decode_example, payloads))
