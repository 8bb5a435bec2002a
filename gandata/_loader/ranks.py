"""Which of a run's processes this one is, and how many of the machine's cores are its share."""

import os
import sys
from contextlib import suppress
from typing import Any

from gandata._base.errors import UsageError
from gandata._base.pool import usable_cores
from gandata._order.hosts import Hosts

_LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


def find_host(host_index: int | None, host_count: int | None) -> tuple[int, int]:
    """The arguments; or else what torch.distributed, JAX or the environment says."""
    if host_count is not None and (host_index is not None or host_count == 1):
        return host_index or 0, host_count
    if host_index is not None or host_count is not None:
        raise UsageError("Give both host_index and host_count, or neither to have them found.")
    torch, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    if jax and _has_started(jax):
        return jax.process_index(), jax.process_count()
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE") or "1"
    if size == "1":
        return 0, 1
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise UsageError(
            f"WORLD_SIZE is {size!r} and RANK is {rank!r}, so it is not clear which host this is. "
            "Start torch.distributed first, or pass host_index and host_count."
        )
    return int(rank), int(size)


def _has_started(jax: Any) -> bool:
    if hasattr(jax.distributed, "is_initialized"):  # which JAX 0.4 lacks
        return bool(jax.distributed.is_initialized())
    return jax._src.distributed.global_state.client is not None


def usual_threads(hosts: Hosts | None = None) -> int:
    """This process's share of the machine's cores."""
    cores, ranks = usable_cores(), _ranks_on_this_machine(hosts)
    with suppress(AttributeError, OSError):  # macOS has no affinity
        if len(os.sched_getaffinity(0)) < len(launchers := os.sched_getaffinity(os.getppid())):
            return max(
                1, min(cores, len(launchers) // ranks)
            )  # the launcher gave each rank its cores
    return max(1, cores // ranks)


def _ranks_on_this_machine(hosts: Hosts | None) -> int:
    for name in _LOCAL_RANKS:
        if os.environ.get(name, "").isdecimal():
            return max(1, int(os.environ[name]))
    torch = sys.modules.get("torch")
    is_launched = "LOCAL_RANK" in os.environ or (
        torch and torch.distributed.is_available() and torch.distributed.is_initialized()
    )
    if not (hosts and is_launched):
        return 1
    # Lightning's launcher doesn't say. There is one rank for each GPU, or else all are here.
    return min(hosts.hosts, (torch and torch.cuda.device_count()) or hosts.hosts)
