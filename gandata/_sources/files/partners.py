"""The files that hold an example's other fields, found by a pattern or by an extension."""

import itertools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from gandata._base.console import counted, some, warn
from gandata._base.errors import UsageError
from gandata._base.wording import field_flag, flag, flags
from gandata._format.kinds import Field
from gandata._sources.files import json_keys, names, nested, patterns
from gandata._sources.files.draft import SourceDraft, only_file
from gandata._sources.files.patterns import Pattern
from gandata._sources.files.tree import File, Tree
from gandata._sources.intake import intake, kind_of_file, new_field
from gandata._sources.options import Options
from gandata._sources.values import Missing

_MOST_TRIED = 200


class Partners:
    """One field's files, by what ties each to its example."""

    def __init__(
        self, name: str, where: str, tree: Tree, images: list[File], tied: set[str]
    ) -> None:
        self.name, self._tree = name, tree
        self._where = where = nested.as_folders(where) if "{" in where else where
        self._files: dict[Any, list[File]] = defaultdict(list)
        self._roots, is_pattern = patterns.roots_of(images), re.search("[{*]", where)
        self._pattern = Pattern(where if is_pattern else f"**/*{where}", field_flag(name))
        self._variables, self._spellings = self._pattern.variables, dict[str, str]()
        if not is_pattern:
            for file in tree.files:
                if file.name[-len(where) :].lower() == where.lower():
                    self._files[file.name[: -len(where)]].append(file)
        elif self._variables and tied.issuperset(self._variables):
            candidates = tree.files if self._pattern.has_extension else images
            for file, _, values in patterns.matches([self._pattern], candidates, self._roots):
                self._files[tuple(values[v] for v in self._variables)].append(file)
                if "split" in values:
                    self._spellings[values["split"]] = values[patterns.SPELLED_SPLIT]
        else:
            example = flags(images="A/{id}", fields={"target": "B/{id}"})
            raise UsageError(
                f"{flags(fields={name: where})} must be tied to the images: each {{name}} in it "
                f"must be in every {flag('images')} too, as in {example}."
            )

    def check_any(self) -> None:
        if not self._files:
            raise self._pattern.unmatched(self._tree.files, self._roots, self._tree.shown)

    def of(self, image: File, ties: Mapping[str, str]) -> list[File]:
        if self._variables:
            return self._files.get(tuple(ties[v] for v in self._variables), [])
        # img.jpg and img.seg.png go together, and so do img.jpg and img.jpg.txt.
        found = self._files.get(names.stem(image.name)) or self._files.get(image.name, [])
        found = found or self._files.get(names.sample_key(image.name), [])
        return [file for file in found if file is not image]

    def _on_disk(self, image: File, ties: Mapping[str, str]) -> str:
        """Where a missing file would be, with its split spelled as the field's other files do."""
        if not self._variables:
            return names.sample_key(image.name) + self._where
        split = self._spellings.get(ties.get("split", ""), ties.get(patterns.SPELLED_SPLIT))
        return self._where.format_map({**ties, "split": split})

    @property
    def files(self) -> Iterator[File]:
        return itertools.chain.from_iterable(self._files.values())

    def first_values(self, draft: SourceDraft, key: str, count: int) -> list[tuple[str, Any]]:
        """A few of the JSON files' names, each with the value of its key."""
        files = (f for pair in zip(draft.files, draft.ties, strict=True) for f in self.of(*pair))
        tried = itertools.islice(files, _MOST_TRIED)
        found = ((file.name, json_keys.value_in(self._tree, file, key)) for file in tried)
        return list(itertools.islice((p for p in found if not isinstance(p[1], Missing)), count))

    def add_to(
        self, draft: SourceDraft, options: Options, field: Field | None, is_unasked: bool
    ) -> None:
        """A field that was not asked for is blank where its file is missing."""
        name, where = self.name, self._where
        first = next(self.files).name if self._variables else where
        field = field or new_field(name, options.kinds.get(name) or kind_of_file(first, name))
        taken, key = intake(field, text_encoding=options.text_encoding), options.json_keys.get(name)
        values, used = list[Any](), set()
        for image, ties in zip(draft.files, draft.ties, strict=True):
            used.update(found := self.of(image, ties))
            values.append(only_file(found, "" if found else self._on_disk(image, ties)))

        def value(file: File | Missing) -> Any:
            if isinstance(file, Missing):
                is_blank = file.is_absent and is_unasked and name not in options.defaults
                return taken.blank if is_blank else file
            if key is None:
                return taken.of_file(file, self._tree.read)
            given = json_keys.value_in(self._tree, file, key)
            if isinstance(given, str) and taken.names_files:
                return self._named(given, file)
            return json_keys.prepared(taken, given)

        draft.add(name, field, values := list(self._tree.each(value, values)))
        if options.on_error == "stop" and not options.limit and name not in options.defaults:
            draft.reject_missing(name, taken.default_hint)
        if not is_unasked and (unused := [file.name for file in self.files if file not in used]):
            files = f"{counted(len(unused), 'file')} of {name}"
            warn(f"No image goes with {files}: {some(unused, 3)}", topic=f"unused {name}")

    def named_files(self, examples: Iterable[tuple[File, dict[str, str]]], key: str) -> set[File]:
        """The files that the JSON files name, where the key holds a picture or an array."""
        files = [file for image, ties in examples for file in self.of(image, ties)]
        given = self._tree.each(lambda file: json_keys.value_in(self._tree, file, key), files)
        named = (self._named(g, f) for f, g in zip(files, given, strict=True) if isinstance(g, str))
        return {file for file in named if isinstance(file, File)}

    @cached_property
    def _by_name(self) -> dict[str, File]:
        return {file.name: file for file in self._tree.files}

    def _named(self, name: str, json_file: File) -> File | Missing:
        """A path counts from the JSON file's folder, or else from the source's."""
        path = names.clean(name.replace("\\", "/"))
        paths = (posixpath.normpath(posixpath.join(base, path)) for base in (json_file.folder, ""))
        found = next(filter(None, map(self._by_name.get, paths)), None)
        return found or Missing.absent(f"there is no file {name}")
