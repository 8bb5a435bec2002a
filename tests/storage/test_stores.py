"""Object stores, on emulators, with a proxy in between that shows and spoils the requests."""

import gzip
import io
import itertools
import json
import os
import pickle
import re
import shutil
import threading
import time
import uuid

import boto3
import numpy as np
import pytest
from google.cloud import storage

import gandata
from gandata import DatasetError
from gandata._storage import remote
from gandata._storage.location import Location
from tests.support import awkward, servers
from tests.support.forks import forked
from tests.support.helpers import (
    cli,
    contents,
    convert,
    download,
    examples,
    noise,
    pictures,
    python,
    upload,
)

ADDRESSES = {"gcs": "STORAGE_EMULATOR_HOST", "s3": "AWS_ENDPOINT_URL"}


@pytest.fixture(params=ADDRESSES)
def store(request, monkeypatch):
    """A proxy for one emulator, with a fresh folder as its `root`."""
    bucket, variable = request.getfixturevalue(request.param), ADDRESSES[request.param]
    with servers.proxy(os.environ[variable]) as proxy:
        monkeypatch.setenv(variable, proxy.address)
        remote.connect.cache_clear()
        proxy.root, proxy.variable = f"{bucket}/{uuid.uuid4().hex}", variable
        yield proxy
    remote.connect.cache_clear()


only_s3 = pytest.mark.parametrize("store", ["s3"], indirect=True)


def test_an_object_store_as_source_and_destination(store, pets, out):
    root = store.root
    source, dest = f"{root}/photos [2020]", f"{root}/photos [2020]/out"
    upload(source, contents(pets) | {"cat/bad.png": b"?", "cat/.DS_Store": b"?"})
    upload(
        root,
        {"pets.zip": awkward.zipped(contents(pets)), "pets.tgz": awkward.tarred(contents(pets))},
    )
    right = convert(pets, out, shards=2)

    with pytest.raises(DatasetError, match="cat/bad.png"):
        convert(source, dest, shards=2)
    with pytest.raises(DatasetError, match="unfinished"):
        gandata.info(dest)
    Location(f"{source}/cat/bad.png").delete()
    assert convert(source, dest, shards=2, workers=2) == gandata.info(dest) == right
    assert download(dest).keys() == contents(out).keys()
    reader = pickle.loads(pickle.dumps(gandata.Reader(dest)))
    np.testing.assert_equal({example["key"]: example for example in reader}, examples(out))
    assert "up to date" in cli("convert", source, dest, "--shards", 2).stdout

    name = "train.tfrecord-00001-of-00002"
    Location(f"{dest}/{name}").delete()
    assert json.loads(cli("verify", dest, "--json", status=1).stdout)["problems"] == [
        {"file": name, "problem": "missing"}
    ]
    for archive in ("pets.zip", "pets.tgz"):
        assert convert(f"{root}/{archive}", dest, shards=2, overwrite=True) == right
    cli("verify", dest)
    with pytest.raises(DatasetError, match="nothing does not exist"):
        convert(f"{root}/nothing", out)


def test_any_other_beam_file_system(pets, tmp_path, out):
    from apache_beam.io.filesystem import FileMetadata
    from apache_beam.io.localfilesystem import LocalFileSystem

    def local(path):
        return (
            [local(p) for p in path]
            if isinstance(path, list)
            else path.replace("other://", f"{tmp_path}/")
        )

    class Other(LocalFileSystem):
        scheme = classmethod(lambda _: "other")

        def _list(self, prefix):
            for path in filter(lambda p: p.is_file(), tmp_path.rglob("*")):
                yield FileMetadata(f"other://{path.relative_to(tmp_path)}", path.stat().st_size, 1)

        def rename(self, sources, targets):
            Location(local(sources[0])).move(Location(local(targets[0])))

    for name in ("create", "open", "exists", "delete"):
        method = getattr(LocalFileSystem(None), name)
        setattr(
            Other,
            name,
            staticmethod(lambda path, method=method, **options: method(local(path), **options)),
        )
    Other.metadata = lambda _, path: FileMetadata(path, os.path.getsize(local(path)), 1)
    assert convert("other://pets", "other://there") == convert(pets, out)
    np.testing.assert_equal(examples("other://there"), examples(out))
    with pytest.raises(DatasetError, match="no file system for ftp://"):
        gandata.info("ftp://host/data")


def test_reads_overlap(store, out):
    upload(store.root, pictures("", 4))
    together = threading.Barrier(4, timeout=60)
    store.answer = lambda request: ".png" in request.path and together.wait() and None
    assert convert(store.root, out).splits == {"train": 4} and not together.broken


@only_s3
def test_an_empty_page_does_not_end_a_listing(store, out):
    upload(store.root, pictures("", 30))
    empty = (
        "<ListBucketResult><IsTruncated>true</IsTruncated>"
        "<NextContinuationToken>{}</NextContinuationToken></ListBucketResult>"
    )
    pages = []

    def answer(request):
        if "list-type" in request.path:
            request.path += "&max-keys=20"
            pages.append(token := re.search("continuation-token=([^&]*)", request.path))
            if len(pages) == 2:
                return 200, empty.format(token[1].replace("%2F", "/")).encode()
        return None

    store.answer = answer
    assert convert(store.root, out).splits == {"train": 30} and len(pages) == 3


def test_empty_shards(store, out):
    source = noise(2, 4, 4, 1)
    assert convert(source, store.root, shards=5) == convert(source, out, shards=5)
    assert download(store.root) == contents(out)


def test_brief_faults_are_ridden_out(store, pets, out):
    upload(f"{store.root}/in", contents(pets))
    faults = {2: 500, 3: 503, 9: 503, 10: 429, 25: 500, 40: 503}
    store.requests.clear()
    store.answer = lambda _: (status := faults.pop(len(store.requests), 0)) and (status, b"")
    assert convert(f"{store.root}/in", f"{store.root}/out") == convert(pets, out)


def test_a_store_that_is_down_is_named(store, out, monkeypatch):
    monkeypatch.setenv(store.variable, f"http://127.0.0.1:{servers.free_port()}")
    clock = [time.monotonic()]
    fake = {"monotonic": lambda: clock[-1], "sleep": lambda s: clock.append(clock[-1] + s)}
    monkeypatch.setattr(remote, "time", type("time", (), fake))
    monkeypatch.setattr(remote.threads, "pause", fake["sleep"])
    monkeypatch.setattr(remote, "_answered", set())
    error = cli("convert", store.root, out, status=1).stderr
    assert f"Still trying {store.root}" in error and f"Error: {store.root}" in error
    assert "127.0.0.1" in error and clock[-1] - clock[0] < 30


def test_missing_credentials_are_named(store, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    store.answer = lambda _: (401, b"{}")
    with pytest.raises(PermissionError, match="No (AWS|Google) credentials"):
        gandata.info(store.root)


@pytest.mark.parametrize("prefix", ["aws", "s3"])
def test_storage_options_count_for_their_own_call_alone(s3, pets, monkeypatch, prefix):
    dest, address = f"{s3}/{uuid.uuid4().hex}", os.environ["AWS_ENDPOINT_URL"]
    with servers.proxy(address) as proxy:
        flags = [f"--{prefix}_endpoint_url={proxy.address}", f"--{prefix}_access_key_id=MINE"]
        flags.append(f"--{prefix}_secret_access_key=secret")
        made = convert(pets, dest, beam_options=flags)
        assert proxy.requests
        assert all("MINE" in r.headers.get("Authorization", r.path) for r in proxy.requests)
        proxy.requests.clear()
        assert gandata.info(dest) == made and not proxy.requests


def test_modification_times_are_microseconds_since_1970_in_any_time_zone(store):
    upload(store.root, {"a": b"1"})
    show = "import sys; from gandata._storage.location import Location as L; "
    show += "print(dict(L(sys.argv[1]).listing())['a'].modified)"
    found = {python("-c", show, store.root, env={"TZ": z}).stdout for z in ("UTC", "XXX-9YYY")}
    [modified] = map(int, found)
    assert abs(modified / 1e6 - time.time()) < 600


def test_planning_uploads_each_shards_examples_at_once_and_ranges_are_closed(store):
    convert(noise(40, 4, 4, 1), store.root, shards=4)
    uploads = [r for r in store.requests if r.method in ("PUT", "POST")]
    plans = [r for r in uploads if re.search(rb"plan(/|%2F)", r.path.encode() + r.body[:500])]
    assert len(plans) == 2 * 4 + 1  # each shard's examples and their index, and the outline
    gandata.Reader(store.root)[7]
    ranges = [r.headers["Range"] for r in store.requests if "Range" in r.headers]
    assert ranges and all(re.fullmatch(r"bytes=\d+-\d+", span) for span in ranges)


def test_objects_with_gzip_content_encoding(store, pets, out, tmp_path):
    np.save(array := io.BytesIO(), noise(5, 4, 4, 3))
    files = {f"in/{name}": data for name, data in contents(pets).items()}
    files |= {"pets.zip": awkward.zipped(contents(pets)), "arrays/x.npy": array.getvalue()}
    files = {name: gzip.compress(data) for name, data in files.items()}
    files["pets.tar.gz"] = awkward.tarred(contents(pets))
    for name, data in files.items():
        key = f"{store.root.split('/', 3)[3]}/{name}"
        if store.root.startswith("s3"):
            client = boto3.session.Session().client("s3")
            client.put_object(Bucket="bucket", Key=key, Body=data, ContentEncoding="gzip")
        else:
            blob = storage.Client.create_anonymous_client().bucket("bucket").blob(key)
            blob.content_encoding = "gzip"
            blob.upload_from_string(data)
    store.downloads_have = {"Content-Encoding": "gzip"}  # the GCS emulator forgets to say so
    right = convert(pets, out)
    for name in ("in", "pets.zip", "pets.tar.gz"):
        assert convert(f"{store.root}/{name}", tmp_path / name) == right
    assert convert(f"{store.root}/arrays", tmp_path / "arrays").splits == {"train": 5}


def test_the_global_loader_overlaps_its_requests_and_fetches_little_more_than_it_serves(
    store, out, monkeypatch
):
    monkeypatch.setattr("gandata._storage.hedging._SLOW", 10**6)
    source = noise(96, 64, 64, 3), np.arange(96) % 3
    convert(source, store.root, shards=2), convert(source, out, shards=2)
    together = threading.Barrier(4, timeout=60)
    ranged = itertools.count()
    store.answer = lambda r: "Range" in r.headers and next(ranged) < 4 and together.wait() and None
    store.sent, options = 0, {"batch_size": 8, "classes": ["0", "2"]}
    found = list(gandata.load_eval(store.root, "train", **options).as_numpy_iterator())
    assert store.sent <= 1.1 * sum(batch["image"].size for batch in found) and not together.broken
    shuffled = (
        gandata.load(path, epochs=1, **options).as_numpy_iterator() for path in (store.root, out)
    )
    store.sent = 0
    np.testing.assert_equal(*map(list, shuffled))
    assert store.sent <= 1.1 * 64 * 64 * 64 * 3


WINDOWED = """
import sys, gandata
if sys.argv[1] == "load":
    batches = gandata.load("gs://bucket", batch_size=50, epochs=1, shuffle="windows")
else:
    batches = gandata.load_eval("gs://bucket", "train", batch_size=50)
print(sorted(int(n) for batch in batches for n in batch["label"]) == list(range(2600)))
"""


@pytest.fixture(scope="module")
def two_windows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    convert((np.broadcast_to(noise(256, 256, 3), (2600, 256, 256, 3)), range(2600)), folder)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize(("loader", "most"), [("load", 1.4), ("load_eval", 1.1)])
def test_what_tensorflows_own_client_downloads(two_windows, tmp_path, loader, most):
    (script := tmp_path / "load.py").write_text(WINDOWED)
    with servers.tensorflows_gcs(two_windows, delay=0.2) as gcs:
        assert forked(script, loader, environments=[gcs.environment]) == ["True\n"]
    print(loader, ratio := gcs.sent / sum(f.stat().st_size for f in two_windows.glob("train*")))
    assert 1 <= ratio <= most and gcs.most_active > 1


def test_a_reader_needs_no_beam_and_survives_a_fork(store):
    convert((noise(6, 4, 4, 1), range(6)), store.root)
    script = """
import multiprocessing, sys, gandata
reader = gandata.Reader(sys.argv[1])
def labels(_):
    return [example["label"] for example in reader]
first = labels(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(labels, range(4)) == [first] * 4
print(sorted(labels(0)), "apache_beam" in sys.modules)
"""
    assert python("-c", script, store.root).stdout == "[0, 1, 2, 3, 4, 5] False\n"
