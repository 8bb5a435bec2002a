"""Sources that are easy to misread, or that promise too much."""

import gzip
import io
import json
import os
import re
import signal
import struct
import tarfile
from collections import Counter

import datasets
import numpy as np
import openpyxl
import pyarrow.parquet
import pytest
import tensorflow as tf

import gandata
from gandata import DatasetError
from gandata._convert import launch
from gandata._sources.tables.finder import Finder
from tests.beam.test_regroup import tar
from tests.support import awkward, real_world, servers
from tests.support.awkward import tarred
from tests.support.helpers import (
    ROOT,
    SAMPLE,
    class_names,
    cli,
    contents,
    convert,
    encoded,
    examples,
    flip_byte,
    identities,
    named,
    noise,
    opened,
    picture,
    pictures,
    python,
    wait_for,
    write,
)


def warnings(*arguments):
    lines = cli("convert", *arguments, "--workers", 1).stderr.splitlines()
    return "\n".join(line for line in lines if not line.startswith(("Found", "Writing")))


def test_celebas_tables(tmp_path):
    """Its real names and columns, in a table that is longer than any sample taken of it."""
    names = [f"{n:06d}.jpg" for n in range(1, 3001)]
    folder = write(tmp_path / "img_align_celeba", dict.fromkeys(names, b""))
    header = "5_o_Clock_Shadow Male " + "".join(f"Attribute_{n} " for n in range(38))
    rows = (f"{name} -1 {1 if n % 3 else -1:2d}" + "  1 -1" * 19 for n, name in enumerate(names))
    splits = (f"{name} {(n >= 2400) + (n >= 2800)}" for n, name in enumerate(names))
    write(
        tmp_path,
        {"attr.txt": "\r\n".join(["3000", header, *rows]), "part.txt": "\n".join(splits)},
    )
    source = opened(
        folder, labels=tmp_path / "attr.txt", label_column="Male", splits=tmp_path / "part.txt"
    )
    assert source.schema["label"].names == ("-1", "1") and not source.rejects
    assert [e.fields["label"] for e in source.examples] == [int(n % 3 > 0) for n in range(3000)]
    assert Counter(e.split for e in source.examples) == {
        "train": 2400,
        "validation": 400,
        "test": 200,
    }


FIVE = pictures("", 5)


def test_clean_sources_get_no_warning(pets, tmp_path):
    split = write(
        tmp_path / "split",
        {f"w/{s}/{k}": v for s in ("train", "val") for k, v in contents(pets).items()},
    )
    write(tmp_path, {"a.zip": awkward.zipped(contents(split))})
    for number, source in enumerate((pets, split, tmp_path / "a.zip", SAMPLE)):
        assert not warnings(source, tmp_path / str(number), "--holdout", 0.5)


def test_an_empty_label_column_is_not_replaced_by_another(tmp_path, out):
    (tmp_path / "in").mkdir()
    source = write(tmp_path / "in", FIVE | {"../t.csv": "file,label,camera\n0.png,,nikon\n"})
    assert (
        "label of" in cli("convert", source, out, "--labels", tmp_path / "t.csv", status=1).stderr
    )


def test_text_encoding_and_binary_tables(tmp_path, out):
    source = write(tmp_path / "in", named("1.png") | {"1.txt": "café".encode("mac-roman")})
    write(tmp_path, {"t.csv": "1.png,café".encode("mac-roman"), "t.bin": noise(4000).tobytes()})
    assert (
        "Save it as UTF-8 text"
        in cli("convert", source, out, "--labels", tmp_path / "t.bin", status=1).stderr
    )
    options = {"fields": {"caption": ".txt"}, "labels": tmp_path / "t.csv"}
    with pytest.raises(DatasetError, match="caption: .* line 1 has the byte 0x8E.*text_encoding="):
        convert(source, out, fields=options["fields"])
    assert convert(source, out, text_encoding="mac-roman", **options).classes == ("café",)
    assert gandata.Reader(out)[0]["caption"] == "café"


def test_lists_and_tables_of_splits(pets, tmp_path, out):
    write(
        tmp_path,
        {"test.txt": "cat/0\r\ndog/1.png\r\n", "train.txt": "cat/0.png\ncat/1.png 0\ncow.png\n"},
    )
    assert convert(pets, out, splits={"test": tmp_path / "test.txt"}).splits == {
        "train": 10,
        "test": 2,
    }
    with pytest.raises(
        DatasetError, match="(?s)cow.png.*no such image.*listed for both.*but not this image"
    ):
        convert(
            pets,
            tmp_path / "a",
            splits={name: tmp_path / f"{name}.txt" for name in ("test", "train")},
        )
    with pytest.raises(DatasetError, match="empty.txt lists no images"):
        opened(pets, splits={"test": write(tmp_path, {"empty.txt": ""}) / "empty.txt"})
    with pytest.raises(DatasetError, match="splits={'train'"):
        convert(pets, tmp_path / "a", splits=tmp_path / "test.txt")


def test_parquets_labels_and_splits(tmp_path):
    def saved(folder, name, labels):
        (tmp_path / folder).mkdir(exist_ok=True)
        pyarrow.parquet.write_table(
            pyarrow.table({"image": [picture("a")] * len(labels), "label": labels}),
            tmp_path / folder / name,
        )
        return tmp_path / folder

    assert convert(saved("signs", "a.parquet", [-1, 1, 1]), tmp_path / "1").classes == ("-1", "1")
    assert sorted(class_names(tmp_path / "1")["train"].values()) == ["-1", "1", "1"]
    info = convert(saved("words", "a.parquet", [["b", "a"], []]), tmp_path / "2")
    assert (info.fields["label"].names, examples(tmp_path / "2")["train/0"]["label"].tolist()) == (
        ("a", "b"),
        [1, 1],
    )
    kinds = datasets.Features(
        {
            "image": datasets.Value("binary"),
            "labels": datasets.List(datasets.ClassLabel(names=["z", "y", "x"])),
        }
    )
    datasets.Dataset.from_dict(
        {"image": [picture("a")] * 2, "labels": [[2, 0], [1, 2]]}, kinds
    ).to_parquet(tmp_path / "ids.parquet")
    convert(tmp_path / "ids.parquet", tmp_path / "3")
    assert examples(tmp_path / "3")["train/0"]["label"].tolist() == [1, 0, 1]
    for name in ("test.hard", "test.easy", "2020", "2021"):
        (
            saved("shards", f"{name}-00000-of-00001.parquet", [0]),
            saved("plain", f"{name}.parquet", [0]),
        )
    assert convert(tmp_path / "shards", tmp_path / "4").splits.keys() == {
        "test_hard",
        "test_easy",
        "2020",
        "2021",
    }
    assert cli("convert", tmp_path / "plain", tmp_path / "5").stdout.count("all go to the") == 2
    with pytest.raises(DatasetError, match="2020.parquet, 2021.parquet, train.parquet all go"):
        convert(saved("plain", "train.parquet", [0]), tmp_path / "6")


def test_colliding_keys_and_sparse_ids_are_refused(tmp_path, out):
    source = write(tmp_path / "in", named("caf\u00e9.png", "cafe\u0301.png"))
    with pytest.raises(DatasetError, match="different Unicode forms"):
        convert(source, out)
    assert convert(source, out, on_error="skip").splits == {"train": 1}
    with pytest.raises(DatasetError, match="9,999,999, too large"):
        convert((noise(2, 2, 2, 1), [0, 9_999_999]), tmp_path / "a")


def test_absolute_paths_with_repeated_names_are_not_compared_with_every_file(monkeypatch):
    paths = sorted(f"wrap/{n}/frames/0.png" for n in range(500))
    finder, scored, score = Finder(paths), [], Finder._score
    monkeypatch.setattr(Finder, "_score", lambda *arguments: scored.append(1) or score(*arguments))
    assert [finder.find("C:/data/" + path[5:]) for path in paths] == [[n] for n in range(500)]
    assert len(scored) == 500


def test_a_long_list_of_problems_goes_to_a_file(tmp_path, out):
    source = write(tmp_path / "in", pictures("", 400) | {f"bad{n}.png": b"?" for n in range(300)})
    assert len(cli("convert", source, out, status=1).stderr.splitlines()) < 60
    assert len((out / ".gandata-work/problems.jsonl").read_text().splitlines()) == 300


def test_a_dry_run_shows_the_reading_and_writes_nothing(pets, out):
    write(pets, {"cat/0.txt": "a cat", "notes.md": "hello"})
    printed = cli("convert", pets, out, "--dry-run", "--field", "caption=.txt").stdout
    for words in (
        "train 12",
        "class, 2: cat, dog",
        "notes.md",
        "label: cat, caption: cat/0.txt",
        "11 problems",
    ):
        assert words in printed
    assert convert(pets, out, dry_run=True) == gandata.Info(
        {"train": 12}, (None, None, 3), ("cat", "dog"), ""
    )
    assert not out.exists()


def test_pixel_range_for_colour_and_for_arrays(tmp_path):
    right = noise(6, 6, 3)
    deep = np.rint(right * (4095 / 255)).astype(np.uint16)
    png = tf.io.encode_png(deep).numpy()
    sources = (
        write(tmp_path / "in", {"a.png": png, "b.tif": real_world.tiff(deep)}),
        deep[None],
        iter([deep / 1.0]),
    )
    for number, source in enumerate(sources):
        convert(source, tmp_path / str(number), pixel_range=(0, 4095))
        for example in gandata.Reader(tmp_path / str(number)):
            np.testing.assert_array_equal(example["image"], right)


@pytest.mark.parametrize(
    "data",
    [
        b"\xff\x0a" + bytes(30),
        bytes(128) + b"DICM",
        real_world.tiff(noise(4, 4, 3).astype(np.float32)),
    ],
)
def test_an_unsupported_file_is_not_called_damaged(tmp_path, out, data):
    error = cli("convert", write(tmp_path / "in", {"a.tif": data}), out, status=1).stderr
    assert "is not supported" in error and "damaged" not in error


def test_a_zip_that_is_downloaded_again_whole(tmp_path, out):
    write(tmp_path, {"a.zip": (whole := awkward.zipped(pictures("", 20)))})
    for start in [match.start() for match in re.finditer(b"PK\x03\x04", whole)][:6]:
        flip_byte(tmp_path / "a.zip", start + 100)
    with pytest.raises(DatasetError, match="6 of 20"):
        convert(tmp_path / "a.zip", out)
    write(tmp_path, {"a.zip": whole})
    assert convert(tmp_path / "a.zip", out, on_error="skip").splits == {"train": 20}


@pytest.mark.parametrize("pack", [tar, awkward.zipped, None])
def test_a_source_that_changes_after_planning_stops_the_run(tmp_path, out, monkeypatch, pack):
    def save(seed):
        files = {f"{n}.bmp": encoded(noise(8, 8, 3, seed=seed + n), "BMP") for n in range(4)}
        return (
            write(tmp_path, {"in": pack(files)}) / "in" if pack else write(tmp_path / "in", files)
        )

    source, prepare = save(0), launch.prepare
    with (
        monkeypatch.context() as patch,
        pytest.raises(DatasetError, match="has changed since it was listed"),
    ):
        patch.setattr(launch, "prepare", lambda *arguments: (prepare(*arguments), save(9))[0])
        convert(source, out, on_error="skip")
    convert(source, out)
    np.testing.assert_array_equal(examples(out)["0.bmp"]["image"], noise(8, 8, 3, seed=9))


def test_overwrite_rewrites_a_source_that_looks_unchanged(tmp_path, out):
    for seed in (0, 1):
        source = write(tmp_path / str(seed), {"a.bmp": encoded(noise(8, 8, 3, seed=seed), "BMP")})
        os.utime(source / "a.bmp", (1, 1))
        assert "Wrote" in cli("convert", source, out, "--overwrite").stdout
    np.testing.assert_array_equal(gandata.Reader(out)[0]["image"], noise(8, 8, 3, seed=1))


def test_abandoned_shards_go_before_the_next_run_needs_room(pets, out):
    write(pets, {"cat/bad.png": b"?"})
    with pytest.raises(DatasetError):
        convert(pets, out, size=100, shards=4)
    assert len(identities(out, "train*")) == 4

    def source():
        yield from noise(100, 4, 4, 3)  # the first few show that the source is sound
        assert not identities(out, "train*")

    convert(source(), out, size=4)


def test_sigterm_during_an_export_leaves_no_images(tmp_path, out):
    convert(noise(20_000, 8, 8, 1), out)
    (dest := tmp_path / "real").mkdir()
    with servers.running("-m", "gandata", "export", out, dest) as process:
        wait_for(lambda: next(dest.rglob("*.png"), None))
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 143
    assert not list(dest.iterdir())


def stray_cell():
    book = openpyxl.Workbook()
    book.active.append(["0.png", "cat"])
    book.active["XFD1048576"] = "x"
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def long_name():
    (entry := tarfile.TarInfo("././@LongLink")).type, entry.size = tarfile.GNUTYPE_LONGNAME, 7 << 30
    return entry.tobuf(tarfile.GNU_FORMAT) + bytes(1024)


def test_inputs_that_promise_too_much_are_refused_under_a_memory_cap(tmp_path):
    deep = b"\x80\x02})" + b"\x85" * 10**6 + b"K\x01s."
    idx = (
        gzip.compress(struct.pack(">4I", 2051, 10**7, 28, 28)) + gzip.compress(bytes(1 << 24)) * 400
    )
    manifest = json.loads((ROOT / "tests/frozen/v1/raw/gandata.json").read_text()) | {
        "recipe": {"size": 5}
    }
    write(
        tmp_path,
        {
            "in/0.png": picture("0"),
            "a.xlsx": stray_cell(),
            "p/test_batch": deep,
            "train-images-idx3-ubyte.gz": idx,
        },
    )
    write(
        tmp_path,
        {
            "a.npy": b"\x93NUMPY\x02\x00\xff\xff\xff\xff",
            "a.tar": long_name(),
            "d/gandata.json": json.dumps(manifest),
        },
    )
    cases = {
        "convert in out --labels a.xlsx": "stray cell",
        "convert p out": "nested more than 100 deep",
        "convert train-images-idx3-ubyte.gz out": "over the limit",
        "convert a.npy out": "header promises",
        "convert a.tar out": "bytes of names",
        "inspect d": "is damaged",
    }
    capped = "import resource; resource.setrlimit(resource.RLIMIT_AS, (2 << 30,) * 2); "
    capped += "from gandata._cli.program import run; run()"
    for command, words in cases.items():
        [line] = python("-c", capped, *command.split(), cwd=tmp_path, status=1).stderr.splitlines()
        assert words in line


def test_imagenets_two_tars_in_one_folder(tmp_path, out):
    train = tarred({"n01440764.tar": tarred(pictures("n01440764_", 2))})
    files = {"ILSVRC2012_img_train.tar": train, "ILSVRC2012_img_val.tar": tarred(pictures("v", 2))}
    with pytest.raises(DatasetError, match="img_train.tar holds more archives.*Unpack it"):
        convert(write(tmp_path / "in", files), out)


def test_a_list_of_one_splits_files_may_have_a_header_and_labels(pets, tmp_path, out):
    write(tmp_path, {"val.csv": "file,label\ncat/0.png,cat\n"})
    convert(pets, out, splits={"validation": tmp_path / "val.csv"})
    assert class_names(out)["validation"] == {"cat/0.png": "cat"}


@pytest.mark.parametrize(
    "rows",
    [([0, 1, 0], [1, 0, 0]), ([0, 1], None, [1, 0]), ([True, False],), ("0,1,0",), ("0|1", "1|0")],
)
def test_multi_hot_rows_are_not_taken_for_the_ids_of_tags(out, rows):
    source = ({"image": picture("a"), "topics": row} for row in rows)
    with pytest.raises(DatasetError, match="look multi-hot"):
        convert(source, out, kinds={"topics": "tags"})


def test_a_parquet_struct_is_kept_as_json_and_a_gap_in_pandas_labels_is_no_class(tmp_path, out):
    texts = [{"en": "a cat", "tags": ["é"]}, {"en": "a dog", "tags": []}]
    columns = {"image": [picture("a"), picture("b")], "label": [1.0, None], "texts": texts}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
    convert(tmp_path / "a.parquet", out, fields={"caption": "texts"})
    found = sorted(gandata.Reader(out), key=lambda example: example["key"])
    assert [json.loads(example["caption"]) for example in found] == texts
    assert [example["label"] for example in found] == [1, -1]


@pytest.mark.parametrize("separator", ",\t")
def test_a_caption_that_begins_with_a_quotation_keeps_its_marks(tmp_path, out, separator):
    cells = ['"Hello" she said', 'a 5" nail', '"""Hi"" he said"', '"a,"', '"plain" ']
    rows = ["file,text", *(f"{n}.png,{cell}" for n, cell in enumerate(cells))]
    text = "\n".join(row.replace(",", separator, 1) for row in rows)
    convert(write(tmp_path / "in", FIVE | {"metadata.csv": text}), out, fields={"caption": "text"})
    found = [e["caption"] for e in sorted(gandata.Reader(out), key=lambda e: e["key"])]
    assert found == ['"Hello" she said', 'a 5" nail', '"Hi" he said', "a,", "plain"]
