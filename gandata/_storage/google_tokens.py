"""Google's credentials: finding them, and renewing their token once for all threads."""

import errno
import os
import threading
from typing import Any

from gandata._storage.remote import BUSY, BadCredentials

_SCOPES = ("https://www.googleapis.com/auth/cloud-platform",)
_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"


class TokenServerBusy(Exception):
    """No token could be had, for a reason that may pass."""


def find_credentials(settings: dict[str, Any]) -> tuple[Any, str | None]:
    """They and their project. None if there are none at all, and an error if they are bad."""
    import google.auth
    from google.auth import _cloud_sdk, exceptions, impersonated_credentials

    scopes = settings.get("gcp_oauth_scopes") or _SCOPES
    accounts, named = settings.get("impersonate_service_account"), os.environ.get(_VARIABLE)
    if named and not os.path.exists(named):
        raise BadCredentials(errno.EACCES, f"{_VARIABLE} names no file", named)
    try:
        found, project = google.auth.default(scopes=scopes)
    except exceptions.DefaultCredentialsError as error:
        file = named or _cloud_sdk.get_application_default_credentials_path()
        if accounts or os.path.exists(file):
            problem = f"Google's credentials can't be used ({error.args[0]})"
            raise BadCredentials(errno.EACCES, problem, file) from None
        return None, None
    project = settings.get("project") or project or getattr(found, "quota_project_id", None)
    if accounts:
        *delegates, target = accounts.split(",")
        found = impersonated_credentials.Credentials(found, target, scopes, delegates)
    return found, project


def refresh_in_turn(credentials: Any) -> None:
    """google-auth has no lock, so every thread would ask. Now those that wait share one outcome."""
    refresh, lock = credentials.refresh, threading.Lock()
    outcome: list[Exception | None] = [None]  # a new list after each attempt

    def shared(request: Any) -> None:
        nonlocal outcome
        before = outcome
        with lock:
            if outcome is before:
                outcome = [_attempt(refresh, request)]
            [failure] = outcome
        if failure:
            raise failure

    credentials.refresh = shared


class _Transport:
    """Keeps the last status, since the errors of impersonation and federation don't have it."""

    def __init__(self, request: Any) -> None:
        self._request, self.status = request, 0

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        response = self._request(*arguments, **options)
        self.status = response.status
        return response

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)


def _attempt(refresh: Any, request: Any) -> Exception | None:
    from google.auth.exceptions import GoogleAuthError, TransportError

    try:
        refresh(transport := _Transport(request))
    except GoogleAuthError as error:
        is_cut_off = any(isinstance(cause, TransportError) for cause in (error, error.__cause__))
        if error.retryable or is_cut_off or transport.status in BUSY:
            busy = TokenServerBusy(f"Google gave no token: {error}")
            busy.__cause__ = error  # which may be a bad certificate
            return busy
        return error  # type: ignore[no-any-return]
    return None
