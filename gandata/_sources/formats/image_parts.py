"""Image files that are listed and read in parts. The rules run once, on the parts' summaries."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gandata._format.kinds import UNLABELLED, ClassField, Field
from gandata._format.schema import Example
from gandata._sources.files import names
from gandata._sources.files.layout import Layout
from gandata._sources.files.tree import Tree
from gandata._sources.formats import image_files
from gandata._sources.intake import kind_of_file, new_field
from gandata._sources.options import Options
from gandata._sources.rules.ruling import Ruling
from gandata._sources.rules.summary import Summary
from gandata._sources.source import Item, check_spellings

_MOST_NAMES_SENT = 10**7  # each part gets the list of classes, unless that comes to more in all


class Context(NamedTuple):
    """What the whole source says about one part."""

    ruling: Ruling
    classes: dict[str, int | str] | None  # the value for each of its classes, if folders give any


def needs_one_listing(options: Options) -> bool:
    """Tables and patterns tie the files of one part to those of another."""
    has_patterns = options.images or any("{" in where for where in options.partners.values())
    return bool(options.labels or options.splits or options.columns or has_patterns)


def fields_from_files(options: Options) -> dict[str, Field]:
    return {
        name: new_field(name, options.kinds.get(name) or kind_of_file(where, name))
        for name, where in options.partners.items()
        if name not in options.json_keys or name in options.kinds  # only the values can tell
    }


def settle(ruling: Ruling, parts: Sequence[Summary]) -> tuple[dict[str, Field], list[Context]]:
    """The schema, but for the image, and a context for each part."""
    options, places = ruling.options, ruling.layout.places
    schema = fields_from_files(options) | dict(ruling.fields)
    classes = (
        () if ruling.has_labels else names.class_order({p.label for p in places.values()} - {""})
    )
    values: dict[str, int | str] = dict(zip(classes, classes, strict=True))
    if classes:
        schema["label"] = new_field("label", options.kinds.get("label", "class"))
    if are_classes := isinstance(schema.get("label"), ClassField) and bool(classes):
        check_spellings(() if "label" in options.kinds else classes)
        if not ruling.splits_by_name:
            image_files.check_classes(classes, {(p.label, p.split) for p in places.values()})
        if len(classes) * len(parts) <= _MOST_NAMES_SENT:
            schema["label"], values = ClassField(classes), {c: n for n, c in enumerate(classes)}
    contexts = []
    for part in parts:
        held = {f: places[f] for f in (*part.folders, *part.masks) if f in places}
        known = {p.label: values[p.label] for p in held.values() if p.label and classes}
        own = replace(ruling, layout=Layout(ruling.layout.wrapping, held))
        contexts.append(Context(own, known if are_classes else None))
    return schema, contexts


def read(tree: Tree, options: Options, context: Context) -> Iterator[Item]:
    if not tree.files:
        return
    source = image_files.read(tree, options, context.ruling)
    values: list[int | str] = []
    if context.classes is not None:  # the examples' ids are only this part's
        values = [context.classes[name] for name in source.schema.get("label", Field()).names]
        values.append(UNLABELLED)
    for item in source.items:
        if values and isinstance(item, Example):
            item.fields["label"] = values[item.fields.get("label", UNLABELLED)]
        yield item
