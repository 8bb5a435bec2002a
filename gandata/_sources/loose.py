"""A folder or prefix with too many images for a cluster's launcher to list.

Workers survey it in portions. If each portion can be read by itself, the rules run on the sum of
their summaries. Otherwise one worker lists it all, so the result is always that of a local run.
"""

import itertools
import os
from collections.abc import Sequence
from typing import NamedTuple

from gandata._format.manifest import MANIFEST
from gandata._format.schema import Schema
from gandata._sources import detect, rules
from gandata._sources.files import archives, listing, names, portions
from gandata._sources.files.tree import Tree
from gandata._sources.files.walk import Walk
from gandata._sources.formats import exported, image_archives, image_files, image_parts
from gandata._sources.intake import names_files
from gandata._sources.options import Options
from gandata._sources.rules import unreadable
from gandata._sources.rules.ruling import Ruling
from gandata._sources.rules.summary import Summary
from gandata._sources.source import Source, with_image
from gandata._sources.tables.join import is_usual_table
from gandata._storage.location import Location

MANY = 10_000  # images


class Survey(NamedTuple):
    summary: Summary
    size: int  # in bytes
    obstacle: str = ""  # what keeps the portions from being read apart


def unlisted(empty: Tree, dest: Location, options: Options) -> Source | None:
    """The source with nothing in it yet, if listing it is better left to the workers."""
    root, walk = empty.root, Walk(empty.root, dest)
    tables = (
        dest.elsewhere(t).absolute()
        for t in (*options.labels, *(path for _, path in options.splits))
    )
    if not all(table.is_remote or table.path.startswith(f"{root}/") for table in tables):
        return None  # the workers may not reach it
    files = walk.files() if root.is_remote or os.path.isdir(root.path) else iter(())
    if first := next(files, None):
        images = (file for file in itertools.chain([first], files) if names.is_image(file.name))
        if not next(itertools.islice(images, MANY, None), None):
            return None
        share = None if _needs_one_listing(options) else portions.whole(walk)
        return Source(f"over {MANY:,} images", (), with_image({}), root, is_bulky=True, share=share)
    if not (root.is_remote and names.is_archive(root.path)):
        return None
    [archive] = (lone := listing.as_one_file(empty)).files
    if archives.holds_images(lone, archive):
        return image_archives.read(lone, [archive], options)
    return None


def _needs_one_listing(options: Options) -> bool:
    """A field's file must follow its image in the order of names, as `a.txt` follows `a.jpg`."""
    is_beside = all(
        where.startswith(".") and "*" not in where for where in options.partners.values()
    )
    names_others = any(names_files(options.kinds.get(name)) for name in options.json_keys)
    return image_parts.needs_one_listing(options) or names_others or not is_beside


def survey(tree: Tree, options: Options) -> Survey:
    others = [file for file in tree.files if not names.is_image(file.name)]
    special = [
        file
        for file in others
        if is_usual_table(file)
        or names.is_archive(file.name)
        or file.name.endswith((MANIFEST, exported.TABLE))
    ]
    special += itertools.chain.from_iterable(detect.claimed(tree, others).values())
    special += unreadable.by_their_share([f for f in tree.files if names.is_image(f.name)], others)
    if others and tree.root.is_remote:  # its partner may be spelled otherwise, and listed elsewhere
        special += (file for file in tree.files if file.name != file.path[1:])
    if special:
        return Survey(Summary(tree.shown, {}), 0, special[0].name)
    summary = image_files.summary_of_part(tree, options)
    masks = (folder.paths[0] for folder in summary.masks.values())
    return Survey(summary, sum(file.size for file in tree.files), next(masks, ""))


def obstacle(surveys: Sequence[Survey], whole: Summary) -> str:
    """The name of a file that can be understood only in the whole listing, if there is one."""
    if found := [survey.obstacle for survey in surveys if survey.obstacle]:
        return min(found)
    # One half may be the masks of the other, with no word to say so.
    first = min(whole.folders.values(), key=lambda folder: folder.paths[0])
    key = names.sample_key(names.base_name(first.paths[0]))
    paths = (path for other in whole.folders.values() if other is not first for path in other.paths)
    twins = (path for path in paths if names.sample_key(names.base_name(path)) == key)
    return next(twins, "") if 2 * first.size == whole.total else ""


def settle(
    surveys: Sequence[Survey], whole: Summary, options: Options
) -> tuple[Schema, list[image_parts.Context]]:
    ruling = rules.apply(whole, Ruling(options))
    schema, contexts = image_parts.settle(ruling, [survey.summary for survey in surveys])
    return detect.checked(
        Source(image_files.KIND, (), with_image(schema)), options
    ).schema, contexts
