"""Parses paths and URIs. Names are literal: nothing is URL-decoded or expanded as a pattern."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from urllib.parse import unquote

from spark_de.errors import InvalidInput, Unsupported
from spark_de.storage.secrets import scrub

OBJECT_STORES = ("s3", "gs", "abfs", "oss")
#: Hugging Face.
HUB = "hf"
_PROTOCOLS = {"s3a": "s3", "s3n": "s3", "gcs": "gs", "abfss": "abfs", "az": "abfs", "viewfs": "hdfs"}
_NOT_STORES = ("http", "https", "ftp", "ftps")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+._-]+):(?=/)")
_CHAINED = re.compile(r"[A-Za-z]\w*::.*/|.*::\w+://")
_LOGIN = re.compile(r"([^/@:]*):(?!\d+(?:/|$))([^@]*)@")


@dataclass(frozen=True)
class Location:
    """A place without its credentials. `scheme` is "file" for anything the OS can open."""

    scheme: str
    authority: str
    path: str

    @property
    def protocol(self) -> str:
        """One name for all spellings of a scheme."""
        return _PROTOCOLS.get(self.scheme, self.scheme)

    @property
    def url(self) -> str:
        return self.path if self.scheme == "file" else f"{self.scheme}://{self.authority}{self.path}"

    def child(self, relative: str) -> Location:
        relative = relative.strip("/")
        if not relative:
            return self
        return Location(self.scheme, self.authority, f"{self.path.rstrip('/')}/{relative}")


def is_absolute(path: str) -> bool:
    return os.path.isabs(path) or bool(_SCHEME.match(path)) or ("://" in path and "::" in path)


def parse_root(location: str | os.PathLike[str]) -> tuple[Location, dict[str, str]]:
    """A table's location as a user gives it, and the credentials embedded in it."""
    text = os.fspath(location) if isinstance(location, (str, os.PathLike)) else None
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise InvalidInput("A table's location must be a path or a URI, such as /data/t or s3://bucket/t.")
    if not is_absolute(text) and not _CHAINED.match(text):
        text = os.path.abspath(os.path.expanduser(text))
    place, login = parse(text)
    if place.scheme != "file" and (query := re.search(r"\?([\w.-]+=.*)", place.path)):
        place = replace(place, path=place.path[: query.start()].rstrip("/"))
        if place.protocol != "abfs":
            raise InvalidInput(f"{place.url} is followed by a query string. Pass it as storage_options.")
        login["sas_token"] = query[1]
    return place, login


def parse(text: str) -> tuple[Location, dict[str, str]]:
    """An absolute path or a URI, and the credentials embedded in it."""
    if os.path.isabs(text):
        return Location("file", "", os.path.abspath(text)), {}
    match = _SCHEME.match(text)
    if match is None or _CHAINED.match(text):
        raise Unsupported("Chained URLs (`a::b://...`) are not supported. Name the store itself.")
    scheme = match[1].lower()
    rest = text[match.end() :]
    if scheme in _NOT_STORES:
        raise Unsupported(
            f"{scrub(text).partition('?')[0]}: {scheme} is not supported as storage. "
            "Use a local path, s3://, gs://, abfss://, oss:// or hdfs://."
        )
    if scheme == "dbfs" and rest.lstrip("/").startswith("Volumes/"):
        return parse("/" + rest.lstrip("/"))
    authority = ""
    login = {}
    if rest.startswith("//") or _PROTOCOLS.get(scheme, scheme) in OBJECT_STORES:
        rest = rest[2:] if rest.startswith("//") else rest[1:]  # pathlib turns s3://b into s3:/b
        if found := _LOGIN.match(rest):
            names = ("key", "secret") if scheme.startswith(("s3", "oss")) else ("username", "password")
            login = dict(zip(names, map(unquote, found.groups()), strict=True))
            rest = rest[found.end() :]
        authority, _, rest = rest.partition("/")
    path = "/" + rest.strip("/")
    if scheme in ("file", "local"):
        if authority not in ("", "localhost"):
            raise InvalidInput(f"{scrub(text)} names the host `{authority}`. Write file:///absolute/path.")
        return parse(path)
    place = Location(scheme, authority, path.rstrip("/"))
    if place.protocol in OBJECT_STORES and not authority:
        raise InvalidInput(f"{scrub(text)} names no bucket. Write {scheme}://bucket/path.")
    return place, login
