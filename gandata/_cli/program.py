"""The `gandata` program. Having a process to itself, it may do what a library must not."""

import os

from gandata._cli import main
from gandata._pool import tune_memory


def run() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # nothing here multiplies large matrices
    tune_memory()
    main(prog_name="gandata")
