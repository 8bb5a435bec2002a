"""A column of lists gives the same dataset from CSV, however it was printed, as from JSON."""

import json

import numpy as np
import pandas as pd
import pytest

from gandata import DatasetError
from tests.support.helpers import convert, examples, picture, write

TAGS = [["a", "b"], ["b"], [], ["it's", "c, d", "\U0001f408\\"]]
PRINTERS = {
    "list": list,
    "tuple": tuple,
    "array": np.array,
    "list of scalars": lambda row: list(np.array(row)),
    "json": json.dumps,
}


SAVERS = {
    "csv": lambda frame, path: frame.to_csv(path),
    "xlsx": lambda frame, path: frame.to_excel(path),
    "json": lambda frame, path: frame.to_json(path),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.fixture(params=SAVERS)
def converted(request, tmp_path, out):
    """Converts four images with a table of these columns, in each format."""

    def run(columns, **options):
        names, table = [f"{n}.png" for n in range(4)], tmp_path / f"table.{request.param}"
        folder = write(tmp_path / "in", {name: picture(name) for name in names})
        SAVERS[request.param](pd.DataFrame({"file_name": names, **columns}), table)
        return convert(folder, out, labels=table, **options)

    return run


@pytest.fixture
def source(tmp_path):
    def saved(**columns):
        names = [f"{n}.png" for n in range(4)]
        folder = write(tmp_path / "in", {name: picture(name) for name in names})
        pd.DataFrame({"file_name": names, **columns}).to_csv(folder / "metadata.csv", index=False)
        return folder

    return saved


def column(out, name):
    return [example[name].tolist() for _, example in sorted(examples(out).items())]


def tags(info, out, name):
    names = np.array(info.fields[name].names)
    return [set(names[np.flatnonzero(row)]) for row in column(out, name)]


@pytest.mark.parametrize("printer", PRINTERS.values(), ids=list(PRINTERS))
def test_printed_lists(source, out, printer):
    vectors = [[0.5, -2.0], [1e-9, 3.0], [0.0, 1.0], [7.0, 8.0]]
    cells = [printer(row) for row in TAGS]
    folder = source(label=cells, topics=cells, pose=[printer(row) for row in vectors])
    fields = {"topics": "topics", "pose": "pose"}
    info = convert(folder, out, kinds={"label": "tags"}, fields=fields)
    assert tags(info, out, "label") == tags(info, out, "topics") == list(map(set, TAGS))
    assert column(out, "pose") == np.float32(vectors).tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["[a, b]", "[b]", "[]", "[c d]"], [{"a", "b"}, {"b"}, set(), {"c d"}]),
        (["{a,b}", "{b}", "{}", "(x)|(y)"], [{"a", "b"}, {"b"}, set(), {"(x)", "(y)"}]),
        ([{"a"}, {"b"}, set(), {"a"}], [{"a"}, {"b"}, set(), {"a"}]),
        ([[0, 1], [1], [], [0]], [{"0", "1"}, {"1"}, set(), {"0"}]),
    ],
)
def test_tags_without_quotes(source, out, cells, expected):
    info = convert(source(label=cells), out, kinds={"label": "tags"})
    assert tags(info, out, "label") == expected


@pytest.mark.parametrize("bad", ["['a', 'b", "['a' ... 'z']", '["a", null]', "[['a']]"])
def test_a_broken_list_is_a_bad_example(source, out, bad):
    folder = source(topics=["['a']", "['b']", "['c']", bad])
    with pytest.raises(DatasetError, match="3.png +topics: .* does not fit the kind tags"):
        convert(folder, out, fields={"topics": "topics"})


@pytest.mark.parametrize(
    ("rows", "dtype"),
    [
        ([[101, 20240101], [0, -1], [2**40 + 1, 3], [4, 5]], "int64"),
        ([[1.0, 2.0], [0.0, 1.0], [3.0, 4.0], [5.0, 6.0]], "float32"),
        ([[1, 2], [0.5, np.nan], [np.nan, 4], [5, 6]], "float32"),
        ([[[0, 1], [2, n]] for n in range(4)], "int64"),
    ],
)
def test_arrays_keep_their_values(converted, out, rows, dtype):
    assert converted({"v": rows}, fields={"v": "v"}).fields["v"].dtype == dtype
    np.testing.assert_array_equal(column(out, "v"), rows)


def test_a_missing_list_costs_only_its_own_example(converted, out):
    converted({"v": [None, [1.5, 2], [], [3, 4]]}, fields={"v": "v"}, on_error="skip")
    assert {key: e["v"].tolist() for key, e in examples(out).items()} == {
        "1.png": [1.5, 2],
        "3.png": [3, 4],
    }


def test_a_label_of_listed_numbers_is_a_vector(converted, out):
    converted({"label": (rows := [[0, 1, 0], [1, 0, 0], [0, 1, 1], [0, 0, 0.5]])})
    assert column(out, "label") == rows


def test_lists_of_ids_whose_lengths_differ_are_tags(converted, out):
    info = converted({"label": [[0, 2], [1], [1], [2]]})
    assert tags(info, out, "label") == [{"0", "2"}, {"1"}, {"1"}, {"2"}]


def test_an_array_that_numpy_abridged_is_refused(source, out):
    with pytest.raises(DatasetError, match="left out its middle"):
        convert(source(v=[np.arange(1024) / 7] * 4), out, fields={"v": "v"})


def test_a_gap_among_a_fields_columns_is_not_closed(source, out):
    folder = source(a=[1, None, None, None], b=[2, 3, 4, 5])
    convert(folder, out, fields={"v": "a,b"}, on_error="skip")
    assert column(out, "v") == [[1, 2]]


def test_captions_with_brackets_stay_text(converted, out):
    captions = ["[1] a cat (grey)", "(2)", "[2020] Summer [HD]", '{"en": "a dog"}']
    converted({"text": captions}, fields={"caption": "text"})
    assert [e["caption"] for _, e in sorted(examples(out).items())] == captions
