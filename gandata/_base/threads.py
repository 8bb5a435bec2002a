"""Threads that stop when their owner does, and never keep the process from exiting."""

import queue
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

_Tasks = queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
_own = threading.local()  # `stops`: the events of this thread's crew, and of those that started it


def pause(seconds: float) -> None:
    """Sleep. In a crew that has been told to stop, raise `CancelledError`."""
    end = time.monotonic() + seconds
    while not any(stop.is_set() for stop in getattr(_own, "stops", ())):
        if (left := end - time.monotonic()) <= 0:
            return
        time.sleep(min(left, 0.05))
    raise CancelledError


def result_of(future: Future[T]) -> T:
    """It wakes now and then, since Ctrl-C may hit another thread or come just before the wait."""
    while not future.done():
        with suppress(TimeoutError):
            future.exception(0.1)
    return future.result()


class Crew(Executor):
    """Leaving its block cancels the calls that wait, and gives the others `grace` seconds to end.

    `ThreadPoolExecutor` would finish every waiting call first, also when the process exits.
    """

    def __init__(self, size: int, grace: float | None = None) -> None:
        self._size, self._tasks, stop = size, _Tasks(), threading.Event()
        self._stops = (*getattr(_own, "stops", ()), stop)
        self._threads: list[threading.Thread] = []
        self._idle = threading.Semaphore(0)
        self._stop = weakref.finalize(self, _stop, stop, self._tasks, self._threads, grace)

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if not self._stop.alive:
            raise CancelledError
        self._tasks.put(
            (future := Future[T](), partial(copy_context().run, function, *args, **kwargs))
        )
        if len(self._threads) < self._size and not self._idle.acquire(blocking=False):
            arguments = self._tasks, self._idle, self._stops
            thread = threading.Thread(target=_work, name="gandata", args=arguments, daemon=True)
            thread.start()
            self._threads.append(thread)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        self._stop()


def _work(tasks: _Tasks, idle: threading.Semaphore, stops: tuple[threading.Event, ...]) -> None:
    _own.stops = stops
    while task := tasks.get():
        _run(*task)
        del task  # or an idle thread would keep its last result in memory
        idle.release()
    tasks.put(None)


def _run(future: Future[Any], call: Callable[[], Any]) -> None:
    try:
        pause(0)
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)


def _stop(
    stop: threading.Event, tasks: _Tasks, threads: list[threading.Thread], grace: float | None
) -> None:
    stop.set()
    tasks.put(None)
    end = time.monotonic() + (grace or 0)
    for thread in threads:
        if thread is not threading.current_thread():  # the garbage collector may call this anywhere
            thread.join(None if grace is None else max(0, end - time.monotonic()))
