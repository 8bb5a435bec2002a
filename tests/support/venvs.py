"""Virtual environments that hold only what a package declares, made without a network."""

import importlib.metadata
import sysconfig
import venv
from pathlib import Path

from packaging.requirements import Requirement

from tests.support.helpers import python


def applies(requirement, extra):
    return not requirement.marker or requirement.marker.evaluate({"extra": extra})


def closure(requirements):
    """The installed distributions that these requirements need, at versions that they allow."""
    found, pending = {}, [r for r in map(Requirement, requirements) if applies(r, "")]
    while pending:
        wanted = pending.pop()
        distribution = importlib.metadata.distribution(wanted.name)
        assert wanted.specifier.contains(distribution.version, prereleases=True), wanted
        _, extras = found.setdefault(distribution.name, (distribution, set()))
        for extra in {"", *wanted.extras} - extras:
            extras.add(extra)
            for needed in map(Requirement, distribution.requires or ()):
                if applies(needed, extra):
                    pending.append(needed)
    return [distribution for distribution, _ in found.values()]


def install(folder, package, *more):
    """Install `package` with pip, and link in its dependencies. Returns the interpreter."""
    venv.create(folder, symlinks=True)
    interpreter = str(folder / "bin/python")
    options = ("--no-deps", "--no-index", "--quiet")
    if str(package).startswith("git+"):
        python(
            "-m",
            "pip",
            "install",
            *options,
            "--no-build-isolation",
            "--ignore-installed",
            "--prefix",
            folder,
            package,
        )
    else:
        python("-m", "pip", "--python", interpreter, "install", *options, package)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    [installed] = importlib.metadata.distributions(path=[str(site)])
    for distribution in closure([*installed.requires, *more]):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(distribution.locate_file(top))
    return interpreter
