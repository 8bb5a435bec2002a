"""Converting on a local Dask cluster: `python -m benchmarks.cluster WORKERS SOURCE DEST`."""

import json
import subprocess
import sys
import time

from distributed import LocalCluster


def convert(workers: int, source: str, dest: str) -> dict[str, float]:
    """The command's time, without the cluster's start."""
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
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return {"seconds": time.perf_counter() - started}


if __name__ == "__main__":
    print(json.dumps(convert(int(sys.argv[1]), *sys.argv[2:])))
