"""The folder that `gandata export` writes for a dataset with more than an image and a label."""

import itertools
import json
from collections.abc import Iterable

from gandata._base.console import some
from gandata._base.errors import DatasetError, parsing
from gandata._format.kinds import NumberField, field_from_json
from gandata._format.manifest import SPLIT_NAME
from gandata._format.schema import Example
from gandata._sources.files.tree import File, Tree
from gandata._sources.intake import names_files, prepared
from gandata._sources.options import Options, check_field_name
from gandata._sources.source import Item, Source, Unused, as_source_schema
from gandata._sources.values import Missing

TABLE = "gandata-export.json"
_KIND = "an exported dataset"


def read(tree: Tree, files: list[File], options: Options) -> Source:
    options.refuse(_KIND)
    if len(files) > 1:
        raise DatasetError(f"{tree.shown} holds several exports ({some([f.name for f in files])}).")
    prefix = files[0].name.removesuffix(TABLE)
    unused = {file.name.removeprefix(prefix): file for file in tree.files if file not in files}
    examples = []
    with parsing(tree.where(files[0]), "an export's table"):
        table = json.loads(tree.read(files[0]))
        schema = {check_field_name(name): field_from_json(f) for name, f in table["fields"].items()}
        for key, split, row in table["examples"]:
            if not SPLIT_NAME.fullmatch(split):
                raise ValueError(f"{split!r} is not a split")
            fields = {}
            for name, field in schema.items():
                if names_files(field.kind):
                    fields[name] = unused.pop(row[name], Missing(f"there is no file {row[name]}"))
                elif name == "label" and field.kind == "tags":  # these are exported as 0s and 1s
                    fields[name] = prepared(NumberField(field.names), row[name])
                else:
                    fields[name] = prepared(field, row[name])
            examples.append(Example(str(key), split, fields))
    unused.pop("dataset.json", None)
    read = (e._replace(fields={n: tree.content(v) for n, v in e.fields.items()}) for e in examples)
    items: Iterable[Item] = itertools.chain(read, [Unused(list(unused))])
    return Source(_KIND, items, as_source_schema(schema), tree.root, declared=frozenset(schema))
