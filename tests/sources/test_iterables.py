"""Python iterables as sources, with the real libraries."""

import tracemalloc

import datasets
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import gandata
from gandata import DatasetError
from tests.support.every_kind import expected
from tests.support.helpers import (
    ROOT,
    class_names,
    contents,
    convert,
    encoded,
    examples,
    noise,
    rows,
)

IMAGES, LABELS = noise(6, 4, 4, 3), [2, 0, 1, 1, 0, 2]
FORMS = {
    "pairs": lambda: zip(IMAGES, np.array(LABELS), strict=True),
    "dicts": lambda: (
        {"image": Image.fromarray(x), "label": np.int8(y)}
        for x, y in zip(IMAGES, LABELS, strict=True)
    ),
    "a list of pairs": lambda: [(encoded(x), y) for x, y in zip(IMAGES, LABELS, strict=True)],
    "a list of files' bytes, and labels": lambda: (list(map(encoded, IMAGES)), LABELS),
    "tf.data": lambda: tf.data.Dataset.from_tensor_slices((IMAGES, LABELS)),
    "eager tensors": lambda: iter(
        tf.data.Dataset.from_tensor_slices({"img": IMAGES, "label": LABELS})
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_what_the_arrays_give(form, tmp_path):
    info = convert(FORMS[form](), tmp_path / "a", encoding="raw")
    assert info == convert((IMAGES, LABELS), tmp_path / "b")
    np.testing.assert_equal(rows(tmp_path / "a"), (IMAGES, LABELS))


def test_every_kind_by_default_or_by_kinds(out):
    def examples_():
        for n in range(5):
            e = expected(n)
            yield e | {
                "weight": np.float64(e["weight"]),
                "style": f"font{n % 3}",
                "topics": [t for t, hot in zip("abc", e["topics"], strict=True) if hot],
            }

    convert(examples_(), out, kinds={"segmentation": "mask", "style": "class"})
    np.testing.assert_equal(examples(out), {e["key"]: e for e in map(expected, range(5))})


def test_paths_splits_and_a_dataframe(pets, tmp_path):
    paths = sorted(pets.rglob("*.png"))
    info = convert({"train": paths[:9], "test": map(str, paths[9:])}, tmp_path / "a")
    assert info.splits == {"train": 9, "test": 3} and str(paths[0]) in examples(tmp_path / "a")
    frame = pd.DataFrame(
        {
            "path": list(map(str, paths)),
            "label": [p.parent.name for p in paths],
            "age": range(12),
            "split": ["train", "test"] * 6,
        }
    )
    frame.loc[0, "label"] = None
    convert(frame, tmp_path / "b")
    found = examples(tmp_path / "b", "test")[str(paths[11])]
    assert (found["label"], found["age"]) == (1, 11) and class_names(tmp_path / "b")["train"][
        str(paths[0])
    ] is None
    np.testing.assert_array_equal(found["image"], Image.open(paths[11]))
    info = convert(frame, tmp_path / "c", fields={"years": "age", "image": "path"})
    assert list(info.fields) == ["image", "label", "years"]


def test_hugging_face_keeps_its_class_names_and_its_files(out):
    features = datasets.Features(
        {
            "img": datasets.Image(),
            "label": datasets.ClassLabel(names=["z", "y", "x", "unused"]),
            "text": datasets.Value("string"),
        }
    )
    jpegs = [encoded(x, "JPEG") for x in IMAGES]
    table = datasets.Dataset.from_dict(
        {
            "img": [{"bytes": j, "path": None} for j in jpegs],
            "label": LABELS,
            "text": list("abcdef"),
        },
        features,
    )
    info = convert(datasets.DatasetDict(train=table, test=table.select([1])), out)
    assert (info.classes, info.splits) == (("z", "y", "x", "unused"), {"train": 6, "test": 1})
    assert rows(out)[1] == LABELS and examples(out)["train/5"]["text"] == "f"
    assert all(jpeg in contents(out)["train.tfrecord-00000-of-00001"] for jpeg in jpegs)


def test_a_tfds_split(tfds, out):
    frozen = ROOT / "tests/frozen/v1/raw"
    convert(tfds.builder_from_directory(frozen).as_dataset(split="train"), out)
    np.testing.assert_equal(examples(out), examples(frozen))


def test_examples_that_do_not_fit_are_named_by_position(out):
    good = {"image": IMAGES[0], "label": 1, "score": 0.5}
    source = [
        good,
        good | {"score": "high"},
        {"image": IMAGES[0], "label": 1},
        good | {"more": 1},
        good | {"image": IMAGES[0] / 255},
        good | {"label": 0.5},
        good | {"image": "nowhere.png"},
    ]
    with pytest.raises(DatasetError, match="6 of 7") as caught:
        convert(iter(source), out)
    for words in (
        "'high' does not fit the kind number (example 1)",
        "score: it is missing (example 2)",
        "it has more, which the first example lacks (example 3)",
        "must be uint8",
        "(example 5)",
        "no file nowhere.png (example 6)",
    ):
        assert words in str(caught.value)
    assert convert(iter(source), out, on_error="skip").splits == {"train": 1}


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ([{"key": "a", "image": IMAGES[0]}] * 2, "'a' occurs twice in train"),
        ([{"image": IMAGES[0], "mask": IMAGES[0]}], "Try segmentation"),
        ([{"a": IMAGES[0], "b": IMAGES[0]}], "no 'image', only a, b.*fields="),
        ([{"image": IMAGES[0], "split": "../x"}], "can't name a split"),
        (iter([]), "is empty"),
    ],
)
def test_refusals(source, out, words):
    with pytest.raises((DatasetError, ValueError), match=words):
        convert(source, out)


def test_memory_stays_bounded(out):
    tracemalloc.start()
    try:
        convert(((np.full((256, 256, 3), n % 256, np.uint8), n % 3) for n in range(1000)), out)
        assert (
            tracemalloc.get_traced_memory()[1]
            < 50e6
            < sum(f.stat().st_size for f in out.glob("train*")) / 3
        )
    finally:
        tracemalloc.stop()


def test_a_picture_as_the_label_is_refused_with_the_fix(out):
    example = {"image": noise(8, 8, 3), "label": Image.new("L", (8, 8))}
    with pytest.raises(ValueError, match="label can't be a picture. Give it another name"):
        convert(iter([example]), out)


def test_an_image_of_strings_is_a_bad_example_under_a_pixel_range(out):
    source = [{"image": np.ones((4, 4))}, {"image": np.full((4, 4), "x")}]
    with pytest.raises(DatasetError, match=r"1 of 2(.|\n)*must be uint8.*\(example 1\)"):
        convert(iter(source), out, pixel_range=(0, 1))


def test_a_hugging_face_transform_gets_decoded_images(out):
    import datasets

    pixels = noise(4, 6, 3)
    data = datasets.Dataset.from_dict({"image": [Image.fromarray(pixels)]})
    convert(data.with_transform(lambda b: {"image": [i.rotate(180) for i in b["image"]]}), out)
    np.testing.assert_array_equal(gandata.Reader(out)[0]["image"], pixels[::-1, ::-1])


def test_no_field_is_dropped_flattened_or_rounded(out):
    said = ["a dog on the beach", "it runs to the sea"]
    row = {"image": IMAGES[0], "kind": "dog", "said": said, "day": 20240101, "note": "x"}
    convert([row], out, label_column="kind", fields={"note": None})
    [example] = gandata.Reader(out)
    assert example.keys() == {"image", "label", "said", "day", "key"}
    assert (example["said"], int(example["day"])) == (said, 20240101)
