"""Paimon's file-system catalog: the table `db.t` is the folder `<warehouse>/db.db/t`."""

from __future__ import annotations

from dataclasses import replace

from spark_de.catalog.names import Name
from spark_de.catalog.registry import NamedLog, Registry
from spark_de.catalog.settings import Settings
from spark_de.errors import InvalidInput, Unsupported
from spark_de.storage import Store

_SUFFIX = ".db"
#: An object store has no empty folders, so this file stands for a database without tables.
_MARKER = ".database"
_HIVE = (
    "A Hive catalog is read-only here: its commits need the metastore's lock, which spark-de does not take. "
    "Write with Apache Paimon's own connector, or move the table to a REST or JDBC catalog."
)


def table_folder(name: Name) -> str:
    return f"{name.database}{_SUFFIX}/{name.table}"


class Warehouse(Registry):
    def __init__(self, settings: Settings) -> None:
        is_hive = settings.kind == "hive"
        self._store = _hive_store(settings) if is_hive else _plain_store(settings)
        if self._store.is_local:  # a worker has another working directory
            options = {key: value for key, value in settings.options.items() if key != "warehouse"}
            settings = replace(settings, location=self._store.root, options=options)
        super().__init__(settings)

    def databases(self) -> list[str]:
        return [name.removesuffix(_SUFFIX) for name in self._store.list("") if name.endswith(_SUFFIX)]

    def create_database(self, database: str) -> bool:
        if self.has_database(database):
            return False
        self._store.replace(f"{database}{_SUFFIX}/{_MARKER}", b"")
        return True

    def drop_database(self, database: str) -> None:
        folder = database + _SUFFIX
        for file in self._store.walk(folder):
            if file.path != f"{folder}/{_MARKER}":
                raise InvalidInput(
                    f"{self._store.url(file.path)} belongs to no table, so its folder was kept. "
                    "Move or remove such files, and drop the database again."
                )
        self._store.delete_tree(folder)

    def tables(self, database: str) -> list[str]:
        names = [name for name in self._store.list(database + _SUFFIX) if name != _MARKER]
        logs = [self.log(Name(database, name), None) for name in names]
        found = self._store.together([log.schema_ids for log in logs])
        return [name for name, schemas in zip(names, found, strict=True) if schemas]

    def log(self, name: Name, branch: str | None) -> NamedLog:
        return NamedLog(self, name, self._store.folder(table_folder(name)), branch)

    def rename(self, old: Name, new: Name) -> None:
        self.log(old, None).check_keeper()
        self._store.move_tree(table_folder(old), table_folder(new), last="schema")


def _plain_store(settings: Settings) -> Store:
    if settings.options.get("lock.enabled", "false").lower() != "false" or "lock.type" in settings.options:
        raise Unsupported(
            "A warehouse folder has no lock that spark-de could share with Java. Use a JDBC or REST catalog."
        )
    settings.check_known("lock.enabled")
    settings.check_location("warehouse")
    if "uri" in settings.options:
        raise InvalidInput("A warehouse folder has no `uri`. Give the URI of a catalog as its location.")
    return Store(settings.location, settings.storage_options)


def _hive_store(settings: Settings) -> Store:
    """Hive's own settings say how to reach the metastore, which is never asked."""
    folder = settings.location
    if folder.lower().startswith("thrift:"):
        folder = settings.options.get("warehouse", "")
    if not folder:
        raise Unsupported(f"{_HIVE} To read it, give its folder as the option `warehouse`.")
    return Store(folder, settings.storage_options).read_only(_HIVE)
