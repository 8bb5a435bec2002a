"""Which of a run's processes this one is, and how many of the machine's cores are its share.

A host is a data-parallel rank: processes that share one model's layers are the same host.
"""

import gc
import os
import sys
import weakref
from contextlib import suppress
from functools import lru_cache
from typing import Any

from gandata._base.errors import UsageError
from gandata._base.pool import usable_cores
from gandata._loader.callers import caller

Host = tuple[int, int]  # this host's index, and the number of hosts
GivenHost = tuple[int | None, int | None]

_FABRICS = ("lightning.fabric.fabric", "lightning_fabric.fabric")
_LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")
# Each launcher's variables for a task's number and for the number of tasks. Slurm's own
# SLURM_NTASKS is not among them, since a batch script that starts no tasks has it too.
_LAUNCHERS = {
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "HOROVOD_RANK": "HOROVOD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    "SLURM_PROCID": "SLURM_STEP_NUM_TASKS",
}


def find_host(host_index: int | None, host_count: int | None) -> Host:
    """The arguments; or else what a running framework says, or `RANK` and `WORLD_SIZE`."""
    if host_count is not None and (host_index is not None or host_count == 1):
        return host_index or 0, host_count
    if host_index is not None or host_count is not None:
        raise UsageError("Give both host_index and host_count, or neither to have them found.")
    if host := from_framework() or _from_environment():
        return host
    if launched := _from_launcher():
        variable, (index, count) = launched
        raise UsageError(
            f"{variable} says that this is one of {count} tasks, and no framework says that they "
            "train together. If they do, start torch.distributed, JAX or Horovod first, or pass "
            f"each its own host_index and host_count, which are {index} and {count} here. If they "
            "are separate runs, pass host_count=1."
        )
    return 0, 1


def likely_host(given: GivenHost) -> Host:
    """For an estimate, which may be asked for before the framework has started."""
    if given != (None, None):
        return find_host(*given)
    with suppress(UsageError):
        return find_host(None, None)
    return 0, 1


def from_framework() -> Host | None:
    trainer = caller("lightning", "Trainer.")
    if trainer and trainer.lightning_module is not None:
        return _of_strategy(trainer.strategy)
    if torch_group():
        torch = sys.modules["torch.distributed"]
        whole = torch.get_rank(), torch.get_world_size()
        return _from_accelerate(*whole) or _from_fabric() or whole
    for name in (
        "horovod.torch",
        "horovod.tensorflow",
        "horovod.tensorflow.keras",
        "horovod.keras",
    ):
        if (horovod := sys.modules.get(name)) and horovod.is_initialized():
            return horovod.rank(), horovod.size()
    if (xla := sys.modules.get("torch_xla.runtime")) and xla.device_type():
        if xla.is_spmd():
            return xla.process_index(), xla.process_count()
        return xla.global_ordinal(), xla.world_size()
    if (jax := sys.modules.get("jax")) and _has_several_processes(jax):
        return jax.process_index(), jax.process_count()
    if (mpi := sys.modules.get("mpi4py.MPI")) and mpi.Is_initialized() and mpi.COMM_WORLD.size > 1:
        return mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size
    return None


def torch_group() -> Any:
    """PyTorch's default process group, if it has been started."""
    torch = sys.modules.get("torch.distributed")
    return torch.group.WORLD if torch and torch.is_available() and torch.is_initialized() else None


def jax_client() -> Any:
    """The client of JAX's coordinator, if `jax.distributed` has been started."""
    distributed = sys.modules.get("jax._src.distributed")
    return distributed and distributed.global_state.client


def _has_several_processes(jax: Any) -> bool:
    # Asking before the backends are up would make a later jax.distributed.initialize fail.
    is_up = jax_client() or jax._src.xla_bridge.backends_are_initialized()
    return bool(is_up and jax.process_count() > 1)


def _of_strategy(strategy: Any) -> Host:
    found = getattr(strategy, "distributed_sampler_kwargs", None)
    return (found["rank"], found["num_replicas"]) if found else (0, 1)


def _from_accelerate(rank: int, ranks: int) -> Host | None:
    module = sys.modules.get("accelerate.state")
    state = module.AcceleratorState._shared_state if module else {}
    if (mesh := state.get("ds_device_mesh") or state.get("device_mesh")) is None:
        return None
    sizes = dict(zip(mesh.mesh_dim_names, mesh.shape, strict=True))
    sharing = sizes.get("tp", 1) * sizes.get("cp", 1)  # the mesh's last axes
    return rank // sharing, ranks // sharing


def _from_fabric() -> Host | None:
    """Fabric is not on the stack while a loader is iterated, so only its instances can tell."""
    for module in filter(None, map(sys.modules.get, _FABRICS)):
        for reference in _instances(module.Fabric, sys.getrefcount(module.Fabric)):
            if (fabric := reference()) and fabric._launched and fabric.world_size > 1:
                return _of_strategy(fabric.strategy)
    return None


@lru_cache(maxsize=len(_FABRICS))
def _instances(kind: type, references: int) -> list[weakref.ref[Any]]:
    """The search is slow, so it is repeated only once the class's count of references changes."""
    return [weakref.ref(thing) for thing in gc.get_referrers(kind) if isinstance(thing, kind)]


def _from_environment() -> Host | None:
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE")
    if not size or size == "1":
        return (0, 1) if size else None
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise UsageError(
            f"WORLD_SIZE is {size!r} and RANK is {rank!r}, so it is not clear which host this is. "
            "Start torch.distributed first, or pass host_index and host_count."
        )
    return int(rank), int(size)


def _from_launcher() -> tuple[str, Host] | None:
    for rank, size in _LAUNCHERS.items():
        if _number(size) > 1:
            return size, (_number(rank), _number(size))
    if len(workers := os.environ.get("TPU_WORKER_HOSTNAMES", "").split(",")) > 1:
        return "TPU_WORKER_HOSTNAMES", (_number("TPU_WORKER_ID"), len(workers))
    return None


def _number(variable: str) -> int:
    return int(text) if (text := os.environ.get(variable, "")).isdecimal() else 0


def usual_threads(hosts: int = 1) -> int:
    """This process's share of the machine's cores, in a run of this many hosts."""
    cores, ranks = usable_cores(), _ranks_on_this_machine(hosts)
    with suppress(AttributeError, OSError):  # macOS has no affinity
        if len(os.sched_getaffinity(0)) < len(launchers := os.sched_getaffinity(os.getppid())):
            return max(1, min(cores, len(launchers) // ranks))  # each rank was given its cores
    return max(1, cores // ranks)


def _ranks_on_this_machine(hosts: int) -> int:
    if count := next(filter(None, map(_number, _LOCAL_RANKS)), 0):
        return count
    if not ("LOCAL_RANK" in os.environ or torch_group()):
        return 1
    # Lightning's launcher doesn't say. There is one rank for each GPU, or else all are here.
    torch = sys.modules.get("torch")
    return min(hosts, (torch and torch.cuda.device_count()) or hosts)
