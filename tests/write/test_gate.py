"""Every example passes one check, whichever way it came in."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import gandata
from gandata import DatasetError
from gandata._format import records
from gandata._images import encode
from gandata.beam import Write
from tests.support.every_kind import npy
from tests.support.helpers import (
    ROOT,
    cli,
    contents,
    convert,
    decoded,
    encoded,
    examples,
    identities,
    noise,
    photo,
    write,
)


def written(rows, dest, **options):
    with beam.Pipeline("FnApiRunner") as pipeline:
        _ = pipeline | beam.Create(rows) | Write(dest, **options)
    return gandata.info(dest)


def skipped(folder):
    lines = contents(folder).get("skipped.jsonl", b"").splitlines()
    return {json.loads(line)["key"] for line in lines}


FLAWS = {
    "none": {},
    "no image": {"image": b"<html>"},
    "a mask of another size": {"parts": encoded(noise(5, 3))},
    "an array of another shape": {"latent": np.zeros(3, np.float32)},
    "an array of another type": {"latent": np.zeros(2, np.int64)},
    "no number": {"score": None},
    "a text for a number": {"score": "high"},
}


@settings(max_examples=6)
@given(st.lists(st.sampled_from(list(FLAWS)), min_size=2, max_size=4), st.integers(0, 999))
def test_files_an_iterable_and_write_give_the_same_records_and_rejects(
    tmp_path_factory, flaws, seed
):
    folder, random, rows = tmp_path_factory.mktemp("ways"), np.random.default_rng(seed), []
    for n, flaw in enumerate(["none"] * 6 + flaws):
        height, width = random.integers(6, 12, 2)
        row = {
            "key": f"images/{n}.png",
            "image": encoded(noise(height, width, 3, seed=seed + n)),
            "label": "abc"[n % 3],
            "caption": "".join(random.choice(list("a\u00e9\u732b<&"), 5)),
            "latent": random.random(2, np.float32),
            "parts": encoded(noise(height, width, seed=n) % 4),
            "score": float(random.integers(100)) / 4,
        }
        rows.append(row | FLAWS[flaw])
    files = {row["key"]: row["image"] for row in rows}
    for n, row in enumerate(rows):
        files |= {f"masks/{n}.png": row["parts"], f"latents/{n}.npy": npy(row["latent"])}
    table = [{"file": r["key"]} | {n: r[n] for n in ("label", "caption", "score")} for r in rows]
    write(folder / "in", files | {"metadata.jsonl": "\n".join(map(json.dumps, table))})
    fields = {"parts": "masks/{id}", "latent": "latents/{id}.npy", "caption": "caption"}
    both = {"kinds": {"parts": "mask", "score": "number"}, "on_error": "skip", "shards": 2}
    reading = {"images": "images/{id}", "fields": fields | {"score": "score"}}
    convert(folder / "in", folder / "files", label_column="label", **reading, **both)
    convert(iter(rows), folder / "iterable", **both)
    written(rows, folder / "write", **both)
    bad = {f"images/{n}.png" for n, flaw in enumerate(flaws, 6) if flaw != "none"}
    shards = []
    for way in ("files", "iterable", "write"):
        assert skipped(folder / way) == bad, way
        shards.append({n: d for n, d in contents(folder / way).items() if n.startswith("train")})
    assert shards[0] == shards[1] == shards[2]
    assert examples(folder / "write").keys() == {row["key"] for row in rows} - bad


@pytest.mark.parametrize("place", [0, 4, 8])
def test_write_takes_a_missing_number_for_a_bad_example(out, place):
    rows = [{"key": str(n), "image": noise(4, 4, 3), "score": n / 2} for n in range(9)]
    rows[place]["score"] = None
    with pytest.raises(DatasetError, match=f"{place} +score: it has no value"):
        written(rows, out)
    written(rows, out, on_error="skip")
    found = {key: e["score"] for key, e in examples(out).items()}
    assert found == {str(n): n / 2 for n in range(9) if n != place}


def test_verify_checks_every_record_against_the_schema(out, monkeypatch):
    real = records.encode_example

    def lose_a_score(features):
        return real(features | ({"score": ()} if features.get("key") == b"train/7" else {}))

    monkeypatch.setattr(records, "encode_example", lose_a_score)
    convert(({"image": noise(4, 4, 3), "score": 1.5} for _ in range(20)), out, shards=1)
    assert "its field score is not what the manifest says" in cli("verify", out, status=1).stdout


def test_pngs_are_the_same_in_hundreds_of_threads():
    mask, flat = np.zeros((2, 128, 128, 1), np.uint16)
    mask[30:36, 50:90], flat[::7] = 3, 200
    padded = np.pad(photo(64, 32), ((16, 16), (0, 0), (0, 0)))
    pictures = [mask, mask * 0, flat.astype(np.uint8).repeat(3, 2), padded, photo(64, 64)]
    # ISA-L's own level 1 differs most often on small speckled masks: in about one thread of ten.
    speckled = np.random.default_rng(0).integers(0, 2, (40, 8, 8, 1), np.uint8)
    pictures += [*speckled, *speckled[:, :4, :4].astype(np.uint16)]
    together = threading.Barrier(400)

    def encode_all(_):
        together.wait()  # each thread then has a stack, and so addresses, of its own
        return tuple(map(encode.png, pictures))

    with ThreadPoolExecutor(together.parties) as threads:
        [files] = set(threads.map(encode_all, range(together.parties)))
    for data, pixels in zip(files, pictures, strict=True):
        np.testing.assert_array_equal(decoded(data), pixels)


def test_a_mistyped_source_costs_no_finished_shard(pets, tmp_path, out):
    with pytest.raises(DatasetError):
        convert(write(pets, {"cat/bad.png": b"?"}), out, size=8, shards=4)
    before = identities(out, "train*")
    assert "typo" in cli("convert", tmp_path / "typo", out, "--size", 4, status=1).stderr
    assert identities(out, "train*") == before and len(before) == 4


@pytest.mark.parametrize("form", [list, iter])
def test_pil_images_are_read_as_their_files_would_be(tmp_path, form):
    (exif := Image.Exif())[0x0112] = 6
    pixels = noise(4, 6, 3)
    write(tmp_path, {"turned.png": encoded(pixels, exif=exif)})
    convert(form([Image.open(tmp_path / "turned.png")] * 2), tmp_path / "turned")
    np.testing.assert_array_equal(
        gandata.Reader(tmp_path / "turned")[0]["image"], np.rot90(pixels, -1)
    )
    deep = Image.fromarray(np.array([[0, 200], [400, 1000]], np.uint16))
    convert(form([deep] * 2), tmp_path / "deep", pixel_range=(0, 1000))
    assert gandata.Reader(tmp_path / "deep")[0]["image"].ravel().tolist() == [0, 51, 102, 255]
    palette = Image.fromarray(pixels).quantize()
    convert(form([palette] * 2), tmp_path / "palette")
    found = gandata.Reader(tmp_path / "palette")[0]["image"]
    np.testing.assert_array_equal(found, palette.convert("RGB"))


WRONG_DESCRIPTIONS = {
    "a scale of zero": ("low", {"scale": [1, 0]}),
    "a scale of one number": ("low", {"scale": [2]}),
    "another scale": ("low", {"scale": [1, 4]}),
    "too few classes": ("label", {"names": ["cat"]}),
    "another kind": ("caption", {"kind": "number", "dtype": "float32"}),
    "an unknown type": ("latent", {"dtype": "float17"}),
    "another shape": ("latent", {"shape": [3, 3]}),
}


@pytest.mark.parametrize(("name", "change"), WRONG_DESCRIPTIONS.values(), ids=WRONG_DESCRIPTIONS)
def test_a_wrong_manifest_gives_a_dataset_error(out, name, change):
    """Before version 4 there is no digest, so only the records can tell."""
    shutil.copytree(ROOT / "tests/frozen/v2/every-kind", out)
    manifest = json.loads((out / "gandata.json").read_text())
    manifest["fields"][name] |= change
    write(out, {"gandata.json": json.dumps(manifest)})
    for shuffle in ("windows", "global"):
        with pytest.raises(DatasetError):
            gandata.load(out, batch_size=2, shuffle=shuffle)
    if change != {"scale": [1, 4]}:  # a Reader gives the stored pictures, whatever their scale
        with pytest.raises(DatasetError):
            list(gandata.Reader(out))
    cli("verify", out, status=1)
