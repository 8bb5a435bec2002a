"""A source has changed if its files' bytes have, whatever their names, sizes and times say."""

# ruff: noqa: F811

import io
import os
import shutil
import tarfile

import numpy as np
import pytest

from gandata import DatasetError
from gandata._convert.plan import checksums, choices, planner
from gandata._storage import s3
from gandata._write import gate
from gandata._write.reuse import policy
from tests.storage.test_stores import only_s3, store  # noqa: F401
from tests.support.helpers import (
    cli,
    contents,
    convert,
    encoded,
    examples,
    identities,
    noise,
    upload,
    write,
)
from tests.write.test_reuse import rendered  # noqa: F401


def bitmaps(seeds):
    return {f"{n}.bmp": encoded(noise(4, 4, 3, seed=seed), "BMP") for n, seed in enumerate(seeds)}


def unpacked(folder, files):
    """As from an archive, in which all files have one time."""
    for path in write(folder, files).iterdir():
        os.utime(path, (1.7e9, 1.7e9))
    return folder


def tarred(path, files):
    with tarfile.open(path := path.with_suffix(".tar"), "w") as archive:
        for name, data in files.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    os.utime(path, (1.7e9, 1.7e9))
    return path


@pytest.mark.parametrize("form", [unpacked, tarred])
def test_swapped_files_are_noticed_and_only_they_are_rendered(
    tmp_path,
    out,
    form,
    rendered,
):
    convert(form(tmp_path / "in", bitmaps(range(6))), out)
    source = form(tmp_path / "in", bitmaps([1, 0, *range(2, 6)]))
    with pytest.raises(DatasetError, match="changed: 0 examples added, 0 removed and 2 altered"):
        convert(source, out)
    rendered.clear()
    convert(source, out, overwrite=True)
    assert len(rendered) == 2
    np.testing.assert_array_equal(examples(out)["0.bmp"]["image"], noise(4, 4, 3, seed=1))


def test_a_second_release_gets_its_own_pictures(tmp_path, out):
    for release, count in enumerate((40, 41)):
        files = bitmaps(range(100 * release, 100 * release + count))
        files |= {f"{n}.txt": f"release {release}" for n in range(count)}
        source = unpacked(tmp_path / str(release), files)
        convert(source, out, fields={"caption": ".txt"}, overwrite=True)
    convert(source, tmp_path / "clean", fields={"caption": ".txt"})
    assert contents(out) == contents(tmp_path / "clean")


def test_a_fresh_copy_is_up_to_date_and_a_stores_checksums_spare_the_reading(
    store,
    tmp_path,
    out,
):
    convert(source := unpacked(tmp_path / "in", files := bitmaps(range(40))), out)
    before = identities(out)
    upload(store.root, files)
    store.requests.clear()
    for copy in (shutil.copytree(source, tmp_path / "new", copy_function=shutil.copy), store.root):
        assert "is up to date" in cli("convert", copy, out, "--workers", 1).stdout
    assert identities(out) == before
    assert len({request.path for request in store.requests if ".bmp" in request.path}) < 40
    upload(store.root, bitmaps([1, 0]))
    with pytest.raises(DatasetError, match="2 altered"):
        convert(store.root, out)


@only_s3
def test_a_store_whose_tags_are_no_checksums_is_read(store, tmp_path, out, monkeypatch):
    def stamp(size, described, real=s3._stamp):
        return real(size, described | {"ETag": "1" * 32})

    monkeypatch.setattr(s3, "_stamp", stamp)
    upload(store.root, bitmaps(range(6)))
    convert(store.root, out)
    convert(write(tmp_path / "in", bitmaps(range(6))), out)
    upload(store.root, bitmaps([1, 0]))
    with pytest.raises(DatasetError, match="2 altered"):
        convert(store.root, out)


def test_a_tar_in_a_store_goes_by_its_checksum(store, tmp_path, out):
    for name, seeds in (("a", [0, 1, 2]), ("copy", [0, 1, 2]), ("swapped", [1, 0, 2])):
        upload(store.root, {f"{name}.tar": tarred(tmp_path / name, bitmaps(seeds)).read_bytes()})
    assert convert(f"{store.root}/a.tar", out) == convert(f"{store.root}/copy.tar", out)
    with pytest.raises(DatasetError, match="have changed"):
        convert(f"{store.root}/swapped.tar", out)


def test_a_file_that_is_swapped_after_planning_stops_the_run(tmp_path, out, monkeypatch):
    def late(*arguments, real=policy.for_conversion):
        unpacked(tmp_path / "in", bitmaps([1, 0]))
        return real(*arguments)

    monkeypatch.setattr(planner.policy, "for_conversion", late)
    with pytest.raises(DatasetError, match="has changed since it was listed"):
        convert(unpacked(tmp_path / "in", bitmaps(range(6))), out)


def test_a_limit_spares_reading_most_files(tmp_path, out, monkeypatch):
    def counted(*arguments, real=checksums.with_md5):
        read.append(arguments)
        return real(*arguments)

    read, source = [], write(tmp_path / "in", bitmaps(range(200)))
    monkeypatch.setattr(checksums, "with_md5", counted)
    convert(source, out, limit=3)
    assert len(read) < 30
    for key in examples(out):
        right = (source / key).read_bytes()
        write(source, {key: bitmaps([999])["0.bmp"]})
        with pytest.raises(DatasetError, match="1 altered"):
            convert(source, out, limit=3)
        write(source, {key: right})


def test_a_renderer_that_could_read_a_skipped_file_changes_nothing(tmp_path, out, monkeypatch):
    source = write(tmp_path / "in", bitmaps(range(6)) | {"new.bmp": b"a format to come"})
    convert(source, out, on_error="skip")
    before = contents(out)

    def content(root, file, real=gate._content):
        return bitmaps([9])["0.bmp"] if file.name == "new.bmp" else real(root, file)

    monkeypatch.setattr(gate, "_content", content)
    monkeypatch.setattr(choices, "RENDERER", choices.RENDERER + 1)
    convert(source, out, on_error="skip")
    assert contents(out) == before
    assert convert(source, out, on_error="skip", overwrite=True).splits == {"train": 7}
