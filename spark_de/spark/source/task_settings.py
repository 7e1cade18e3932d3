"""The session's settings, as a task sees them. Spark shows a Python data source none while it plans."""

from __future__ import annotations

import json
from collections.abc import Iterable

from pyspark import TaskContext

from spark_de.catalog.log import Log
from spark_de.errors import InvalidInput
from spark_de.format.paths import MAIN
from spark_de.spark.errors import on_worker
from spark_de.spark.source import settings
from spark_de.spark.source.options import Options

_VERSION_OPTIONS = (
    "versionAsOf",
    "timestampAsOf",
    "endingVersion",
    "endingTimestamp",
    *settings.VERSION_KEYS,
)


def query_id() -> str | None:
    """That of the streaming query. Its checkpoint keeps it across restarts."""
    return _property("sql.streaming.queryId")


def as_write_options(options: Options, log: Log, *, may_be_dynamic: bool) -> dict[str, str]:
    """What the session adds to the options of a write."""
    added = {}
    if options.get("paimonSettings") is None and (paimons := _paimon_settings(log)):
        added["paimonsettings"] = json.dumps(paimons)
    mode = _property(settings.OVERWRITE_MODE) if may_be_dynamic else None
    return added | options.session_mode(mode)


def check_read(options: Options, log: Log) -> None:
    """Raise if the session asks for other rows than those that were planned."""
    if options.get("paimonSettings") is not None:
        return
    with on_worker():
        chosen = settings.of_table(_paimon_settings(log), log)
        missed = (
            [] if _has_any(options, _VERSION_OPTIONS) else [k for k in settings.VERSION_KEYS if k in chosen]
        )
        if options.get("branch") is None and chosen.get(settings.BRANCH, MAIN) != MAIN and log.branch is None:
            missed.append(settings.BRANCH)
        if missed:
            raise InvalidInput(
                f"The session sets {settings.PREFIX}{missed[0]}, which this read could not see when it was planned. "
                "Call spark_de.extend(spark) first, or give the read its `branch` or `versionAsOf`."
            )


def _has_any(options: Options, names: Iterable[str]) -> bool:
    return any(options.get(name) is not None for name in names)


def _paimon_settings(log: Log) -> dict[str, str]:
    found = ((key, _property(settings.PREFIX + key)) for key in settings.known_keys(log))
    return {key: value for key, value in found if value is not None}


def _property(key: str) -> str | None:
    task = TaskContext.get()
    return task.getLocalProperty(key) if task else None
