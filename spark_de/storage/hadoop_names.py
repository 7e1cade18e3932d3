"""Paimon's and Hadoop's names for a file system's settings, which users paste and catalogs hand out."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from spark_de.errors import Unsupported

#: The prefixes of each protocol's settings. Those of another protocol do not apply.
_PREFIXES = {
    "s3": ("fs.s3a.", "fs.s3.", "s3a.", "s3."),
    "oss": ("fs.oss.",),
    "gs": ("fs.gs.", "gs."),
    "abfs": ("fs.azure.", "azure."),
}
_ANY = re.compile(r"(fs|s3a?|gs|azure)\..+")
#: Settings that only tune Java's client: its classes, pools, buffers and retries.
_TUNING = re.compile(
    r"(.*_)?impl(_.*)?|connection_(?!ssl|secure).*|(threads|executor|fast_upload|multipart|retry|attempts)(_.*)?"
    r"|max_(total_tasks|retries)|buffer_dir|block_size|readahead_range|paging_maximum|show_dir_timestamp"
    r"|(committer|experimental_input|user_agent|directory_marker|change_detection|upload|download|read|write)_.*"
)
_NAMES: dict[str, dict[str, str | None]] = {
    "s3": {
        **dict.fromkeys(("access_key", "access_key_id"), "key"),
        **dict.fromkeys(("secret_key", "secret_access_key"), "secret"),
        **dict.fromkeys(("endpoint_region", "region_name"), "region"),
        "session_token": "token",
        "endpoint": "endpoint_url",
        "connection_ssl_enabled": "use_ssl",
        "requester_pays_enabled": "requester_pays",
        "aws_credentials_provider": "provider",
        **{name: name for name in ("key", "secret", "token", "endpoint_url", "region", "path_style_access")},
        **{
            name: name
            for name in ("anon", "profile", "use_ssl", "requester_pays", "client_kwargs", "config_kwargs")
        },
    },
    "oss": {
        "accesskeyid": "key",
        "accesskeysecret": "secret",
        "securitytoken": "token",
        "connection_secure_enabled": "use_ssl",
        "server_side_encryption_algorithm": "server_side_encryption",
        **{name: name for name in ("endpoint", "region", "cname_enabled", "sld_enabled")},
        **{f"server_side_{name}": f"server_side_{name}" for name in ("encryption", "encryption_key_id")},
        "server_side_data_encryption": "server_side_data_encryption",
    },
    "gs": {"auth_service_account_json_keyfile": "token", "project_id": "project", "auth_type": None},
    "abfs": {"account_key": "account_key"},
}


def is_hadoop_name(name: str) -> bool:
    return _ANY.fullmatch(name) is not None


def s3_name(name: str) -> str:
    """s3fs's name for one in AWS's spelling, such as AWS_ACCESS_KEY_ID."""
    short = re.sub(r"^(aws_|fs_s3a_|s3_(?!additional))", "", _plain(name))
    return _NAMES["s3"].get(short) or short


def in_drivers_names(
    protocol: str, authority: str, options: Mapping[str, Any], *, are_vended: bool = False
) -> dict[str, Any]:
    """The options, with Hadoop's names translated.

    Nobody can leave out what a catalog vends, so of that only an unknown demand for encryption is refused.
    """
    translated = {}
    for name, value in sorted(options.items(), key=lambda each: ".bucket." in each[0]):  # a bucket's own win
        if not is_hadoop_name(name) or protocol not in _PREFIXES:
            translated[name] = value
            continue
        short = _short(protocol, authority, name)
        if short is None or _TUNING.fullmatch(short):
            continue
        if short in _NAMES[protocol]:
            if ours := _NAMES[protocol][short]:
                translated[ours] = value
        elif not are_vended or "encryption" in short:
            raise Unsupported(
                f"spark-de has no counterpart of the storage option `{name}`. Leave it out, or use the driver's "
                "own name for it in storage_options."
            )
    return translated


def _short(protocol: str, authority: str, name: str) -> str | None:
    """The name without its prefix. None if it is for another protocol, bucket or account."""
    prefix = next((each for each in _PREFIXES[protocol] if name.startswith(each)), None)
    if prefix is None:
        return None
    short = name.removeprefix(prefix)
    if short.startswith("bucket.") and short != "bucket.probe":
        own = f"bucket.{authority}."
        return _plain(short.removeprefix(own)) if short.startswith(own) else None
    if account := re.fullmatch(r"(.+)\.([^.]+)\.(?:blob|dfs)\.core\..+", short):
        return _plain(account[1]) if authority.partition("@")[2].startswith(f"{account[2]}.") else None
    return None if short == "bucket.probe" else _plain(short)


def _plain(name: str) -> str:
    return re.sub(r"[.-]", "_", name.lower())
