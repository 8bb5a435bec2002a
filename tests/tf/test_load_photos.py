"""Cropping and resizing at load time: partial and reduced decodes, and both filters."""

import numpy as np
import pytest
from PIL import Image

import gandata
from gandata.augment import crop, flip, random_crop
from tests.support.helpers import convert, decoded, encoded, noise, photo, write

ORDERS = ["windows", "global"]


@pytest.fixture(autouse=True)
def streamed(monkeypatch):
    monkeypatch.setattr("gandata._loader.examples.fits_memory", lambda *_: False)


def first(dataset, **options):
    return next(iter(gandata.load(dataset, **{"batch_size": 1} | options)))["image"].numpy()


@pytest.mark.parametrize("options", [{"subsampling": 0}, {"subsampling": 2}, {"progressive": True}])
def test_a_decoded_crop_has_the_pixels_of_a_whole_decode(tmp_path, out, options):
    data = encoded(photo(131, 97), "JPEG", **options)
    convert(write(tmp_path / "in", {f"{n}.jpg": data for n in range(100)}), out)
    convert(np.stack([decoded(data)] * 100), tmp_path / "raw")
    ours, whole = (
        first(path, batch_size=100, augment=crop(23), shuffle="windows")
        for path in (out, tmp_path / "raw")
    )
    np.testing.assert_array_equal(ours, whole)


@pytest.mark.parametrize("shuffle", ORDERS)
def test_a_reduced_decode_stays_in_place(tmp_path, out, shuffle):
    sizes = [(215, 157), (349, 463), (1101, 655)]  # at a half, a quarter and an eighth
    files = {f"{n}.jpg": encoded(photo(*size), "JPEG", quality=90) for n, size in enumerate(sizes)}
    convert(write(tmp_path / "in", files | {"3.png": encoded(photo(90, 70))}), out)
    [batch] = gandata.load(
        out, batch_size=4, size=32, shuffle=shuffle, fields=["image", "key"], epochs=1
    )
    for key, pixels in zip(batch["key"].numpy(), batch["image"].numpy(), strict=True):
        image = Image.open(tmp_path / "in" / key.decode())
        side = min(image.size)
        left, top = ((n - side) // 2 for n in image.size)
        wanted = image.crop((left, top, left + side, top + side)).resize((32, 32), Image.LANCZOS)
        assert np.abs(pixels - np.asarray(wanted, float)).mean() < 1, key


@pytest.mark.parametrize("shuffle", ORDERS)
@pytest.mark.parametrize("filter", ["lanczos", "area"])
def test_fine_stripes_become_grey(tmp_path, out, filter, shuffle):
    stripes = np.tile(np.array([0, 255], np.uint8)[:, None], (400, 200, 3))
    files = {
        "a.jpg": encoded(stripes, "JPEG", quality=95),
        "b.png": encoded(stripes.swapaxes(0, 1)),
    }
    convert(
        write(tmp_path / "in", {f"{n}{k}": v for k, v in files.items() for n in range(16)}), out
    )
    step = random_crop(48, (0.2, 1), filter=filter)
    images = first(out, batch_size=32, augment=step, shuffle=shuffle)
    assert np.abs(images[:, 2:-2, 2:-2] - 127.5).max() < 30


@pytest.mark.parametrize("shuffle", ORDERS)
@pytest.mark.parametrize("size", [(64, 64), (4, 64)])
def test_area_enlarges_a_ramp_without_blocks(out, size, shuffle):
    convert(np.tile(np.arange(0, 256, 32, dtype=np.uint8)[:, None], (1, 8, 1, 1)), out)
    image = first(out, augment=random_crop(size, (1, 1), (1, 1), filter="area"), shuffle=shuffle)[0]
    assert (np.diff(image[:, 4:-4].astype(int), axis=1) == 4).all()


def test_an_unknown_filter():
    with pytest.raises(ValueError, match="'lanczos' or 'area'"):
        random_crop(8, filter="bilinear")


@pytest.mark.parametrize("shuffle", ORDERS)
def test_shrinking_large_records_early_changes_no_batch(with_fields, monkeypatch, shuffle):
    dataset = with_fields(mixed=True)

    def batches():
        steps = [random_crop(4), flip()]
        training = gandata.load(
            dataset,
            batch_size=5,
            augment=steps,
            unmoved=["latent"],
            shuffle=shuffle,
            start_step=1,
            epochs=3,
        )
        path = [dataset] if shuffle == "global" else dataset
        evaluation = gandata.load_eval(path, "train", batch_size=5, size=4, pad=True)
        assert training.element_spec["image"].shape[:3] == (5, 4, 4)
        return [*training.as_numpy_iterator(), *evaluation.as_numpy_iterator()]

    wanted = batches()
    monkeypatch.setattr("gandata._tf.windows.batches.Batcher.shrinks_early", True)
    monkeypatch.setattr("gandata._tf.windows.batches.Batcher.piece", 3)
    np.testing.assert_equal(batches(), wanted)


def test_large_batches_are_scaled_to_the_same_floats(out):
    convert(noise(3, 256, 256, 3), out)
    options = {"shuffle": "global", "augment": [flip()], "value_range": (-1, 1)}
    small, large = (first(out, batch_size=n, channels_first=True, **options) for n in (4, 48))
    np.testing.assert_array_equal(large[:4], small)
    assert (large.dtype, large.min(), large.max()) == (np.float32, -1, 1)


@pytest.mark.parametrize("fields", [None, ["image"], ["key", "label"]])
@pytest.mark.parametrize("piece", [3, 100])
def test_large_raw_images_are_those_that_a_reader_gives(tmp_path, monkeypatch, fields, piece):
    paths = [tmp_path / "a", tmp_path / "b"]
    for n, path in enumerate(paths):  # the second's class ids change in the mix
        images = enumerate(noise(25, 128, 144, 3, seed=n))
        convert(({"image": x, "label": "abc"[n + i % 2], "n": i} for i, x in images), path)
    monkeypatch.setattr("gandata._tf.windows.batches.Batcher.piece", piece)
    reader = gandata.Reader(paths, fields=fields or ["image", "label", "n"])
    steps = gandata.Sampler(reader, batch_size=45, epochs=2)
    batches = gandata.load(paths, batch_size=45, epochs=2, fields=fields)
    for batch, indices in zip(batches.as_numpy_iterator(), steps, strict=True):
        assert list(batch) == list(reader[0])
        for name, values in batch.items():
            values = values.astype(str) if name == "key" else values
            np.testing.assert_array_equal(values, [reader[index][name] for index in indices])


@pytest.mark.parametrize(
    ("limit", "step"), [("batches._PIECE_BYTES", crop(64)), ("batches._HUGE_BATCH", flip())]
)
def test_large_raw_images_give_the_same_huge_batches(out, monkeypatch, limit, step):
    convert((noise(20, 128, 144, 3), range(20)), out, encoding="raw")

    def batches():
        dataset = gandata.load(out, batch_size=8, augment=step, shuffle="windows", epochs=2)
        return list(dataset.as_numpy_iterator())

    monkeypatch.setattr(f"gandata._tf.windows.{limit}", 200_000)
    found = batches()
    monkeypatch.undo()  # and so the split is decoded whole, which shares no code with the above
    assert len(found) == 5
    np.testing.assert_equal(found, batches())
