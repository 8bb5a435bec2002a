"""Archives of images, such as WebDataset's or ImageNet's, with each listed and read by a worker."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from gandata._base.console import counted
from gandata._base.errors import DatasetError, UsageError
from gandata._base.wording import flag, flags
from gandata._format.kinds import UNLABELLED, Field, NumberField
from gandata._format.schema import Example, Schema
from gandata._sources import rules
from gandata._sources.files import names, nested
from gandata._sources.files.layout import Layout
from gandata._sources.files.tree import File, Tree
from gandata._sources.formats import image_files
from gandata._sources.intake import kind_of_file, new_field
from gandata._sources.options import Options
from gandata._sources.rules.ruling import Ruling
from gandata._sources.rules.summary import Summary
from gandata._sources.source import Item, Parts, Source, with_image
from gandata._sources.tables.join import is_usual_table


def read(tree: Tree, inner: list[File], options: Options) -> Source:
    """A source whose `inner` archives stay unopened here, and are its parts if they can be."""
    halves = {name: new_field(name, options.kinds.get(name, "image")) for name in options.halves}
    schema = _fields_from_files(options) | halves
    # Tables and patterns tie the files of one archive to those of another.
    has_table = options.labels or options.splits or any(map(is_usual_table, tree.files))
    has_patterns = options.images or any("{" in where for where in options.partners.values())
    parts = None
    has_loose_images = any(names.is_image(file.name) for file in tree.files)
    if len(inner) > 1 and not (has_table or has_patterns or options.columns or has_loose_images):
        parts = Parts(_Archives(tree.shown, options), replace(tree, files=inner))
    return Source(counted(len(inner), "archive"), (), with_image(schema), tree.root, parts, True)


def _fields_from_files(options: Options) -> dict[str, Field]:
    return {
        name: new_field(name, options.kinds.get(name) or kind_of_file(where, name))
        for name, where in options.partners.items()
        if name not in options.json_keys or name in options.kinds  # only the values can tell
    }


@dataclass(frozen=True)
class _Archives:
    shown: str
    options: Options

    def survey(self, tree: Tree) -> Summary:
        listed = nested.opened(tree, tree.files)
        for table in filter(is_usual_table, listed.files):
            fix = f"Take it out, and give it as {flag('labels')}."
            raise UsageError(f"{listed.where(table)} is a table within an archive. {fix}")
        return image_files.summary_of_part(listed, self.options)

    def settle(self, files: list[File], surveys: list[Summary]) -> tuple[Schema, list[Any]]:
        whole = Summary(self.shown, nested.shard_folders(files))
        for survey in surveys:
            whole.merge(survey)
        if not whole.finished().folders:
            raise DatasetError(
                f"The archives in {self.shown} hold no images. Give one as the source."
            )
        ruling = rules.apply(whole, Ruling(self.options))
        if (options := ruling.options).images:
            added = flags(images=list(options.images), fields=options.fields, kinds=options.kinds)
            raise DatasetError(
                f"To pair files across archives, one worker must list them all. Add {added}"
            )
        places = ruling.layout.places
        has_classes = not ruling.has_labels and any(place.label for place in places.values())
        schema = _fields_from_files(options) | dict(ruling.fields)
        if has_classes:
            schema["label"] = new_field("label", options.kinds.get("label", "class"))
        contexts = []
        for survey in surveys:
            held = {f: places[f] for f in (*survey.folders, *survey.masks) if f in places}
            contexts.append(
                (replace(ruling, layout=Layout(ruling.layout.wrapping, held)), has_classes)
            )
        return schema, contexts

    def read(self, tree: Tree, context: tuple[Ruling, bool]) -> Iterator[Item]:
        (ruling, has_classes), listed = context, nested.opened(tree, tree.files)
        if not listed.files:
            return
        source = image_files.read(listed, self.options, ruling)
        label = source.schema.get("label", Field())
        classes = (*label.names, UNLABELLED)
        # The ids are only this part's, so the classes go by name.
        by_name = has_classes and not isinstance(label, NumberField)
        for item in source.items:
            if by_name and isinstance(item, Example):
                item.fields["label"] = classes[item.fields.get("label", UNLABELLED)]
            yield item
