"""Converting on a local Dask cluster: `python -m benchmarks.cluster WORKERS SOURCE DEST`."""

import json
import subprocess
import sys
import time
from contextlib import suppress

import psutil
from distributed import LocalCluster


def convert(workers: int, source: str, dest: str) -> dict[str, float]:
    """The command's time, and what its process has read and held, without the cluster's start."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=workers, **options) as cluster:
        command = [
            sys.executable,
            "-m",
            "gandata",
            "convert",
            source,
            dest,
            "--size=256",
            "--encoding=jpeg",
        ]
        command += [
            "--",
            "--runner=DaskRunner",
            f"--dask_client_address={cluster.scheduler_address}",
        ]
        started, figures = time.perf_counter(), {"read": 0.0, "launcher": 0.0}
        process = psutil.Popen(command, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                # Linux adds a child's reads to its parent's once the child has ended.
                if process.children():
                    figures["read"] = process.io_counters().read_chars
                figures["launcher"] = max(figures["launcher"], process.memory_info().rss)
            time.sleep(0.05)
        if process.returncode:
            raise RuntimeError("The conversion failed.")
        return figures | {"seconds": time.perf_counter() - started}


if __name__ == "__main__":
    print(json.dumps(convert(int(sys.argv[1]), *sys.argv[2:])))
