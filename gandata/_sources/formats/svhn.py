"""SVHN's cropped digits: `{train,test,extra}_32x32.mat`."""

import re
from collections.abc import Iterator

from gandata._base.errors import import_extra
from gandata._sources.arrays.rows import Batch, from_batches
from gandata._sources.files.tree import File, Tree
from gandata._sources.options import Options
from gandata._sources.source import Source, numbered_classes


def claim(tree: Tree, file: File) -> str | None:
    is_svhn = re.fullmatch(r"(train|test|extra)_32x32\.mat", file.base_name)
    return file.folder if is_svhn else None


def read(tree: Tree, files: list[File], options: Options) -> Source:
    options.refuse("SVHN")
    matlab = import_extra("scipy.io", "svhn", "Reading SVHN")

    def batches(file: File) -> Iterator[Batch]:
        with tree.open_seekable(file) as stream:
            content = matlab.loadmat(stream, variable_names=["X", "y"])
        pixels, digits = content["X"], content["y"].ravel().astype(int).tolist()
        if pixels.dtype != "uint8" or pixels.shape[:3] != (32, 32, 3):
            raise ValueError(f"X is {pixels.dtype} {pixels.shape}")
        images = pixels.reshape(32, 32, 3, len(digits)).transpose(3, 0, 1, 2)
        yield images, {"label": [0 if digit == 10 else digit for digit in digits]}

    splits = {file: file.base_name.partition("_")[0] for file in files}
    return from_batches("SVHN", tree, splits, {"label": numbered_classes(10, "SVHN")}, batches)
