"""Real processes under torch.distributed, Accelerate, Lightning and JAX, with no host arguments."""

import re

import pytest

import gandata
from gandata import augment
from tests.support.helpers import contents, needs
from tests.support.launching import ranks


def joined(each):
    """[step, examples] for each step, with the ranks' examples in turn."""
    return [[a[0], a[1] + b[1]] for a, b in zip(*(own["seen"] for own in each), strict=True)]


@pytest.fixture
def data(numbered):
    return numbered(18, shards=4)


@pytest.fixture
def right(data):
    loader = gandata.Loader(data, batch_size=6, augment=[augment.latents(1)])
    batches = [batch for _ in range(3) for batch in loader]
    epochs = [[n for batch in batches[at : at + 3] for n in batch["label"]] for at in (0, 3, 6)]
    assert all(sorted(epoch) == list(range(18)) for epoch in epochs) and epochs[0] != epochs[1]
    return [
        [
            step,
            [[n, z] for n, [z] in zip(batch["label"].tolist(), batch["z"].tolist(), strict=True)],
        ]
        for step, batch in enumerate(batches)
    ]


def test_jax(data, right, tmp_path):
    assert joined(both := ranks(2, "ranks.py", "jax", data, tmp_path)) == right
    assert sorted(n for own in both for n in own["validated"]) == list(range(18))
    assert "The seed is" in "".join(own.get("refusal", "") for own in both)


@needs("lightning")
@needs("accelerate")
def test_pytorchs_trainers_see_each_example_once_and_resume_on_another_number(
    data, right, tmp_path, torch_ranks
):
    both = torch_ranks(2, "ranks.py", "torch", data, tmp_path)
    for trainer in ("plain", "lightning", "accelerate"):
        assert joined(own[trainer] for own in both) == right, trainer
    assert joined(own["again"] for own in both) == right[4:]
    assert joined(own["limited"] for own in both) == right[:6]
    assert sum(len(own["limited"]["validated"]) for own in both) == 3 * 17
    [held_out] = gandata.EvalLoader(data, "train", batch_size=99, limit=17)
    once = sorted(held_out["label"].tolist())
    assert sorted(n for own in both for n in own["lightning"]["validated"]) == sorted(3 * once)
    assert sorted(both[1]["accelerate"]["validated"]) == once

    split = [a + b for a, b in zip(*(own["samplers"]["split"] for own in both), strict=True)]
    assert split == [[n for n, _ in examples] for _, examples in right[:6]]
    dealt = zip(*(rank["samplers"]["dealt"] for rank in both), strict=True)
    assert [a + b for a, b in dealt] == split

    alone = gandata.derive(data, tmp_path / "alone", lambda batch: {"twice": 2 * batch["label"]})
    assert contents(tmp_path / "alone") == contents(tmp_path / "derived")
    assert contents(tmp_path / "alone") == contents(tmp_path / "first")
    assert [own["derived"] for own in both] == [alone.fingerprint] * 2

    [resumed] = torch_ranks(1, "ranks.py", "resume", data, tmp_path)
    assert resumed.pop("short")["seen"] == right[1:3]
    assert len(resumed) == 9 + 3 + 9
    for checkpoint, found in resumed.items():
        assert found["seen"] == right[int(re.search(r"\d+", checkpoint)[0]) :], checkpoint
