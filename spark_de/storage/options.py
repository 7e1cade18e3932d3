"""Turns storage_options, which Spark delivers as text, into a driver's arguments."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from spark_de.errors import InvalidInput, Unsupported
from spark_de.storage.hadoop_names import s3_name
from spark_de.storage.secrets import is_secret

_NUMERIC = re.compile(r"port$|size$|timeout|concurrency|retries|replication")
#: Hadoop's providers of S3 credentials that look where s3fs does: in the options, the environment or the machine.
_USUAL_PROVIDER = re.compile(r"Simple|Temporary|Default|Environment|Instance|Container|Profile|WebIdentity")
_OF_FILE_SYSTEM = re.compile(r"^(fs|s3a?|gs|azure|dlf)\.|\.fs\.(s3a?|oss|gs|azure|cosn|obs)\.", re.I)
_CREDENTIAL = re.compile(
    r"(secret|password|passwd|passphrase|token|credentials?|connectionstring|authorization"
    r"|(access|secret|account|api|private|sas|storage|shared|master)key(id)?|(storage|catalog)options|clientkwargs)$"
    r"|^(key|pwd)$"
)
_LOGIN_IN_VALUE = re.compile(
    r"://[^/@:\s]*:(?!\d+(?:/|\s|$))[^@\s,]*@|[?&;](sig|signature|x-amz-signature|password|accountkey)=", re.I
)


def typed_options(options: Mapping[str, Any]) -> dict[str, Any]:
    typed = {name: _typed(name, value) for name, value in options.items()}
    if not isinstance(typed.get("single_writer", False), bool):
        raise InvalidInput("The storage option `single_writer` must be true or false.")
    if "allowed_locations" in typed:
        typed["allowed_locations"] = _locations(typed["allowed_locations"])
    return typed


def _locations(given: Any) -> list[Any]:
    if isinstance(given, str):
        return [each.strip() for each in given.split(",") if each.strip()]
    return list(given) if isinstance(given, list | tuple) else [given]


def is_credential(name: str, value: str) -> bool:
    """Whether an option signs in somewhere, or belongs with one that does. Unlike `is_secret`, it spares a mere key."""
    letters = re.sub("[^a-z]", "", name.lower())
    return bool(_OF_FILE_SYSTEM.search(name) or _CREDENTIAL.search(letters) or _LOGIN_IN_VALUE.search(value))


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


def with_scheme(endpoint: str, use_ssl: bool) -> str:
    """Hadoop names an endpoint by its host alone."""
    if "://" in endpoint:
        return endpoint
    return f"https://{endpoint}" if use_ssl else f"http://{endpoint}"


def s3_arguments(options: Mapping[str, Any], connections: int) -> dict[str, Any]:
    """Arguments for s3fs, also from the names that AWS uses."""
    arguments = {s3_name(name): value for name, value in options.items()}
    if endpoint := arguments.get("endpoint_url"):
        arguments["endpoint_url"] = with_scheme(endpoint, arguments.pop("use_ssl", True))
    if provider := arguments.pop("provider", None):
        if provider.endswith("AnonymousAWSCredentialsProvider") and "," not in provider:
            arguments["anon"] = True
        elif not _USUAL_PROVIDER.search(provider):
            raise Unsupported(
                "spark-de has no counterpart of this `fs.s3a.aws.credentials.provider`. Give keys or a profile."
            )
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
