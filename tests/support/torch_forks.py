"""Imports PyTorch and its slowest friends once, and runs scripts in forks of itself.

Each line of standard input is JSON: a script's arguments, and for each rank its environment and a
file for its output. The answer is a line with the ranks' exit codes. Lightning is left to the
forks, because it reads the rank as it is imported.
"""

import contextlib
import gc
import json
import os
import runpy
import signal
import sys

with contextlib.suppress(ImportError):
    import torchmetrics  # noqa: F401
    from transformers import Trainer  # noqa: F401


def run(arguments, environment, output):
    signal.alarm(500)  # a rank whose partner has failed may wait for ever
    os.environ.clear()
    os.environ.update(environment)
    for stream, suffix in ((1, ".out"), (2, ".err")):
        os.dup2(os.open(output + suffix, os.O_WRONLY | os.O_CREAT), stream)
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")
    sys.exit()


gc.freeze()
for line in sys.stdin:
    arguments, ranks = json.loads(line)
    children = [os.fork() or run(arguments, *rank) for rank in ranks]
    codes = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
    print(json.dumps(codes), flush=True)
