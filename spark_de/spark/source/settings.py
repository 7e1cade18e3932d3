"""Paimon's `spark.paimon.*` session settings. Each is honoured or refused."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from spark_de.catalog.log import Log
from spark_de.catalog.registry import NamedLog
from spark_de.errors import InvalidInput, Unsupported
from spark_de.format import options
from spark_de.format.options import overrides
from spark_de.internals.spark import setting_names
from spark_de.ops.refs import parse_time
from spark_de.read.state import Version, version_at_time, version_in_text

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

PREFIX = "spark.paimon."
OVERWRITE_MODE = "spark.sql.sources.partitionOverwriteMode"
#: Paimon's options that choose a version.
VERSION_KEYS = (
    "scan.snapshot-id",
    "scan.tag-name",
    "scan.version",
    "scan.timestamp",
    "scan.timestamp-millis",
)

_MERGE_SCHEMA = "write.merge-schema"
BRANCH = "branch"
_CATALOGS = ("*", "paimon", "paimon_de")
#: With these values they ask for what spark-de does anyway.
_ALWAYS = {
    "read.allow.fullScan": "true",
    "read.changelog": "false",
    "legacy-timestamp-mapping.enabled": "false",
    "requiredSparkConfsCheck.enabled": "false",
    "write.hive-style-dynamic-partition.enabled": "false",
    "write.merge-schema.explicit-cast": "false",
    "write.merge-schema.type-widening": "false",
    "write.use-v2-write": "false",
}


def of_session(spark: SparkSession) -> dict[str, str]:
    """Without the prefix. There are none where the session hides its settings, as on serverless compute."""
    from pyspark.errors import PySparkException

    names = setting_names(spark)
    if names is not None and not any(name.startswith(PREFIX) for name in names):
        return {}
    try:
        found = spark.conf.getAll
    except PySparkException:
        return {}
    return {key.removeprefix(PREFIX): value for key, value in found.items() if key.startswith(PREFIX)}


def of_table(settings: Mapping[str, str], log: Log) -> dict[str, str]:
    """`catalog.database.table.key` is for some tables only, and wins. Any of the three may be `*`."""
    general = {}
    own = {}
    for key, value in settings.items():
        catalog, *rest = key.split(".", 3)
        if catalog not in _CATALOGS or len(rest) < 3:
            general[key] = value
        elif all(given in ("*", part) for given, part in zip(rest, _name(log), strict=False)):
            own[rest[2]] = value
    if own.keys() & VERSION_KEYS:
        general = {key: value for key, value in general.items() if key not in VERSION_KEYS}
    chosen = general | own
    for key, value in chosen.items():
        is_known = key in (*VERSION_KEYS, _MERGE_SCHEMA, BRANCH) or overrides.is_overridable(key)
        if not is_known and _ALWAYS.get(key) != value.lower():
            raise Unsupported(
                f"spark-de cannot honour the setting {PREFIX}{key} = {value}. Remove it with RESET `{PREFIX}{key}`."
            )
    return chosen


def known_keys(log: Log) -> list[str]:
    """Without the prefix, those that spark-de can honour for this table, in every way to spell them."""
    keys = [
        *VERSION_KEYS,
        _MERGE_SCHEMA,
        BRANCH,
        *(each.key for each in options.ALL if overrides.is_overridable(each.key)),
    ]
    database, table = _name(log)
    scopes = [f"{c}.{d}.{t}." for c in _CATALOGS for d in ("*", database) for t in ("*", table)]
    return [scope + key for scope in ("", *scopes) for key in keys]


def _name(log: Log) -> tuple[str, str]:
    """As Paimon does, a table at a path is named by its last two folders."""
    if isinstance(log, NamedLog):
        return log.name
    *_, database, table = ["", *log.store.root.split("/")]
    return database.removesuffix(".db"), table


def applied(log: Log, settings: Mapping[str, str]) -> Log:
    """The log on their branch, and with their options. `log` must be a fresh one."""
    if BRANCH in settings and log.branch is None:
        log = log.on_branch(settings[BRANCH])
    log.overrides = overrides.checked(
        {key: settings[key] for key in filter(overrides.is_overridable, settings)}
    )
    return log


def version(log: Log, settings: Mapping[str, str], time_zone: str) -> Version:
    keys = [key for key in VERSION_KEYS if key in settings]
    if not keys:
        return None
    if len(keys) > 1:
        raise InvalidInput(f"`{keys[0]}` and `{keys[1]}` both choose a version. Keep one of them.")
    (key,) = keys
    text = settings[key]
    if key == "scan.tag-name":
        return text
    if key == "scan.version":
        return version_in_text(log, text)
    if key == "scan.timestamp":
        return version_at_time(log, parse_time(text, time_zone))
    if not text.strip().isdecimal():
        raise InvalidInput(f"`{key}` is {text!r}, but it must be a whole number.")
    return int(text) if key == "scan.snapshot-id" else version_at_time(log, int(text))


def check_unpinned(settings: Mapping[str, str]) -> None:
    """For the table that a statement changes."""
    if key := min(settings.keys() & VERSION_KEYS, default=None):
        raise InvalidInput(
            f"The setting {PREFIX}{key} shows this table as it was, so it cannot be changed. RESET the setting, or "
            f"give it to the other tables alone, as {PREFIX}*.database.table.{key}."
        )


def merges_schema(settings: Mapping[str, str], table_options: Mapping[str, str]) -> bool:
    text = settings.get(_MERGE_SCHEMA) or table_options.get(_MERGE_SCHEMA, "false")
    try:
        return options.flag(text)
    except ValueError as error:
        raise InvalidInput(f"`{_MERGE_SCHEMA}` is {text!r}, but it must be {error}.") from None
