"""The size of a dataset to be: saying how it grows, and stopping one that can't fit on its disk."""

import os
import re
from unittest import mock

import numpy as np
import pytest

import gandata
from gandata._convert.plan import disk, estimate
from gandata._storage.location import Location
from tests.support import awkward
from tests.support.helpers import cli, contents, convert, encoded, noise, photo, upload, write

COUNT = 40


def photos(folder, kind="JPEG", orientation=6, count=COUNT):
    exif = b"Exif\0\0" + awkward.exif(orientation)
    file = encoded(photo(96, 64), kind, quality=85, exif=exif)
    return write(folder, {f"{n}.{kind.lower()}": file for n in range(count)})


def used(folder):
    return sum(map(len, contents(folder).values()))


@pytest.fixture
def source(tmp_path):
    """It takes about 110 KB, and 600 KB as PNG."""
    return photos(tmp_path / "in")


@pytest.fixture
def resize_disk(out, monkeypatch):
    """Put DEST on a disk of so many bytes, as far as `statvfs` says."""

    def resize(size):
        def statvfs(_):
            free = max(0, size - used(out))
            return os.statvfs_result((1, 1, size, free, free, 0, 0, 0, 0, 255))

        monkeypatch.setattr(os, "statvfs", statvfs)
        monkeypatch.setattr(disk, "_MOUNTS", os.devnull)

    return resize


@pytest.mark.parametrize(("kind", "orientation"), [("JPEG", 6), ("WEBP", 1)])
def test_the_dry_run_and_the_summary_give_the_growth(tmp_path, out, kind, orientation, capsys):
    source = photos(tmp_path / "in", kind, orientation, count=4)
    before = cli("convert", source, out, "--dry-run").stdout
    convert(source, out)
    after = capsys.readouterr().err
    growth = sum(shard.stat().st_size for shard in out.glob("train.*")) / used(source)
    assert f"{growth:.1f} times its source" in before and "add --encoding jpeg" in before
    assert f"{growth:.1f} times its source" in after and re.search(
        "encoding.+jpeg.+overwrite", after
    )
    convert(source, out, encoding="jpeg", overwrite=True)
    assert "times" not in capsys.readouterr().err


def test_nothing_is_said_of_growth_that_is_slight_or_was_asked_for(tmp_path, source, out, capsys):
    mostly_upright = photos(photos(tmp_path / "upright", orientation=1), count=2)
    convert(mostly_upright, out)
    for flags in ((mostly_upright,), (source, "--size", 200), (source, "--encoding", "png")):
        said = cli("convert", flags[0], out, *flags[1:], "--dry-run").stdout
        assert re.search(r"(?m)^It would take about [\d.]+ .B\.$", said)
    assert "times" not in capsys.readouterr().err


def test_what_cannot_fit_stops_before_any_shard_and_the_offered_flag_fits(source, out, resize_disk):
    resize_disk(250_000)
    assert "has only 250.0 KB free" in cli("convert", source, out, "--dry-run").stdout
    with pytest.raises(gandata.DatasetError, match=r"needs about \d{3}\.\d KB.*encoding.+jpeg"):
        convert(source, out)
    assert not list(out.rglob("*tfrecord*")) and used(out) < 1000
    convert(source, out, encoding="jpeg")
    assert used(out) < 250_000


def test_a_cluster_checks_its_disk_too(tmp_path, out, resize_disk):
    source = write(tmp_path / "tars", {"0.tar": awkward.tar(contents(photos(tmp_path / "in")))})
    resize_disk(250_000)
    with pytest.raises(gandata.DatasetError, match="needs about"):
        convert(source, out, beam_options=["--runner=BundleBasedDirectRunner"])


@pytest.mark.parametrize("flags", [None, ["--runner=BundleBasedDirectRunner"]])
def test_copies_of_a_stores_archive_make_way_for_the_dataset(s3, tmp_path, out, resize_disk, flags):
    archive = awkward.tar({f"{n}.png": encoded(noise(60, 60, 3, seed=n)) for n in range(12)})
    upload(root := f"{s3}/{tmp_path.name}", {"a.tar": archive})
    resize_disk(int(1.3 * len(archive)))
    with mock.patch("gandata._sources.files.mirrors._SHARE_OF_DISK", 1):
        assert convert(f"{root}/a.tar", out, beam_options=flags).splits == {"train": 12}


def test_a_limit_counts_and_an_old_dataset_stays_until_it_is_replaced(source, out, resize_disk):
    resize_disk(250_000)
    convert(source, out, limit=12)
    convert(source, out, limit=12)  # it is up to date, and so needs no room
    before = contents(out)
    with pytest.raises(gandata.DatasetError, match="stays until the new one is whole"):
        convert(source, out, limit=12, overwrite=True)
    assert before.items() <= contents(out).items()


def test_finished_shards_need_no_room_again(source, out, resize_disk):
    with pytest.raises(gandata.DatasetError, match="Finished shards are kept"):
        convert(write(source, {"bad.jpg": b"?"}), out, shards=8)
    resize_disk(used(out) + 120_000)
    (source / "bad.jpg").unlink()
    assert convert(source, out, shards=8).splits == {"train": COUNT}


def test_one_split_is_not_judged_by_another(out, resize_disk):
    small, large = encoded(noise(4, 4, 3)), encoded(noise(100, 100, 3))
    resize_disk(500_000)
    convert({"train": [large] * 5, "test": [small] * 200}, out)
    assert used(out) < 500_000


def test_a_disk_that_compresses_is_given_its_chance(tmp_path, out, resize_disk, monkeypatch):
    flat = [encoded(np.zeros((200, 200, 3), np.uint8))] * 20
    resize_disk(100_000)
    with pytest.raises(gandata.DatasetError, match=r"needs about 2\.4 MB"):
        convert(flat, out, encoding="raw")
    mounts = f"a / ext4 rw 0 0\nb {tmp_path.resolve()} btrfs rw,compress=zstd:3 0 0\n"
    monkeypatch.setattr(disk, "_MOUNTS", str(write(tmp_path, {"mounts": mounts}) / "mounts"))
    assert convert(flat, out, encoding="raw").splits == {"train": 20}


def test_with_ample_room_nothing_is_rendered_twice(source, out, resize_disk, monkeypatch):
    resize_disk(10**9)
    monkeypatch.setattr(estimate.Estimate, "extend", lambda *_: pytest.fail("it took a sample"))
    convert(source, out)


def test_a_store_or_a_mount_that_reports_no_size_has_no_limit(out, resize_disk):
    resize_disk(0)
    assert disk.free_bytes(Location(str(out))) is disk.free_bytes(Location("s3://b/d")) is None


@pytest.mark.parametrize("share", [0.02, 0.3, 0.9, 0.99])
def test_the_low_estimate_of_a_mix_of_sizes_is_below_the_truth(share):
    random = np.random.default_rng(0)
    for seen in [8, 32, 256] * 30:
        sizes = np.where(random.random(5000) < share, 20_000, 1000).tolist()
        found = estimate.Estimate(None, None, [], len(sizes))
        found.sizes = sizes[:seen]
        assert found.least <= sum(sizes)


def test_a_dry_run_gives_its_estimate_despite_a_dangling_link(source, out):
    (source / "gone.jpg").symlink_to("nowhere")
    assert f"train {COUNT + 1}" in cli("convert", source, out, "--dry-run").stdout
