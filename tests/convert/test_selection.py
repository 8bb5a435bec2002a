"""Which examples `--holdout` moves, and which `--exclude` leaves out."""

import pytest

from gandata import DatasetError, DataWarning
from tests.support import awkward
from tests.support.helpers import convert, examples, picture, write


def held_out(source, dest):
    convert(source, dest, holdout=0.3)
    sides = [
        {e["image"].tobytes() for e in examples(dest, s).values()} for s in ("train", "validation")
    ]
    assert not sides[0] & sides[1]
    return sides[1]


def test_an_image_keeps_its_side_whatever_it_is_called_and_wherever_it_lies(tmp_path):
    files = {f"cats/{n}.png": picture(str(n)) for n in range(30)}
    first = held_out(write(tmp_path / "in", files), tmp_path / "first")
    assert 3 < len(first) < 16
    files |= {f"dogs/{n} (copy).png": picture(str(n)) for n in range(30)}
    write(tmp_path, {"a.zip": awkward.zipped(files), "a.tgz": awkward.tarred(files)})
    for source in (write(tmp_path / "in", files), tmp_path / "a.zip", tmp_path / "a.tgz"):
        assert held_out(source, tmp_path / f"{source.name}-out") == first


@pytest.fixture
def excluding(tmp_path, monkeypatch):
    files = {f"in/wrap/{name}/{n}.png": picture(name) for name in ("cat", "dog") for n in range(2)}
    monkeypatch.chdir(write(tmp_path, files))

    def count(text):
        write(tmp_path, {"drop.txt": text})
        return convert("in", "out", exclude="drop.txt", dry_run=True).splits["train"]

    return count


@pytest.mark.parametrize("start", ["", "./wrap/", "in/wrap/", "./in//wrap/", "/home/me/in/wrap/"])
@pytest.mark.parametrize("end", ["\n", "\0"])
def test_a_list_works_as_find_prints_it(excluding, start, end):
    assert excluding(f"{start}cat/0.png{end}{start}dog/1.png{end}") == 2


@pytest.mark.parametrize(
    "line", ["other/cat/0.png", "0.png", "cat/0", "Cat/0.jpg", "cat/0.png,bad"]
)
def test_a_list_that_only_resembles_the_files_stops_the_run(excluding, line):
    with pytest.raises(DatasetError, match="exclude= matches nothing.*the source's cat/0.png"):
        excluding(line)


def test_a_list_of_other_files_is_harmless(excluding):
    with pytest.warns(DataWarning, match="2 keys that the source lacks"):
        assert excluding("gone.png\nfox/0.png") == 4
