"""Amazon S3 and its look-alikes, through boto3, except that ranges are read by plain requests.

boto3 spends over a millisecond on each request, under the interpreter's lock. So it signs one
request for a whole file, which is sent many times with different ranges. Whatever those can't serve
goes back to boto3, which knows about regions and credentials, and words the errors.

The signature is in the headers, because urllib3 is slow to encode a URL that holds a session token.
"""

import ssl
import time
from contextvars import ContextVar
from typing import IO, Any

from gandata._base.errors import import_extra
from gandata._storage.local import Stamp
from gandata._storage.remote import (
    CONNECTIONS,
    TIMEOUT,
    Page,
    bucket_and_name,
    is_bad_certificate,
    pays_for_requests,
)

_LARGEST_SINGLE_REQUEST = 4 << 30
_CREDENTIALS = ("access_key_id", "secret_access_key", "session_token")
# S3 accepts a signature for 15 minutes, and botocore renews credentials as long before they expire.
_SIGNATURE_SECONDS = 300
_MOST_SIGNATURES = 2**16
_MOST_REFUSALS = 64  # in a row, after which a store is taken not to accept a signature twice
_only_signs = ContextVar("only_signs", default=False)
# What botocore repeats, whatever their status.
_PASSING = (
    "RequestTimeout",
    "RequestTimeoutException",
    "PriorRequestNotComplete",
    "Throttling",
    "SlowDown",
)


def _stamp(size: int, described: dict[str, Any]) -> Stamp:
    return Stamp(size, round(described["LastModified"].timestamp() * 1e6))


class _Busy(Exception):
    """An answer to a plain request that calls for another try."""


class _Signed(Exception):
    """Carries a request out of boto3 just before it would be sent."""


def _intercept(request: Any, **_: Any) -> None:
    if _only_signs.get():
        raise _Signed(request.url, dict(request.headers))


class Client:
    def __init__(self, scheme: str, settings: dict[str, Any]) -> None:
        boto3 = import_extra("boto3", "aws", "s3://")
        from botocore.config import Config

        def setting(name: str) -> Any:
            return settings.get(f"s3_{name}") or settings.get(f"aws_{name}")

        credentials = {f"aws_{name}": setting(name) for name in _CREDENTIALS}
        if manager := settings.get("aws_credentials_secret_manager"):
            from gandata._storage.beam_systems import secret

            credentials = {k: v and secret(v, manager) for k, v in credentials.items()}
        self._s3 = boto3.session.Session().client(
            "s3",
            **credentials,
            **{n: setting(n) for n in ("endpoint_url", "region_name", "verify", "api_version")},
            use_ssl=not setting("disable_ssl"),
            config=Config(
                connect_timeout=TIMEOUT,
                read_timeout=TIMEOUT,
                retries={"total_max_attempts": 1},
                max_pool_connections=CONNECTIONS,
                signature_version="s3v4",
            ),
        )
        self._s3.meta.events.register("before-send.s3.GetObject", _intercept)
        self._signed: dict[str, tuple[float, str, dict[str, Any]]] = {}
        self._refusals = 0

    def _address(self, path: str) -> dict[str, str]:
        return dict(zip(("Bucket", "Key"), bucket_and_name(path), strict=True)) | _payer()

    def head(self, path: str) -> tuple[Stamp, bool]:
        found = self._s3.head_object(**self._address(path))
        return _stamp(found["ContentLength"], found), "gzip" in found.get("ContentEncoding", "")

    def get(self, path: str, span: tuple[int, int] | None) -> tuple[bytes, bool]:
        ranged = {"Range": "bytes={}-{}".format(*span)} if span else {}
        is_signed = bool(span) and self._refusals < _MOST_REFUSALS
        if is_signed and (answer := self._get_signed(path, ranged)):
            self._refusals = 0
            return answer
        found = self._s3.get_object(**self._address(path), **ranged)
        self._refusals += is_signed
        return found["Body"].read(), "gzip" in found.get("ContentEncoding", "")

    def _sign(self, path: str) -> tuple[str, dict[str, Any]]:
        """The URL and the headers of a request for the whole file."""
        token = _only_signs.set(True)
        try:
            self._s3.get_object(**self._address(path))
        except _Signed as signed:
            return signed.args[0], signed.args[1]
        finally:
            _only_signs.reset(token)
        raise AssertionError("boto3 sent the request")

    def _get_signed(self, path: str, ranged: dict[str, str]) -> tuple[bytes, bool] | None:
        from botocore.awsrequest import AWSPreparedRequest

        until, url, headers = self._signed.get(path, (0.0, "", {}))
        if time.time() >= until:
            if len(self._signed) > _MOST_SIGNATURES:
                self._signed.clear()
            url, headers = self._sign(path)
            self._signed[path] = time.time() + _SIGNATURE_SECONDS, url, headers
        # The client's own connections, which follow its settings for proxies and certificates.
        answer = self._s3._endpoint.http_session.send(
            AWSPreparedRequest("GET", url, headers | ranged, None, False)
        )
        if answer.status_code == 206:
            return answer.content, "gzip" in answer.headers.get("Content-Encoding", "")
        if answer.status_code in (429, 500, 502, 503, 504):
            raise _Busy(f"The store answered with the status {answer.status_code}")
        self._signed.pop(path, None)  # its credentials may have expired, or its region be wrong
        return None

    def page(self, prefix: str, token: str | None) -> Page:
        bucket, start = bucket_and_name(prefix)
        more = {"ContinuationToken": token} if token else {}
        found = self._s3.list_objects_v2(Bucket=bucket, Prefix=start, **more, **_payer())
        listed = found.get("Contents", ())
        files = [(f"s3://{bucket}/{file['Key']}", _stamp(file["Size"], file)) for file in listed]
        return files, found.get("NextContinuationToken")

    def put(self, path: str, file: IO[bytes], size: int) -> None:
        file.seek(0)
        if size > _LARGEST_SINGLE_REQUEST:
            self._s3.upload_fileobj(file, *bucket_and_name(path), _payer())
        else:
            self._s3.put_object(Body=file, **self._address(path))

    def copy(self, source: str, target: str) -> None:
        bucket, key = bucket_and_name(source)
        self._s3.copy({"Bucket": bucket, "Key": key}, *bucket_and_name(target), _payer())

    def delete(self, path: str) -> None:
        self._s3.delete_object(**self._address(path))

    def explain(self, error: Exception) -> tuple[int, str]:
        from botocore import exceptions as e
        from urllib3.exceptions import HTTPError

        if isinstance(error, e.ClientError):
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            code = error.response.get("Error", {}).get("Code")
            return 503 if code in _PASSING else status, str(error)
        if isinstance(error, e.NoCredentialsError):
            return 401, "No AWS credentials were found. Run aws configure, or set AWS_ACCESS_KEY_ID"
        passing = (
            e.ConnectionError,
            e.HTTPClientError,
            e.IncompleteReadError,
            HTTPError,
            ssl.SSLError,
            _Busy,
            e.CredentialRetrievalError,
            e.MetadataRetrievalError,
        )
        return 503 if isinstance(error, passing) and not is_bad_certificate(error) else 0, str(
            error
        )


def _payer() -> dict[str, str]:
    return {"RequestPayer": "requester"} if pays_for_requests() else {}
