"""Archives of images, such as WebDataset's or ImageNet's, with each listed and read by a worker."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from gandata._base.console import counted
from gandata._base.errors import DatasetError, UsageError
from gandata._base.wording import flag, flags
from gandata._format.schema import Schema
from gandata._sources import rules
from gandata._sources.files import names, nested
from gandata._sources.files.mirrors import Mirrors
from gandata._sources.files.tree import File, Tree
from gandata._sources.formats import image_files, image_parts
from gandata._sources.intake import new_field
from gandata._sources.options import Options
from gandata._sources.rules.ruling import Ruling
from gandata._sources.rules.summary import Summary
from gandata._sources.source import Item, Parts, Source, with_image
from gandata._sources.tables.join import is_usual_table


def read(tree: Tree, inner: list[File], options: Options) -> Source:
    """A source whose `inner` archives stay unopened here, and are its parts if they can be."""
    halves = {name: new_field(name, options.kinds.get(name, "image")) for name in options.halves}
    schema = with_image(image_parts.fields_from_files(options) | halves)
    has_others = any(names.is_image(file.name) or is_usual_table(file) for file in tree.files)
    parts, size = None, sum(file.size for file in inner)
    if len(inner) > 1 and not (has_others or image_parts.needs_one_listing(options)):
        parts = Parts(_Archives(tree.shown, options), replace(tree, files=inner))
    kind = counted(len(inner), "archive")
    return Source(kind, (), schema, tree.root, parts, is_bulky=True, size=size)


@dataclass(frozen=True)
class _Archives:
    shown: str
    options: Options

    def _opened(self, tree: Tree) -> Tree:
        return nested.opened(tree, tree.files, Mirrors(tree.scratch, bool(self.options.limit)))

    def survey(self, tree: Tree) -> Summary:
        listed = self._opened(tree)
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
        return image_parts.settle(ruling, surveys)

    def read(self, tree: Tree, context: image_parts.Context) -> Iterator[Item]:
        return image_parts.read(self._opened(tree), self.options, context)
