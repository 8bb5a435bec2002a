"""Faults that pass are waited out, and credentials are neither guessed nor given up."""

import base64
import datetime
import http.server
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from botocore.retries.standard import ThrottledRetryableChecker

from gandata._storage import remote
from gandata._storage.location import Location
from tests.support import servers


@pytest.fixture
def cloud(monkeypatch, tmp_path):
    """A server for both stores and for Google's tokens. `answers` come first, and then b"data"."""
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == os.environ["NO_GCE_CHECK"] == "true"
    state = SimpleNamespace(requests=[], answers=[], tokens=[], token_answers=[], admits=bool)

    class Cloud(http.server.BaseHTTPRequestHandler):
        def respond(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path == "/token":
                state.tokens.append(time.sleep(0.05))
                granted = 200, json.dumps({"access_token": "t", "expires_in": 3600}).encode()
                answer = state.token_answers.pop(0) if state.token_answers else granted
            elif self.path.startswith("/storage/v1/b/bucket?"):  # for the client's tracing
                answer = 200, b"{}"
            else:
                state.requests.append(self)
                usual = 206 if "Range" in self.headers else 200, b"data"
                usual = usual if state.admits(self) else s3_error(403, "AccessDenied")
                answer = state.answers.pop(0) if state.answers else usual
            self.send_response(answer[0])
            usual = {"Content-Length": len(answer[1]), "Last-Modified": self.date_time_string()}
            for name, value in (usual | dict(*answer[2:])).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer[1] if self.command != "HEAD" else b"")

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond

    for name in (
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_CONFIG_FILE",
        "CLOUDSDK_CONFIG",
        "BOTO_CONFIG",
    ):
        monkeypatch.setenv(name, str(tmp_path / name))
    for name in ("GOOGLE_APPLICATION_CREDENTIALS", "AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("FULL", "RELATIVE"):
        monkeypatch.delenv(f"AWS_CONTAINER_CREDENTIALS_{name}_URI", raising=False)
    monkeypatch.setattr(remote.threads, "pause", lambda _: None)
    with servers.serving(Cloud) as port:
        state.address = f"http://127.0.0.1:{port}"
        monkeypatch.setenv("AWS_ENDPOINT_URL", state.address)
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", state.address)
        remote.connect.cache_clear()
        yield state
    remote.connect.cache_clear()


def s3_error(status, code):
    return status, f"<Error><Code>{code}</Code></Error>".encode()


def signers(cloud):
    found = (request.headers.get("Authorization", "=/") for request in cloud.requests)
    return [header.partition("=")[2].partition("/")[0] for header in found]


S3, GCS = Location("s3://bucket/a"), Location("gs://bucket/a")


def test_all_that_botocore_would_repeat_is_waited_out(cloud):
    codes = [*ThrottledRetryableChecker._THROTTLED_ERROR_CODES, "ExpiredToken", "RequestTimeout"]
    wrong = {"x-amz-checksum-crc32": base64.b64encode(bytes(4)).decode()}
    cloud.answers = [*(s3_error(400, code) for code in codes), (200, b"dxta", wrong)]
    assert S3.read() == b"data" and len(cloud.requests) == len(codes) + 2
    cloud.answers = [s3_error(400, "ExpiredToken")]
    assert S3.size() == 4
    cloud.answers = [s3_error(400, "InvalidArgument")]
    with pytest.raises(OSError, match="InvalidArgument"):
        S3.read()


def aws_file(key):
    with open(os.environ["AWS_SHARED_CREDENTIALS_FILE"], "w") as file:
        file.write(f"[default]\naws_access_key_id={key}\naws_secret_access_key=s\n" * bool(key))


def test_an_expired_key_gives_way_to_a_new_one_and_never_to_none(cloud, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    aws_file("OLD")
    S3.read()
    for key in ("", "NEW"):
        aws_file(key)
        cloud.answers = [s3_error(400, "ExpiredToken")]
        S3.read()
    assert signers(cloud) == ["OLD"] * 4 + ["NEW"]


def test_without_any_credentials_s3_is_read_unsigned_and_never_written(cloud, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert S3.read() == S3.read_range(0, 4) == b"data"
    for change in (S3.delete, lambda: S3.write(b"", S3), lambda: S3.move(S3 + "b")):
        with pytest.raises(PermissionError, match="No AWS credentials"):
            change()
    assert signers(cloud) == ["", ""]


def test_credentials_that_come_later_are_used(cloud, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    cloud.admits = lambda request: "Authorization" in request.headers
    for file in (S3, GCS):
        with pytest.raises(PermissionError, match="No (AWS|Google) credentials"):
            file.read()
        assert file.read_optional() is None  # a public bucket refuses a missing file
    aws_file("NEW")
    log_in_to_google(cloud, monkeypatch, tmp_path)
    assert S3.read() == GCS.read() == b"data"


@pytest.mark.parametrize("code", ["InvalidAccessKeyId", "SignatureDoesNotMatch"])
def test_rejected_credentials_are_no_missing_file_and_no_reason_to_go_unsigned(cloud, code):
    cloud.answers = [s3_error(403, code)] * 5
    with pytest.raises(PermissionError, match=code):
        S3.read_optional()
    cloud.answers = [s3_error(403, "AccessDenied")]
    assert S3.read_optional() is None and set(signers(cloud)) == {"testing"}


def test_a_mistyped_profile_or_file_stops_before_any_request(cloud, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_PROFILE", "mistyped")
    (tmp_path / "damaged.json").write_text("{")
    with pytest.raises(PermissionError, match="mistyped"):
        S3.read_optional()
    for name in ("mistyped.json", "damaged.json"):
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / name))
        with pytest.raises(PermissionError, match=name):
            GCS.read_optional()
    assert not cloud.requests


def test_s3_express_is_signed_with_its_session(cloud):
    end = (datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=5)).isoformat()
    session = (
        "<CreateSessionResult><Credentials><AccessKeyId>SESSION</AccessKeyId><SecretAccessKey>s"
        f"</SecretAccessKey><SessionToken>token</SessionToken><Expiration>{end}</Expiration>"
        "</Credentials></CreateSessionResult>"
    )
    cloud.answers, file = [(200, session.encode())], Location("s3://fast--use1-az4--x-s3/a")
    assert file.read() == file.read_range(0, 4) == b"data"
    assert signers(cloud) == ["testing", "SESSION", "SESSION"]
    assert cloud.requests[-1].headers["x-amz-s3session-token"] == "token"


def log_in_to_google(cloud, monkeypatch, tmp_path):
    """As a federated user, whose file names the token server."""
    account = {
        "type": "external_account_authorized_user",
        "token_url": f"{cloud.address}/token",
        **dict.fromkeys(("client_id", "client_secret", "refresh_token", "audience"), "x"),
    }
    (tmp_path / "account.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "mine")


def test_googles_token_is_waited_for_and_asked_for_by_one_thread(cloud, monkeypatch, tmp_path):
    log_in_to_google(cloud, monkeypatch, tmp_path)
    cloud.token_answers, together = [(503, b"{}")] * 2, threading.Barrier(12)
    assert GCS.store
    with ThreadPoolExecutor(12) as threads:
        found = list(threads.map(lambda _: (together.wait(), GCS.read())[1], range(12)))
    assert found == [b"data"] * 12 and len(cloud.tokens) == 3


def test_a_revoked_login_is_not_waited_for(cloud, monkeypatch, tmp_path):
    log_in_to_google(cloud, monkeypatch, tmp_path)
    cloud.token_answers = [(400, b'{"error": "invalid_grant"}')] * 9
    with pytest.raises(PermissionError, match="invalid_grant"):
        GCS.read_optional()
    assert len(cloud.tokens) <= 2 and not cloud.requests


def test_a_download_from_google_whose_checksum_fails_is_repeated(cloud):
    cloud.answers = [(200, b"dxta", {"X-Goog-Hash": "crc32c=AAAAAA=="})]
    assert GCS.read() == b"data"


@pytest.mark.parametrize(("given", "payer"), [("True", "mine"), ("other", "other"), ("No", "")])
def test_who_pays_for_requests(cloud, monkeypatch, tmp_path, given, payer):
    log_in_to_google(cloud, monkeypatch, tmp_path)
    monkeypatch.setenv("GANDATA_REQUESTER_PAYS", given)
    GCS.read()
    assert cloud.requests[0].path.partition("userProject=")[2].partition("&")[0] == payer
