"""What the function returns is stored as it is, or refused in plain words."""

import time

import numpy as np
import pytest

import gandata
from gandata import DatasetError
from gandata._derive import compute
from tests.support.helpers import needs


@pytest.fixture
def derived(numbered, out):
    """`derived(function of the labels)`: the stored values, in the order of the labels."""

    def run(function, kind=None, **options):
        options = {"kinds": kind and {"x": kind}, "batch_size": 4, "overwrite": True} | options
        source = numbered(48, shards=2)
        gandata.derive(source, out, lambda b: {"x": function(b["label"])}, keep="label", **options)
        return [e["x"] for e in sorted(gandata.Reader(out), key=lambda e: e["label"])]

    return run


@pytest.mark.parametrize("pack", [tuple, list, lambda pair: np.fromiter(pair, object, 2)])
def test_a_buffer_that_is_used_again_is_copied_at_any_depth(derived, pack, monkeypatch):
    def slowly(*arguments, real=compute.PendingShard.add):
        time.sleep(0.001)  # so that the function is ahead of the writer
        real(*arguments)

    monkeypatch.setattr(compute.PendingShard, "add", slowly)
    buffer = np.zeros((4, 2, 3), np.int16)

    def function(labels):
        buffer[: len(labels)] = labels[:, None, None]
        return tuple(pack([row[0], row[1]]) for row in buffer[: len(labels)])

    np.testing.assert_array_equal(derived(function), np.arange(48)[:, None, None] * np.ones((2, 3)))


NUMBERS = [
    1.7e9 + np.arange(48) / 4,
    2**64 - 1 - np.arange(48, dtype="u8"),
    np.arange(48, dtype="f2"),
]


@pytest.mark.parametrize("kind", [None, "array"])
@pytest.mark.parametrize("values", [*NUMBERS, np.arange(48) % 2 > 0])
def test_single_numbers_keep_their_dtype(derived, values, kind):
    np.testing.assert_array_equal(np.array(derived(values.__getitem__, kind)), values, strict=True)


def test_pythons_numbers_are_float32_only_where_that_holds_them(derived):
    for values in (*NUMBERS[:2], np.arange(48, dtype="f4") / 3):
        found = derived(lambda labels, values=values: values[labels].tolist())
        np.testing.assert_array_equal(np.array(found), values, strict=True)
    assert derived(lambda labels: [[0.5, 1e300]] * len(labels))[0].tolist() == [0.5, 1e300]


def late(usual, odd):
    return lambda labels: [odd if n == 47 else usual for n in labels]


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (late([0.5, 1.0], [0.5, 1e300]), None, "float32, which the others are, can't hold"),
        (late([1, 2], [1, 2.5]), None, "int64, which the others are, can't hold"),
        (late(0.5, 1.7e9 + 0.5), None, r"float32 can't hold .*kinds={'x': 'array'}"),
        (lambda labels: 1.7e9 + labels, "number", "float32 can't hold"),
        (late(1, float("nan")), "class", "it holds NaN"),
        (late([1], [2, np.float32("nan")]), "tags", "it holds NaN"),
        (lambda labels: np.eye(3, dtype=int)[labels % 3], "tags", "one-hot"),
        (lambda labels: np.eye(2, dtype=int)[labels % 2], "tags", "one-hot"),
        (lambda labels: np.eye(2, dtype=bool)[labels % 2].tolist(), "tags", "one-hot"),
        (late(np.ones((1, 4)), np.ones((0, 4))), None, r"empty.*kinds={'x': 'sequence'}"),
        (late([[1], [2]], [[1], [2, 3]]), None, "rows differ in length"),
        (lambda labels: [object()] * len(labels), None, "is not made of plain numbers"),
    ],
)
def test_a_value_that_would_be_stored_as_another_stops_the_run(derived, function, kind, words):
    with pytest.raises(DatasetError, match=words):
        derived(function, kind)


@pytest.mark.parametrize("kind", ["ragged", "sequence"])
@pytest.mark.parametrize("empty", [[], np.zeros((0, 4)), np.array([])])
def test_the_first_examples_may_have_no_boxes(derived, kind, empty):
    boxes = np.ones((2, 4), np.float32)
    found = derived(late(empty, boxes), kind)
    np.testing.assert_array_equal(found.pop(), boxes, strict=True)
    assert not any(value.size for value in found)


@needs("torch")
def test_sparse_tensors_and_tuples_of_tensors_with_gradients(derived):
    import scipy.sparse
    import torch

    weight, rows = torch.ones(2, requires_grad=True), np.eye(48, dtype=np.float32)
    found = derived(lambda labels: tuple((weight * int(n), weight) for n in labels))
    assert found[3].tolist() == [[3, 3], [1, 1]]
    for sparse in (scipy.sparse.csr_matrix, lambda array: torch.tensor(array).to_sparse()):
        np.testing.assert_array_equal(derived(lambda n, sparse=sparse: sparse(rows[n])), rows)


def test_bad_arguments_are_named(numbered, out):
    class Model:
        def __init__(self, path):
            pass

    class Broken:
        def __init__(self):
            raise FileNotFoundError("weights.pt")

    for function, options, words in [
        (dict, {"kinds": ["v"]}, "kinds must be a dict"),
        (dict, {"keep": 3}, "keep must be a list"),
        (dict, {"fields": [1]}, "fields must be a list"),
        (Model, {}, r"Model\(\) without arguments .*'path'"),
        (Broken, {}, r"Broken\(\) raised FileNotFoundError: weights.pt"),
    ]:
        with pytest.raises((ValueError, DatasetError), match=words):
            gandata.derive(numbered(48, shards=2), out, function, **options)


def test_lists_of_sentences_are_texts_and_lists_of_words_are_tags(numbered, out):
    def describe(batch):
        count = len(batch["key"])
        return {"said": [["a cat on a mat", "a dog in a bog"]] * count, "seen": [["cat"]] * count}

    fields = gandata.derive(numbered(3), out, describe).fields
    assert (fields["said"].kind, fields["seen"].kind) == ("texts", "tags")
