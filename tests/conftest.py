"""Keeps every client on loopback, and holds the datasets that many tests share."""

import gc
import os

os.environ |= {
    "NO_GCE_CHECK": "true",
    "GCE_METADATA_HOST": "127.0.0.1:9",
    "GCE_METADATA_IP": "127.0.0.1:9",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "STORAGE_EMULATOR_HOST": "http://127.0.0.1:9",
    "GANDATA_MIRROR": "http://127.0.0.1:9",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "JAX_PLATFORMS": "cpu",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "OPENBLAS_NUM_THREADS": "1",  # idle threads spin, and take the cores from other tests
    "OMP_NUM_THREADS": "1",
}
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
gc.set_threshold(100_000)  # TensorFlow and Beam make so many objects that collecting them is slow

import functools
import subprocess

import hypothesis
import ml_dtypes
import numpy as np
import pytest

from gandata._base.pool import tune_memory, usable_cores
from gandata._storage.beam_systems import import_beam
from tests.support import every_kind, helpers, launching, quick_beam, servers

tune_memory()
import_beam()  # so that each conversion runs in this process, and not in a child that imports it
quick_beam.install()

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_xdist_auto_num_workers():
    return usable_cores() + 1  # many tests wait for a server or a disk


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    """`numbered(n, ...)`: a shared, read-only dataset whose example i has the label i."""
    made = {}

    def make(count, **options):
        key = count, *sorted(options.items())
        if key not in made:
            made[key] = tmp_path_factory.mktemp("numbered") / "data"
            helpers.convert((helpers.noise(count, 8, 8, 3), range(count)), made[key], **options)
        return made[key]

    return make


@pytest.fixture
def pets(tmp_path):
    return helpers.write(
        tmp_path / "pets", helpers.pictures("cat/", 7) | helpers.pictures("dog/", 5)
    )


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="session")
def tfds():
    import tensorflow_datasets

    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
    return tensorflow_datasets


@pytest.fixture(scope="session")
def gcs():
    yield from servers.gcs()


@pytest.fixture(scope="session")
def s3():
    yield from servers.s3()


@pytest.fixture(scope="session")
def torch_ranks():
    """`launching.ranks`, without the seconds that each rank would spend on importing PyTorch."""
    script = helpers.ROOT / "tests/support/torch_forks.py"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with servers.running(script, cwd=helpers.ROOT, **pipes) as server:
        yield functools.partial(launching.forked_ranks, server)


@pytest.fixture(scope="session")
def with_fields(tmp_path_factory):
    """`with_fields(flags)`: a shared, read-only dataset with every kind of field."""
    made = {}

    def make(*flags, mixed=False):
        if (flags, mixed) not in made:
            folder = tmp_path_factory.mktemp("fields")
            every_kind.source(folder / "in", sides=lambda n: (8, 12 + 2 * n * mixed))
            helpers.cli("convert", folder / "in", folder / "data", *every_kind.FLAGS, *flags)
            made[flags, mixed] = folder / "data"
        return made[flags, mixed]

    return make


@pytest.fixture(scope="session")
def mixed(tmp_path_factory):
    """Two datasets with every kind of field that batches as it is, and other classes."""

    def rows(count, first):
        for n in range(first, first + count):
            image = helpers.photo(16, 16, n)
            yield {
                "image": image,
                "low": image[::2, ::2],
                "ids": image[..., :1].astype(np.int32) // 40,
                "label": "abcd"[first // 20 + n % 3],
                "caption": f"n\u00ba {n}",
                "said": [f"{n}.{k}" for k in range(1 + n % 3)],
                "latent": np.full((2, 3), n, ml_dtypes.bfloat16),
                "weight": n / 4,
                "topics": ["x", "y", "z"][: 1 + n % 3],
                "style": f"font{n % 2}",
            }

    folder, kinds = tmp_path_factory.mktemp("mixed"), {"ids": "mask", "said": "texts"}
    helpers.convert(rows(11, 0), folder / "a", kinds=kinds | {"style": "class"}, shards=3)
    helpers.convert(rows(6, 20), folder / "b", kinds=kinds | {"style": "class"}, encoding="png")
    return folder / "a", folder / "b"
