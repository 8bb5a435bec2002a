"""A wheel of the installed gandata for remote workers: no TensorFlow, and no source tree."""

import base64
import hashlib
import importlib.metadata
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from gandata._storage.beam_systems import import_beam

# Workers have Beam, and never load, draw, download or show progress.
_NOT_ON_WORKERS = (
    "apache-beam",
    "tensorflow",
    "packaging",
    "click",
    "jinja2",
    "loky",
    "pooch",
    "tqdm",
)
_SOURCE_EXTRAS = ("heic", "lsun", "svhn")
_WHEEL = b"Wheel-Version: 1.0\nGenerator: gandata\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def _requirements() -> list[str]:
    """The package's own, at the launcher's versions, so that workers write the same bytes."""
    pins = set()
    for needed in map(Requirement, importlib.metadata.requires("gandata") or ()):
        marker = needed.marker
        applies = not marker or any(marker.evaluate({"extra": e}) for e in _SOURCE_EXTRAS)
        if applies and not needed.name.startswith(_NOT_ON_WORKERS):
            with suppress(importlib.metadata.PackageNotFoundError):  # an extra that is not in use
                pins.add(f"{needed.name}=={importlib.metadata.version(needed.name)}")
    return sorted(pins)


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def stage_gandata(options: Any, folder: str) -> None:
    """Build the wheel in `folder`, and add it to the packages that Beam's options name.

    A custom image must have gandata already: installing the wheel there could need PyPI.
    """
    if options.get_all_options()["sdk_container_image"]:
        return
    setup = options.view_as(import_beam().options.pipeline_options.SetupOptions)
    others = [p for p in setup.extra_packages or () if not Path(p).match("gandata-*.whl")]
    setup.extra_packages = [*others, build_wheel(folder)]


def build_wheel(folder: str) -> str:
    package = Path(__file__).parents[1]
    files = {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for path in sorted(package.rglob("*.py"))
    }
    version = importlib.metadata.version("gandata")
    return write_wheel(folder, "gandata", version, files, _requirements())


def write_wheel(
    folder: str, project: str, version: str, files: dict[str, bytes], requirements: list[str]
) -> str:
    about, files = f"{project}-{version}.dist-info", dict(files)
    metadata = ["Metadata-Version: 2.1", f"Name: {project}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {pin}" for pin in requirements]
    files[f"{about}/METADATA"] = "\n".join([*metadata, ""]).encode()
    files[f"{about}/WHEEL"] = _WHEEL
    record = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[f"{about}/RECORD"] = "\n".join([*record, f"{about}/RECORD,,", ""]).encode()

    path = f"{folder}/{project}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path
