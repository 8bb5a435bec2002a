"""What every source gives, and the checks that formats share."""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from gandata._base.console import some
from gandata._base.errors import DatasetError
from gandata._base.wording import flags
from gandata._format.kinds import UNLABELLED, ClassField, Field, ImageField
from gandata._format.manifest import Reject
from gandata._format.schema import Example, Schema
from gandata._sources.files import names
from gandata._sources.files.portions import Share
from gandata._sources.files.tree import File, Tree
from gandata._sources.values import Block, NamedId
from gandata._storage.audience import Audience
from gandata._storage.location import Location

MAX_CLASSES = 10_000_000
NOWHERE = Location("")


class Unused(NamedTuple):
    """Files of the source that hold no example and no field."""

    names: Sequence[str]


Item = Example | Block | Reject | Unused


class PartReader(Protocol):
    """Reads a source one file at a time, on any machine. It is small, and can be pickled."""

    def survey(self, tree: Tree) -> Any:
        """What must be known of the tree's one file before any is read, such as its length."""

    def settle(self, files: list[File], surveys: list[Any]) -> tuple[Schema, list[Any]]:
        """From all the surveys, the schema and for each file a context, or `Several`."""

    def read(self, tree: Tree, context: Any) -> Iterator[Item]: ...


class Several(list[Any]):
    """The contexts of a file whose stretches can be read apart, by different workers."""


def readings(trees: Iterable[Tree], contexts: Iterable[Any]) -> Iterator[tuple[Tree, Any]]:
    for tree, context in zip(trees, contexts, strict=True):
        yield from (
            (tree, stretch) for stretch in (context if isinstance(context, Several) else [context])
        )


class Parts(NamedTuple):
    reader: PartReader
    tree: Tree  # with one file for each part

    def each(self) -> list[Tree]:
        return [replace(self.tree, files=[file]) for file in self.tree.files]


@dataclass(frozen=True)
class Source:
    kind: str  # for people: "CIFAR-10", "image files"
    items: Iterable[Item]
    schema: Schema  # a field of classes or tags has no names if the examples are to give them
    root: Location = NOWHERE  # what the examples' files are relative to
    parts: Parts | None = None  # files that can be read apart, in place of `items`
    is_bulky: bool = False  # it has no parts, and is still better read by one of the workers
    share: Share | None = None  # all of it, if it is bulky and the workers can divide its listing
    size: int = 0  # in bytes, if it is bulky and that is known
    declared: frozenset[str] = frozenset()  # the fields whose kinds it gives itself
    audience: Audience = field(default_factory=Audience)  # who can read all of its files


def with_image(schema: Schema) -> dict[str, Field]:
    return {"image": ImageField(), **schema}


def from_parts(kind: str, reader: PartReader, tree: Tree, schema: Schema) -> Source:
    """Each of the tree's files is a part. `schema` is what is known before they are surveyed."""
    return Source(kind, (), schema, tree.root, Parts(reader, tree))


def read_here(source: Source) -> Source:
    """The source with its parts surveyed, and read one after the other in this process."""
    if source.parts is None:
        return source
    (reader, tree), trees = source.parts, source.parts.each()
    settled, contexts = reader.settle(tree.files, list(map(reader.survey, trees)))
    items = itertools.chain.from_iterable(itertools.starmap(reader.read, readings(trees, contexts)))
    schema = {**source.schema, **settled}
    return replace(source, items=itertools.chain(items, source.items), schema=schema, parts=None)


def one_by_one(items: Iterable[Item]) -> Iterator[Example | Reject | Unused]:
    for item in items:
        yield from item.examples() if isinstance(item, Block) else [item]


def first_rows(splits: Sequence[str], counts: Sequence[int]) -> list[int]:
    """The number, within its split, of each file's first row."""
    rows: Counter[str] = Counter()
    firsts = []
    for split, count in zip(splits, counts, strict=True):
        firsts.append(rows[split])
        rows[split] += count
    return firsts


def example(key: str, split: str, image: bytes, label: int | None) -> Example:
    """An example with an image, and a label unless it is None."""
    return Example(key, split, {"image": image} | ({} if label is None else {"label": label}))


def labelled_by(label: Field) -> dict[str, Field]:
    """The schema of an image and its label, if that has any names."""
    return with_image({"label": label} if label.names else {})


def named_classes(texts: Sequence[str]) -> tuple[ClassField, list[int]]:
    """The classes that the texts name, and each text's id. An empty text is no class."""
    order = names.class_order(filter(None, texts))
    ids = {name: number for number, name in enumerate(order)}
    return ClassField(order), [ids.get(text, UNLABELLED) for text in texts]


def check_spellings(texts: Iterable[str], name: str = "label") -> None:
    """Single letters are left alone, because their case is what handwriting sets tell apart."""
    spellings = defaultdict(list)
    for text in sorted({text for text in texts if len(text) > 1}):
        words = unicodedata.normalize("NFKC", text).casefold().rstrip(".").split()
        spellings[" ".join(words)].append(repr(text[:60]))
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        raise DatasetError(
            f"Some classes differ only in case, spacing or a full stop: {some(alike)}. Spell them "
            f"alike, or keep them apart with {flags(kinds={name: 'class'})}"
        )


def are_too_sparse(count: int, used: Iterable[Any]) -> bool:
    """Whether ids that run up to `count` would make far more classes than are in use."""
    return count > MAX_CLASSES or (count > 1_000_000 and len(set(used)) < count // 100)


def numbered_classes(count: int, where: str, used: Iterable[Any] = ()) -> ClassField:
    """Classes named by their ids, so that the ids stay what they were. `used` has those in use."""
    if are_too_sparse(count, used):
        raise DatasetError(
            f"{where} has the label {count - 1:,}, too large for a class id. "
            "Number the classes from 0, give them as text, or add "
            f"{flags(kinds={'label': 'number'})}."
        )
    return ClassField(tuple(map(str, range(count))))


def class_names(seen: set[Any], listed: tuple[str, ...], shown: str) -> tuple[str, ...]:
    """`listed` is the list that the classes came from. Whole numbers are kept as ids."""
    texts = {value.name if isinstance(value, NamedId) else str(value) for value in seen}
    if listed and texts <= set(listed):
        return listed
    by_id = {value.id if isinstance(value, NamedId) else value: value for value in seen}
    if len(by_id) < len(seen) or not all(isinstance(number, int) for number in by_id):
        return names.class_order(texts)
    numbered = numbered_classes(max(by_id, default=-1) + 1, shown, by_id).names
    named = {value.id: value.name for value in seen if isinstance(value, NamedId)}
    return tuple(named.get(number, text) for number, text in enumerate(numbered))


def check_class_ids(ids: Sequence[int], classes: int, where: str) -> None:
    if ids and not 0 <= min(ids) <= max(ids) < classes:
        wrong = min(ids) if min(ids) < 0 else max(ids)
        raise DatasetError(f"{where} has the label {wrong}, outside its {classes} classes.")


def check_complete(tree: Tree, files: Iterable[File]) -> None:
    """Files named like `train-00001-of-00008` must all be there, unless just one was asked for."""
    matches = (re.match(r"(.*)[-_]\d+-of-(\d+)", file.name) for file in files)
    for (stem, total), count in Counter(m.groups() for m in matches if m).items():
        if count != int(total) and not tree.single:
            raise DatasetError(
                f"{tree.shown} is incomplete: it has {count} of the {int(total)} {stem} files."
            )


def as_source_schema(schema: Schema) -> dict[str, Field]:
    """A dataset's schema, of whose pictures only the channels carry over to a new one."""
    return {
        name: type(f)(f.names, (None, None, f.shape[2])) if isinstance(f, ImageField) else f
        for name, f in schema.items()
    }
