"""Parquet's columns go by their Arrow types."""

import json

import pyarrow as pa
import pyarrow.parquet
import pytest

import gandata
from gandata import DatasetError
from tests.support.helpers import convert, encoded, examples, noise, picture, python


def table(path, column, **options):
    images = [{"bytes": picture(str(n)), "path": None} for n in range(len(column))]
    pyarrow.parquet.write_table(pa.table({"image": images, "extra": column}), path, **options)
    return path


@pytest.mark.parametrize("whole", [[True, False], [0.5, 1.0], [1, 2]])
def test_a_null_in_a_list_makes_a_bad_example(tmp_path, out, whole):
    source = table(tmp_path / "train.parquet", [whole, [whole[0], None], whole])
    with pytest.raises(DatasetError, match="train/1 +extra"):
        convert(source, out, fields={"extra": "extra"})
    convert(source, out, fields={"extra": "extra"}, on_error="skip")
    assert [e["extra"].tolist() for e in gandata.Reader(out)] == [whole, whole]


@pytest.mark.parametrize(
    ("cell", "kinds"), [([{"box": 1.5, "crowd": True}], {}), ([1, 2, 3], {"extra": "text"})]
)
def test_a_list_can_be_kept_as_json(tmp_path, out, cell, kinds):
    convert(table(tmp_path / "train.parquet", [cell]), out, fields={"extra": "extra"}, kinds=kinds)
    assert json.loads(examples(out)["train/0"]["extra"]) == cell


def test_a_row_group_is_not_read_whole(tmp_path):
    images = [{"bytes": encoded(noise(100, 100, 3, seed=n), "BMP")} for n in range(3000)]
    path = tmp_path / "train.parquet"
    pyarrow.parquet.write_table(
        pa.table({"image": images}), path, write_batch_size=8, use_dictionary=False
    )
    script = "import gandata, pyarrow, sys; gandata.convert(sys.argv[1], 'no', dry_run=True); "
    peak = python("-c", script + "print(pyarrow.default_memory_pool().max_memory())", path).stdout
    assert int(peak) < path.stat().st_size / 3


def test_a_column_of_splits_is_honoured_and_ids_get_no_word(tmp_path, out, capsys):
    columns = {
        "image": [picture("a")] * 3,
        "split": ["train", "test", "val"],
        "image_id": [7, 8, 9],
    }
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "all.parquet")
    assert convert(tmp_path / "all.parquet", out).splits == {"train": 1, "validation": 1, "test": 1}
    assert "image_id" not in capsys.readouterr().err


def test_lists_of_sentences_are_captions(tmp_path, out):
    said = ["a dog on the beach", "it runs to the sea"]
    convert(table(tmp_path / "train.parquet", [said]), out, fields={"caption": "extra"})
    assert examples(out)["train/0"]["caption"] == said
