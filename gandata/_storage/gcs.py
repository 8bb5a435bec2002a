"""Google Cloud Storage, through google-cloud-storage."""

import os
import ssl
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

_SCOPES = ("https://www.googleapis.com/auth/cloud-platform",)
_ONCE: dict[str, Any] = {"timeout": TIMEOUT, "retry": None}
_CHUNK = 16 << 20
_SLOWEST_UPLOAD = 64 << 10  # bytes a second, for each of the uploads that share a link


def _stamp(blob: Any) -> Stamp:
    return Stamp(blob.size, round(blob.updated.timestamp() * 1e6))


def _credentials(settings: dict[str, Any]) -> Any:
    """None if there are none: a public bucket needs none."""
    import google.auth
    from google.auth import exceptions, impersonated_credentials

    scopes = settings.get("gcp_oauth_scopes") or _SCOPES
    try:
        found, _ = google.auth.default(scopes=scopes)
    except exceptions.DefaultCredentialsError:
        return None
    if accounts := settings.get("impersonate_service_account"):
        *delegates, target = accounts.split(",")
        return impersonated_credentials.Credentials(found, target, scopes, delegates)
    return found


class Client:
    def __init__(self, scheme: str, settings: dict[str, Any]) -> None:
        storage = import_extra("google.cloud.storage", "gcp", "gs://")
        from requests.adapters import HTTPAdapter

        credentials = _credentials(settings)
        self._is_anonymous = credentials is None
        if credentials is None:
            self._gcs = storage.Client.create_anonymous_client()
        else:
            universe = os.environ.get("GOOGLE_CLOUD_UNIVERSE_DOMAIN") or credentials.universe_domain
            self._gcs = storage.Client(
                settings.get("project"),
                credentials,
                client_options={"universe_domain": universe},
                extra_headers=dict(settings.get("gcs_custom_audit_entries") or ()),
            )
        for start in ("http://", "https://"):
            self._gcs._http.mount(start, HTTPAdapter(pool_maxsize=CONNECTIONS))

    def _bucket(self, name: str) -> Any:
        payer = os.environ["GANDATA_REQUESTER_PAYS"] if pays_for_requests() else None
        return self._gcs.bucket(name, self._gcs.project if payer in ("1", "true") else payer)

    def _blob(self, path: str) -> Any:
        bucket, name = bucket_and_name(path)
        return self._bucket(bucket).blob(name)

    def head(self, path: str) -> tuple[Stamp, bool]:
        (blob := self._blob(path)).reload(**_ONCE)
        return _stamp(blob), blob.content_encoding == "gzip"

    def get(self, path: str, span: tuple[int, int] | None) -> tuple[bytes, bool]:
        blob, (start, end) = self._blob(path), span or (None, None)
        data = blob.download_as_bytes(
            start=start, end=end, raw_download=True, checksum=None if span else "auto", **_ONCE
        )
        return data, blob.content_encoding == "gzip"

    def page(self, prefix: str, token: str | None) -> Page:
        bucket, start = bucket_and_name(prefix)
        listed = self._gcs.list_blobs(self._bucket(bucket), prefix=start, page_token=token, **_ONCE)
        files = [(f"gs://{bucket}/{blob.name}", _stamp(blob)) for blob in next(listed.pages)]
        return files, listed.next_page_token

    def put(self, path: str, file: IO[bytes], size: int) -> None:
        # The timeout is a deadline for a whole request, so it must allow for the request's size.
        (blob := self._blob(path)).chunk_size = _CHUNK
        timeout = TIMEOUT + min(size, _CHUNK) / _SLOWEST_UPLOAD
        blob.upload_from_file(file, rewind=True, size=size, timeout=timeout, retry=None)

    def copy(self, source: str, target: str) -> None:
        token, blob = None, self._blob(target)
        while token := blob.rewrite(self._blob(source), token, **_ONCE)[0]:
            pass

    def delete(self, path: str) -> None:
        self._blob(path).delete(**_ONCE)

    def explain(self, error: Exception) -> tuple[int, str]:
        from google.auth.exceptions import InvalidOperation
        from google.cloud.storage.retry import DEFAULT_RETRY

        is_passing = DEFAULT_RETRY._predicate(error) or isinstance(error, ssl.SSLError)
        status = getattr(error, "code", None) or (503 if is_passing else 0)
        status = 0 if is_bad_certificate(error) else status
        if self._is_anonymous and (status in (401, 403) or isinstance(error, InvalidOperation)):
            advice = "Run gcloud auth application-default login"
            return 401, f"No Google credentials were found. {advice}"
        return status, str(error)
