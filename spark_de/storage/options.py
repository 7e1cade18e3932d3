"""Turns storage_options, which Spark delivers as text, into a driver's arguments."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from spark_de.errors import InvalidInput
from spark_de.storage.secrets import is_secret

_NUMERIC = re.compile(r"port$|size$|timeout|concurrency|retries|replication")
_S3_NAMES = {
    "access_key": "key",
    "access_key_id": "key",
    "secret_key": "secret",
    "secret_access_key": "secret",
    "session_token": "token",
    "endpoint": "endpoint_url",
    "region_name": "region",
}


def typed_options(options: Mapping[str, Any]) -> dict[str, Any]:
    typed = {name: _typed(name, value) for name, value in options.items()}
    if not isinstance(typed.get("single_writer", False), bool):
        raise InvalidInput("The storage option `single_writer` must be true or false.")
    return typed


def _typed(name: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("{"):
        try:
            return json.loads(value)
        except ValueError:
            pass
        if not is_secret(name):
            raise InvalidInput(f"The storage option `{name}` starts with {{ but is not valid JSON.")
    if is_secret(name):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    return int(value) if value.isdecimal() and _NUMERIC.search(name) else value


def s3_arguments(options: Mapping[str, Any], connections: int) -> dict[str, Any]:
    """Arguments for s3fs, also from the names that AWS, Hadoop and Paimon use."""
    arguments = {}
    for name, value in options.items():
        short = re.sub(r"^(aws_|fs_s3a_|s3_(?!additional))", "", re.sub(r"[.-]", "_", name.lower()))
        arguments[_S3_NAMES.get(short, short)] = value
    if region := arguments.pop("region", None):
        arguments["client_kwargs"] = {"region_name": region, **arguments.get("client_kwargs", {})}
    config: dict[str, Any] = {"max_pool_connections": connections}
    if arguments.pop("path_style_access", False):
        config["s3"] = {"addressing_style": "path"}
    arguments["config_kwargs"] = {**config, **arguments.get("config_kwargs", {})}
    return arguments


def native_s3_options(options: Mapping[str, Any]) -> dict[str, str] | None:
    """The same login for Rust's `object_store`, or None if it has settings that only s3fs knows."""
    arguments = s3_arguments(options, 1)
    config = arguments.pop("config_kwargs")
    arguments.update(arguments.pop("client_kwargs", {}))
    names = {
        "key": "aws_access_key_id",
        "secret": "aws_secret_access_key",
        "token": "aws_session_token",
        "endpoint_url": "aws_endpoint",
        "region_name": "aws_region",
    }
    if not set(arguments) <= set(names) or "proxies" in config:
        return None
    native = {names[name]: str(value) for name, value in arguments.items() if value is not None}
    if endpoint := native.get("aws_endpoint"):
        native.setdefault("aws_region", "us-east-1")
        native["allow_http"] = str(endpoint.startswith("http://")).lower()
    return native
