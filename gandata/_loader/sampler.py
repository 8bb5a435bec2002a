"""The global order as lists of a `Reader`'s indices, for PyTorch's DataLoader."""

import itertools
from collections.abc import Iterator
from types import SimpleNamespace

from gandata._base.errors import UsageError, whole_number
from gandata._dataset.arguments import check_arguments, taking
from gandata._dataset.reader import Reader
from gandata._loader import states
from gandata._loader.agreement import Agreement
from gandata._loader.callers import accelerates_dealer
from gandata._loader.output import Output
from gandata._loader.ranks import find_host, from_framework
from gandata._loader.selection import Classes, Select, select_groups
from gandata._loader.shapes import training
from gandata._order.hosts import Hosts


class Sampler:
    """One list of a `Reader`'s indices per step, in the order of `load`.

    It is a `batch_sampler` for PyTorch's DataLoader. The arguments are those of `load`, and a
    finished pass moves on to the next `epochs`, unless `set_epoch` chooses.
    """

    def __init__(
        self,
        reader: Reader,
        *,
        batch_size: int,
        seed: int = 0,
        host_index: int | None = None,
        host_count: int | None = None,
        start_step: int = 0,
        epochs: int | None = None,
        classes: Classes = None,
        balance: bool = False,
        select: Select = None,
    ) -> None:
        check_arguments(
            locals(), reader=taking("a gandata.Reader", lambda v: isinstance(v, Reader))
        )
        self._batch_size, data = int(batch_size), reader._data
        self._given_hosts, seed = (host_index, host_count), int(seed)
        self._start = int(start_step)
        groups = select_groups(data, classes, balance, select)
        self._stream = training(
            data,
            Output(data, fields=list(reader._schema), unmoved=data.schema),
            groups,
            batch_size,
            seed,
        )
        self._steps = Hosts(0, 1, batch_size).steps_left(len(groups), epochs, start_step)
        self._steps = None if self._steps is None else self._steps + self._start
        order = states.described(data, seed, self._batch_size, self._stream.digest)
        self._agreement = Agreement(self._given_hosts, order)
        self._epoch, self._has_heard = 0, False
        self._first_epoch: int | None = None  # the one whose pass begins at start_step
        self._is_unannounced = False  # its first pass is under way, and no epoch was set for it
        if self._given_hosts != (None, None):
            self._shares()

    def _shares(self) -> list[Hosts]:
        """The hosts whose batches to give at each step. Accelerate's `prepare` picks among them."""
        dealer, is_given = accelerates_dealer(), self._given_hosts != (None, None)
        if dealer and (dealer.split_batches or not is_given):
            return [Hosts(0, 1, self._batch_size)]
        hosts = Hosts.of(self._batch_size, *find_host(*self._given_hosts))
        if not dealer or hosts.hosts == 1:
            return [hosts]
        if hosts.hosts != dealer.num_processes:
            raise UsageError(
                f"Accelerate divides this Sampler among {dealer.num_processes} processes, and its "
                f"host_count is {hosts.hosts}. Leave out the host arguments, or don't prepare it."
            )
        return [hosts._replace(host=host) for host in range(hosts.hosts)]

    @property
    def batch_size(self) -> int:
        """This host's share."""
        return self._shares()[0].share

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
            return self._start + passes * max(1, len(self._stream.groups) // self._batch_size), None
        return max(self._start, passes * self._steps), (passes + 1) * self._steps

    def __len__(self) -> int:
        start, end = self._span()
        if end is None:
            raise TypeError("A Sampler without epochs has no end, and so no length.")
        return max(0, end - start) * len(self._shares())

    def __iter__(self) -> Iterator[list[int]]:
        shares = self._shares()
        host = (accelerates_dealer() and from_framework()) or shares[0][:2]
        self._agreement.compare(host)
        self._agreement.compare_pass(host, "step", self._span()[0])
        return self._lists(shares)

    def _lists(self, shares: list[Hosts]) -> Iterator[list[int]]:
        if self._first_epoch is None:
            self._first_epoch, self._is_unannounced = self._epoch, not self._has_heard
        (start, end), epoch = self._span(), self._epoch
        try:
            for step in itertools.count(start) if end is None else range(start, end):
                if len(shares) == 1:
                    yield self._stream.slots(step, shares[0]).indices.tolist()
                else:
                    whole = self._stream.slots(step, Hosts(0, 1, self._batch_size))
                    yield from whole.indices.reshape(len(shares), -1).tolist()
            self._epoch += self._epoch == epoch
        finally:
            self._is_unannounced = False
