"""A table of a REST catalog. The server publishes its schemas, snapshots and branches, and writes their files.

History is read from those files, and expired there, as Java does. Tags too are files to Java's engines. The
server's own call to delete a tag would also delete data that only a guard of ours holds.
"""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from spark_de.catalog.keeper import check_keeper
from spark_de.catalog.leases import Lease, leased
from spark_de.catalog.lineage import descends_from
from spark_de.catalog.log import Fork, Overtaken, outcome_unknown
from spark_de.catalog.names import Name
from spark_de.catalog.ownership import foreign_paths
from spark_de.catalog.registry import NamedLog, Registry
from spark_de.catalog.rest import changes
from spark_de.catalog.rest.client import Client, Missing, NoAnswer, Taken
from spark_de.catalog.rest.statistics import partition_statistics
from spark_de.catalog.settings import storage_options_in
from spark_de.errors import Error, InvalidInput, NotFound, StorageError, Unsupported
from spark_de.format.metadata.schema import Schema, encode_schema
from spark_de.format.metadata.snapshot import Snapshot, decode_snapshot, encode_snapshot
from spark_de.retrying import attempts
from spark_de.storage import Store

#: A commit whose answer was lost is looked for during at least 31 s.
_COMMIT_ATTEMPTS = 7
_FIRST_PAUSE_SECONDS = 0.5
_QUERY_AUTH = "query-auth.enabled"
#: These ask a writer to go through the catalog. This one does, so the layers above need not refuse them.
_SEEN_TO = (_QUERY_AUTH, "metastore.partitioned-table")
#: Our own options may name columns by their ids.
_OWN_OPTIONS = "spark-de."


def identifier(name: Name) -> dict[str, str]:
    return {"database": name.database, "object": name.table}


@dataclass(frozen=True)
class Entry:
    """What the catalog knows of a table."""

    id: str
    path: str
    #: The catalog only names such a table. Every engine commits through its folder.
    is_external: bool


@dataclass(frozen=True)
class _VendedToken:
    """The storage options that the catalog gives for one table, as of now."""

    client: Client
    name: Name
    table_id: str

    def __call__(self) -> dict[str, str]:
        settings = self.client.settings
        token = leased((settings.location, self.name, self.table_id, *settings.options.items()), self._fetch)
        endpoint = settings.options.get("dlf.oss-endpoint")
        return storage_options_in(token) | ({"fs.oss.endpoint": endpoint} if endpoint else {})

    def _fetch(self) -> Lease:
        answer = self.client.get("databases", self.name.database, "tables", self.name.table, "token")
        # Java's name, and the specification's.
        millis = answer.get("expiresAtMillis", answer.get("expiresAt", 0))
        return Lease(answer.get("token") or {}, millis / 1000)


class RestLog(NamedLog):
    chooses_folder = True

    def __init__(
        self, registry: Registry, name: Name, client: Client, branch: str | None, entry: Entry | None = None
    ) -> None:
        super().__init__(registry, name, None, branch)
        self.table_defaults = client.settings.table_defaults
        self._client = client
        #: Pinned when first seen, so that no statement ends in another table of the same name.
        self._entry = entry
        self._why_refused: str | None = None
        self._is_catalog_behind = False

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self.registry, self.name, self._client, self.branch, self._entry)
        return RestLog, arguments, {"_why_refused": self._why_refused}

    def on_branch(self, branch: str | None) -> RestLog:
        log = RestLog(self.registry, self.name, self._client, branch, self._entry)
        log._why_refused = self._why_refused
        log._store = self._store
        return log

    def _find_store(self) -> Store:
        entry = self._pinned()
        settings = self._client.settings
        store = Store(entry.path, settings.storage_options)
        store.catalog = self.registry
        if not entry.is_external and settings.options.get("data-token.enabled", "").lower() == "true":
            return store.with_credentials(_VendedToken(self._client, self.name, entry.id))
        return store

    # The table

    def create(self, schema: Schema) -> bool:
        if "path" in schema.options:
            raise Unsupported(
                "A REST catalog chooses the folder of a table that spark-de creates. Leave out `path`."
            )
        self.registry.create_database(self.name.database)
        raw = json.loads(encode_schema(schema))
        definition = {
            key: raw.get(key) for key in ("fields", "partitionKeys", "primaryKeys", "options", "comment")
        }
        body = {"identifier": identifier(self.name), "schema": definition}
        try:
            self._client.post("databases", self.name.database, "tables", body=body)
        except Taken:
            return False
        self._forget()
        with suppress(
            Error
        ):  # the right to create is not the right to write, and the first write makes up for it
            self.check_keeper()
        return True

    def check_keeper(self) -> None:
        check_keeper(self.store, None if self._pinned().is_external else "REST")

    def exists(self) -> bool:
        return self._look_up() and (self.branch is None or self.branch in self.branch_names())

    def drop(self) -> None:
        """The server removes the whole folder, unless the table is external."""
        paths = () if self._pinned().is_external else (file.path for file in self.store.walk())
        if foreign := foreign_paths(paths):
            raise InvalidInput(
                f"The catalog would delete {self.store.url(foreign[0])} with the table, and that file is not the "
                "table's. Move or remove such files, and drop the table again."
            )
        self._client.delete(*self._table)
        self._forget()

    # Schemas

    def schema_ids(self) -> list[int]:
        return super().schema_ids() if self._look_up() else []

    def schema(self, schema_id: int) -> Schema:
        self._pinned()
        if self._why_refused:
            raise Unsupported(self._why_refused)
        schema = super().schema(schema_id)
        return replace(
            schema, options={key: text for key, text in schema.options.items() if key not in _SEEN_TO}
        )

    def latest_schema(self) -> Schema:
        self._pinned()
        if self._why_refused:  # a format table has no schema file to stumble over
            raise Unsupported(self._why_refused)
        return super().latest_schema()

    def publish_schema(self, schema: Schema) -> bool:
        """The server applies changes to whichever schema is the latest, and numbers new columns itself.

        So options that hold the id of a new column follow in a second schema, once that id is certain.
        """
        self.check_keeper()
        old = self.latest_schema()
        if old.id >= schema.id:
            return False
        first = schema
        if schema.highest_field_id > old.highest_field_id:
            others = {key: text for key, text in schema.options.items() if not key.startswith(_OWN_OPTIONS)}
            own = {key: text for key, text in old.options.items() if key.startswith(_OWN_OPTIONS)}
            first = replace(schema, options=others | own)
        try:
            is_as_planned = self._alter(old, first)
        except (InvalidInput, Missing):
            if self.latest_schema().id > old.id:  # the changes no longer fit another writer's schema
                return False
            raise
        if not is_as_planned:
            raise Overtaken(is_complete=first == schema)
        if first != schema:
            self._alter(first, schema)  # the ids stand now, whatever another writer does
        return True

    # Snapshots

    def latest_snapshot(self) -> Snapshot | None:
        if self._pinned().is_external:
            return super().latest_snapshot()
        try:
            latest = self._latest_in_catalog()
        except Unsupported:
            return super().latest_snapshot()
        self._is_catalog_behind = not self._is_credible(latest)
        return super().latest_snapshot() if self._is_catalog_behind else latest

    def publish_snapshot(self, snapshot: Snapshot, parent: Snapshot | None) -> bool:
        if self._pinned().is_external:
            return super().publish_snapshot(snapshot, parent)
        self.check_keeper()
        body = {
            "tableId": self._pinned().id,
            "baseSnapshotUuid": parent and parent.uuid,
            "snapshot": json.loads(encode_snapshot(snapshot)),
            "statistics": partition_statistics(self, snapshot),
        }
        if self.branch:  # it may have an id of its own
            body["tableId"] = self._client.get(*self._line)["id"]
        if self._is_catalog_behind and not self._is_credible(believed := self._latest_in_catalog()):
            body["baseSnapshotUuid"] = believed and believed.uuid
        refusal = None
        try:
            if self._offer(body):
                return True
        except NoAnswer as error:
            return self._settle(body, snapshot, error)
        except Exception as error:
            refusal = error
        try:  # a proxy may have repeated the request, and then it is our own commit that came first
            has_landed = self._has_landed(snapshot)
        except Exception as error:
            raise outcome_unknown(snapshot, refusal or error) from error
        if refusal and not has_landed:
            raise refusal
        return bool(has_landed)

    # Branches

    def branch_names(self) -> list[str]:
        if self._pinned().is_external:
            return super().branch_names()
        return sorted(self._client.listed(*self._table, "branches"))

    def publish_branch(self, name: str, fork: Fork) -> bool:
        if self._pinned().is_external:
            return super().publish_branch(name, fork)
        self.check_keeper()
        # The fork's own tag comes last, after those that it inherits.
        tag = list(fork.tags)[-1] if fork.snapshot else None
        try:
            self._client.post(*self._line, "branches", body={"branch": name, "fromTag": tag})
        except Taken:
            return False
        branch = self.on_branch(name)
        for inherited in fork.tags.keys() - {tag}:
            branch.publish_tag(inherited, fork.tags[inherited])
        for schema_id in range(branch.latest_schema().id, fork.schema_id):  # those that no snapshot has used
            branch._alter(self.schema(schema_id), self.schema(schema_id + 1))
        return True

    def remove_branch(self, name: str) -> None:
        if self._pinned().is_external:
            super().remove_branch(name)
        else:
            self._client.delete(*self._table, "branches", name)

    @property
    def _table(self) -> tuple[str, ...]:
        return "databases", self.name.database, "tables", self.name.table

    @property
    def _line(self) -> tuple[str, ...]:
        """The path of this very branch."""
        return (*self._table[:-1], f"{self.name.table}$branch_{self.branch}") if self.branch else self._table

    def _pinned(self) -> Entry:
        if self._entry is None:
            self._look_up()
        if self._entry is None:
            raise self.no_table()
        return self._entry

    def _has_lost_schemas(self) -> bool:
        return self._look_up()

    def _forget(self) -> None:
        self._entry = None
        self.last_state = None
        self._store = None

    def _look_up(self) -> bool:
        """Whether the table exists."""
        try:
            answer = self._client.get(*self._table)
        except Missing:
            return False
        entry = Entry(answer["id"], answer["path"], bool(answer.get("isExternal")))
        if self._entry not in (None, entry):
            raise NotFound(f"The table {self.name} was replaced since it was opened. Open it again.")
        self._why_refused = self._refusal(answer["schema"].get("options") or {})
        self._entry = entry
        return True

    def _refusal(self, options: dict[str, str]) -> str | None:
        advice = "Use Apache Paimon's own connector for that."
        if (kind := options.get("type", "table").lower()) != "table":
            return f"spark-de cannot read {self.name}, which is a {kind}. {advice}"
        if options.get(_QUERY_AUTH, "").lower() == "true":
            rules = self._client.post(*self._table, "auth", body={"select": None})
            if rules.get("filter") or rules.get("columnMasking"):
                return f"spark-de cannot apply the row filters or column masks that you have on {self.name}. {advice}"
        return None

    def _alter(self, old: Schema, new: Schema) -> bool:
        """Whether `new` follows `old` as planned. If not, its changes were applied after another writer's."""
        try:
            self._client.post(
                *self._line,
                body={"changes": changes.changes_between(old, new)},
                may_repeat=lambda: self.latest_schema().id == old.id,
            )
        except NoAnswer as error:
            with suppress(Error):
                if changes.is_applied(self.schema(old.id + 1), old, new):
                    return True
            raise StorageError(f"{error} Look at the table's schema before you change it again.") from None
        return changes.is_applied(self.schema(old.id + 1), old, new)

    def _latest_in_catalog(self) -> Snapshot | None:
        try:
            answer = self._client.get(*self._line, "snapshot")
        except Missing as error:
            if error.resource != "SNAPSHOT":
                self.latest_schema()  # says whether the table or the branch is missing
                raise
            return None
        raw = (answer.get("snapshot") or {}).get("snapshot")
        return decode_snapshot(json.dumps(raw).encode()) if raw else None

    def _is_credible(self, latest: Snapshot | None) -> bool:
        """Whether to take the catalog's word for the latest snapshot, rather than the folder's.

        Until the next commit, Paimon's own server knows none of a renamed table, and gives a new branch its parent's
        wherever it forked. That commit must still name the server's as its base.
        """
        return latest is not None and (self.branch is None or self.find_snapshot(latest.id) == latest)

    def _offer(self, body: dict[str, Any]) -> bool:
        success = self._client.post(*self._line, "commit", body=body, may_repeat=lambda: False).get("success")
        if not isinstance(success, bool):
            raise NoAnswer(
                f"The catalog's answer to a commit of {self.name} does not say whether it succeeded."
            )
        return success

    def _has_landed(self, snapshot: Snapshot) -> bool | None:
        """None while its number is free."""
        latest = self.latest_snapshot()
        if latest is None or latest.id < snapshot.id:
            return None
        verdict = descends_from(self, latest, snapshot)
        if verdict is None:
            raise StorageError("the snapshots around it have expired")
        return verdict

    def _settle(self, body: dict[str, Any], snapshot: Snapshot, failure: Exception) -> bool:
        """Whether a commit landed, after its answer was lost. Until its number is taken, it still may."""

        def asked_pause() -> float:
            return failure.retry_after if isinstance(failure, NoAnswer) else 0

        all_attempts = attempts(_COMMIT_ATTEMPTS, pause=_FIRST_PAUSE_SECONDS, extra_pause=asked_pause)
        for _ in islice(all_attempts, 1, None):  # the first is the one that failed
            try:
                verdict = self._has_landed(snapshot)
                if verdict is None:  # of two equal requests, only one can land
                    verdict = self._offer(body) or self._has_landed(snapshot)
                if verdict is not None:
                    return verdict
            except Exception as error:
                failure = error
        raise outcome_unknown(snapshot, failure)
