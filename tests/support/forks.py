"""Scripts that need a TensorFlow runtime of their own, without the seconds that its import takes.

Each runs in a fork of one server, which has imported TensorFlow and has not started it.
"""

import contextlib
import io
import multiprocessing
import os
import runpy
import sys
from multiprocessing import connection


def forked(script, *arguments, environments=({},)):
    """Run a script once for each environment, all at the same time. Returns what each printed."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tensorflow", "keras"])
    argv, pipes = list(map(str, (script, *arguments))), []
    with contextlib.ExitStack() as stack:
        for environment in environments:
            ours, theirs = context.Pipe()
            with theirs:
                process = context.Process(target=_run, args=(argv, environment, theirs))
                process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            pipes.append(stack.enter_context(ours))
        printed = {}
        while waiting := [pipe for pipe in pipes if pipe not in printed]:
            ready = connection.wait(waiting, 300)
            assert ready, "the script did not finish"
            printed |= {pipe: pipe.recv() for pipe in ready}  # EOFError if the script has failed
        return [printed[pipe] for pipe in pipes]


def _run(arguments, environment, pipe):
    os.environ.update(environment)
    sys.argv = arguments
    sys.path.insert(0, os.path.dirname(arguments[0]))
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            runpy.run_path(arguments[0], run_name="__main__")
        except SystemExit as stop:
            assert not stop.code
    pipe.send(printed.getvalue())
    pipe.poll(None)  # a cluster's other workers would abort if this one left first
