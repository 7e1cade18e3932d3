"""The options of the `paimon_de` format. Spark hands their keys over in lower case."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from spark_de.catalog.connect import open_log, open_registry
from spark_de.catalog.log import Log
from spark_de.catalog.registry import NamedLog
from spark_de.catalog.settings import Settings
from spark_de.errors import InvalidInput, unknown_name
from spark_de.format.options import flag
from spark_de.spark.source import settings
from spark_de.storage import Store

T = TypeVar("T")

#: Name: where it applies, and what it does.
OPTIONS = {
    "path": (
        "all",
        "The table's folder, or with `catalog` its name. For reading it may end in a system table, such as `$files`.",
    ),
    "catalog": ("all", "The location of a catalog, as for `de.Catalog`."),
    "catalogOptions": ("all", "A JSON object of that catalog's options."),
    "branch": ("all", "The branch to use instead of the main one."),
    "storageOptions": ("all", "A JSON object of options for the fsspec file system."),
    "timeZone": (
        "all",
        "The zone of timestamps written without one, needed only where a value depends on it.",
    ),
    "columns": (
        "read",
        "The columns to read, separated by commas. Spark cannot tell a Python source itself.",
    ),
    "where": ("read", "A filter in the expression subset. It also skips partitions, groups and row groups."),
    "blobs": ("read", "`bytes`, or `descriptor` for a struct of uri, offset and length."),
    "versionAsOf": ("read", "A tag, or else a snapshot id."),
    "timestampAsOf": ("read", "Reads the snapshot that was the latest at this time."),
    "readChangeFeed": ("read", "Gives the [change feed](history.md#in-spark), with Delta's columns."),
    "startingVersion": (
        "stream, feed",
        "The first snapshot, or for a stream `latest`. Unset: a stream gives the current rows first.",
    ),
    "startingTimestamp": ("stream, feed", "Starts with the first snapshot at or after this time."),
    "endingVersion": ("feed", "The last snapshot. Unset: the latest."),
    "endingTimestamp": ("feed", "Ends with the snapshot that was the latest at this time."),
    "maxRowsPerTrigger": ("read stream", "Most rows in one batch. Needs Spark 4.2 or later."),
    "skipChangeCommits": (
        "read stream",
        "Leaves out each commit that changes or deletes rows, at which a stream otherwise stops.",
    ),
    "partition": ("write", "The partition columns of a table that this write creates, separated by commas."),
    "partitionOverwriteMode": ("write", "`dynamic` makes an overwrite replace only the partitions written."),
    "mergeSchema": ("write", "Adds the DataFrame's new columns and struct members to the table."),
    "overwriteSchema": ("write", "An overwrite of the whole table also takes the DataFrame's columns."),
    "replaceWhere": (
        "write",
        "An overwrite replaces only the rows that pass this filter, as all new ones must.",
    ),
    "txnAppId": (
        "write",
        "With `txnVersion`: a write does nothing if this app has committed that or a later one.",
    ),
    "txnVersion": ("write", "A whole number that rises from one write of `txnAppId` to the next."),
    "idempotencyKey": ("write", "A write whose key was committed before does nothing."),
    "commitUser": ("write stream", "A name for the stream in its snapshots, where its query id follows."),
    "paimonSettings": ("all", "A JSON object of `spark.paimon.*` settings. An extended session fills it in."),
}
FOR_READS = [name for name, (scope, _) in OPTIONS.items() if scope != "all" and "write" not in scope]
#: A read may have these two: it merges the files' schemas anyway, and checks `partition` against the table.
_ALSO_READ = ("mergeSchema", "partition")
FOR_WRITES = [name for name, (scope, _) in OPTIONS.items() if "write" in scope and name not in _ALSO_READ]
_SPARKS_OWN = (
    "paths",
    "location",
    "external",
    "checkpointlocation",
    "queryname",
    "__partition_columns",
    "owner",
    "comment",
    "provider",
)


class Options:
    def __init__(self, given: Mapping[str, str]) -> None:
        self._given = {k.lower(): v for k, v in given.items() if not k.lower().startswith("option.")}
        if "location" in self._given:
            self._given.setdefault("path", self._given["location"])
        #: Those that are in `OPTIONS`.
        self.own = {key: self._given[key] for key in map(str.lower, OPTIONS) if key in self._given}
        known = {name.lower() for name in OPTIONS}.union(_SPARKS_OWN)
        others = {key: value for key, value in self._given.items() if key not in known}
        #: Paimon's options all have a dot or a hyphen, except for a few that we refuse.
        self.table_options = {k: v for k, v in others.items() if "." in k or "-" in k or k == "bucket"}
        if unknown := others.keys() - self.table_options.keys():
            raise unknown_name("option", min(unknown), OPTIONS)

    def get(self, name: str) -> str | None:
        return self._given.get(name.lower())

    def parsed(self, name: str, parse: Callable[[str], T]) -> T | None:
        text = self.get(name)
        try:
            return None if text is None else parse(text)
        except ValueError as error:
            raise InvalidInput(f"The option `{name}` is {text!r}, but it must be {error}.") from None

    @property
    def path(self) -> str:
        if path := self.get("path"):
            return path
        raise InvalidInput(
            "The paimon_de format got no table path. Pass one to load() or save(). Plain Spark SQL can read a "
            "table made with CREATE TABLE name USING paimon_de LOCATION '...', but hides the path from writes and "
            "from tables with a column list. Call spark_de.extend(spark) first, or use spark_de.sql."
        )

    def store(self, path: str) -> Store:
        return Store(path, self._object("storageOptions"))

    def log(self, path: str | None = None) -> Log:
        log = self._plain_log(path)
        return settings.applied(log, self.settings(log))

    def settings(self, log: Log) -> dict[str, str]:
        return settings.of_table(self._object("paimonSettings"), log)

    def session_mode(self, mode: str | None) -> dict[str, str]:
        """The option for the session's overwrite mode. As in Delta, a write that says what it replaces goes first."""
        says = self.get("partitionOverwriteMode") or self.get("replaceWhere") or self.is_on("overwriteSchema")
        return {"partitionoverwritemode": "dynamic"} if (mode or "").lower() == "dynamic" and not says else {}

    def with_defaults(self, defaults: Mapping[str, str]) -> Options:
        return Options({**defaults, **self._given})

    def is_on(self, name: str) -> bool:
        return bool(self.parsed(name, flag))

    def refuse(self, names: Iterable[str], reason: str) -> None:
        for name in names:
            if self.get(name) is not None:
                raise InvalidInput(f"The option `{name}` {reason}")

    def _plain_log(self, path: str | None = None) -> Log:
        login = self._object("storageOptions")
        if location := self.get("catalog"):
            registry = open_registry(Settings.of(location, self._object("catalogOptions"), login))
            return open_log(path or self.path, self.get("branch"), None, registry)
        if self.get("catalogOptions"):
            raise InvalidInput("The option `catalogOptions` needs `catalog`, the catalog's location.")
        return open_log(path or self.path, self.get("branch"), login, None)

    def _object(self, name: str) -> dict[str, Any]:
        try:
            given = json.loads(self.get(name) or "{}")
        except ValueError:
            given = None
        if not isinstance(given, dict):  # its text may hold a secret, so it is not shown
            raise InvalidInput(f"The option `{name}` must be a JSON object. Build it with json.dumps.")
        return given


def reopening(log: Log) -> dict[str, str]:
    """The options with which the data source opens this very table, through its catalog if it has one."""
    given = {"path": log.label, "branch": log.branch}
    if isinstance(log, NamedLog):
        settings = log.registry.settings
        given["catalog"] = settings.location
        given["catalogOptions"] = _as_json(settings.options)
        given["storageOptions"] = _as_json(settings.given_storage_options)
    else:
        given["storageOptions"] = _as_json(log.store.options)
    return {name: text for name, text in given.items() if text}


def _as_json(options: Mapping[str, Any]) -> str | None:
    try:
        return json.dumps(dict(options)) if options else None
    except TypeError:
        raise InvalidInput(
            "Spark passes options as text, and `storage_options` holds an object. Give the credentials as text."
        ) from None
