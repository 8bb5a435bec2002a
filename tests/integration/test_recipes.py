"""The code blocks of docs/recipes.md, run as they stand on small inputs with the real layouts."""

import re
import shlex
import shutil
import subprocess
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import gandata
from tests.support.awkward import tar
from tests.support.helpers import (
    ROOT,
    class_names,
    cli,
    contents,
    download,
    encoded,
    needs,
    photo,
    upload,
    write,
)

SECTIONS = dict(
    section.split("\n", 1) for section in (ROOT / "docs/recipes.md").read_text().split("\n## ")[1:]
)
GAN = "A conditional GAN on an imbalanced folder"
PIX2PIX = "pix2pix"
PLAIN = "A plain PyTorch loop"
TRAINER = "Hugging Face's Trainer"
FABRIC = "Fabric"
SCRIPTS = "diffusers' and timm's scripts"
LIGHTNING = "Captioned photos under Lightning"
ACCELERATE = "An SDXL-style step under Accelerate"
LATENTS = "Latents in aspect buckets"
CAPTIONS = "New captions and a quality score"
FEATURES = "Features for evaluation"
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


def run_python(recipe, old="", new=""):
    [code] = blocks(recipe, "python")
    assert old in code
    exec(compile(code.replace(old, new), "recipes.md", "exec"), names := {"seen": []})
    return names


def flat_jpeg(level, width, height):
    """An image whose grey level tells which example it is, through any crop or resize."""
    return encoded(np.full((height, width, 3), level, np.uint8), "JPEG")


def levels(images):
    return np.rint((np.mean(images, (1, 2, 3)) + 1) * 127.5)


def test_every_recipe_has_a_test():
    assert list(SECTIONS) == [
        PLAIN,
        TRAINER,
        LIGHTNING,
        FABRIC,
        ACCELERATE,
        SCRIPTS,
        LATENTS,
        CAPTIONS,
        FEATURES,
        GAN,
        PIX2PIX,
        IMAGENET,
        "Whole trainers",
    ]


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

    seen = set()
    for batch in names["batches"].take(4).as_numpy_iterator():
        for image, target in zip(batch["image"], batch["target"], strict=True):
            assert image.shape == target.shape == (256, 256, 3) and image.mean() < target.mean()
            error = np.abs(image + target).mean()
            for axis in (0, 1):  # JPEG's own error is far below that of a shift by one pixel.
                assert 2 * error < np.abs(np.roll(image, 1, axis) + target).mean()
            seen.add(image.tobytes())
    assert len(seen) == 8


@pytest.fixture
def captioned():
    """Each caption's grey level."""
    captions = {f"a café wall, in grey number {n}": 10 + 15 * n for n in range(16)}
    for n, (caption, level) in enumerate(captions.items()):
        files = {
            f"{n:05d}.jpg": flat_jpeg(level, 40 + 80 * (n % 2), 70),
            f"{n:05d}.txt": caption + "\n",
        }
        write(Path("captioned"), files)
    assert_no_warning(convert_by(*blocks(LIGHTNING, "sh")))
    return captions


def stopped_and_resumed(recipe, line, noted, stop, saved):
    """What a run notes before that line: when it is resumed after `stop` steps, and unbroken."""
    indent = re.match(" *", line)[0]

    def run(stop):
        noting = f"{indent}assert len(seen) != {stop}; seen.append({noted})\n"
        return run_python(recipe, line, noting + line)["seen"]

    with pytest.raises(AssertionError):
        run(stop)
    rest = run(None)
    shutil.rmtree(saved) if Path(saved).is_dir() else Path(saved).unlink()
    return rest, run(None)


@pytest.fixture
def photos():
    """Cats are dark and dogs are light."""
    for split, count in (("train", 21), ("val", 5)):
        for n in range(count):
            name, level = (("cat", 10 + n), ("dog", 200 + n))[n % 2]
            write(Path("photos"), {f"{split}/{name}/{n}.jpg": flat_jpeg(level, 240 + n, 230)})
    assert_no_warning(convert_by(*blocks(PLAIN, "sh")))


@needs("torch")
def test_the_plain_loop_sees_each_photo_in_each_epoch(photos, monkeypatch):
    import torch

    monkeypatch.setenv("LOCAL_RANK", "0")
    group = "init_process_group('gloo', store=torch.distributed.HashStore(), rank=0, world_size=1)"
    [code] = blocks(PLAIN, "python")
    code = code.replace("init_process_group()", group) + "        seen.append(batch)"
    try:
        exec(code, names := {"seen": []})
    finally:
        torch.distributed.destroy_process_group()
    assert [len(batch["label"]) for batch in names["seen"]] == [8, 8, 5] * 3
    for batch in (*names["seen"], *names["validation"]):
        assert batch["image"].shape[1:] == (3, 224, 224)
        assert (batch["image"].mean((1, 2, 3)) > 0).tolist() == (batch["label"] == 1).tolist()


@needs("transformers")
def test_hugging_faces_trainer_goes_on_from_its_checkpoint(photos):
    noted = "(pixel_values[:, 0, 0, 0].tolist(), labels.tolist())"
    rest, whole = stopped_and_resumed(TRAINER, "        logits = ", noted, 4, "run")
    assert rest == whole[4:] and [len(labels) for _, labels in whole] == [8, 8, 5] * 3 + [5]


@needs("lightning")
def test_lightning_goes_on_from_its_checkpoint(captioned):
    line = "        return (self.network("
    rest, whole = stopped_and_resumed(LIGHTNING, line, "batch", 3, "checkpoints")
    assert [batch["caption"] for batch in rest] == [batch["caption"] for batch in whole[3:]]
    assert len(whole) == 6 and len({batch["image"].shape for batch in whole}) == 2
    assert levels(rest[0]["image"].numpy()).tolist() == list(map(captioned.get, rest[0]["caption"]))


@needs("lightning")
def test_fabric_goes_on_from_its_checkpoint(captioned):
    line = "        loss = "
    rest, whole = stopped_and_resumed(FABRIC, line, "batch['caption']", 3, "fabric.ckpt")
    assert rest == whole[3:] and len(set(map(tuple, whole))) == 6


@needs("accelerate")
@pytest.mark.parametrize("stop", [2, 3])
def test_accelerate_resumes_with_the_same_dropped_captions(captioned, stop, monkeypatch):
    monkeypatch.setitem(SECTIONS, ACCELERATE, SECTIONS[ACCELERATE].replace("(1024,", "(256,"))
    noted = "(captions, time_ids.tolist())"
    rest, whole = stopped_and_resumed(ACCELERATE, "        noise = ", noted, stop, "state")
    assert rest == whole[stop:] and 0 < sum(captions.count("") for captions, _ in whole) < 16
    assert whole[0][1][0][:2] in ([70, 40], [70, 120]) and whole[:2] != whole[2:4] != whole[4:]


@needs("torch")
def test_the_lines_for_other_peoples_scripts(photos):
    def steps(image):
        return np.array(image.resize((4, 4)))

    arguments = {"train_data_dir": "data/photos", "data_dir": "data/photos", "aa": None}
    names = {
        "args": SimpleNamespace(**arguments, train_batch_size=4, batch_size=4),
        "timm": SimpleNamespace(data=SimpleNamespace(create_transform=lambda **_: steps)),
    }
    names |= {"gandata": gandata, "Image": Image, "augmentations": steps, "data_config": {}}
    exec("".join(blocks(SCRIPTS, "python")), names)
    assert sum(len(batch["input"]) for batch in names["train_dataloader"]) == len(names["dataset"])
    assert [len(labels) for _, labels in names["loader_train"]] == [4] * 5
    assert [len(labels) for _, labels in names["loader_eval"]] == [4, 1]


@needs("torch")
def test_latents_are_trained_on_without_the_images(captioned):
    names = run_python(LATENTS)
    shutil.rmtree("data/captioned")
    [batch, _] = gandata.Loader("data/latents", batch_size=8, augment=[names["pick"]])
    assert levels(batch["latent"]).tolist() == list(map(captioned.get, batch["caption"]))
    assert "flipped" not in batch and batch["latent"].shape[1:] in ((3, 24, 40), (3, 40, 24))


def test_the_better_half_gets_new_captions():
    for n in range(16):
        write(
            Path("captioned"),
            {f"{n}.png": encoded(photo(64, 64) // (1 + n)), f"{n}.txt": f"wall {n}"},
        )
    convert_by(*blocks(LIGHTNING, "sh"))
    [batch] = run_python(CAPTIONS)["loader"]
    assert sorted(batch["caption"]) == [f"a photo of wall {n}" for n in range(8)]


@needs("torch")
def test_features_give_a_distance_and_the_nearest_keys(captioned, monkeypatch):
    import torch

    def model(images):
        return SimpleNamespace(pooler_output=images.mean((2, 3)))

    stand_in = SimpleNamespace(AutoModel=SimpleNamespace(from_pretrained=lambda _: model))
    monkeypatch.setitem(sys.modules, "transformers", stand_in)
    evaluate = run_python(FEATURES)["evaluate"]
    samples = torch.tensor(list(captioned.values())).reshape(-1, 1, 1, 1).expand(-1, 3, 4, 4) / 255
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    samples = (samples - mean) / deviation
    assert evaluate(samples) == (pytest.approx(0, abs=1e-3), [f"{n:05d}.jpg" for n in range(16)])
    assert evaluate(samples + 0.5)[0] == pytest.approx(3 * 0.5**2, rel=0.01)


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
    for name, count in (("train", 8), ("validation", 4)):
        images, labels = next(iter(names[name]))
        assert images.shape == (count, 224, 224, 3)
        np.testing.assert_allclose(levels(images), 50 + 70 * labels, atol=1)


def test_imagenets_dataflow_job_is_built(imagenet, gcs):
    root = f"{gcs}/{uuid.uuid4().hex}"
    copy, command = blocks(IMAGENET, "sh")[2].split("\n", 1)
    assert copy == "gcloud storage cp --recursive imagenet gs://BUCKET/"
    upload(f"{root}/imagenet", contents("imagenet"))
    for name, value in {"gs://BUCKET": root, "PROJECT": "project-1", "REGION": "us-east1"}.items():
        command = command.replace(name, value)

    result = convert_by(command, "--dry_run=True")
    assert re.search("4 archives: .* for the workers to read", result.stderr)
    assert "built and not run" in result.stdout
    assert "gandata.json" not in download(f"{root}/data/imagenet")

    # gandata takes this runner for a cluster, so it runs Dataflow's steps in this process.
    convert_by(command.partition(" -- ")[0], "--", "--runner=BundleBasedDirectRunner")
    convert_by(blocks(IMAGENET, "sh")[1])
    assert gandata.info(f"{root}/data/imagenet") == gandata.info("data/imagenet")
