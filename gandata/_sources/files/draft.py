"""The examples of a source of image files, while patterns, folders and tables fill them in."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gandata._base.console import some
from gandata._base.wording import Advice, Message
from gandata._format.kinds import Field
from gandata._format.manifest import Reject
from gandata._format.schema import Example
from gandata._sources.files.tree import File, Tree
from gandata._sources.intake import new_field, prepared
from gandata._sources.source import check_spellings, named_classes
from gandata._sources.values import Missing


@dataclass
class SourceDraft:
    """Each list has one item per example."""

    files: list[File]
    keys: list[str]
    splits: list[str]
    ties: list[dict[str, str]]  # the values of --images' variables
    classes: list[str]  # by folder or pattern; "" is none
    schema: dict[str, Field] = field(default_factory=dict)
    columns: dict[str, list[Any]] = field(default_factory=dict)
    left_out: dict[int, str | Message] = field(default_factory=dict)  # why, by the example's number
    advice: dict[int, Advice] = field(default_factory=dict)  # what would keep one of those
    stray_rows: list[Reject] = field(default_factory=list)

    def add(self, name: str, described: Field, values: list[Any]) -> None:
        self.schema[name], self.columns[name] = described, values

    def reject_missing(self, name: str, default_hint: str | None) -> None:
        """So that a value which the listing shows to be missing stops the run before any work."""
        for number, value in enumerate(self.columns[name]):
            if isinstance(value, Missing) and number not in self.left_out:
                self.left_out[number] = f"{name}: " + value.reason
                if value.is_absent and default_hint is not None:
                    self.advice[number] = Advice("defaults", default_hint, name)

    def add_classes(self, kind: str | None) -> None:
        if kind in ("number", "tags"):
            label = new_field("label", kind)
            self.add("label", label, [prepared(label, name) for name in self.classes])
        else:
            check_spellings(() if kind else set(self.classes))
            self.add("label", *named_classes(self.classes))

    def examples(self, tree: Tree) -> Iterator[Example]:
        columns = {"image": self.files} | self.columns
        has_copies = any(file.is_copy for file in tree.files)
        rows: Iterable[tuple[int, Any]] = enumerate(zip(*columns.values(), strict=True))
        if tree.root.is_remote:  # so that neighbours in an archive can be fetched together
            rows = sorted(rows, key=lambda row: (row[1][0].path, row[1][0].offset))
        for number, values in rows:
            if number not in self.left_out:
                if has_copies:
                    values = tuple(map(tree.content, values))
                fields = dict(zip(columns, values, strict=True))
                yield Example(self.keys[number], self.splits[number], fields)


def only_file(found: list[File], wanted: str) -> File | Missing:
    """The file that holds a field of one example, if just one was found."""
    if len(found) == 1:
        return found[0]
    if found:
        return Missing(f"it could be any of {some([file.name for file in found], 3)}")
    return Missing.absent(f"there is no file {wanted}")
