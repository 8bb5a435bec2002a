"""Stand-ins for the outside world, all on loopback."""

import contextlib
import http.client
import http.server
import json
import os
import socket
import ssl
import subprocess
import sys
import threading
import time
import urllib.parse
from types import SimpleNamespace
from unittest import mock

import trustme

from gandata._storage import remote
from tests.support.helpers import wait_for


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(*arguments, port=None, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *map(str, arguments)], **quiet | options) as process:
        try:
            wait_for(lambda: port is None or is_open(port) or process.poll() is not None)
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def serving(handler):
    handler.log_message = lambda *_: None
    http.server.ThreadingHTTPServer.request_queue_size = 256
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextlib.contextmanager
def proxy(target):
    """Records `requests`, and passes each on unless `answer(request)` gives a status and a body.

    It may also give "drop", to close the connection."""
    state = SimpleNamespace(requests=[], answer=lambda _: None, downloads_have={}, sent=0)

    class Proxy(http.server.BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen = SimpleNamespace(
                method=self.command, path=self.path, headers=self.headers, body=body
            )
            state.requests.append(seen)
            if (own := state.answer(seen)) == "drop":
                self.close_connection = True
                return
            if own:
                status, data = own
                headers = {"Content-Length": len(data)}
            else:
                with contextlib.closing(
                    http.client.HTTPConnection(target[len("http://") :])
                ) as link:
                    link.request(seen.method, seen.path, body, dict(self.headers))
                    reply = link.getresponse()
                    status, data, headers = reply.status, reply.read(), dict(reply.getheaders())
                headers |= state.downloads_have if "alt=media" in seen.path else {}
            state.sent += len(data)
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
        protocol_version = "HTTP/1.1"  # boto3 waits a second for "100 Continue" otherwise
        disable_nagle_algorithm = True

    with serving(Proxy) as port:
        state.address = f"http://127.0.0.1:{port}"
        yield state


def gcs():
    port = free_port()
    start = (
        "import time; from gcp_storage_emulator.server import create_server;"
        f"create_server('127.0.0.1', {port}, in_memory=True, default_bucket='bucket').start();"
        "time.sleep(3600)"
    )
    with (
        running("-c", start, port=port),
        mock.patch.dict(os.environ, STORAGE_EMULATOR_HOST=f"http://127.0.0.1:{port}"),
        mock.patch("apache_beam.internal.gcp.auth.get_service_credentials", return_value=None),
    ):
        remote.connect.cache_clear()
        yield "gs://bucket"


def s3():
    import boto3

    port = free_port()
    with (
        running("-m", "moto.server", "-H", "127.0.0.1", "-p", port, port=port),
        mock.patch.dict(os.environ, AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}"),
    ):
        boto3.session.Session().client("s3").create_bucket(Bucket="bucket")
        remote.connect.cache_clear()
        yield "s3://bucket"


@contextlib.contextmanager
def dask_cluster(count):
    """Yield Beam's flags for a cluster, and its workers' processes."""
    local = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--host", "127.0.0.1")
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    scheduler = ("-m", "distributed.cli.dask_scheduler", "--port", port, *local)
    worker = ("-m", "distributed.cli.dask_worker", address, "--nthreads", 1, "--no-nanny", *local)
    with running(*scheduler, port=port), contextlib.ExitStack() as stack:
        workers = [stack.enter_context(running(*worker)) for _ in range(count)]
        yield ["--runner=DaskRunner", f"--dask_client_address={address}"], workers


@contextlib.contextmanager
def tensorflows_gcs(folder, delay=0.0):
    """Serve `folder` as gs://bucket to TensorFlow's own client, which speaks only HTTPS to Google.

    This is its proxy, and answers every request itself. Yields the counts, and the `environment`.
    """
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("storage.googleapis.com", "www.googleapis.com").configure_cert(context)
    state, lock = SimpleNamespace(sent=0, active=0, most_active=0), threading.Lock()

    class Store(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_response(200)
            self.end_headers()
            with context.wrap_socket(self.connection, server_side=True) as secured:
                Store(secured, self.client_address, self.server)

        def do_GET(self):
            path = urllib.parse.unquote(self.path.partition("?")[0])
            file = folder / path.removeprefix("/storage/v1/b").removeprefix(
                "/bucket/"
            ).removeprefix("o/")
            status, data = 404, b""
            if file.is_file() and path.startswith("/storage/"):
                facts = {
                    "size": str(file.stat().st_size),
                    "generation": "1",
                    "updated": "2020-01-01T00:00:00.000Z",
                }
                status, data = 200, json.dumps(facts).encode()
            elif file.is_file():
                first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
                with file.open("rb") as stream:
                    data = os.pread(stream.fileno(), last + 1 - first, first)
                status = 206 if data else 416
                self.count(
                    len(data), is_shard="-of-" in file.name and not file.suffix.endswith("idx")
                )
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            with contextlib.suppress(OSError):
                self.wfile.write(data)

        def count(self, size, is_shard):
            with lock:
                state.sent, state.active = state.sent + size, state.active + is_shard
                state.most_active = max(state.most_active, state.active)
            time.sleep(delay * is_shard)
            with lock:
                state.active -= is_shard

    with serving(Store) as port, authority.cert_pem.tempfile() as certificate:
        state.environment = {
            **dict.fromkeys(("https_proxy", "HTTPS_PROXY"), f"http://127.0.0.1:{port}"),
            **dict.fromkeys(("no_proxy", "NO_PROXY"), ""),
            "CURL_CA_BUNDLE": certificate,
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "testing",
        }
        yield state
