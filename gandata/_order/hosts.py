"""How a global batch divides among hosts, and where a stream ends."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gandata._base.errors import UsageError, whole_number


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
        if start_step > steps:
            raise UsageError(
                f"start_step must be at most {steps:,}, where epochs={epochs} ends, not "
                f"{start_step:,}. epochs counts from step 0, so raise it or leave it out."
            )
        return steps - start_step


def share_of(batch_size: int, parts: int, what: str) -> int:
    share, rest = divmod(whole_number("batch_size", batch_size), parts)
    if rest:
        nearest = " or ".join(str(n * parts) for n in (share, share + 1) if n)
        raise UsageError(
            f"batch_size is global, and {batch_size} does not divide among {parts} {what}. "
            f"Use {nearest}."
        )
    return share
