"""Converting again: unchanged pictures are copied, and the result is that of a clean run."""

import contextlib
import os
import random
import shutil
import zipfile

import numpy as np
import pytest

from gandata import DatasetError
from gandata._write import renderer
from tests.derive.test_derive import Killed
from tests.support.helpers import contents, convert, encoded, flip_byte, photo, write


@pytest.fixture
def rendered(monkeypatch):
    """A list that gains an item for each picture that is resized and encoded."""
    calls, real = [], renderer.finish
    monkeypatch.setattr(renderer, "finish", lambda *given: calls.append(1) or real(*given))
    monkeypatch.setattr(os, "fsync", lambda _: None)
    return calls


def files(n, seed=0):
    return {
        f"img/{n}.jpg": encoded(photo(24 + 2 * (n % 5), 20, n + seed), "JPEG"),
        f"img/{n}.txt": f"caption {n} {seed}",
        f"ann/{n}.png": encoded(photo(24 + 2 * (n % 5), 20, n)[..., 0] // 64),
    }


@pytest.mark.parametrize("seed", range(4))
def test_any_edits_and_kills_end_in_the_bytes_of_a_clean_run(
    tmp_path, out, rendered, monkeypatch, seed
):
    choose, folder = random.Random(seed), tmp_path / "in"
    for n in range(12):
        write(folder, files(n))
    options = {"images": "img/{id}", "fields": {"caption": ".txt"}, "shards": 2}
    options |= [{"size": 8}, {"size": 12, "fit": "shrink"}, {"size": 8, "encoding": "jpeg"}, {}][
        seed
    ]
    masks = {"fields": {"caption": ".txt", "ids": "ann/{id}"}, "kinds": {"ids": "mask"}}

    def source():
        if seed % 2 == 0:
            return folder
        with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
            for path in sorted(folder.rglob("*.*")):
                archive.write(path, path.relative_to(folder))
        return tmp_path / "in.zip"

    convert(source(), out, **options)
    edits = ["add", "remove", "alter", "caption", "shards", "exclude", "masks", "damage"]
    for turn, edit in enumerate(choose.sample(edits, len(edits)), 20):
        pictures, new = 1 + ("kinds" in options), 0
        present = sorted(int(path.stem) for path in folder.glob("img/*.jpg") if path.stem != "0")
        n = choose.choice(present)
        if edit == "add":
            new, _ = pictures, write(folder, files(turn))
        elif edit == "remove":
            for name in files(n):
                (folder / name).unlink()
        elif edit == "alter":
            new, _ = pictures, write(folder, {f"img/{n}.jpg": files(n, turn)[f"img/{n}.jpg"]})
        elif edit == "masks":
            new, options = len(present) + ("exclude" not in options), options | masks
        elif edit in ("shards", "exclude"):
            options |= {"shards": 3} if edit == "shards" else {"exclude": ["img/0.jpg"]}
        else:
            write(folder, {f"img/{k}.txt": f"{edit} {k}" for k in present})
            if edit == "damage":
                new, _ = pictures, flip_byte(max(out.glob("train*"), key=os.path.getsize), 40)
        is_killed, left, real = choose.random() < 0.4, [choose.randrange(4, 18)], os.replace

        def dying(*arguments, left=left, real=real):
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            real(*arguments)

        if is_killed:
            with monkeypatch.context() as patch, contextlib.suppress(Killed, DatasetError):
                patch.setattr(os, "replace", dying)
                convert(source(), out, overwrite=True, **options)
        rendered.clear()
        convert(source(), out, overwrite=True, **options)
        assert is_killed or len(rendered) == new, edit
        convert(source(), tmp_path / "clean", **options)
        assert contents(out) == contents(tmp_path / "clean"), edit
        shutil.rmtree(tmp_path / "clean")


def test_the_refusal_counts_the_changes_and_other_options_render_again(tmp_path, out, rendered):
    folder = tmp_path / "in"
    for n in range(9):
        write(folder, files(n))
    options = {"images": "img/{id}", "fields": {"caption": ".txt"}, "size": 8}
    convert(folder, out, **options)
    write(folder, files(20) | files(21) | files(22) | {"img/1.txt": "new"})
    (folder / "img/2.jpg").unlink()
    with pytest.raises(DatasetError, match="3 examples added, 2 removed and 1 altered"):
        convert(folder, out, exclude=["img/3.jpg"], shards=4, **options)
    with pytest.raises(DatasetError, match="made with size 8x8, not 4x4"):
        convert(folder, out, **options | {"size": 4})
    for more in ({"size": 4}, {"size": 4, "fit": "pad"}, {"size": 4, "fit": "pad"}):
        rendered.clear()
        convert(folder, out, overwrite=True, **options | more)
        assert len(rendered) == 11


def test_a_dataset_without_files_of_rows_says_what_it_can(out):
    convert(np.zeros((5, 4, 4), np.uint8), out)
    with pytest.raises(DatasetError, match="2 examples added, 0 removed, and maybe some altered"):
        convert(np.zeros((7, 4, 4), np.uint8), out)
