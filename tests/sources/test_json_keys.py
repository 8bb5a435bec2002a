"""`--field NAME=.json:KEY`, and the text files beside the images."""

import json

import numpy as np
import pytest

import gandata
from gandata import DatasetError
from tests.support.helpers import cli, convert, decoded, examples, named, picture, write

NOTES = [
    {
        "text": "a kite",
        "a.b": 1,
        "meta": {"kind": "toy", "box": [1, 2]},
        "tags": ["x"],
        "pair": "p/0.png",
    },
    {
        "text": "é",
        "a.b": 2.5,
        "meta": {"kind": "bird", "box": [0.5, 3]},
        "tags": ["y", "x"],
        "pair": "p/1.png",
    },
]


@pytest.fixture
def source(tmp_path):
    files = {f"{n}.json": json.dumps(note) for n, note in enumerate(NOTES)}
    return write(tmp_path / "in", files | named("0.png", "1.png"))


def test_keys_of_every_kind(source, out):
    keys = {"caption": "text", "score": "a.b", "label": "meta.kind", "box": "meta.box"}
    keys |= {"left": "meta.box.0", "topics": "tags", "meta": "meta", "target": "pair"}
    fields = {name: f".json:{key}" for name, key in keys.items()}
    write(source, named("p/0.png", "p/1.png"))
    info = convert(source, out, fields=fields, kinds={"target": "image"})
    assert (info.classes, info.splits) == (("bird", "toy"), {"train": 2})
    right = {"caption": "é", "score": 2.5, "label": 0, "box": [0.5, 3], "left": 0.5}
    right |= {"topics": [1, 1], "meta": json.dumps(NOTES[1]["meta"])}
    right["target"] = decoded(picture("p/1.png"))
    np.testing.assert_equal({name: examples(out)["1.png"][name] for name in keys}, right)


def test_a_missing_key_or_a_broken_file_is_named_before_any_work(source, out):
    write(source, named("2.png") | {"1.json": "{}", "2.json": "{"})
    with pytest.raises(DatasetError, match="(?s)1.json has no value for text.*2.json is not JSON"):
        convert(source, out, fields={"caption": ".json:text"})
    assert not out.exists()
    convert(
        source, out, fields={"caption": ".json:text"}, defaults={"caption": "?"}, on_error="skip"
    )
    assert sorted(gandata.Reader(out).column("caption")) == ["?", "a kite"]


def test_the_named_encoding_leaves_unicode_captions_alone(tmp_path, out):
    captions = {"a": "a café at dusk", "b": "the baker\u2019s dog", "c": "猫", "d": ""}
    codes = zip(captions.items(), ("utf-8", "cp1252", "utf-16", "ascii"), strict=True)
    files = {f"{name}.txt": text.encode(code) for (name, text), code in codes}
    source = write(tmp_path / "in", files | named(*(f"{name}.png" for name in captions)))
    error = cli("convert", source, out, "--workers", 1, status=1).stderr
    assert "b.png" in error and "line 1" in error and "--text-encoding" in error
    summary = cli("convert", source, out, "--workers", 1, "--text-encoding", "cp1252").stdout
    assert {key[0]: e["caption"] for key, e in examples(out).items()} == captions
    assert "such as d.png, caption is missing or empty" in summary
