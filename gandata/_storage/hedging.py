"""Many reads from an object store at once. One that is far slower than the rest is made again."""

import queue
import statistics
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from gandata._base.threads import Crew, pause

IN_FLIGHT = 64  # for each call
_SLOW = 4  # times the median
_LEAST_WAIT = 0.1
_MOST_REPEATED = 0.05  # of the requests, so that a struggling store gets no more load


class Request(NamedTuple):
    read: Callable[[], Any]
    size: int  # in bytes


class Pace:
    """How long a store's recent requests took, by their size."""

    def __init__(self) -> None:
        self._seconds: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=31))
        self._repeats = 2.0

    def record(self, request: Request, seconds: float) -> None:
        self._seconds[(request.size >> 19).bit_length()].append(seconds)
        self._repeats = min(self._repeats + _MOST_REPEATED, 16)

    def allows_repeat(self, request: Request, waited: float) -> bool:
        if waited < _LEAST_WAIT or self._repeats < 1:
            return False
        recent = list(self._seconds[(request.size >> 19).bit_length()])
        is_slow = len(recent) > 4 and waited > _SLOW * statistics.median(recent)
        self._repeats -= is_slow
        return is_slow


def hedged(requests: Sequence[Request], pace: Pace) -> list[Any]:
    """Each request's answer. The loser of a repeated request is left to end by itself."""
    answers: dict[int, Any] = {}
    started: dict[int, float] = {}  # only requests that are unanswered and not yet repeated
    finished = queue.SimpleQueue[tuple[int, Future[Any]]]()

    def timed(request: Request) -> Any:
        begin, answer = time.monotonic(), request.read()
        pace.record(request, time.monotonic() - begin)
        return answer

    def send(number: int) -> None:
        crew.submit(timed, requests[number]).add_done_callback(lambda f: finished.put((number, f)))

    with Crew(2 * IN_FLIGHT, grace=0) as crew:
        sent, looked = 0, time.monotonic()
        while len(answers) < len(requests):
            while sent < min(len(requests), len(answers) + IN_FLIGHT):
                started[sent] = time.monotonic()
                send(sent)
                sent += 1
            with suppress(queue.Empty):
                number, future = finished.get(timeout=_LEAST_WAIT / 4)
                if number not in answers:
                    answers[number] = future.result()
                started.pop(number, None)
            if (now := time.monotonic()) - looked > _LEAST_WAIT / 5:
                pause(0)
                looked = now
                for number, since in list(started.items()):
                    if pace.allows_repeat(requests[number], now - since):
                        del started[number]
                        send(number)
    return [answers[number] for number in range(len(requests))]
