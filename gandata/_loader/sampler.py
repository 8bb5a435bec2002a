"""The global order as lists of a `Reader`'s indices, for PyTorch's DataLoader."""

import inspect
import itertools
from collections.abc import Iterator
from types import SimpleNamespace

from gandata._base.console import say
from gandata._base.errors import UsageError, whole_number
from gandata._dataset.reader import Reader
from gandata._loader.ranks import FIRST_HOST, ONE_HOST, warn_of_other_ranks
from gandata._loader.selection import Classes, Select, select_groups
from gandata._loader.stream import Training
from gandata._order.hosts import Hosts

_USE_LOADER = "use gandata.Loader, which needs no DataLoader"


class Sampler:
    """One list of a `Reader`'s indices per step, in the order of `load(shuffle="global")`.

    It is a `batch_sampler` for PyTorch's DataLoader. The arguments are those of `load`, and each
    iteration starts again at `start_step`, unless `set_epoch` has moved it on.
    """

    def __init__(
        self,
        reader: Reader,
        *,
        batch_size: int,
        seed: int = 0,
        host_index: int = FIRST_HOST,
        host_count: int = ONE_HOST,
        start_step: int = 0,
        epochs: int | None = None,
        classes: Classes = None,
        balance: bool = False,
        select: Select = None,
    ) -> None:
        if not isinstance(reader, Reader):
            raise UsageError(f"Sampler takes a gandata.Reader, not a {type(reader).__name__}.")
        self._hosts, data = Hosts.of(batch_size, host_index, host_count), reader._data
        self._given_hosts, seed = (host_index, host_count), whole_number("seed", seed, None)
        self._start = whole_number("start_step", start_step, 0)
        groups = select_groups(data, classes, balance, select)
        self._stream = Training(data, reader._schema, groups, None, batch_size, seed)
        self._steps = self._hosts.steps_left(len(groups), epochs, 0)
        self._epoch, self._has_heard, self._said = 0, False, set[str]()
        self._first_epoch: int | None = None  # the one whose pass begins at start_step
        self._last_begun: int | None = None
        self._is_unannounced = False  # its first pass is under way, and no epoch was set for it
        self.batch_size = self._hosts.share

    def set_epoch(self, epoch: int) -> None:
        """Have each further epoch continue the stream, by `epochs` or else by one."""
        if self._first_epoch is None and not self._start:
            self._first_epoch = 0
        self._epoch = whole_number("epoch", epoch, 0)

    @property
    def sampler(self) -> SimpleNamespace:
        """Where Lightning looks for `set_epoch`."""
        return SimpleNamespace(set_epoch=self._hear_epoch)

    def _hear_epoch(self, epoch: int) -> None:
        """The first pass stays where its maker put it, whichever epoch the trainer has reached."""
        if self._is_unannounced:  # a DataLoader's workers begin before the trainer announces it
            self._first_epoch, self._is_unannounced = epoch, False
        self._epoch, self._has_heard = epoch, True

    def _span(self) -> tuple[int, int | None]:
        passes = 0 if self._first_epoch is None else max(0, self._epoch - self._first_epoch)
        if self._steps is None:
            size = self._hosts.share * self._hosts.hosts
            return self._start + passes * max(1, len(self._stream.groups) // size), None
        return max(self._start, passes * self._steps), (passes + 1) * self._steps

    def __len__(self) -> int:
        start, end = self._span()
        if end is None:
            raise TypeError("A Sampler without epochs has no end, and so no length.")
        return max(0, end - start)

    def __iter__(self) -> Iterator[list[int]]:
        frame = inspect.currentframe()
        self._check_ranks(frame and frame.f_back and frame.f_back.f_locals.get("self"))
        return self._lists()

    def _lists(self) -> Iterator[list[int]]:
        if self._first_epoch is None:
            self._first_epoch, self._is_unannounced = self._epoch, not self._has_heard
        start, end = self._span()
        if start == self._last_begun:
            self._warn(
                "A Sampler was iterated again, and repeats its order. Iterate it once for the "
                f"whole run, or call set_epoch before each pass, or {_USE_LOADER}."
            )
        self._last_begun = start
        try:
            for step in itertools.count(start) if end is None else range(start, end):
                yield self._stream.job(step, self._hosts).indices.tolist()
        finally:
            self._is_unannounced = False

    def _check_ranks(self, caller: object) -> None:
        """Accelerate wraps a sampler without telling it, so only the caller's type shows that."""
        is_accelerate = type(caller).__name__ == "BatchSamplerShard"
        processes = getattr(caller, "num_processes", 1) if is_accelerate else 1
        if processes > 1 and self._hosts.hosts > 1:
            self._warn(
                f"Accelerate divides this Sampler a second time among {processes} processes, so "
                f"most examples are never seen. Don't prepare its DataLoader, or {_USE_LOADER}."
            )
        elif not (is_accelerate and getattr(caller, "split_batches", False)):
            warn_of_other_ranks(f"A Sampler of {self._stream.name}", *self._given_hosts)

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(message)
