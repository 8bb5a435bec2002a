"""Starting a script as the ranks of one run, all on loopback."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.support import servers
from tests.support.helpers import ROOT, python


def ranks(count, script, *arguments):
    """What each rank printed last, as JSON."""
    port = str(servers.free_port())

    def run(rank):
        environment = dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
        environment |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(count))
        environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
        result = python(
            ROOT / "tests/support" / script,
            *arguments,
            env=environment | {"ACCELERATE_USE_CPU": "true"},
        )
        return json.loads(result.stdout.splitlines()[-1])

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, range(count)))
