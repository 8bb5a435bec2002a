"""The manual: its snippets run, its links lead somewhere, and it names the whole interface."""

import importlib.util
import inspect
import re
import shlex

import click
import pytest
import tensorflow as tf

import gandata
from gandata._cli import main
from tests.support.helpers import ROOT, SAMPLE, cli, convert, named, pictures, write

PAGES = [ROOT / "README.md", ROOT / "pipelines/README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- ([\w ]+) -->\n)?```(python|sh)\n(.*?)```", re.DOTALL)
NOT_HERE = "not run", "needs DALI"  # test_dali.py runs that one


def snippets(page):
    if page.name == "recipes.md":  # test_recipes.py runs these, on the inputs that they need
        return []
    return [block for block in BLOCK.findall(page.read_text()) if block[0] not in NOT_HERE]


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_the_snippets_run(page, tmp_path, monkeypatch, tfds):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "photos", pictures("", 30) | named("cat.png"))
    table = "".join(f"{path.name},any,cat\n" for path in (tmp_path / "photos").iterdir())
    write(tmp_path, {"labels.csv": "file,owner,kind\n" + table})
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    convert(SAMPLE, "data/fashion")
    tf.summary.create_file_writer("logs").close()
    names = {}
    for mark, language, code in snippets(page):
        if language == "sh":
            for line in code.splitlines():
                program, *arguments = shlex.split(line)
                assert program == "gandata"
                cli(*arguments)
        elif mark == "needs torch" and not importlib.util.find_spec("torch"):
            continue
        else:
            before = dict(names)
            exec(compile(code, page.name, "exec"), names)
            for name, value in names.items() if "tf.Graph()" not in code else ():
                is_loader = isinstance(value, (tf.data.Dataset, gandata.Loader))
                if is_loader and value is not before.get(name):
                    assert next(iter(value)) is not None


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_reference_has_every_public_signature_as_it_is():
    reference = re.sub(r"\s+", " ", (ROOT / "docs/api.md").read_text()).replace('"', "'")
    for module in (gandata, gandata.augment, gandata.beam):
        for name in module.__all__:
            expected = f"{module.__name__}.{name}"
            if name not in ("DatasetError", "DataWarning", "Info"):
                value = getattr(module, name)
                parameters = list(
                    inspect.signature(
                        value.__init__ if inspect.isclass(value) else value
                    ).parameters.values()
                )
                bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
                expected += str(inspect.Signature(bare))
            assert expected in reference


def test_the_commands_page_has_every_option():
    page = (ROOT / "docs/commands.md").read_text()
    options = [
        p.opts[0] for c in main.commands.values() for p in c.params if isinstance(p, click.Option)
    ]
    assert [option for option in options if option not in page] == []
