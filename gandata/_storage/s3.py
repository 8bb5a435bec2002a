"""Amazon S3 and its look-alikes, through boto3, except that ranges are read by plain requests.

boto3 spends over a millisecond on each request, under the interpreter's lock. So it signs one
request for a whole file, which is sent many times with different ranges. Whatever those can't serve
goes back to boto3, which knows about regions and credentials, and words the errors.

The signature is in the headers, because urllib3 is slow to encode a URL that holds a session token.
"""

import errno
import re
import ssl
import time
from contextvars import ContextVar
from types import SimpleNamespace
from typing import IO, Any

from gandata._base.errors import import_extra
from gandata._storage.local import Stamp
from gandata._storage.remote import (
    CONNECTIONS,
    EXPIRED,
    TIMEOUT,
    BadCredentials,
    Page,
    bucket_and_name,
    is_bad_certificate,
    pays_for_requests,
)

_LARGEST_SINGLE_REQUEST = 4 << 30
_CREDENTIALS = ("access_key_id", "secret_access_key", "session_token")
# S3 accepts a signature for 15 minutes, and botocore renews credentials as long before they expire.
_SIGNATURE_SECONDS = 300
_EXPRESS_SECONDS = 30  # it renews the sessions of S3 Express only 45 seconds before they end
_MOST_SIGNATURES = 2**16
_MOST_REFUSALS = 64  # in a row, after which a store is taken not to accept a signature twice
_only_signs = ContextVar("only_signs", default=False)
_NO_CREDENTIALS = "No AWS credentials were found. Run aws configure, or set AWS_ACCESS_KEY_ID"


def _stamp(size: int, described: dict[str, Any]) -> Stamp:
    tag = described.get("ETag", "").strip('"')
    is_md5 = re.fullmatch("[0-9a-fA-F]{32}", tag)  # an upload in parts has another form
    checksum = bytes.fromhex(tag) if is_md5 else tag.encode()
    is_dummy = not tag.partition("-")[0].strip("0")  # from a server that shares out a folder
    modified = round(described["LastModified"].timestamp() * 1e6)
    return Stamp(size, modified, b"" if is_dummy else checksum)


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
        from botocore import UNSIGNED
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError

        def setting(name: str) -> Any:
            return settings.get(f"s3_{name}") or settings.get(f"aws_{name}")

        credentials = {f"aws_{name}": setting(name) for name in _CREDENTIALS}
        if manager := settings.get("aws_credentials_secret_manager"):
            from gandata._storage.beam_systems import secret

            credentials = {k: v and secret(v, manager) for k, v in credentials.items()}
        try:
            session = boto3.session.Session()
            self.is_anonymous = not (any(credentials.values()) or session.get_credentials())
            self._s3 = session.client(
                "s3",
                **credentials,
                **{n: setting(n) for n in ("endpoint_url", "region_name", "verify", "api_version")},
                use_ssl=not setting("disable_ssl"),
                config=Config(
                    connect_timeout=TIMEOUT,
                    read_timeout=TIMEOUT,
                    retries={"total_max_attempts": 1},
                    max_pool_connections=CONNECTIONS,
                    # Naming a version would turn off the signing that S3 Express has for itself.
                    **{"signature_version": UNSIGNED} if self.is_anonymous else {},
                ),
            )
        except BotoCoreError as error:  # such as a mistyped profile, or half of a key
            raise BadCredentials(errno.EACCES, str(error), "s3://") from None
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
            seconds = _EXPRESS_SECONDS if "x-amz-s3session-token" in headers else _SIGNATURE_SECONDS
            self._signed[path] = time.time() + seconds, url, headers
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

    def page(self, prefix: str, token: str | None, after: str, most: int | None) -> Page:
        bucket, start = bucket_and_name(prefix)
        given = {"ContinuationToken": token, "MaxKeys": most}
        given["StartAfter"] = None if token else bucket_and_name(after)[1]
        more = {name: value for name, value in given.items() if value}
        found = self._s3.list_objects_v2(Bucket=bucket, Prefix=start, **more, **_payer())
        listed = found.get("Contents", ())
        files = [(f"s3://{bucket}/{file['Key']}", _stamp(file["Size"], file)) for file in listed]
        return files, found.get("NextContinuationToken")

    def put(self, path: str, file: IO[bytes], size: int) -> None:
        self._check_signs()
        file.seek(0)
        if size > _LARGEST_SINGLE_REQUEST:
            self._s3.upload_fileobj(file, *bucket_and_name(path), _payer())
        else:
            self._s3.put_object(Body=file, **self._address(path))

    def copy(self, source: str, target: str) -> None:
        self._check_signs()
        bucket, key = bucket_and_name(source)
        self._s3.copy({"Bucket": bucket, "Key": key}, *bucket_and_name(target), _payer())

    def delete(self, path: str) -> None:
        self._check_signs()
        self._s3.delete_object(**self._address(path))

    def _check_signs(self) -> None:
        """Nothing is written unsigned, even to a bucket that would allow it."""
        from botocore.exceptions import NoCredentialsError

        if self.is_anonymous:
            raise NoCredentialsError

    def explain(self, error: Exception) -> tuple[int, str]:
        from botocore import exceptions as e
        from urllib3.exceptions import HTTPError

        if isinstance(error, e.ClientError):
            status = self._status(error)
            is_unknown = self.is_anonymous and status in (401, 403)
            return status, _NO_CREDENTIALS if is_unknown else str(error)
        if isinstance(error, e.NoCredentialsError):
            return 401, _NO_CREDENTIALS
        # botocore's rules end where a body is read, and don't cover fetching credentials.
        reading = (e.IncompleteReadError, e.FlexibleChecksumError, HTTPError, ssl.SSLError, _Busy)
        others = (*reading, e.CredentialRetrievalError, e.MetadataRetrievalError)
        is_passing = isinstance(error, others) or self._would_repeat(caught_exception=error)
        return 503 if is_passing and not is_bad_certificate(error) else 0, str(error)

    def _status(self, error: Any) -> int:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code = error.response.get("Error", {}).get("Code", "")
        # The answer to a HEAD has no body, so an expired token or throttling is a bare 400 there.
        if code.startswith("ExpiredToken") or (error.operation_name, code) == ("HeadObject", "400"):
            return EXPIRED
        answer = SimpleNamespace(status_code=status, headers={})
        if self._would_repeat(parsed_response=error.response, http_response=answer):
            return 503
        is_about_a_file = code in ("AccessDenied", "403") and "Object" in error.operation_name
        is_rejected = code == "InvalidToken" or (status == 403 and not is_about_a_file)
        return 401 if is_rejected else int(status)

    def _would_repeat(self, **outcome: Any) -> bool:
        from botocore.retries.standard import RetryContext, StandardRetryConditions

        operation = self._s3.meta.service_model.operation_model("GetObject")
        return bool(StandardRetryConditions().is_retryable(RetryContext(1, operation, **outcome)))


def _payer() -> dict[str, str]:
    return {"RequestPayer": "requester"} if pays_for_requests() else {}
