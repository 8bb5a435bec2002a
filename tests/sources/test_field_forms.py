"""Captions, masks and latents in the forms that people have them."""

import io
import json

import apache_beam as beam
import ml_dtypes
import numpy as np
import pandas
import pytest
import safetensors.numpy
from PIL import Image

import gandata
from gandata import DatasetError, DataWarning
from gandata.beam import Read, Write
from tests.support import awkward, real_fields, real_world
from tests.support.every_kind import npy, palette_png
from tests.support.helpers import (
    SAMPLE,
    class_names,
    cli,
    contents,
    convert,
    encoded,
    examples,
    named,
    noise,
    photo,
    picture,
    write,
)
from tests.support.real_fields import CAPTIONS, IDS, coco, npz

CLUSTER = ["--runner=BundleBasedDirectRunner"]
COLORS = np.array([[64, 128, 64], [192, 0, 128], [0, 0, 0]], np.uint8)
MASKED = {"images": "img/{id}", "fields": {"ids": "ann/{id}"}}


def values(path, name):
    return {key: np.asarray(e[name]).tolist() for key, e in examples(path).items()}


def shards(folder):
    return {name: data for name, data in contents(folder).items() if ".tfrecord-" in name}


@pytest.mark.parametrize("case", real_fields.CASES, ids=lambda case: case.__name__)
def test_reported_case(case, tmp_path, out, monkeypatch):
    [made] = real_world.generate(tmp_path, [case])
    monkeypatch.chdir(tmp_path)
    expect, arguments = made["expect"], [made["source"], out, "--workers", 1, *made["args"]]
    result = cli("convert", *arguments, status=int("refused" in expect))
    if "examples" not in expect:
        assert (expect.get("says") or expect["refused"]) in result.output
        return
    fields = gandata.info(out).fields
    found = {e["key"]: e for split in gandata.info(out).splits for e in gandata.Reader(out, split)}
    assert found.keys() == expect["examples"].keys()
    for key, wanted in expect["examples"].items():
        for name, value in wanted.items():
            own = found[key][name].shape if fields[name].kind == "image" else found[key][name]
            assert np.asarray(own).tolist() == value


def test_every_way_in_gives_the_same_records(tmp_path):
    """Each field is missing or empty somewhere. The example `1` has them all."""
    latents = [np.full((2, n + 1), n, ml_dtypes.bfloat16) for n in range(4)]
    rows = [{"key": f"{n}.jpg", "image": encoded(photo(16, 16, n), "JPEG")} for n in range(4)]
    for n, row in enumerate(rows):
        row |= {"label": [None, "cat", "dog", ""][n], "said": [[], ["a b", "c"], None, ["d"]][n]}
        row |= {"parts": encoded(COLORS[IDS]) if n % 2 else None, "latent": latents[n]}
        row |= {"score": [None, 1.5, 2.0, None][n]}
    files = [{f"{n}.jpg": row["image"]} for n, row in enumerate(rows)]
    for n, row in enumerate(rows):
        own = {"cls": row["label"], "txt": row["said"] and "\r\n\r\n".join(row["said"])}
        own |= {"seg.png": row["parts"], "num": row["score"] and str(row["score"])}
        own["safetensors"] = safetensors.numpy.save({"z": latents[n], "size": np.ones(2)})
        for ending, data in own.items():
            if data is not None:
                files[n][f"{n}.{ending}"] = (
                    data if isinstance(data, bytes) else (data or "").encode()
                )
    write(tmp_path / "folder", {name: data for own in files for name, data in own.items()})
    write(tmp_path / "tars", {f"0000{n}.tar": awkward.tar(own) for n, own in enumerate(files)})
    both = {
        "kinds": {"said": "texts", "latent": "ragged", "score": "number"},
        "defaults": {"label": "bee", "said": "", "parts": 255, "score": -1},
        "mask_ids": {"parts": {"#408040": 0, (192, 0, 128): 1, "000000": 2}},
    }
    fields = {"label": ".cls", "said": ".txt", "parts": ".seg.png", "score": ".num"}
    reading = both | {"fields": fields | {"latent": ".safetensors:z"}}
    right = convert(tmp_path / "folder", tmp_path / "files", **reading)
    assert right.classes == ("bee", "cat", "dog")
    assert list(class_names(tmp_path / "files")["train"].values()).count("bee") == 2
    for n, e in enumerate(map(examples(tmp_path / "files").get, (row["key"] for row in rows))):
        assert (e["said"], e["score"]) == (rows[n]["said"] or [""], rows[n]["score"] or -1)
        np.testing.assert_array_equal(e["parts"][..., 0], IDS if n % 2 else IDS * 0 + 255)
        np.testing.assert_array_equal(e["latent"], latents[n], strict=True)
    assert "2 examples got it for score" in cli("inspect", tmp_path / "files").stdout

    convert(iter(rows), tmp_path / "iterable", **both)
    pipelines = {
        "write": beam.Create(rows) | Write(tmp_path / "write", **both),
        "read": Read(tmp_path / "folder", **reading) | Write(tmp_path / "read"),
    }
    for steps in pipelines.values():
        with beam.Pipeline("FnApiRunner") as pipeline:
            _ = pipeline | steps
    cli("export", tmp_path / "files", tmp_path / "exported")
    convert(tmp_path / "exported", tmp_path / "again")
    convert(tmp_path / "files", tmp_path / "resharded")
    for way in ("iterable", *pipelines, "again", "resharded"):
        assert shards(tmp_path / way) == shards(tmp_path / "files"), way
    local = convert(tmp_path / "tars", tmp_path / "local", size=8, **reading)
    assert (
        convert(tmp_path / "tars", tmp_path / "far", size=8, beam_options=CLUSTER, **reading)
        == local
    )
    cli("verify", tmp_path / "far")
    cli(
        "inspect",
        tmp_path / "far",
        "--preview",
        tmp_path / "p.png",
        "--report",
        tmp_path / "r.html",
    )


def test_defaults_fill_a_tables_empty_cells_and_missing_rows(tmp_path, out):
    table = "file,label,score,topics\na.png,dog,,\nb.png,,2,x|y\n"
    source = write(tmp_path / "in", named("a.png", "b.png", "c.png") | {"metadata.csv": table})
    flags = "--field", "score=score", "--field", "topics=topics", "--kind", "topics=tags"
    error = cli("convert", source, out, *flags, status=1).stderr
    assert "--default label=CLASS" in error
    flags += "--default", "label=ant"
    error = cli("convert", source, out, *flags, status=1).stderr
    assert "--default score=NUMBER" in error and "could not be read" not in error
    flags += "--default", "score=0.5", "--default", "topics=none"
    assert "2 examples got it for label" in cli("convert", source, out, *flags).stdout
    assert class_names(out)["train"] == {"a.png": "dog", "b.png": "ant", "c.png": "ant"}
    assert values(out, "score") == {"a.png": 0.5, "b.png": 2, "c.png": 0.5}
    assert values(out, "topics") == {"a.png": [1, 0, 0], "b.png": [0, 1, 1], "c.png": [1, 0, 0]}
    with pytest.raises(DatasetError, match="overwrite=True"):
        convert(source, out, fields={"score": "score"}, defaults={"label": "ant", "score": 1})


@pytest.mark.parametrize(
    ("defaults", "words"),
    [
        ({"other": 1}, "no field other"),
        ({"latent": 0}, "takes no default"),
        ({"n": "x"}, "won't do"),
    ],
)
def test_a_default_that_cannot_apply_is_refused(out, defaults, words):
    rows = [{"image": noise(2, 2, 3), "latent": np.ones(2), "n": 1.5}]
    with pytest.raises(ValueError, match=words):
        convert(rows, out, defaults=defaults, fields={"latent": "latent", "n": "n"})


def test_skipping_is_not_offered_where_it_would_drop_everything(tmp_path, out):
    source = write(tmp_path / "in", named("a.png") | {"a.txt": ""})
    flags = "--field", "caption=.txt", "--kind", "caption=texts"
    error = cli("convert", source, out, *flags, status=1).stderr
    assert "--default caption=" in error and "skip" not in error


def test_parquet_lists_become_texts_and_ragged_arrays(tmp_path, out):
    said, boxes = [["one", "two"], None, ["three"]], [[[1, 2]], [], [[3, 4], [5, 6]]]
    images = [picture(str(n)) for n in range(3)]
    pandas.DataFrame({"image": images, "said": said, "boxes": boxes}).to_parquet(
        tmp_path / "t.parquet"
    )
    options = {"fields": {"said": "said", "boxes": "boxes"}, "defaults": {"said": "none"}}
    convert(tmp_path / "t.parquet", out, kinds={"said": "texts", "boxes": "ragged"}, **options)
    assert values(out, "said") == {f"train/{n}": said[n] or ["none"] for n in range(3)}
    assert values(out, "boxes") == {f"train/{n}": boxes[n] for n in range(3)}


ROWS = [(name, n, text) for name, texts in CAPTIONS.items() for n, text in enumerate(texts)]
CAPTION_TABLES = {
    "Flickr8k's tokens": ("\n".join(f"{name}#{n}\t{text}" for name, n, text in ROWS), "2"),
    "Flickr30k": (
        "image_name| comment_number| comment\n" + "\n".join("| ".join(map(str, r)) for r in ROWS),
        "comment",
    ),
    "lists by pandas": (pandas.DataFrame(CAPTIONS.items(), columns=["file", "c"]).to_csv(), "c"),
    "rows in any order": (
        "\n".join(json.dumps({"file": r[0], "c": r[2]}) for r in sorted(ROWS, key=lambda r: r[1])),
        "c",
    ),
}


@pytest.mark.parametrize(("table", "column"), CAPTION_TABLES.values(), ids=CAPTION_TABLES)
def test_several_captions(tmp_path, out, table, column):
    write(tmp_path, real_world.under("in", real_fields.photos(*CAPTIONS)) | {"table": table})
    options = {"fields": {"caption": column}, "kinds": {"caption": "texts"}}
    info = convert(tmp_path / "in", out, labels=tmp_path / "table", **options)
    assert values(out, "caption") == CAPTIONS and not info.classes


def test_coco_objects_become_tags_and_its_errors_are_short(tmp_path, out):
    rows = [(71, 18, 1), (71, 3, 2), (71, 18, 3), (72, 3, 4)]
    objects = [
        {"image_id": i, "category_id": c, "bbox": [n] * 4, "segmentation": [[1]]}
        for i, c, n in rows
    ]
    categories = [{"id": 3, "name": "car"}, {"id": 18, "name": "hot dog"}]
    source = write(tmp_path / "in", real_fields.photos(*CAPTIONS))
    write(
        tmp_path,
        {
            "i.json": coco(objects, categories=categories),
            "other.json": json.dumps({"a": ["x" * 10**6]}),
        },
    )
    flags = "convert", source, out, "--labels"
    assert "--kind label=tags" in cli(*flags, tmp_path / "i.json", status=1).stderr
    assert len(cli(*flags, tmp_path / "other.json", status=1).stderr) < 1000
    cli(*flags, tmp_path / "i.json", "--kind", "label=tags", "--field", "width=width")
    assert gandata.info(out).fields["label"].names == ("car", "hot dog")
    assert values(out, "label") == {"1.jpg": [1, 1], "2.jpg": [1, 0]}


ID_TABLES = [
    "Classes\n\nName;Red;Green;Blue\r\nAnimal;64;128;64\r\nArch;192;0;128\r\nVoid;0;0;0",
    "id\tcolour\tname\n2\t#000000\tVoid\n0\t#408040\tAnimal\n1\t#c00080\tArch",
    'name,color\nAnimal,"(64, 128, 64)"\nArch,"(192, 0, 128)"\nVoid,"(0, 0, 0)"',
    json.dumps(
        [
            {"name": n, "color": c}
            for n, c in zip(("Animal", "Arch", "Void"), COLORS.tolist(), strict=True)
        ]
    ),
]


def painted_with_a_palette():
    (image := Image.fromarray((2 - IDS).astype(np.uint8), "P")).putpalette(COLORS[::-1].tobytes())
    image.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


@pytest.mark.parametrize("table", ID_TABLES)
def test_tables_of_colours(tmp_path, out, table):
    with_alpha = np.dstack([COLORS[IDS], IDS.astype(np.uint8) * 100])
    masks = {"ann/1.png": encoded(with_alpha), "ann/2.png": painted_with_a_palette()}
    source = write(tmp_path / "in", real_fields.photos("img/1.png", "img/2.png") | masks)
    info = convert(source, out, mask_ids={"ids": write(tmp_path, {"t": table}) / "t"}, **MASKED)
    assert info.fields["ids"].names == ("Animal", "Arch", "Void")
    assert list(values(out, "ids").values()) == [IDS[..., None].tolist()] * 2


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("64 128 64 Animal", "needs a header"),
        ("value,number\n0,5\n7,6", "if number holds the ids"),
        ("value,id\n7,0\n7,1", "line 3: an earlier row"),
        ("value,id\n7,-1", "from 0 to 65,535"),
        ("color\nred", "not a colour"),
        ("value\n0\n1", "lacks its value 2(?s:.*)defaults={'ids': 'ID'}"),
    ],
)
def test_doubtful_tables_of_ids_are_refused(tmp_path, out, table, words):
    files = real_fields.photos("img/1.png") | {"ann/1.png": palette_png(IDS), "t": table}
    with pytest.raises(DatasetError, match=words):
        convert(write(tmp_path / "in", files), out, mask_ids={"ids": tmp_path / "in/t"}, **MASKED)


def test_unlisted_pixels_get_the_default(out):
    rows = [{"image": noise(16, 16, 3), "ids": IDS - 1}]
    convert(rows, out, mask_ids={"ids": {-1: 9, 0: 8}}, defaults={"ids": 255})
    assert values(out, "ids") == {"train/0": np.array([9, 8, 255])[IDS][..., None].tolist()}


def test_a_remainder_goes_from_the_end_with_or_without_a_size(tmp_path):
    low = noise(8, 11, 3)
    high = np.pad(low.repeat(4, 0).repeat(4, 1), ((0, 2), (0, 3), (0, 0)))
    convert([{"image": high, "low": low}], tmp_path / "whole")
    np.testing.assert_array_equal(gandata.Reader(tmp_path / "whole")[0]["image"], high[:32, :44])
    convert([{"image": low, "high": high}], tmp_path / "cut", size=8)
    [example] = gandata.Reader(tmp_path / "cut")
    np.testing.assert_array_equal(example["high"][::4, ::4], example["image"])


def test_a_large_vocabulary_of_tags_is_said(out):
    rows = ({"image": noise(2, 2, 3), "t": [f"{n}-{k}" for k in range(60)]} for n in range(20))
    with pytest.warns(DataWarning) as caught:
        convert(rows, out)
    assert "1,200 tags of t take 4.8 KB in every record" in (said := str(caught[0].message))
    assert "kinds={'t': 'texts'}" in said


def test_clean_data_gets_no_warning(tmp_path, out):
    digits = write(tmp_path / "digits", named(*(f"{n % 10}/{n:05d}.png" for n in range(20))))
    for source, dest in ((digits, out), (SAMPLE, tmp_path / "fashion")):
        said = cli("convert", source, dest, "--workers", 1).stderr.splitlines()
        assert all(line.startswith(("Found", "Writing", "Reading")) for line in said)


def test_webdatasets_key_and_torchs_tensors(out):
    torch = pytest.importorskip("torch")
    latent = torch.arange(4.0, requires_grad=True).bfloat16()
    info = convert([{"__key__": "a/7", "__url__": "0.tar", "latent": latent}], out)
    assert info.shape is None and info.fields["latent"].dtype == "bfloat16"
    assert values(out, "latent") == {"a/7": [0, 1, 2, 3]}


@pytest.mark.parametrize("ending", ["pt", "npy", "npz", "safetensors"])
def test_a_folder_of_arrays_is_refused_with_an_iterable_that_works(tmp_path, ending, monkeypatch):
    torch = pytest.importorskip("torch")
    import pathlib

    import safetensors.torch

    torch.save(torch.ones(4, 2, 2), saved := io.BytesIO())
    latent = np.ones((4, 2, 2), np.float32)
    data = {"pt": saved.getvalue(), "npy": npy(latent), "npz": npz(NAME=latent)}.get(
        ending, safetensors.numpy.save({"NAME": latent})
    )
    monkeypatch.chdir(write(tmp_path, {f"in/{n}.{ending}": data for n in range(3)}))
    code = cli("convert", "in", "out", status=1).stderr.partition("iterable:\n")[2]
    names = {"pathlib": pathlib, "numpy": np, "torch": torch, "safetensors": safetensors}
    exec(code.replace("\n  ", "\n").strip(), names | {"gandata": gandata})
    assert list(values("DEST", "latent").values()) == [latent.tolist()] * 3
    if ending == "pt":
        assert "never unpickles" in cli("convert", "in/0.pt", "out", status=1).stderr


def test_arrays_that_need_a_flag_name_it(tmp_path, out):
    files = named("a.png", "b.png") | {"a.npz": npz(x=np.ones(2), y=np.ones(1))}
    source = write(tmp_path / "in", files | {"b.npz": npz(x=np.ones(3))})
    flags = "convert", source, out, "--field"
    assert "--field latent=.npz:x" in cli(*flags, "latent=.npz", status=1).stderr
    assert "--kind latent=sequence" in cli(*flags, "latent=.npz:x", status=1).stderr


def test_the_tools_on_a_dataset_without_pictures(tmp_path, out):
    info = convert([{"label": "ab"[n], "latent": np.ones(2) * n} for n in range(2)], out)
    assert json.loads(cli("inspect", out, "--json").stdout)["format_version"] == 4
    for flags in (["--preview", "p.png"], ["--report", "r.html"], ["--findings", "f.csv"]):
        error = cli("inspect", out, flags[0], tmp_path / flags[1], status=1).stderr
        assert "needs pictures" in error and not (tmp_path / flags[1]).exists()
    assert "needs pictures" in cli("export", out, tmp_path / "a.zip", status=1).stderr
    cli("verify", out), cli("export", out, tmp_path / "files")
    assert convert(tmp_path / "files", tmp_path / "again") == info
    [batch] = gandata.load_eval(out, "train", batch_size=2)
    assert batch["latent"].numpy()[:, 0].tolist() == batch["label"].numpy().tolist()
