"""The `fields` argument: which stored fields to read, and what to call them at the end."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from gandata._base.errors import UsageError

Fields = Iterable[str] | Mapping[str, str] | None


class Naming(NamedTuple):
    stored: list[str] | None  # None for all of them
    renames: dict[str, str]  # from a new name to the one before; empty unless `fields` is a dict

    @classmethod
    def of(cls, fields: Fields, added: Collection[str] = ()) -> "Naming":
        """`added` names what the loader adds to a batch, which `fields` may name too."""
        if fields is None:
            return cls(None, {})
        renames = dict(fields) if isinstance(fields, Mapping) else {}
        for name in renames.keys() & {*added, "mask"} - {*renames.values()}:
            raise UsageError(f"fields can't rename a field to {name}, which the loader may add.")
        names = [fields] if isinstance(fields, str) else renames.values() or fields
        return cls([name for name in names if name not in added], renames)

    def applied(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """What `fields` does not name, such as what a step has added, keeps its name."""
        if not self.renames:
            return dict(batch)
        lengths = {f"{new}_length": f"{old}_length" for new, old in self.renames.items()}
        renames = {new: old for new, old in (lengths | self.renames).items() if old in batch}
        rest = {name: value for name, value in batch.items() if name not in renames.values()}
        renamed = {new: batch[old] for new, old in renames.items()}
        return renamed | {name: value for name, value in rest.items() if name not in renamed}
