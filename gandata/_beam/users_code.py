"""A wheel of the user's own modules that a function needs, since pickling only names them.

It has their Python files and no requirements, so it installs without PyPI, also in a custom image.
"""

import dis
import importlib.machinery
import importlib.util
import io
import site
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from gandata._beam.staging import write_wheel


def stage(function: Any, folder: str) -> list[str]:
    """Build the wheel in `folder`, and return Beam's flag for it, if there is anything to stage."""
    pending, seen, files = list(_named_by_pickle(function)), {"__main__", "gandata", ""}, {}
    while pending:
        if (name := pending.pop().partition(".")[0]) not in seen:
            seen.add(name)
            for path, source in _own_files(name).items():
                files[path] = source
                with suppress(SyntaxError, ValueError):  # nothing can have imported that file
                    pending += _imports(compile(source, path, "exec"))
    if not files:
        return []
    return [f"--extra_package={write_wheel(folder, 'derive_function', '0', files, [])}"]


def _named_by_pickle(function: Any) -> set[str]:
    found = set[str]()

    class Noting(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            reduced = super().reducer_override(value)
            if isinstance(value, ModuleType):
                found.add(value.__name__)
            elif isinstance(value, CodeType):
                found.update(_imports(value))
            elif isinstance(value, (type, FunctionType)) and reduced is NotImplemented:
                found.add(value.__module__ or "")
            return reduced

    Noting(io.BytesIO()).dump(function)
    return found


def _imports(code: CodeType) -> Iterator[str]:
    """The absolute imports, also those inside functions."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, step in zip(steps, steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and not level.argval:
            yield step.argval
    for inner in code.co_consts:
        yield from _imports(inner) if isinstance(inner, CodeType) else ()


def _own_files(name: str) -> dict[str, bytes]:
    """None of a module that is installed or has compiled parts. The workers' image must have it."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return {}
    if spec is None or not (spec.has_location or spec.submodule_search_locations):
        return {}
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    files = {}
    for root in map(Path, spec.submodule_search_locations or [spec.origin or ""]):
        if any(root.resolve().is_relative_to(Path(folder).resolve()) for folder in installed):
            return {}
        for path in root.rglob("*") if root.is_dir() else [root]:
            inner = path.relative_to(root)
            if not all(part.isidentifier() for part in inner.parent.parts):
                continue  # such as .venv and .git
            if path.name.endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES)):
                return {}
            if path.suffix == ".py":
                files[f"{name}/{inner}" if root.is_dir() else f"{name}.py"] = path.read_bytes()
    return files
