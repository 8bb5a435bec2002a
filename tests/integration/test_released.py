"""What a release promised: its interface stays, and its datasets are still up to date."""

import dataclasses
import importlib.metadata
import inspect
import json
import os
import shutil

import click
import numpy as np
import pytest

import gandata
from gandata._cli import main
from tests.support.helpers import ROOT, cli, contents, identities

FROZEN = ROOT / "tests" / "frozen"


def signatures():
    """{public name: {parameter: "kind default"}}."""
    found = {}
    for module in (gandata, gandata.augment, gandata.beam):
        for name in set(module.__all__) - {"DatasetError", "DataWarning"}:
            value = getattr(module, name)
            parameters = inspect.signature(value.__init__ if inspect.isclass(value) else value)
            found[f"{module.__name__}.{name}"] = {
                p.name: f"{p.kind.name} {'required' if p.default is p.empty else repr(p.default)}"
                for p in parameters.parameters.values()
            }
    return dict(sorted(found.items()))


def flags():
    """{command: {flag or argument: the values that it takes}}."""

    def values(parameter):
        if getattr(parameter, "is_flag", False):
            return ["flag"]
        return list(map(str, getattr(parameter.type, "choices", [parameter.type.name])))

    return {
        name: {
            p.opts[0] if isinstance(p, click.Option) else f"argument {n}": values(p)
            for n, p in enumerate(command.params)
        }
        for name, command in {"": main, **main.commands}.items()
    }


def released(part):
    return json.loads((FROZEN / "interface.json").read_text())[part].items()


def test_every_released_call_still_binds_the_same_way():
    today = signatures()
    for name, before in released("signatures"):
        assert before.items() <= today[name].items(), name
        positional = [p for p, form in before.items() if form.startswith("POSITIONAL")]
        assert list(today[name])[: len(positional)] == positional, name
        added = today[name].keys() - before.keys()
        assert not [p for p in added if today[name][p].endswith("required")], name
    assert dataclasses.is_dataclass(gandata.Info) and issubclass(gandata.DatasetError, Exception)


def test_every_released_flag_still_takes_its_values():
    today = flags()
    for command, before in released("flags"):
        for flag, values in before.items():
            assert set(values) <= set(today[command][flag]), (command, flag)


@pytest.mark.parametrize(
    "name", ["folder", "vectors.zip", "pets.tar", "pets.tgz", "arrays.npz", "train.parquet"]
)
def test_a_released_dataset_is_up_to_date(name, tmp_path, out, monkeypatch):
    """The first release wrote these, from sources that were last modified at 10**18 ns."""
    sources = shutil.copytree(FROZEN / "reruns/sources", tmp_path / "sources")
    for path in sources.rglob("*"):
        os.utime(path, ns=(10**18, 10**18))
    shutil.copytree(FROZEN / "reruns/datasets" / name, out)
    # An upgraded image library rightly makes a different dataset, so report the old versions.
    libraries = json.loads((out / "gandata.json").read_text())["recipe"]["libraries"]
    version = importlib.metadata.version
    monkeypatch.setattr(importlib.metadata, "version", lambda n: libraries.get(n) or version(n))
    options = json.loads((FROZEN / "reruns/commands.json").read_text())[name].split()
    before = identities(out)
    assert "is up to date" in cli("convert", sources / name, out, *options).stdout
    assert identities(out) == before
    assert contents(out) == contents(FROZEN / "reruns/datasets" / name)


def test_the_digest_of_every_kind_of_value_is_the_released_one(out, monkeypatch):
    """It digests `marshal`'s bytes, so a change of Python or of a value's type could move it."""
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "1")
    rows = [
        {
            "image": np.full((2, 2, 3), n, np.uint8),
            "label": "ab"[n % 2],
            "caption": f"n\u00ba {n}",
            "score": n / 2 if n else None,
            "topics": ["a", "b"][: n % 2 + 1],
            "latent": np.arange(3.0) + n,
        }
        for n in (1, 0, 2)
    ]
    gandata.convert(rows, out, on_error="skip", workers=1)
    [shard] = json.loads((out / "gandata.json").read_text())["splits"]["train"]["shards"]
    assert shard["inputs"][:16] == "d0a1dae3552cf99c"
