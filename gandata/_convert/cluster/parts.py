"""Reading a source on the workers: plain functions, and the chain of them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from gandata._base.console import Tally, collecting
from gandata._base.errors import DatasetError, UsageError
from gandata._base.parallel import batched
from gandata._beam.graph import Chain, Step
from gandata._convert.plan import disk
from gandata._convert.plan.census import Whole
from gandata._format.manifest import Reject
from gandata._format.schema import Example, Schema
from gandata._sources import detect
from gandata._sources.files import downloads
from gandata._sources.files.mirrors import RANGE_BYTES, Mirrors, without_mirrors
from gandata._sources.files.tree import Tree
from gandata._sources.options import Options
from gandata._sources.settings import with_default_classes
from gandata._sources.source import Item, PartReader, Parts, Source, Unused, one_by_one, readings
from gandata._sources.values import byte_count
from gandata._storage.location import Location, PathLike, normalize
from gandata._write.destination import keep_private, temporary_folder
from gandata._write.gate import with_contents

_BYTES_PER_BUNDLE = RANGE_BYTES
_LEAST_WEIGHT = _BYTES_PER_BUNDLE // 2048  # so a bundle has at most 2,048 examples


class Reading(NamedTuple):
    """All that workers need to read a source."""

    path: str
    dest: Location  # which is left out of the source, and has the storage options
    options: Options
    root: Location
    schema: Schema  # as far as the launcher can know it
    parts: Parts | None
    size: int  # in bytes, or 0 if that is unknown

    @classmethod
    def of(
        cls, path: PathLike, dest: Location, options: Options, source: Source, is_cloud: bool
    ) -> "Reading":
        """Paths become absolute, since workers run in other folders."""

        def reachable(table: str) -> str:
            location = dest.elsewhere(table).absolute()
            if is_cloud and location.scheme != "gs":
                raise UsageError(f"Dataflow's workers can't reach {table}. Copy it to gs:// first.")
            if not location.stamp():
                raise DatasetError(f"The table {table} does not exist.")
            return location.path

        is_named = normalize(path) in downloads.SETS and not os.path.lexists(path)
        whole = normalize(path) if is_named else Location.of(path).absolute().path
        size = sum(file.size for file in source.parts.tree.files) if source.parts else source.size
        options = options.with_tables(reachable)
        return cls(whole, dest, options, source.root, source.schema, source.parts, size)

    def fetching(self) -> Step:
        """Images that are fetched early lie in DEST twice, as they are regrouped and as shards.

        So they are left to the shards' writers if room is short, or if a limit will drop most.
        """
        free = disk.free_bytes(self.dest) if self.dest.path and not self.options.size else None
        is_later = bool(self.options.limit) or (free is not None and free < 2.2 * self.size)
        return Step("Fetch", partial(fetched, root=self.root, is_later=is_later))

    def chain(self) -> Chain:
        """It gives `Found`. The work is spread by part, or else after one worker has listed it."""
        if self.parts is None:
            listing = Step("List", partial(read_whole, reading=self), "spread")
            return Chain([listing, self.fetching()], source_bytes=self.size)
        reader = self.parts.reader
        steps = [
            Step("Survey", partial(survey, reader=reader), "group"),
            Step("Settle", partial(settle, reader=reader, known=self.schema), "spread"),
            Step("Read", partial(read_part, reader=reader, options=self.options)),
            self.fetching(),
        ]
        return Chain(steps, list(enumerate(self.parts.each())), self.size)


class Found(NamedTuple):
    """What a worker reads, with the schema that its examples have."""

    schema: Schema
    items: list[Example | Reject | Unused]
    said: Mapping[Any, Any] = {}  # a `Tally` of warnings, on their way to the launcher
    blank: frozenset[str] = frozenset()  # the fields whose kinds are guesses from None
    whole: Whole = Whole()


def survey(part: tuple[int, Tree], reader: PartReader) -> list[tuple[int, Any]]:
    number, tree = part
    with temporary_folder() as scratch, collecting():
        return [(0, (number, tree, reader.survey(replace(tree, scratch=scratch))))]


def settle(gathered: tuple[int, Iterable[Any]], reader: PartReader, known: Schema) -> Iterator[Any]:
    _, trees, surveys = zip(*sorted(gathered[1], key=lambda row: row[0]), strict=True)
    with collecting() as said:
        schema, contexts = reader.settle([tree.files[0] for tree in trees], list(surveys))
    for number, (tree, context) in enumerate(readings(trees, contexts)):
        yield tree, context, {**known, **schema}, Tally() if number else said


def read_part(settled: Any, reader: PartReader, options: Options) -> Iterator[Found]:
    tree, context, schema, said = settled
    with temporary_folder() as scratch:
        items = reader.read(replace(tree, scratch=scratch), context)
        yield from bundles(*with_default_classes(schema, items, options), said)


def read_whole(_: None, reading: Reading) -> Iterator[Found]:
    """For a source without parts. Its files are only listed here, and other workers read them."""
    with temporary_folder() as scratch:
        with collecting() as said:
            mirrors = Mirrors(scratch, is_for_a_sample=bool(reading.options.limit))
            place = reading.path, reading.dest, reading.options, scratch
            source = detect.open_source(*place, mirrors=mirrors)
            if reading.dest.path:
                keep_private(reading.dest, source.audience)
        for found in bundles(source.schema, map(without_mirrors, source.items), said):
            yield found._replace(whole=Whole(declared=source.declared))


def fetched(found: Found, root: Location, is_later: bool) -> Iterator[Found]:
    """With mirrors for its members of remote archives, which last until the next is asked for."""
    if not root.is_remote:
        yield found
    elif is_later:
        yield found._replace(items=list(map(without_mirrors, found.items)))
    else:
        with temporary_folder() as scratch:
            yield found._replace(items=Mirrors(scratch).of_examples(root, found.items))


def bundles(schema: Schema, items: Iterable[Item], earlier: Tally) -> Iterator[Found]:
    def weigh(item: Item) -> int:
        return max(_LEAST_WEIGHT, byte_count(item) if isinstance(item, Example) else 0)

    batches = batched(one_by_one(items), weigh, _BYTES_PER_BUNDLE)
    while True:
        with collecting() as said:
            bundle = next(batches, [])
        said.merge(earlier)
        if not bundle and not said:
            return
        yield Found(schema, bundle, said)
        earlier = Tally()


def with_files_read(root: Location, items: Iterable[Any]) -> Iterator[Any]:
    return root.each(
        lambda item: with_contents(root, item) if isinstance(item, Example) else item, items
    )
