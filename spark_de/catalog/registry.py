"""The seam for names: a `Registry` knows a catalog's databases and tables, and gives each table's `Log`."""

from __future__ import annotations

import difflib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from spark_de.catalog.folder import FolderLog
from spark_de.catalog.names import Name
from spark_de.catalog.settings import Settings
from spark_de.errors import NotFound
from spark_de.format.metadata.schema import Schema
from spark_de.storage import Store


class Registry(ABC):
    """Picklable, and silent about credentials."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abstractmethod
    def databases(self) -> list[str]: ...

    @abstractmethod
    def create_database(self, database: str) -> bool:
        """False if it exists."""

    @abstractmethod
    def drop_database(self, database: str) -> None:
        """One that has no tables."""

    @abstractmethod
    def tables(self, database: str) -> list[str]:
        """Empty if there is no such database."""

    @abstractmethod
    def log(self, name: Name, branch: str | None) -> NamedLog:
        """The table need not exist: its log can create it."""

    @abstractmethod
    def rename(self, old: Name, new: Name) -> None:
        """`old` exists, and so does the database of `new`, which does not."""

    def has_database(self, database: str) -> bool:
        return database in self.databases()

    def no_database(self, database: str) -> NotFound:
        hint = _hint(database, self.databases()) or "See databases() for the names."
        return NotFound(f"The catalog {self.settings.shown} has no database {database!r}. {hint}")

    def no_table(self, name: Name) -> NotFound:
        databases = [each for each in self.databases() if each.lower() == name.database.lower()]
        others = [str(Name(database, table)) for database in databases for table in self.tables(database)]
        hint = _hint(str(name), others) or "Check the name, or create the table."
        return NotFound(f"The catalog {self.settings.shown} has no table {name}. {hint}")


class NamedLog(FolderLog):
    """A table of a catalog. Every kind keeps the table's files as a folder does."""

    def __init__(self, registry: Registry, name: Name, store: Store | None, branch: str | None) -> None:
        super().__init__(store, branch)
        self.registry = registry
        self.name = name
        if store is not None:
            store.catalog = registry
        self.table_defaults = registry.settings.table_defaults

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.registry, self.name, self.store, self.branch)

    def on_branch(self, branch: str | None) -> NamedLog:
        return type(self)(self.registry, self.name, self.store, branch)

    @property
    def label(self) -> str:
        return str(self.name)

    def create(self, schema: Schema) -> bool:
        self.registry.create_database(self.name.database)
        return super().create(schema)

    def no_table(self) -> NotFound:
        return self.registry.no_table(self.name)


def _hint(name: str, known: Iterable[str]) -> str | None:
    by_lower = {each.lower(): each for each in known}
    near = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.8)
    if not near:
        return None
    reason = " Paimon tells letter cases apart." if near[0] == name.lower() else ""
    return f"Did you mean {by_lower[near[0]]}?{reason}"
