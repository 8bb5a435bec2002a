"""The examples of a source of image files, while patterns, folders and tables fill them in."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gandata._format.kinds import UNLABELLED, ClassField, Field
from gandata._format.manifest import Reject
from gandata._format.schema import Example
from gandata._sources.files import names
from gandata._sources.files.tree import File, Tree
from gandata._sources.values import new_field, prepared


@dataclass
class Draft:
    """Each list has one item per example."""

    files: list[File]
    keys: list[str]
    splits: list[str]
    ties: list[dict[str, str]] = field(default_factory=list)  # the values of --images' variables
    classes: list[str] = field(default_factory=list)  # by folder or pattern; "" is none
    schema: dict[str, Field] = field(default_factory=dict)
    columns: dict[str, list[Any]] = field(default_factory=dict)
    left_out: dict[int, str] = field(default_factory=dict)  # why, by the example's number
    stray_rows: list[Reject] = field(default_factory=list)

    def add(self, name: str, described: Field, values: list[Any]) -> None:
        self.schema[name], self.columns[name] = described, values

    def add_classes(self, kind: str | None) -> None:
        classes = self.classes
        if kind in ("number", "tags"):
            label = new_field("label", kind)
            self.add("label", label, [prepared(label, name) for name in classes])
        elif order := names.class_order(filter(None, classes)):
            ids = {name: number for number, name in enumerate(order)} | {"": UNLABELLED}
            self.add("label", ClassField(order), [ids[name] for name in classes])

    def examples(self, tree: Tree) -> Iterator[Example]:
        columns = {"image": self.files} | self.columns
        has_copies = any(file.is_copy for file in tree.files)
        for number, values in enumerate(zip(*columns.values(), strict=True)):
            if number not in self.left_out:
                if has_copies:
                    values = tuple(map(tree.content, values))
                fields = dict(zip(columns, values, strict=True))
                yield Example(self.keys[number], self.splits[number], fields)
