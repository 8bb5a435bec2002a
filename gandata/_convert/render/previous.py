"""Copying a picture from the dataset that is being replaced, if nothing that shapes it changed.

A shard's file of rows has, for each picture, a digest of its file's evidence and of its options,
and what else `Rendered` says of it. Whatever is missing or damaged is rendered again.
"""

import hashlib
import struct
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from gandata._base.errors import DatasetError
from gandata._convert.job import Job, outline_of
from gandata._dataset.records import Records
from gandata._format import placement
from gandata._format.manifest import find_manifest
from gandata._format.rows import Facts, read_rows
from gandata._format.schema import Example, from_payload, pictures_of
from gandata._images.decode import Note
from gandata._images.render import Rendered
from gandata._sources.values import EVIDENCE

SOURCE = "source"  # in a file of rows: the two halves of a key's hash, and the example's measures
Digests = dict[str, tuple[int, ...]]

_NOTES = (None, *Note)


@lru_cache(maxsize=1)
def _options(job: Job) -> dict[str, bytes]:
    """For each picture, all that decides its stored bytes and its warning, besides its file."""
    outline, found = outline_of(job), {}
    gate, shared = outline.gate, [outline.recipe.get("libraries"), [n.name for n in Note]]
    for name, rendering in gate.renderer.renderings.items():
        own = [
            outline.recipe.get(option, {}).get(name)
            for option in ("members", "mask_ids", "defaults")
        ]
        own += [gate.schema[name].kind, gate.halves, name in gate.settings.asked_for]
        found[name] = repr([replace(rendering, min_size=None), own, shared]).encode()
    return found


def digests_of(job: Job, example: Example) -> Digests:
    """For each picture that comes from a file, and under `SOURCE` for the whole example."""
    if (evidence := example.fields.get(EVIDENCE)) is None:
        return {}
    found = {SOURCE: (*divmod(placement.place_hash(example.key), 2**32), *evidence["key"])}
    for name, options in _options(job).items():
        if file := evidence.get("image" if name in outline_of(job).gate.halves else name):
            digest = hashlib.blake2b(options + repr(file).encode(), digest_size=16).digest()
            found[f"inputs/{name}"] = struct.unpack("<4I", digest)
    return found


def facts_of(digests: Digests, pictures: dict[str, Rendered]) -> Digests:
    """What the file of rows keeps of a record."""
    more = {
        f"inputs/{n}": (*p.size, _NOTES.index(p.note), p.is_turned) for n, p in pictures.items()
    }
    return {name: digest + more.get(name, ()) for name, digest in digests.items()}


def copied(job: Job, example: Example, digests: Digests) -> dict[str, Rendered]:
    if not digests or not job.replaces or job.rewrites or job.dest.is_remote:
        return {}
    with suppress(DatasetError, ValueError, KeyError, IndexError, OSError):
        for records in _splits(job):
            number = placement.place_hash(example.key) * len(records.shards) >> 64
            facts, rows = _rows(records, number)
            if (row := rows.get(digests[SOURCE][:2])) is not None:
                known = {name: values[row].tolist() for name, values in facts.items()}
                position = records.starts[[number]] + row
                if found := _pictures(job, example.key, digests, known, records, position):
                    return found
    return {}


def _pictures(
    job: Job, key: str, digests: Digests, known: dict[str, Any], records: Records, position: Any
) -> dict[str, Rendered]:
    gate, fields = outline_of(job).gate, {}
    for name, field in pictures_of(records.manifest.schema).items():
        facts = known.get(f"inputs/{name}", ())
        is_large_enough = name != "image" or min(facts[4:6]) >= (gate.rendering.min_size or 0)
        if digests.get(f"inputs/{name}") == tuple(facts[:4]) and is_large_enough:
            fields[name] = field
    # Halves are cut from one decoding, and a mask's warning depends on how its image is turned.
    masks = {name for name, field in gate.schema.items() if field.kind == "mask"}
    if not fields or gate.halves.keys() - fields.keys():
        return {}
    if "image" not in fields:
        fields = {name: field for name, field in fields.items() if name not in masks}
    stored, found = from_payload(records.payloads(position)[0], "", fields), {}
    for name, field in fields.items() if stored.key == key else ():
        data, (width, height, note, is_turned) = stored.fields[name], known[f"inputs/{name}"][4:]
        found[name] = Rendered.of(data, field)._replace(
            size=(width, height), note=_NOTES[note], is_turned=bool(is_turned)
        )
    return found


@lru_cache(maxsize=1)
def _splits(job: Job) -> list[Records]:
    manifest = find_manifest(job.dest)
    return [Records(job.dest, manifest, split) for split in manifest.splits] if manifest else []


@lru_cache(maxsize=32)
def _rows(records: Records, number: int) -> tuple[Facts, dict[tuple[int, ...], int]]:
    facts = read_rows(records.folder, records.shards[number])
    hashes = facts.get(SOURCE, np.zeros((0, 2)))[:, :2].tolist()
    return facts, {tuple(halves): row for row, halves in enumerate(hashes)}
