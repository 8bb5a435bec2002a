"""The package's metadata. Build and tool settings are in pyproject.toml."""

import os
from pathlib import Path

from setuptools import find_packages, setup

# Only the tf.data loaders and doctor's checkpoints need it, and it is most of an install's size.
TENSORFLOW = [] if os.environ.get("GANDATA_WITHOUT_TENSORFLOW") == "1" else ["tensorflow>=2.22"]
EXTRAS = {
    "gcp": ["apache-beam[gcp]", "google-auth", "google-cloud-storage>=3", "requests", "urllib3>=2"],
    "aws": ["boto3>=1.36", "urllib3>=2"],
    "dask": ["apache-beam[dask]"],
    "heic": ["pillow-heif>=1.9"],
    "lsun": ["lmdb>=1.4"],
    "svhn": ["scipy>=1.11"],
    "examples": ["tensorboard"],
}
DEVELOPMENT = [
    "build",
    "datasets",
    "gcp-storage-emulator",
    "grain",
    "hypothesis",
    "import-linter>=2.18",
    "importlib-resources",  # TFDS imports it without declaring it
    "ipykernel",
    "ipython",
    "jax",
    "jupyter-client",
    "moto[s3]",
    "flask",  # with flask-cors, all that moto's server needs for S3
    "flask-cors",
    "mypy",
    "openpyxl",
    "pandas",
    "pic-scale",  # so that the resizer for Linux on Arm is tested everywhere
    "psutil",
    "py-spy",
    "pytest>=9",
    "pytest-xdist",
    "ruff",
    "setuptools>=77",
    "tensorflow-datasets",
    "tfrecord",
    "tifffile",
    "trustme",
    "xlsxwriter",
]

setup(
    name="gandata",
    version="0.4.0",
    description=(
        "Convert image datasets to sharded TFRecords, and stream them to PyTorch, JAX and tf.data"
    ),
    long_description=Path(__file__).with_name("README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    license_expression="MIT",
    license_files=["LICENSE"],
    packages=find_packages(include=["gandata", "gandata.*"]),
    package_data={"gandata": ["py.typed", "_tools/report.html"]},
    python_requires=">=3.11",
    install_requires=[
        "apache-beam>=2.78",
        "chardet>=7.8",
        "click>=8.2",
        "cloudpickle>=3",
        "cykooz.resizer>=4; sys_platform != 'linux' or platform_machine != 'aarch64'",
        "google-crc32c>=1.6",
        "isal>=1.7",
        "jinja2>=3.1",
        "loky>=3.5",
        "ml-dtypes>=0.5",
        "msgspec>=0.19",
        "numpy>=2.0",
        "packaging>=23",
        "pic-scale>=0.7; sys_platform == 'linux' and platform_machine == 'aarch64'",
        "pillow>=12.1",
        "pooch>=1.8",
        "protobuf>=5.28",
        "pyarrow>=16.1",
        "python-calamine>=0.4",
        "safetensors>=0.4",
        "simplejpeg>=1.9",
        *TENSORFLOW,
        "tqdm>=4.66",
    ],
    extras_require=EXTRAS
    | {"dev": [*DEVELOPMENT, *(r for extra in EXTRAS.values() for r in extra)]},
    entry_points={"console_scripts": ["gandata = gandata._cli.program:run"]},
)
