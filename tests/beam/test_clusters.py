"""Other runners."""

import contextlib

import psutil
import pytest

from gandata import DatasetError
from tests.support import servers
from tests.support.helpers import (
    cli,
    contents,
    convert,
    encoded,
    identities,
    photo,
    python,
    wait_for,
    write,
)


def test_a_dask_cluster_that_loses_a_worker(tmp_path, out):
    write(tmp_path, {"photo.png": encoded(photo(700, 700)), "in/": b""})
    for number in range(64):
        (tmp_path / f"in/{number}.png").symlink_to(tmp_path / "photo.png")
    command = ("convert", tmp_path / "in", out, "--size", 16, "--shards", 16)
    with servers.dask_cluster(2) as (flags, workers), contextlib.ExitStack() as stack:
        flags = ["--", *flags]
        launcher = stack.enter_context(servers.running("-m", "gandata", *command, *flags))
        # Kill a worker that has a shard open, once some others are done.
        victim = wait_for(
            lambda: (
                len(identities(out, "train*")) >= 2
                and next(
                    (
                        w
                        for w in workers
                        if any(f.path.endswith(".tmp") for f in psutil.Process(w.pid).open_files())
                    ),
                    None,
                )
            )
        )
        assert not psutil.Process(victim.pid).children()
        victim.kill()
        assert launcher.wait(300) == 0
        convert(tmp_path / "in", tmp_path / "local", size=16, shards=16)
        assert contents(out) == contents(tmp_path / "local")

        write(tmp_path, {"in/bad.png": b"?"})
        error = cli(*command, "--overwrite", *flags, status=1).stderr
        assert "Error: 1 of 65 images could not be read:\n  bad.png" in error


def test_the_portable_runner(pets, tmp_path, out):
    port = servers.free_port()
    with servers.running(
        "-m", "apache_beam.runners.portability.local_job_service_main", "--port", port, port=port
    ):
        flags = (
            "--runner=PortableRunner",
            f"--job_endpoint=127.0.0.1:{port}",
            "--environment_type=LOOPBACK",
        )
        result = python("-m", "gandata", "convert", pets, out, "--shards", 3, "--", *flags)
    convert(pets, tmp_path / "local", shards=3)
    assert contents(out) == contents(tmp_path / "local")
    assert all(line.startswith(("Found", "Writing")) for line in result.stderr.splitlines())


def test_success_is_the_manifest_whatever_the_runner_reports(pets, tmp_path, monkeypatch):
    from apache_beam.runners.portability.fn_api_runner import fn_runner

    with monkeypatch.context() as patch:
        patch.setattr(fn_runner.RunnerResult, "wait_until_finish", lambda *_: 1 / 0)
        assert convert(pets, tmp_path / "failed").splits == {"train": 12}
    monkeypatch.setattr(
        fn_runner.FnApiRunner, "run_pipeline", lambda *_: fn_runner.RunnerResult("DONE", {})
    )
    with pytest.raises(DatasetError, match="ended without a dataset"):
        convert(pets, tmp_path / "done")


@pytest.mark.parametrize("form", [list, dict, "object"])
def test_forms_of_beam_options(pets, out, form):
    from apache_beam.options.pipeline_options import PipelineOptions

    flags = ["--direct_runner_bundle_repeat=1"]
    given = {list: flags, dict: {"direct_runner_bundle_repeat": 1}}.get(form) or PipelineOptions(
        flags
    )
    assert convert(pets, out, beam_options=given).splits == {"train": 12}


def test_nothing_stays_in_the_temporary_folder(pets, tmp_path, out, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    convert(pets, out, beam_options=["--direct_runner_bundle_repeat=0"])
    assert not list(folder.iterdir())


def test_a_plain_job_spares_beam_its_extras_and_still_reaches_the_stores(pets, gcs, s3):
    script = """
import sys, gandata
from gandata._beam.process import beam_process
with beam_process(None) as call:
    loaded = call(eval, "set(__import__('sys').modules)")
assert not {"pandas", "boto3", "google.cloud.storage"} & loaded
for dest in sys.argv[2:]:
    assert gandata.convert(sys.argv[1], dest, workers=1).splits == {"train": 12}
"""
    python("-c", script, pets, f"{gcs}/plain-job", f"{s3}/plain-job")
