"""Which host a loader takes itself for. `integration/test_ranks.py` has real process groups."""

import json
import os
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

import gandata
from tests.support.helpers import needs


def as_rank(rank, **more):
    return mock.patch.dict(os.environ, RANK=str(rank), WORLD_SIZE="2", **more)


def seen(batches):
    return [int(n) for batch in batches for n in batch["label"]]


def of_sampler(path, **options):
    reader = gandata.Reader(path)
    return [reader[n]["label"] for some in gandata.Sampler(reader, **options) for n in some]


TRAINING = {
    "Loader": lambda path, **options: seen(gandata.Loader(path, batch_size=4, **options)),
    "load": lambda path, **options: seen(gandata.load(path, batch_size=4, epochs=1, **options)),
    "Sampler": lambda path, **options: of_sampler(path, batch_size=4, epochs=1, **options),
}


@pytest.mark.parametrize("name", TRAINING)
def test_every_loader_finds_its_rank_and_refuses_a_count_alone(numbered, name):
    shares = []
    for rank in range(2):
        with as_rank(rank):
            shares += TRAINING[name](numbered(16))
            with pytest.raises(ValueError, match="both host_index and host_count"):
                TRAINING[name](numbered(16), host_count=2)
    assert sorted(shares) == list(range(16))


def test_under_tf_config_load_leaves_the_dividing_to_tensorflow(numbered):
    with as_rank(1, TF_CONFIG=json.dumps({"cluster": {"worker": ["a:1", "b:1"]}})):
        assert len(TRAINING["load"](numbered(16))) == 16


@pytest.mark.parametrize("loader", [gandata.EvalLoader, gandata.load_eval])
def test_evaluation_without_a_group_to_ask_names_both_choices(numbered, loader):
    options = {"path": numbered(16), "split": "train", "batch_size": 4}
    with as_rank(0):
        with pytest.raises(ValueError, match="host_index and host_count.*host_count=1"):
            list(loader(**options))
        assert len(seen(loader(host_count=1, **options))) == 16
        assert len(seen(loader(host_index=0, host_count=2, **options))) == 8


@pytest.mark.parametrize(
    "variables",
    [
        {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"},
        {"PMI_RANK": "1", "PMI_SIZE": "2"},
        {"HOROVOD_RANK": "1", "HOROVOD_SIZE": "2"},
        {"SLURM_PROCID": "1", "SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2"},
        {"TPU_WORKER_ID": "1", "TPU_WORKER_HOSTNAMES": "a,b"},
    ],
)
def test_a_launchers_variables_alone_stop_the_run(numbered, out, variables):
    runs = [*TRAINING.values(), lambda path: gandata.derive(path, out, dict)]
    with mock.patch.dict(os.environ, variables):
        for run in runs:
            with pytest.raises(ValueError, match="host_count, which are 1 and 2.*host_count=1"):
                run(numbered(16))
        assert len(TRAINING["Loader"](numbered(16), host_count=1)) == 16


def test_a_batch_script_without_tasks_is_one_process(numbered, recwarn):
    with mock.patch.dict(os.environ, SLURM_PROCID="0", SLURM_NTASKS="8"):
        assert len(TRAINING["Loader"](numbered(16))) == 16
    assert not [w for w in recwarn if w.category is gandata.DataWarning]


def stand_in(**answers):
    return SimpleNamespace(**{name: lambda value=value: value for name, value in answers.items()})


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("horovod.torch", stand_in(is_initialized=True, rank=1, size=2)),
        (
            "torch_xla.runtime",
            stand_in(device_type="TPU", is_spmd=False, global_ordinal=1, world_size=2),
        ),
        (
            "torch_xla.runtime",
            stand_in(device_type="TPU", is_spmd=True, process_index=1, process_count=2),
        ),
        (
            "mpi4py.MPI",
            SimpleNamespace(
                Is_initialized=lambda: True, COMM_WORLD=SimpleNamespace(rank=1, size=2)
            ),
        ),
    ],
)
def test_a_running_framework_settles_it(numbered, monkeypatch, name, module):
    right = TRAINING["Loader"](numbered(16), host_index=1, host_count=2)
    monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    assert TRAINING["Loader"](numbered(16)) == right


@needs("accelerate")
@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize("split_batches", [False, True])
def test_accelerate_divides_a_sampler_once(numbered, recwarn, is_given, split_batches):
    from accelerate.data_loader import BatchSamplerShard

    reader, shares = gandata.Reader(numbered(16)), []
    for rank in range(2):
        with as_rank(rank):
            hosts = {"host_index": rank, "host_count": 2} if is_given else {}
            sampler = gandata.Sampler(reader, batch_size=4, epochs=1, **hosts)
            dealer = BatchSamplerShard(sampler, 2, rank, split_batches)
            batches = list(dealer)
            assert len(dealer) == len(batches)
            shares += [index for batch in batches for index in batch]
    assert sorted(shares) == list(range(16))
    assert not [w for w in recwarn if w.category is gandata.DataWarning]
