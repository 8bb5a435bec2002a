"""Version 4 of the manifest: what is frozen, what its digest covers, and what an edit gives."""

import hashlib
import json
import shutil

import numpy as np
import pytest

import gandata
from gandata import DatasetError
from gandata._format.kinds import KINDS
from tests.support import every_kind
from tests.support.helpers import ROOT, cli, convert, examples

FROZEN = ROOT / "tests/frozen/v4"


def row(n):
    more = {"captions": [f"n\u00ba {n}", "another"][: n % 2 + 1], "tokens": np.arange(n + 1)}
    return every_kind.expected(n) | more | {"boxes": np.ones((n + 1, 4), np.float32)}


def derived_row(n):
    return {"key": f"images/{n}.png", "score": n / 2, "features": np.full(3, n / 4, np.float16)}


def test_the_frozen_datasets_open_whole_and_join():
    """Never regenerate these files: they are what released versions wrote."""
    converted, derived = FROZEN / "every-kind", FROZEN / "derived"
    for name, fingerprint in json.loads((FROZEN / "fingerprints.json").read_text()).items():
        assert gandata.info(FROZEN / name).fingerprint == fingerprint
        assert json.loads(cli("inspect", FROZEN / name, "--json").stdout)["format_version"] == 4
        cli("verify", FROZEN / name)
    assert {field.kind for field in gandata.info(converted).fields.values()} == set(KINDS)
    right = {f"images/{n}.png": row(n) | derived_row(n) for n in range(4)}
    np.testing.assert_equal(examples(gandata.join(converted, derived)), right)


def edited(folder, edit, frozen=FROZEN / "every-kind"):
    manifest = json.loads((frozen / "gandata.json").read_text())
    edit(manifest)
    folder.mkdir(exist_ok=True)
    (folder / "gandata.json").write_text(json.dumps(manifest))
    return folder


def shards(manifest):
    return manifest["splits"]["train"]["shards"]


def test_the_digest_is_the_documented_one(out):
    convert(map(derived_row, range(3)), out)
    for folder in (out, FROZEN / "every-kind", FROZEN / "derived"):
        manifest = json.loads((folder / "gandata.json").read_text())
        splits = {"train": [[s["count"], s["bytes"], s["sha256"]] for s in shards(manifest)]}
        covered = {"fields": manifest["fields"], "splits": splits}
        text = json.dumps(covered, sort_keys=True, separators=(",", ":"))
        assert manifest["digest"] == hashlib.sha256(text.encode()).hexdigest()


EDITS = {
    "another dtype of that size": lambda m: m["fields"]["latent"].update(dtype="int16"),
    "a dtype that NumPy can't parse": lambda m: m["fields"]["latent"].update(dtype="f4,("),
    "a transposed shape": lambda m: m["fields"]["latent"].update(shape=[3, 2]),
    "another kind": lambda m: m["fields"]["captions"].update(kind="text", shape=[]),
    "classes in another order": lambda m: m["fields"]["style"]["names"].reverse(),
    "a field less": lambda m: m["fields"].pop("weight"),
    "no label at the top": lambda m: m["label"].update(kind="none"),
    "another count": lambda m: shards(m)[0].update(count=shards(m)[0]["count"] + 1),
    "a count as text": lambda m: shards(m)[0].update(count="2"),
    "a shard less": lambda m: shards(m).pop(),
    "another split": lambda m: m["splits"].update(test=m["splits"].pop("train")),
    "no digest": lambda m: m.pop("digest"),
    "an older version": lambda m: m.update(format_version=3),
    "a size of one number": lambda m: m["options"].update(size=5),
    "a renderer that is a list": lambda m: m.update(renderer=[1]),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edited_manifest_is_refused_by_name(out, edit):
    with pytest.raises(DatasetError, match=f"^{out}/gandata.json is damaged"):
        gandata.info(edited(out, edit))


def test_an_older_manifest_with_an_impossible_dtype_is_refused_too(out):
    edited(out, EDITS["a dtype that NumPy can't parse"], FROZEN.parent / "v2/every-kind")
    with pytest.raises(DatasetError, match=f"^{out}/gandata.json is damaged"):
        gandata.info(out)


def test_unknown_entries_are_ignored_at_every_level(out):
    def add(manifest):
        parts = [manifest[name] for name in ("label", "options", "renderer")]
        for part in (manifest, *parts, manifest["fields"]["latent"], *shards(manifest)):
            part["later"] = [1]

    shutil.copytree(FROZEN / "every-kind", out)
    assert gandata.info(edited(out, add)) == gandata.info(FROZEN / "every-kind")
    cli("verify", out)
