"""The one check that every example passes, wherever it came from, before it becomes a record."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from gandata._console import Tally, some
from gandata._convert.render.renderer import Renderer, about
from gandata._format import records
from gandata._format.kinds import UNLABELLED, ClassField, Field
from gandata._format.pixels import Raw
from gandata._format.schema import Example, in_record_order, pictures_of
from gandata._images.errors import BadImage, TooSmall
from gandata._images.render import Rendered, Rendering
from gandata._sources.files.tree import MAX_MEMBER, OVER_LIMIT, DamagedMember, File, read_file
from gandata._sources.intake import Intake, intake
from gandata._sources.values import Missing, Undecided
from gandata._storage.location import Location


class Record(NamedTuple):
    framed: bytes
    label: Any
    pictures: dict[str, Rendered]


@dataclass(frozen=True)
class Gate:
    schema: dict[str, Field]
    rendering: Rendering  # of `image`
    halves: dict[str, str]  # for each field that is cut from the source's image, its side
    text_encoding: str | None = None
    by_name: frozenset[str] = frozenset()  # the fields whose values don't have their ids yet

    @cached_property
    def others(self) -> dict[str, Field]:
        return {name: f for name, f in self.schema.items() if name not in ("image", "label")}

    @cached_property
    def renderer(self) -> Renderer:
        return Renderer(self.rendering, pictures_of(self.schema), self.halves)

    @cached_property
    def intakes(self) -> dict[str, Intake]:
        """For the fields that an example must come with."""
        return {
            name: intake(field, text_encoding=self.text_encoding, by_name=name in self.by_name)
            for name, field in self.schema.items()
            if name not in self.halves or name == "image"
        }

    @cached_property
    def _features(self) -> dict[str, Any]:
        return dict.fromkeys(in_record_order([*self.schema, "key"]))

    def record(self, example: Example, root: Location, notes: Tally) -> Record:
        """Raises `BadImage` if it does not fit the schema. Call it under `strict_pillow`."""
        values, features = self.values(example, root), self._features.copy()
        features["key"], pictures = example.key.encode(), self.renderer.render(values)
        noted = set()
        for name, picture in pictures.items():
            features[name] = picture.data
            noted.add(picture.note)
        for name, taken in self.intakes.items():
            if name not in pictures:
                try:
                    features[name] = stored = taken.stored(values[name])
                    if not taken.field.fits(stored):
                        raise BadImage(f"it is not like the others: {taken.field.describe()}")
                except BadImage as reason:
                    raise about(name, reason) from None
                noted.add(taken.note(stored))
        for note in filter(None, noted):
            notes.add(note.name, example.key)
        framed = records.frame(records.encode_example(features))
        return Record(framed, features.get("label"), pictures)

    def block(self, examples: list[Example]) -> list[bytes] | None:
        """The framed records of an array's rows, if they fit the schema as they are.

        Each distinct shape and class is checked once, which halves the time for small images.
        """
        label = self.schema.get("label", ClassField())
        if self.others or self.halves or self.by_name or not isinstance(label, ClassField):
            return None
        names, rows = self.schema.keys(), [example.fields for example in examples]
        if not all(row.keys() == names and type(row.get("image")) is Raw for row in rows):
            return None
        shape, *other_shapes = {row["image"].shape for row in rows}
        ids = {row["label"] for row in rows} if "label" in names else ()
        if other_shapes or not self.rendering.copies(shape) or not all(map(label.fits, ids)):
            return None
        features = (
            self._features | fields | {"image": fields["image"].data, "key": key.encode()}
            for key, _, fields in examples
        )
        return list(map(records.frame, map(records.encode_example, features)))

    def values(self, example: Example, root: Location) -> dict[str, Any]:
        """The expected fields' values, with their files read, each in a form of its kind."""
        fields, intakes = example.fields, self.intakes
        if fields.keys() != intakes.keys() or not self._has_forms(fields):
            fields = with_contents(root, self._decided(example)).fields
            self._settle_names(fields)
            for name, taken in intakes.items():
                if not isinstance(fields[name], taken.forms):
                    raise about(name, BadImage(f"most are {taken.field.kind}, and this is not"))
        return fields

    def _has_forms(self, fields: dict[str, Any]) -> bool:
        return all(isinstance(fields[name], taken.forms) for name, taken in self.intakes.items())

    def _decided(self, example: Example) -> Example:
        for name, value in example.fields.items():
            if isinstance(value, Undecided):
                taken = self.intakes.get(name)
                if taken and taken.field.kind != value.kind:
                    example.fields[name] = taken.prepared(value.given)
                else:
                    example.fields[name] = value.value
        return example

    def _settle_names(self, fields: dict[str, Any]) -> None:
        if isinstance(self.schema.get("label"), ClassField):
            fields.setdefault("label", UNLABELLED)
        elif "label" in self.by_name - self.schema.keys():  # no example has a class
            fields.pop("label", None)
        if fields.keys() - (self.halves.keys() - {"image"}) != self.intakes.keys():
            own, usual = some(sorted(fields), 9), some(sorted(self.intakes), 9)
            raise BadImage(f"it has the fields {own}, and most have {usual}")


def fetched(root: Location, example: Example) -> Example:
    """The example with its files read, unless one is bad: the gate reports that."""
    with suppress(BadImage):
        with_contents(root, example)
    return example


def with_contents(root: Location, example: Example) -> Example:
    for name in in_record_order(example.fields):
        if isinstance(value := example.fields[name], (File, Missing)):
            try:
                example.fields[name] = _content(root, value)
            except BadImage as reason:
                raise about(name, reason) from None
    return example


def _content(root: Location, file: File | Missing) -> bytes:
    """An I/O error passes through: it says nothing about the image, so it stops the run."""
    if isinstance(file, Missing):
        raise (TooSmall if file.is_unwanted else BadImage)(file.reason)
    if file.size > MAX_MEMBER and file.offset >= 0:
        raise BadImage(f"{OVER_LIMIT} for a member of an archive")
    try:
        return read_file(root, file)
    except DamagedMember as error:
        raise BadImage(str(error)) from None
