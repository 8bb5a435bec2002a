"""Copying a picture from the dataset that is being replaced, if nothing that shapes it changed.

A shard's file of rows has, for each picture, a digest of its file's content and of its options,
and what else `Rendered` says of it. Whatever is missing or damaged is rendered again.
"""

import hashlib
import struct
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gandata._format.schema import Example, pictures_of
from gandata._images.notes import Note
from gandata._images.render import Rendered
from gandata._sources.files.tree import File
from gandata._write.entries import Stretch
from gandata._write.gate import Gate
from gandata._write.job import Job, outline_of
from gandata._write.reuse.earlier import ByHash, Row, RowFinder

SOURCE = "source"  # in a file of rows: the two halves of a key's hash, and the example's measures
Digests = dict[str, tuple[int, ...]]


class Planned(NamedTuple):
    example: Example
    digests: Digests  # for each picture that comes from a file, and under `SOURCE` for the whole


@lru_cache(maxsize=1)
def _options(job: Job) -> dict[str, hashlib.blake2b]:
    """For each picture, all that decides its stored bytes and its note, besides its file."""
    outline, found = outline_of(job), {}
    gate, renderer = outline.gate, outline.renderer
    for name, rendering in gate.renderer.renderings.items():
        given = [
            outline.options[option].get(name) for option in ("members", "mask_ids", "defaults")
        ]
        given += [gate.schema[name].kind, gate.halves, name in gate.settings.asked_for]
        given += [gate.settings.mask_orientation] if gate.schema[name].kind == "mask" else []
        text = repr([replace(rendering, min_size=None), given, renderer])
        found[name] = hashlib.blake2b(text.encode(), digest_size=16)
    return found


def with_digests(job: Job, stretch: Stretch) -> list[Planned]:
    """Its examples, whose files are still unread."""
    examples, rows = stretch.examples(), stretch.rows
    if not any(isinstance(example.fields.get("image"), File) for example in examples):
        return [Planned(example, {}) for example in examples]
    sources = zip(
        *(
            column.tolist()
            for column in (*np.divmod(rows["place"], 2**32), rows["size"], rows["checksum"])
        ),
        strict=True,
    )
    halves, found = outline_of(job).gate.halves, []
    pictures = [(f"inputs/{n}", "image" if n in halves else n, o) for n, o in _options(job).items()]
    for example, source in zip(examples, sources, strict=True):
        digests: Digests = {SOURCE: source} if isinstance(example.fields.get("image"), File) else {}
        for column, name, options in pictures if digests else ():
            if isinstance(file := example.fields.get(name), File):
                (digest := options.copy()).update(repr(file.content_id).encode())
                digests[column] = struct.unpack("<4I", digest.digest())
        found.append(Planned(example, digests))
    return found


def facts_of(digests: Digests, pictures: dict[str, Rendered]) -> Digests:
    """What the file of rows keeps of a record."""
    more = {
        f"inputs/{n}": (*p.size, p.note.value if p.note else 0, p.orientation)
        for n, p in pictures.items()
    }
    return {name: digest + more.get(name, ()) for name, digest in digests.items()}


def with_copies(
    job: Job, chunks: Iterable[list[Planned]], earlier: ByHash
) -> Iterator[list[Planned]]:
    """The chunks, with the stored pictures in place of the files that need no rendering."""
    gate, finder = outline_of(job).gate, RowFinder(job, earlier, SOURCE)
    for chunk in chunks:
        for example, digests in chunk:
            if digests and (row := finder.find(example.key, digests[SOURCE][:2])):
                example.fields.update(_pictures(gate, digests, row))
        yield chunk


def _pictures(gate: Gate, digests: Digests, row: Row) -> dict[str, Rendered]:
    found = {}
    for name, field in pictures_of(row.earlier.fields).items():
        facts = row.facts.get(f"inputs/{name}", [])
        if digests.get(f"inputs/{name}") == tuple(facts[:4]):
            width, height, note, orientation = facts[4:]
            if name != "image" or min(width, height) >= (gate.rendering.min_size or 0):
                found[name] = Rendered.of(row.values[name], field)._replace(
                    size=(width, height), note=Note(note) if note else None, orientation=orientation
                )
    # Halves are cut from one decoding, and a mask may be turned with its image.
    if gate.halves.keys() - found.keys():
        return {}
    return {n: p for n, p in found.items() if "image" in found or gate.schema[n].kind != "mask"}
