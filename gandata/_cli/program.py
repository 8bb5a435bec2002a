"""The `gandata` program. Having a process to itself, it may do what a library must not."""

import os
import signal
import sys

from gandata._base.pool import tune_memory
from gandata._cli import main


def run() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # nothing here multiplies large matrices
    tune_memory()
    for number in (signal.SIGTERM, signal.SIGHUP):  # unwind, so that nothing half-made is left
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    main(prog_name="gandata")
