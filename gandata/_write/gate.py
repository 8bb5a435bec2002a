"""The one check that every example passes, wherever it came from, before it becomes a record."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from gandata._base.console import Tally, some
from gandata._base.wording import Advice
from gandata._format import records
from gandata._format.kinds import UNLABELLED, ClassField, Field, RaggedValue
from gandata._format.pixels import Raw
from gandata._format.schema import Example, in_record_order, pictures_of, to_payload
from gandata._images.errors import BadImage, TooSmall
from gandata._images.render import Rendered, Rendering
from gandata._sources.files.tree import MAX_MEMBER, OVER_LIMIT, DamagedMember, File, read_file
from gandata._sources.intake.base import Intake
from gandata._sources.settings import Settings
from gandata._sources.values import Missing, Undecided
from gandata._storage.location import Location
from gandata._write.renderer import Opened, Renderer, Values


class Record(NamedTuple):
    framed: bytes
    label: Any
    pictures: dict[str, Rendered]
    defaulted: list[str]  # the fields that got their default
    shapes: dict[str, tuple[int, ...]]  # of `image`, and of the ragged arrays


@dataclass(frozen=True)
class Gate:
    schema: dict[str, Field]
    rendering: Rendering  # of `image`
    halves: dict[str, str]  # for each field that is cut from the source's image, its side
    settings: Settings = field(default_factory=Settings)
    by_name: frozenset[str] = frozenset()  # the fields whose values don't have their ids yet

    @cached_property
    def others(self) -> dict[str, Field]:
        return {name: f for name, f in self.schema.items() if name not in ("image", "label")}

    @cached_property
    def renderer(self) -> Renderer:
        return Renderer(self.rendering, pictures_of(self.schema), self.halves, self.settings)

    @cached_property
    def intakes(self) -> dict[str, Intake]:
        """For the fields that an example must come with."""
        return {
            name: self.settings.intake(name, described, name in self.by_name)
            for name, described in self.schema.items()
            if name not in self.halves or name == "image"
        }

    def record(self, example: Example, root: Location, notes: Tally) -> Record:
        """Raises `BadImage` if it does not fit the schema. Call it under `strict_pillow`."""
        values, defaulted = self.values(example, root)
        pictures = self.renderer.render(values)
        stored = self._besides(pictures, values, example.key, notes)
        stored |= {name: picture.data for name, picture in pictures.items()}
        framed = records.frame(to_payload(example.key, stored, self.schema))
        shapes = {
            name: value.shape for name, value in stored.items() if isinstance(value, RaggedValue)
        }
        shapes |= {"image": pictures["image"].shape[:2]} if pictures else {}
        return Record(framed, stored.get("label"), pictures, defaulted, shapes)

    def check(self, example: Example, root: Location, notes: Tally) -> None:
        """As `record`, but no picture is resized or encoded."""
        values, _ = self.values(example, root)
        self._besides(self.renderer.checked(values), values, example.key, notes)

    def _besides(
        self, pictures: Mapping[str, Opened], values: Values, key: str, notes: Tally
    ) -> dict[str, Any]:
        """The stored values of the other fields. If they are sound, `notes` gains every field's."""
        stored, noted = {}, {name: picture.note for name, picture in pictures.items()}
        for name, taken in self.intakes.items():
            if name not in pictures:
                try:
                    stored[name] = taken.stored(values[name])
                    if not taken.field.fits(stored[name]):
                        raise BadImage(f"it is not like the others: {taken.field.describe()}")
                except BadImage as reason:
                    raise reason.about(name) from None
                noted[name] = taken.note(stored[name])
        for name, note in noted.items():
            if note:
                notes.add((note, name), key)
        return stored

    def block(self, examples: list[Example]) -> list[bytes] | None:
        """The framed records of an array's rows, if they fit the schema as they are.

        Each distinct shape and class is checked once, which halves the time for small images.
        """
        label = self.schema.get("label", ClassField())
        is_plain = not (self.others or self.halves or self.by_name or self.settings.defaults)
        if not is_plain or not isinstance(label, ClassField):
            return None
        names, rows = self.schema.keys(), [example.fields for example in examples]
        if not all(row.keys() == names and type(row.get("image")) is Raw for row in rows):
            return None
        shape, *other_shapes = {row["image"].shape for row in rows}
        ids = {row["label"] for row in rows} if "label" in names else ()
        if other_shapes or not self.rendering.copies(shape) or not all(map(label.fits, ids)):
            return None
        return [
            records.frame_image(row["image"].data, key, row.get("label"))
            for key, _, row in examples
        ]

    def values(self, example: Example, root: Location) -> tuple[dict[str, Any], list[str]]:
        """Each expected field's value in a form of its kind, and the fields that got a default."""
        fields = with_contents(root, self._decided(example)).fields
        if isinstance(self.schema.get("label"), ClassField):
            fields.setdefault("label", UNLABELLED)
        elif "label" in self.by_name - self.schema.keys():  # no example has a class
            fields.pop("label", None)
        defaulted = fill_in(fields, self.intakes)
        if fields.keys() - (self.halves.keys() - {"image"}) != self.intakes.keys():
            found, usual = some(sorted(fields), 9), some(sorted(self.intakes), 9)
            raise BadImage(f"it has the fields {found}, and most have {usual}")
        for name, taken in self.intakes.items():
            if not isinstance(fields[name], taken.forms):
                raise BadImage(f"most are {taken.field.kind}, and this is not").about(name)
        return fields, defaulted

    def _decided(self, example: Example) -> Example:
        for name, value in example.fields.items():
            if isinstance(value, Undecided):
                taken = self.intakes.get(name)
                if taken and taken.field.kind != value.kind:
                    example.fields[name] = taken.prepared(value.given)
                else:
                    example.fields[name] = value.value
        return example


def fill_in(fields: dict[str, Any], intakes: dict[str, Intake]) -> list[str]:
    """Put in the defaults, and name those fields. Raises `BadImage` if another value is missing."""
    defaulted = []
    for name in in_record_order(fields):
        value, taken = fields[name], intakes.get(name)
        try:
            if taken and taken.default is not None and taken.is_absent(value):
                fields[name] = taken.stand_in
                defaulted.append(name)
            elif isinstance(value, Missing):
                hint = taken.default_hint if taken and value.is_absent else None
                advice = value.advice if hint is None else Advice("defaults", hint, name)
                raise (TooSmall if value.is_unwanted else BadImage)(value.reason, advice)
        except BadImage as reason:
            raise reason.about(name) from None
    return defaulted


def with_contents(root: Location, example: Example) -> Example:
    """The example with its files read. An I/O error says nothing about it, and stops the run."""
    fields = example.fields
    for name, value in () if isinstance(fields.get("image"), Missing) else fields.items():
        if isinstance(value, File):
            fields[name] = _content(root, value)
    return example


def _content(root: Location, file: File) -> bytes | Missing:
    if file.size > MAX_MEMBER and file.offset >= 0:
        return Missing(f"{OVER_LIMIT} for a member of an archive")
    try:
        return read_file(root, file)
    except DamagedMember as error:
        return Missing(str(error))
