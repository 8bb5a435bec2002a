"""Dataflow without the service: a dry run, a stand-in endpoint, and a replay of the staged job."""

import http.server
import importlib
import io
import json
import pickle
import re
import shlex
import sys
import uuid
import zipfile

import apache_beam as beam
import numpy as np
import pytest

import gandata
from gandata._beam import staging, transforms
from gandata._beam.graph import PlannedHere
from gandata._beam.outcome import Caller
from gandata._format import placement
from gandata._storage.location import Location
from gandata._write.job import Job, Task
from gandata.beam import Convert
from pipelines import convert_job
from tests.integration.test_recipes import IMAGENET, blocks, imagenet  # noqa: F401
from tests.support import awkward, servers, venvs
from tests.support.helpers import (
    ROOT,
    cli,
    contents,
    convert,
    download,
    named,
    noise,
    python,
    upload,
    write,
)

REPLAY = """
import importlib.util, sys
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment

assert not any(map(importlib.util.find_spec, ["tensorflow", "loky", "pooch"]))
pipeline = beam_runner_api_pb2.Pipeline.FromString(open(sys.argv[1], "rb").read())
for environment in pipeline.components.environments.values():
    environment.CopyFrom(EmbeddedPythonEnvironment.default().to_runner_api(None))
FnApiRunner().run_via_runner_api(pipeline, PipelineOptions([])).wait_until_finish()
"""


@pytest.fixture
def root(gcs, pets):
    upload(f"{(folder := f'{gcs}/{uuid.uuid4().hex}')}/in", contents(pets))
    return folder


def flags(root):
    return [
        "--runner=DataflowRunner",
        "--project=project-1",
        "--region=europe-west4",
        f"--temp_location={root}/tmp",
    ]


@pytest.fixture
def users_class(tmp_path, monkeypatch):
    """A class in a user's own package, which imports another of their modules only when it runs."""
    model = """
import numpy
from . import settings

class Means:
    def __call__(self, batch):
        import my_helpers
        return {"mean": my_helpers.mean(batch["image"], settings.AXES)}
"""
    files = {"my_models/means.py": model, "my_models/settings.py": "AXES = 1, 2, 3"}
    files |= {"my_helpers.py": "from numpy import mean", "unused.py": "", "my_models/.env": ""}
    monkeypatch.syspath_prepend(write(tmp_path / "code", files))
    yield importlib.import_module("my_models.means").Means
    for name in [name for name in sys.modules if name.startswith(("my_models", "my_helpers"))]:
        del sys.modules[name]


GPU = "--dataflow_service_options=worker_accelerator=type:nvidia-l4;count:1;install-nvidia-driver"


@pytest.mark.parametrize("gpu", ["", GPU, f"{GPU};use_nvidia_mps"])
def test_derive_stages_the_users_modules_beside_an_image_and_gives_a_gpu_to_one_process(
    root, pets, tmp_path, users_class, gpu
):
    convert(pets, f"{root}/data")
    more = ["--sdk_container_image=mine", "--no_auth", "--dataflow_endpoint=http://localhost:9"]
    more += [f"--template_location={tmp_path}/job.json", *filter(None, [gpu])]
    gandata.derive(f"{root}/data", f"{root}/out", users_class, beam_options=flags(root) + more)
    [wheel] = [data for name, data in download(f"{root}/tmp").items() if name.endswith(".whl")]
    staged = {name for name in zipfile.ZipFile(io.BytesIO(wheel)).namelist() if "-info" not in name}
    assert staged == {"my_models/means.py", "my_models/settings.py", "my_helpers.py"}
    experiments = json.loads((tmp_path / "job.json").read_text())["environment"]["experiments"]
    assert ("no_use_multiple_sdk_containers" in experiments) == (gpu == GPU)
    assert ("use_multiple_sdk_containers" in experiments) == (gpu != GPU)


def test_a_dry_run(root):
    printed = cli("convert", f"{root}/in", f"{root}/out", "--", *flags(root), "--dry_run=True")
    assert "built and not run" in printed.stdout
    info = convert(
        noise(3, 2, 2, 1), f"{root}/arrays", beam_options=[*flags(root), "--dry_run=True"]
    )
    assert (info.splits, info.fingerprint) == ({"train": 3}, "")


def test_what_would_fail_on_the_service_is_refused_before_any_work(root, pets, out):
    whole = flags(root)
    for source, dest, options, words in [
        (f"{root}/in", f"{root}/out", whole[:2], "needs --region, --temp_location"),
        (f"{root}/in", out, whole, "DEST must be on gs://"),
        (
            f"{root}/in",
            f"{root}/out",
            [*whole, "--temp_location=/tmp"],
            "--temp_location must be on gs://",
        ),
        (pets, f"{root}/out", whole, f"can't reach {pets}"),
        (f"{root}/in", f"{root}/out", [*whole, "--project=No Such"], "project"),
    ]:
        assert (
            words in cli("convert", source, dest, "--", *options, "--dry_run=True", status=2).stderr
        )
        assert not download(f"{root}/out") and not out.exists()


@pytest.mark.parametrize("source", ["files", "imagenet", "derive"])
def test_a_submitted_job_runs_on_a_worker_that_has_only_the_staged_package(
    root, pets, tmp_path, out, source, request, users_class
):
    jobs, options = [], ["--size", 5, "--shards", 3]
    local = [pets, out, *options]
    if source == "imagenet":  # the recipe's job, whose workers read the archives and the table
        request.getfixturevalue("imagenet")
        Location(f"{root}/in").delete_folder()
        upload(f"{root}/in", contents("imagenet"))
        words = shlex.split(blocks(IMAGENET, "sh")[2].partition(" -- ")[0].replace("\\\n", ""))
        given = words[words.index("convert") + 3 :]
        options = [word.replace("gs://BUCKET/imagenet", f"{root}/in") for word in given]
        local = ["imagenet", out, *(word.replace("gs://BUCKET/", "") for word in given)]
        assert any(".csv" in word for word in options)

    class Dataflow(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            jobs.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.answer({"id": "job-1", "projectId": "project-1", "location": "europe-west4"})

        def do_GET(self):
            if "/messages" in self.path:
                return self.answer({})
            if len(jobs) == 1:
                jobs.append(None)
                jobs[1] = work(download(f"{root}/tmp"))
            return self.answer({"id": "job-1", "currentState": "JOB_STATE_DONE"})

        def answer(self, body):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def work(staged):
        for name, data in staged.items():
            (tmp_path / name.rpartition("/")[2]).write_bytes(data)
        [wheel] = tmp_path.glob("gandata-*.whl")
        # The workers' image brings Beam.
        interpreter = venvs.install(tmp_path / "worker", wheel, "apache-beam[gcp]")
        for own in tmp_path.glob("derive_function-*.whl"):
            python("-m", "pip", "--python", interpreter, "install", "--no-index", "--quiet", own)
        return python(
            "-c", REPLAY, tmp_path / "pipeline.pb", interpreter=interpreter, cwd=tmp_path / "worker"
        )

    with servers.serving(Dataflow) as port:
        endpoint = ("--no_auth", f"--dataflow_endpoint=http://localhost:{port}")
        if source == "derive":
            convert(pets, f"{root}/data", shards=2)
            means = users_class
            info = gandata.derive(
                f"{root}/data", f"{root}/out", means, beam_options=[*flags(root), *endpoint]
            )
            assert info == gandata.derive(f"{root}/data", out, means)
            return
        result = cli(
            "convert", f"{root}/in", f"{root}/out", *options, "--", *flags(root), *endpoint
        )
    assert (
        "https://console.cloud.google.com/dataflow/jobs/europe-west4/job-1?project=project-1"
        in result.stderr
    )
    cli("convert", *local, "--workers", 1)
    assert gandata.info(f"{root}/out") == gandata.info(out)
    packages = [package["name"] for package in jobs[0]["environment"]["workerPools"][0]["packages"]]
    assert (
        any(name.startswith("gandata-") for name in packages) and "extra_packages.txt" in packages
    )
    assert "pickled_main_session" not in packages


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ("CANCELLED", "ended without a dataset: Dataflow reports it as CANCELLED\n"),
        ("FAILED", "Dataflow reports it as FAILED: MemoryError"),
        (None, "may still be running. Don't start another"),
    ],
)
def test_a_jobs_warnings_and_its_real_end_are_shown(root, monkeypatch, state, words):
    polls = []

    class Dataflow(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.answer({"id": "job-1"})

        def do_GET(self):
            if "/messages" in self.path:
                polls.append(None)
                texts = {"WARNING": "Quota is low", "ERROR": "Traceback\n...\nMemoryError"}
                listed = [
                    {
                        "time": "2020-01-01T00:00:00Z",
                        "messageImportance": f"JOB_MESSAGE_{k}",
                        "messageText": v,
                    }
                    for k, v in texts.items()
                    if k == "WARNING" or state == "FAILED"
                ]
                self.answer({"jobMessages": listed})
            else:
                now = state if polls else "RUNNING"
                self.answer(
                    {"id": "job-1", "currentState": f"JOB_STATE_{now}"}, 200 if now else 403
                )

        def answer(self, body, status=200):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    monkeypatch.setattr("apache_beam.runners.dataflow.dataflow_runner.time.sleep", lambda _: None)
    with servers.serving(Dataflow) as port:
        endpoint = ("--no_auth", f"--dataflow_endpoint=http://localhost:{port}")
        error = cli(
            "convert", f"{root}/in", f"{root}/out", "--", *flags(root), *endpoint, status=1
        ).stderr
    assert "Quota is low" in error and words in error
    assert ("run the same command again" in error) == (state is not None)


def test_workers_get_no_impersonation_and_a_custom_image_gets_no_wheel(root, monkeypatch):
    # There is nobody to impersonate, and the emulator asks for no one.
    monkeypatch.setattr("gandata._storage.gcs.find_credentials", lambda _: (None, None))
    more = [
        "--impersonate_service_account=me@example.com",
        "--sdk_container_image=mine",
        "--aws_region_name=mars",
    ]
    pipeline = beam.Pipeline(argv=[*flags(root), *more])
    _ = pipeline | Convert(f"{root}/in", f"{root}/out")
    [write_step] = [
        step
        for step in pipeline.transforms_stack[0].parts[0].parts
        if step.full_label.endswith("Write")
    ]
    pickled = pickle.dumps(write_step.transform.fn)
    assert b"mars" in pickled and b"me@example.com" not in pickled
    assert not pipeline.options.get_all_options()["extra_packages"]


def test_the_staged_wheel_pins_the_launchers_libraries(tmp_path):
    with zipfile.ZipFile(staging.build_wheel(tmp_path)) as wheel:
        [metadata] = [
            wheel.read(name).decode() for name in wheel.namelist() if name.endswith("METADATA")
        ]
    assert (
        f"numpy=={np.__version__}" in metadata
        and "pillow==" in metadata
        and "tensorflow" not in metadata
    )


def graph_bytes(pipeline):
    return pipeline.to_runner_api().ByteSize()


def test_the_job_graph_for_a_million_photos_is_under_a_megabyte():
    shards = placement.shard_count(10**6, 10**6 * 500e3)
    tasks = [
        Task(
            f"train.tfrecord-{n:05d}-of-{shards:05d}",
            "train",
            (f"train.{n}.index",),
            noise(32, seed=n).tobytes().hex(),
            244,
        )
        for n in range(shards)
    ]
    job = Job("id", Location("gs://out"), Location("gs://in"), False)
    transforms.write_and_commit(
        pipeline := beam.Pipeline("FnApiRunner"), PlannedHere(job, tasks), Caller(job)
    )
    assert shards == 4096 and graph_bytes(pipeline) < 10**6


def test_neither_pixels_nor_classes_enter_the_job_graph(out):
    """The class names are random, since Beam compresses what it pickles."""
    sizes = []
    for count in (10, 20_000):
        pipeline = beam.Pipeline("FnApiRunner")
        labels = [noise(8, seed=n).tobytes().hex() for n in range(count)]
        _ = pipeline | Convert((noise(count, 8, 8, 3), labels), out / str(count), shards=1)
        sizes.append(graph_bytes(pipeline))
    assert sizes[1] < sizes[0] + 1000


def test_the_flex_job_runs_locally(pets, tmp_path, out):
    convert_job.main(
        [f"--source={pets}", f"--dest={out}", "--size=6x4", "--shards=2", "--overwrite=false"]
    )
    convert(pets, tmp_path / "right", size=(4, 6), shards=2)
    assert contents(out) == contents(tmp_path / "right")


def test_the_flex_job_leaves_a_plan_and_no_dataset_in_a_dry_run(root):
    convert_job.main([f"--source={root}/in", f"--dest={root}/out", *flags(root), "--dry_run=True"])
    left = download(f"{root}/out")
    assert any(name.endswith(".outline") for name in left) and "gandata.json" not in left


def test_the_flex_job_does_not_wait_for_the_service(root):
    asked = []

    class Dataflow(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET()

        def do_GET(self):
            asked.append(self.command)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"id": "job-1", "currentState": "JOB_STATE_DONE"}')

    with servers.serving(Dataflow) as port:
        endpoint = ("--no_auth", f"--dataflow_endpoint=http://localhost:{port}")
        convert_job.main([f"--source={root}/in", f"--dest={root}/out", *flags(root), *endpoint])
    assert asked == ["POST"]


def test_a_table_that_workers_cannot_read_is_refused_before_submitting(root, tmp_path):
    upload(f"{root}/tars", {"a.tar": awkward.tarred(named("a.png"))})
    table = write(tmp_path, {"labels.csv": "file,label\na.png,cat"}) / "labels.csv"
    for path, status, words in [(table, 2, "can't reach"), (f"{root}/no.csv", 1, "does not exist")]:
        given = f"{root}/tars", f"{root}/out", "--labels", path, "--", *flags(root)
        assert words in cli("convert", *given, "--dry_run=True", status=status).stderr


def test_the_flex_jobs_flags_match_its_metadata_and_convert_and_none_is_beams():
    from apache_beam.options.pipeline_options import PipelineOptions

    parameters = json.loads((ROOT / "pipelines/metadata.json").read_text())["parameters"]
    actions = {
        a.option_strings[0][2:]: a for a in convert_job.make_parser()._actions if a.dest != "help"
    }
    assert {p["name"]: not p.get("isOptional") for p in parameters} == {
        name: a.required for name, a in actions.items()
    }
    assert {a.dest for a in actions.values()} == {
        "source",
        "dest",
        *Convert.__init__.__kwdefaults__,
    }
    assert not actions.keys() & PipelineOptions([]).get_all_options().keys()
    assert Convert.__init__.__kwdefaults__.items() <= gandata.convert.__kwdefaults__.items()
    regexes = {p["name"]: p["regexes"][0] for p in parameters if p["label"] and p["helpText"]}
    for option in gandata._cli.convert.convert.params:
        for choice in getattr(option.type, "choices", ()):
            assert re.fullmatch(regexes[option.name], str(choice))
    assert "/template/convert_job.py" in (ROOT / "pipelines/Dockerfile").read_text()
