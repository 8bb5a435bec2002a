"""Google Cloud Storage, through google-cloud-storage."""

import base64
import os
import ssl
from typing import IO, Any

from gandata._base.errors import import_extra
from gandata._storage.google_tokens import TokenServerBusy, find_credentials, refresh_in_turn
from gandata._storage.local import Stamp
from gandata._storage.remote import (
    CONNECTIONS,
    TIMEOUT,
    Page,
    bucket_and_name,
    is_bad_certificate,
    paying_project,
    pays_for_requests,
)

_ONCE: dict[str, Any] = {"timeout": TIMEOUT, "retry": None}
_CHUNK = 16 << 20
_SLOWEST_UPLOAD = 64 << 10  # bytes a second, for each of the uploads that share a link


def _stamp(blob: Any) -> Stamp:
    checksum = base64.b64decode(blob.md5_hash or blob.crc32c or "")  # a composite has no MD5
    return Stamp(blob.size, round(blob.updated.timestamp() * 1e6), checksum)


class Client:
    def __init__(self, scheme: str, settings: dict[str, Any]) -> None:
        storage = import_extra("google.cloud.storage", "gcp", "gs://")
        from requests.adapters import HTTPAdapter

        credentials, project = find_credentials(settings)
        self.is_anonymous = credentials is None
        if credentials is None:
            self._gcs = storage.Client.create_anonymous_client()
        else:
            universe = os.environ.get("GOOGLE_CLOUD_UNIVERSE_DOMAIN") or credentials.universe_domain
            self._gcs = storage.Client(
                project,
                credentials,
                client_options={"universe_domain": universe},
                extra_headers=dict(settings.get("gcs_custom_audit_entries") or ()),
            )
            refresh_in_turn(self._gcs._credentials)
        for start in ("http://", "https://"):
            self._gcs._http.mount(start, HTTPAdapter(pool_maxsize=CONNECTIONS))

    def _bucket(self, name: str) -> Any:
        payer = (paying_project() or self._gcs.project) if pays_for_requests() else None
        return self._gcs.bucket(name, payer)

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

    def page(self, prefix: str, token: str | None, after: str, most: int | None) -> Page:
        bucket, start = bucket_and_name(prefix)
        within = {"prefix": start, "start_offset": bucket_and_name(after)[1] or None}
        listed = self._gcs.list_blobs(
            self._bucket(bucket), **within, page_token=token, page_size=most, **_ONCE
        )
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
        from google.auth.exceptions import GoogleAuthError, InvalidOperation, TransportError
        from google.cloud.storage.exceptions import DataCorruption
        from google.cloud.storage.retry import DEFAULT_RETRY

        others = (ssl.SSLError, DataCorruption, TransportError, TokenServerBusy)
        is_passing = isinstance(error, others) or DEFAULT_RETRY._predicate(error)
        usual = 503 if is_passing else 401 if isinstance(error, GoogleAuthError) else 0
        status = 0 if is_bad_certificate(error) else getattr(error, "code", None) or usual
        if self.is_anonymous and (status in (401, 403) or isinstance(error, InvalidOperation)):
            advice = "Run gcloud auth application-default login"
            return 403, f"No Google credentials were found. {advice}"
        return status, str(error)
