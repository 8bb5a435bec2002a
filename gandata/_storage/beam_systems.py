"""Beam's other file systems, such as hdfs:// and azfs://, and its quiet import."""

import gc
import logging
import re
import shutil
import sys
import warnings
from typing import IO, Any

from gandata._base.errors import DatasetError
from gandata._storage.local import Stamp
from gandata._storage.remote import Page


def import_beam() -> Any:
    """Beam, without the warnings that it prints about parts that gandata does not use."""
    level, was_collecting = logging.root.manager.disable, gc.isenabled()
    if "apache_beam" not in sys.modules:
        logging.disable(logging.WARNING)
        gc.disable()  # collecting takes a fifth of the import's time, and finds no garbage
    try:
        with warnings.catch_warnings(action="ignore"):
            import apache_beam
    finally:
        logging.disable(level)
        if was_collecting:
            gc.enable()
    return apache_beam


def secret(description: str, manager: str) -> str:
    """What an option stands for under Beam's `--aws_credentials_secret_manager`."""
    return str(import_beam().utils.secret.Secret.from_json(description, manager).get_str())


class Client:
    is_anonymous = False

    def __init__(self, scheme: str, settings: dict[str, Any]) -> None:
        beam = import_beam()
        systems = {s.scheme(): s for s in beam.io.filesystem.FileSystem.get_all_subclasses()}
        if scheme not in systems:
            raise DatasetError(
                f"Beam has no file system for {scheme}://. Use a local path, gs:// or s3://."
            )
        options = beam.options.pipeline_options.PipelineOptions([], **settings)
        self._system = systems[scheme](options)

    def _existing(self, path: str) -> str:
        if not self._system.exists(path):
            raise FileNotFoundError(path)
        return path

    def head(self, path: str) -> tuple[Stamp, bool]:
        return _stamp(self._system.metadata(self._existing(path))), False

    def get(self, path: str, span: tuple[int, int] | None) -> tuple[bytes, bool]:
        with self._system.open(self._existing(path), compression_type="uncompressed") as file:
            file.seek(span[0] if span else 0)
            return file.read(span[1] + 1 - span[0]) if span else file.read(), False

    def page(self, prefix: str, token: str | None, after: str, most: int | None) -> Page:
        [found] = self._system.match([re.sub(r"[*\[]", "?", prefix) + "**"])
        return [(m.path, _stamp(m)) for m in found.metadata_list if m.path.startswith(prefix)], None

    def put(self, path: str, file: IO[bytes], size: int) -> None:
        file.seek(0)
        with self._system.create(path, compression_type="uncompressed") as target:
            shutil.copyfileobj(file, target, 1 << 20)

    def copy(self, source: str, target: str) -> None:
        self._system.rename([self._existing(source)], [target])

    def delete(self, path: str) -> None:
        self._system.delete([self._existing(path)])

    def explain(self, error: Exception) -> tuple[int, str]:
        return 404 if isinstance(error, FileNotFoundError) else 0, str(error) or repr(error)


def _stamp(metadata: Any) -> Stamp:
    return Stamp(metadata.size_in_bytes, round(metadata.last_updated_in_seconds * 1e6))
