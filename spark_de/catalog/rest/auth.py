"""The headers that authenticate a request: a bearer token, or one of the two signatures of Alibaba's DLF."""

from __future__ import annotations

import base64
import hashlib
import hmac
import json
import re
import time
import uuid
from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from email.utils import format_datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote_plus, unquote_plus

import requests

from spark_de.catalog.leases import Lease, leased
from spark_de.errors import InvalidInput, StorageError, unknown_name

OPTIONS = (
    *("token", "token.provider", "dlf.region", "dlf.signing-algorithm"),
    *("dlf.access-key-id", "dlf.access-key-secret", "dlf.security-token", "dlf.token-path"),
    *("dlf.token-loader", "dlf.token-ecs-metadata-url", "dlf.token-ecs-role-name"),
)
_ECS_METADATA = "http://100.100.100.200/latest/meta-data/Ram/security-credentials/"
_UNSIGNED = "UNSIGNED-PAYLOAD"
_OPENAPI_VERSION = "2026-01-18"


class Request(NamedTuple):
    """`path` is encoded, and the values of `query` are not."""

    method: str
    path: str
    query: Mapping[str, str]
    body: bytes


def encode(text: str) -> str:
    """As Java's URLEncoder does, since signatures are computed over it."""
    return quote_plus(text, safe="*").replace("~", "%7E")


def signer(uri: str, options: Mapping[str, str]) -> Callable[[Request], dict[str, str]]:
    """Picklable. The headers for a request."""
    has_dlf_login = any(key.startswith(("dlf.access-key", "dlf.token")) for key in options)
    provider = options.get("token.provider", "dlf" if has_dlf_login else "bear").lower()
    if provider == "dlf":
        return _Dlf(uri, options)
    if provider not in ("bear", "bearer"):
        raise unknown_name("token provider", provider, ("bear", "dlf"))
    token = options.get("token", "").strip()
    if not token and "token.provider" in options:
        raise InvalidInput("The token provider `bear` needs the option `token`.")
    if not (token.isascii() and token.isprintable()):
        raise InvalidInput(
            "The option `token` holds a line break or another character that HTTP cannot send."
        )
    return partial(_bearer, token)


def _bearer(token: str, request: Request) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"} if token else {}


class _Dlf:
    def __init__(self, uri: str, options: Mapping[str, str]) -> None:
        self._options = options
        self._algorithm = options.get(
            "dlf.signing-algorithm", "openapi" if "dlfnext" in uri.lower() else "default"
        )
        if self._algorithm not in ("default", "openapi"):
            raise unknown_name("signing algorithm", self._algorithm, ("default", "openapi"))
        in_uri = re.search(r"(?:pre-)?([a-z]+-[a-z]+(?:-\d+)?)", uri)
        self._region = options.get("dlf.region") or (in_uri[1] if in_uri else "")
        if not self._region and self._algorithm == "default":
            raise InvalidInput("The catalog's address names no region. Give the option `dlf.region`.")
        self._loader = options.get("dlf.token-loader", "local_file" if "dlf.token-path" in options else None)
        needs = {
            None: ("dlf.access-key-id", "dlf.access-key-secret"),
            "local_file": ("dlf.token-path",),
            "ecs": (),
        }
        if self._loader not in needs:
            raise unknown_name("token loader", str(self._loader), ("ecs", "local_file"))
        for option in needs[self._loader]:
            if not options.get(option):
                raise InvalidInput(f"This DLF login needs the option `{option}`.")

    def __call__(self, request: Request) -> dict[str, str]:
        now = datetime.now(timezone.utc)
        headers = {}
        if request.body:
            headers["Content-Type"] = "application/json"
            headers["Content-MD5"] = _base64(hashlib.md5(request.body, usedforsecurity=False).digest())
        if self._algorithm == "openapi":
            return _sign_openapi(request, headers, self._key(), now)
        return _sign_default(request, headers, self._key(), now, self._region)

    def _key(self) -> Mapping[str, str]:
        options = self._options
        if self._loader is not None:
            return leased(("dlf", *sorted(options.items())), self._load)
        return {
            "AccessKeyId": options["dlf.access-key-id"],
            "AccessKeySecret": options["dlf.access-key-secret"],
            "SecurityToken": options.get("dlf.security-token", ""),
        }

    def _load(self) -> Lease:
        """No message quotes what was read, as that is the secret."""
        is_file = self._loader == "local_file"
        source = self._options["dlf.token-path"] if is_file else "the ECS metadata service"
        try:
            raw = json.loads(Path(source).read_bytes() if is_file else self._from_ecs())
            key = {name: str(raw[name]) for name in ("AccessKeyId", "AccessKeySecret")}
            key["SecurityToken"] = raw.get("SecurityToken") or ""
            end = raw.get("Expiration")
            expires = datetime.strptime(end, "%Y-%m-%dT%H:%M:%S%z").timestamp() if end else time.time() + 600
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise StorageError(
                f"Cannot read a DLF token from {source} ({type(error).__name__}). The driver and every worker need "
                "it, as JSON with AccessKeyId and AccessKeySecret."
            ) from None
        return Lease(key, expires)

    def _from_ecs(self) -> str:
        def get(url: str) -> str:
            response = requests.get(url, timeout=10)
            response.raise_for_status()
            return response.text

        url = self._options.get("dlf.token-ecs-metadata-url", _ECS_METADATA)
        return get(url + (self._options.get("dlf.token-ecs-role-name") or get(url).strip()))


def _sign_default(
    request: Request, content: dict[str, str], key: Mapping[str, str], now: datetime, region: str
) -> dict[str, str]:
    algorithm = "DLF4-HMAC-SHA256"
    moment = now.strftime("%Y%m%dT%H%M%SZ")
    headers = content | {"x-dlf-date": moment, "x-dlf-content-sha256": _UNSIGNED, "x-dlf-version": "v1"}
    if key["SecurityToken"]:
        headers["x-dlf-security-token"] = key["SecurityToken"]
    query = _query({name: encode(value) for name, value in request.query.items()})
    canonical = "\n".join([request.method, request.path, query, *_header_lines(headers), _UNSIGNED])
    scope = (moment[:8], region, "DlfNext", "aliyun_v4_request")
    text = "\n".join([algorithm, moment, "/".join(scope), hashlib.sha256(canonical.encode()).hexdigest()])
    signature = f"aliyun_v4{key['AccessKeySecret']}".encode()
    for part in (*scope, text):
        signature = hmac.digest(signature, part.encode(), "sha256")
    credential = "/".join((key["AccessKeyId"], *scope))
    return headers | {"Authorization": f"{algorithm} Credential={credential},Signature={signature.hex()}"}


def _sign_openapi(
    request: Request, content: dict[str, str], key: Mapping[str, str], now: datetime
) -> dict[str, str]:
    standard = content | {"Accept": "application/json", "Date": format_datetime(now, usegmt=True)}
    own = {
        "x-acs-signature-method": "HMAC-SHA1",
        "x-acs-signature-nonce": uuid.uuid4().hex,
        "x-acs-signature-version": "1.0",
        "x-acs-version": _OPENAPI_VERSION,
    }
    if key["SecurityToken"]:
        own["x-acs-security-token"] = key["SecurityToken"]
    resource = unquote_plus(request.path) + (f"?{_query(request.query)}" if request.query else "")
    values = [standard.get(name, "") for name in ("Accept", "Content-MD5", "Content-Type", "Date")]
    text = "\n".join([request.method, *values, *_header_lines(own), resource])
    signature = _base64(hmac.digest(key["AccessKeySecret"].encode(), text.encode(), "sha1"))
    return standard | own | {"Authorization": f"acs {key['AccessKeyId']}:{signature}"}


def _query(values: Mapping[str, str]) -> str:
    return "&".join(f"{name}={value}" if value else name for name, value in sorted(values.items()))


def _header_lines(headers: Mapping[str, str]) -> list[str]:
    lowered = {name.lower(): value.strip() for name, value in headers.items()}
    return [f"{name}:{value}" for name, value in sorted(lowered.items())]


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
