"""Archives of archives, Read and Write, and sources that the workers read."""

import io
import os
import tarfile
import time

import apache_beam as beam
import datasets
import numpy as np
import psutil
import pyarrow.parquet
import pytest
import tensorflow as tf

import gandata
from gandata._base.errors import DatasetError, UsageError
from gandata.beam import Convert, Read, Write
from pipelines import filter_webdataset
from tests.support import awkward, every_kind, servers
from tests.support.helpers import (
    ROOT,
    SAMPLE,
    class_names,
    cli,
    contents,
    convert,
    encoded,
    examples,
    named,
    noise,
    photo,
    pictures,
    python,
    upload,
    wait_for,
    write,
)

# gandata takes this runner for a cluster, and it runs in this process.
CLUSTER = ["--runner=BundleBasedDirectRunner"]


def tar(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            (entry := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def webdataset(folder, side=8):
    files = {}
    for number, shard in enumerate(("train-000000", "train-000001", "val-000000")):
        members = {}
        for n in range(5):
            members[f"{n:09d}.jpg"] = encoded(photo(side + n, side + n, 5 * number + n), "JPEG")
            members |= {
                f"{n:09d}.txt": f"a {('cat', 'dog')[n % 2]}".encode(),
                f"{n:09d}.cls": b"%d" % (n % 2 * 2),
                f"{n:09d}.json": b"{}",
            }
        pyarrow.parquet.write_table(pyarrow.table({"url": ["x"]}), side_file := io.BytesIO())
        files |= {
            f"{shard}.tar": tar(members),
            f"{shard}.parquet": side_file.getvalue(),
            f"{shard}_stats.json": b"{}",
        }
    return write(folder, files)


def parquet(folder, count=7, side=8):
    features = datasets.Features(
        {"image": datasets.Image(), "label": datasets.ClassLabel(names=["z", "y", "x"])}
    )
    for number, name in enumerate(
        ("train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001")
    ):
        images = [
            {"bytes": encoded(noise(side, side + n, 3, seed=number)), "path": None}
            for n in range(count)
        ]
        datasets.Dataset.from_dict(
            {"image": images, "label": np.arange(count) % 2}, features
        ).to_parquet(folder / f"data/{name}.parquet")
    return folder


def tfrecords(folder):
    folder.mkdir()
    for number in range(3):
        with tf.io.TFRecordWriter(f"{folder}/train-0000{number}-of-00003") as writer:
            for n in range(4 + number):
                feature = (example := tf.train.Example()).features.feature
                feature["image/encoded"].bytes_list.value.append(
                    encoded(noise(8, 8, 3, seed=n + 9 * number))
                )
                feature["image/class/label"].int64_list.value.append(n + 1)
                feature["image/class/text"].bytes_list.value.append(
                    b"crane" if n % 2 else b"z%d" % n
                )
                writer.write(example.SerializeToString())
    return folder


def class_tars():
    return {f"n0{c}.tar": tar(pictures(f"n0{c}_", 3 + c)) for c in (3, 1, 2)}


def named_tars_with_labels(folder):
    """The archives' names would be classes, if the labels did not come from files."""
    members = pictures("", 2) | {"0.cls": b"0", "1.cls": b"0"}
    return write(folder, {"monday.tar": tar(members), "tuesday.tar": tar(members)})


def fields_dataset(folder):
    cli(
        "convert",
        every_kind.source(folder.with_name("files")),
        folder,
        *every_kind.FLAGS,
        "--shards",
        3,
    )
    return folder


BOTH = {"fields": {"caption": ".txt", "label": ".cls"}}
SOURCES = {
    "webdataset": (webdataset, BOTH, {"size": 6, "holdout": 0.3}),
    "parquet": (parquet, {}, {"size": 150, "encoding": "jpeg", "limit": 9, "shards": 40}),
    "tfrecords": (tfrecords, {}, {"shards": 3}),
    "imagenet": (lambda path: write(path, {"a.tar": tar(class_tars())}) / "a.tar", {}, {}),
    "dataset": (fields_dataset, {}, {"size": (4, 6)}),
    "patterns": (lambda path: write(path, class_tars()), {"images": "{label}.tar/*_1.png"}, {}),
    "named tars": (named_tars_with_labels, {"fields": {"label": ".cls"}}, {}),
    "arrays": (lambda _: SAMPLE, {}, {"limit": 50}),
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_cluster_and_read_write_give_the_local_dataset(name, tmp_path):
    make, reading, writing = SOURCES[name]
    source = make(tmp_path / "in")
    right = convert(source, tmp_path / "local", **reading, **writing)
    assert (
        convert(source, tmp_path / "cluster", beam_options=CLUSTER, **reading, **writing) == right
    )
    with beam.Pipeline(
        argv=["--runner=FnApiRunner", f"--direct_runner_bundle_repeat={int(name == 'dataset')}"]
    ) as pipeline:
        _ = pipeline | Read(source, **reading) | Write(tmp_path / "beam", **writing)
        assert not (tmp_path / "beam").exists()
    for path in (tmp_path / "cluster", tmp_path / "beam"):
        assert gandata.info(path) == right and gandata.info(path).fields == right.fields
        assert contents(path).keys() == contents(tmp_path / "local").keys() and cli("verify", path)


def test_what_inner_archives_mean(tmp_path):
    printed = cli("convert", webdataset(tmp_path / "a"), tmp_path / "1").stdout
    assert gandata.info(tmp_path / "1").splits == {"train": 10, "validation": 5}
    assert gandata.info(tmp_path / "1").classes == ("0", "1", "2") and "as caption" in printed
    assert "train-000001/000000004.jpg" in examples(tmp_path / "1")
    right = {f"n0{c}/n0{c}_{n}.png": f"n0{c}" for c in (1, 2, 3) for n in range(3 + c)}
    outers = {
        "b.tar": tar(class_tars()),
        "c.zip": awkward.zipped(class_tars()),
        "d.tgz": awkward.tarred(class_tars()),
    }
    zips = {
        name.replace("tar", "zip"): awkward.zipped(pictures(name[:3] + "_", 3 + int(name[2])))
        for name in class_tars()
    }
    write(tmp_path, outers | {"e.tar": tar(zips)})
    for name in (*outers, "e.tar"):
        convert(tmp_path / name, tmp_path / f"out-{name}")
        assert class_names(tmp_path / f"out-{name}") == {"train": right}


def test_archives_beside_loose_images_open_with_or_without_a_pattern(tmp_path):
    source = write(
        tmp_path / "in", {f"train/{k}": v for k, v in class_tars().items()} | named("val/n01/a.png")
    )
    assert "Opened 3 archives beside the images" in cli("convert", source, tmp_path / "a").stdout
    assert gandata.info(tmp_path / "a").splits == {"train": 15, "validation": 1}
    assert convert(source, tmp_path / "b", images="{split}/{label}/*").splits == {
        "train": 15,
        "validation": 1,
    }


def test_a_cluster_reports_like_one_machine(tmp_path, out):
    source = webdataset(tmp_path / "in")
    write(source, {"train-000002.tar": tar({"1.jpg": b"<html>", "2.jpg": encoded(noise(3, 3, 3))})})
    command = ("convert", source, out, "--min-size", 4)
    error = cli(*command, "--", *CLUSTER, status=1).stderr
    assert "1 of 17 images could not be read:\n  train-000002/1.jpg" in error
    assert "--field caption=" in cli(*command, "--on-error", "skip", "--", *CLUSTER).stdout
    convert(source, tmp_path / "local", min_size=4, on_error="skip")
    assert contents(out)["skipped.jsonl"] == contents(tmp_path / "local")["skipped.jsonl"]
    assert "is up to date" in cli(*command, "--on-error", "skip", "--", *CLUSTER).stdout
    assert "made with size null" in cli(*command, "--size", 4, "--", *CLUSTER, status=1).stderr
    (source / "train-000002.tar").unlink()
    write(source, {"train-000003.tar": tar(named("a.png"))})
    before = gandata.info(out)
    assert "have changed. Add --overwrite" in cli(*command, "--", *CLUSTER, status=1).stderr
    assert gandata.info(out) == before and cli("verify", out)
    cli(*command, "--overwrite", "--", *CLUSTER)
    assert gandata.info(out).splits["train"] == 11 and not (out / ".gandata-work").exists()


def test_a_local_dataset_is_up_to_date_for_a_cluster_and_back(tmp_path):
    source = parquet(tmp_path / "in")
    for name, (first, second) in {"a": ([], ["--", *CLUSTER]), "b": (["--", *CLUSTER], [])}.items():
        cli("convert", source, tmp_path / name, *first)
        assert "is up to date" in cli("convert", source, tmp_path / name, *second).stdout


def run(transform):
    pipeline = beam.Pipeline("FnApiRunner")
    _ = pipeline | transform
    counters = pipeline.run().metrics().query()["counters"]
    return {c.key.metric.name: c.committed for c in counters if c.key.metric.namespace == "gandata"}


def test_a_users_steps_between_read_and_write(out):
    def captioned(example):
        assert example["image"].shape == (28, 28, 1)
        return example | {"caption": f"a {example['label']}"}

    counters = run(
        Read(SAMPLE)
        | beam.Filter(lambda e: e["label"] in ("Bag", "Coat"))
        | beam.Reshuffle()
        | beam.Map(captioned)
        | Write(out)
    )
    info = gandata.info(out)
    assert info.classes[4::4] == ("Coat", "Bag") and len(info.classes) == 10
    assert {(e["label"], e["caption"]) for e in gandata.Reader(out)} == {
        (4, "a Coat"),
        (8, "a Bag"),
    }
    assert (
        counters["examples_read"],
        counters["examples_written"],
        counters["shards_written"],
    ) == (2000, sum(info.splits.values()), 2)


def test_a_collection_of_ones_own(out, tmp_path):
    own = [
        {"key": f"k{n}", "image": noise(4, 4, 3, seed=n), "label": "ba"[n % 2], "score": n}
        for n in range(9)
    ]
    run(beam.Create(own) | Write(out, shards=2))
    assert gandata.info(out) == convert(own, tmp_path / "local", shards=2)
    assert gandata.info(out).classes == ("a", "b")
    np.testing.assert_equal(
        examples(out), {e["key"]: e | {"label": "ab".index(e["label"])} for e in own}
    )
    bad = [*own, own[0] | {"key": "broken", "image": b"?"}, own[0] | {"key": "odd", "more": 1}]
    for items, words in [
        ([*own, own[3]], "'k3' occurs twice in train"),
        (bad, "(?s)2 of 11 images.*broken +not an image.*odd +it has the fields"),
        ([{"image": own[0]["image"]}], "dicts that have a key"),
        ([], "has no images"),
    ]:
        with pytest.raises((DatasetError, UsageError), match=words):
            run(beam.Create(items) | Write(tmp_path / "bad"))
        assert not (tmp_path / "bad/gandata.json").exists()
    assert run(beam.Create(bad) | Write(tmp_path / "bad", on_error="skip"))["examples_skipped"] == 2


def test_convert_on_a_collection_points_to_write(pets, out):
    with pytest.raises(ValueError, match="gandata.beam.Write"):
        _ = beam.Pipeline("FnApiRunner") | beam.Create([1]) | Convert(pets, out)


def test_read_and_write_refuse_each_others_options(pets, out):
    with pytest.raises(TypeError, match="Read does not take size"):
        Read(pets, size=4)
    with pytest.raises(TypeError, match="Write does not take labels"):
        Write(out, labels="labels.csv")
    with pytest.raises(TypeError, match="Unknown options.*workers"):
        Write(out, workers=2)


def test_findings_excuse_a_rejected_file_for_read_as_for_convert(tmp_path, out):
    source = write(tmp_path / "in", pictures("", 4))
    table = "file,label\n0.png,a\n1.png,b\n2.png,a\n3.png,a\n3.png,b\n"
    write(tmp_path, {"labels.csv": table, "f.csv": "split,key,drop\ntrain,3.png,yes\n"})
    options = {"labels": tmp_path / "labels.csv", "exclude": tmp_path / "f.csv"}
    run(Read(source, **options) | Write(out))
    assert gandata.info(out) == convert(source, tmp_path / "local", **options)
    assert gandata.info(out).splits == {"train": 3}


def test_the_job_that_filters_a_webdataset(tmp_path, out):
    filter_webdataset.main(
        [f"--source={webdataset(tmp_path / 'in')}", f"--dest={out}", "--caption=cat", "--size=10"]
    )
    assert gandata.info(out).splits == {"train": 4, "validation": 2}
    assert {(e["caption"], e["image"].shape) for e in gandata.Reader(out)} == {
        ("a cat", (10, 10, 3))
    }


@pytest.mark.parametrize("name", ["parquet", "webdataset"])
def test_the_launcher_reads_under_a_twentieth_of_the_source(s3, tmp_path, name):
    source = parquet(tmp_path, 8, 200) if name == "parquet" else webdataset(tmp_path, 200)
    upload(root := f"{s3}/{tmp_path.name}", files := contents(source))
    with servers.proxy(os.environ["AWS_ENDPOINT_URL"]) as proxy:
        flags = ["--runner=PortableRunner", f"--s3_endpoint_url={proxy.address}"]
        _ = beam.Pipeline(argv=flags) | Convert(root, f"{root}-out")
    assert proxy.sent < 0.05 * sum(map(len, files.values()))


def test_dask_derives_and_loses_a_worker_and_runs_read_and_write(tmp_path, out):
    source = parquet(tmp_path / "in", 40, 300)
    right = convert(source, tmp_path / "local", size=100, shards=4)

    def describe(batch):
        time.sleep(0.2)
        (tmp_path / f"pid-{os.getpid()}").touch()
        return {"mean": batch["image"].mean((1, 2, 3))}

    gandata.derive(
        tmp_path / "local", tmp_path / "means", lambda b: {"mean": b["image"].mean((1, 2, 3))}
    )
    with servers.dask_cluster(2) as (flags, workers):
        gandata.derive(tmp_path / "local", tmp_path / "far", describe, beam_options=flags)
        assert contents(tmp_path / "far") == contents(tmp_path / "means")
        assert {path.name for path in tmp_path.glob("pid-*")} == {f"pid-{w.pid}" for w in workers}
        with servers.running(
            "-m", "gandata", "convert", source, out, "--size", 100, "--shards", 4, "--", *flags
        ) as launcher:
            victim = wait_for(lambda: list(out.glob(".gandata-work/plan/*.index")) and workers[0])
            assert not psutil.Process(victim.pid).children()
            victim.kill()
            assert launcher.wait(300) == 0
        assert gandata.info(out) == right
        small = webdataset(tmp_path / "small")
        job = (
            ROOT / "pipelines/filter_webdataset.py",
            f"--source={small}",
            f"--dest={tmp_path}/filtered",
            "--size=10",
        )
        python(*job, "--runner=apache_beam.runners.dask.dask_runner.DaskRunner", flags[1])
    assert gandata.info(tmp_path / "filtered").splits == {"train": 6, "validation": 3}


def test_the_portable_runner(tmp_path, out):
    source, port = webdataset(tmp_path / "in"), servers.free_port()
    with servers.running(
        "-m", "apache_beam.runners.portability.local_job_service_main", "--port", port, port=port
    ):
        flags = [
            "--runner=PortableRunner",
            f"--job_endpoint=127.0.0.1:{port}",
            "--environment_type=LOOPBACK",
        ]
        python("-m", "gandata", "convert", source, out, "--field", "label=.cls", "--", *flags)
    assert gandata.info(out) == convert(source, tmp_path / "local", fields={"label": ".cls"})


def test_read_excludes_a_key_only_in_its_own_split(tmp_path, out):
    rows = [
        {"key": k, "split": s, "image": noise(4, 4, 3)} for k in "ab" for s in ("train", "test")
    ]
    convert(rows, tmp_path / "data")
    table = "problem,group,split,key,drop\nleak,1,test,a,no\nleak,1,train,a,yes\n"
    exclude = write(tmp_path, {"findings.csv": table}) / "findings.csv"
    run(Read(tmp_path / "data", exclude=exclude) | Write(out))
    assert (examples(out).keys(), examples(out, "test").keys()) == ({"b"}, {"a", "b"})


def test_a_cluster_says_what_any_part_left_out(tmp_path, out):
    files = {f"{n}.tar": tar(pictures(f"{n}-", 2)) for n in range(3)}
    files["3.tar"] = tar(named("z.png") | {"later.jxl": b"\xff\x0a"})
    command = "convert", write(tmp_path / "in", files), out, "--", *CLUSTER
    assert "later.jxl" in cli(*command, status=1).stderr


def test_workers_find_a_table_that_was_named_by_a_relative_path(tmp_path, out, monkeypatch):
    write(tmp_path, {"in/0.tar": tar(named("a.png")), "labels.csv": "file,label\na.png,cat"})
    monkeypatch.chdir(tmp_path)
    _ = (pipeline := beam.Pipeline(argv=CLUSTER)) | Convert("in", out, labels="labels.csv")
    monkeypatch.chdir(tmp_path / "in")
    pipeline.run().wait_until_finish()
    assert gandata.info(out).classes == ("cat",)


def test_one_parquet_file_is_divided_by_row_groups(tmp_path, out, monkeypatch):
    import pyarrow.parquet

    from gandata._convert.cluster import parts
    from gandata._sources.files import row_groups as module

    rows = {"image": [encoded(photo(9, 9, n)) for n in range(10)], "label": list("abcdeabcde")}
    pyarrow.parquet.write_table(pyarrow.table(rows), source := tmp_path / "a.parquet", 3)
    right, tasks, real = convert(source, tmp_path / "whole"), [], parts.bundles
    monkeypatch.setattr(module, "_STRETCH_BYTES", 1)
    monkeypatch.setattr(parts, "bundles", lambda *given: tasks.append(1) or real(*given))
    assert convert(source, out, beam_options=["--runner=BundleBasedDirectRunner"]) == right
    assert len(tasks) == 4
