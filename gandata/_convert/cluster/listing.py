"""Listing loose files on the workers: plain functions, and the chain of them."""

from collections.abc import Iterable, Iterator
from functools import partial, reduce
from operator import and_
from typing import Any, NamedTuple

from gandata._base.console import Tally, collecting, say
from gandata._beam.graph import Chain, Step
from gandata._convert.cluster.parts import Found, Reading, bundles, read_whole
from gandata._convert.plan.census import Whole
from gandata._format.schema import Schema
from gandata._sources import loose
from gandata._sources.files import portions
from gandata._sources.files.tree import File, Tree
from gandata._sources.files.walk import Walk
from gandata._sources.formats import image_parts
from gandata._sources.rules.summary import Summary
from gandata._sources.settings import with_default_classes
from gandata._storage.audience import Audience
from gandata._storage.location import Location
from gandata._write import destination


class _Surveyed(NamedTuple):
    first: str  # the name of its first file
    portion: portions.Paths | portions.Objects
    survey: loose.Survey


class _Explored(NamedTuple):
    """What else a worker met in its share."""

    audience: Audience
    said: Tally
    is_unordered: bool = False


class _Settled(NamedTuple):
    portion: portions.Paths | portions.Objects
    context: image_parts.Context
    schema: Schema
    whole: Whole
    said: Tally


def chain(reading: Reading, whole: portions.Share) -> Chain:
    """It gives `Found`."""
    rounds = [partial(explore, reading=reading, number=n) for n in range(portions.ROUNDS)]
    steps = [Step(f"List {n}", one, "spread") for n, one in enumerate(rounds[:-1], 1)] + [
        Step("Survey", rounds[-1]),
        Step("Gather", _under_one_key, "group"),
        Step("Settle", partial(settle, reading=reading), "spread"),
        Step("Read", partial(read_portion, reading=reading)),
    ]
    return Chain([*steps, reading.fetching()], [whole])


def _under_one_key(element: Any) -> list[tuple[int, Any]]:
    return [(0, element)]


def _tree(reading: Reading, files: list[File], scratch: Location) -> Tree:
    encoding = reading.options.text_encoding
    return Tree(reading.path, reading.root, sorted(files), scratch, text_encoding=encoding)


def explore(element: Any, reading: Reading, number: int) -> list[Any]:
    """One round. What an earlier one has finished passes through."""
    if not isinstance(element, portions.Share):
        return [element]
    walk, found = Walk(reading.root, reading.dest), list[Any]()
    with destination.temporary_folder() as scratch, collecting() as said:
        try:
            for one in element.explore(walk, number):
                if not isinstance(one, portions.Listed):
                    found.append(one)
                elif (tree := _tree(reading, one.files, scratch)).files:
                    survey = loose.survey(tree, reading.options)
                    found.append(_Surveyed(tree.files[0].name, one.portion, survey))
        except portions.Unordered:
            return [_Explored(walk.audience, said, is_unordered=True)]
    return [*found, _Explored(walk.audience, said)]


def settle(gathered: tuple[int, Iterable[Any]], reading: Reading) -> Iterator[_Settled | Found]:
    surveyed, explored, whole = list[_Surveyed](), list[_Explored](), Summary(reading.path, {})
    for element in gathered[1]:
        (surveyed if isinstance(element, _Surveyed) else explored).append(element)
    surveyed.sort(key=lambda one: one.first)
    for survey in (surveys := [one.survey for one in surveyed]):
        whole.merge(survey.summary)
    is_unordered = any(one.is_unordered for one in explored)
    with collecting() as said:
        if cause := "the order of its keys" if is_unordered else loose.obstacle(surveys, whole):
            say(f"One worker listed all of {reading.path}, because of {cause}.")
        else:
            destination.keep_private(reading.dest, reduce(and_, (e.audience for e in explored)))
            schema, contexts = loose.settle(surveys, whole, reading.options)
    if cause:
        yield Found(reading.schema, [], said)
        yield from read_whole(None, reading)
        return
    for one in explored:
        said.merge(one.said)
    size = Whole(sum(survey.size for survey in surveys))
    for number, (found, context) in enumerate(zip(surveyed, contexts, strict=True)):
        yield _Settled(found.portion, context, schema, size, Tally() if number else said)


def read_portion(settled: _Settled | Found, reading: Reading) -> Iterator[Found]:
    if isinstance(settled, Found):
        yield settled
        return
    files, options = settled.portion.files(Walk(reading.root, reading.dest)), reading.options
    with destination.temporary_folder() as scratch:
        items = image_parts.read(_tree(reading, files, scratch), options, settled.context)
        for found in bundles(*with_default_classes(settled.schema, items, options), settled.said):
            yield found._replace(whole=settled.whole)
