"""Requests to a REST catalog, and what its refusals mean."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

import requests

from spark_de.catalog.rest import auth
from spark_de.catalog.settings import Settings
from spark_de.errors import Error, InvalidInput, NotFound, StorageError, Unsupported
from spark_de.retrying import attempts
from spark_de.storage.secrets import scrub

#: To connect, and for the answer.
_TIMEOUT_SECONDS = (10, 180)
_ATTEMPTS = 4
_FIRST_PAUSE_SECONDS = 0.2
#: As Paimon's client does, this waits a busy catalog out for at least 31 s.
_ATTEMPTS_IF_BUSY = 9
_LONGEST_PAUSE_SECONDS = 600


class Missing(NotFound):
    """HTTP 404. `resource` is the server's word for what it lacks, such as TABLE."""

    resource: str | None = None


class Taken(InvalidInput):
    """HTTP 409."""


class NoAnswer(StorageError):
    """The connection or the server failed, so the request may or may not have taken effect."""

    #: The seconds for which the server asks to be left alone.
    retry_after = 0.0


class _Busy(NoAnswer):
    """HTTP 429 or 503. A proxy may say so after the server has applied the request."""


#: Any other status is `NoAnswer`.
_ERRORS: dict[int, type[Error]] = {
    400: InvalidInput,
    401: StorageError,
    403: StorageError,
    404: Missing,
    409: Taken,
    429: _Busy,
    501: Unsupported,
    503: _Busy,
}
_ADVICE = {
    401: " Check `token.provider` and its credentials.",
    403: " Ask the catalog's owner for that permission.",
}


@cache
def _session(process: int) -> requests.Session:
    """Connections die in a fork."""
    return requests.Session()


def _as_signed(prepared: requests.PreparedRequest) -> requests.PreparedRequest:
    """Without an `auth` of ours, ~/.netrc would replace the signature."""
    return prepared


def _retry_after(header: str) -> float:
    """It holds seconds or a date."""
    seconds = float(header) if header.isdecimal() else 0.0
    with suppress(ValueError):
        seconds = parsedate_to_datetime(header).timestamp() - time.time()
    return min(max(seconds, 0.0), _LONGEST_PAUSE_SECONDS)


class Client:
    """Picklable. `settings` are the user's, with the defaults and overrides of the server."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._sign = auth.signer(settings.location, settings.options)
        warehouse = settings.options.get("warehouse")
        try:
            config = self._send("GET", "/v1/config", {"warehouse": warehouse} if warehouse else {}, None)
        except Missing:
            raise NotFound(
                f"{settings.shown} has no Paimon REST catalog for the warehouse {warehouse!r}. Check the address and "
                "the option `warehouse`."
            ) from None
        merged = {**(config.get("defaults") or {}), **settings.options, **(config.get("overrides") or {})}
        self.settings = replace(
            settings, options={key: text for key, text in merged.items() if text is not None}
        )

    def get(self, *path: str) -> dict[str, Any]:
        return self._send("GET", self._path(path), {}, None)

    def post(
        self, *path: str, body: Mapping[str, Any], may_repeat: Callable[[], bool] = lambda: True
    ) -> dict[str, Any]:
        """`may_repeat` is for a request that must not take effect twice."""
        return self._send("POST", self._path(path), {}, body, may_repeat)

    def delete(self, *path: str) -> None:
        self._send("DELETE", self._path(path), {}, None)

    def listed(self, *path: str) -> list[Any]:
        """Every page. The answer names its list as the path ends."""
        found: list[Any] = []
        query: dict[str, str] = {}
        while True:
            page = self._send("GET", self._path(path), query, None)
            found += page.get(path[-1]) or []
            token = page.get("nextPageToken")
            if not token or token == query.get("pageToken"):
                return found
            query = {"pageToken": token}

    def _path(self, parts: Sequence[str]) -> str:
        prefix = self.settings.options.get("prefix")
        encoded = "/".join(auth.encode(part) for part in ("v1", prefix, *parts) if part)
        return "/" + encoded.replace("%7E", "~")  # as it will be sent, and so must be signed

    def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: Any,
        may_repeat: Callable[[], bool] = lambda: True,
    ) -> dict[str, Any]:
        request = auth.Request(method, path, query, b"" if body is None else json.dumps(body).encode())
        failures: list[NoAnswer] = []
        for attempt in attempts(pause=_FIRST_PAUSE_SECONDS, extra_pause=lambda: failures[-1].retry_after):
            if failures and not may_repeat():  # it may have taken effect during the pause
                break
            try:
                return self._exchange(request)
            except NoAnswer as error:
                failures.append(error)
                most = _ATTEMPTS_IF_BUSY if isinstance(error, _Busy) else _ATTEMPTS if method == "GET" else 1
                if attempt >= most or not may_repeat():
                    break
        raise failures[-1]

    def _exchange(self, request: auth.Request) -> dict[str, Any]:
        signed = self._sign(request)
        headers = {"User-Agent": "spark-de", **self.settings.prefixed("header."), **signed}
        if request.body:
            headers["Content-Type"] = "application/json"
        try:
            response = _session(os.getpid()).request(
                request.method,
                self.settings.location.rstrip("/") + request.path,
                params=request.query,
                data=request.body,
                headers=headers,
                auth=_as_signed if signed else None,
                timeout=_TIMEOUT_SECONDS,
                allow_redirects=False,
            )
        except requests.RequestException as error:
            failure = self._scrubbed(f"{type(error).__name__}: {error}", signed)
        else:
            return self._answer(request, response, signed)
        # Outside the handler, so that the library's error, which holds the headers, is not chained to it.
        raise NoAnswer(f"Cannot reach the catalog {self.settings.shown} ({failure}).")

    def _answer(
        self, request: auth.Request, response: requests.Response, signed: Mapping[str, str]
    ) -> dict[str, Any]:
        try:
            answer = json.loads(response.content or b"{}")
        except ValueError:
            answer = None
        status = response.status_code
        if 200 <= status < 300:
            if not isinstance(answer, dict):
                raise NoAnswer(
                    f"{self.settings.shown} does not answer as a Paimon REST catalog. Check the address."
                )
            return answer
        details = answer if isinstance(answer, dict) else {}
        if isinstance(code := details.get("code"), int):  # Java too believes the body
            status = code
        reason = self._scrubbed(str(details.get("message") or response.reason), signed).rstrip(".")
        kind = _ERRORS.get(status, NoAnswer)
        error = kind(
            f"The catalog {self.settings.shown} answered {request.method} {request.path} with {status}: "
            f"{reason}.{_ADVICE.get(status, '')}"
        )
        if isinstance(error, Missing):
            error.resource = details.get("resourceType")
        if isinstance(error, NoAnswer):
            error.retry_after = _retry_after(response.headers.get("Retry-After", "").strip())
        raise error

    def _scrubbed(self, text: str, signed: Mapping[str, str]) -> str:
        sent = [value for name, value in signed.items() if name == "Authorization" or name.endswith("-token")]
        return self.settings.scrub(scrub(text, sent))
