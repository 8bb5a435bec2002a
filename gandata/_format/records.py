"""TFRecord framing and `tf.train.Example`, without TensorFlow. Every read checks both CRCs."""

import itertools
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import IO, Any

from google_crc32c import value as crc32c

Stored = bytes | int | tuple[float, ...] | list[bytes] | list[int]

HEADER, FOOTER = 12, 4
MAX_RECORD = 2**31  # a protocol buffer's limit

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


def sound_payload(record: bytes, salt: int) -> bytes | None:
    payload = record[HEADER:-FOOTER]
    is_sound = record[:HEADER] == _header(len(payload))
    return payload if is_sound and record[-FOOTER:] == _checksum(payload, salt) else None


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


def split_first(payload: bytes, name: str, length: int) -> tuple[memoryview, bytes]:
    """The bytes of an Example's first feature, uncopied, and an Example of its other features."""
    header = _feature_header(name, _BYTES, length)
    start = payload.find(header, 2, len(header) + 6) + len(header)  # after a tag and a varint
    if start < len(header):
        raise RecordError(f"it does not begin with the {length:,} bytes of {name}")
    rest = payload[start + length :]
    return memoryview(payload)[start : start + length], _sized(1, len(rest)) + rest


def first_bytes(start: bytes) -> bytes:
    """What the start of an Example holds of `image`, which is its first feature."""
    at = start.index(b"\x0a\x05image") + 7
    for _ in range(3):  # Feature > list > value, each a tag and a varint
        at += 2 + sum(1 for _ in itertools.takewhile((0x7F).__lt__, start[at + 1 : at + 6]))
    return start[at:]


@cache
def _example_type() -> Any:
    """`tf.train.Example`, in a pool of our own, so that it can't clash with TensorFlow's."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for message, members in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for number, (name, kind, label) in enumerate(members, 1):
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind}"}
            described.field.add(name=name, number=number, label=f"LABEL_{label}", **typed)
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def decode_example(payload: bytes) -> dict[str, Sequence[Any]]:
    """Any Example's features: sequences of bytes, floats or ints."""
    from google.protobuf.message import DecodeError

    try:
        entries = _example_type().FromString(payload).features.entries
    except DecodeError as error:
        raise RecordError(f"it is not a tf.train.Example ({error})") from None
    return {
        entry.name: (lists := entry.feature).bytes.value or lists.ints.value or lists.floats.value
        for entry in entries
    }
