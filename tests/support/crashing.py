"""crashing.py CONVERT_ARGUMENTS: runs convert in a fork for each line "N DEST" on standard input.

The fork is killed with SIGKILL just before its Nth rename or removal. Prints its exit code.
"""

import gc
import itertools
import os
import signal
import sys

import apache_beam.runners.portability.fn_api_runner  # noqa: F401  imported once, for all forks
import quick_beam

import gandata._beam.transforms
import gandata._convert.api  # noqa: F401
from gandata._cli import main


def crash(number, dest):
    changes = itertools.count()

    def watch(event, _):
        if event in ("os.rename", "os.remove", "os.rmdir") and next(changes) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.dont_write_bytecode = True
    sys.addaudithook(watch)
    os.dup2(2, 1)
    main(["convert", sys.argv[1], dest, *sys.argv[2:]], standalone_mode=False)
    os._exit(0)


quick_beam.install()
gc.freeze()  # a fork that collected these objects would have to copy their pages
for line in sys.stdin:
    number, dest = line.strip().split(" ", 1)
    if not (child := os.fork()):
        crash(int(number), dest)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
