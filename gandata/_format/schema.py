"""An example, and the schema that says what its fields are."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gandata._format import records
from gandata._format.kinds import Field

Schema = Mapping[str, Field]


class Example(NamedTuple):
    """The same type from the source to the record, and back. Only its fields' values change.

    A source gives each image as a `File`, as encoded bytes or as `Raw` pixels. Rendering turns
    those into stored values, which the schema's fields can decode.
    """

    key: str
    split: str
    fields: dict[str, Any]


def to_record(example: Example) -> bytes:
    """A rendered example, framed. The image comes first and the key second, in every release."""
    features = {"image": b"", "key": example.key.encode()} | example.fields
    return records.frame(records.encode_example(features))


def from_payload(payload: bytes, split: str, schema: Schema) -> Example:
    """The stored values of the schema's fields."""
    features = records.decode_example(payload)
    try:
        fields = {name: field.stored(features[name]) for name, field in schema.items()}
        return Example(features["key"][0].decode(), split, fields)
    except (LookupError, AttributeError, UnicodeDecodeError):
        raise records.RecordError("it lacks its key or one of the dataset's fields") from None
