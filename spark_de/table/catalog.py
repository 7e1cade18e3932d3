"""`Catalog`: tables by name."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from spark_de.catalog.connect import open_log, open_registry
from spark_de.catalog.names import Name, check_database, parse_name
from spark_de.catalog.registry import Registry
from spark_de.catalog.settings import Settings
from spark_de.errors import InvalidInput

if TYPE_CHECKING:
    from spark_de.table.table import Table


class Catalog:
    """A Paimon catalog: a warehouse folder, a REST catalog's http(s):// address, or a jdbc: URI.

    `options` are Paimon's own catalog options, and `storage_options` go to the fsspec file system.
    A name is `database.table`, or only `table` in the default database.
    """

    def __init__(
        self,
        location: str | os.PathLike[str],
        options: Mapping[str, object] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._registry = open_registry(Settings.of(location, options, storage_options))

    def __repr__(self) -> str:
        return f"Catalog({self._registry.settings.shown!r})"

    @property
    def default_database(self) -> str:
        """That of a name with one part: the option `default-database`, else `default`."""
        return self._registry.settings.default_database

    def table(self, name: str, **keywords: Any) -> Table:
        """An existing table. The keywords are those of `Table`."""
        from spark_de.table.table import Table

        table = Table(name, catalog=self, **keywords)
        table._log.latest_schema()
        return table

    def create_table(self, name: str, schema: Any, **keywords: Any) -> Table:
        """Create an empty table, and its database if that is absent. The keywords are those of `Table.create`."""
        from spark_de.table.table import Table

        return Table.create(name, schema, catalog=self, **keywords)

    def has_table(self, name: str) -> bool:
        return open_log(name, None, None, self._registry).exists()

    def tables(self, database: str | None = None) -> list[str]:
        """The full names of the tables of one database, or of all."""
        databases = self.databases() if database is None else [self._existing(database)]
        names = [Name(each, table) for each in databases for table in self._registry.tables(each)]
        return [str(name) for name in sorted(names)]

    def drop_table(self, name: str, *, missing_ok: bool = False) -> None:
        """Remove the table with its whole folder. The source of an adopted table stays."""
        log = self._registry.log(self._whole_table(name), None)
        if log.exists():
            log.drop()
        elif not missing_ok:
            raise log.no_table()

    def rename_table(self, name: str, new_name: str) -> None:
        """A new name with one part stays in the table's database. Nothing may write the table meanwhile."""
        old = self._whole_table(name)
        new = self._whole_table(new_name, old.database)
        if not self.has_table(str(old)):
            raise self._registry.no_table(old)
        if self.has_table(str(new)):
            raise InvalidInput(f"There is already a table {new}. Drop it, or choose another name.")
        self._registry.create_database(new.database)
        self._registry.rename(old, new)

    def databases(self) -> list[str]:
        return sorted(self._registry.databases())

    def create_database(self, name: str, *, exist_ok: bool = False) -> None:
        if not self._registry.create_database(check_database(name)) and not exist_ok:
            raise InvalidInput(f"There is already a database {name!r}. Use it, or choose another name.")

    def drop_database(self, name: str, *, missing_ok: bool = False, cascade: bool = False) -> None:
        """Remove an empty database; with `cascade`, its tables first."""
        if missing_ok and not self._registry.has_database(check_database(name)):
            return
        tables = self._registry.tables(self._existing(name))
        if tables and not cascade:
            raise InvalidInput(
                f"The database {name!r} still has tables, such as {Name(name, tables[0])}. Drop them, or use cascade."
            )
        for table in tables:
            self.drop_table(str(Name(name, table)), missing_ok=True)
        self._registry.drop_database(name)

    def _existing(self, database: str) -> str:
        if not self._registry.has_database(check_database(database)):
            raise self._registry.no_database(database)
        return database

    def _whole_table(self, text: str, database: str | None = None) -> Name:
        name, branch = parse_name(text, database or self.default_database)
        if branch is not None:
            raise InvalidInput(f"{text} is a branch. Name the table, or use its delete_branch({branch!r}).")
        return name


def registry_of(catalog: Catalog | None) -> Registry | None:
    if not isinstance(catalog, Catalog | None):
        raise InvalidInput("`catalog` must be a de.Catalog. Make one with de.Catalog(location).")
    return None if catalog is None else catalog._registry
