"""Image files that are listed and read in parts. The rules run once, on the parts' summaries."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gandata._format.kinds import UNLABELLED, ClassField, Field
from gandata._format.schema import Example
from gandata._sources.files import names
from gandata._sources.files.layout import Layout
from gandata._sources.files.tree import Tree
from gandata._sources.formats import image_files
from gandata._sources.intake import kind_of_file, new_field, prepared
from gandata._sources.options import Options
from gandata._sources.rules.ruling import Ruling
from gandata._sources.rules.summary import Summary
from gandata._sources.source import Item, check_spellings

_MOST_NAMES_SENT = 10**7  # each part gets the list of classes, unless that comes to more in all


class Context(NamedTuple):
    """What the whole source says about one part."""

    ruling: Ruling
    classes: dict[str, Any]  # the label for each of its folders' classes, and under "" for none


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
    schema, labels = fields_from_files(ruling.options) | dict(ruling.fields), dict[str, Any]()
    wrapping, places, _ = ruling.layout
    if not ruling.has_labels and any(place.label for place in places.values()):
        schema["label"], labels = _labels(ruling, len(parts))
    contexts = []
    for part in parts:
        held = {f: places[f] for f in (*part.folders, *part.masks) if f in places}
        known = {name: labels[name] for name in {"", *(p.label for p in held.values())} if labels}
        contexts.append(Context(replace(ruling, layout=Layout(wrapping, held)), known))
    return schema, contexts


def _labels(ruling: Ruling, parts: int) -> tuple[Field, dict[str, Any]]:
    """The field that the folders give, and its value for each class."""
    places, kind = ruling.layout.places.values(), ruling.options.kinds.get("label")
    classes = names.class_order({place.label for place in places} - {""})
    if kind in ("number", "tags"):
        label = new_field("label", kind)
        return label, {name: prepared(label, name) for name in ("", *classes)}
    check_spellings(() if kind else classes)
    if not ruling.splits_by_name:
        image_files.check_classes(classes, {(place.label, place.split) for place in places})
    if len(classes) * parts > _MOST_NAMES_SENT:
        return ClassField(), {"": UNLABELLED} | {name: name for name in classes}
    return ClassField(classes), {"": UNLABELLED} | {name: n for n, name in enumerate(classes)}


def read(tree: Tree, options: Options, context: Context) -> Iterator[Item]:
    if not tree.files:
        return
    source = image_files.read(tree, options, context.ruling)
    label = source.schema.get("label", ClassField())
    is_renamed = bool(context.classes) and isinstance(label, ClassField)  # its ids are its own
    labels = [context.classes[name] for name in (*label.names, "") if is_renamed]
    for item in source.items:
        if is_renamed and isinstance(item, Example):
            item.fields["label"] = labels[item.fields.get("label", UNLABELLED)]
        yield item
