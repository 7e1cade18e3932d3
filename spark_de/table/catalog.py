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
from spark_de.table.context import context_of

if TYPE_CHECKING:
    from spark_de.table.table import Table


class Catalog:
    """A Paimon catalog, which gives tables names.

    A name has the form `database.table`. An unqualified name refers to the default database.

    Args:
        location: A warehouse directory, the http(s):// address of a REST catalog, a jdbc: URI, or the
            thrift:// address of a read-only Hive catalog.
        options: Paimon's catalog options, such as `warehouse` and `token`.
        storage_options: Credentials and settings for the fsspec file system.

    Examples:
        >>> catalog = de.Catalog("warehouse")
        >>> reviews = catalog.create_table("ml.reviews", "id bigint, text string")
        >>> catalog.tables()
        ['ml.reviews']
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
        """The database of unqualified names: the option `default-database`, or else `default`."""
        return self._registry.settings.default_database

    def table(self, name: str, **keywords: Any) -> Table:
        """Open an existing table.

        Args:
            name: The table's name.
            **keywords: Any keyword arguments of `Table`, such as `spark` or `branch`.

        Returns:
            The table.

        Raises:
            NotFound: The table does not exist.

        Examples:
            >>> catalog = de.Catalog("warehouse")
            >>> created = catalog.create_table("ml.reviews", "id bigint")
            >>> catalog.table("ml.reviews").schema.names
            ['id']
        """
        from spark_de.table.table import Table

        table = Table(name, catalog=self, **keywords)
        context_of(table).log.latest_schema()
        return table

    def create_table(self, name: str, schema: Any, **keywords: Any) -> Table:
        """Create an empty table, and its database if necessary.

        Args:
            name: The table's name.
            schema: The columns, as a DDL string, a Spark `StructType` or a pyarrow schema.
            **keywords: Any keyword arguments of `Table.create`, such as `partition_by` or `options`.

        Returns:
            The table.

        Examples:
            >>> de.Catalog("warehouse").create_table("ml.events", "id bigint, day date", partition_by="day").count()
            0
        """
        from spark_de.table.table import Table

        return Table.create(name, schema, catalog=self, **keywords)

    def has_table(self, name: str) -> bool:
        """Test whether a table exists.

        Args:
            name: The table's name.

        Returns:
            True if the table exists.

        Examples:
            >>> de.Catalog("warehouse").has_table("ml.reviews")
            False
        """
        return open_log(name, None, None, self._registry).exists()

    def tables(self, database: str | None = None) -> list[str]:
        """List tables.

        Args:
            database: The database to list. The default is all databases.

        Returns:
            The sorted, qualified names.

        Examples:
            >>> catalog = de.Catalog("warehouse")
            >>> created = catalog.create_table("ml.reviews", "id bigint")
            >>> catalog.tables("ml")
            ['ml.reviews']
        """
        databases = self.databases() if database is None else [self._existing(database)]
        names = [Name(each, table) for each in databases for table in self._registry.tables(each)]
        return [str(name) for name in sorted(names)]

    def drop_table(self, name: str, *, missing_ok: bool = False) -> None:
        """Remove a table and its files. Other files in its directory are kept, as is an adopted source.

        Args:
            name: The table's name.
            missing_ok: Do nothing if the table does not exist, instead of raising `NotFound`.

        Examples:
            >>> de.Catalog("warehouse").drop_table("ml.scratch", missing_ok=True)
        """
        log = self._registry.log(self._whole_table(name), None)
        if log.exists():
            from spark_de.columns.children.relatives import leaving

            with leaving(log):
                log.drop()
        elif not missing_ok:
            raise log.no_table()

    def rename_table(self, name: str, new_name: str) -> None:
        """Rename a table. Nothing may write to the table during the rename.

        Args:
            name: The current name.
            new_name: The new name. If it is unqualified, the table stays in its database.

        Examples:
            >>> catalog = de.Catalog("warehouse")
            >>> created = catalog.create_table("ml.draft", "id bigint")
            >>> catalog.rename_table("ml.draft", "final")
            >>> catalog.tables()
            ['ml.final']
        """
        old = self._whole_table(name)
        new = self._whole_table(new_name, old.database)
        if not self.has_table(str(old)):
            raise self._registry.no_table(old)
        if self.has_table(str(new)):
            raise InvalidInput(f"There is already a table {new}. Drop it, or choose another name.")
        self._registry.create_database(new.database)
        self._registry.rename(old, new)
        from spark_de.columns.children.relatives import enrol_again

        enrol_again(self._registry.log(new, None))

    def databases(self) -> list[str]:
        """List the databases.

        Returns:
            The sorted names.

        Examples:
            >>> catalog = de.Catalog("warehouse")
            >>> catalog.create_database("ml")
            >>> catalog.databases()
            ['ml']
        """
        return sorted(self._registry.databases())

    def create_database(self, name: str, *, exist_ok: bool = False) -> None:
        """Create an empty database.

        Args:
            name: The database's name.
            exist_ok: Do nothing if the database exists, instead of raising `InvalidInput`.

        Examples:
            >>> de.Catalog("warehouse").create_database("ml", exist_ok=True)
        """
        if not self._registry.create_database(check_database(name)) and not exist_ok:
            raise InvalidInput(f"There is already a database {name!r}. Use it, or choose another name.")

    def drop_database(self, name: str, *, missing_ok: bool = False, cascade: bool = False) -> None:
        """Remove a database.

        Args:
            name: The database's name.
            missing_ok: Do nothing if the database does not exist, instead of raising `NotFound`.
            cascade: Drop its tables first. Without this, the database must be empty.

        Examples:
            >>> de.Catalog("warehouse").drop_database("scratch", missing_ok=True, cascade=True)
        """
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


def registry_of(catalog: Catalog) -> Registry:
    """The internal interface of a `Catalog`."""
    if not isinstance(catalog, Catalog):
        raise InvalidInput("`catalog` must be a de.Catalog. Make one with de.Catalog(location).")
    return catalog._registry
