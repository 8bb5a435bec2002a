"""What a release promised: its interface stays."""

import dataclasses
import inspect
import json

import click

import gandata
from gandata._cli import main
from tests.support.helpers import ROOT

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
        # The host arguments' default is now to find the host, which is still 0 of 1 when alone.
        before |= {p: "KEYWORD_ONLY None" for p in ("host_index", "host_count") if p in before}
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
