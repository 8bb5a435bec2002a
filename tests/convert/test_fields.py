"""Converting examples with several fields. Each layout's command is the one in the docs."""

import json
import pickle
import re
import shlex
import shutil

import apache_beam as beam
import datasets
import numpy as np
import pytest
from PIL import Image

import gandata
from gandata import DatasetError
from pipelines import convert_job
from tests.support import awkward, every_kind
from tests.support.every_kind import FLAGS, enlarged, expected, npy, palette_png
from tests.support.helpers import (
    ROOT,
    class_names,
    cli,
    contents,
    convert,
    encoded,
    examples,
    identities,
    named,
    noise,
    offered,
    photo,
    write,
)
from tests.support.real_fields import npz

COMMANDS = dict(
    re.findall(r"`gandata convert (\S+) \S+ ?(.*?)`", (ROOT / "docs/fields.md").read_text())
)
A = [noise(8, 12, 3, seed=n) for n in range(4)]
IDS = [a[..., :1] % 3 for a in A]


def each(make):
    return {name: data for n in range(4) for name, data in make(n).items()}


def split(n, spellings=("train", "test")):
    return spellings[n == 3]


def jsonl(make):
    return {
        "metadata.jsonl": "\n".join(
            json.dumps({"file_name": f"{n}.png"} | make(n)) for n in range(4)
        )
    }


def controlnet(folder):
    rows = {"image": A, "conditioning_image": [255 - a for a in A]}
    rows = {name: [{"bytes": encoded(a), "path": None} for a in v] for name, v in rows.items()}
    kinds = dict.fromkeys(rows, datasets.Image()) | {"text": datasets.Value("string")}
    table = datasets.Dataset.from_dict(rows | {"text": list("abcd")}, datasets.Features(kinds))
    table.to_parquet(folder / "data/train-00000-of-00001.parquet")


def cifar100(folder):
    data = np.stack([enlarged(a, 4)[:, :32].transpose(2, 0, 1).ravel() for a in A])
    batch = {b"data": data, b"fine_labels": [5, 6, 7, 99], b"coarse_labels": [0, 1, 2, 19]}
    meta = {
        f"{k}_label_names": [f"{k}{n}" for n in range(c)]
        for k, c in (("fine", 100), ("coarse", 20))
    }
    write(folder, {"train": pickle.dumps(batch, 2), "meta": pickle.dumps(meta, 2)})


IMAGES = each(lambda n: {f"{n}.png": encoded(A[n])})
NEGATIVES = {"target": [255 - a for a in A]}
SAID = [(n, text) for text in ("A dog .", "It runs .") for n in range(4)]
LAYOUTS = {
    "facades": (
        each(lambda n: {f"{split(n)}/{n}.png": encoded(np.hstack([255 - A[n], A[n]]))}),
        NEGATIVES,
    ),
    "pairs": (
        each(
            lambda n: {
                f"A/{split(n)}/{n}.png": encoded(A[n]),
                f"B/{split(n)}/{n}.BMP": encoded(255 - A[n], "BMP"),
            }
        ),
        NEGATIVES,
    ),
    "hd": (
        each(
            lambda n: {
                f"w/{split(n)}_A/{n}.png": encoded(A[n]),
                f"w/{split(n)}_B/{n}.png": encoded(255 - A[n]),
            }
        ),
        NEGATIVES,
    ),
    "DIV2K": (
        each(
            lambda n: {
                f"DIV2K_{split(n, ('train', 'valid'))}_HR/000{n}.png": encoded(A[n]),
                f"DIV2K_{split(n, ('train', 'valid'))}_LR_bicubic/X4/000{n}x4.png": encoded(
                    A[n][::4, ::4]
                ),
            }
        ),
        {"low": [a[::4, ::4] for a in A]},
    ),
    "cityscapes": (
        each(
            lambda n: {
                f"leftImg8bit/{split(n)}/ulm/ulm_00000{n}_000019_leftImg8bit.png": encoded(A[n]),
                f"gtFine/{split(n)}/ulm/ulm_00000{n}_000019_gtFine_color.png": encoded(A[n]),
                f"gtFine/{split(n)}/ulm/ulm_00000{n}_000019_gtFine_labelIds.png": encoded(
                    IDS[n][..., 0]
                ),
                f"gtFine/{split(n)}/ulm/ulm_00000{n}_000019_gtFine_instanceIds.png": encoded(
                    IDS[n][..., 0] * np.uint16(26001)
                ),
            }
        ),
        {"segmentation": IDS},
    ),
    "VOC2012": (
        each(
            lambda n: {
                f"JPEGImages/2007_00003{n}.jpg": encoded(A[n]),
                f"JPEGImages/2012_00003{n}.jpg": encoded(A[n]),
                f"SegmentationClass/2007_00003{n}.png": palette_png(
                    IDS[n][..., 0] * 127 + 1, transparency=1
                ),
            }
        ),
        {"segmentation": [ids * 127 + 1 for ids in IDS]},
    ),
    "oxford-pets": (
        each(
            lambda n: {
                f"images/great_pyrenees_{n}.jpg": encoded(A[n]),
                f"annotations/trimaps/great_pyrenees_{n}.png": encoded(IDS[n][..., 0] + 1),
                f"annotations/trimaps/._great_pyrenees_{n}.png": b"junk",
            }
        ),
        {"segmentation": [ids + 1 for ids in IDS]},
    ),
    "captioned": (
        IMAGES | each(lambda n: {f"{n}.txt": f"\ufeffcaf\u00e9 {n}\r\n"}),
        {"caption": [f"caf\u00e9 {n}" for n in range(4)]},
    ),
    "described": (IMAGES | jsonl(lambda n: {"text": "abcd"[n]}), {"caption": "abcd"}),
    "conditioned": (
        IMAGES
        | each(lambda n: {f"edges/e{n}.png": encoded(255 - A[n])})
        | jsonl(lambda n: {"conditioning_image": f"edges/e{n}.png"}),
        NEGATIVES,
    ),
    "fill50k": (controlnet, NEGATIVES | {"caption": "abcd"}),
    "fonts": (
        IMAGES
        | {
            "../glyphs.csv": "file,char,font\n"
            + "".join(f"{n}.png,{'wxyz'[n]},f{n % 2}\n" for n in range(4))
        },
        {"label": "wxyz", "style": ["f0", "f1"] * 2},
    ),
    "cifar-100-python": (
        cifar100,
        {
            "label": ["fine5", "fine6", "fine7", "fine99"],
            "coarse": ["coarse0", "coarse1", "coarse2", "coarse19"],
        },
    ),
    "faces": (
        IMAGES | {"../ages.csv": "file,age\n" + "".join(f"{n}.png,{20 + n}\n" for n in range(4))},
        {"label": [[20], [21], [22], [23]]},
    ),
    "encoded": (
        IMAGES
        | each(
            lambda n: {
                f"{n}.npy": npy(np.asfortranarray(np.arange(6000, dtype=">f4").reshape(2, -1) + n))
            }
        ),
        {"latent": [np.arange(6000).reshape(2, -1) + n for n in range(4)]},
    ),
    "cached": (
        IMAGES | each(lambda n: {f"{n}.npz": npz(latents=np.ones((2, n + 1)), size=np.ones(2))}),
        {"latent": [np.ones((2, n + 1)) for n in range(4)]},
    ),
    "CamVid": (
        each(
            lambda n: {
                f"{split(n)}/{n}.png": encoded(A[n]),
                f"{split(n)}_labels/{n}_L.png": encoded(IDS[n] * np.uint8([64, 0, 100])),
            }
        )
        | {"class_dict.csv": "name, r, g, b\nVoid, 0, 0, 0\nCar, 64, 0, 100\nSky, 128, 0, 200\n"},
        {"segmentation": IDS},
    ),
    "Set5": (
        each(
            lambda n: {
                f"HR/{n}.png": encoded(np.pad(A[n], [(0, n), (0, 3), (0, 0)])),
                f"LR/{n}.png": encoded(A[n][::4, ::4]),
            }
        ),
        {"low": [a[::4, ::4] for a in A]},
    ),
    "nyu": (
        each(
            lambda n: {
                f"rgb/{n}.png": encoded(A[n]),
                f"depth/{n}.png": encoded(A[n][..., 0] * np.uint16(255)),
            }
        ),
        {"depth": [a[..., :1] * np.uint16(255) for a in A]},
    ),
    "scraped": (
        IMAGES | {"1.json": json.dumps({"caption": "a kite"})},
        {"caption": ["", "a kite", "", ""]},
    ),
    "flickr8k": (
        each(lambda n: {f"Images/{n}.png": encoded(A[n])})
        | {"captions.txt": "image,caption\n" + "".join(f"{n}.png,{t}\n" for n, t in SAID)},
        {"caption": [["A dog .", "It runs ."]] * 4},
    ),
    "val2017": (
        IMAGES
        | {
            "../captions_val2017.json": json.dumps(
                {
                    "images": [{"id": 9 - n, "file_name": f"{n}.png"} for n in range(4)],
                    "annotations": [{"image_id": 9 - n, "caption": text} for n, text in SAID],
                }
            )
        },
        {"caption": [["A dog .", "It runs ."]] * 4},
    ),
    "dogscats": (
        each(lambda n: {f"train/{('cat', 'dog')[n % 2]}.{n}.jpg": encoded(A[n])}),
        {"label": ["cat", "dog"] * 2},
    ),
}


def by_number(path):
    """The examples of all splits, by which of A they show, with classes by name."""
    info, found = gandata.info(path), {}
    for e in (e for name in info.splits for e in gandata.Reader(path, name)):
        image = e["image"] if e["image"].shape[0] == 8 else e["image"][::4, ::4]
        [n] = [n for n, a in enumerate(A) if np.array_equal(a[:, : image.shape[1]], image)]
        found[n] = {k: info.fields[k].names[v] if type(v) is int else v for k, v in e.items()}
    return found


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() | LAYOUTS.keys()))
def test_the_documented_layouts(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files, right = LAYOUTS[name]
    (tmp_path / name).mkdir()
    files(tmp_path / name) if callable(files) else write(tmp_path / name, files)
    printed = cli("convert", name, "out", *shlex.split(COMMANDS[name]), "--workers", 1).stderr
    assert all(line.startswith(("Found", "Writing")) for line in printed.splitlines())
    found = by_number("out")
    assert gandata.info("out").fields.keys() == {"image", *right} and len(found) == 4
    for field, values in right.items():
        np.testing.assert_equal([found[n][field] for n in range(4)], list(values))
    if name in ("facades", "pairs", "hd", "DIV2K", "cityscapes"):
        assert list(gandata.info("out").splits.values()) == [3, 1]
    assert json.loads((tmp_path / "out/gandata.json").read_text())["format_version"] == 4


@pytest.mark.parametrize(
    "name",
    ["pairs", "hd", "oxford-pets", "captioned", "described", "conditioned", "fill50k", "encoded"],
)
def test_without_the_flags_it_is_right_or_names_flags_that_work(name, tmp_path, out):
    files, right = LAYOUTS[name]
    (source := tmp_path / "in").mkdir()
    files(source) if callable(files) else write(source, files)
    stops = name in ("pairs", "hd", "conditioned")
    printed = cli("convert", source, out, "--workers", 1, status=int(stops)).output
    is_right = name in ("oxford-pets", "captioned")
    flags = [] if is_right else offered(printed)[0]
    cli("convert", source, tmp_path / "again", *flags, "--workers", 1)
    found = by_number(tmp_path / "again")
    for field in right.keys() - {"label"}:
        assert any(
            np.array_equal([found[n][k] for n in range(4)], list(right[field])) for k in found[0]
        )


def test_numbered_classes_are_not_taken_for_pairs(tmp_path, out):
    files = {
        f"{c}/{n}.png": encoded(noise(8, 8 + n * i, 3))
        for i, c in enumerate(("cat", "dog"))
        for n in range(5)
    }
    assert "--field" not in cli("convert", write(tmp_path / "in", files), out).stderr


@pytest.mark.parametrize("mask", [palette_png(IDS[0][..., 0]), encoded(IDS[0][..., 0])])
def test_a_field_that_looks_like_a_mask_needs_its_kind(tmp_path, out, mask):
    source = write(tmp_path / "in", {"a.jpg": encoded(A[0]), "a.png": mask})
    command = "convert", source, out, "--field", "parts=.png", "--overwrite"
    choices = offered(cli(*command, status=1).stderr)
    for flags, kind in zip(choices, ("mask", "image"), strict=True):
        cli(*command, *flags)
        assert gandata.info(out).fields["parts"].kind == kind


@pytest.mark.parametrize(
    "data",
    [
        encoded(IDS[0][..., 0]),
        encoded(IDS[0][..., 0].astype(np.uint16)),
        encoded(IDS[0][..., 0].astype(np.int32), "TIFF"),
        encoded(IDS[0].repeat(3, 2)),
        palette_png(IDS[0][..., 0], bits=2),
        npy(IDS[0][..., 0].astype(np.int64)),
    ],
    ids=["grey", "16 bits", "32 bits", "RGB", "2-bit palette", "npy"],
)
def test_a_masks_ids_survive_any_storage_and_resizing(tmp_path, data):
    source = write(tmp_path / "in", {"a.jpg": encoded(A[0]), "a.seg.png": data})
    options = {"fields": {"parts": ".seg.png"}, "kinds": {"parts": "mask"}}
    convert(source, tmp_path / "large", size=(24, 36), **options)
    np.testing.assert_array_equal(
        gandata.Reader(tmp_path / "large")[0]["parts"], enlarged(IDS[0], 3)
    )
    convert(source, tmp_path / "odd", size=7, **options)
    assert set(gandata.Reader(tmp_path / "odd")[0]["parts"].ravel()) == {0, 1, 2}


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch", "shrink"])
def test_every_fit_keeps_pictures_of_other_scales_aligned(tmp_path, out, fit):
    low = photo(31, 20)
    files = {"a.jpg": encoded(enlarged(low, 4)), "a.low.png": encoded(low)}
    files["a.ids.png"] = encoded(enlarged(low, 8)[..., 0])
    options = {
        "fields": {"low": ".low.png", "ids": ".ids.png"},
        "kinds": {"ids": "mask"},
        "fit": fit,
    }
    convert(write(tmp_path / "in", files), out, size=64, **options)
    [e] = gandata.Reader(out)
    sides = e["low"].shape[1::-1]
    assert (
        e["image"].shape[:2] == (4 * sides[1], 4 * sides[0]) and e["ids"].shape[0] == 8 * sides[1]
    )
    for name in ("image", "ids"):
        shrunk = Image.fromarray(e[name][..., 0].astype(np.uint8)).resize(
            sides, Image.Resampling.BOX
        )
        errors = [
            np.abs(np.roll(shrunk, shift, (0, 1)) - e["low"][..., 0].astype(int)).mean()
            for shift in ((0, 0), (0, 1), (1, 0), (0, -1), (-1, 0))
        ]
        assert errors[0] < 4 and errors[0] < min(errors[1:]) / 2
    with pytest.raises(ValueError, match="size= must be a multiple of 4"):
        convert(tmp_path / "in", tmp_path / "odd", size=30, **options)


def test_every_bad_partner_is_named_and_skip_leaves_those_out(tmp_path, out):
    source = every_kind.source(tmp_path / "in", 12)
    (source / "targets/1.png").unlink()
    write(source, {"targets/2.png": encoded(noise(9, 12, 3)), "latents/3.npy": npy(np.zeros(5))})
    write(
        source, {"masks/4.png": encoded(noise(8, 12, 3)), "low/5.png": b"?", "targets/6.jpg": b"?"}
    )
    error = cli("convert", source, out, *FLAGS, status=1).stderr  # what the listing shows
    assert not list(out.glob("train*"))
    write(tmp_path, {"drop": "images/1.png\nimages/6.png"})
    more = "--workers", 2, "--exclude", tmp_path / "drop"
    error += cli("convert", source, out, *FLAGS, *more, status=1).stderr
    for reason in (
        "1.png +target: there is no file targets/1",
        "2.png +target: it is 12x9, and beside an image of 12x8 it should be 12x8",
        r"3.png +latent: it is float64 \(5,\), and the others are float16 \(2, 3\)",
        "4.png +segmentation: it has colours",
        "5.png +low: not an image",
        "6.png +target: it could be any of targets/6.jpg, targets/6.png",
    ):
        assert re.search(reason, error), error
    cli("convert", source, out, *FLAGS, "--on-error", "skip")
    assert gandata.info(out).splits == {"train": 6}


def test_holdout_and_limit_keep_examples_whole_and_a_changed_partner_is_redone(tmp_path, out):
    source = every_kind.source(tmp_path / "in", 20)
    command = ("convert", source, out, *FLAGS, "--holdout", 0.4, "--limit", 6, "--shards", 2)
    cli(*command)
    for e in (*gandata.Reader(out), *gandata.Reader(out, "validation")):
        np.testing.assert_equal(e, expected(int(re.search(r"\d+", e["key"])[0])))
    before, key = identities(out, "*.tfrecord*"), gandata.Reader(out)[0]["key"]
    write(source, {key.replace("images", "targets"): encoded(A[0])})
    assert "have changed" in cli(*command, status=1).stderr
    cli(*command, "--overwrite")
    assert len(identities(out, "*.tfrecord*").items() - before.items()) == 1
    np.testing.assert_array_equal(gandata.Reader(out)[0]["target"], A[0])


def test_class_files_give_ids_or_names_and_a_new_class_renumbers_every_shard(tmp_path, out):
    source = write(tmp_path / "in", IMAGES | each(lambda n: {f"{n}.cls": f"{2 * n}\n"}))
    convert(source, tmp_path / "ids", fields={"label": ".cls"})
    assert {k: e["label"] for k, e in examples(tmp_path / "ids").items()} == {
        f"{n}.png": 2 * n for n in range(4)
    }
    for last in "za":
        write(
            source,
            each(
                lambda n, last=last: {} if n < 3 and last == "a" else {f"{n}.cls": f"bcd{last}"[n]}
            ),
        )
        convert(source, out, fields={"label": ".cls"}, shards=4, overwrite=True)
        assert [by_number(out)[n]["label"] for n in range(4)] == list(f"bcd{last}")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (
            "--images 'cat/{id}_left.png'",
            r"matches no file.*nearest is cat/\d.png, which fits as far as 'cat/\{id\}'",
        ),
        ("--images 'cat/{id}' --field b='dogs/{id}'", "--field b 'dogs/.*matches no file"),
        ("--field b='dog/{id}'", "must be tied"),
        ("--images 'cat/{id'", "brace"),
        ("--field caption=.txt", "matches no file"),
        ("--field caption=text", "there is no table"),
        ("--field mask=.png", "Try segmentation"),
        ("--field a/b=.png", "can't name a field"),
        ("--field target", "NAME=VALUE"),
        ("--field a=left --field a=right", "twice"),
        ("--kind label=text", "class, number, tags"),
        ("--kind other=mask", "there is no field other"),
    ],
)
def test_bad_usage_says_what_to_do(pets, out, flags, words):
    assert re.search(words, cli("convert", pets, out, *shlex.split(flags), status=2).stderr)


@pytest.mark.parametrize(
    ("pattern", "path", "right"),
    [
        ("{label}/*.jpg", "wrap/a/b/1.JPG", {"train": {"b/1.JPG": "b"}}),
        ("wrap/{label}/*", "wrap/a/b/1.png", {"train": {"wrap/a/b/1.png": "a/b"}}),
        (
            "**/{split}/{label}_{id}",
            "x/Validation/a_b_c.png",
            {"validation": {"Validation/a_b_c.png": "a"}},
        ),
        (
            "{split}/{label} [1] (*).png",
            "training_set/a [1] (2).png",
            {"train": {"training_set/a [1] (2).png": "a"}},
        ),
    ],
)
def test_what_a_pattern_means(tmp_path, out, pattern, path, right):
    convert(write(tmp_path / "in", named(path)), out, images=pattern)
    assert class_names(out) == right


def test_an_archive_beam_and_the_flex_job_give_the_same_dataset(with_fields, tmp_path):
    source, right = every_kind.source(tmp_path / "in"), gandata.info(with_fields())
    write(
        tmp_path,
        {"a.zip": awkward.zipped(contents(source)), "a.tgz": awkward.tarred(contents(source))},
    )
    for archive in ("a.zip", "a.tgz"):
        cli("convert", tmp_path / archive, tmp_path / f"{archive}-out", *FLAGS)
        assert gandata.info(tmp_path / f"{archive}-out") == right
    given = {
        flag: [v for f, v in zip(FLAGS[::2], FLAGS[1::2], strict=True) if f == flag]
        for flag in FLAGS[::2]
    }
    fields, kinds = (
        dict(pair.split("=") for pair in given[flag]) for flag in ("--field", "--kind")
    )
    with beam.Pipeline("FnApiRunner") as pipeline:
        options = {
            "images": "images/{id}",
            "fields": fields,
            "kinds": kinds,
            "label_column": "animal",
        }
        _ = pipeline | gandata.beam.Convert(source, tmp_path / "beam", **options)
    flags = [f"--{flag[2:]}s={';'.join(given[flag])}" for flag in ("--field", "--kind")]
    convert_job.main(
        [
            f"--source={source}",
            f"--dest={tmp_path}/flex",
            "--images=images/{id}",
            "--label_column=animal",
            *flags,
        ]
    )
    assert gandata.info(tmp_path / "beam") == gandata.info(tmp_path / "flex") == right


@pytest.mark.parametrize("encoding", ["auto", "raw"])
def test_converting_a_dataset_or_its_export_keeps_every_field(with_fields, tmp_path, encoding):
    path = with_fields("--encoding", encoding)
    cli("export", path, tmp_path / "export")
    for name, source in (("a", path), ("b", tmp_path / "export")):
        info = convert(source, tmp_path / name, encoding=encoding)
        assert info == gandata.info(path) and info.fields == gandata.info(path).fields
    assert "Export to a folder to keep" in cli("export", path, tmp_path / "a.zip").stderr


def test_parquet_columns_of_every_type(tmp_path, out):
    kinds = {
        "image": datasets.Image(),
        "seg": datasets.Image(),
        "kind": datasets.ClassLabel(names=["z", "y"]),
        "tags": datasets.List(datasets.ClassLabel(names=["q", "p"])),
        "words": datasets.List(datasets.Value("string")),
        "latent": datasets.Array2D((2, 2), "float32"),
        "score": datasets.Value("int32"),
    }
    row = [
        Image.fromarray(A[0]),
        Image.fromarray(IDS[0][..., 0]),
        1,
        [1],
        ["b", "a"],
        [[1, 2], [3, 4]],
        7,
    ]
    table = datasets.Dataset.from_list(
        [dict(zip(kinds, row, strict=True))], datasets.Features(kinds)
    )
    table.to_parquet(tmp_path / "a.parquet")
    fields = {name: name for name in list(kinds)[1:]}
    info = convert(tmp_path / "a.parquet", out, fields=fields, kinds={"seg": "mask"})
    assert [(f.kind, f.names) for f in info.fields.values()] == [
        ("image", ()),
        ("mask", ()),
        ("class", ("z", "y")),
        ("tags", ("q", "p")),
        ("tags", ("a", "b")),
        ("array", ()),
        ("number", ()),
    ]
    right = [A[0], IDS[0], 1, [0, 1], [1, 1], [[1, 2], [3, 4]], 7, "train/0"]
    np.testing.assert_equal(list(gandata.Reader(out)[0].values()), right)
    assert info.fields["latent"].dtype == "float32"


def test_a_label_of_numbers_or_tags_is_a_vector(pets, tmp_path):
    info = convert((noise(3, 2, 2, 1), [-5, 0, 450_000]), tmp_path / "a", kinds={"label": "number"})
    assert sorted(e["label"].tolist() for e in gandata.Reader(tmp_path / "a")) == [
        [-5],
        [0],
        [450_000],
    ]
    assert (info.fields["label"].kind, info.fields["label"].shape, info.classes) == (
        "number",
        (1,),
        (),
    )
    info = convert(pets, tmp_path / "b", kinds={"label": "tags"})
    assert info.fields["label"].names == ("cat", "dog")
    assert examples(tmp_path / "b")["dog/0.png"]["label"].tolist() == [0, 1]


FROZEN = ROOT / "tests/frozen/v2/every-kind"


def test_the_frozen_version_2_dataset_opens_whole_here_and_in_tfds(tfds):
    """Never regenerate it: it is what a released version wrote."""
    cli("verify", FROZEN)
    info, right = gandata.info(FROZEN), {e["key"]: e for e in map(expected, range(5))}
    assert (
        info.fingerprint
        == json.loads((FROZEN.parent / "fingerprints.json").read_text())["every-kind"]
    )
    assert {name: (f.kind, f.shape, f.dtype, f.names) for name, f in info.fields.items()} == {
        "image": ("image", (8, 12, 3), "uint8", ()),
        "label": ("class", (), "int64", ("cat", "dog")),
        "target": ("image", (8, 12, 3), "uint8", ()),
        "low": ("image", (4, 6, 3), "uint8", ()),
        "segmentation": ("mask", (8, 12, 1), "int32", ()),
        "latent": ("array", (2, 3), "float16", ()),
        "caption": ("text", (), "str", ()),
        "style": ("class", (), "int64", ("font0", "font1", "font2")),
        "weight": ("number", (), "float32", ()),
        "topics": ("tags", (3,), "float32", ("a", "b", "c")),
    }
    np.testing.assert_equal(examples(FROZEN), right)
    builder = tfds.builder_from_directory(FROZEN)
    assert builder.info.features["style"].names == ["font0", "font1", "font2"]
    fields = [*info.fields, "key"]
    for dataset in (
        builder.as_dataset(split="train"),
        gandata.load_eval(FROZEN, "train", batch_size=5, fields=fields).unbatch(),
    ):
        found = [
            {k: v.decode() if type(v) is bytes else v for k, v in e.items()}
            for e in dataset.as_numpy_iterator()
        ]
        np.testing.assert_equal({e["key"]: e for e in found}, right)


def test_verify_finds_a_manifest_that_misdescribes_a_field(out):
    shutil.copytree(FROZEN, out)
    manifest = json.loads((out / "gandata.json").read_text())
    manifest["fields"]["latent"]["shape"] = [6, 4]
    write(out, {"gandata.json": json.dumps(manifest)})
    assert "field latent is not what the manifest says" in cli("verify", out, status=1).stdout
    manifest["fields"]["low"]["scale"] = [1, 0]
    write(out, {"gandata.json": json.dumps(manifest)})
    with pytest.raises(DatasetError, match="damaged"):
        gandata.info(out)


def test_inspect_shows_every_field_and_captions_stay_text(tmp_path):
    page = tmp_path / "report.html"
    printed = cli("inspect", FROZEN, "--preview", tmp_path / "a.png", "--report", page).stdout
    assert re.search("segmentation +mask, 12x8", printed) and re.search(
        r"latent +array, float16 \(2, 3\)", printed
    )
    assert "&lt;b&gt;bold" in page.read_text() and "<b>bold" not in page.read_text()
    assert re.search("<figure>(<img [^>]*>){4}<figcaption>", page.read_text())
