"""Checks among a run's ranks, through their group's store. A collective could hang; this can't."""

import hashlib
import json
import os
import sys
import sysconfig
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from gandata._base.errors import UsageError
from gandata._base.threads import Crew
from gandata._loader.callers import caller, frames
from gandata._loader.ranks import GivenHost, Host, from_framework, jax_client, torch_group

PATIENCE = 60.0  # seconds

_LIBRARIES = (*{sysconfig.get_path(kind) for kind in ("stdlib", "purelib")}, "<frozen")
_made, _begun, _finished = Counter[str](), Counter[str](), Counter[str]()


class Agreement:
    """What decides a loader's order, which every rank must have alike.

    The ranks' loaders are paired by where in the script they were made, so one that a single rank
    has made is compared with nothing.
    """

    def __init__(self, given: GivenHost, settings: Mapping[str, Any]) -> None:
        self._key, self._is_settled = _occasion(_made), False
        self._passes = Counter[str]()
        self._given, self._settings = given, dict(settings)

    def compare(self, host: Host) -> None:
        """Raises if a rank that came earlier has other settings. It waits for none."""
        if self._is_settled or not _is_whole_group(host):
            return
        other, theirs = _first_said(self._key, host[0], self._settings)
        for name, value in json.loads(json.dumps(self._settings)).items():
            if theirs.get(name, value) != value:
                raise UsageError(
                    f"The {name} is {value!r} on rank {host[0]} and {theirs[name]!r} on rank "
                    f"{other}, so their shares would overlap and miss examples. Give every rank "
                    "the same: each still gets examples and draws of its own. If the ranks are "
                    "meant to load apart, pass host_count=1."
                )
        self._is_settled = True

    def compare_pass(self, host: Host, unit: str, start: int) -> None:
        """Raises if a rank that came earlier began this loop at another epoch or step."""
        if not _is_whole_group(host):
            return
        other, theirs = _first_said(f"{self._key}/{_occasion(self._passes)}", host[0], start)
        if theirs != start:
            raise UsageError(
                f"This pass begins at {unit} {start} on rank {host[0]} and at {unit} {theirs} on "
                f"rank {other}, so their shares would overlap and miss examples. Resume every rank "
                "alike. For batches that only one rank takes, make another loader with "
                "host_count=1."
            )

    def check_group(self, host: Host) -> None:
        """Before an evaluation. Where the other ranks can't be asked, don't guess."""
        if self._is_in_doubt(host) and not (torch_group() or jax_client()):
            raise UsageError(
                f"This is one of {host[1]} ranks, and there is no process group to ask whether the "
                f"others evaluate too. If they do, pass host_index and host_count, which are "
                f"{host[0]} and {host[1]} here. To evaluate all of it on one, pass host_count=1."
            )

    def begin_evaluation(self, host: Host) -> None:
        """Tell rank 0 that this rank takes its share. A look at one batch doesn't count."""
        if host[0] == 1 and self._is_in_doubt(host):
            _begun[name := _digest(self._settings)] += 1
            _asked(_first_value, f"{name}/{_begun[name]}", "begun")

    def end_evaluation(self, host: Host) -> None:
        """Before rank 0's last batch. Raises if it has been evaluating alone."""
        if host[0] or not self._is_in_doubt(host):
            return
        _finished[name := _digest(self._settings)] += 1
        end = time.monotonic() + PATIENCE
        while _asked(_has, f"{name}/{_finished[name]}") is False:
            if time.monotonic() > end:
                raise UsageError(
                    f"Rank 0 has evaluated its share, which is one of {host[1]}, and rank 1 has "
                    f"not begun its own in {PATIENCE:.0f} s. To evaluate the whole split on one "
                    "rank, pass host_count=1. If the others are only late, pass host_index and "
                    "host_count."
                )
            time.sleep(0.02)

    def _is_in_doubt(self, host: Host) -> bool:
        is_in_lightning = caller("lightning", "_EvaluationLoop.run", "_PredictionLoop.run")
        return host[1] > 1 and self._given == (None, None) and not is_in_lightning


def _first_said(key: str, rank: int, value: Any) -> Any:
    """The rank that came first to this key, and its value. Without an answer, it is this one."""
    ours = json.dumps([rank, value])
    return json.loads(_asked(_first_value, key, ours) or ours)


def _is_whole_group(host: Host) -> bool:
    return host[1] > 1 and (from_framework() or (0, 1))[1] == host[1]


def _occasion(counts: Counter[str]) -> str:
    """Where the script is, and how often it has been there, which is the same on every rank."""
    lines = ((frame.f_code.co_filename, frame.f_lineno) for frame in frames())
    place = _digest([(os.path.basename(f), n) for f, n in lines if not f.startswith(_LIBRARIES)])
    counts[place] += 1
    return f"{place}/{counts[place]}"


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]


def _asked(question: Callable[..., Any], key: str, *more: str) -> Any:
    """None if there is no store, or if it gives no answer, as when its rank has exited."""
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)  # a store may outlive its ranks
    with Crew(1, grace=0) as thread, suppress(TimeoutError, RuntimeError):
        return thread.submit(question, f"gandata/{attempt}/{key}", *more).result(PATIENCE)
    return None


def _store() -> Any:
    return sys.modules["torch.distributed"].distributed_c10d._get_default_store()


def _first_value(key: str, value: str) -> str | bytes | None:
    """Set the key unless it has a value, and give the one that it then has."""
    if torch_group():
        return bytes(_store().compare_set(key, "", value))
    if not (client := jax_client()):
        return None
    with suppress(RuntimeError):  # it has one
        client.key_value_set(key, value)
    return str(client.blocking_key_value_get(key, int(1000 * PATIENCE)))


def _has(key: str) -> bool:
    if torch_group():
        return bool(_store().check([key]))
    with suppress(RuntimeError):
        return bool(jax_client().blocking_key_value_get(key, 100))
    return False
