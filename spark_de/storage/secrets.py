"""Keeps credentials out of messages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

_SECRET_NAME = re.compile(r"key|secret|token|pass|credential|sas|connection.?string|auth|header", re.I)
_URL_PASSWORD = re.compile(r"(://)[^/@:\s]*:(?!\d+(?:/|\s|$))[^@\s]*@")
_URL_SIGNATURE = re.compile(r"([?&][\w.-]*(?:sig|token|secret|credential|password|key)[\w.-]*=)[^&\s]+", re.I)


def is_secret(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def secret_values(options: Mapping[str, Any], inherited: bool = False) -> Iterator[str]:
    """Every spelling of every credential in the options."""
    for name, value in options.items():
        secret = inherited or is_secret(str(name))
        if isinstance(value, Mapping):
            yield from secret_values(value, secret)
        elif secret and isinstance(value, str):
            yield from (value, quote(value, safe=""), repr(value)[1:-1])
            yield from re.findall(r"(?:Key|Signature|sig)=([^;&]+)", value)


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """The text without the given secrets, or any password or signature inside a URL."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) > 3:
            text = text.replace(secret, "***")
    return _URL_SIGNATURE.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))
