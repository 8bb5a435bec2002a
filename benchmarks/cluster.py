"""Converting on a local Dask cluster: `python -m benchmarks.cluster WORKERS KILL ARGUMENT...`.

The arguments are those of `gandata convert`. If KILL is above 0, a worker is killed once the
workers have used that many seconds of CPU, and another takes its place.
"""

import json
import subprocess
import sys
import time
from contextlib import suppress

import psutil
from distributed import LocalCluster

_PEAKS = ("launcher", "with_beam", "worker")


def convert(workers: int, kill_after: float, arguments: list[str]) -> dict[str, float]:
    """The command's time without the cluster's start, and the launcher's and the workers' costs."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=workers, **options) as cluster:
        flags = ["--runner=DaskRunner", f"--dask_client_address={cluster.scheduler_address}"]
        command = [sys.executable, "-m", "gandata", "convert", *arguments, "--", *flags]
        started, launcher = time.perf_counter(), psutil.Popen(command, stdout=subprocess.DEVNULL)
        family, used, found = [launcher], dict[int, float](), dict.fromkeys(_PEAKS, 0.0)
        while launcher.poll() is None:
            with suppress(psutil.Error):  # a process may end while it is asked
                family = family if family[1:] else [launcher, *launcher.children()]
                pids = filter(None, (nanny.pid for nanny in cluster.workers.values()))
                running = list(map(psutil.Process, pids))
                used |= {worker.pid: sum(worker.cpu_times()[:2]) for worker in running}
                sizes = [[one.memory_info().rss for one in group] for group in (family, running)]
                now = sizes[0][0], sum(sizes[0]), max(sizes[1], default=0)
                found |= {n: max(found[n], size) for n, size in zip(_PEAKS, now, strict=True)}
                if 0 < kill_after < sum(used.values()):
                    running[0].kill()
                    kill_after = 0
            time.sleep(0.05)
        if launcher.returncode:
            sys.exit(launcher.returncode)
        took = {"seconds": time.perf_counter() - started, "cpu": sum(used.values())}
        return found | took | {"killed": len(used) - workers}


if __name__ == "__main__":
    print(json.dumps(convert(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])))
