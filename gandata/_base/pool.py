"""A process pool that reports a dead worker, and never outlives its parent.

Each worker has a pipe of its own. The standard pool and loky's share one, and wait for ever if a
worker is killed halfway through handing back a large result. Workers are fresh interpreters, so
the caller may have threads, and needs no `__main__` guard.
"""

import ctypes
import gc
import io
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from gandata._base.console import warn
from gandata._base.errors import DataWarning
from gandata._base.wording import use_flags, uses_flags

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_START = "import sys; sys.path[:] = sys.argv[3:]; from gandata._base.pool import serve; serve()"


def usable_cores() -> int:
    """The cores that this process may use, minding affinity and container limits."""
    import loky

    return int(loky.cpu_count())


@contextmanager
def process_pool(workers: int) -> Iterator[Executor]:
    """Leaving the block kills the workers, busy or not.

    Their warnings are issued only then, so that making those errors costs no work.
    """
    pool = _Pool(workers)
    try:
        # Workers inherit the blocked signal, which leaves Ctrl-C to this process.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            for _ in range(workers):
                pool.start_worker()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        yield pool
    finally:
        pool.kill_workers()
    for warning in pool.warnings:
        warn(str(warning))


class _Pool(ThreadPoolExecutor):
    """Each thread borrows a worker for one call, and waits for its answer."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self._processes: list[subprocess.Popen[bytes]] = []
        self._idle: queue.SimpleQueue[Connection] = queue.SimpleQueue()
        self.warnings: list[DataWarning] = []

    def start_worker(self) -> None:
        ours, theirs = map(_connection, socket.socketpair())
        with theirs:
            arguments = map(str, (theirs.fileno(), os.getpid(), *sys.path))
            process = subprocess.Popen(
                [sys.executable, "-c", _START, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
        self._processes.append(process)
        self._idle.put(ours)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(self._call, partial(function, *args, **kwargs))

    def _call(self, work: Callable[[], Any]) -> Any:
        pipe = self._idle.get()
        try:
            pipe.send((work, uses_flags()))
            while not isinstance(answer := pipe.recv(), tuple):
                if isinstance(answer, DataWarning):
                    self.warnings.append(answer)
                else:
                    print(answer, end="", file=sys.stderr, flush=True)
        except (EOFError, OSError):
            raise ChildProcessError(
                "A worker process died. It may have run out of memory, or been killed."
            ) from None
        finally:
            self._idle.put(pipe)
        result, trace = answer
        if trace:
            raise result from RuntimeError(f"In a worker process:\n{trace}")
        return result

    def kill_workers(self) -> None:
        for process in self._processes:
            process.kill()
        self.shutdown(cancel_futures=True)
        for process in self._processes:
            process.wait()
        while not self._idle.empty():
            self._idle.get().close()


def _connection(end: socket.socket) -> Connection:
    end.setblocking(True)  # whatever default timeout the caller has set
    with suppress(OSError):  # room for a whole result, so that it crosses at once
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 << 20)
    return Connection(end.detach())


class _Answers(io.TextIOBase):
    """A worker's standard error goes to its parent's `sys.stderr`, which a notebook shows."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe, self._lock = pipe, threading.RLock()

    def send(self, answer: object) -> None:
        with self._lock:
            self._pipe.send(answer)

    def write(self, text: str) -> int:
        self.send(text)
        return len(text)


def serve() -> None:
    """A worker's main function."""
    pipe = Connection(int(sys.argv[1]))
    os.set_inheritable(pipe.fileno(), False)
    threading.Thread(target=_exit_with, args=(int(sys.argv[2]),), daemon=True).start()
    del sys.argv[1:]  # Beam would take them for its options
    sys.stderr = answers = _Answers(pipe)
    tune_memory()
    show = warnings.showwarning
    warnings.showwarning = lambda message, *rest: (
        answers.send(message) if isinstance(message, DataWarning) else show(message, *rest)
    )
    warnings.simplefilter("always", DataWarning)  # the parent's filters decide
    with suppress(EOFError, ConnectionError):  # the parent is gone
        while True:
            work, wants_flags = pipe.recv()
            use_flags(wants_flags)
            try:
                answers.send((work(), ""))
            except Exception as error:
                answers.send((error, traceback.format_exc()))
    os._exit(1)


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def tune_memory() -> None:
    """For a process that gandata has to itself."""
    gc.set_threshold(100_000)  # imports and listings make many objects, and next to no garbage
    _keep_memory()


def undo_eager_trimming() -> None:
    """Dask starts its workers with a setting that makes rendering a third slower."""
    if "MALLOC_TRIM_THRESHOLD_" in os.environ:
        _keep_memory()


def _keep_memory() -> None:
    # glibc would hand each image's buffers back to the kernel, and fault them in again.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
