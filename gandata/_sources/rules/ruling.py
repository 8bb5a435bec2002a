"""What the rules have decided so far. It is small, so that it can be sent to workers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from gandata._base.wording import flags
from gandata._format.kinds import Field
from gandata._sources.files import names
from gandata._sources.files.layout import Layout
from gandata._sources.options import Options
from gandata._sources.rules.summary import Summary

_MOST_PATTERNS = 6


@dataclass(frozen=True)
class Ruling:
    options: Options  # the user's, and those that the rules have added
    has_table_labels: bool = False
    has_table_splits: bool = False
    fields: Mapping[str, Field] = field(default_factory=dict)  # as a few of their values show
    unasked: frozenset[str] = frozenset()  # the fields that are blank where a file is missing
    aside: tuple[str, ...] = ()  # the folders whose pictures are no examples, with final slashes
    layout: Layout = field(default_factory=lambda: Layout("", {}))
    splits_by_name: bool = False  # each file's name gives its split

    @property
    def has_labels(self) -> bool:
        """Whether the labels are settled, so that folders are not classes."""
        return self.has_table_labels or "label" in {*self.options.partners, *self.options.unwanted}

    @property
    def has_splits(self) -> bool:
        return self.has_table_splits or bool(self.options.splits)

    def storing(self, name: str, ending: str) -> "Ruling":
        options = self.options.adding({name: ending}, {})
        return replace(self, options=options, unasked=self.unasked | {name})

    def paths(self, summary: Summary) -> list[str]:
        """Enough of the examples' paths to show the layout, in order."""
        paths = (path for folder in summary.folders.values() for path in folder.paths)
        return sorted(path for path in paths if not path.startswith(self.aside))

    def as_patterns(self, folders: Iterable[str], labelled: bool, by_word: bool = False) -> str:
        """The option that reads these folders: by their splits, and the next folder as a class.

        With `by_word`, a top folder that only mentions a split stands for it too.
        """
        found = set()
        for folder in folders:
            given = f"{folder}/"[len(self.layout.wrapping) :].split("/")[:-1] if folder else []
            parts = ["{split}" if names.split_of_folder(part) else "*" for part in given]
            if by_word and parts[:1] == ["*"] and names.SPLIT_WORD.search(given[0]):
                parts[0] = names.SPLIT_WORD.sub("{split}", literal(given[0]), count=1)
            if labelled and "*" in parts:
                parts[parts.index("*")] = "{label}"
            found.add("/".join([*parts, "*"]))
        ordered = sorted(found, key=lambda text: ("{split}" not in text, -text.count("/"), text))
        return flags(images=ordered[:_MOST_PATTERNS])

    def as_laid_out(self) -> str:
        """The option that makes every picture an example, with the layout's splits and classes."""
        places = self.layout.places
        has_classes = not self.has_labels and any(place.label for place in places.values())
        return self.as_patterns(
            places, has_classes, any(p.split != "train" for p in places.values())
        )


def literal(name: str) -> str:
    """A name as part of a pattern, which can't spell a brace."""
    return name.replace("{", "*").replace("}", "*")
