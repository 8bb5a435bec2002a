"""SeaweedFS, a real S3 server, on loopback. It checks signatures and permissions."""

import json
import random
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import boto3
from botocore.config import Config

# The first may do anything, and the second may only get objects.
WRITER, READER, SECRET = "testing", "reader", "testing"


def _free_ports(count: int) -> list[int]:
    """SeaweedFS also takes each port plus 10,000, which must stay below the ephemeral ones."""
    while True:
        ports = random.sample(range(12_000, 22_000), count)
        try:
            with ExitStack() as probes:
                for port in (*ports, *(port + 10_000 for port in ports)):
                    probes.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return ports
        except OSError:
            continue


@contextmanager
def seaweed(program: Path | str, folder: Path) -> Iterator[str]:
    """Yield the address of a server that has the bucket `bucket`, and keeps it in `folder`."""
    identities = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": SECRET}], "actions": may}
        for name, may in ((WRITER, ["Admin", "Read", "List", "Write"]), (READER, ["Read"]))
    ]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    ports = dict(zip(("master", "volume", "filer", "s3"), _free_ports(4), strict=True))
    command = [
        str(program),
        "server",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3",
    ]
    command += [f"-{name}.port={port}" for name, port in ports.items()]
    command += [f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-volume.max=80", "-master.volumeSizeLimitMB=256"]
    address = f"http://127.0.0.1:{ports['s3']}"
    keys = {"aws_access_key_id": WRITER, "aws_secret_access_key": SECRET}
    once = Config(retries={"total_max_attempts": 1})
    client = boto3.client("s3", "us-east-1", endpoint_url=address, config=once, **keys)
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, cwd=folder) as server:
        try:
            for seconds_left in reversed(range(120)):
                try:
                    if not client.list_buckets()["Buckets"]:
                        client.create_bucket(Bucket="bucket")
                    client.put_object(Bucket="bucket", Key="ready", Body=bytes(4096))
                    break
                except Exception:
                    if not seconds_left or server.poll() is not None:
                        raise
                    time.sleep(1)
            yield address
        finally:
            server.kill()
