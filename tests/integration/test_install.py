"""Installed outside the checkout, under a path with a space, with only what it declares."""

import shutil
import subprocess
import zipfile

import pytest

from tests.support import venvs
from tests.support.helpers import ROOT, SAMPLE, python


@pytest.mark.parametrize("how", ["wheel", "git"])
def test_an_install_converts_and_loads(tmp_path, how):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT / "gandata", source / "gandata", ignore=shutil.ignore_patterns("__pycache__")
    )
    shutil.copytree(ROOT / "pipelines", source / "pipelines")
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if how == "wheel":
        python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
        [package] = tmp_path.glob("*.whl")
        names = zipfile.ZipFile(package).namelist()
        assert "gandata/py.typed" in names and all(name.startswith("gandata") for name in names)
    else:
        for command in (
            "init",
            "add .",
            "-c user.name=test -c user.email=test@example.com commit -m test",
        ):
            subprocess.run(["git", *command.split()], cwd=source, check=True, capture_output=True)
        package = f"git+{source.as_uri()}"
    home = tmp_path / "my projects"
    interpreter = venvs.install(home / "the venv", package)
    shutil.rmtree(source)

    def run(*arguments):
        return python(*arguments, interpreter=interpreter, cwd=home)

    script = home / "the venv/bin/gandata"
    if how == "git":  # the same files as the wheel's, if the template is among them
        assert "convert" in run(script, "--help").stdout
        assert list(home.glob("the venv/lib/*/site-packages/gandata/_tools/report.html"))
        return
    converted = run(script, "convert", SAMPLE, "my data", "--size", 14, "--workers", 2)
    assert all(line.startswith(("Found", "Writing")) for line in converted.stderr.splitlines())
    run(script, "inspect", "my data", "--report", "report.html")
    load = (
        "import gandata; print(gandata.__file__, next(iter(gandata.load('my data', "
        "batch_size=5)))['image'].shape)"
    )
    printed = run("-c", load).stdout
    assert printed.startswith(str(home)) and printed.endswith("(5, 14, 14, 1)\n")
