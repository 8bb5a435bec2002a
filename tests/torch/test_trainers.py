"""`DataLoader` on two real ranks of each trainer, with 41 examples and batches of 4."""

import re

import pytest

from tests.support.helpers import needs

pytestmark = [needs("lightning"), needs("accelerate"), needs("transformers")]

EVERY = list(range(41))
STEPS = 6  # in an epoch, on two ranks


def examples(each, name, part="seen"):
    """Every rank's examples with their pixels, in the order in which the ranks take batches."""
    steps = zip(*(rank[name][part] for rank in each), strict=True)
    return [example for step in steps for batch in step for example in batch]


def test_each_trainer_gets_the_same_epochs_and_resumes_them(
    numbered, tmp_path, subtests, torch_ranks
):
    run = "torch_trainers.py"
    both = torch_ranks(2, run, "train", numbered(41), tmp_path)
    right = examples(both, "plain", "untold")
    epochs = [right[start : start + 41] for start in (0, 41, 82)]

    with subtests.test("a plain loop"):
        assert len(right) == 123 and examples(both, "plain", "told") == right
        assert all(sorted(n for n, _ in epoch) == EVERY for epoch in epochs)
        assert len({tuple(n for n, _ in epoch) for epoch in epochs}) == 3
        assert sorted(n for rank in both for n in rank["plain"]["validated"]) == EVERY

    with subtests.test("ranks that disagree stop, and none waits"):
        first, second = (rank["mistakes"] for rank in both)
        assert first["alone"] == STEPS
        for name, word in {"DataLoader": "seed", "Loader": "batch_size", "Sampler": "seed"}.items():
            assert f"The {word} is" in (first[name] or second[name])
        assert all(f"begins at {n}" in (first[n] or second[n]) for n in ("epoch", "step"))
        assert all("pass host_count=1" in words for words in first["evaluated alone"])

    for name in (name for name in both[0] if "step=" in name):
        with subtests.test(name):
            step = int(re.findall(r"\d+", name)[-1])
            for rank in both:
                assert rank[name]["seen"] == rank[name.split()[0]]["seen"][step:]

    with subtests.test("Lightning and Fabric"):
        assert examples(both, "lightning") == examples(both, "fabric") == right
        for name in ("lightning", "limited", "lightning step=2"):
            validated = sorted(pair for rank in both for pair in rank[name]["validated"])
            assert validated == [[epoch, n] for epoch in range(3) for n in EVERY]
        assert sorted(n for rank in both for n in rank["lightning"]["predicted"]) == EVERY
        assert examples(both, "limited") == [one for epoch in epochs for one in epoch[:32]]

    with subtests.test("Accelerate and Trainer"):
        padded = [one for epoch in epochs for one in epoch + epoch[:7]]  # by Accelerate
        assert examples(both, "accelerate") == examples(both, "trainer") == padded
        for rank in both:
            assert sorted(rank["accelerate"]["validated"]) == EVERY
            assert sorted(rank["trainer"]["validated"]) == EVERY
            assert rank["accelerate"]["synced"] == [False, False, False, True, False, True] * 3
            assert "accelerator.prepare" in rank["accelerate"]["unprepared"]
            assert rank["scheduled"][-2] > 0 and rank["scheduled"][-1] == pytest.approx(0)

    with subtests.test("ranks that share layers"):
        wanted = [[n for n, _ in right[:4]]] * 2
        for trainer in ("Lightning", "Fabric", "Accelerate"):
            assert [rank["sharing"][trainer] for rank in both] == [wanted] * 2, trainer

    alone = torch_ranks(1, run, "resume", numbered(41), tmp_path)
    grown = torch_ranks(2, run, "grow", numbered(41), tmp_path)
    done = {2: 16, 6: 41, 8: 57}, {3: 12, 8: 32}
    for each, places in zip((alone, grown), done, strict=True):
        for name in each[0]:
            with subtests.test(f"{name}, on {len(each)} ranks"):
                place = places[int(name.split()[1])]
                assert examples(each, name) == right[place:]
                if "lightning" in name:
                    validated = {epoch for epoch, _ in each[0][name]["validated"]}
                    assert validated >= set(range(place // 41, 3))
