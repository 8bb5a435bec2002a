"""The files, derived from the manifest, that let `tfds.builder_from_directory` open a dataset."""

import json
from typing import Any

from gandata._base.console import printable
from gandata._format.kinds import ClassField, TextField, tfds_feature
from gandata._format.manifest import Manifest

DATASET_INFO, FEATURES = "dataset_info.json", "features.json"
FILES = DATASET_INFO, FEATURES, "label.labels.txt"


def derived_files(manifest: Manifest) -> dict[str, bytes]:
    files = {
        DATASET_INFO: json.dumps(_dataset_info(manifest), indent=1),
        FEATURES: json.dumps(_features(manifest), indent=1),
    }
    for name, field in manifest.schema.items():
        if isinstance(field, ClassField):
            files[f"{name}.labels.txt"] = "\n".join(_line_names(field.names))
    return {name: (text + "\n").encode() for name, text in files.items()}


def _line_names(classes: tuple[str, ...]) -> list[str]:
    """TFDS strips each line, drops the empty ones and refuses repeats."""
    lines: dict[str, None] = {}
    for number, name in enumerate(classes):
        line = printable(name).strip()
        while not line or line in lines:
            line = f"{line} ({number})".strip()
        lines[line] = None
    return list(lines)


def _dataset_info(manifest: Manifest) -> dict[str, Any]:
    splits = [
        {
            "name": name,
            "shardLengths": [shard.count for shard in shards],
            "numBytes": sum(shard.bytes for shard in shards),
            "filepathTemplate": "{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
        }
        for name, shards in manifest.splits.items()
    ]
    # One name for all: a dataset's bytes must not depend on its folder.
    info = {"name": "gandata", "version": "1.0.0", "fileFormat": "tfrecord", "splits": splits}
    if not {"image", "label"} <= manifest.schema.keys():
        return info
    pair = [{"featureKey": "image"}, {"featureKey": "label"}]
    return info | {"supervisedKeys": {"tuple": {"items": pair}}}


def _features(manifest: Manifest) -> dict[str, Any]:
    features = {"key": TextField().tfds()}
    features |= {name: field.tfds() for name, field in manifest.schema.items()}
    return tfds_feature("features_dict.FeaturesDict", featuresDict={"features": features})
