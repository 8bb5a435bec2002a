"""Label tables, as spreadsheets, pandas and Kaggle write them."""

import contextlib
import cProfile
import csv
import io
import json
import pstats
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gandata
from gandata import DatasetError
from tests.support.helpers import class_names, cli, convert, encoded, named, noise, opened, write

FILES = ("img/001.png", "img/002.png", "img/010.png")
RIGHT = {"001.png": "café", "002.png": "dog", "010.png": "café"}
PLAIN = "file,label\n001.png,café\n002.png,dog\n010.png,café\n"
FRAME = pd.DataFrame({"file": list(RIGHT), "label": list(RIGHT.values())})


@pytest.fixture
def read(tmp_path):
    def read(table, files=FILES, name="table", columns=(), file_column=None, **more):
        write(tmp_path / "in", named(*files))
        write(tmp_path, {name: table})
        options = {"labels": tmp_path / name, "file_column": file_column, "label_column": columns}
        source = opened(tmp_path / "in", **options, **more)
        if source.rejects:
            return {reject.key: reject.reason for reject in source.rejects}
        labels = {example.key: example.fields.get("label") for example in source.examples}
        names = (*getattr(source.schema.get("label"), "names", ()), None)
        return {key: names[v] if isinstance(v, int) else v for key, v in labels.items()}

    return read


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


SPELLINGS = {
    **{f"separator {s!r}": PLAIN.replace(",", s) for s in (";", "\t", "|", " ", " , ")},
    **{e: PLAIN.encode(e) for e in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    **{
        f"line end {end!r}": PLAIN.replace("\n", end)
        for end in ("\r\n", "\r", "\r\r\n", "\n\n", ",,\n")
    },
    "no header": PLAIN.partition("\n")[2],
    "unknown header": PLAIN.replace("file,label", "Datei,Art"),
    "title": "Pets, as of May\n,\n" + PLAIN,
    "separator line": "sep=;\n" + PLAIN.replace(",", ";"),
    "comments": "# made by a script\n" + PLAIN + "# the end\n",
    "two files joined": PLAIN + PLAIN,
    "units": PLAIN.replace("label\n", "label\n-,(kind)\n"),
    "margin": "".join(f",{line}\n" for line in PLAIN.splitlines()),
    "decomposed": PLAIN.replace("é", "e\u0301"),
    "no extension": PLAIN.replace(".png", ""),
    "capitals": PLAIN.replace(".png", ".PNG"),
    "lost zeros": "id,breed\n1,café\n2,dog\n10,café\n",
    "absolute paths": PLAIN.replace("\n0", "\nC:\\Users\\me\\img\\0"),
    "dot paths": PLAIN.replace("\n0", "\n./img/0"),
    "other columns": "width,image_id,note,class\n8,001,a,café\n8,002,b,dog\n8,010,c,café\n",
    "pandas": FRAME.to_csv(),
    "pandas twice": pd.read_csv(io.StringIO(FRAME.to_csv())).to_csv(),
    "pandas without names": pd.DataFrame(list(RIGHT.items())).to_csv(),
    "pandas quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "json lines": FRAME.to_json(orient="records", lines=True),
    "json records": FRAME.to_json(orient="records", indent=1),
    "json map": json.dumps(RIGHT),
    "json by path": json.dumps({f"/data/{name}": {"label": c} for name, c in RIGHT.items()}),
    "json by stem": json.dumps({name[:-4]: {"label": c} for name, c in RIGHT.items()}),
    "json columns": FRAME.to_json(),
    "addresses": PLAIN.replace("\n0", "\nhttps://example.org/img/%30").replace("g,", "g?v=1,"),
    "xlsx": workbook(
        [["Notes"]],
        [["Pets"], [], ["File name", "Label"], [1, "café"], [], [2, "dog"], [10, "café"]],
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_labels(read, spelling):
    assert read(SPELLINGS[spelling]) == RIGHT


@given(
    st.lists(
        st.text("ab ,;\"'|é猫\t", min_size=1).map(str.strip).filter(bool), min_size=3, max_size=3
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_comes_back(read, labels, separator, encoding, quoting):
    expected = dict(zip(RIGHT, labels, strict=True))
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows(
        [("file", "label"), *expected.items()]
    )
    assert read(text.getvalue().encode(encoding), kinds={"label": "class"}) == expected


@given(
    st.lists(
        st.sampled_from(
            [*'{}[]",;:\n\t 1#', "001.png", "002", "label", '"labels"', "null", "\0", "PK\3\4"]
        ),
        max_size=25,
    )
)
def test_any_text_gives_labels_or_a_dataset_error(read, pieces):
    try:
        assert read("".join(pieces))
    except DatasetError as error:
        assert "table" in str(error)


def test_numbers_as_classes_and_as_vectors(read):
    assert list(read("file,y\n001,10.0\n002,\n010,2.0\n").values()) == ["10", None, "2"]
    assert list(read("file,age\n001,0.5\n002,1\n010,2\n").values()) == [(0.5,), (1,), (2,)]
    vectors = [(0.5, -1), (1, 2), (300, 0)]
    assert list(read("file;a;b\n001;0,5;-1\n002;1;2\n010;3e2;0\n").values()) == vectors
    pairs = json.dumps({"labels": list(zip(FILES, vectors, strict=True))})
    assert list(read(pairs).values()) == vectors
    chosen = "file,b,kind,a\n001,-1,x,.5\n002,2,y,1\n010,0,z,300\n"
    assert list(read(chosen, columns=("a", "b")).values()) == vectors
    assert list(read(chosen, columns=("a,b",)).values()) == vectors
    assert list(read(chosen, columns=("3",)).values()) == ["x", "y", "z"]


def test_missing_values_among_numbers(read):
    assert list(read("file,y\n001,0\n002,-1\n010,1\n").values()) == ["0", None, "1"]
    assert list(read("file,y\n001,3\n002,NA\n010,1\n").values()) == ["3", None, "1"]
    assert list(read("label,file\n#f00,001.png\nb,002\nb,010\n").values()) == ["#f00", "b", "b"]


def test_an_id_that_only_counts_rows_does_not_beat_another_column(read):
    with pytest.raises(DatasetError, match=r"\(id, scan\).*file_column="):
        read("id,scan,label\n1,2,a\n2,1,b\n", ("1.png", "2.png"))


def test_with_a_table_an_odd_folder_goes_to_the_split_that_it_mentions(tmp_path, out):
    files = named("train/1.png", "public_test/2.png") | {"metadata.csv": "file,label\n1,a\n2,a\n"}
    result = cli("convert", write(tmp_path / "in", files), out, "--workers", 1)
    assert "public_test is test" in result.stdout and "metadata.csv, column label" in result.stdout
    assert gandata.info(out).splits == {"train": 1, "test": 1}


def test_tables_with_different_columns_are_not_merged(tmp_path, out):
    files = named("train/1.png", "test/1.png") | {
        "train/metadata.csv": "file,label\n1,a\n",
        "test/metadata.csv": "file,author\n1,b\n",
    }
    with pytest.raises(DatasetError, match="different columns: author in .*label in"):
        convert(write(tmp_path / "in", files), out)


@pytest.mark.parametrize(
    "table",
    [
        {"dataset.json": '{"name": "pets"}'},
        {"dataset.json": '{"labels": 5}'},
        {"dataset.json": '{"labels": ["cat", "dog"]}'},
        {"metadata.csv": "key,value\nlicence,MIT\n"},
        {"metadata.csv": "file_name,about\ncat/0.png,This is a cat at home\n"},
    ],
)
def test_a_table_about_something_else_is_passed_over_with_a_word(pets, out, table, capsys):
    assert convert(write(pets, table), out).classes == ("cat", "dog")
    assert next(iter(table)) in capsys.readouterr().err


def test_celeba_attributes(read):
    table = (
        "3\n5_o_Clock_Shadow Bald Young \n001.png -1  1  1\n002.png  1 -1 -1\n010.png -1 -1  1\n"
    )
    assert list(read(table).values()) == [(-1, 1, 1), (1, -1, -1), (-1, -1, 1)]
    assert list(read(table, columns=("Bald",)).values()) == ["1", "-1", "-1"]


def test_four_labels_an_image_load_as_a_matrix(tmp_path, out):
    files = {f"{n}.png": encoded(noise(256, 256, 3, seed=n)) for n in range(4)}
    table = "file,a,b,c,d\n" + "".join(f"{n}.png,{n},0.5,0,1\n" for n in range(4))
    convert(write(tmp_path / "in", files | {"metadata.csv": table}), out)
    batch = next(iter(gandata.load(out, batch_size=4)))
    assert batch["image"].shape == (4, 256, 256, 3) and batch["label"].dtype == np.float32
    assert sorted(batch["label"].numpy().tolist()) == [[n, 0.5, 0, 1] for n in range(4)]


def test_each_kind_of_mismatch_is_named(read):
    assert read("gone.png,cat\n001.png,cat\n001.png,dog\n002.png,cat\n") == {
        "gone.png": "table, line 1: no such image",
        "001.png": "conflicting rows: table, line 2 says cat, and table, line 3 says dog",
        "010.png": "no row in the label table",
    }


def test_a_first_row_for_a_missing_image_is_not_taken_for_a_title(read):
    assert read("id,label\nzebra,stripes\n001,a\n002,a\n010,a\n").keys() == {"zebra"}


def test_a_name_that_fits_two_images_is_not_guessed(read):
    found = read("file,label\n1.png,x\nb/1.png,y\n", files=("a/1.png", "b/1.png"))
    assert "could be any of a/1.png, b/1.png" in found["1.png"]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("file,colour,kind\n001,a,b\n002,c,d\n010,e,f\n", r"colour, kind.*label_column="),
        ("left,right,label\n001.png,002.png,a\n002.png,001.png,b\n", r"left, right.*file_column="),
        ("file,a,b\n001,1,2\n002,NA,2\n010,1,2\n", r"line 3: column a has 'NA'"),
        ("file;a;b\n001;1,234;2\n002;5;2\n010;1;2\n", r"line 2.*thousands"),
        ("file,label\n001.png,a,b\n002.png,c\n", r"line 2: 3 cells"),
        ('file,label\n001.png,"a\n002.png,c\n', r"quotes"),
        ("file,score\n001,0.5\n002,NA\n010,1.5\n", r"line 3: column score has 'NA'"),
        ("file,label,split\n001,a,train\n002,a,tset\n", r"line 3: 'tset' in column split"),
        ("file,label\n001,0\n002,#DIV/0!\n010,1\n", r"numbers, except for '#DIV/0!'"),
        ("file,label\nx.png,a\n", r"names none of the source's images"),
        ("file\n001.png\n", r"no column of labels"),
        ("", r"has no rows"),
        ('{"file": "001.png", "label": ', r"not JSON"),
        ('```jsonl\n{"file":"001.png","label":"a"}\n```\n', r"JSON under .* Markdown fence"),
        ('Here it is:\n```\n[\n {"file": "001.png", "label": "a"}]\n```', r"Markdown fence"),
        ('# labels\r\n\r\n{"file": "001.png", "label": "a"}\r\n', r"JSON under a comment"),
        ('// labels\n{"file":"001.png","label":"a"}\n', r"JSON under a comment"),
    ],
)
def test_an_unclear_table_gets_the_cause_and_the_flag(read, table, words):
    with pytest.raises(DatasetError, match=words):
        read(table)


def test_column_flags(read):
    table = "left,right,label\n1.png,2.png,a\n2.png,1.png,b\n"
    assert read(table, ("1.png", "2.png"), file_column="right") == {"1.png": "b", "2.png": "a"}
    with pytest.raises(ValueError, match="no column 'x'. It has left, right, label"):
        read(table, ("1.png", "2.png"), file_column="x")


def test_kaggles_train_csv_speaks_of_train_and_leaves_test_unlabelled(read):
    files = ("train/1.png", "train/2.png", "test/1.png")
    found = read("id,label\n1,2\n2,1\n", files, name="trainLabels.csv")
    assert found == {"train/1.png": "2", "train/2.png": "1", "test/1.png": None}


def test_tables_in_the_source_are_used_unasked(tmp_path, out):
    files = named("train/1.png", "test/1.png") | {
        "train/metadata.csv": "file_name,label\n1.png,b\n",
        "test/metadata.jsonl": '{"file_name": "1.png", "label": "a"}',
    }
    assert (
        "passed over"
        not in cli("convert", write(tmp_path / "in", files), out, "--workers", 1).stdout
    )
    assert class_names(out) == {"train": {"train/1.png": "b"}, "test": {"test/1.png": "a"}}


def test_captions_are_not_classes(tmp_path, out):
    files = named("a/1.png", "b/1.png") | {
        "metadata.csv": "file_name,text\na/1.png,A cat\nb/1.png,A dog\n"
    }
    assert convert(write(tmp_path / "in", files), out).classes == ("a", "b")


def test_a_split_column_is_honoured(tmp_path, out):
    files = named("1.png", "2.png") | {
        "metadata.csv": "file,split,kind\n1.png,val,a\n2.png,train,b\n"
    }
    convert(write(tmp_path / "in", files), out)
    assert class_names(out) == {"train": {"2.png": "b"}, "validation": {"1.png": "a"}}


@pytest.mark.parametrize(
    ("labels", "classes"), [(None, ()), ([["a/1.png", 2], ["b/1.png", 0]], ("0", "1", "2"))]
)
def test_stylegans_ids_are_kept_and_its_folders_are_not_classes(tmp_path, out, labels, classes):
    files = named("a/1.png", "b/1.png") | {"dataset.json": json.dumps({"labels": labels})}
    assert convert(write(tmp_path / "in", files), out).classes == classes


def test_skip_leaves_out_what_does_not_join(tmp_path, out):
    files = named("1.png", "2.png") | {"metadata.csv": "file,label\n1.png,a\n3.png,b\n"}
    assert convert(write(tmp_path / "in", files), out, on_error="skip").splits == {"train": 1}
    rows = map(json.loads, (out / "skipped.jsonl").read_text().splitlines())
    assert [row["key"] for row in rows] == ["2.png", "3.png"]


@pytest.mark.parametrize("label", ["\x1b[31mcat\x1b[0m", "c\0t"])
def test_control_characters_do_not_make_a_table_binary(read, label):
    found = read(f"file,label\na.png,{label}\nb.png,dog\n", ["a.png", "b.png"])
    assert found == {"a.png": label, "b.png": "dog"}


@pytest.mark.parametrize("option", ["labels", "splits"])
def test_ambiguous_names_are_refused_in_linear_work(tmp_path, option):
    def calls(count):
        folder = write(tmp_path / str(count), {f"v{n}/0.png": b"" for n in range(count)})
        write(tmp_path, {"t.csv": "file,split\n" + "0.png,train\n" * count})
        with cProfile.Profile() as profile, contextlib.suppress(DatasetError):
            assert opened(folder, **{option: tmp_path / "t.csv"}).rejects
        return pstats.Stats(profile).total_calls

    assert calls(800) < 6 * calls(200)


def test_a_long_list_in_an_unused_column_costs_no_memory_in_other_rows(tmp_path):
    folder = write(tmp_path / "in", {f"{n}.png": b"" for n in range(500)})
    rows = [
        {"file": f"{n}.png", "label": "a", "more": [1] * (1 if n else 4000)} for n in range(500)
    ]
    write(tmp_path, {"t.jsonl": "\n".join(map(json.dumps, rows))})
    options = {"labels": tmp_path / "t.jsonl", "label_column": "label"}
    opened(folder, **options)  # for its imports
    tracemalloc.start()
    assert len(opened(folder, **options).examples) == 500
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * 4000 * 8 / 4


@pytest.mark.parametrize("name", ["a.txt", "metadata.csv", "metadata.jsonl"])
def test_a_text_over_the_limit_is_refused(tmp_path, out, name):
    text = "word " * 900_000
    content = {"txt": text, "csv": f"file_name,text\na.png,{text}"}.get(
        name.partition(".")[2], json.dumps({"file_name": "a.png", "text": text})
    )
    source = write(tmp_path / "in", named("a.png") | {name: content})
    with pytest.raises(DatasetError, match="4 MiB") as error:
        convert(source, out, fields={"caption": ".txt" if name == "a.txt" else "text"})
    assert len(str(error.value)) < 1000


@pytest.mark.parametrize("spelling", ["{}", "{}.0", "00{}", "{}.0e+00"])
def test_whole_numbers_are_the_ids_so_tables_that_lack_a_class_agree(tmp_path, spelling):
    rows = (f"{n}.png,{spelling.format(label)}" for n, label in enumerate((0, 4, 3)))
    files = named("0.png", "1.png", "2.png") | {"metadata.csv": "\n".join(["file,label", *rows])}
    source = opened(write(tmp_path, files))
    assert [e.fields["label"] for e in source.examples] == [0, 4, 3]
    assert source.schema["label"].names == ("0", "1", "2", "3", "4")


@pytest.mark.parametrize(
    ("cells", "kind", "names"),
    [
        (["a|b", "a", "c"], "tags", "a b c"),
        (['"a, b"', "b", '"b, c"'], "tags", "a b c"),
        (["\"['a', 'b']\"", "['b']", "[]"], "tags", "a b"),
        (['"x,F"', '"y,F"', "z"], "class", "x,F y,F z"),
        (["a", "A", "|"], "class", "A a |"),
        (["9000000000", "7", "7"], "class", "7 9000000000"),
    ],
)
def test_which_cells_are_lists(tmp_path, cells, kind, names):
    rows = (f"{n}.png,{cell}" for n, cell in enumerate(cells))
    files = named("0.png", "1.png", "2.png") | {"metadata.csv": "\n".join(["file,label", *rows])}
    label = convert(write(tmp_path / "in", files), tmp_path / "out", dry_run=True).fields["label"]
    assert (label.kind, label.names) == (kind, tuple(names.split()))


@pytest.mark.parametrize("encoding", ["cp1252", "cp850", "mac-roman"])
def test_a_code_page_is_never_guessed(read, encoding):
    with pytest.raises(DatasetError, match="table: line 2 has the byte .*text_encoding="):
        read(PLAIN.encode(encoding))
    for data in (PLAIN.encode(encoding), PLAIN.encode(), PLAIN.encode("utf-16")):
        assert read(data, text_encoding=encoding) == RIGHT


def test_one_stray_byte_is_found_by_its_line(read):
    with pytest.raises(DatasetError, match="line 4 has the byte 0xE9"):
        read(PLAIN.removesuffix("é\n").encode() + b"\xe9\n")


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_a_formula_that_was_never_calculated_stops_only_if_it_is_used(read, engine):
    def saved(**columns):
        FRAME.assign(**columns).to_excel(buffer := io.BytesIO(), index=False, engine=engine)
        return buffer.getvalue()

    with pytest.raises(DatasetError, match="line 3: the formula in column label was never"):
        read(saved(label=["cat", "=MOD(ROW(),2)", "cat"]))
    assert read(saved(length="=LEN(A2)")) == RIGHT


def test_a_workbooks_errors(read):
    rows = [["file", "label"], ["001.png", "cat"], ["002.png", "#N/A"], ["010.png", "dog"]]
    assert list(read(workbook(rows)).values()) == ["cat", None, "dog"]
    with pytest.raises(DatasetError, match="line 4: the formula in column label has failed"):
        read(workbook([*rows[:3], ["010.png", "#REF!"]]))


def test_a_column_of_splits_is_found_by_its_cells(tmp_path):
    files = named("1.png", "2.png") | {"metadata.csv": "file,Usage\n1.png,Training\n2.png,test\n"}
    source = opened(write(tmp_path, files))
    assert [e.split for e in source.examples] == ["train", "test"] and "label" not in source.schema


def test_an_empty_table_is_named_when_a_column_is_wanted(tmp_path):
    with pytest.raises(DatasetError, match="metadata.jsonl has no rows"):
        opened(write(tmp_path, named("a.png") | {"metadata.jsonl": ""}), fields={"caption": "text"})


def test_a_long_whole_number_is_never_rounded(tmp_path, out):
    files = named("a.png", "b.png") | {"metadata.csv": "file,day\na.png,20240101\nb.png,7\n"}
    source, options = write(tmp_path / "in", files), {"fields": {"day": "day"}}
    convert(source, out, **options)
    [batch] = gandata.Loader(out, batch_size=2)
    assert sorted(batch["day"].tolist()) == [7, 20240101]
    with pytest.raises(DatasetError, match="would round 20240101(?s:.*)kinds={'day': 'text'}"):
        convert(source, tmp_path / "number", kinds={"day": "number"}, **options)
    with pytest.raises(DatasetError, match="20240101, which float32 would round"):
        convert((noise(2, 2, 2, 1), [20240101, 0.5]), tmp_path / "arrays")
