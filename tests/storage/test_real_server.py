"""Against SeaweedFS, which unlike the emulators checks signatures and permissions."""

import shutil
import time

import numpy as np
import pytest

import gandata
from benchmarks.seaweed import READER, seaweed
from gandata._storage import remote
from gandata._storage.location import Location
from tests.support import servers
from tests.support.batches import assert_same_batches, take
from tests.support.helpers import cli, contents, convert, download, encoded, photo, wait_for, write

WEED = shutil.which("weed")


@pytest.mark.skipif(not WEED, reason="SeaweedFS is not installed")
def test_convert_kill_verify_derive_and_load(tmp_path, out, monkeypatch):
    files = {f"{n % 2}/{n}.jpg": encoded(photo(40 + 8 * (n % 3), 40, n), "JPEG") for n in range(48)}
    source, dest = write(tmp_path / "in", files), "s3://bucket/photos [1]"
    with seaweed(WEED, tmp_path / "server") as address, servers.proxy(address) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.address)
        remote.connect.cache_clear()
        proxy.answer = lambda r: r.method == "PUT" and "00005-of" in r.path and (503, b"")
        with servers.running(
            "-m", "gandata", "convert", source, dest, "--shards", 8, "--workers", 1
        ):
            wait_for(
                lambda: time.sleep(0.1) or Location(f"{dest}/train.tfrecord-00004-of-00008").stamp()
            )
        proxy.answer = lambda _: None
        assert "Resuming" in cli("convert", source, dest, "--shards", 8, "--workers", 1).stderr
        cli("verify", dest)
        convert(source, out, shards=8)
        assert download(dest) == contents(out)

        options = {"size": gandata.AspectBuckets(32, step=8), "batch_size": 4}
        for photos in (dest, out):
            gandata.derive(
                photos, f"{photos}-small", lambda b: {"x": b["image"][:, ::8, ::8]}, **options
            )
        assert download(f"{dest}-small") == contents(f"{out}-small")

        Location(f"{dest}/index/train-00003-of-00008.rows").delete()
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", READER)
        monkeypatch.setenv("GANDATA_REQUESTER_PAYS", "1")
        remote.connect.cache_clear()
        proxy.requests.clear()
        right = take(gandata.Loader(out, **options), 14)
        for cache in (None, tmp_path / "cache"):
            np.testing.assert_equal(take(gandata.Loader(dest, cache=cache, **options), 14), right)
            assert_same_batches(right, gandata.load(dest, cache=cache, **options))
        ranged = [r.headers["Authorization"] for r in proxy.requests if "Range" in r.headers]
        assert ranged and not any("range" in signature for signature in ranged)
        with pytest.raises(PermissionError):
            list(Location(dest).listing())
    remote.connect.cache_clear()
