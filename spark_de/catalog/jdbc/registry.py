"""The names of a JDBC catalog, in the tables that Java keeps them in, and a table's commits under its lock."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from spark_de.catalog.folder import FolderLog
from spark_de.catalog.jdbc import lock
from spark_de.catalog.jdbc.database import Session, open_database
from spark_de.catalog.names import Name
from spark_de.catalog.registry import NamedLog, Registry
from spark_de.catalog.settings import Settings
from spark_de.catalog.warehouse import table_folder
from spark_de.errors import InvalidInput, StorageError, Unsupported
from spark_de.format import options
from spark_de.format.metadata.schema import Schema
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.storage import Store

_TEXT = "VARCHAR(255) NOT NULL"
_MOST_PROPERTY_CHARACTERS = 1000
_PROPERTY = f"property_key {_TEXT}, property_value VARCHAR({_MOST_PROPERTY_CHARACTERS})"
_TABLES = {
    "paimon_tables": (
        f"catalog_key {_TEXT}, database_name {_TEXT}, table_name {_TEXT}, "
        "PRIMARY KEY (catalog_key, database_name, table_name)"
    ),
    "paimon_database_properties": (
        f"catalog_key {_TEXT}, database_name {_TEXT}, {_PROPERTY}, "
        "PRIMARY KEY (catalog_key, database_name, property_key)"
    ),
    "paimon_table_properties": (
        f"catalog_key {_TEXT}, database_name {_TEXT}, table_name {_TEXT}, {_PROPERTY}, "
        "PRIMARY KEY (catalog_key, database_name, table_name, property_key)"
    ),
}
_OF_DATABASE = "catalog_key = ? AND database_name = ?"
_OF_TABLE = f"{_OF_DATABASE} AND table_name = ?"
_OPTIONS = (
    *("jdbc.", "catalog-key", "sync-all-properties"),
    *("lock.enabled", "lock.type", "lock-acquire-timeout", "lock-check-max-sleep", "lock-key-max-length"),
)


class JdbcRegistry(Registry):
    def __init__(self, settings: Settings) -> None:
        settings.check_known(*_OPTIONS)
        settings.check_location("uri")
        if not settings.options.get("warehouse"):
            raise InvalidInput("A JDBC catalog needs the option `warehouse`, the folder of its tables.")
        if settings.options.get("lock.type", "jdbc") != "jdbc":
            raise Unsupported("spark-de takes only the JDBC catalog's own lock. Leave out `lock.type`.")
        self._store = Store(settings.options["warehouse"], settings.storage_options)
        self._database = open_database(settings)
        self._key = settings.options.get("catalog-key", "jdbc")
        self._is_locking = settings.parsed("lock.enabled", "true", options.flag)
        self._lock_timeout = settings.parsed("lock-acquire-timeout", "8 min", options.seconds)
        self._longest_pause = settings.parsed("lock-check-max-sleep", "1 s", options.seconds)
        self._lock_id_length = settings.parsed("lock-key-max-length", "255", options.count)
        self._copies_options = settings.parsed("sync-all-properties", "true", options.flag)
        self._has_lock_table = False
        super().__init__(self._from_any_folder(settings))
        self._create_missing(_TABLES)

    def databases(self) -> list[str]:
        select = "SELECT database_name FROM {} WHERE catalog_key = ?"
        both = f"{select.format('paimon_tables')} UNION {select.format('paimon_database_properties')}"
        with self._database.session() as session:
            return [name for (name,) in session.rows(both, self._key, self._key)]

    def create_database(self, database: str) -> bool:
        if self.has_database(database):
            return False
        insert = "INSERT INTO paimon_database_properties VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        with self._database.session() as session:
            is_ours = session.change(insert, self._key, database, "exists", "true") > 0
            session.change(insert, self._key, database, "location", self._store.url(f"{database}.db"))
        return is_ours

    def drop_database(self, database: str) -> None:
        with self._database.session() as session:
            if views := self._views(session, database):
                raise InvalidInput(
                    f"The database {database!r} has the view {views[0]!r}. Drop that with Paimon."
                )
            session.change(
                f"DELETE FROM paimon_database_properties WHERE {_OF_DATABASE}", self._key, database
            )

    def tables(self, database: str) -> list[str]:
        with self._database.session() as session:
            rows = session.rows(
                f"SELECT table_name FROM paimon_tables WHERE {_OF_DATABASE}", self._key, database
            )
        return [name for (name,) in rows]

    def log(self, name: Name, branch: str | None) -> JdbcLog:
        return JdbcLog(self, name, self._store.folder(table_folder(name)), branch)

    def rename(self, old: Name, new: Name) -> None:
        with self.locked(old, new):
            self.check_no_view(new)
            self._store.move_tree(table_folder(old), table_folder(new), last="schema")
            try:
                with self._database.session() as session:
                    session.change("BEGIN")
                    for table in ("paimon_tables", "paimon_table_properties"):
                        update = f"UPDATE {table} SET database_name = ?, table_name = ? WHERE {_OF_TABLE}"
                        session.change(update, *new, self._key, *old)
                    session.change("COMMIT")
            except StorageError:
                self._store.move_tree(table_folder(new), table_folder(old), last="schema")
                raise

    def has_table(self, name: Name) -> bool:
        with self._database.session() as session:
            return bool(session.rows(f"SELECT 1 FROM paimon_tables WHERE {_OF_TABLE}", self._key, *name))

    def check_no_view(self, name: Name) -> None:
        with self._database.session() as session:
            if name.table in self._views(session, name.database):
                raise InvalidInput(f"There is already a view {name}. Choose another name.")

    def enter(self, name: Name) -> None:
        with self._database.session() as session:
            session.change(
                "INSERT INTO paimon_tables VALUES (?, ?, ?) ON CONFLICT DO NOTHING", self._key, *name
            )

    def remove(self, name: Name) -> None:
        with self._database.session() as session:
            for table in ("paimon_table_properties", "paimon_tables"):
                session.change(f"DELETE FROM {table} WHERE {_OF_TABLE}", self._key, *name)

    def copy_options(self, name: Name, schema: Schema) -> None:
        """For people and tools that query the database. No engine reads them, so a failure undoes nothing."""
        if not self._copies_options:
            return
        copied = dict(schema.options)
        if schema.partition_keys:
            copied["partition"] = ",".join(schema.partition_keys)
        with suppress(StorageError), self._database.session() as session:
            session.change("BEGIN")
            session.change(f"DELETE FROM paimon_table_properties WHERE {_OF_TABLE}", self._key, *name)
            for key, value in copied.items():
                if len(key) <= 255 and len(value) <= _MOST_PROPERTY_CHARACTERS:
                    insert = "INSERT INTO paimon_table_properties VALUES (?, ?, ?, ?, ?)"
                    session.change(insert, self._key, *name, key, value)
            session.change("COMMIT")

    @contextmanager
    def locked(self, *names: Name) -> Iterator[None]:
        with ExitStack() as held:
            if self._is_locking:
                self._create_lock_table()
                for name in sorted(set(names)):  # in Java's order
                    lock_id = f"{self._key}.{name.database}.{name.table}"
                    held.enter_context(
                        lock.holding(
                            self._database,
                            lock_id,
                            timeout=self._lock_timeout,
                            longest_pause=self._longest_pause,
                        )
                    )
            yield

    def _create_lock_table(self) -> None:
        """Only a writer needs it, and Java has not made it unless it locks."""
        if not self._has_lock_table:
            self._create_missing({lock.TABLE: lock.COLUMNS.format(length=self._lock_id_length)})
            self._has_lock_table = True

    def _create_missing(self, tables: dict[str, str]) -> None:
        """It looks first, since even CREATE TABLE IF NOT EXISTS needs the right to create."""
        try:
            with self._database.session() as session:
                for table in self._missing(session, tables):
                    session.change(f"CREATE TABLE IF NOT EXISTS {table} ({tables[table]})")
        except StorageError:
            with self._database.session() as session:
                if self._missing(session, tables):  # else another process made them just now
                    raise

    def _missing(self, session: Session, tables: dict[str, str]) -> list[str]:
        return [table for table in tables if not session.rows(self._database.find_table, table)]

    def _views(self, session: Session, database: str) -> list[str]:
        if not session.rows(self._database.find_table, "paimon_views"):
            return []
        rows = session.rows(f"SELECT view_name FROM paimon_views WHERE {_OF_DATABASE}", self._key, database)
        return [name for (name,) in rows]

    def _from_any_folder(self, settings: Settings) -> Settings:
        """Settings without relative paths, for a process with another working directory."""
        stated = {key: text for key, text in settings.options.items() if key != "uri"}
        if self._store.is_local:
            stated["warehouse"] = self._store.root
        return replace(settings, location=self._database.location, options=stated)


class JdbcLog(NamedLog):
    registry: JdbcRegistry
    _keeper = "JDBC"

    def create(self, schema: Schema) -> bool:
        self.registry.create_database(self.name.database)
        folder = FolderLog(self.store)
        with self.registry.locked(self.name):
            if self.registry.has_table(self.name):
                return False
            self.registry.check_no_view(self.name)
            if not folder.create(schema):
                raise InvalidInput(
                    f"{self.store.root} holds a table that the catalog does not list. Remove that folder, or enter "
                    "it with Paimon's `sys.repair`."
                )
            self.registry.enter(self.name)
            self.check_keeper()
            self.registry.copy_options(self.name, schema)
        return True

    def exists(self) -> bool:
        return self.registry.has_table(self.name) if self.branch is None else super().exists()

    def drop(self) -> None:
        """The name goes last, so that an interrupted drop leaves a table to drop again."""
        with self.registry.locked(self.name):
            super().drop()
            self.registry.remove(self.name)

    def schema_ids(self) -> list[int]:
        return super().schema_ids() if self.registry.has_table(self.name) else []

    def publish_schema(self, schema: Schema) -> bool:
        with self._locked():
            is_ours = super().publish_schema(schema)
            if is_ours and self.branch is None:
                self.registry.copy_options(self.name, self.latest_schema())
        return is_ours

    def publish_snapshot(self, snapshot: Snapshot, parent: Snapshot | None) -> bool:
        with self._locked():
            return super().publish_snapshot(snapshot, parent)

    def _has_lost_schemas(self) -> bool:
        return self.registry.has_table(self.name)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Java locks a branch by the table's name or by its own, as it was opened."""
        own = (
            self.name._replace(table=f"{self.name.table}$branch_{self.branch}") if self.branch else self.name
        )
        with self.registry.locked(self.name, own):
            if not self.registry.has_table(self.name):  # it was dropped or renamed while we waited
                raise self.no_table()
            yield
