"""`DataLoader` by itself: its epochs, its batches, its workers and its errors."""

import copy
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import gandata
from gandata import AspectBuckets, augment
from tests.support.batches import labels, take
from tests.support.helpers import convert, needs, noise, photo, python, wait_for

pytestmark = needs("torch")


def flat(batches):
    return list(itertools.chain(*labels(batches)))


def plain(batch):
    return {n: v if isinstance(v, list) else v.double().tolist() for n, v in batch.items()}


def test_a_pass_is_an_epoch_of_the_global_order(numbered):
    loader = gandata.DataLoader(numbered(41), batch_size=4)
    stream = flat(take(gandata.Loader(numbered(41), batch_size=41), 4))
    next(iter(loader))  # an abandoned pass changes nothing
    assert (len(loader), loader.batch_size, len(loader.dataset)) == (11, 4, 41)
    assert flat(loader) + flat(itertools.islice(loader, 11)) + flat(loader) == stream[:123]
    for holder in (loader, loader.sampler, loader.batch_sampler, loader.dataset):
        holder.set_epoch(1)
        assert flat(loader) == stream[41:82]
    assert flat(gandata.DataLoader(numbered(41), batch_size=4, drop_last=True)) == stream[:40]
    stored = gandata.DataLoader(numbered(41), batch_size=4, shuffle=False)
    assert (
        labels(stored)
        == labels(stored)
        == labels(gandata.EvalLoader(numbered(41), "train", batch_size=4))
    )
    assert [int(example["label"]) for example in stored.dataset] == flat(stored)


@pytest.mark.parametrize("is_prepared", [False, pytest.param(True, marks=needs("accelerate"))])
def test_a_loop_that_abandons_every_pass_still_sees_every_example(numbered, is_prepared):
    short, long = (gandata.DataLoader(numbered(n), batch_size=4) for n in (18, 41))
    if is_prepared:
        import accelerate

        short, long = accelerate.Accelerator().prepare(short, copy.deepcopy(long))
    epochs = [flat(batch for _, batch in zip(short, long, strict=False)) for _ in range(16)]
    assert epochs[0] == epochs[2] != epochs[3] and len({*itertools.chain(*epochs)}) == 41
    assert len({*flat(next(iter(short)) for _ in range(40))}) == 18


def test_looks_from_within_a_loop_change_nothing(numbered):
    loader, other = (gandata.DataLoader(numbered(41), batch_size=2) for _ in range(2))
    looked = flat(next(iter(loader)) and batch for batch in itertools.islice(loader, 20))
    assert looked == flat(loader)[:40] == flat(other)[:40]


def test_the_habits_of_pytorchs_own_loader(numbered):
    import torch

    def made(**options):
        return gandata.DataLoader(numbered(41), batch_size=4, **options)

    assert flat(made(generator=torch.Generator().manual_seed(3))) == flat(made(seed=3))
    assert flat(made(sampler=None, generator=None)) == flat(made()) != flat(made(seed=3))
    loader = made(augment=augment.latents(1))
    assert loader.dataset.classes == list(gandata.info(numbered(41)).classes)
    assert len(loader.collate_fn([loader.dataset[0], loader.dataset[1]])["image"]) == 2
    with pytest.raises(AttributeError):
        loader.dataset.transform = dict
    part = torch.utils.data.DataLoader(torch.utils.data.Subset(loader.dataset, range(8)), 4)
    assert len({z.item() for _ in range(3) for batch in part for z in batch["z"]}) == 24


def test_ranks_get_as_many_batches_and_each_example_once():
    from gandata._order.epochs import Epochs
    from gandata._order.global_order import Groups
    from gandata._order.streams import ShapeGroup

    for sizes in [*([n] for n in range(1, 42)), [9, 1, 5], [1, 1, 8], [3, 3, 3]]:
        shapes = [ShapeGroup(Groups(np.array([n]), np.ones(1))) for n in sizes]
        for size, ranks, start in itertools.product((1, 2, 4), (1, 2, 3, 8), (0, 5)):
            epochs, total = Epochs(shapes, size, None), sum(sizes)
            try:
                spans = epochs.spans(start := min(start, total), ranks, False)
            except ValueError:
                assert size == 1 or sizes[1:] or total - start < ranks
                continue
            places = [range(*span) for span in spans.reshape(-1, 2)]
            assert [n for some in places for n in some] == list(range(start, total))
            assert all(0 < len(some) <= size for some in places)
            assert all(
                len(set(np.cumsum(sizes).searchsorted(some, "right"))) == 1 for some in places
            )
            assert start or len(spans) == epochs.steps(ranks, False)


def test_one_example_to_a_batch_is_repeated_in_training_and_refused_in_evaluation(numbered):
    options = {"batch_size": 1, "host_count": 2}
    shares = [flat(gandata.DataLoader(numbered(41), host_index=n, **options)) for n in range(2)]
    assert list(map(len, shares)) == [21, 21] and set().union(*shares) == set(range(41))
    with pytest.raises(ValueError, match="without a repeat.*batch_size"):
        list(gandata.DataLoader(numbered(41), shuffle=False, host_index=0, **options))


def test_a_state_resumes_at_any_batch_with_any_batch_size(numbered):
    options = {"path": numbered(41), "augment": augment.latents(1)}
    loader, states, drawn = gandata.DataLoader(batch_size=8, **options), [], []
    for _ in range(2):
        for batch in loader:
            drawn += batch["z"].tolist()
            states.append((loader.state_dict(), len(drawn)))
        states.append((loader.state_dict(), len(drawn)))
    for state, done in states:
        (resumed := gandata.DataLoader(batch_size=5, **options)).load_state_dict(state)
        rest = [z for _ in range(state["epoch"], 2) for b in resumed for z in b["z"].tolist()]
        assert rest == drawn[done:]
    with pytest.raises(ValueError, match="saved with seed=0"):
        gandata.DataLoader(batch_size=8, seed=1, **options).load_state_dict(state)


def draws(batch, seed):
    return batch | {"u": np.full(len(batch["image"]), random.random() + np.random.rand())}


@pytest.mark.parametrize(
    "options",
    [
        {"balance": True, "one_hot": True, "normalize": ((0.4, 0.5, 0.6), 0.2)},
        {"select": np.arange(17) > 4, "size": gandata.CenterCrop(8), "value_range": (-1, 1)},
        {"size": AspectBuckets((8, 12)), "fields": {"pixel_values": "image", "text": "said"}},
        {"classes": {"b": 3, "c": 1}, "augment": [augment.crop(8), draws, augment.flip()]},
    ],
)
def test_the_batches_are_those_of_loader_for_any_workers(mixed, options):
    options = {"path": list(mixed), "batch_size": 3, "unmoved": ["latent"], **options}
    right = take(gandata.Loader(tensors="torch", channels_first=True, **options), 4)
    for workers in (0, 2):
        found = take(gandata.DataLoader(num_workers=workers, **options), 4)
        assert list(map(plain, found)) == list(map(plain, right))
        assert [getattr(v, "dtype", 0) for v in found[0].values()] == [
            getattr(v, "dtype", 0) for v in right[0].values()
        ]


def test_large_batches_from_workers_are_never_overwritten(out):
    convert((images := noise(41, 96, 96, 3), range(41)), out)
    loader = gandata.DataLoader(out, batch_size=4, num_workers=2, persistent_workers=True)
    kept = []
    for _ in range(4):
        for number, batch in enumerate(loader):
            np.testing.assert_array_equal(
                batch["image"].permute(0, 2, 3, 1), images[batch["label"].numpy()]
            )
            kept += [(batch["image"][1:].numpy(), batch["label"][1:])] * (number % 3 == 0)
    for pixels, numbers in kept:
        np.testing.assert_array_equal(pixels.transpose(0, 2, 3, 1), images[numbers.numpy()])


def test_weights_and_shapes_give_full_batches_that_go_on_through_the_epochs(out):
    sizes = [(32, 48)] * 23 + [(48, 32)] * 18
    convert([{"image": photo(*size), "label": n} for n, size in enumerate(sizes)], out)
    options = {"batch_size": 4, "size": AspectBuckets((16, 24), (24, 16))}
    stream, loader = (
        labels(take(gandata.Loader(out, **options), 22)),
        gandata.DataLoader(out, num_workers=0, **options),
    )
    assert labels(loader) + labels(loader) == stream
    second = gandata.DataLoader(out, host_index=1, host_count=2, num_workers=0, **options)
    assert labels(second) == [*stream[1:11:2], stream[0]]
    shares = [
        gandata.DataLoader(out, shuffle=False, host_index=n, host_count=3, num_workers=0, **options)
        for n in range(3)
    ]
    assert sorted(n for share in shares for n in flat(share)) == list(range(41))
    assert {len(list(share)) for share in shares} == {len(shares[0])}


def test_a_transform_gets_what_a_reader_gives(with_fields):
    path = with_fields(mixed=True)
    for fields in (None, {"x": "image", "y": "label"}):
        loader = gandata.DataLoader(
            path, batch_size=5, shuffle=False, fields=fields, transform=dict, collate_fn=list
        )
        [ours], theirs = loader, list(gandata.Reader(path, fields=fields))
        np.testing.assert_equal(ours, theirs)
        assert list(map(type, ours[0].values())) == list(map(type, theirs[0].values()))
    [batch] = gandata.DataLoader(
        path, batch_size=5, value_range=(0, 1), collate_fn=list, num_workers=0
    )
    assert len({example["image"].shape for example in batch}) == 5 and batch[0]["image"].max() <= 1


def test_draws_repeat_and_leave_the_trainers_generators_alone(numbered):
    import torch

    from gandata._loader.seeding import global_states

    def drawing(example):
        return example["label"], random.random(), np.random.rand(), torch.rand(()).item()

    def run(**options):
        loader = gandata.DataLoader(numbered(41), transform=drawing, **options)
        before = global_states()
        found = [
            row for _ in range(2) for batch in loader for row in torch.stack(batch, 1).tolist()
        ]
        assert global_states() == before
        return found

    right = run(batch_size=4, num_workers=0)
    assert len({value for row in right for value in row[1:]}) == 3 * 82
    random.random(), np.random.rand(), torch.rand(())
    assert run(batch_size=7, num_workers=2) == right
    assert (
        run(batch_size=4, persistent_workers=True, multiprocessing_context="spawn", num_workers=1)
        == right
    )
    mixing = {"batch_size": 4, "collate_fn": lambda _: np.random.rand()}
    mixed = [list(gandata.DataLoader(numbered(41), num_workers=n, **mixing)) for n in (0, 2)]
    assert mixed[0] == mixed[1] and len(set(mixed[0])) == 11


def test_a_gpus_generator_is_seeded_and_restored_only_in_the_trainers_thread(numbered, monkeypatch):
    import torch

    of_gpu = torch.Generator()  # it stands in for one, since the tests have no GPU
    monkeypatch.setattr(torch.cuda, "default_generators", (of_gpu,))
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)

    def drawing(example):
        return torch.rand((), generator=of_gpu)

    def run(trainers_seed):
        before = of_gpu.manual_seed(trainers_seed).get_state()
        loader = gandata.DataLoader(numbered(41), batch_size=4, transform=drawing, num_workers=0)
        return torch.cat(list(loader)).tolist(), of_gpu.get_state().equal(before)

    draws, is_restored = run(1)
    assert is_restored and len(set(draws)) == 41 and run(2) == (draws, True)
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(run, 1).result()[1] is False


def test_small_examples_need_no_workers(numbered, monkeypatch):
    monkeypatch.setattr("gandata._loader.ranks.usable_cores", lambda: 6)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert gandata.DataLoader(numbered(41), batch_size=4).num_workers == 0
    assert gandata.DataLoader(numbered(41), batch_size=4, transform=dict).num_workers == 3


def test_workers_share_a_cache_and_have_connections_of_their_own(numbered, s3, tmp_path):
    convert((noise(41, 8, 8, 3), range(41)), root := f"{s3}/workers")
    loader = gandata.DataLoader(root, batch_size=4, cache=tmp_path, num_workers=2)
    assert labels(loader) == labels(gandata.DataLoader(numbered(41), batch_size=4))
    assert len(list(tmp_path.iterdir())) == 1


def workers():
    return {child.pid for child in psutil.Process().children()}


@pytest.mark.parametrize("count", [0, 2])
def test_an_error_in_a_transform_names_the_key_and_keeps_its_cause(numbered, count):
    def failing(example):
        return {}["absent"] if example["label"] == 7 else 0

    before = workers()
    loader = gandata.DataLoader(
        numbered(41), batch_size=4, fields=["label"], transform=failing, num_workers=count
    )
    with pytest.raises(RuntimeError, match="failed on 'train/7' with KeyError: 'absent'") as raised:
        list(loader)
    assert "in failing" in str(raised.value) if count else type(raised.value.__cause__) is KeyError
    assert workers() <= before


def test_a_killed_worker_or_leaving_early_leaves_nothing_behind(out):
    convert(noise(41, 96, 96, 3), out)
    before, loader = workers(), gandata.DataLoader(out, batch_size=4, num_workers=2)
    for _ in loader:
        assert len(workers() - before) == 2
        break
    assert workers() <= before
    with pytest.raises((RuntimeError, OSError, EOFError)):
        for _ in gandata.DataLoader(out, batch_size=1, num_workers=2):
            os.kill(min(workers() - before), signal.SIGKILL)
            time.sleep(0.05)
    wait_for(lambda: workers() <= before)


LOOP = """
import sys, gandata
print(sorted({"torch", "tensorflow"} & set(sys.modules)))
try:
    for batch in gandata.DataLoader(sys.argv[1], batch_size=20, num_workers=2, value_range=(0, 1)):
        pass
except RuntimeError as error:
    print(error)
    list(gandata.DataLoader(sys.argv[1], batch_size=20, num_workers=0))
    large = lambda _: [sys.modules["torch"].zeros(10**6)]
    list(gandata.DataLoader(sys.argv[1], batch_size=41, num_workers=1, collate_fn=large))
print("tensorflow" in sys.modules, flush=True)
while True:
    list(gandata.DataLoader(sys.argv[1], batch_size=2, num_workers=2))
"""


def test_ctrl_c_ends_every_process(out):
    convert(noise(41, 96, 96, 3), out)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", LOOP, out], text=True, **pipes) as process:
        assert [process.stdout.readline() for _ in range(2)] == ["[]\n", "False\n"]
        family = wait_for(psutil.Process(process.pid).children)
        for _ in range(20):  # Python ignores one that arrives during a fork or a finalizer
            os.killpg(process.pid, signal.SIGINT)
            if psutil.wait_procs([psutil.Process(process.pid)], 6)[0]:
                break
        assert not psutil.wait_procs(family, 20)[1]
    assert not [name for name in os.listdir("/dev/shm") if f"_{family[0].pid}_" in name]


UNGUARDED = """
import dataclasses, multiprocessing, sys, gandata

@dataclasses.dataclass
class Batch:
    labels: list

def label(example):
    return int(example["label"])

def train():
    options = dict(batch_size=6, shuffle=False, transform=label, collate_fn=Batch, timeout=60)
    [batch] = gandata.DataLoader(sys.argv[1], **options)
    print(batch, isinstance(batch, Batch))

"""
STARTS = {
    "as on macOS": "multiprocessing.set_start_method('spawn'); train()",
    "as in Python 3.14": """
multiprocessing.set_start_method('forkserver')
multiprocessing.get_all_start_methods = lambda: ['forkserver', 'spawn', 'fork']
train()""",
    "in a spawned rank": """
if __name__ == '__main__':
    multiprocessing.get_context('spawn').Process(target=train).start()""",
}


@pytest.mark.parametrize("start", STARTS)
def test_the_default_workers_do_not_run_a_script_without_a_guard_again(numbered, tmp_path, start):
    (script := tmp_path / "train.py").write_text(UNGUARDED + STARTS[start])
    stored = flat(gandata.DataLoader(numbered(6), batch_size=6, shuffle=False))
    assert python(script, numbered(6)).stdout == f"Batch(labels={stored}) True\n"


def test_a_small_shared_memory_names_the_remedy(out):
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    small = 'mount -t tmpfs -o size=1m tmpfs /dev/shm && exec "$0" "$@"'
    if not shutil.which("unshare") or subprocess.run([*mount, small, "true"]).returncode:
        pytest.skip("this machine allows no mount namespace")
    convert(noise(41, 96, 96, 3), out)
    result = python(
        *mount[1:], small, sys.executable, "-c", LOOP, out, interpreter="unshare", status=1
    )
    assert "--shm-size" in result.stdout and "--shm-size" in result.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"transform": dict, "normalize": (0.5, 0.5)}, "in the transform"),
        ({"transform": dict, "value_range": (0, 1)}, "in the transform"),
        ({"sampler": range(3)}, "sampler of its own"),
        ({"in_order": False}, "depend on the workers"),
        ({"shuffle": False, "balance": True}, "need shuffle=True"),
        ({"drop_last": True, "batch_size": 42}, "give no batch"),
    ],
)
def test_what_cannot_work_is_refused(numbered, options, words):
    with pytest.raises(ValueError, match=words):
        list(gandata.DataLoader(numbered(41), **{"batch_size": 4} | options))
