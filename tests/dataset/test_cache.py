"""A cache holds only the records that its dataset's manifest names."""

# ruff: noqa: F811

import json
import shutil

import numpy as np
import pytest

import gandata
from gandata import DatasetError
from tests.dataset.test_remote_training import used
from tests.storage.test_stores import only_s3, store  # noqa: F401
from tests.support.helpers import contents, convert, examples, noise, upload

pytestmark = only_s3


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """The files of two datasets whose records have the same sizes."""
    folder = tmp_path_factory.mktemp("twins")
    for seed in (0, 1):
        convert(noise(30, 48, 48, 3, seed=seed), folder / str(seed), shards=2)
    return contents(folder / "0"), contents(folder / "1"), examples(folder / "0")


def as_version(version, files):
    if version == 4:
        return files
    manifest = json.loads(files["gandata.json"])
    manifest |= {"format_version": 1, "recipe": manifest.pop("options")}
    older = {name: data for name, data in files.items() if not name.endswith(".rows")}
    return older | {"gandata.json": json.dumps(manifest).encode()}


def read(reader):
    return {example["key"]: example for example in reader}


@pytest.mark.parametrize("has_started", [False, True])
@pytest.mark.parametrize(
    ("version", "copied"), [(4, "train"), (4, ("index", "train")), (1, "train")]
)
def test_records_that_are_copied_over_a_dataset_are_neither_used_nor_kept(
    store,
    twins,
    tmp_path,
    version,
    copied,
    has_started,
):
    ours, theirs, right = twins
    upload(store.root, as_version(version, ours))
    running = gandata.Reader(store.root, cache=tmp_path)
    if has_started:
        running[0]
    upload(store.root, {name: data for name, data in theirs.items() if name.startswith(copied)})
    with pytest.raises(DatasetError, match="another dataset|checksum differs"):
        running[29]
    upload(store.root, as_version(version, ours))
    np.testing.assert_equal(read(gandata.Reader(store.root, cache=tmp_path)), right)
    store.requests.clear()
    np.testing.assert_equal(read(gandata.Reader(store.root, cache=tmp_path)), right)
    assert not any("Range" in request.headers for request in store.requests)


def test_they_are_refused_without_a_cache_too(store, twins):
    ours, theirs, _ = twins
    upload(store.root, ours | {name: data for name, data in theirs.items() if name[:5] == "train"})
    with pytest.raises(DatasetError, match="belongs to another dataset"):
        gandata.Reader(store.root)[0]


def test_an_older_shard_is_not_downloaded_whole_for_a_cache_without_room(store, twins, tmp_path):
    upload(store.root, as_version(1, twins[0]))
    store.sent = 0
    with pytest.warns(gandata.DataWarning, match="at cache_limit"):
        gandata.Reader(store.root, cache=tmp_path, cache_limit=50_000)[0]
    assert store.sent < 20_000


def test_a_record_that_is_damaged_on_its_way_is_fetched_again(store, twins):
    upload(store.root, twins[0])
    faults = iter([(206, bytes(7000))])
    store.answer = lambda request: "Range" in request.headers and next(faults, None)
    example = gandata.Reader(store.root)[0]
    np.testing.assert_equal(example, twins[2][example["key"]])


@pytest.mark.parametrize(("free", "is_filled"), [(0.17, False), (0.25, True)])
def test_a_pod_keeps_clear_of_eviction(store, twins, tmp_path, monkeypatch, free, is_filled):
    upload(store.root, twins[0])
    usage = shutil.disk_usage(tmp_path)._replace(total=10**11, free=int(free * 10**11))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    gandata.Reader(store.root, cache=tmp_path)[0]
    assert bool(used(tmp_path)) == is_filled
