"""What the options say about single fields: their defaults, members and tables of ids."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from gandata._base.console import some
from gandata._base.errors import UsageError
from gandata._base.wording import flag
from gandata._format.kinds import UNLABELLED, ClassField, Field
from gandata._format.schema import Example, Schema
from gandata._images.masks import MaskIds
from gandata._sources.files import names
from gandata._sources.intake import intake
from gandata._sources.intake.base import Intake
from gandata._sources.options import Options
from gandata._sources.source import Item, numbered_classes, one_by_one
from gandata._sources.tables.mask_ids import read_mask_ids
from gandata._sources.values import Missing
from gandata._storage.location import Location


@dataclass(frozen=True)
class Settings:
    """The launcher reads the tables, so that workers need not reach them."""

    text_encoding: str | None = None
    pixel_range: tuple[float, float] | None = None
    asked_for: frozenset[str] = frozenset()
    members: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)
    mask_ids: dict[str, MaskIds] = field(default_factory=dict)
    mask_orientation: str | None = None
    channels: int | None = None  # as the user gave them
    named_like_masks: frozenset[str] = frozenset()  # the fields whose names or paths say so

    @classmethod
    def of(cls, options: Options, root: Location, declared: Collection[str] = ()) -> "Settings":
        """`declared` has the fields whose kinds the source itself gives, as a dataset does."""
        encoding, given = options.text_encoding, options.mask_ids.items()
        return cls(
            encoding,
            options.pixel_range,
            frozenset({*options.kinds, *declared}),
            options.members,
            options.defaults,
            {name: read_mask_ids(table, root, encoding) for name, table in given},
            options.mask_orientation,
            options.channels,
            frozenset(name for name, where in options.fields.items() if names.mask_words(where)),
        )

    def says_mask(self, name: str) -> bool:
        return name in self.named_like_masks or bool(names.mask_words(name))

    def intake(self, name: str, described: Field, by_name: bool = False) -> Intake:
        return intake(
            described,
            text_encoding=self.text_encoding,
            pixel_range=self.pixel_range,
            by_name=by_name,
            is_asked_for=name in self.asked_for,
            member=self.members.get(name),
            default=self.defaults.get(name),
            mask_ids=self.mask_ids.get(name),
        )

    def check(self, schema: Schema) -> None:
        for name in sorted({*self.defaults, *self.mask_ids} - schema.keys()):
            option = flag("defaults" if name in self.defaults else "mask_ids")
            raise UsageError(f"{option}: there is no field {name}, only {some(list(schema))}.")
        for name in self.defaults:
            taken = self.intake(name, schema[name])
            if taken.default_hint is None:
                raise UsageError(f"{name} has the kind {taken.field.kind}, which takes no default.")
            if isinstance(taken.stand_in, Missing):
                raise UsageError(f"The default of {name} won't do: {taken.stand_in.reason}.")


def with_default(classes: tuple[str, ...], taken: Intake) -> tuple[str, ...]:
    """A default is always among the classes or tags. Whole numbers stay the ids."""
    if isinstance(taken.field, ClassField):
        taken = replace(taken, field=ClassField(classes))
    if taken.default is None or isinstance(given := taken.stand_in, Missing):
        return classes
    for name in map(str, given if isinstance(given, tuple) else {given} - {UNLABELLED}):
        is_numbered = bool(classes) and classes == tuple(map(str, range(len(classes))))
        if name in classes:
            continue
        if is_numbered and name.isdecimal() and str(int(name)) == name:
            classes = numbered_classes(int(name) + 1, str(flag("defaults"))).names
        elif is_numbered or classes != names.class_order(classes):
            classes = (*classes, name)
        else:
            classes = names.class_order([*classes, name])
    return classes


def with_default_classes(
    schema: Schema, items: Iterable[Item], options: Options
) -> tuple[Schema, Iterable[Item]]:
    """Where a source lists its classes, add the default, and move the ids that follow it."""
    schema, moves = dict(schema), {}
    for name, default in options.defaults.items():
        if isinstance(old := schema.get(name), ClassField) and old.names:
            schema[name] = new = replace(
                old, names=with_default(old.names, intake(old, default=default))
            )
            if new.names[: len(old.names)] != old.names:
                moves[name] = [*map(new.ids.get, old.names), UNLABELLED]

    def moved() -> Iterator[Item]:
        for item in one_by_one(items):
            for name, ids in moves.items():
                if isinstance(item, Example) and isinstance(item.fields.get(name), int):
                    item.fields[name] = ids[item.fields[name]]
            yield item

    return schema, moved() if moves else items
