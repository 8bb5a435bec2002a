"""The process pool, and writing on a thread."""

import io
import os
import signal
import time
from unittest import mock

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gandata._base import parallel as _parallel
from gandata._base.console import say
from gandata._base.pool import process_pool
from tests.support.helpers import contents, convert, python, wait_for

IN_A_DAEMON = """
import multiprocessing
from gandata._base.pool import process_pool

def work():
    with process_pool(2) as pool:
        return pool.submit(abs, -3).result()
with multiprocessing.get_context("fork").Pool(1) as daemons:
    print(daemons.apply(work))
"""

DIES_WHILE_ANSWERING = """
import os
from multiprocessing.connection import Connection
def half(self, data):
    os.write(self.fileno(), bytes(data[:10]))
    os.kill(os.getpid(), 9)
Connection._send = half
"""


def test_a_daemon_process_can_have_a_pool():
    assert python("-c", IN_A_DAEMON).stdout == "3\n"


def test_workers_leave_ctrl_c_to_their_parent_and_print_through_it(capsys):
    with process_pool(1) as pool:
        pool.submit(signal.raise_signal, signal.SIGINT).result()
        pool.submit(say, "still here").result()
    assert capsys.readouterr().err == "still here\n"


def test_a_workers_error_arrives_as_it_is_with_its_traceback():
    with process_pool(2) as pool:
        with pytest.raises(FileNotFoundError, match="no-such-file") as caught:
            pool.submit(open, "no-such-file").result()
        assert "FileNotFoundError" in str(caught.value.__cause__)
        assert list(pool.map(abs, range(-3, 0))) == [3, 2, 1]


def test_a_worker_that_dies_halfway_through_its_answer_is_reported():
    with process_pool(2) as pool, pytest.raises(ChildProcessError, match="worker process died"):
        pool.submit(exec, DIES_WHILE_ANSWERING, {}).result(timeout=120)


def test_leaving_the_pool_ends_busy_workers():
    with pytest.raises(KeyboardInterrupt), process_pool(2) as pool:
        workers = [pool.submit(os.getpid).result() for _ in range(2)]
        wait_for(pool.submit(time.sleep, 3600).running)
        raise KeyboardInterrupt
    assert len(set(workers)) == 2 and not any(map(psutil.pid_exists, workers))


@given(st.lists(st.binary(max_size=30)))
def test_appended_pieces_lie_at_their_offsets(pieces):
    file = io.BytesIO()
    with mock.patch.object(_parallel, "_BLOCK_BYTES", 16), _parallel.appending(file) as append:
        offsets = list(map(append, pieces))
    assert file.getvalue() == b"".join(pieces)
    assert offsets == [len(b"".join(pieces[:n])) for n in range(len(pieces))]


@pytest.mark.parametrize("blocks", [2, 3])
def test_a_write_that_fails_on_the_thread_reaches_the_caller(blocks):
    file = mock.Mock(tell=int, write=mock.Mock(side_effect=[OSError("full"), 0, 0]))
    with pytest.raises(OSError, match="full"), _parallel.appending(file) as append:
        for _ in range(blocks):
            append(bytes(_parallel._BLOCK_BYTES))


def test_the_program_gives_the_same_bytes_as_the_library(pets, tmp_path):
    convert(pets, tmp_path / "right")
    python("-m", "gandata", "convert", pets, tmp_path / "program", "--workers", 2)
    assert contents(tmp_path / "program") == contents(tmp_path / "right")
