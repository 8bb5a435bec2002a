"""LSUN: `<category>_<split>_lmdb/data.mdb`. Several categories side by side become classes."""

import re
from collections.abc import Iterator
from types import ModuleType

from gandata._base.errors import import_extra, parsing
from gandata._format.kinds import UNLABELLED, ClassField
from gandata._format.schema import Example
from gandata._sources.files import names
from gandata._sources.files.tree import File, Tree, locate
from gandata._sources.options import Options
from gandata._sources.source import Source, example, labelled_by


def claim(tree: Tree, file: File) -> str | None:
    return "" if file.base_name == "data.mdb" else None


def _category_and_split(tree: Tree, file: File) -> tuple[str, str]:
    folder = names.base_name(file.folder or tree.root.path.removesuffix("/data.mdb"))
    match = re.fullmatch(r"(?:(.*)_)?(train|val|test)_lmdb", folder)
    if not match:
        return names.clean(folder), "train"
    return match[1] or "", names.SPLIT_WORDS[match[2]]


def read(tree: Tree, files: list[File], options: Options) -> Source:
    options.refuse("LSUN")
    lmdb = import_extra("lmdb", "lsun", "Reading LSUN")
    order = names.class_order({_category_and_split(tree, file)[0] for file in files} - {""})
    ids = {name: number for number, name in enumerate(order)} if len(order) > 1 else {}

    def examples() -> Iterator[Example]:
        for file in files:
            category, split = _category_and_split(tree, file)
            prefix = f"{split}/{category}/" if ids else f"{split}/"
            label = ids.get(category, UNLABELLED) if ids else None
            with parsing(tree.where(file), "an LMDB file"):
                for key, image in _entries(lmdb, tree, file):
                    yield example(prefix + names.clean(key), split, image, label)

    return Source("LSUN", examples(), labelled_by(ClassField(tuple(ids))))


def _entries(lmdb: ModuleType, tree: Tree, file: File) -> Iterator[tuple[bytes, bytes]]:
    path = locate(tree.root, tree.on_disk(file)).path
    with lmdb.open(path, subdir=False, readonly=True, lock=False) as store:
        # LMDB maps the file, and touching a page past its end would kill the process.
        needed = (store.info()["last_pgno"] + 1) * store.stat()["psize"]
        if needed > file.size:
            raise ValueError(f"its header promises {needed:,} bytes, and it has {file.size:,}")
        with store.begin() as transaction:
            yield from transaction.cursor()
