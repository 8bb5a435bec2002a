"""Taking batches from the loaders, and comparing them."""

import itertools

import numpy as np


def take(loader, count):
    return list(itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), count))


def labels(batches):
    return [batch["label"].tolist() for batch in batches]


def assert_same_batches(ours, theirs, pixels=0.0):
    """`pixels` is the most that an image may differ, on average."""
    theirs = list(theirs.take(len(ours)).as_numpy_iterator())
    for own, other in zip(ours, theirs, strict=True):
        assert own.keys() == other.keys()
        for name, values in other.items():
            if values.dtype == object:
                assert own[name] == [text.decode() for text in values]
                continue
            assert (own[name].shape, own[name].dtype) == (values.shape, values.dtype), name
            gaps = np.abs(own[name].astype(float) - values.astype(float)).reshape(len(values), -1)
            is_image = values.ndim == 4 and values.dtype != np.int32
            assert (gaps.mean(1) if is_image else gaps).max() <= 1e-4 + pixels * is_image, name


def unchanged(batch, seed):
    return batch
