"""What may be reused across renderers and across versions of the format."""

import contextlib
import json
import shutil

import numpy as np
import pytest

import gandata
from gandata import DatasetError
from gandata._convert.plan import choices
from gandata._write import commit, renderer
from tests.derive.test_derive import Killed
from tests.format.test_format import frozen_pixels
from tests.support.helpers import ROOT, cli, contents, convert, flip_byte, identities, named, write

OPTIONS = {"size": 4, "shards": 3}


@pytest.fixture
def upgrade(monkeypatch):
    """`upgrade()` installs another renderer, which gives other pixels unless told otherwise."""

    def install(same_pixels=False):
        def finish(*given, real=renderer.finish):
            rendered = real(*given)
            return rendered._replace(data=rendered.data[::-1])

        monkeypatch.setattr(choices, "RENDERER", choices.RENDERER + 1)
        if not same_pixels:
            monkeypatch.setattr(renderer, "finish", finish)

    return install


def die_before_the_commit(monkeypatch, *arguments, **options):
    def publish(*_):
        raise Killed

    with monkeypatch.context() as patch, contextlib.suppress(Killed, DatasetError):
        patch.setattr(commit, "_publish", publish)
        convert(*arguments, **options)
        pytest.fail("it committed")


def test_a_finished_dataset_is_up_to_date_under_another_renderer(pets, out, upgrade):
    convert(pets, out, **OPTIONS)
    before = identities(out)
    upgrade()
    said = cli("convert", pets, out, "--size", 4, "--shards", 3, "--workers", 1).stdout
    assert "is up to date" in said and identities(out) == before


def test_options_inputs_and_renderer_are_recorded_apart(pets, tmp_path, upgrade):
    def recorded(name, **options):
        convert(pets, tmp_path / name, shards=1, **options)
        manifest = json.loads((tmp_path / name / "gandata.json").read_text())
        [shard] = manifest["splits"]["train"]["shards"]
        return np.array([str(manifest["options"]), shard["inputs"], str(manifest["renderer"])])

    first, resized = recorded("a", size=4), recorded("b", size=2)
    upgrade()
    upgraded = recorded("c", size=4)
    write(pets, named("cat/new.png"))
    assert (first != resized).tolist() == [True, False, False]
    assert (upgraded != recorded("d", size=4)).tolist() == [False, True, False]
    assert (first != upgraded).tolist() == [False, False, True]


@pytest.mark.parametrize("earlier", ["finished", "unfinished", "checked, and killed"])
def test_pictures_of_two_renderers_are_never_mixed(
    pets, out, tmp_path, upgrade, monkeypatch, earlier
):
    if earlier == "unfinished":
        die_before_the_commit(monkeypatch, pets, out, **OPTIONS)
    else:
        convert(pets, out, **OPTIONS)
    upgrade()
    if earlier == "checked, and killed":
        die_before_the_commit(monkeypatch, pets, out, **OPTIONS)
    write(pets, named("cat/new.png"))
    convert(pets, out, overwrite=earlier != "unfinished", **OPTIONS)
    convert(pets, tmp_path / "clean", **OPTIONS)
    assert contents(out) == contents(tmp_path / "clean")


@pytest.mark.parametrize("same_pixels", [True, False])
def test_another_renderer_mends_a_shard_only_to_the_same_bytes(pets, out, upgrade, same_pixels):
    convert(pets, out, **OPTIONS)
    right = contents(out)
    flip_byte(max(out.glob("train*"), key=lambda path: path.stat().st_size), 40)
    upgrade(same_pixels)
    if same_pixels:
        convert(pets, out, **OPTIONS)
        assert contents(out) == right
    else:
        damaged = contents(out)
        with pytest.raises(DatasetError, match="two renderers are never mixed. Add overwrite=True"):
            convert(pets, out, **OPTIONS)
        assert damaged.items() <= contents(out).items()


def test_converting_into_an_older_version_needs_overwrite_once(out):
    source = np.stack([frozen_pixels(n) for n in range(5)]), ["cat", "dog"] * 2 + ["cat"]
    old = gandata.info(shutil.copytree(ROOT / "tests/frozen/v1/raw", out))
    with pytest.raises(DatasetError, match="version 1, .*not recorded by content.*overwrite=True"):
        convert(source, out, shards=2)
    assert convert(source, out, shards=2, overwrite=True) == convert(source, out, shards=2) == old


def test_derive_keeps_the_values_of_an_older_version(numbered, out):
    def sample(batch):
        calls.extend(batch["key"])
        return {"noise": np.random.default_rng().random((len(batch["key"]), 2))}

    calls, source = [], numbered(19, shards=5)
    gandata.derive(source, out, sample, version="1")
    right, manifest = contents(out), json.loads((out / "gandata.json").read_text())
    manifest |= {"format_version": 3, "recipe": {"derive": manifest.pop("options")}}
    del manifest["renderer"], manifest["digest"]
    for number, shard in enumerate(manifest["splits"]["train"]["shards"]):
        shard["inputs"] = f"{number:064d}"  # its digests had another layout
    write(out, {"gandata.json": json.dumps(manifest)})
    gandata.join(source, out)
    gandata.derive(source, out, sample, version="1")
    assert len(calls) == 19 and contents(out) == right
