"""Starting a script as the ranks of one run, all on loopback."""

import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import servers
from tests.support.helpers import ROOT, python


def _environments(count):
    shared = dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(count))
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(servers.free_port())}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "ACCELERATE_USE_CPU": "true"}
    return [shared | dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)) for rank in range(count)]


def ranks(count, script, *arguments):
    """What each rank printed last, as JSON."""

    def run(environment):
        result = python(ROOT / "tests/support" / script, *arguments, env=environment)
        return json.loads(result.stdout.splitlines()[-1])

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, _environments(count)))


def forked_ranks(server, count, script, *arguments):
    """The same as `ranks`, in forks of a running `torch_forks.py`."""
    with tempfile.TemporaryDirectory() as folder:
        each = [(os.environ | env, f"{folder}/{env['RANK']}") for env in _environments(count)]
        command = list(map(str, (ROOT / "tests/support" / script, *arguments)))
        print(json.dumps([command, each]), file=server.stdin, flush=True)
        codes = json.loads(server.stdout.readline())
        assert not any(codes), "".join(Path(f"{name}.err").read_text() for _, name in each)
        return [json.loads(Path(f"{name}.out").read_text().splitlines()[-1]) for _, name in each]
