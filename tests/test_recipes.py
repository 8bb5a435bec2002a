"""The code blocks of docs/recipes.md, run as they stand on small inputs with the real layouts."""

import importlib.util
import json
import re
import shlex
import subprocess
import uuid
from pathlib import Path

import numpy as np
import pytest

import gandata
from tests.awkward import tar
from tests.helpers import (
    ROOT,
    class_names,
    cli,
    contents,
    download,
    encoded,
    photo,
    python,
    upload,
    write,
)

SECTIONS = dict(
    section.split("\n", 1) for section in (ROOT / "docs/recipes.md").read_text().split("\n## ")[1:]
)
GAN = "A conditional GAN on an imbalanced folder"
PIX2PIX = "pix2pix"
CAPTIONS = "A captioned set into PyTorch"
IMAGENET = "ImageNet from its tars to Dataflow"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def blocks(recipe, language):
    return re.findall(rf"```{language}\n(.*?)```", SECTIONS[recipe], re.DOTALL)


def convert_by(command, *more):
    """Run a command of the page in this process, and without the seconds that a pool takes."""
    program, verb, *arguments = shlex.split(command.replace("\\\n", ""))
    assert (program, verb) == ("gandata", "convert")
    return cli(verb, "--workers", 1, *arguments, *more)


def assert_no_warning(result):
    expected = ("Found", "Writing", "Labels come", "Splits by folder")
    assert all(line.startswith(expected) for line in result.stderr.splitlines()), result.stderr


def run_python(recipe):
    [code] = blocks(recipe, "python")
    exec(compile(code, "recipes.md", "exec"), names := {})
    return names


def assert_both_models_trained(names):
    assert np.isfinite(names["losses"]).all()
    assert [int(optimizer.iterations) for optimizer in names["optimizers"]] == [3, 3]


def flat_jpeg(level, width, height):
    """An image whose grey level tells which example it is, through any crop or resize."""
    return encoded(np.full((height, width, 3), level, np.uint8), "JPEG")


def levels(images):
    return np.rint((np.mean(images, (1, 2, 3)) + 1) * 127.5)


def test_every_recipe_has_a_test():
    assert list(SECTIONS) == [GAN, PIX2PIX, CAPTIONS, IMAGENET]


def test_the_conditional_gan_sees_every_class_equally_often():
    birds = {"robin": (10, 50), "sparrow": (100, 120), "wren": (1, 190)}  # count and grey level
    write(
        Path("birds"),
        {
            f"{name}/{n + 1:04d}.jpg": flat_jpeg(level, 40 + n, 50)
            for name, (count, level) in birds.items()
            for n in range(count)
        },
    )
    assert_no_warning(convert_by(*blocks(GAN, "sh")))
    names = run_python(GAN)
    assert_both_models_trained(names)

    batches = list(names["batches"].take(10).as_numpy_iterator())
    images, labels, z = (np.concatenate([b[n] for b in batches]) for n in ("image", "label", "z"))
    assert gandata.info("data/birds").classes == tuple(birds)
    np.testing.assert_allclose(labels.sum(0), [160, 160, 160], atol=1)
    np.testing.assert_allclose(levels(images), labels @ [50, 120, 190], atol=1)
    assert len(np.unique(z, axis=0)) == 480  # although the one wren comes 160 times


def test_pix2pix_gets_aligned_pairs():
    # The right half is the darker one, and the left half is its negative.
    rights = [photo(256, 256, seed=100 * n) // 2 for n in range(4)]
    files = ["train/1.jpg", "train/2.jpg", "val/1.jpg", "test/1.jpg"]
    pairs = [encoded(np.hstack([255 - right, right]), "JPEG", quality=98) for right in rights]
    write(Path("facades"), dict(zip(files, pairs, strict=True)))
    assert_no_warning(convert_by(*blocks(PIX2PIX, "sh")))
    assert gandata.info("data/facades").splits == {"train": 2, "validation": 1, "test": 1}
    names = run_python(PIX2PIX)
    assert_both_models_trained(names)

    seen = set()
    for batch in names["batches"].take(4).as_numpy_iterator():
        for image, target in zip(batch["image"], batch["target"], strict=True):
            assert image.shape == target.shape == (256, 256, 3) and image.mean() < target.mean()
            error = np.abs(image + target).mean()
            for axis in (0, 1):  # JPEG's own error is far below that of a shift by one pixel.
                assert 2 * error < np.abs(np.roll(image, 1, axis) + target).mean()
            seen.add(image.tobytes())
    assert len(seen) == 8


REPORT_THE_BATCHES = """
if __name__ == "__main__":
    import json, sys
    pairs = [
        (caption, round((image.mean().item() + 1) * 127.5))
        for images, captions in loader
        for image, caption in zip(images, captions, strict=True)
    ]
    print(json.dumps([pairs, step, loss.item(), "tensorflow" in sys.modules]))
"""


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
def test_captions_reach_pytorch_with_their_images():
    captions = {f"a café wall, in grey number {n}": 10 + 15 * n for n in range(16)}
    for n, (caption, level) in enumerate(captions.items()):
        files = {f"{n:05d}.jpg": flat_jpeg(level, 80 + n, 70), f"{n:05d}.txt": caption + "\n"}
        write(Path("captioned"), files)
    assert_no_warning(convert_by(*blocks(CAPTIONS, "sh")))

    # The script has its own process, since DataLoader would fork this one and TensorFlow's threads.
    [code] = blocks(CAPTIONS, "python")
    Path("train.py").write_text(code + REPORT_THE_BATCHES)
    pairs, steps, loss, has_tensorflow = json.loads(python("train.py", cwd=Path.cwd()).stdout)
    assert steps == 4 and np.isfinite(loss) and not has_tensorflow
    assert len(pairs) == 32 and dict(pairs[:16]) == dict(pairs[16:]) == captions


WORDNET_IDS = ["n01440764", "n01443537", "n15075141"]
VALIDATION = {f"ILSVRC2012_val_{n + 1:08d}": WORDNET_IDS[c] for n, c in enumerate([2, 0, 1, 0])}


@pytest.fixture
def imagenet(tmp_path, monkeypatch):
    """Write the three downloads, and arrange them by the recipe's first block."""
    monkeypatch.chdir(tmp_path)

    def image(wordnet_id, number):
        return flat_jpeg(50 + 70 * WORDNET_IDS.index(wordnet_id), 300 + number, 375 - number)

    classes = {
        f"{w}.tar": tar({f"{w}_{n}.JPEG": image(w, n) for n in (18, 96)}) for w in WORDNET_IDS[::-1]
    }
    validation = {f"{name}.JPEG": image(w, n) for n, (name, w) in enumerate(VALIDATION.items())}
    rows = [f"{name},{w} 85 1 299 272 {w} 5 9 60 70 \n" for name, w in VALIDATION.items()]
    write(
        Path.cwd(),
        {
            "ILSVRC2012_img_train.tar": tar(classes),
            "ILSVRC2012_img_val.tar": tar(validation),
            "LOC_val_solution.csv": "".join(["ImageId,PredictionString\n", *reversed(rows)]),
        },
    )
    subprocess.run(["sh", "-ec", blocks(IMAGENET, "sh")[0]], check=True)


def test_imagenet_converts_locally_and_trains_on_random_crops(imagenet):
    assert_no_warning(convert_by(blocks(IMAGENET, "sh")[1]))
    assert gandata.info("data/imagenet").classes == tuple(WORDNET_IDS)
    assert class_names("data/imagenet") == {
        "train": {f"train/{w}/{w}_{n}.JPEG": w for w in WORDNET_IDS for n in (18, 96)},
        "validation": {f"ILSVRC2012_img_val/{name}.JPEG": w for name, w in VALIDATION.items()},
    }
    names = run_python(IMAGENET)
    assert np.isfinite(names["loss"]) and int(names["optimizer"].iterations) == 3
    for images, labels, count in (("images", "labels", 8), ("held_out", "truth", 4)):
        assert names[images].shape == (count, 224, 224, 3)
        np.testing.assert_allclose(levels(names[images]), 50 + 70 * names[labels], atol=1)


def test_imagenets_dataflow_job_is_built(imagenet, gcs):
    root = f"{gcs}/{uuid.uuid4().hex}"
    copy, command = blocks(IMAGENET, "sh")[2].split("\n", 1)
    assert copy == "gcloud storage cp --recursive imagenet gs://BUCKET/"
    upload(f"{root}/imagenet", contents("imagenet"))
    for name, value in {"gs://BUCKET": root, "PROJECT": "project-1", "REGION": "us-east1"}.items():
        command = command.replace(name, value)

    result = convert_by(command, "--dry_run=True")
    assert "4 archives, for the workers to read" in result.stderr
    assert "built and not run" in result.stdout
    assert "gandata.json" not in download(f"{root}/data/imagenet")

    # gandata takes this runner for a cluster, so it runs Dataflow's steps in this process.
    convert_by(command.partition(" -- ")[0], "--", "--runner=BundleBasedDirectRunner")
    convert_by(blocks(IMAGENET, "sh")[1])
    assert gandata.info(f"{root}/data/imagenet") == gandata.info("data/imagenet")
