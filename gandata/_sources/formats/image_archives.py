"""Archives of images, such as WebDataset's or ImageNet's, with each listed and read by a worker."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from gandata._base.console import counted
from gandata._base.errors import DatasetError, UsageError
from gandata._base.wording import flag
from gandata._format.kinds import UNLABELLED, Field, NumberField
from gandata._format.schema import Example, Schema
from gandata._sources.files import layout, names, nested
from gandata._sources.files.layout import Layout
from gandata._sources.files.tree import File, Tree
from gandata._sources.formats import image_files
from gandata._sources.intake import kind_of_file, new_field
from gandata._sources.options import Options
from gandata._sources.source import Item, Parts, Source, with_image
from gandata._sources.tables.join import is_usual_table


def read(tree: Tree, inner: list[File], options: Options) -> Source:
    """A source whose `inner` archives stay unopened here, and are its parts if they can be."""
    kinds = {name: kind_of_file(where, name) for name, where in options.partners.items()}
    kinds |= dict.fromkeys(options.halves, "image")
    schema = {name: new_field(name, options.kinds.get(name, kind)) for name, kind in kinds.items()}
    # Tables and patterns tie the files of one archive to those of another.
    has_table = options.labels or options.splits or any(map(is_usual_table, tree.files))
    has_patterns = options.images or any("{" in where for where in options.partners.values())
    parts = None
    if len(inner) > 1 and not (has_table or has_patterns or options.columns):
        parts = Parts(_Archives(tree.shown, options), replace(tree, files=inner))
    return Source(counted(len(inner), "archive"), (), with_image(schema), tree.root, parts, True)


@dataclass(frozen=True)
class _Archives:
    shown: str
    options: Options

    def survey(self, tree: Tree) -> list[str]:
        """The first and the last image of each folder, which is enough to show the layout."""
        listed = nested.opened(tree, tree.files)
        for table in filter(is_usual_table, listed.files):
            fix = f"Take it out, and give it as {flag('labels')}."
            raise UsageError(f"{listed.where(table)} is a table within an archive. {fix}")
        ends = tuple(where.lower() for where in self.options.partners.values())
        images = image_files.separate(listed)[0] if listed.files else []
        paths = [file.name for file in images if not file.name.lower().endswith(ends)]
        folders = (list(group) for _, group in itertools.groupby(paths, names.folder_of))
        return [path for held in folders for path in {held[0], held[-1]}]

    def settle(self, files: list[File], surveys: list[list[str]]) -> tuple[Schema, list[Any]]:
        shown = self.shown
        if not (paths := sorted(itertools.chain(*surveys))):
            raise DatasetError(f"The archives in {shown} hold no images. Give one as the source.")
        has_label = "label" in self.options.partners
        wrapping, places = layout.read_layout(paths, nested.shard_folders(files), shown, has_label)
        has_classes = not has_label and any(place.label for place in places.values())
        held = ({f: places[f] for f in map(names.folder_of, survey)} for survey in surveys)
        contexts = [(Layout(wrapping, by_folder), has_classes) for by_folder in held]
        label = new_field("label", self.options.kinds.get("label", "class"))
        return {"label": label} if has_classes else {}, contexts

    def read(self, tree: Tree, context: tuple[Layout, bool]) -> Iterator[Item]:
        (given, has_classes), listed = context, nested.opened(tree, tree.files)
        if not listed.files:
            return
        source = image_files.read(listed, self.options, given)
        label = source.schema.get("label", Field())
        classes = (*label.names, UNLABELLED)
        # The ids are only this part's, so the classes go by name.
        by_name = has_classes and not isinstance(label, NumberField)
        for item in source.items:
            if by_name and isinstance(item, Example):
                item.fields["label"] = classes[item.fields.get("label", UNLABELLED)]
            yield item
