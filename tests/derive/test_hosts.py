"""derive on hosts that come together, in turn or not at all."""

import builtins
import errno
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gandata
from gandata import DatasetError
from gandata._derive import cluster, team
from gandata._storage import local
from tests.support.helpers import contents, wait_for


@pytest.fixture
def run(numbered, out, monkeypatch):
    monkeypatch.setattr(team, "_POLL", 0.02)

    def one(host, function, count=2, **options):
        hosts = {"host_index": host, "host_count": count}
        return gandata.derive(numbered(18, shards=4), out, function, **hosts, **options)

    return one


@pytest.fixture
def right(numbered, tmp_path):
    gandata.derive(numbered(18, shards=4), tmp_path / "right", twice)
    return contents(tmp_path / "right")


def twice(batch):
    return {"x": 2 * batch["label"]}


def sampling(batch):
    return {"x": np.random.default_rng().random(len(batch["label"]))}


def together(*calls):
    with ThreadPoolExecutor(len(calls)) as threads:
        futures = [threads.submit(call) for call in calls]
    return [future.exception() or future.result() for future in futures]


@pytest.mark.parametrize("overwrite", [False, True])
def test_the_main_process_may_go_first(run, out, overwrite):
    for _ in range(1 + overwrite):
        first = run(0, sampling, 3, overwrite=overwrite)
        later = [lambda host=host: run(host, sampling, 3, overwrite=overwrite) for host in (1, 2)]
        assert together(*later) == [first] * 2 and not (out / ".gandata-work").exists()


def test_a_late_host_with_another_function_is_not_told_that_its_work_is_done(run, monkeypatch):
    monkeypatch.setattr(team, "_ALONE", 0.1)
    run(0, twice)
    with pytest.raises(DatasetError, match="another function"):
        run(1, lambda batch: {"x": 3 * batch["label"]})


def test_hosts_do_without_host_0_which_may_still_join(run, out, right, monkeypatch):
    monkeypatch.setattr(team, "_ALONE", 0.1)
    begun, joined = threading.Event(), threading.Event()

    def slow(batch):
        begun.set()
        wait_for(lambda: (out / ".gandata-work/hosts/0").exists())
        return twice(batch)

    def late():
        begun.wait(60)
        return run(0, lambda batch: joined.set() or twice(batch), 3)

    found = together(lambda: run(1, slow, 3), lambda: run(2, slow, 3), late)
    assert found == [gandata.info(out)] * 3 and joined.is_set() and contents(out) == right


def model(seed):
    weights = np.random.default_rng(seed).random(3)
    return lambda batch: {"x": batch["label"][:, None] * weights}


@pytest.mark.parametrize("version", [None, "1"])
def test_hosts_whose_functions_differ_are_not_mixed(run, out, version):
    found = together(*(lambda n=n: run(n, model(n), version=version) for n in (0, 1)))
    assert all("function on host 1 is not the one" in str(error) for error in found)
    together(*(lambda n=n: run(n, model(0), version=version) for n in (0, 1)))
    assert len({round(x[0] / x[1], 6) for x in gandata.Reader(out).column("x") if x[1]}) == 1


def test_hosts_may_sample(run, out):
    assert together(lambda: run(0, sampling), lambda: run(1, sampling)) == [gandata.info(out)] * 2


def test_workers_whose_functions_differ_are_not_mixed(numbered, out, monkeypatch):
    workers = itertools.cycle(map(model, (0, 1)))

    def computer(derivation, _):
        return cluster.Computer(derivation, next(workers), 1)

    monkeypatch.setattr(cluster, "_computer", computer)
    with pytest.raises(DatasetError, match="function on one worker is not the one"):
        gandata.derive(numbered(18, shards=4), out, twice, beam_options=["--runner=FnApiRunner"])


def test_a_stale_handle_of_nfs_is_read_again(run, out, right, monkeypatch):
    turns = threading.local()

    def flaky(path, mode, **options):
        turns.count = getattr(turns, "count", 0) + 1
        if "/hosts/" in path and mode == "rb" and turns.count % 2:
            raise OSError(errno.ESTALE, "Stale file handle")
        return builtins.open(path, mode, **options)

    monkeypatch.setattr(local, "open", flaky, raising=False)
    assert together(lambda: run(0, twice), lambda: run(1, twice)) == [gandata.info(out)] * 2
    assert contents(out) == right
