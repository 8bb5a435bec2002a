"""`DataLoader`'s order, and its place in that order, in the objects that trainers look for."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch.utils.data import DistributedSampler

from gandata._base.errors import UsageError, whole_number
from gandata._loader import lightning, states
from gandata._loader.agreement import Agreement
from gandata._loader.callers import accelerates_dealer, frame_of
from gandata._loader.ranks import GivenHost, Host, find_host, from_framework, likely_host
from gandata._loader.states import State
from gandata._order.epochs import Epochs
from gandata._order.global_order import Integers
from gandata._order.streams import Slots
from gandata._torch import accelerate

# What a dataset is asked for: an example's index, its position in the stream, and the height and
# width of its aspect bucket or zeros. Trainers cut, pad and join lists of these as they like.
Index = tuple[int, int, int, int]

# Abandoned passes in a row are counted in looks at one batch. From `_HABIT` on they are how the
# script ends its epochs, as with `zip`, and it would never see the other examples.
_LONGER_PASS, _HABIT = 4, 12


class EpochSampler(DistributedSampler):  # type: ignore[misc]
    """It is a `DistributedSampler` so that Lightning and Fabric don't put in one of their own."""

    def __init__(self, epochs: Epochs, host: GivenHost, order: State, classes: State) -> None:
        self.epochs, self.shuffle, self.seed = epochs, bool(epochs.stream), order["seed"]
        self._host, self._order, self._classes = host, order, classes
        self._agreement = Agreement(host, order)
        self.epoch, self._start = 0, 0  # where the next pass begins
        self._handed_out = self._before_last = (0, 0)  # each an epoch, and a place in it
        self._has_begun = False  # a pass of this epoch
        self._abandoned, self._latest = 0, 0  # the count towards `_HABIT`; the last pass's number
        self._is_prepared = False
        self.dataset: Any = None
        self._prepared_pass: accelerate.PreparedPass | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.dataset.sampler = self  # it leaves that behind, for a worker's sake

    def __len__(self) -> int:
        spans = self.epochs.spans(0, self.num_replicas, False)[:, self.rank]
        return int((spans[:, 1] - spans[:, 0]).sum())

    def __iter__(self) -> Iterator[Index]:
        return itertools.chain.from_iterable(self.for_another_loader(False))

    @property
    def rank(self) -> int:
        return self.host(is_estimate=True)[0]

    @property
    def num_replicas(self) -> int:
        return self.host(is_estimate=True)[1]

    def host(self, is_estimate: bool = False) -> Host:
        if self._is_left_to_accelerate:
            return 0, 1
        return likely_host(self._host) if is_estimate else find_host(*self._host)

    @property
    def _is_left_to_accelerate(self) -> bool:
        is_found = self._host == (None, None)
        return self._is_prepared or (is_found and accelerate.has_several_processes())

    def steps(self, drop_last: bool) -> int:
        return self.epochs.steps(self.num_replicas, drop_last)

    def set_epoch(self, epoch: int) -> None:
        # These two count passes from 0 in each process, also in one that has resumed.
        if accelerate.beginning_pass():
            return
        if frame_of("lightning", "_FabricDataLoader.__iter__"):
            epoch = self.epoch + self._has_begun
        elif state := lightning.skipped_state(lambda one: getattr(one, "sampler", None) is self):
            self.load_state_dict(state)
        epoch, taken = whole_number("epoch", epoch, 0), lightning.batches_taken_of_several()
        if not taken:
            self._go_to(epoch, self._start if epoch == self.epoch and taken is None else 0)

    def _go_to(self, epoch: int, place: int) -> None:
        self._abandoned = 0
        self.epoch, self._start, self._has_begun, self._prepared_pass = epoch, place, False, None
        self._handed_out = self._before_last = epoch, place

    def state_dict(self) -> State:
        """The epoch and the examples that all ranks have handed out. It is the same on each."""
        if self._prepared_pass and not self._prepared_pass.is_finished:
            raise UsageError(
                "Accelerate doesn't tell this loader how far its pass has come, so it has no state "
                "to give. accelerator.save_state saves the epoch by itself; resume within one with "
                "accelerator.skip_first_batches."
            )
        return self._state()

    def _state(self) -> State:
        self._follow_prepared_pass()
        epoch, place = (
            self._before_last if lightning.is_saving_inside_a_step() else self._handed_out
        )
        return {"epoch": epoch, "examples": place} | self._order | self._classes

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        fixed = ["seed", "batch_size"] if self.epochs.is_weighted else ["seed"]
        self._load(state, fixed)

    def _load(self, state: Mapping[str, Any], fixed: Sequence[str] = ()) -> None:
        states.check(state, self._state(), fixed, "DataLoader")
        place = min(whole_number("The state's examples", state["examples"], 0), self.epochs.length)
        self._go_to(whole_number("The state's epoch", state["epoch"], 0), place)

    def _follow_prepared_pass(self) -> None:
        if self._prepared_pass and self._prepared_pass.is_finished:
            self._go_to(self.epoch + 1, 0)

    def note_preparing(self) -> None:
        if self._is_prepared or not accelerate.is_preparing():
            return
        self._is_prepared = True
        if self.shuffle:
            accelerate.add_to_checkpoints(self._state, self._load)

    def begin(self, drop_last: bool) -> tuple[Iterator[list[Index]], Iterator[None]]:
        """For `DataLoader` itself: this rank's batches, and what to advance as each is given."""
        if self._is_left_to_accelerate and accelerate.has_several_processes():
            raise UsageError(
                "This DataLoader runs under Accelerate on several processes, so each would get "
                "every batch. Iterate the loader that accelerator.prepare(loader) returns. Or pass "
                "host_index and host_count, or host_count=1 to load everything on this process."
            )
        host, spans = self._new_pass(drop_last)
        lightning.expect(len(spans), self.steps(drop_last))
        self._handed_out = self._before_last = begun = self.epoch, self._start
        self._has_begun, self._prepared_pass = True, None
        return self._lists(spans[:, host[0]]), self._progress(begun, spans, host)

    def _new_pass(self, drop_last: bool) -> tuple[Host, Integers]:
        self._follow_prepared_pass()
        if self.shuffle and (abandoned := self._abandoned) >= _HABIT:
            self._go_to(self.epoch + 1, 0)
            self._abandoned = abandoned
        self._abandoned, self._latest, host = self._abandoned + 1, self._latest + 1, self.host()
        spans = self.epochs.spans(self._start, host[1], drop_last)
        if not (len(spans) or self._start):
            raise UsageError(
                f"With drop_last, {self.epochs.examples:,} examples give no batch of "
                f"{self.epochs.batch_size} to each of {host[1]} ranks. Lower batch_size."
            )
        self._agreement.compare(rank := (from_framework() or host) if self._is_prepared else host)
        if self.shuffle:
            self._agreement.compare_pass(rank, "epoch", self.epoch)
        else:
            self._agreement.check_group(host)
        return host, spans

    def _note_batch(self, number: int, of_pass: int) -> None:
        if of_pass != self._latest:  # so the later passes were looks from within its loop
            self._abandoned = 0
        elif number == 1:
            self._abandoned += _LONGER_PASS - 1

    def _progress(self, begun: tuple[int, int], spans: Integers, host: Host) -> Iterator[None]:
        epoch, ends, this_pass = begun[0], spans[..., 1].max(1).tolist(), self._latest
        for number, place in enumerate(ends[:-1]):
            self._before_last, self._handed_out = self._handed_out, (epoch, place)
            self._note_batch(number, this_pass)
            yield
            if not (number or self.shuffle):
                self._agreement.begin_evaluation(host)
        if not self.shuffle:
            if len(ends) < 2:
                self._agreement.begin_evaluation(host)
            self._agreement.end_evaluation(host)
        self._before_last, self._handed_out = self._handed_out, (end := (epoch, self.epochs.length))
        if (self.epoch, self._start) == begun:  # a loop that counts its batches asks for no more
            self.epoch, self._start, self._has_begun, self._abandoned = epoch + 1, 0, False, 0
        if ends:
            yield
        if self._handed_out == end:
            self._go_to(epoch + 1, 0)

    def _lists(self, spans: Integers) -> Iterator[list[Index]]:
        return map(_indices, self.epochs.batches(self.epoch, spans))

    def for_another_loader(self, drop_last: bool) -> Iterator[list[Index]]:
        """For a loader that a trainer has built around this sampler."""
        host, spans = self._new_pass(drop_last)
        epoch, this_pass = self.epoch, self._latest
        self._check_dealing(spans)
        if not self.shuffle:
            self._agreement.begin_evaluation(host)
        if prepared := accelerate.beginning_pass():
            self._prepared_pass = prepared
        for number, indices in enumerate(self._lists(spans[:, host[0]])):
            self._note_batch(number, this_pass)
            yield indices
        if not prepared and self.epoch == epoch:
            self._go_to(epoch + 1, 0)

    def _check_dealing(self, spans: Integers) -> None:
        is_short = spans[:-1, 0, 1] - spans[:-1, 0, 0] < self.epochs.batch_size
        if accelerates_dealer() and is_short.any():
            raise UsageError(
                "Without shuffle, each shape's last batch may be short, and Accelerate would drop "
                "such batches. Pass batch_size=1, or use gandata.EvalLoader with pad=True."
            )


def _indices(slots: Slots) -> list[Index]:
    assert slots.positions is not None
    height, width = map(itertools.repeat, slots.bucket or (0, 0))
    return list(zip(slots.indices.tolist(), slots.positions.tolist(), height, width, strict=False))


class BatchSampler:
    """It takes the arguments of PyTorch's, because Lightning makes it anew for predicting."""

    def __init__(self, sampler: EpochSampler, batch_size: int, drop_last: bool) -> None:
        self._sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last
        self.begun: Iterator[list[Index]] | None = None  # while `DataLoader` starts a pass

    @property
    def sampler(self) -> EpochSampler:
        """Accelerate looks here as it prepares a loader, which is all that tells us so."""
        if isinstance(self._sampler, EpochSampler):  # to overfit, Lightning puts in another
            self._sampler.note_preparing()
        return self._sampler

    def set_epoch(self, epoch: int) -> None:
        self._sampler.set_epoch(epoch)

    def __len__(self) -> int:
        return self._sampler.steps(self.drop_last)

    def __iter__(self) -> Iterator[list[Index]]:
        return self.begun or self._sampler.for_another_loader(self.drop_last)
