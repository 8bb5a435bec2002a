"""Aspect buckets and ragged fields: one shape to a batch, with nothing dropped."""

import itertools
import json
import random
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import gandata
from gandata import AspectBuckets, augment
from gandata._order.buckets import all_shapes, assign
from tests.support import reference_order
from tests.support.batches import assert_same_batches, take, unchanged
from tests.support.helpers import cli, convert, encoded, flip_byte, photo

BUCKETS = AspectBuckets(32, step=8)
CHOOSE = random.Random(0)
SIZES = [(2 * CHOOSE.randrange(12, 60), 2 * CHOOSE.randrange(12, 60)) for _ in range(60)]


def source(n):
    return photo(*SIZES[n][::-1], seed=n)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    rows = (
        {
            "key": str(n),
            "image": encoded(source(n)),
            "low": np.asarray(Image.fromarray(source(n)).reduce(2)),
            "ids": np.indices(size).transpose(1, 2, 0) @ [[200], [1]],  # each pixel's place
            "label": "aaab"[n % 4],
        }
        for n, size in enumerate(SIZES)
    )
    convert(
        rows, path := tmp_path_factory.mktemp("photos") / "data", kinds={"ids": "mask"}, shards=3
    )
    return path


def keys(path, steps, **options):
    options = {"size": BUCKETS, "batch_size": 4, "fields": ["key"]} | options
    return [list(map(int, batch["key"])) for batch in take(gandata.Loader(path, **options), steps)]


def test_the_shapes():
    shapes = all_shapes(AspectBuckets(1024))
    assert {(896, 1152), (832, 1216), (768, 1344), (640, 1536), (1024, 1024)} <= set(shapes)
    assert shapes == sorted(s[::-1] for s in shapes) and all(max(s) <= 4 * min(s) for s in shapes)
    for arguments, words in [
        ((), "needs a size"),
        ((32,), "smaller step"),
        ((1.5,), "whole number"),
        (([512, 1024],), "several sizes"),
    ]:
        with pytest.raises(ValueError, match=words):
            AspectBuckets(*arguments)


@pytest.mark.parametrize("sizes", [(256,), (128, 256, 512)])
@pytest.mark.parametrize("min_count", [1, 9, 1000])
def test_images_take_the_shapes_that_the_specification_gives(sizes, min_count):
    sides, buckets = (
        np.random.default_rng(0).integers(101, 900, (300, 2)),
        AspectBuckets(*sizes, step=32),
    )
    levels = [all_shapes(AspectBuckets(size, step=32)) for size in sizes]
    found = [all_shapes(buckets)[n] for n in assign(buckets, sides, min_count)]
    assert found == reference_order.buckets_of(sides.tolist(), levels, min_count)
    assert min(Counter(found).values()) >= min(min_count, 300)


@pytest.mark.parametrize("weights", [None, {"a": 1, "b": 3}])
def test_the_order_follows_its_specification_on_any_number_of_hosts(photos, weights):
    stored = list(map(int, gandata.Reader(photos).column("key")))
    chosen = dict(enumerate(reference_order.buckets_of(SIZES, [all_shapes(BUCKETS)], 4)))
    groups = [lambda n: n % 4 < 3, lambda n: n % 4 == 3] if weights else [lambda n: True]
    members = [
        [[n for n in stored if chosen[n] == shape and has(n)] for has in groups]
        for shape in sorted(set(chosen.values()))
    ]
    right = reference_order.shaped_stream(
        members, [0.25, 0.75] if weights else [1.0], 4, 60, seed=5
    )
    assert keys(photos, 60, seed=5, classes=weights) == right
    later = [
        keys(photos, 9, seed=5, classes=weights, start_step=51, host_index=h, host_count=2)
        for h in (0, 1)
    ]
    assert [a + b for a, b in zip(*later, strict=True)] == right[51:]


def test_the_order_is_frozen(photos):
    assert keys(photos, 3, seed=1) == FROZEN[0]
    assert keys(photos, 1, start_step=10**9, balance=True) == FROZEN[1]


FROZEN = [[0, 55, 54, 2], [37, 30, 38, 43], [48, 20, 19, 3]], [[28, 38, 35, 40]]


def test_nothing_is_dropped_and_groups_keep_their_shares(photos):
    stream = keys(photos, 20 * 15)
    for epochs in (3, 7, 20):
        counts = np.bincount(np.ravel(stream[: 15 * epochs]), minlength=60)
        assert np.abs(counts - epochs).max() <= 2
    drawn = np.ravel(keys(photos, 300, balance=True, select=np.arange(60) % 3 > 0))
    assert np.mean(drawn % 4 == 3) == pytest.approx(0.5, abs=0.02) and len(set(drawn)) == 40


@pytest.mark.parametrize(
    "more", [[], [augment.crop(16), augment.flip()], [augment.pad_crop(2, -1)]]
)
def test_the_conditioning_is_true_and_pictures_stay_aligned(photos, more):
    buckets, flips = AspectBuckets(32, step=8, crop="random"), set()
    options = {"fields": ["key", "image", "low", "ids"], "augment": [augment.flip(), *more]}
    for batch in take(gandata.Loader(photos, batch_size=4, size=buckets, **options), 12):
        shape = dict(enumerate(reference_order.buckets_of(SIZES, [all_shapes(BUCKETS)], 4)))
        for key, image, low, ids, size, (top, left) in zip(*batch.values(), strict=True):
            assert tuple(size) == SIZES[int(key)]
            scaled = np.rint(size * max(shape[int(key)] / size)).astype(int)[::-1]
            inner = ids[4:-4, 4:-4, 0]
            flips.add(is_flipped := inner[0, 0] > inner[0, -1])
            step, (height, width, _) = -1 if is_flipped else 1, image.shape
            region = slice(top + 4, top + height - 4), slice(left + 4, left + width - 4)
            whole = np.asarray(Image.fromarray(source(int(key))).resize(scaled, Image.LANCZOS))
            assert np.abs(whole[:, ::step][region] - image[4:-4, 4:-4].astype(float)).mean() < 0.6
            places = (np.indices(scaled[::-1]).transpose(1, 2, 0) + 0.5) * size / scaled[::-1]
            assert (
                np.abs(np.dstack(np.divmod(inner, 200)) + 0.5 - places[:, ::step][region]).max()
                < 0.51
            )
            halved = np.asarray(Image.fromarray(image).reduce(2), float)
            assert np.abs(halved - low)[2:-2, 2:-2].mean() < 4
    assert flips == {True, False}


@pytest.mark.parametrize("first", [[], [unchanged]])
def test_load_gives_the_same_batches(photos, first):
    steps = [
        *first,
        augment.flip(),
        augment.pad_crop(2),
        augment.crop((8, 16)),
        augment.flip(),
        augment.color_jitter(),
    ]
    options = {"batch_size": 4, "size": AspectBuckets(32, step=8, crop="random"), "augment": steps}
    assert_same_batches(
        take(gandata.Loader(photos, **options), 6), gandata.load(photos, **options), 0.01
    )


def test_evaluation_goes_through_the_shapes(photos):
    options = {
        "batch_size": 4,
        "size": BUCKETS,
        "pad": True,
        "host_count": 2,
        "fields": ["key", "image"],
    }
    hosts = [list(gandata.EvalLoader(photos, "train", host_index=h, **options)) for h in (0, 1)]
    shapes = [[batch["image"].shape for batch in own] for own in hosts]
    assert shapes[0] == shapes[1] == sorted(shapes[0])
    seen = [k for b in itertools.chain(*hosts) for k in itertools.compress(b["key"], b["mask"])]
    assert sorted(map(int, seen)) == list(range(60))
    assert_same_batches(hosts[1], gandata.load_eval(photos, "train", host_index=1, **options))
    short = list(gandata.EvalLoader(photos, "train", batch_size=4, size=BUCKETS))
    assert_same_batches(short, gandata.load_eval(photos, "train", batch_size=4, size=BUCKETS))
    assert sum(len(batch["image"]) for batch in short) == 60


def test_what_cannot_work_is_refused_by_name(photos):
    for options, words in [
        ({"augment": augment.rotate90()}, "rotate90 can't follow"),
        ({"augment": augment.random_crop(8)}, "random_crop can't follow"),
        ({"size": AspectBuckets((9, 16))}, "multiple of 2"),
        ({"shuffle": "windows"}, "can't serve aspect buckets"),
    ]:
        with pytest.raises(ValueError, match=words):
            gandata.load(photos, batch_size=4, **{"size": BUCKETS} | options)


def test_sizes_come_from_their_files_or_else_from_one_scan(photos, out):
    shutil.copytree(photos, out)
    first, second, _ = sorted(out.glob("index/*.rows"))
    for shard in sorted(out.glob("train*"))[1:]:
        shard.write_bytes(bytes(shard.stat().st_size))
    gandata.Loader(out, batch_size=4, size=BUCKETS)  # so it has read no image
    shutil.copytree(photos, out, dirs_exist_ok=True)
    first.unlink()
    cli("verify", out)
    flip_byte(second, 100)
    assert second.name in cli("verify", out, status=1).stdout
    with pytest.warns(gandata.DataWarning, match="no file of sizes for 2 shards") as said:
        assert keys(out, 9) == keys(photos, 9)
    assert len(said) == 1


def test_a_header_that_comes_late_in_its_record_is_found(out):
    images = [encoded(photo(40 + n, 40), "JPEG", comment=b"\xff\xc0" * 3000 * n) for n in range(3)]
    convert(images, out)
    right = list(gandata.EvalLoader(out, "train", batch_size=1, size=AspectBuckets(40, step=1)))
    next(out.glob("index/*.rows")).unlink()
    again = gandata.EvalLoader(out, "train", batch_size=1, size=AspectBuckets(40, step=1))
    np.testing.assert_equal(list(again), right)


def test_ragged_arrays_are_batched_by_shape(out):
    shapes = [(2, 3)] * 9 + [(3, 2)] * 6 + [(1, 1)] * 2
    rows = ({"latent": np.full(shape, n, np.float16), "label": n} for n, shape in enumerate(shapes))
    convert(rows, out, kinds={"latent": "ragged"}, shards=2)
    with pytest.raises(ValueError, match=r"latent \(1, 1\) has 2.*'sequence'.*min_count=4"):
        gandata.Loader(out, batch_size=4)
    batches = take(gandata.Loader(out, batch_size=2), 51)
    assert all((batch["latent"][:, 0, 0] == batch["label"]).all() for batch in batches)
    assert np.abs(np.bincount([n for b in batches for n in b["label"]]) - 6).max() <= 2
    assert_same_batches(batches[:8], gandata.load(out, batch_size=2))
    reader = gandata.Reader(out)
    step = next(iter(gandata.Sampler(reader, batch_size=2)))
    assert [reader[n]["label"] for n in step] == batches[0]["label"].tolist()
    once = list(gandata.EvalLoader(out, "train", batch_size=4))
    assert [batch["latent"].shape for batch in once][:2] == [(2, 1, 1), (4, 2, 3)]
    assert_same_batches(once, gandata.load_eval(out, "train", batch_size=4))
    next(out.glob("index/*.rows")).unlink()
    np.testing.assert_equal(take(gandata.Loader(out, batch_size=2), 51), batches)


def test_inspect_shows_what_the_loader_does(tmp_path, out):
    sizes = {"wide": (64, 256), "<b>odd": (100, 180), "small": (40, 40), "square": (128, 128)}
    convert(({"key": key, "image": photo(w, h)} for key, (h, w) in sizes.items()), out)
    flags = "--aspect-buckets", 128, "--report", tmp_path / "r.html"
    facts = json.loads(cli("inspect", out, *flags, "--json").stdout)["aspect_buckets"]
    rows = [(s["height"], s["width"], s["count"], s["enlarged"]) for s in facts["shapes"]]
    assert rows == [(64, 192, 1, 1), (64, 256, 1, 0), (128, 128, 2, 1)]
    assert facts["most_cropped"] == [{"key": "<b>odd", "cropped": pytest.approx(1 - 64 / 107)}]
    page = (tmp_path / "r.html").read_text()
    assert "256x64" in page and "40% of &lt;b&gt;odd" in page
    [batch] = gandata.Loader(out, batch_size=4, size=AspectBuckets(128))
    shown = cli("inspect", out, "--aspect-buckets", 128, "--batch-size", 4).stdout
    assert "take 1 shape." in shown and "{2}x{1}".format(*batch["image"].shape) in shown
