"""Large sources: archives in a store take few requests, and the workers list loose files."""

import io
import os
import uuid
import zipfile
from collections import namedtuple

import numpy as np
import pyarrow.parquet
import pytest

import gandata
from gandata import DatasetError
from gandata._sources import loose
from gandata._sources.files import mirrors, portions, walk
from gandata._storage import remote
from gandata._storage.location import Location
from tests.support import servers
from tests.support.awkward import tar
from tests.support.helpers import cli, convert, encoded, named, noise, pictures, upload, write

CLUSTER = ["--runner=BundleBasedDirectRunner"]
COUNT = 400
IMAGES = [encoded(noise(40, 40, 3, seed=n)) for n in range(COUNT)]
SHUFFLED = np.random.default_rng(0).permutation(COUNT).tolist()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zip:
        for name, data in files.items():
            zip.writestr(name, data)
    return buffer.getvalue()


def samples(numbers):
    parts = {"png": IMAGES.__getitem__, "cls": lambda n: b"%d" % (n % 3), "txt": lambda _: b"a cat"}
    return {f"{n:06d}.{ending}": part(n) for n in numbers for ending, part in parts.items()}


def by_class(numbers):
    return {f"{'ab'[n % 2]}/{n}.png": IMAGES[n] for n in numbers}


def table(numbers):
    rows = {"image": [IMAGES[n] for n in numbers], "label": [n % 3 for n in numbers]}
    pyarrow.parquet.write_table(pyarrow.table(rows), buffer := io.BytesIO(), 10)
    return buffer.getvalue()


def halves(form, pack):
    return {form.format(n): pack(range(n, COUNT, 2)) for n in range(2)}


ARCHIVES = {
    "tars": lambda: halves("{:05d}.tar", lambda numbers: tar(samples(numbers))),
    "zips": lambda: halves("{:05d}.zip", lambda numbers: zipped(samples(numbers))),
    "parquet": lambda: halves("train-{:05d}-of-00002.parquet", table),
    "one.tar": lambda: {"one.tar": tar(by_class(SHUFFLED))},
    "one.zip": lambda: {"one.zip": zipped(by_class(SHUFFLED))},
    "one.parquet": lambda: {"one.parquet": table(range(COUNT))},
    "nested.tar": lambda: {
        "nested.tar": tar(halves("n0{}.tar", lambda ns: tar({f"{n}.png": IMAGES[n] for n in ns})))
    },
}


@pytest.fixture
def store(s3, monkeypatch):
    with servers.proxy(os.environ["AWS_ENDPOINT_URL"]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.address)
        remote.connect.cache_clear()
        proxy.root = f"{s3}/{uuid.uuid4().hex}"
        yield proxy
    remote.connect.cache_clear()


def traffic(store, source, dest, **options):
    """The dataset, and the requests and bytes that it took."""
    store.requests.clear()
    store.sent = 0
    return convert(source, dest, **options), len(store.requests), store.sent


@pytest.mark.parametrize("name", ARCHIVES)
def test_archives_in_a_store_are_read_in_long_ranges(store, tmp_path, monkeypatch, name):
    monkeypatch.setattr(remote, "_BLOCK", 100_000)  # as much smaller as these archives are
    upload(store.root, files := ARCHIVES[name]())
    ending, size = f"/{name}" * (name in files), sum(map(len, files.values()))
    right = convert(f"{write(tmp_path / 'in', files)}{ending}", tmp_path / "right", holdout=0.2)
    for runner, flags in {"local": None, "cluster": CLUSTER}.items():
        place = store.root + ending, tmp_path / runner
        found, requests, sent = traffic(store, *place, holdout=0.2, beam_options=flags)
        assert found == right and sum(found.splits.values()) == COUNT
        assert requests <= 0.1 * COUNT and sent <= 2.2 * size, (runner, requests, sent / size)
        assert not (tmp_path / runner / ".gandata-work").exists()


def test_a_tar_that_the_disk_cannot_hold_is_read_from_the_store(store, tmp_path, monkeypatch):
    """Its members' long names have headers of their own, which the ranges cut through."""
    files = {f"{'long' * 30 * (n % 2)}{n}.png": IMAGES[n] for n in SHUFFLED[:30]}
    upload(store.root, {"a.tar": (data := tar(files))})
    right = convert(write(tmp_path / "in", files), tmp_path / "right")
    monkeypatch.setattr("gandata._sources.files.tar_headers.RANGE_BYTES", 50_001)
    monkeypatch.setattr(mirrors, "_SHARE_OF_DISK", 0)
    found, requests, sent = traffic(store, f"{store.root}/a.tar", tmp_path / "far")
    assert found == right and 30 < requests < 100 and sent < 2.5 * len(data)


def test_a_limit_fetches_only_its_members_of_a_zip(store, tmp_path):
    upload(store.root, files := ARCHIVES["one.zip"]())
    for name, flags in {"local": None, "cluster": CLUSTER}.items():
        place = f"{store.root}/one.zip", tmp_path / name
        found, _, sent = traffic(store, *place, limit=5, beam_options=flags)
        assert found.splits == {"train": 5} and sent < 0.3 * len(files["one.zip"])


@pytest.fixture
def listed(monkeypatch):
    """Small sources count as large. It gives the length of each listing that a process holds."""
    lengths, real = [], walk.Walk.files

    def files(self):
        lengths.append(0)
        for file in real(self):
            lengths[-1] += 1
            yield file

    monkeypatch.setattr(walk.Walk, "files", files)
    monkeypatch.setattr(loose, "MANY", 3)
    monkeypatch.setattr(portions, "PORTION", 3)
    monkeypatch.setattr(portions, "_SHARES", 4)
    return lengths


def captioned(names):
    return named(*names) | {f"{name[:-4]}.txt": f"this is {name}" for name in names}


MASK = encoded(np.uint8([[0, 7], [26, 0]]).repeat(4, 0).repeat(4, 1))
Layout = namedtuple("Layout", "files obstacle", defaults=[""])
LAYOUTS = {
    "flat": Layout(captioned([f"img_{n:03d}.png" for n in range(16)])),
    "classes": Layout(
        {
            name: data
            for split in ("test", "train")
            for label in ("cat", "cat-2", "zebra")
            for name, data in pictures(f"{split}/{label}/{split[:2]}{label}", 4).items()
        }
        | named("docs/logo.png", ".cache/a.png")
    ),
    "names between an image and its caption": Layout(
        captioned(["a.png", "e\u0301.png", "f.png"]) | named(*(f"a.q.{n}.png" for n in range(5)))
    ),
    "table": Layout(
        pictures("a", 9)
        | {"metadata.csv": "file,label\n" + "".join(f"a{n}.png,{'xy'[n % 2]}\n" for n in range(9))},
        "metadata.csv",
    ),
    "masks": Layout(pictures("images/", 6) | {f"masks/{n}.png": MASK for n in range(6)}, "masks/"),
    "twins": Layout(
        {f"a/{n}.png": IMAGES[n] for n in range(6)}
        | {f"b/{n}.png": encoded(np.eye(40, dtype=np.uint8)) for n in range(6)},
        "b/0.png",
    ),
}


@pytest.mark.parametrize(
    ("name", "is_remote"), [*((name, False) for name in LAYOUTS), ("flat", True), ("masks", True)]
)
def test_workers_list_loose_files_as_one_machine_would(store, tmp_path, listed, name, is_remote):
    files, obstacle = LAYOUTS[name]
    source = write(tmp_path / "in", files)
    near = cli("convert", source, tmp_path / "near", "--workers", 1)
    if is_remote:
        upload(store.root, {n: d if isinstance(d, bytes) else d.encode() for n, d in files.items()})
    listed.clear()
    far = cli("convert", store.root if is_remote else source, tmp_path / "far", "--", *CLUSTER)
    assert gandata.info(tmp_path / "far") == gandata.info(tmp_path / "near")
    if obstacle:
        assert f"because of {obstacle}" in far.stderr
    else:
        assert max(listed) < 12 and "train:" not in far.stderr
        for decision in ("as caption", "as documentation"):
            assert (decision in far.stdout) == (decision in near.stdout)
        assert "is up to date" in cli("convert", source, tmp_path / "far", "--workers", 1).stdout


def test_a_portion_without_class_folders_gets_no_tags(tmp_path, out, listed):
    source = write(
        tmp_path / "in", pictures("train/a/", 3) | pictures("train/b/", 4) | pictures("test/", 9)
    )
    options = {"kinds": {"label": "tags"}, "on_error": "skip"}
    assert convert(source, out, beam_options=CLUSTER, **options) == convert(
        source, tmp_path / "near", **options
    )


def test_the_launcher_lists_if_only_it_may_reach_the_table(tmp_path, out, listed):
    table = "file,label\n" + "".join(f"{n}.png,{'xy'[n % 2]}\n" for n in range(9))
    source = write(tmp_path / "in", pictures("", 9))
    labels = write(tmp_path, {"labels.csv": table}) / "labels.csv"
    assert ": 9 images" in cli("convert", source, out, "--labels", labels, "--", *CLUSTER).stderr


def test_the_workers_keep_a_private_file_private(tmp_path, out, listed):
    source = write(tmp_path / "in", pictures("a/", 7) | pictures("z/", 9))
    (source / "z/8.png").chmod(0o600)
    convert(source, out, beam_options=CLUSTER)
    assert not any(path.stat().st_mode & 0o077 for path in out.rglob("*") if path.is_file())


class Store:
    """Lists its keys in some order, as `Location.listing` does."""

    def __init__(self, keys, order):
        self.keys, self.order, self.path = sorted(keys, key=order), order, "s3://bucket"

    def listing(self, after="", most=None):
        found = [key for key in self.keys if self.order(key) > self.order(after)]
        return ((key, remote.Stamp(1, 1)) for key in found[:most])


@pytest.mark.parametrize("order", [str, lambda key: key.split("/")], ids=["S3", "SeaweedFS"])
def test_ranges_have_each_key_once_or_say_that_they_cannot(listed, order):
    rng, divided = np.random.default_rng(0), 0
    for _ in range(60):
        folders = rng.choice(["", "a/", "a-1/", "a/b/", "a.b/", "é/", "b/"], 3)
        stems = {f"{rng.choice(folders)}{rng.integers(300)}" for _ in range(rng.integers(1, 150))}
        keys = [stem + ending for stem in stems for ending in (".jpg", ".txt")]
        source = walk.Walk(Store(keys, order), Location("/none"))
        shares, found = [portions.Keys()], []
        try:
            for number in range(portions.ROUNDS):
                met = [one for share in shares for one in share.explore(source, number)]
                found += [one for one in met if isinstance(one, portions.Listed)]
                shares = [one for one in met if isinstance(one, portions.Keys)]
        except portions.Unordered:
            assert order is not str
            continue
        assert not shares and sorted(f.name for _, files in found for f in files) == sorted(keys)
        for portion, files in found:
            assert portion.files(source) == files
            assert [f.name[:-4] for f in files[::2]] == [f.name[:-4] for f in files[1::2]]
        divided += 1
    assert divided > 30


def test_a_file_that_goes_between_the_two_listings_stops_the_run(store, out, listed, monkeypatch):
    def settle(*arguments, real=loose.settle):
        (Location(store.root) / "a7.png").delete()
        return real(*arguments)

    upload(store.root, pictures("a", 9))
    monkeypatch.setattr(loose, "settle", settle)
    with pytest.raises(DatasetError, match="has changed since it was listed"):
        convert(store.root, out, beam_options=CLUSTER)
