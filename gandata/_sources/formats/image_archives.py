"""Archives of images, such as WebDataset's or ImageNet's, with each listed and read by a worker."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gandata._errors import DatasetError, UsageError
from gandata._format.kinds import UNLABELLED, NumberField
from gandata._format.manifest import Reject
from gandata._format.schema import Example, Schema
from gandata._options import Options
from gandata._sources.files import layout, names, nested
from gandata._sources.files.layout import Layout
from gandata._sources.files.tree import File, Tree
from gandata._sources.formats import image_files
from gandata._sources.source import Source
from gandata._sources.values import new_field


def can_be_read_apart(tree: Tree, inner: list[File], options: Options) -> bool:
    """Tables and patterns tie the files of one archive to those of another."""
    has_table = (
        options.labels
        or options.splits
        or any(names.base_name(f.name).lower() in image_files.TABLES for f in tree.files)
    )
    has_patterns = options.images or any("{" in where for where in options.partners.values())
    return len(inner) > 1 and not (has_table or has_patterns or options.columns)


@dataclass(frozen=True)
class Archives:
    shown: str
    options: Options

    def survey(self, tree: Tree) -> list[str]:
        """The first and the last image of each folder, which is enough to show the layout."""
        listed = nested.opened(tree, tree.files)
        for file in listed.files:
            if names.base_name(file.name).lower() in image_files.TABLES:
                raise UsageError(
                    f"{listed.where(file)} is a table within an archive. "
                    "Take it out, and give it as --labels."
                )
        ends = tuple(where.lower() for where in self.options.partners.values())
        images = [f.name for f in image_files.separate(listed)[0]] if listed.files else []
        by_folder = itertools.groupby(
            (n for n in images if not n.lower().endswith(ends)), names.folder_of
        )
        return [
            path
            for _, group in by_folder
            for paths in [list(group)]
            for path in {paths[0], paths[-1]}
        ]

    def settle(self, files: list[File], surveys: list[list[str]]) -> tuple[Schema, list[Any]]:
        if not (paths := sorted(itertools.chain(*surveys))):
            raise DatasetError(
                f"The archives in {self.shown} hold no images. Give one as the source."
            )
        has_label = "label" in self.options.partners
        wrapping, places = layout.read_layout(
            paths, nested.shard_folders(files), self.shown, has_label
        )
        classes = names.class_order(place.label for place in places.values() if place.label)
        owns = ({f: places[f] for f in map(names.folder_of, own)} for own in surveys)
        schema = (
            {"label": new_field("label", self.options.kinds.get("label", "class"))}
            if classes
            else {}
        )
        return schema, [(Layout(wrapping, own), bool(classes)) for own in owns]

    def read(self, tree: Tree, context: tuple[Layout, bool]) -> Iterator[Example | Reject]:
        given, has_classes = context
        listed = nested.opened(tree, tree.files)
        source = image_files.read(listed, self.options, given) if listed.files else Source("", [])
        yield from source.rejects
        label = source.schema.get("label")
        for found in source.examples:
            if has_classes and not isinstance(label, NumberField):  # the ids are only this part's
                found.fields["label"] = (*(label.names if label else ()), UNLABELLED)[
                    found.fields.get("label", -1)
                ]
            yield found
