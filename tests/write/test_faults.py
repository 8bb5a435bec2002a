"""Faults, on real processes and files. Whatever happens, the same command finishes the job."""

import contextlib
import errno
import itertools
import json
import os
import resource
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import psutil
import pytest

import gandata
from gandata import DatasetError
from gandata._beam import transforms
from gandata._convert.prepare import prepare
from gandata._sources.options import Options
from gandata._storage.location import Location
from gandata._write.commit import commit
from gandata._write.receipts import read_receipt
from gandata._write.shards import write_shard
from gandata.beam import Convert
from tests.support import awkward, servers
from tests.support.helpers import (
    ROOT,
    cli,
    contents,
    convert,
    encoded,
    flip_byte,
    identities,
    noise,
    photo,
    wait_for,
    write,
)


@pytest.mark.parametrize("overwriting", [False, True])
def test_sigkill_before_every_single_change_on_disk(pets, tmp_path, overwriting):
    new = convert(pets, tmp_path / "undisturbed", shards=2)
    old = convert(pets, tmp_path / "old", shards=2, size=4) if overwriting else None
    arguments = (pets, "--shards", 2, "--workers", 1, *["--overwrite"] * overwriting)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    states = []
    with servers.running(ROOT / "tests/support/crashing.py", *arguments, **pipes) as crasher:
        for number in itertools.count():
            dest = tmp_path / str(number)
            if overwriting:
                shutil.copytree(tmp_path / "old", dest)
            print(number, dest, file=crasher.stdin)
            if (code := int(crasher.stdout.readline())) == 0:
                break
            assert code == -signal.SIGKILL
            if (dest / "gandata.json").exists():
                cli("verify", dest)
                states.append(gandata.info(dest))
            else:
                with pytest.raises(DatasetError, match="unfinished|no dataset"):
                    gandata.info(dest)
                states.append(None)
            receipts = len(list(dest.glob(".gandata-work/" + "?" * 64 + ".json")))
            before = set(identities(dest, "**/*tfrecord*").values())
            convert(pets, dest, shards=2, overwrite=overwriting and states[-1] != new)
            assert contents(dest) == contents(tmp_path / "undisturbed")
            assert len(before & set(identities(dest, "train*").values())) >= receipts
    assert [state for state, _ in itertools.groupby(states)] == [old, None, new][not overwriting :]


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    """A job that lasts long enough to be disturbed, and its undisturbed result."""
    folder = tmp_path_factory.mktemp("slow")
    write(folder, {"photo.png": encoded(photo(900, 900)), "in/": b""})
    for number in range(96):
        (folder / f"in/{number}.png").symlink_to(folder / "photo.png")
    convert(folder / "in", folder / "right", size=16, shards=8)
    return folder / "in", contents(folder / "right")


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("fault", ["SIGKILL", "Ctrl-C", "dead worker", "dead runner"])
def test_a_fault_while_the_pool_works(slow, out, fault, capsys):
    source, right = slow
    command = ("-m", "gandata", "convert", source, out, "--size", 16, "--shards", 8, "--workers", 2)
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with servers.running(
        *command,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        **options,
    ) as process:
        wait_for(lambda: list(out.glob(".gandata-work/" + "?" * 64 + ".json")))
        os.killpg(process.pid, signal.SIGSTOP)
        children = psutil.Process(process.pid).children(recursive=True)
        assert "Another convert is writing" in cli("convert", source, out, status=1).stderr
        kept = len(list(out.glob(".gandata-work/" + "?" * 64 + ".json")))
        if fault == "SIGKILL":
            process.kill()
        elif fault == "Ctrl-C":
            os.killpg(process.pid, signal.SIGINT)
        else:
            children[-1 if fault == "dead worker" else 0].kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGCONT)
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == (-9 if fault == "SIGKILL" else 1) and "Traceback" not in errors
    assert ("Aborted" in errors) == (fault == "Ctrl-C")
    assert ("A worker process died" in errors) == fault.startswith("dead")
    assert ("run the same command again" in errors) == (fault != "SIGKILL")
    wait_for(lambda: all(map(is_gone, children)))
    assert not (out / "gandata.json").exists()
    before = identities(out, "train*")
    convert(source, out, size=16, shards=8)
    assert "Resuming: an earlier run wrote" in capsys.readouterr().err
    assert (
        contents(out) == right
        and len(before.items() & identities(out, "train*").items()) >= kept > 0
    )


@pytest.mark.parametrize(
    "moment", ["scratch/spool", "work/plan/", "train.tfrecord", "gandata.json"]
)
def test_ctrl_c_in_each_step(pets, tmp_path, out, monkeypatch, moment):
    def interrupting(function):
        def call(*arguments, **options):
            if moment in str(arguments) and ("wb" in arguments or ".tmp" in str(arguments)):
                raise KeyboardInterrupt
            return function(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        patch.setattr("builtins.open", interrupting(open))
        patch.setattr(os, "replace", interrupting(os.replace))
        assert cli("convert", pets, out, "--workers", 2, status=1).stderr.endswith("Aborted!\n")
    assert "gandata._base.pool" not in str(
        [child.cmdline() for child in psutil.Process().children()]
    )
    assert not (out / "gandata.json").exists()
    convert(pets, out)
    convert(pets, tmp_path / "right")
    assert contents(out) == contents(tmp_path / "right")


@contextlib.contextmanager
def files_limited_to(size):
    """The kernel refuses the write, as on a full disk, and no privilege is needed."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("step", "limit", "size"), [("plan", 100, 2), ("write", 20_000, 64), ("commit", 15_000, 2)]
)
def test_no_room_on_the_disk(tmp_path, out, step, limit, size):
    old = convert(noise(2, 2, 2, 1), out)
    # With this many classes, the manifest is the largest file.
    source, options = (noise(4, 2, 2, 3), [0, 1, 2, 1600]), {"size": size, "overwrite": True}
    with files_limited_to(limit), pytest.raises(OSError, match="File too large") as caught:
        convert(source, out, **options)
    assert caught.value.errno == errno.EFBIG and str(out) in str(caught.value)
    assert len(list(out.glob(".gandata-work/*.tfrecord"))) == (step == "commit")
    assert gandata.info(out) == old and cli("verify", out)
    convert(source, out, **options)
    convert(source, tmp_path / "right", **options)
    assert contents(out) == contents(tmp_path / "right")


def test_every_file_and_folder_is_synced_before_the_manifest_appears(pets, out, monkeypatch):
    synced, fsync = set(), os.fsync

    def record(descriptor):
        fsync(descriptor)
        if not (out / "gandata.json").exists():
            synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", record)
    convert(pets, out, shards=3)
    assert {path.stat().st_ino for path in (out, *out.rglob("*"))} <= synced


def test_a_file_system_that_cannot_sync_a_folder(pets, out, monkeypatch):
    def fsync(descriptor, sync=os.fsync):
        if os.path.isdir(descriptor):
            raise OSError(errno.EINVAL, "Invalid argument")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    assert convert(pets, out).splits == {"train": 12}


def test_no_unnamed_file_is_used_in_dest(pets, tmp_path, out, monkeypatch):
    """gcsfuse can't read such a file back."""
    seen = []

    def pread(descriptor, *span, read=os.pread):
        seen.append(os.fstat(descriptor).st_nlink)
        return read(descriptor, *span)

    monkeypatch.setattr(os, "pread", pread)
    monkeypatch.setattr("tempfile.TemporaryFile", None)
    write(tmp_path, {"pets.tgz": awkward.tarred(contents(pets))})
    assert convert(tmp_path / "pets.tgz", out).splits == {"train": 12} and set(seen) == {1}


def test_beam_does_the_writing(pets, out, monkeypatch):
    monkeypatch.setattr(transforms._WriteShards, "process", lambda *_: 1 / 0)
    with pytest.raises(DatasetError, match="ended without a dataset.*division by zero"):
        convert(pets, out, workers=2)
    assert not list(out.glob("train*"))


def test_every_bundle_run_twice(pets, tmp_path, out):
    infos = tmp_path / "infos"
    flags = ["--runner=FnApiRunner", "--direct_runner_bundle_repeat=1"]
    with beam.Pipeline(argv=flags) as pipeline:
        _ = (
            pipeline
            | Convert(pets, out, shards=3)
            | beam.Map(lambda info: infos.write_text(repr(info)))
        )
    assert infos.read_text() == repr(convert(pets, tmp_path / "right", shards=3))
    assert contents(out) == contents(tmp_path / "right")


def planned(source, dest, **given):
    return prepare(
        source, Location.of(dest), Options(**given), "local", Location.of(dest) / "mirrors"
    )


@pytest.mark.parametrize("overwriting", [False, True])
def test_writes_and_commits_that_run_at_once(pets, tmp_path, overwriting):
    right = convert(pets, tmp_path / "right", shards=2)
    for attempt in range(8):
        dest = tmp_path / str(attempt)
        if overwriting:
            convert(pets, dest, shards=3)
        made = planned(pets, dest, shards=2, overwrite=True)
        with ThreadPoolExecutor(6) as threads:
            receipts = list(threads.map(write_shard, [made.job] * 6, made.outline.tasks * 3))
            assert list(threads.map(commit, [made.job] * 3, [receipts[:2]] * 3)) == [right] * 3
        assert commit(made.job, receipts[:2]) == right
        assert contents(dest) == contents(tmp_path / "right")


def test_a_straggler_from_an_earlier_job_cannot_spoil_the_dataset(pets, out):
    earlier = planned(pets, out, size=4)

    def overtaken(encode, chunks):
        yield from map(encode, chunks)
        convert(pets, out)

    with pytest.raises(DatasetError, match="another run has taken over"):
        write_shard(earlier.job, earlier.outline.tasks[0], overtaken)
    assert read_receipt(earlier.job.receipt_file(earlier.outline.tasks[0].inputs)) is None
    assert gandata.info(out).shape == (8, 8, 3) and cli("verify", out)


def test_verify_names_each_damaged_file_and_convert_rewrites_only_those(pets, out):
    write(pets, {"cat/bad.png": b"?"})
    command = ("convert", pets, out, "--shards", 5, "--on-error", "skip", "--workers", 1)
    cli(*command)
    assert "is intact: 12 examples in 5 shards" in cli("verify", out).stdout
    right, before = contents(out), identities(out)
    shards = sorted(out.glob("train*"), key=lambda path: -path.stat().st_size)
    first_length = int((out / f"index/{shards[0].name}.idx").read_text().split()[1])
    data = shards[0].read_bytes()
    shards[0].write_bytes(data[first_length:] + data[:first_length])
    flip_byte(shards[1], 50)
    shards[2].write_bytes(shards[2].read_bytes()[:-1])
    shards[3].unlink()
    flip_byte(out / f"index/{shards[4].name}.idx", 0)
    (out / "features.json").unlink()
    expected = dict(
        zip((s.name for s in shards), ("checksum", "CRC", "should have", "missing"), strict=False)
    )
    expected |= {f"index/{shards[4].name}.idx": "wrong", "features.json": "missing"}

    assert "Run the original convert again" in cli("verify", out, status=1).stdout
    problems = {
        p["file"]: p["problem"]
        for p in json.loads(cli("verify", out, "--json", status=1).stdout)["problems"]
    }
    assert problems.keys() == expected.keys()
    assert all(words in problems[name] for name, words in expected.items())
    assert "Wrote features.json, index/train" in cli(*command).stdout
    assert contents(out) == right
    rewritten = {name for name, _ in identities(out).items() - before.items()}
    assert rewritten == {name.removeprefix("index/") for name in expected}

    (out / "skipped.jsonl").unlink()
    assert "skipped.jsonl" in cli("verify", out, status=1).stdout
    cli(*command)
    assert contents(out) == right
