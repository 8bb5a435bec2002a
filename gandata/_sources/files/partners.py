"""The files that hold an example's other fields, found by a pattern or by an extension."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from gandata._console import counted, say, some
from gandata._errors import UsageError
from gandata._format.kinds import Field
from gandata._format.schema import Missing
from gandata._images.errors import BadImage
from gandata._options import Options
from gandata._parallel import overlapped
from gandata._sources.files import names, patterns
from gandata._sources.files.draft import Draft
from gandata._sources.files.patterns import Pattern
from gandata._sources.files.tree import File, Tree
from gandata._sources.values import kind_of_file, new_field, prepared, text_of_file


class Partners:
    """One field's files, by what ties each to its example."""

    def __init__(
        self, name: str, where: str, tree: Tree, images: list[File], tied: set[str], may_lack: bool
    ) -> None:
        self.name, self._where, self._tree = name, where, tree
        self._files: dict[Any, list[File]] = defaultdict(list)
        self._variables: list[str] | None = None
        paths = [file.name for file in tree.files]
        roots = patterns.roots_of([file.name for file in images])
        if re.search("[{*]", where):
            pattern = Pattern(where, f"--field {name}")
            self._variables = pattern.variables
            if not self._variables or set(self._variables) - tied:
                raise UsageError(
                    f"--field {name}={where} must be tied to the images: each {{name}} in it must "
                    "be in every --images too, as in --images 'A/{id}' --field target='B/{id}'."
                )
            candidates = tree.files if pattern.has_extension else images
            for file, _, values in patterns.matches([pattern], candidates, roots):
                self._files[tuple(values[v] for v in self._variables)].append(file)
        else:
            pattern = Pattern(f"**/*{where}", f"--field {name}")
            for file in tree.files:
                if file.name[-len(where) :].lower() == where.lower():
                    self._files[file.name[: -len(where)]].append(file)
        if not self._files and not may_lack:
            raise pattern.unmatched(paths, roots, tree.shown)

    def of(self, image: File, ties: Mapping[str, str]) -> list[File]:
        if self._variables:
            return self._files.get(tuple(ties[v] for v in self._variables), [])
        # img.jpg and img.seg.png go together, and so do img.jpg and img.jpg.txt.
        found = self._files.get(names.stem(image.name)) or self._files.get(image.name, [])
        return [file for file in found if file is not image]

    @property
    def files(self) -> Iterator[File]:
        return itertools.chain.from_iterable(self._files.values())

    def add_to(self, draft: Draft, options: Options) -> None:
        kind = options.kinds.get(self.name) or kind_of_file(
            self._where if self._variables is None else next(self.files).name, self.name
        )
        field, values, used = new_field(self.name, kind), list[Any](), set()
        for number, image in enumerate(draft.files):
            ties = draft.ties[number] if draft.ties else {}
            found = self.of(image, ties)
            used.update(found)
            if len(found) == 1:
                values.append(found[0])
            elif found:
                values.append(Missing(f"it could be any of {some([f.name for f in found], 3)}"))
            else:
                wanted = (
                    self._where.format_map(ties)
                    if self._variables
                    else names.stem(image.name) + self._where
                )
                values.append(Missing(f"there is no file {wanted}"))
        if kind in ("class", "number", "tags"):  # classes are needed before any shard is written
            each = overlapped if self._tree.root.is_remote else map
            values = list(each(partial(self._read, field, options.text_encoding), values))
        draft.add(self.name, field, values)
        if unused := [file.name for file in self.files if file not in used]:
            say(
                f"No image goes with {counted(len(unused), 'file')} of {self.name}: "
                f"{some(unused, 3)}"
            )

    def _read(self, field: Field, encoding: str | None, file: File | Missing) -> Any:
        if isinstance(file, Missing):
            return file
        try:
            text = text_of_file(self._tree.read(file), encoding)
        except BadImage as reason:
            return Missing(str(reason))
        is_id = field.kind == "class" and re.fullmatch("-1|0|[1-9][0-9]{0,17}", text)
        return prepared(field, int(text) if is_id else text)
