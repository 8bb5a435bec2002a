"""Finding the image that a table's cell names, with or without folders and extension."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from urllib.parse import unquote

from gandata._base.console import some
from gandata._images import sniff
from gandata._sources.files import layout, names
from gandata._sources.files.draft import SourceDraft
from gandata._sources.files.tree import File


def _without_extension(path: str) -> str:
    return path.rpartition(".")[0] if names.is_image(path) else path


def _loose(path: str) -> str:
    """The file's name as a spreadsheet may have left it: 000123.JPG as 123, or 123.0."""
    stem = _without_extension(names.base_name(path)).lower()
    number = re.fullmatch(r"0*([0-9]+)(\.0)?", stem)
    return number[1] if number else stem


def without_row_number(cell: str) -> str:
    """Flickr8k numbers an image's rows as `a.jpg#0`."""
    name, _, number = cell.rpartition("#")
    return name if number.isdecimal() and names.is_image(name) else cell


class Finder:
    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._wrapping = layout.wrapping(paths)
        self._by_folder: dict[tuple[str, ...], dict[str, list[int]]] = {}
        self._exact = {path: number for number, path in enumerate(paths)}
        self._ambiguous: dict[tuple[str, str], list[int]] = {}  # a cache, since a search is slow

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for number, path in enumerate(self._paths):
            found[_loose(path)].append(number)
        return found

    def _candidates(self, path: str) -> list[int]:
        """Where many files share a name, narrow them down by one folder after another."""
        trail: tuple[str, ...] = (_loose(path),)
        shallow: list[int] = []
        found = self._by_name.get(trail[0], [])
        for depth, folder in enumerate(path.lower().split("/")[-2::-1], 2):
            if len(found) < 8:
                break
            if trail not in self._by_folder:
                self._by_folder[trail] = defaultdict(list)
                for number in found:
                    parts = self._paths[number][len(self._wrapping) :].lower().split("/")
                    actual = parts[-depth] if len(parts) >= depth else ""
                    self._by_folder[trail][actual].append(number)
            shallow += self._by_folder[trail].get("", [])
            found, trail = self._by_folder[trail].get(folder, []), (*trail, folder)
        return shallow + found

    def find(self, cell: str, base: str = "") -> list[int]:
        """The images that fit best: none, one, or several if the cell is ambiguous.

        `base` is the table's folder, if it lies in the source: it speaks only of what is below.
        """
        found = self._find(cell, base)
        if not found and ("%" in cell or "://" in cell):  # an address, as labelling tools export
            address = cell.partition("?")[0] if "://" in cell else cell
            return self._find(names.clean(unquote(address)), base)
        return found

    def _find(self, cell: str, base: str) -> list[int]:
        path, prefix = names.plain_path(without_row_number(cell)), base and base + "/"
        for whole in (prefix + path, self._wrapping + path, path):
            if whole in self._exact and whole.startswith(prefix):
                return [self._exact[whole]]
        if (path, prefix) in self._ambiguous:
            return self._ambiguous[path, prefix]
        candidates = self._candidates(path)
        scores = {
            number: score
            for number in candidates
            if self._paths[number].startswith(prefix) and (score := self._score(path, number))
        }
        best = max(scores.values(), default=None)
        found = [number for number, score in scores.items() if score == best]
        if len(candidates) > 1:
            self._ambiguous[path, prefix] = found
        return found

    def _score(self, path: str, number: int) -> tuple[int, bool, bool] | None:
        """None unless one name ends with the other's folders."""
        *wanted, name = path.split("/")
        *actual, file = self._paths[number].split("/")
        pairs = list(zip(wanted[::-1], actual[::-1], strict=False))
        inside = len(actual) - self._wrapping.count("/")  # a wrapping folder may have any name
        if any(a.lower() != b.lower() for a, b in pairs[:inside]):
            return None
        said, real = (names.extension(n).replace("jpeg", "jpg") for n in (name, file))
        if said in sniff.EXTENSIONS and real not in (said, ""):
            return None
        same_stem = _without_extension(name) == _without_extension(file)
        return len(pairs[:inside]), same_stem, name == file


def example_finder(
    find: Callable[[str], list[int]], images: Sequence[File], draft: SourceDraft
) -> Callable[[str, str | None], tuple[int | None, str]]:
    """From a row's name and split to its example's number, or to the problem with the name.

    A name of a file that is no example has neither.
    """
    numbers = {file.name: number for number, file in enumerate(draft.files)}
    ambiguous: dict[tuple[str, str | None], tuple[int | None, str]] = {}

    def example_of(name: str, split: str | None) -> tuple[int | None, str]:
        if (name, split) in ambiguous:
            return ambiguous[name, split]
        if not (found := find(name) if name else []):
            return None, "no such image"
        fits = [numbers[file] for place in found if (file := images[place].name) in numbers]
        # A row of train.csv means train/7.jpg, and not test/7.jpg.
        fits = [number for number in fits if draft.splits[number] == split] or fits
        result: tuple[int | None, str] = min(fits, default=None), ""
        if len(fits) > 1:
            keys = some([draft.keys[number] for number in fits], 3)
            result = None, f"could be any of {keys}: add the folder"
        if len(found) > 1:
            ambiguous[name, split] = result
        return result

    return example_of
