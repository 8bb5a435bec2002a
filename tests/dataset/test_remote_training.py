"""Training from an object store: the cache, signed requests, and outages."""

import contextlib
import datetime
import http.server
import itertools
import os
import shutil
import signal
import ssl
import threading
import time
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import trustme

import gandata
from gandata import DatasetError
from gandata._base.parallel import overlapped
from gandata._dataset.cache import Cache
from gandata._format.manifest import find_manifest
from gandata._storage import remote, s3
from gandata._storage.location import Location
from gandata._write import commit, pool
from tests.storage.test_stores import only_s3, store  # noqa: F401
from tests.support import servers
from tests.support.batches import assert_same_batches, labels, take
from tests.support.helpers import contents, convert, download, noise, upload

SMALL = noise(600, 32, 32, 3), range(600)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    convert(SMALL, path := tmp_path_factory.mktemp("small") / "data", shards=2)
    return path


@pytest.fixture
def far(store, local, monkeypatch):  # noqa: F811
    """The proxy, with the dataset at its root. Nothing is held in memory or requested twice."""
    upload(store.root, contents(local))
    monkeypatch.setattr("gandata._loader.examples.MEMORY_BYTES", 0)
    monkeypatch.setattr("gandata._storage.hedging._SLOW", 10**6)
    store.requests.clear()
    store.fetches = lambda: [r for r in store.requests if "Range" in r.headers]
    return store


def assert_right(batches):
    for batch in batches:
        np.testing.assert_array_equal(batch["image"], SMALL[0][batch["label"]])


def used(cache):
    return sum(512 * file.stat().st_blocks for file in cache.glob("*.gandata"))


def test_records_are_fetched_once_and_in_runs(far, local, tmp_path):
    options = {"batch_size": 20, "cache": tmp_path / "cache"}
    batches = take(gandata.Loader(far.root, **options), 60)
    assert labels(batches) == labels(take(gandata.Loader(local, batch_size=20), 60))
    assert_right(batches)
    spans = [list(map(int, r.headers["Range"][6:].split("-"))) for r in far.fetches()]
    size = sum(file.stat().st_size for file in local.glob("train*"))
    assert sum(last + 1 - first for first, last in spans) == size and len(spans) <= 600 / 20
    far.requests.clear()
    assert_same_batches(batches[:3], gandata.load(far.root, **options))
    assert len(list(gandata.Reader(far.root, cache=options["cache"]))) == 600
    assert_right(gandata.EvalLoader(far.root, "train", **options))
    assert not far.fetches()


@only_s3
def test_no_damage_to_the_cache_gives_a_wrong_byte_or_stops_the_run(
    far, tmp_path, monkeypatch, capsys
):
    (cache := tmp_path / "cache").mkdir()
    loader = gandata.Loader(far.root, batch_size=50, cache=cache)
    assert_right(loader)
    a, b = cache.iterdir()
    whole = a.read_bytes()
    for damaged in (
        whole[:5000],
        bytes(len(whole)),
        whole.replace(b"\x07", b"\x08"),
        b.read_bytes(),
    ):
        a.write_bytes(damaged)
        assert_right(loader)
        assert a.read_bytes()[: len(whole)] == whole
    for batch in loader:
        shutil.rmtree(cache, ignore_errors=True)
        assert_right([batch])
    shutil.rmtree(cache, ignore_errors=True)

    def torn(file, data, offset, real=os.pwrite):
        real(file, data[:4000], offset)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "pwrite", torn)
    with pytest.warns(gandata.DataWarning, match=r"takes no more \(No space left") as said:
        assert_right(take(gandata.Loader(far.root, batch_size=10, cache=cache), 3))
    assert len(said) == 1


def test_a_whole_record_in_the_wrong_place_counts_as_damage(local, tmp_path):
    first, second = find_manifest(Location.of(local)).splits["train"]
    cache, spans = Cache.of(tmp_path, None), [(0, 19), (19, 38)]
    cache.write(first, 0, 0, [b"one", b"two"])
    [own] = tmp_path.iterdir()
    cache.write(second, 0, 0, [b"six", b"ten"])
    [other] = set(tmp_path.iterdir()) - {own}
    assert cache.read(first, [0, 1], spans) == [b"one", b"two"]
    for moved in (own.read_bytes()[19:] * 2, other.read_bytes()):
        own.write_bytes(moved)
        assert cache.read(first, [0, 1], spans)[0] is None


@only_s3
def test_the_cache_keeps_to_its_limit_its_files_and_free_space(far, tmp_path, monkeypatch):
    (cache := tmp_path / "cache").mkdir()
    (cache / "mine").write_bytes(bytes(10**6))
    options = {"batch_size": 20, "host_count": 2, "cache": cache, "cache_limit": 700_000}
    with ThreadPoolExecutor(2) as ranks:
        list(
            ranks.map(
                lambda h: assert_right(take(gandata.Loader(far.root, host_index=h, **options), 3)),
                (0, 1),
            )
        )
    assert 500_000 < used(cache) <= 700_000 and (cache / "mine").read_bytes() == bytes(10**6)
    usage = shutil.disk_usage(cache)._replace(total=10**9, free=5 * 10**7)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert_right(take(gandata.Loader(far.root, batch_size=4, cache=tmp_path / "full"), 2))
    assert not used(tmp_path / "full")


@only_s3
def test_an_overwritten_dataset_neither_enters_the_cache_nor_is_served_from_it(
    far, local, tmp_path, monkeypatch
):
    monkeypatch.setattr("gandata._dataset.records._CHECK_SECONDS", 0)
    old = gandata.Reader(far.root, cache=tmp_path)
    first = old[0]
    convert(
        (255 - SMALL[0], SMALL[1]), far.root, shards=2, overwrite=True
    )  # records of the same sizes
    for index in (100, 0):
        with pytest.raises(DatasetError, match="was overwritten"):
            old[index]
    np.testing.assert_array_equal(
        gandata.Reader(far.root, cache=tmp_path)[0]["image"], 255 - first["image"]
    )
    upload(far.root, contents(local))
    assert_right([gandata.Reader(far.root, cache=tmp_path)[100]])


@only_s3
def test_requests_overlap_across_batches_and_a_slow_one_is_repeated(far, monkeypatch):
    monkeypatch.setattr("gandata._storage.hedging._SLOW", 4)
    count, together, released = (
        itertools.count(),
        threading.Barrier(12, timeout=60),
        threading.Event(),
    )

    def answer(request):
        if "Range" in request.headers:
            number = next(count)
            together.wait() if 40 <= number < 52 else number == 60 and released.wait(120)

    far.answer = answer
    assert_right(take(gandata.Loader(far.root, batch_size=2), 60))
    assert not together.broken and next(count) > 100
    released.set()


@only_s3
def test_one_signature_serves_many_ranges_and_is_renewed_and_never_shown(far, monkeypatch):
    from botocore.credentials import RefreshableCredentials

    def fresh():
        soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=300)
        return {
            "access_key": valid[0],
            "secret_key": "s",
            "token": "t",
            "expiry_time": soon.isoformat(),
        }

    valid, reader = ["FIRST"], gandata.Reader(far.root)
    signer = Location(far.root).store._client._s3._request_signer
    signer._credentials = RefreshableCredentials.create_from_metadata(fresh(), fresh, "test")
    expired = 400, b"<Error><Code>ExpiredToken</Code></Error>"
    far.answer = lambda r: (
        None if valid[0] in r.path + r.headers.get("Authorization", "") else expired
    )
    for valid[0] in ("FIRST", "SECOND"):
        assert_right([reader[0], reader[1], reader[2]])
        [signature] = {request.headers["Authorization"] for request in far.fetches()[-2:]}
        assert valid[0] in signature and "range" not in signature
    monkeypatch.setenv("GANDATA_PATIENCE", "0.3")
    far.answer = lambda r: "Range" in r.headers and "drop"
    with pytest.raises(OSError, match="Gave up.*train.tfrecord-00000") as raised:
        reader[3]
    shown = "".join(traceback.format_exception(raised.value))
    assert signature[-64:] not in shown and len(str(raised.value)) < 500 and len(shown) < 5000


@only_s3
def test_ranges_are_signed_for_the_region_of_their_bucket(far):
    reader = gandata.Reader(far.root)
    moved = (
        400,
        b"<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-3</Region></Error>",
    )
    far.answer = lambda r: None if "/eu-west-3/" in r.headers["Authorization"] else moved
    assert_right([reader[0], reader[1], reader[2]])
    signature = far.fetches()[-1].headers["Authorization"]
    assert "/eu-west-3/" in signature and "range" not in signature


def test_an_outage_is_waited_out_by_loading_and_converting(far, local, monkeypatch, capsys):
    monkeypatch.setattr(remote, "_FIRST_PATIENCE", 0)
    loader, found = gandata.Loader(far.root, batch_size=2), []
    faults = itertools.cycle(["drop", (503, b""), (500, b"")])
    for step, batch in zip(range(30), loader, strict=False):
        found.append(batch)
        if step == 2:
            end = time.monotonic() + 1
            far.answer = lambda _, end=end: time.monotonic() < end and next(faults)
    assert labels(found) == labels(take(gandata.Loader(local, batch_size=2), 30))
    count = itertools.count()
    far.answer = lambda _: next(count) in (9, 10, 30) and next(faults)
    assert convert(noise(4, 4, 4, 1), f"{far.root}/other").splits == {"train": 4}
    monkeypatch.setenv("GANDATA_PATIENCE", "0.5")
    monkeypatch.setattr(Location(far.root).store, "_warned", 0)
    far.answer = lambda _: (503, b"")
    with pytest.raises(OSError, match="Gave up after"):
        list(loader)
    assert "Still trying" in capsys.readouterr().err


WAITING = """
import sys, gandata
if sys.argv[2] == "load":
    list(gandata.Loader(sys.argv[1], batch_size=2))
if sys.argv[2] == "tf.data":
    list(gandata.load(sys.argv[1], batch_size=2))
gandata.convert(sys.argv[1], sys.argv[2], workers=2)
"""


@only_s3
@pytest.mark.parametrize("task", ["load", "tf.data", "convert"])
def test_ctrl_c_ends_the_waiting(far, task, out):
    refused = threading.Semaphore(0)
    far.answer = lambda r: (
        ".tfrecord" in r.path and "Range" in r.headers and (refused.release() or (503, b""))
    )
    with servers.running("-c", WAITING, far.root, out if task == "convert" else task) as process:
        assert refused.acquire(timeout=120) and refused.acquire(timeout=120)
        process.send_signal(signal.SIGINT)
        # TensorFlow wraps the KeyboardInterrupt in a RuntimeError.
        assert process.wait(30) == (1 if task == "tf.data" else -signal.SIGINT)


def test_a_signal_that_hits_another_thread_ends_the_waiting():
    noticed, gave_up = threading.Event(), threading.Event()

    def wait(_):
        time.sleep(0.3)  # so that the caller is waiting
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        if not noticed.wait(20):
            gave_up.set()

    before = signal.signal(signal.SIGUSR1, lambda *_: noticed.set())
    try:
        list(overlapped(wait, [0]))
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert not gave_up.is_set()


@only_s3
def test_a_request_timeout_is_repeated_and_a_reader_need_not_list(far, local):
    for name in contents(local):
        if name.endswith(".labels"):
            Location(f"{far.root}/{name}").delete()
    late = iter([(400, b"<Error><Code>RequestTimeout</Code></Error>")] * 3)
    far.answer = lambda r: (
        next(late, None) if "Range" in r.headers else ".labels" in r.path and (403, b"")
    )
    [batch] = take(gandata.Loader(far.root, batch_size=2, classes=["7"]), 1)
    assert batch["label"].tolist() == [7, 7]


def test_requester_pays(store, monkeypatch):  # noqa: F811
    monkeypatch.setenv("GANDATA_REQUESTER_PAYS", "my-project")
    convert(noise(2, 4, 4, 1), store.root)
    gandata.Reader(store.root)[0]
    for request in (r for r in store.requests if not r.path.startswith("/storage/v1/b/bucket?")):
        is_paid = "userProject=my-project" in request.path or "upload_id" in request.path
        assert is_paid or request.headers["x-amz-request-payer"] == "requester", request.path


@pytest.mark.parametrize("is_trusted", [True, False])
def test_a_dropped_tls_connection_is_repeated_and_a_bad_certificate_is_not(
    monkeypatch, tmp_path, is_trusted
):
    authority, context, tries = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        itertools.count(),
    )
    authority.issue_cert("127.0.0.1").configure_cert(context)
    (authority if is_trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")

    class Store(http.server.BaseHTTPRequestHandler):
        def handle(self):
            if next(tries) < 2 and is_trusted:
                return self.connection.recv(4096)  # in the middle of the handshake
            with (
                contextlib.suppress(OSError),
                context.wrap_socket(self.connection, True) as secured,
            ):
                secured.recv(65536)
                secured.sendall(b"HTTP/1.1 206 OK\r\nContent-Length: 2\r\n\r\nab")

    with servers.serving(Store) as port:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://127.0.0.1:{port}")
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        far = remote.RemoteStore(s3.Client("s3", {}), ("tls", ()), True)
        if is_trusted:
            assert far.read_range("s3://bucket/a", 0, 2) == b"ab"
        else:
            with pytest.raises(OSError, match="certificate"):
                far.read_range("s3://bucket/a", 0, 2)
            assert next(tries) == 1


def test_an_upload_to_gcs_has_time_for_its_size(gcs, monkeypatch):
    with servers.proxy(os.environ["STORAGE_EMULATOR_HOST"]) as proxy:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", proxy.address)
        monkeypatch.setenv("GANDATA_PATIENCE", "0")
        monkeypatch.setattr("gandata._storage.gcs.TIMEOUT", 0.2)
        monkeypatch.setattr("gandata._storage.gcs._CHUNK", 4 << 20)
        remote.connect.cache_clear()
        proxy.answer = lambda r: len(r.body) > 10**6 and time.sleep(0.4)
        upload(folder := f"{gcs}/{uuid.uuid4().hex}", files := {"a": noise(9 << 20).tobytes()})
        assert download(folder) == files and max(len(r.body) for r in proxy.requests) == 4 << 20
    remote.connect.cache_clear()


@only_s3
@pytest.mark.parametrize("moment", ["write_shard", "_publish"])
def test_the_loser_of_two_conversions_says_so(store, monkeypatch, moment):  # noqa: F811
    module = pool if moment == "write_shard" else commit
    real, winners = getattr(module, moment), []

    def late(*arguments):
        if not winners:
            winners.append(None)
            winners.append(convert(noise(6, 4, 4, 1), store.root))
        return real(*arguments)

    monkeypatch.setattr(module, moment, late)
    with pytest.raises(DatasetError, match="another run has taken over"):
        convert(noise(5, 4, 4, 1), store.root)
    assert gandata.info(store.root) == winners[1]


def test_derive_from_and_to_a_store(far, local, out):
    def mean(batch):
        return {"mean": batch["image"].mean((1, 2, 3))}

    for _ in range(2):
        gandata.derive(far.root, f"{far.root}-means", mean, keep="label")
    gandata.derive(local, out, mean, keep="label")
    assert download(f"{far.root}-means") == contents(out)
