"""What a pass over the source finds. Censuses of parts merge into that of the whole."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gandata._base.console import Tally, counted, some
from gandata._base.errors import DatasetError
from gandata._convert.conversion import Conversion
from gandata._format.kinds import UNLABELLED, Field
from gandata._format.manifest import Cause, Reject
from gandata._format.pixels import Dimensions, Raw
from gandata._format.schema import Example, Schema, unlisted
from gandata._sources.files import names
from gandata._sources.files.tree import File
from gandata._sources.intake.labels import multi_hot
from gandata._sources.settings import with_default
from gandata._sources.source import Unused, check_spellings, class_names
from gandata._sources.tables.exclusion import REASON, Excluded
from gandata._sources.values import Block, Missing, Tags, Undecided, byte_count

_BITS = ({0, 1}, {"0", "1"})
_EXCLUDED = Missing(REASON, is_unwanted=True)

# For each field: its name, its description without classes, and whether the values show its kind.
Signature = tuple[tuple[str, Field, bool], ...]


class Whole(NamedTuple):
    """What a cluster's launcher would know of the source, had it listed that itself."""

    size: int = 0  # in bytes
    declared: frozenset[str] = frozenset()  # the fields whose kinds the source gives


@dataclass
class Census:
    counts: Counter[str] = field(default_factory=Counter)  # by split
    source_bytes: Counter[str] = field(default_factory=Counter)  # by split
    whole: Whole = field(default_factory=Whole)
    shapes: set[Dimensions | None] = field(default_factory=set)  # None for encoded images
    has_files: bool = False
    unlabelled: int = 0
    excluded: set[str] = field(default_factory=set)  # the keys of --exclude that were met
    matched: set[str] = field(default_factory=set)  # the lines that named them
    near_miss: tuple[str, str] | None = None  # a line of --exclude, and a key that it resembles
    rejects: list[Reject] = field(default_factory=list)
    unused: Tally = field(default_factory=Tally)  # the other files, by extension
    said: Tally = field(default_factory=Tally)  # warnings, where a worker could not print them
    signatures: Counter[Signature] = field(default_factory=Counter)  # only `Write` has several
    listed: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the source's class lists
    classes: dict[tuple[str, str], set[Any]] = field(default_factory=dict)  # by field and kind
    single_tags: set[str] = field(default_factory=set)  # fields in which an example has just one

    @classmethod
    def of(
        cls, schema: Schema, weight: int = 1, by_name: bool = False, blank: Collection[str] = ()
    ) -> "Census":
        """For `weight` examples of this schema, which have no value for the fields in `blank`.

        With `by_name`, they name their classes even where the schema lists those.
        """
        signature = tuple((n, f, n not in blank) for n, f in unlisted(schema).items())
        with_classes = {name: f for name, f in schema.items() if f.has_classes}
        return cls(
            signatures=Counter({signature: weight}),
            listed={name: f.names for name, f in with_classes.items() if f.names},
            classes={(n, f.kind): set() for n, f in with_classes.items() if by_name or not f.names},
        )

    def placed(self, example: Example, split: str, excluded: Excluded) -> Example:
        """The example in its final split, and marked if it is excluded."""
        key, _, fields = example
        if lines := excluded.naming(example, split):
            self.excluded.add(key)
            self.matched.update(lines)
            fields = fields | {"image": _EXCLUDED}
        elif excluded.splits and not self.near_miss and (line := excluded.resembling(key)):
            self.near_miss = line, key
        return Example(key, split, fields)

    def add(self, example: Example, size: int) -> None:
        """`size` is the example's length in the digest."""
        if Undecided in map(type, (fields := example.fields).values()):
            fields = {n: v.value if isinstance(v, Undecided) else v for n, v in fields.items()}
        if isinstance(image := fields.get("image"), File):
            self.has_files, size = True, byte_count(example)
        elif image is None:
            size = max(size, byte_count(example))
        if image is not None and not isinstance(image, Missing):
            self.shapes.add(image.shape if isinstance(image, Raw) else None)
        self.counts[example.split] += 1
        self.source_bytes[example.split] += size
        self.unlabelled += fields.get("label") == UNLABELLED
        for (name, _), seen in self.classes.items():
            if isinstance(value := fields[name], Tags):
                seen.update(value)
                self.single_tags |= {name} if len(value) == 1 else set()
            elif not isinstance(value, Missing):
                seen.add(value)

    def add_block(self, block: Block, size: int) -> None:
        _, height, width, channels = block.pixels.shape
        self.shapes.add((height, width, channels))
        self.counts[block.split] += len(block.pixels)
        self.source_bytes[block.split] += size
        self.unlabelled += block.columns.get("label", ()).count(UNLABELLED)

    def add_other(self, item: Reject | Unused, excluded: Excluded) -> None:
        if isinstance(item, Unused):
            for name in item.names:
                self.unused.add(names.extension(name), name)
        elif lines := excluded.mentioning(item.key):
            self.excluded.add(item.key)
            self.matched.update(lines)
            self.rejects.append(item._replace(cause=Cause.UNWANTED))
        else:
            self.rejects.append(item)

    def merge(self, other: "Census") -> None:
        self.counts.update(other.counts)
        self.source_bytes.update(other.source_bytes)
        self.whole = self.whole if any(self.whole) else other.whole
        self.shapes |= other.shapes
        self.has_files |= other.has_files
        self.unlabelled += other.unlabelled
        self.excluded |= other.excluded
        self.matched |= other.matched
        self.near_miss = self.near_miss or other.near_miss
        self.rejects += other.rejects
        self.unused.merge(other.unused)
        self.said.merge(other.said)
        self.signatures.update(other.signatures)
        self.listed |= other.listed
        self.single_tags |= other.single_tags
        for name, seen in other.classes.items():
            self.classes.setdefault(name, set()).update(seen)

    @property
    def other_files(self) -> str:
        """The unused files in words, with one of each of the commonest extensions."""
        commonest = sorted(self.unused.values(), key=lambda found: (-found[0], found[1]))
        total, shown = sum(n for n, _ in commonest), [files[0] for _, files in commonest[:3]]
        return f"{counted(total, 'other file')}, such as {some(shown)}" if total else ""

    @property
    def by_name(self) -> frozenset[str]:
        """The fields whose values get their ids only from `schema`."""
        return frozenset(n for n, f in self._usual().items() if (n, f.kind) in self.classes)

    def schema(self, conversion: Conversion) -> dict[str, Field]:
        """The fields that most examples have, with the classes and tags that were seen."""
        schema, shown, settings = {}, conversion.shown, conversion.settings
        for name, usual in self._usual().items():
            found = self.listed.get(name, ()) if usual.has_classes else usual.names
            if (seen := self.classes.get((name, usual.kind))) is not None:
                # The rows 0, 1 and 1, 0 are one-hot. As ids, they would give all both tags.
                if usual.kind == "tags" and name not in self.single_tags and seen in _BITS:
                    raise multi_hot((0, 1))
                if usual.kind == "class" and name not in settings.asked_for:
                    check_spellings({value for value in seen if type(value) is str}, name)
                found = class_names(seen - {UNLABELLED}, found, shown)
                found = with_default(found, settings.intake(name, usual))
                if not found and name == "label":
                    continue
                if not found:
                    raise DatasetError(f"{shown} has no usable value for the field {name}.")
            table = settings.mask_ids.get(name)
            schema[name] = replace(usual, names=table.names if table else found)
        settings.check(schema)
        return schema

    def _usual(self) -> dict[str, Field]:
        layouts, votes = Counter[frozenset[str]](), defaultdict[str, Counter[Field]](Counter)
        ranked = sorted(self.signatures, key=lambda s: (-self.signatures[s], repr(s)))
        for signature in ranked:
            layouts[frozenset(name for name, *_ in signature)] += self.signatures[signature]
            for name, guess, is_shown in signature:
                votes[name][guess] += self.signatures[signature] * is_shown
        usual = max(ranked, key=lambda s: layouts[frozenset(n for n, *_ in s)], default=())
        return {name: votes[name].most_common(1)[0][0] for name, *_ in usual}
