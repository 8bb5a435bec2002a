"""Which host this is, how a global batch divides among hosts, and where a stream ends."""

import os
import sys
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gandata._console import say_once
from gandata._errors import UsageError, whole_number


class _Default(int):
    """A default that can be told from the same number, given on purpose."""


FIRST_HOST, ONE_HOST = _Default(0), _Default(1)


class Hosts(NamedTuple):
    host: int
    hosts: int
    share: int  # each host's part of the global batch

    @classmethod
    def of(cls, batch_size: int, host_index: int, host_count: int) -> "Hosts":
        host = whole_number("host_index", host_index, 0)
        hosts = whole_number("host_count", host_count)
        if host >= hosts:
            raise UsageError(f"host_index must be below host_count ({hosts}), not {host}.")
        return cls(host, hosts, share_of(batch_size, hosts, "hosts"))

    @property
    def steps_at_once(self) -> int:
        """Enough to spread NumPy's cost per call, and the cost per group of a mix."""
        return max(1, min(16384 // self.share, 2**18 // (self.share * self.hosts)))

    def positions(self, steps: NDArray[np.int64]) -> NDArray[np.int64]:
        """This host's positions in a stream, with a row for each step."""
        return (steps[:, None] * self.hosts + self.host) * self.share + np.arange(self.share)

    def range_of(self, examples: int) -> tuple[int, int]:
        """This host's part of one pass."""
        return examples * self.host // self.hosts, examples * (self.host + 1) // self.hosts

    def steps_left(self, examples: int, epochs: int | None, start_step: int) -> int | None:
        """None for a stream without an end."""
        if epochs is None:
            return None
        steps = examples * whole_number("epochs", epochs) // (self.share * self.hosts)
        if not steps:
            raise UsageError(
                f"epochs={epochs} of {examples:,} examples does not fill one batch of "
                f"{self.share * self.hosts}. Lower batch_size, or use load_eval."
            )
        return max(0, steps - start_step)


def share_of(batch_size: int, parts: int, what: str) -> int:
    share, rest = divmod(whole_number("batch_size", batch_size), parts)
    if rest:
        nearest = " or ".join(str(n * parts) for n in (share, share + 1) if n)
        raise UsageError(
            f"batch_size is global, and {batch_size} does not divide among {parts} {what}. "
            f"Use {nearest}."
        )
    return share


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


def warn_of_other_ranks(what: str, host_index: int, host_count: int) -> None:
    """For the released ways in, which take themselves for the only host unless they are told."""
    if isinstance(host_index, _Default) and isinstance(host_count, _Default):
        with suppress(UsageError):
            if (hosts := find_host(None, None)[1]) > 1:
                say_once(
                    f"{what} runs in one of {hosts} ranks and was given no host_index and "
                    "host_count, so each rank takes the whole stream for its own. Pass them, or "
                    "use gandata.Loader, which finds them."
                )
