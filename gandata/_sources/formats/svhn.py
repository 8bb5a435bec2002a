"""SVHN's cropped digits: `{train,test,extra}_32x32.mat`."""

import re
from collections.abc import Iterator

from gandata._errors import import_extra
from gandata._format.schema import Example
from gandata._options import Options
from gandata._sources.arrays.rows import row_examples
from gandata._sources.files import names
from gandata._sources.files.tree import File, Tree
from gandata._sources.source import Source, check_class_ids, labelled_by, numbered_classes, parsing


def claim(tree: Tree, file: File) -> str | None:
    is_svhn = re.fullmatch(r"(train|test|extra)_32x32\.mat", names.base_name(file.name))
    return names.folder_of(file.name) if is_svhn else None


def read(tree: Tree, files: list[File], options: Options) -> Source:
    options.refuse("SVHN")
    matlab = import_extra("scipy.io", "svhn", "Reading SVHN")

    def examples() -> Iterator[Example]:
        for file in files:
            with (
                parsing(tree.where(file), "an SVHN file"),
                tree.open_seekable(file) as stream,
            ):
                content = matlab.loadmat(stream, variable_names=["X", "y"])
                pixels, digits = content["X"], content["y"].ravel().astype(int).tolist()
                if pixels.dtype != "uint8" or pixels.shape[:3] != (32, 32, 3):
                    raise ValueError(f"X is {pixels.dtype} {pixels.shape}")
                images = pixels.reshape(32, 32, 3, len(digits)).transpose(3, 0, 1, 2)
            labels = [0 if digit == 10 else digit for digit in digits]
            check_class_ids(labels, 10, tree.where(file))
            yield from row_examples(
                names.base_name(file.name).partition("_")[0], images, {"label": labels}
            )

    return Source("SVHN", examples(), labelled_by(numbered_classes(10, tree.shown)))
